"""One MPI rank's share of a matrix. Solvers and preconditioners see every matrix as a share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from .._operators.products import Operator, linear_map_of
from .._operators.ranks import Ranks


class Share(NamedTuple):
    """The rows of a matrix that one MPI rank has. A matrix in one process is a single share."""

    operator: Any  # takes the rank's part of x, and gives its part of A @ x
    ranks: Ranks
    whole_shape: tuple[int, int] | None = None  # None unless the matrix is distributed
    first_row: int = 0
    numbering: str = ""  # the same for two matrices if their rows were renumbered alike
    diagonal_block: Callable[[], Any] | None = None
    ghost_row_sums: Callable[[], Any] = lambda: 0  # of the magnitudes outside of that block
    snapshot: Callable[[], Any] | None = None  # makes an `operator` that keeps its present values
    rows: Any = ()  # of a distributed matrix, as the user numbers them

    @property
    def own(self) -> Any:
        """The entries in the rank's own columns. Of a distributed matrix, a `SELLMatrix`."""
        return self.diagonal_block() if self.diagonal_block else self.operator

    def check_numbered_like(self, name: str, A: Share) -> None:
        """Raises if both are distributed, and their ranks have different rows."""
        if self.whole_shape and self.numbering != A.numbering:
            raise ValueError(f"{name} must be spread over the ranks like A; make it with split=A")

    def check_part(self, name: str, x: Any) -> None:
        """Raises if the matrix is distributed, and the array `x` does not fit this rank's rows."""
        if self.whole_shape and (rows := len(self.rows)) not in (x.size, *x.shape[:1]):
            raise ValueError(
                f"{name} must have shape ({rows},), for this rank's part of the "
                f"{self.whole_shape[0]} rows, not {x.shape}; scatter_vector cuts a whole vector"
            )

    def check_square(self) -> None:
        """Raises unless the whole matrix is square, and so is this rank's part of it."""
        rows, columns = self.operator.shape
        shape = self.whole_shape or (rows, columns)
        if shape[0] != shape[1]:
            raise ValueError(f"A must be square, not of shape {shape}")
        if rows != columns:
            raise ValueError(
                f"A must have its columns spread like its rows, but a rank has {rows} "
                f"rows and {columns} columns; leave out local_columns"
            )


class Distributed:
    """A matrix whose rows are spread over ranks."""

    _share: Share

    def _shifted(self, sigma: complex, M: Distributed | None) -> Distributed:
        """Returns the lazy sum `self - sigma * M`, where None stands for the identity."""
        raise NotImplementedError


def share_of(a: Any) -> Share:
    """Returns this rank's share. A matrix that is not distributed is the share of one rank."""
    return a._share if isinstance(a, Distributed) else Share(a, Ranks())


def name_on_all_ranks(operator: Any, ranks: Ranks) -> str:
    """Returns a description of `operator`, which ranks compare to see that they mean the same."""
    collective = linear_map_of(operator).collective if isinstance(operator, Operator) else None
    if collective is None:
        return "a local operator"
    if collective.ranks is not ranks:  # each group of ranks numbers its matrices on its own
        return collective.description
    return f"{collective.description} (number {hash(collective.identity) % 16**8:08x})"

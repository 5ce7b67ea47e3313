"""What operators and solvers know of other processes. `sellgpu.mpi` implements it with MPI."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from .._base.types import Array, DType

T = TypeVar("T")

ERRORS = (TypeError, ValueError, MemoryError)  # any other reaches the other ranks as a RuntimeError


class Ranks:
    """The processes that share a problem. Every method is collective. This base is one process."""

    rank, size = 0, 1

    def gather(self, value: T) -> list[T]:
        """Every rank's value, in their order."""
        return [value]

    def add_up(self, values: Array) -> None:
        """Replaces a NumPy array by its sum over the ranks, with the same bits on each."""

    def have_same(self, number: int) -> bool:
        """Whether all ranks give the same number. It is much quicker than `gather`."""
        return True

    def deliver(self, parcels: dict[int, T]) -> dict[int, T]:
        """Sends each value to its rank. Returns those that arrive, sorted by their senders."""
        return parcels

    def split(self, operator: T) -> tuple[T, Any]:
        """Returns the block of a rank's rows in its own columns, and the other entries.

        Those are a COO array with global columns, or None in one process.
        """
        return operator, None

    def join(self, own: T, outside: Any, convert: Callable[[Any], T]) -> Any:
        """Undoes `split`. `convert` makes an operator of a sparse matrix."""
        return own

    @contextmanager
    def all_or_none(self) -> Iterator[dict[str, object]]:
        """Runs a block that does not communicate. If it raises on one rank, it raises on all.

        It also raises on all if they differ in what they put in the dictionary, compared as text.
        """
        must_match: dict[str, object] = {}
        try:
            yield must_match
        except Exception as error:
            kind = next((kind for kind in ERRORS if isinstance(error, kind)), RuntimeError)
            self.gather(kind(f"on rank {self.rank}: {error}"))
            raise
        if self.size == 1:
            return
        reports: list[Any] = self.gather({name: str(value) for name, value in must_match.items()})
        for report in reports:
            if isinstance(report, Exception):
                raise report
        for rank, report in enumerate(reports):
            for name, first in reports[0].items():
                if report.get(name) != first:
                    raise ValueError(
                        f"{name} must be the same on every rank, but is {first} on rank 0 and "
                        f"{report.get(name)} on rank {rank}"
                    )


class Collective(NamedTuple):
    """Marks an operator whose product sends messages, so that all ranks must apply it together.

    Before a user's product, each rank either calls `confirm` or fails within `sharing_errors`.
    """

    description: str
    ranks: Ranks
    identity: tuple[int, ...]  # tells operators apart, and ends with its two flags for `flipped`

    def confirm(self, dtype: DType, count: int) -> None:
        """Raises on all ranks unless all are about to multiply `count` vectors of `dtype`."""
        if not self.ranks.have_same(abs(hash((self.identity, dtype.num, count))) // 2):
            with self.ranks.all_or_none():
                pass  # this raises the error of a rank that has failed
            products = self.ranks.gather((self.identity, f"{count} of {dtype}"))
            rank = next(r for r, product in enumerate(products) if product != products[0])
            if products[rank][0] != products[0][0]:
                raise ValueError(f"ranks 0 and {rank} multiply by different operators")
            raise ValueError(
                f"x differs in dtype or number of vectors between ranks 0 and {rank}: "
                f"{products[0][1]} and {products[rank][1]}"
            )

    @contextmanager
    def sharing_errors(self) -> Iterator[None]:
        """If the block raises, so does `confirm` on the other ranks."""
        try:
            yield
        except Exception:
            self.ranks.have_same(-1 - self.ranks.rank)
            with self.ranks.all_or_none():
                raise

    def joined(self, other: Collective) -> Collective:
        """Returns the mark of a sum or a product of two operators that both send messages."""
        if other.ranks is not self.ranks:  # whose identities these ranks need not agree on
            return self
        identity = hash((self.identity, other.identity)), False, False
        return Collective("an expression of distributed operators", self.ranks, identity)

    def flipped(self, conjugate: bool) -> Collective:
        """Returns the mark of the transpose, or of the adjoint."""
        *rest, transposed, conjugated = self.identity
        return self._replace(identity=(*rest, not transposed, conjugated != conjugate))

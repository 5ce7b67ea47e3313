"""What a `DistributedMatrix` does once it is made: products, vectors, transposes and lazy sums."""

# ruff: noqa: SLF001

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from operator import mul, truediv
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from .._base.arrays import as_operand, is_cupy
from .._base.checks import as_number, check_number
from .._base.indexing import running_starts
from .._base.types import Array, DType
from .._matrix import SELLMatrix
from .._operators import changes
from .._operators.algebra import flip
from .._operators.products import linear_map_of, multiplier_of
from ..linalg._share import Distributed, Share, name_on_all_ranks
from ._blocks import Blocks
from ._layout import Layout
from ._local import Coupling, LocalOperator
from ._ranks import MpiRanks


class DistributedOperator(Distributed):
    """The base of `DistributedMatrix`, which adds the ways to give it entries."""

    __array_ufunc__ = None  # so that `x @ A` is a TypeError

    def _join(
        self,
        operator: Any,
        layouts: tuple[Layout, Layout],
        options: Mapping[str, Any],
        blocks: Blocks | None = None,
        is_transposed: bool = False,
    ) -> Self:
        """With one rank, `operator` is the block itself. A lazy sum has no `blocks` of its own."""
        rows, columns = self._layouts = layouts
        self._ranks, self._operator, self._options = rows.ranks, operator, options
        self._blocks, self._is_transposed = blocks, is_transposed
        self.shape, self.rows, self.columns = (
            (rows.total, columns.total),
            rows.indices,
            columns.indices,
        )
        self._multiplier = multiplier_of(operator)
        is_alone = not isinstance(operator, LocalOperator)
        self._own: Any = operator if is_alone else operator.own
        self._couplings: Sequence[Coupling] = () if is_alone else operator.couplings
        block = partial(_multiplied_out, self._own)
        self._share = Share(
            operator,
            rows.ranks,
            self.shape,
            rows.part.start,
            rows.numbering,
            block,
            snapshot=block,
            rows=rows.indices,
        )
        if not is_alone:
            self._share = self._share._replace(
                ghost_row_sums=operator.ghost_row_sums, snapshot=lambda: operator.snapshot(block())
            )
        return self

    def diagonal(self) -> NDArray[Any]:
        """Copy this rank's part of the main diagonal to the host.

        Returns
        -------
        numpy.ndarray
            For its `rows`, with 0 where no entry is stored.

        Raises
        ------
        ValueError
            Unless the matrix is square, with its columns spread like its rows.
        """
        if not self._layouts[0].is_like(self._layouts[1]):
            raise ValueError(
                "diagonal needs a square matrix, with its columns spread like its rows"
            )
        return self._own.diagonal()

    def scatter_vector(self, x: Any, root: int = 0) -> Array:
        """Spread a vector, or a block of vectors, that one rank holds.

        Parameters
        ----------
        x : array_like or None
            Only that of `root` is read. Each rank gets ``x[A.columns]`` if its length is
            ``A.shape[1]``, and otherwise ``x[A.rows]``.
        root : int, default 0
            The rank that has it.

        Returns
        -------
        ndarray
            This rank's part: a CuPy array on its GPU if `x` is one, and else a NumPy array.
        """
        ranks, about, whole = self._ranks, None, None
        with ranks.all_or_none() as must_match:
            must_match["root"] = root = ranks.check_root(root)
            if ranks.rank == root:
                x = _checked("x", x)
                if len(x) not in self.shape:
                    raise ValueError(f"x has length {len(x)}, which fits no side of {self.shape}")
                about, whole = (len(x) == self.shape[1], is_cupy(x)), _on_host(x)
        side, on_gpu = ranks.comm.bcast(about, root)
        part = self._layouts[side].scatter(whole, root)
        return self._on_gpu(part) if on_gpu else part

    def gather_vector(self, x: Any, root: int = 0) -> Array | None:
        """Collect the parts of a vector, or of a block of vectors, on one rank.

        Parameters
        ----------
        x : array_like
            This rank's part, as long as its `rows` or its `columns`.
        root : int, default 0
            The rank that gets the whole.

        Returns
        -------
        ndarray or None
            On `root`, the same kind of array as its `x`; elsewhere None.
        """
        ranks = self._ranks
        with ranks.all_or_none() as must_match:
            must_match["root"] = root = ranks.check_root(root)
            x = _checked("x", x)
            must_match["the dtype of x"], must_match["the number of vectors"] = (
                x.dtype.name,
                x.shape[1:],
            )
        starts = running_starts(lengths := ranks.gather(len(x)))
        if not (fitting := [side for side in self._layouts if (starts == side.starts).all()]):
            raise ValueError(f"the lengths of x, {lengths}, fit neither the rows nor the columns")
        whole = fitting[0].gather(_on_host(x), root)
        return self._on_gpu(whole) if whole is not None and is_cupy(x) else whole

    def _on_gpu(self, x: Array) -> Array:
        import cupy

        with linear_map_of(self._operator).backend.activate():
            return cupy.asarray(x)

    def _vectors(self, name: str, x: Any) -> Array:
        with self._multiplier.checking():
            return _checked(name, x)

    def __matmul__(self, x: Any) -> Array:
        if (result := self._multiplier.shortcut(x, None)) is not None:
            return result
        x = self._vectors("x", x)
        return self._operator.matvec(x) if x.ndim == 1 else self._operator.matmat(x)

    def matvec(self, x: Any, *, out: Array | None = None) -> Array:
        """Multiply by a vector.

        Parameters
        ----------
        x : array_like
            This rank's part, a NumPy or CuPy array of length ``len(A.columns)``.
        out : ndarray, optional
            Takes the result, as for `SELLMatrix.matvec`.

        Returns
        -------
        ndarray
            This rank's part of ``A @ x``, the same kind of array as `x`.
        """
        if (result := self._multiplier.shortcut(x, out)) is not None:
            return result
        with self._multiplier.checking():
            if (x := _checked("x", x)).shape[1:] not in ((), (1,)):
                raise ValueError(f"x must be one vector, not of shape {x.shape}; use matmat")
        return (self._operator.matvec if x.ndim == 1 else self._operator.matmat)(x, out=out)

    def matmat(self, X: Any, *, out: Array | None = None) -> Array:
        """Multiply by the columns of `X`, in one exchange. Otherwise as `matvec`."""
        return self._operator.matmat(self._vectors("X", X), out=out)

    def rmatvec(self, x: Any, *, out: Array | None = None) -> Array:
        """Multiply the adjoint by a vector: ``A.H.matvec(x, out=out)``."""
        return self.H.matvec(x, out=out)

    def rmatmat(self, X: Any, *, out: Array | None = None) -> Array:
        """Multiply the adjoint by a block of vectors: ``A.H.matmat(X, out=out)``."""
        return self.H.matmat(X, out=out)

    def multadd(
        self, x: Any, y: Any, *, alpha: complex = 1, beta: complex = 1, out: Array | None = None
    ) -> Array:
        """Compute this rank's part of ``alpha * A @ x + beta * y``, as `SELLMatrix.multadd`."""
        return self._operator.multadd(self._vectors("x", x), y, alpha=alpha, beta=beta, out=out)

    @cached_property
    def T(self) -> Self:
        """The transpose, whose `rows` are these `columns`. Made on first use, with no messages."""
        return self._flipped(conjugate=False)

    @cached_property
    def H(self) -> Self:
        """The conjugate transpose, which is made as `T` is."""
        return self._flipped(conjugate=True)

    def _flipped(self, conjugate: bool) -> Self:
        operator, layouts = flip(self._operator, conjugate), self._layouts[::-1]
        return self.__new__(type(self))._join(
            operator, layouts, self._options, self._blocks, not self._is_transposed
        )

    def __mul__(self, number: Any) -> Self:
        return self._scaled(mul, number)

    __rmul__ = __mul__

    def __truediv__(self, number: Any) -> Self:
        return self._scaled(truediv, number)

    def __neg__(self) -> Self:
        return self * -1

    def _scaled(self, operation: Callable[[Any, Any], Any], number: Any) -> Self:
        with self._ranks.all_or_none() as must_match:
            number = check_number("the factor of a DistributedMatrix", number)
            own = operation(self._own, number)
            couplings = [c.scaled(lambda A: operation(A, number)) for c in self._couplings]
            must_match["the operation"] = operation.__name__
            must_match["the matrix"] = name_on_all_ranks(self._operator, self._ranks)
            must_match["the factor"] = f"{number} in {own.dtype}"
        return self._lazy(own, couplings)

    def __add__(self, other: Any) -> Self:
        with (ranks := self._ranks).all_or_none() as must_match:
            terms = [self] if as_number(other) == 0 else [self, other]  # `sum` starts at 0
            if not isinstance(last := terms[-1], DistributedOperator):
                raise TypeError(
                    f"only a DistributedMatrix can be added to one, not a {type(other).__name__}"
                )
            if last.shape != self.shape:
                raise ValueError(f"cannot add matrices of shapes {self.shape} and {last.shape}")
            if not all(map(Layout.is_like, self._layouts, last._layouts)):
                raise ValueError(
                    "the terms of a sum must be spread over the ranks alike; scatter and assemble "
                    "take the first as split="
                )
            if last._options["device"] != self._options["device"]:
                raise ValueError("the terms of a sum must be on the same device")
            must_match["the operation"] = " + ".join(
                name_on_all_ranks(term._operator, ranks) for term in terms
            )
        if len(terms) == 1:
            return self
        return self._lazy(self._own + last._own, [*self._couplings, *last._couplings])

    __radd__ = __add__

    def __sub__(self, other: Any) -> Self:
        return self + (-other if isinstance(other, DistributedOperator) else other)

    def __rsub__(self, other: Any) -> Self:
        return -self + other

    def _shifted(self, sigma: complex, M: Any) -> Self:
        return self - sigma * (self._lazy(self._own**0, []) if M is None else M)

    def _lazy(self, own: Any, couplings: Sequence[Coupling]) -> Self:
        operator = operator_of(self._ranks, own, couplings)
        return self.__new__(type(self))._join(operator, self._layouts, self._options)

    @property
    def dtype(self) -> DType:
        """The type of the entries."""
        return self._operator.dtype

    @property
    def backend(self) -> str:
        """The name of the back end in use."""
        return linear_map_of(self._operator).backend.name

    @property
    def options(self) -> Mapping[str, Any]:
        """The options in force for this rank's own columns, such as its ``"device"``."""
        return self._options

    @property
    def nbytes(self) -> int:
        """The memory that this rank holds on its back end, scratch included.

        A lazy sum leaves out that of its matrices.
        """
        if self._blocks is None:
            maps = {linear_map_of(self._operator), linear_map_of(self._own)}
            return sum(linear_map.scratch_nbytes for linear_map in maps)
        return self._operator.nbytes + self._blocks.nbytes_of_maps

    def __repr__(self) -> str:
        return (
            f"<{self.shape[0]}x{self.shape[1]} DistributedMatrix of {self.dtype}, {len(self.rows)} "
            f"rows on rank {self._ranks.rank} of {self._ranks.size}, {self.backend}>"
        )

    def __reduce__(self) -> NoReturn:
        raise TypeError("a DistributedMatrix cannot be pickled; pickle the rows it was made from")


def operator_of(ranks: MpiRanks, own: Any, couplings: Sequence[Coupling]) -> Any:
    return own if ranks.size == 1 else LocalOperator(own, couplings, ranks.new_collective())


def _multiplied_out(own: Any) -> SELLMatrix:
    """A lazy sum keeps its entries until the values change, since a solver reads them often."""
    if isinstance(own, SELLMatrix):
        return own
    linear_map = linear_map_of(own)
    with linear_map.backend.activate():
        return changes.cached(linear_map, SELLMatrix, lambda: SELLMatrix(own))


def _checked(name: str, x: Any) -> Array:
    x = as_operand(name, x)
    if x.ndim not in (1, 2):
        raise ValueError(f"{name} must be a vector or a block of vectors, not of shape {x.shape}")
    return x


def _on_host(x: Array) -> Array:
    return x.get() if is_cupy(x) else np.asarray(x)

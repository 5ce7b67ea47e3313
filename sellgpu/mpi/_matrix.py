"""`DistributedMatrix`: construction by all ranks together, and vectors to and from one rank."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NoReturn, final

import numpy as np
from numpy.typing import DTypeLike

from .._base.arrays import as_operand, is_cupy
from .._base.checks import at_least
from .._base.indexing import running_starts
from .._base.types import Array, DType
from .._matrix import SELLMatrix, converted
from .._operators.products import linear_map_of, multiplier_of
from .._sell.options import parse_options
from ..linalg._share import Distributed, Share
from . import _split
from ._halo import Halo
from ._local import Coupling, LocalOperator
from ._ranks import MpiRanks


@final
class DistributedMatrix(Distributed):
    """A sparse matrix whose rows are spread over MPI ranks, in blocks and in their order.

    Vectors are spread too: a product takes this rank's part of `x`, and returns its part of the
    result. All ranks must make the same calls in the same order.

    Parameters
    ----------
    local_rows : sparse matrix
        This rank's rows, of which there may be none, with all the columns of the whole matrix.
    comm : mpi4py.MPI.Intracomm, optional
        By default ``COMM_WORLD``.
    local_columns : int, optional
        The length of this rank's part of `x`. By default its number of rows if the whole matrix is
        square, and otherwise an even share.
    dtype : dtype, optional
        As for `SELLMatrix`.
    **options
        As for `SELLMatrix`. By default the ranks of a node take its GPUs in turn, and share its
        cores.

    Attributes
    ----------
    shape : tuple of int
        Of the whole matrix.
    rows, columns : range
        The global indices of this rank's part of ``A @ x``, and of `x`.

    Raises
    ------
    TypeError, ValueError, RuntimeError
        On every rank, if the input of one is bad, or they differ in columns, dtype or back end.

    Examples
    --------
    >>> import numpy as np, scipy.sparse, sellgpu.mpi
    >>> A = sellgpu.mpi.DistributedMatrix.scatter(2 * scipy.sparse.eye_array(4))
    >>> x, info = sellgpu.linalg.cg(A, np.ones(len(A.rows)))
    >>> A.gather_vector(x)  # None on the other ranks
    array([0.5, 0.5, 0.5, 0.5])
    """

    __module__ = "sellgpu.mpi"
    __array_ufunc__ = None  # so that `x @ A` is a TypeError

    def __init__(
        self,
        local_rows: Any,
        comm: Any = None,
        *,
        local_columns: int | None = None,
        dtype: DTypeLike | None = None,
        **options: Any,
    ) -> None:
        ranks = MpiRanks.of(comm)
        with ranks.all_or_none() as must_match:
            options = ranks.placed(parse_options(options)).given()
            if local_columns is not None:
                local_columns = at_least(0)("local_columns", local_columns)
            a = _split.triplets("local_rows", local_rows)
            must_match["the number of columns of local_rows"] = a.shape[1]
        heights, widths = zip(*ranks.gather((a.shape[0], local_columns)), strict=True)
        row_starts = running_starts(heights)
        column_starts = _split.column_starts(widths, row_starts, a.shape[1])
        columns = _part(column_starts, ranks.rank)

        with ranks.all_or_none() as must_match:
            split = _split.Split.of(a, columns)
            del a
            own = converted(split.own, dtype=dtype, **options)
            must_match["the dtype"], must_match["the back end"] = own.dtype, own.backend
        halo, wanted = Halo.plan(ranks.comm, split.ghosts, column_starts)
        with ranks.all_or_none():
            coupling = None
            if halo.sources.total or halo.targets.total:
                outgoing = _split.selection(wanted - columns.start, len(columns), own.dtype)
                coupling = Coupling.of(own, halo, outgoing, split.incoming, dtype)
        operator = own if ranks.size == 1 else LocalOperator(own, coupling, ranks.new_collective())
        self._join(ranks, operator, row_starts, column_starts)

    def _join(
        self,
        ranks: MpiRanks,
        operator: SELLMatrix | LocalOperator,
        row_starts: Array,
        column_starts: Array,
    ) -> DistributedMatrix:
        self._ranks, self._operator = ranks, operator
        self._row_starts, self._column_starts = row_starts, column_starts
        self.shape = (int(row_starts[-1]), int(column_starts[-1]))
        self.rows, self.columns = _part(row_starts, ranks.rank), _part(column_starts, ranks.rank)
        self._share = Share(operator, operator, ranks, self.shape, self.rows.start)
        self._multiplier = multiplier_of(operator)
        if isinstance(operator, LocalOperator):
            self._share = self._share._replace(
                own=operator.own, ghost_row_sums=operator.ghost_row_sums
            )
        return self

    @classmethod
    def scatter(
        cls, a: Any, root: int = 0, *, comm: Any = None, **options: Any
    ) -> DistributedMatrix:
        """Spread a matrix that one rank holds, so that all get about as many entries.

        Parameters
        ----------
        a : sparse matrix or None
            The whole matrix; only that of `root` is read.
        root : int, default 0
            The rank that has it.
        comm, **options
            As for the constructor.

        Returns
        -------
        DistributedMatrix
            On every rank.
        """
        ranks, blocks = MpiRanks.of(comm), None
        with ranks.all_or_none() as must_match:
            must_match["root"] = root = ranks.check_root(root)
            if ranks.rank == root:
                blocks = _split.balanced_blocks(_split.triplets("a", a), ranks.size)
        return cls(ranks.comm.scatter(blocks, root), comm, **options)

    def scatter_vector(self, x: Any, root: int = 0) -> Array:
        """Spread a vector, or a block of vectors, that one rank holds.

        Parameters
        ----------
        x : array_like or None
            Only that of `root` is read. It is cut like the columns if it is as long as they are,
            and otherwise like the rows.
        root : int, default 0
            The rank that has it.

        Returns
        -------
        ndarray
            This rank's part: a CuPy array on its GPU if `x` is one, and else a NumPy array.
        """
        ranks, parts = self._ranks, None
        with ranks.all_or_none() as must_match:
            must_match["root"] = root = ranks.check_root(root)
            if ranks.rank == root:
                x = _checked("x", x)
                if len(x) not in self.shape:
                    raise ValueError(f"x has length {len(x)}, which fits no side of {self.shape}")
                starts = self._column_starts if len(x) == self.shape[1] else self._row_starts
                parts = [(part, is_cupy(x)) for part in np.split(_on_host(x), starts[1:-1])]
        part, on_gpu = ranks.comm.scatter(parts, root)
        return self._on_gpu(part) if on_gpu else part.copy()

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
        if not any((starts == side).all() for side in (self._row_starts, self._column_starts)):
            raise ValueError(f"the lengths of x, {lengths}, fit neither the rows nor the columns")
        parts = ranks.comm.gather(_on_host(x), root)
        if parts is None:
            return None
        return self._on_gpu(np.concatenate(parts)) if is_cupy(x) else np.concatenate(parts)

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
    def T(self) -> DistributedMatrix:
        """The transpose, whose `rows` are these `columns`. Made on first use, with no messages."""
        return self._flipped(self._operator.T)

    @cached_property
    def H(self) -> DistributedMatrix:
        """The conjugate transpose, which is made as `T` is."""
        return self._flipped(self._operator.H)

    def _flipped(self, operator: SELLMatrix | LocalOperator) -> DistributedMatrix:
        blank = DistributedMatrix.__new__(DistributedMatrix)
        return blank._join(self._ranks, operator, self._column_starts, self._row_starts)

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
        return self._share.own.options

    @property
    def nbytes(self) -> int:
        """The memory that this rank holds on its back end, scratch included."""
        return self._operator.nbytes

    def __repr__(self) -> str:
        return (
            f"<{self.shape[0]}x{self.shape[1]} DistributedMatrix of {self.dtype}, {len(self.rows)} "
            f"rows on rank {self._ranks.rank} of {self._ranks.size}, {self.backend}>"
        )

    def __reduce__(self) -> NoReturn:
        raise TypeError("a DistributedMatrix cannot be pickled; pickle the rows it was made from")


def _part(starts: Array, rank: int) -> range:
    return range(starts[rank], starts[rank + 1])


def _checked(name: str, x: Any) -> Array:
    x = as_operand(name, x)
    if x.ndim not in (1, 2):
        raise ValueError(f"{name} must be a vector or a block of vectors, not of shape {x.shape}")
    return x


def _on_host(x: Array) -> Array:
    return x.get() if is_cupy(x) else np.asarray(x)

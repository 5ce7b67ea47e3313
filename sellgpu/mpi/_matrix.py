"""`DistributedMatrix`: the three ways to make one, and new values."""

from __future__ import annotations

from typing import Any, final

import scipy.sparse
from numpy.typing import DTypeLike

from .._base.checks import bad_value
from .._base.indexing import running_starts
from ..linalg._share import name_on_all_ranks
from ._blocks import Blocks
from ._layout import Layout
from ._operator import DistributedOperator, operator_of
from ._ranks import MpiRanks
from ._routing import Delivery
from ._split import triplets


@final
class DistributedMatrix(DistributedOperator):
    """A sparse matrix whose rows are spread over MPI ranks.

    Vectors are spread too: a product takes this rank's part of `x`, and returns its part of the
    result. Sums and multiples, such as ``M + dt * K``, are lazy and follow new values. All ranks
    must make the same calls in the same order.

    Parameters
    ----------
    local_rows : sparse matrix
        This rank's rows, of which there may be none, with all the columns of the whole matrix.
        They follow those of the rank before.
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
    rows, columns : range or numpy.ndarray
        The global indices of this rank's part of ``A @ x``, and of `x`. For a compact split they
        are a sorted array.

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
            a = triplets("local_rows", local_rows)
            must_match["the number of columns of local_rows"] = a.shape[1]
        a = _typed_like_others(ranks, a)
        rows = Layout(ranks, running_starts(ranks.gather(a.shape[0])))
        columns = _columns_for(rows, a.shape[1], local_columns)
        self._take(Blocks(local_rows, a, columns, None, dtype, options), rows, columns)

    @classmethod
    def assemble(
        cls,
        a: Any,
        comm: Any = None,
        *,
        local_rows: int | None = None,
        local_columns: int | None = None,
        split: DistributedMatrix | None = None,
        dtype: DTypeLike | None = None,
        **options: Any,
    ) -> DistributedMatrix:
        """Add up the matrices of all ranks, each of which may have entries in any rows.

        Parameters
        ----------
        a : sparse matrix
            This rank's triplets, such as those of its finite elements, with the shape of the whole
            matrix. A COO array needs no memory for the rows that it leaves empty.
        local_rows : int, optional
            The number of rows that this rank owns; by default an even share.
        split : DistributedMatrix, optional
            A matrix of the same shape, whose `rows` and `columns` the new one gets.
        comm, local_columns, dtype, **options
            As for the constructor.

        Returns
        -------
        DistributedMatrix
            On every rank.
        """
        ranks = MpiRanks.of(comm)
        with ranks.all_or_none() as must_match:
            coo = triplets("a", a)
            must_match["the shape of a"] = coo.shape
            must_match["split"] = _name_of_split(ranks, split, None)
        coo = _typed_like_others(ranks, coo)
        with ranks.all_or_none() as must_match:
            must_match["the dtype of a"] = coo.dtype
        if split is None:
            rows = Layout.of_lengths(ranks, "local_rows", local_rows, coo.shape[0], "rows")
            rows = rows or Layout.even(ranks, coo.shape[0])
            columns = _columns_for(rows, coo.shape[1], local_columns)
        else:
            rows, columns = split._lend_split(coo.shape, local_rows, local_columns)
        blocks = Blocks(a, coo, columns, Delivery.to(rows), dtype, options)
        return cls.__new__(cls)._take(blocks, rows, columns)

    @classmethod
    def scatter(
        cls,
        a: Any,
        root: int = 0,
        *,
        split: str | DistributedMatrix = "blocks",
        comm: Any = None,
        local_columns: int | None = None,
        dtype: DTypeLike | None = None,
        **options: Any,
    ) -> DistributedMatrix:
        """Spread a matrix that one rank holds, so that all get about as many entries.

        Parameters
        ----------
        a : sparse matrix or None
            The whole matrix; only that of `root` is read.
        root : int, default 0
            The rank that has it.
        split : {"blocks", "compact"} or DistributedMatrix, default "blocks"
            "blocks" gives each rank consecutive rows. "compact" partitions the graph of a square
            matrix, so that halos are small whatever the numbering. A matrix of the same shape
            passes on its `rows` and `columns`.
        comm, local_columns, dtype, **options
            As for the constructor.

        Returns
        -------
        DistributedMatrix
            On every rank.
        """
        ranks, about = MpiRanks.of(comm), None
        with ranks.all_or_none() as must_match:
            must_match["root"] = root = ranks.check_root(root)
            must_match["split"] = _name_of_split(ranks, split, "blocks", "compact")
            if split == "compact" and local_columns is not None:
                raise ValueError("a compact split decides the columns; leave out local_columns")
            if ranks.rank == root:
                coo = triplets("a", a)
                about = coo.shape, coo.dtype
                if split == "compact" and coo.shape[0] != coo.shape[1]:
                    raise ValueError(f"a compact split needs a square matrix, not {coo.shape}")
        shape, given_type = ranks.comm.bcast(about, root)
        if ranks.rank != root:
            a = coo = scipy.sparse.coo_array(shape, dtype=given_type)
        if isinstance(split, str):
            rows = Layout.partition(ranks, coo, root, split == "compact")
            columns = _columns_for(rows, shape[1], local_columns)
        else:
            rows, columns = split._lend_split(shape, local_columns)
        blocks = Blocks(a, coo, columns, Delivery.to(rows, root), dtype, options)
        return cls.__new__(cls)._take(blocks, rows, columns)

    def _lend_split(self, shape: tuple[int, ...], *lengths: int | None) -> tuple[Layout, Layout]:
        with self._ranks.all_or_none():
            if shape != self.shape:
                raise ValueError(f"split has shape {self.shape}, but a has {shape}")
            if any(length is not None for length in lengths):
                raise ValueError("split decides the parts; leave out local_rows and local_columns")
        return self._layouts

    def _take(self, blocks: Blocks, rows: Layout, columns: Layout) -> DistributedMatrix:
        operator = operator_of(rows.ranks, blocks.own, blocks.couplings)
        return self._join(operator, (rows, columns), blocks.own.options, blocks)

    def set_values(self, values: Any, *, order: str | None = None) -> None:
        """Replace the values, and keep the pattern.

        Each rank gives new values for the matrix that it gave: its rows, or its triplets for
        `assemble`. After `scatter`, only those of the root are read. Transposes and lazy sums
        follow; preconditioners keep the old values until they are refreshed.

        Parameters
        ----------
        values : array_like or sparse matrix
            A flat NumPy or CuPy array, or a matrix of the shape of this rank's input. An entry that
            such a matrix leaves out becomes 0.
        order : {"csr", "given"}, optional
            The order of flat values: that of the input's canonical CSR form, or that which its
            ``data`` had. It is needed where the two differ, as for `SELLMatrix.set_values`.

        Raises
        ------
        TypeError, ValueError
            On every rank, if the values of one are bad. All then keep their old ones.
        """
        with self._ranks.all_or_none() as must_match:
            if self._blocks is None:
                raise TypeError("a lazy sum has no values of its own; set those of its matrices")
            must_match["the matrix"] = name_on_all_ranks(self._operator, self._ranks)
        sides = (c.outgoing if self._is_transposed else c.incoming for c in self._couplings)
        blocks = [self._own, *(side.matrix for side in sides)]
        self._blocks.set_values(blocks, self._is_transposed, values, order)


def _typed_like_others(ranks: MpiRanks, a: Any) -> Any:
    """A rank that gives no entries takes the dtype of the first that gives some."""
    dtypes = [dtype for dtype, count in ranks.gather((a.dtype, a.nnz)) if count]
    return scipy.sparse.coo_array(a.shape, dtype=dtypes[0]) if dtypes and not a.nnz else a


def _columns_for(rows: Layout, total: int, local_columns: int | None) -> Layout:
    given = Layout.of_lengths(rows.ranks, "local_columns", local_columns, total, "columns")
    return given or (rows if rows.total == total else Layout.even(rows.ranks, total))


def _name_of_split(ranks: MpiRanks, split: Any, *others: str | None) -> object:
    """Checks the argument, and returns what the ranks compare."""
    if isinstance(split, DistributedMatrix):
        if split._ranks is not ranks:
            raise ValueError("split must be a matrix on the same communicator")
        return name_on_all_ranks(split._operator, ranks)
    if not isinstance(split, str | None) or split not in others:
        raise bad_value("split", split, f"{', '.join(map(repr, others))} or a DistributedMatrix")
    return split

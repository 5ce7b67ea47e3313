"""`block_array`, `vstack` and `hstack`: lazy operators that are made of blocks."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._backends import Backend, open_named
from .._base.arrays import as_operand, is_distributed, is_sparse, plain_view
from .._base.checks import bad_value, check_value_type, listed
from .._base.types import DType
from .._csr.checks import check_matrix
from .._csr.dense import read_dense
from .._csr.reading import read_csr
from .._interop import takes_tensors
from .._matrix import from_csr
from .._operators.algebra import Algebra, converter_of
from .._operators.block_operator import BlockOperator
from .._operators.products import linear_map_of
from .._sell.options import Options

FORMATS = ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")


@takes_tensors
def block_array(
    blocks: Any, *, format: str | None = None, dtype: DTypeLike | None = None
) -> BlockOperator:
    """Make a lazy operator of a grid of blocks, as SciPy's `block_array` makes a matrix.

    It multiplies each block by its part of a vector, in place, and follows the blocks' new values.
    It is on the device of the blocks that are sellgpu's operators, or else on the default one.

    Parameters
    ----------
    blocks : sequence of sequences
        The rows of blocks. A block is a `SELLMatrix`, a lazy operator, a preconditioner, or None
        for zeros. A sparse or dense matrix is converted.
    format : str, optional
        One of SciPy's formats. It has no effect.
    dtype : dtype, optional
        By default the blocks' common type. Only blocks that are converted can be rounded to it.

    Returns
    -------
    LinearOperator
        With the methods of a lazy sum. ``SELLMatrix(result)`` joins the blocks into one matrix.

    Raises
    ------
    TypeError
        If a block is another library's operator, or is distributed.
    ValueError
        If the blocks do not fit together, or are on different devices.

    Examples
    --------
    >>> import numpy as np, scipy.sparse, sellgpu
    >>> A = sellgpu.SELLMatrix(2 * scipy.sparse.eye_array(2))
    >>> B = sellgpu.SELLMatrix(scipy.sparse.csr_array([[1.0, -1.0]]))
    >>> sellgpu.block_array([[A, B.T], [B, None]]) @ np.ones(3)
    array([3., 1., 0.])
    """
    if format not in (None, *FORMATS):
        raise bad_value("format", format, listed([None, *FORMATS]))
    wanted = None if dtype is None else check_value_type("dtype", dtype)
    rows = [_listed("each row of blocks", row) for row in _listed("blocks", blocks)]
    if len(lengths := {len(row) for row in rows}) > 1:
        raise ValueError(f"the rows of blocks must have one length, not {sorted(lengths)}")
    given = [block for row in rows for block in row if block is not None]
    if not given:
        raise ValueError("blocks must hold at least one block that is not None")

    like = next((block for block in given if isinstance(block, Algebra)), None)
    backend = linear_map_of(like).backend if like else open_named(None, None, None)
    operators: dict[int, Algebra | None] = {id(None): None}
    for i, row in enumerate(rows):
        for j, block in enumerate(row):
            if id(block) not in operators:  # A block that is repeated is converted once.
                name = f"the block in row {i}, column {j}"
                operators[id(block)] = _as_block(name, block, wanted, backend, like)
    found = [operator for operator in operators.values() if operator]
    common = np.result_type(*{operator.dtype for operator in found}) if wanted is None else wanted
    grid = [[operators[id(block)] for block in row] for row in rows]
    return BlockOperator(grid, common, backend, converter_of(like or found[0]))


def vstack(blocks: Any, format: str | None = None, dtype: DTypeLike | None = None) -> BlockOperator:
    """Make a lazy operator of blocks that lie above each other.

    Parameters
    ----------
    blocks : sequence
        Blocks as for `block_array`, which all have the same number of columns.
    format, dtype
        As for `block_array`.

    Returns
    -------
    LinearOperator
        ``block_array([[block] for block in blocks])``.
    """
    return block_array([[block] for block in _listed("blocks", blocks)], format=format, dtype=dtype)


def hstack(blocks: Any, format: str | None = None, dtype: DTypeLike | None = None) -> BlockOperator:
    """Make a lazy operator of blocks that lie side by side.

    Parameters
    ----------
    blocks : sequence
        Blocks as for `block_array`, which all have the same number of rows.
    format, dtype
        As for `block_array`.

    Returns
    -------
    LinearOperator
        ``block_array([blocks])``.
    """
    return block_array([_listed("blocks", blocks)], format=format, dtype=dtype)


block_array.__module__ = "sellgpu"  # Pickles name the function, and must not name a private module.


def _listed(name: str, items: Any) -> list[Any]:
    is_of_objects = isinstance(items, np.ndarray) and items.dtype == object
    if not isinstance(items, Iterable) or (hasattr(items, "shape") and not is_of_objects):
        raise ValueError(f"{name} must be a list, not a {type(items).__name__}")
    return list(items)


def _as_block(
    name: str, block: Any, dtype: DType | None, backend: Backend, like: Algebra | None
) -> Algebra:
    """Checks one of our operators, and converts a matrix as `like` would."""
    if is_distributed(block) or (isinstance(block, Algebra) and linear_map_of(block).collective):
        raise TypeError(f"{name} is distributed; join the blocks before you distribute them")
    if isinstance(block, Algebra):
        if not linear_map_of(block).backend.shares_memory_with(backend):
            raise ValueError(f"{name} is on another device than the blocks before it")
        if dtype is not None and not np.can_cast(block.dtype, dtype):
            raise ValueError(
                f"{name} is of {block.dtype}, and a lazy operator cannot round it to {dtype}; "
                f"make it with dtype='{dtype}'"
            )
        return block
    if hasattr(block, "matvec"):
        raise TypeError(
            f"{name} is a {type(block).__name__}, which cannot run on sellgpu's back ends; give a "
            "matrix or an operator of sellgpu's, or write a LinearOperator for the whole"
        )
    with backend.activate():
        if is_sparse(block):
            check_matrix(block := block.reshape(1, -1) if block.ndim == 1 else block)
            csr = read_csr(backend, block, dtype)
        else:
            dense = plain_view(as_operand(name, block))
            csr = read_dense(backend, name, dense, dtype, keeps_zeros=False)
        return (
            converter_of(like)(csr)
            if like
            else from_csr(csr, Options(), backend, seeks_patches=True)
        )

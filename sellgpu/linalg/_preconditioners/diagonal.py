"""The square matrix that a preconditioner starts from, and the inverse of its diagonal.

A `Share` is this rank's rows of a matrix, and so the whole of it without MPI.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any, cast

import numpy as np

from ... import _primitives as primitives
from ..._backends import Backend
from ..._base.types import Array
from ..._csr.arrays import Csr
from ..._csr.products import TooManyEntries
from ..._matrix import SELLMatrix, converted
from ..._operators.algebra import Algebra, Expression, converter_of
from ..._operators.products import linear_map_of
from ..._operators.program import CompiledExpression
from .._share import Distributed, Share, name_on_all_ranks, share_of


def square_share(A: Any) -> Share:
    """Returns the share of `A`, if it is square. A sparse or lazy one becomes a `SELLMatrix`."""
    if isinstance(A, Algebra) and not isinstance(A, SELLMatrix):
        with (linear_map := linear_map_of(A)).backend.activate():
            A = converter_of(A)(linear_map.entries())
    return lazy_square_share(A)


def sparse_square_share(A: Any) -> Share:
    """As `square_share`, but a lazy product stays lazy if it is far denser than its factors."""
    if isinstance(A, Expression):
        expression = cast(CompiledExpression, linear_map_of(A))
        with expression.backend.activate(), suppress(TooManyEntries):
            A = converter_of(A)(expression.entries(is_bounded=True))
    return lazy_square_share(A)


def lazy_square_share(A: Any) -> Share:
    """As `square_share`, but any lazy operator stays lazy."""
    share = share_of(A if isinstance(A, Algebra | Distributed) else converted(A))
    with share.ranks.all_or_none() as must_match:
        share.check_square()
        must_match["A"] = name_on_all_ranks(share.operator, share.ranks)
    return share


def diagonal_matrix(backend: Backend, values: Array) -> Csr:
    rows = len(values)
    pattern = primitives.arange(backend, rows + 1), primitives.arange(backend, rows, np.int32)
    return Csr((rows, rows), *pattern, values)


def invert_diagonal(
    backend: Backend, diagonal: Array, first_row: int, row_sums: Array | None = None
) -> Array:
    """Returns the reciprocals. With `row_sums`, a row of zeros gets 0 and is no error."""
    inverse = backend.xp.empty(len(diagonal), diagonal.dtype)
    arrays = (diagonal, row_sums, inverse)
    row = primitives.find(backend, "invert_diagonal", (diagonal.dtype,), len(diagonal), *arrays)
    if row is not None:
        raise ValueError(
            f"the diagonal of A holds {primitives.element(backend, diagonal, row)} in row "
            f"{first_row + row}, which has no inverse"
        )
    return inverse

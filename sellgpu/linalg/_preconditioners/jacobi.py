"""Jacobi's preconditioner."""

from __future__ import annotations

from typing import Any, cast

from ..._matrix import SELLMatrix
from ..._operators.algebra import converter_of
from ..._operators.products import linear_map_of
from .diagonal import diagonal_matrix, invert_diagonal, lazy_square_share


def jacobi(A: Any) -> SELLMatrix:
    """Make the preconditioner that divides by the diagonal.

    It is ``M = inv(D)``, where ``D`` is the diagonal of `A` (Saad, *Iterative Methods for Sparse
    Linear Systems*, 2003, section 10.2).

    Parameters
    ----------
    A : SELLMatrix, lazy operator, DistributedMatrix or sparse matrix
        Square, with no zero on its diagonal. A lazy product is not multiplied out.

    Returns
    -------
    SELLMatrix
        The inverse of the diagonal, on the back end of `A`; under MPI, this rank's part of it.
    """
    return inverse_diagonal_matrix(A, is_bounded=False)


def inverse_diagonal_matrix(A: Any, is_bounded: bool) -> SELLMatrix:
    """Does `jacobi`'s work. If `is_bounded`, it refuses a lazy product with a costly diagonal."""
    share = lazy_square_share(A)
    backend = (own := linear_map_of(share.own)).backend
    with share.ranks.all_or_none(), backend.activate():
        inverse = invert_diagonal(backend, own.diagonal(is_bounded=is_bounded), share.first_row)
        return cast(SELLMatrix, converter_of(share.own)(diagonal_matrix(backend, inverse)))

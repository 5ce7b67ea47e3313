"""The Chebyshev polynomial preconditioner."""

from __future__ import annotations

import copy
import math
from typing import Any

import numpy as np

from ... import _primitives as primitives
from ..._base.checks import check_count
from ..._csr.sums import multiply_magnitudes
from ..._matrix import csr_of
from ..._operators.algebra import Expression
from ..._operators.products import linear_map_of
from ..._operators.ranks import Collective
from .._share import Share, share_of
from .cycle import Cycle, Level
from .diagonal import invert_diagonal, sparse_square_share
from .preconditioner import Preconditioner
from .smoother import Smoother, chebyshev_weights
from .spectrum import largest_eigenvalue

SPREAD = 30  # The polynomial damps eigenvalues down to the largest over this.


def chebyshev(A: Any, degree: int) -> Preconditioner:
    """Make a polynomial preconditioner: Chebyshev's iteration on the diagonally scaled matrix.

    It is ``M = p(inv(D) A) inv(D)``, where ``D`` is the diagonal of `A` and ``1 - t p(t)`` is the
    Chebyshev polynomial that is least between a thirtieth of the largest eigenvalue and that
    eigenvalue (Adams, Brezina, Hu and Tuminaro, *J. Comput. Phys.* 188, 2003).

    Parameters
    ----------
    A : SELLMatrix, lazy operator, DistributedMatrix or sparse matrix
        Hermitian and positive definite. A lazy product that would be dense is not multiplied out.
    degree : int
        The steps of the iteration. Each but the first takes a product with `A`.

    Returns
    -------
    LinearOperator
        On the back end of `A`. It is positive definite, so it suits `cg` and `minres`. Its
        ``refresh()`` follows new values of `A`.
    """
    share = sparse_square_share(A)
    with share.ranks.all_or_none() as must_match:
        must_match["degree"] = steps = check_count("degree", degree) or 1

    def rebuild(source: Any, old: Cycle) -> Cycle:
        return _set_up(sparse_square_share(source), steps)

    return Preconditioner.of(_set_up(share, steps), A, rebuild, share.operator)


def _set_up(share: Share, degree: int) -> Cycle:
    """Returns a cycle of one level, which is only smoothed."""
    if is_lazy := isinstance(share.own, Expression):
        # Its own copies of the factors keep it as it is, whatever values the user's are given.
        share = share_of(copy.deepcopy(share.own))
    A = linear_map_of(share.operator)
    with (backend := A.backend).activate():
        if is_lazy:  # which has no Gershgorin bound
            row_sums = primitives.full(backend, A.shape[0], math.inf, "f8")
        else:
            of_ghosts = share.ghost_row_sums()  # the entries in other ranks' columns
            start = (
                backend.copy(backend.asarray(of_ghosts), np.dtype("f8"))
                if np.ndim(of_ghosts)
                else None
            )
            row_sums = multiply_magnitudes(backend, csr_of(share.own), onto=start)
        with share.ranks.all_or_none():
            inverse = invert_diagonal(backend, A.diagonal(), share.first_row, row_sums)
        largest = largest_eigenvalue(share, inverse, row_sums)
        if A.order:
            inverse = primitives.gather(backend, inverse, A.order.rows)
        backend.synchronize()  # from here on any stream may use it
    smoother = Smoother(inverse, chebyshev_weights(largest / SPREAD, largest, degree))
    level = Level(share.snapshot() if share.snapshot else share.operator, smoother)
    cycle, name = Cycle([level], None, A.order), f"chebyshev of degree {degree}"
    cycle.description = f"<{A.shape[0]}x{A.shape[1]} {name}, {backend.name}>"
    if A.collective:
        cycle.collective = Collective(name, share.ranks, (degree, *A.collective.identity))
    return cycle

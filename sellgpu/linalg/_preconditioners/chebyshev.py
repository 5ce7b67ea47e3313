"""The Chebyshev polynomial preconditioner."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..._base.checks import check_count
from ..._operators.products import linear_map_of
from ..._operators.ranks import Collective
from .._share import Share
from .cycle import Cycle, Level
from .diagonal import square_share
from .preconditioner import Preconditioner
from .smoother import Smoother, chebyshev_steps


def chebyshev(A: Any, degree: int) -> Preconditioner:
    """Make a polynomial preconditioner: Chebyshev's iteration on the diagonally scaled matrix.

    It is ``M = p(inv(D) A) inv(D)``, where ``D`` is the diagonal of `A` and ``1 - t p(t)`` is the
    Chebyshev polynomial that is least between a thirtieth of the largest eigenvalue and that
    eigenvalue (Adams, Brezina, Hu and Tuminaro, *J. Comput. Phys.* 188, 2003).

    Parameters
    ----------
    A : SELLMatrix, lazy sum, DistributedMatrix or sparse matrix
        Hermitian and positive definite.
    degree : int
        The steps of the iteration. Each but the first takes a product with `A`.

    Returns
    -------
    LinearOperator
        On the back end of `A`. It is positive definite, so it suits `cg` and `minres`. Its
        ``refresh()`` follows new values of `A`.
    """
    share = square_share(A)
    with share.ranks.all_or_none() as must_match:
        must_match["degree"] = steps = check_count("degree", degree) or 1
    if collective := linear_map_of(share.operator).collective:
        identity = (steps, *collective.identity)
        collective = Collective(f"chebyshev of degree {steps}", share.ranks, identity)
    return Preconditioner.of(_Polynomial(steps).make(share), A, share.operator, collective)


class _Polynomial(NamedTuple):
    degree: int

    def make(self, share: Share) -> Cycle:
        return Cycle([Level(Smoother.of(share, chebyshev_steps, self.degree))], None, self)

    def make_again(self, share: Share, old: Cycle) -> Cycle:
        return self.make(share)

    def describe(self, cycle: Cycle) -> str:
        rows, columns = cycle.shape
        return f"<{rows}x{columns} chebyshev of degree {self.degree}, {cycle.backend.name}>"

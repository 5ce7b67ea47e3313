"""A PyAMG hierarchy as a V-cycle on one of our back ends."""

from __future__ import annotations

from typing import Any

import scipy.linalg
import scipy.sparse

from ..._base.checks import check_count
from ..._matrix import SELLMatrix
from ..._operators.algebra import Algebra
from .._share import Share, share_of
from .cycle import Cycle, Level
from .preconditioner import Preconditioner
from .smoother import Smoother, chebyshev_steps, damped_jacobi_steps

LARGEST_COARSE = 4000  # unknowns of a level that is inverted as a dense matrix


def multigrid(ml: Any, *, smoother: str = "chebyshev", degree: int = 2, **options: Any) -> Algebra:
    """Make a preconditioner of one V-cycle of a PyAMG hierarchy.

    On each level it smooths, adds ``P @ cycle(R @ (b - A @ x))`` to ``x``, and smooths again
    (Briggs, Henson and McCormick, *A Multigrid Tutorial*, 2000, chapter 3).

    Parameters
    ----------
    ml : pyamg.MultilevelSolver
        Its matrices are used, and its own smoothers are not. The coarsest level is inverted.
    smoother : {"chebyshev", "jacobi"}
        What is run before and after each coarse correction.
    degree : int, default 2
        The smoother's steps.
    **options
        For each level's `SELLMatrix`, such as `backend`.

    Returns
    -------
    LinearOperator
        Positive definite if the matrix is, so it suits `cg` and `minres`.
    """
    if smoother not in ("chebyshev", "jacobi"):
        raise ValueError(f"smoother must be 'chebyshev' or 'jacobi', not {smoother!r}")
    if not getattr(ml, "levels", None):
        raise TypeError(f"ml must be a PyAMG MultilevelSolver, not {type(ml).__name__}")
    *finer, coarsest = ml.levels
    if coarsest.A.shape[0] > LARGEST_COARSE:
        raise ValueError(
            f"the coarsest level has {coarsest.A.shape[0]} unknowns, and at most {LARGEST_COARSE} "
            "are inverted: allow PyAMG more levels"
        )
    steps = check_count("degree", degree) or 1
    polynomial = chebyshev_steps if smoother == "chebyshev" else damped_jacobi_steps
    levels = [
        Level(
            Smoother.of(share_of(SELLMatrix(level.A, **options)), polynomial, steps),
            restrict=SELLMatrix(level.R, **options),
            prolong=SELLMatrix(level.P, **options),
        )
        for level in finer
    ]
    inverse = scipy.sparse.csr_array(scipy.linalg.pinv(coarsest.A.toarray()))
    cycle = Cycle(levels, SELLMatrix(inverse, **options), _Given())
    return Preconditioner.of(cycle, ml, cycle.top)


class _Given:
    def make_again(self, share: Share, old: Cycle) -> Cycle:
        raise TypeError("a PyAMG hierarchy cannot be refreshed")

    def describe(self, cycle: Cycle) -> str:
        return f"<multigrid of {len(cycle.levels) + 1} levels>"

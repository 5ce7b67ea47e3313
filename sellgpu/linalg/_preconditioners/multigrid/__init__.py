"""Algebraic multigrid, set up on the matrix's own device. `set_up.coarsen` shows the method."""

from __future__ import annotations

from typing import Any

from ...._base.arrays import is_sparse
from ...._base.checks import at_least, check_count
from ...._interop import takes_tensors
from ...._matrix import converted
from ...._operators.algebra import Algebra
from ...._operators.products import linear_map_of
from ...._operators.ranks import Collective
from ..._share import Distributed, Share, share_of
from ..cycle import Cycle
from ..diagonal import square_share
from ..preconditioner import Preconditioner
from . import set_up
from .aggregation import Aggregation
from .classical import Classical
from .hierarchy import Settings


@takes_tensors
def multigrid(
    ml: Any,
    *,
    block_size: int = 1,
    modes: Any = None,
    smoother: str = "chebyshev",
    degree: int = 2,
    **options: Any,
) -> Preconditioner:
    """Make a preconditioner of one V-cycle of algebraic multigrid.

    On each level it smooths, adds ``P @ cycle(R @ (b - A @ x))`` to ``x``, and smooths again
    (Briggs, Henson and McCormick, *A Multigrid Tutorial*, 2000, chapter 3). The levels come from
    classical coarsening or, with `block_size` or `modes`, from smoothed aggregation.

    Parameters
    ----------
    ml : SELLMatrix, lazy sum, DistributedMatrix, sparse matrix or pyamg.MultilevelSolver
        A square matrix with no zero on its diagonal, whose levels are set up on its device. Of a
        PyAMG hierarchy the matrices are used, and the smoothers are not.
    block_size : int, default 1
        The unknowns of one node, which are numbered together, on one rank.
    modes : array_like, optional
        Of shape ``(n, k)``: vectors that the matrix nearly annihilates, such as
        `rigid_body_modes`. By default, a constant for each of a node's unknowns. Each rank
        gives its own rows.
    smoother : {"chebyshev", "jacobi"}
        What is run before and after each coarse correction. A matrix that is not Hermitian gets
        "jacobi".
    degree : int, default 2
        The smoother's steps.
    **options
        Those of `SELLMatrix`, such as `backend`, for the matrix and any level that is converted.
        `storage_dtype` holds for all levels. A `DistributedMatrix` takes none.

    Returns
    -------
    LinearOperator
        Positive definite if the matrix is, so it suits `cg` and `minres`. Printing it shows the
        levels. Its ``refresh()`` follows new values of the matrix, and keeps the coarsening.

    Raises
    ------
    ValueError
        If the matrix is not square or not finite, or has a zero on the diagonal of a row with other
        entries; or if `block_size` or `modes` do not fit it.

    Examples
    --------
    >>> import numpy as np, scipy.sparse, sellgpu
    >>> line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(100, 100))
    >>> A = sellgpu.SELLMatrix(scipy.sparse.kronsum(line, line))
    >>> M = sellgpu.linalg.multigrid(A)
    >>> sellgpu.linalg.cg(A, np.ones(10_000), M=M, maxiter=10)[1]
    0
    """
    ranks = share_of(ml).ranks
    with ranks.all_or_none() as must_match:
        if smoother not in ("chebyshev", "jacobi"):
            raise ValueError(f"smoother must be 'chebyshev' or 'jacobi', not {smoother!r}")
        block_size = at_least(1)("block_size", block_size)
        degree = check_count("degree", degree) or 1
        if isinstance(ml, Distributed) and options:
            raise TypeError(f"give {', '.join(options)} to the DistributedMatrix, not to multigrid")
        must_match.update(smoother=smoother, block_size=block_size, degree=degree)
        must_match["whether there are modes"] = modes is not None
    is_scalar = block_size == 1 and modes is None

    def marked(cycle: Cycle, share: Share) -> Cycle:
        if of_A := linear_map_of(share.operator).collective:
            cycle.collective = Collective("multigrid", ranks, (block_size, degree, *of_A.identity))
        return cycle

    if is_sparse(ml) or isinstance(ml, Algebra | Distributed):
        origin = Classical.NAME if is_scalar else Aggregation.NAME
        share, settings = _finest(ml, options), Settings(smoother, degree, options, origin)
        cycle = set_up.from_matrix(share, settings, block_size, modes)
    elif not getattr(ml, "levels", None):
        raise TypeError(
            f"ml must be a sparse matrix or a PyAMG MultilevelSolver, not {type(ml).__name__}"
        )
    elif not is_scalar:
        raise ValueError("block_size and modes are for a matrix; a PyAMG hierarchy has its own")
    else:
        settings = Settings(smoother, degree, options, "PyAMG's levels")
        share = _finest(ml.levels[0].A, options)
        cycle = set_up.from_pyamg(share.own, settings, ml.levels)

    def rebuild(source: Any, old: Cycle) -> Cycle:
        share = _finest(source, options)
        return marked(set_up.for_new_values(share, settings, old), share)

    return Preconditioner.of(marked(cycle, share), ml, rebuild, share.operator)


def _finest(matrix: Any, options: dict[str, Any]) -> Share:
    """Returns the finest level's matrix, which is the user's own unless it must be converted."""
    if isinstance(matrix, Algebra | Distributed):
        share = square_share(matrix)
        return share_of(converted(share.own, **options)) if options else share
    return square_share(converted(matrix, **options))

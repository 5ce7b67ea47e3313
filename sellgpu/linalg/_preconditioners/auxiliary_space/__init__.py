"""Hiptmair and Xu's preconditioner for edge elements. `set_up.two_levels` shows the method."""

from __future__ import annotations

from typing import Any

from ...._interop import takes_tensors
from ...._matrix import stored_of
from ..._share import Distributed
from ..cycle import Cycle
from ..diagonal import square_share
from ..preconditioner import Preconditioner
from .edges import Edges
from .set_up import two_levels


@takes_tensors
def auxiliary_space(A: Any, gradient: Any, coordinates: Any) -> Preconditioner:
    """Make a preconditioner for ``curl(alpha curl u) + beta u`` with lowest-order edge elements.

    It smooths on the edges, adds corrections from two spaces on the vertices, and smooths again
    (Hiptmair and Xu, *SIAM J. Numer. Anal.* 45, 2007). One space holds the gradients, which the
    curl annihilates, and the other the vector fields. Each is solved by a cycle of `multigrid`.

    Parameters
    ----------
    A : SELLMatrix, lazy sum or sparse matrix
        Square, with a row for each edge. ``beta`` may jump, be zero or be imaginary. Boundary
        edges may be removed, or be held by rows of the identity or by a penalty.
    gradient : sparse matrix or SELLMatrix
        Of shape ``(edges, vertices)``, with the rows of `A`. A row has -1 where its edge starts and
        1 where it ends, or a multiple of that. The columns of boundary vertices may be left in.
    coordinates : array_like
        Of shape ``(vertices, 2)`` or ``(vertices, 3)``.

    Returns
    -------
    LinearOperator
        Real, and on the back end of `A`. It is positive definite if `A` is, and then suits `cg`
        and `minres`. Printing it shows the levels. Its ``refresh()`` follows new values of `A`.

    Raises
    ------
    ValueError
        If the shapes do not agree, a value is not finite, a row of `gradient` is not the difference
        of two vertices, or the curl in `A` does not annihilate `gradient`.
    TypeError
        If `A` is a `DistributedMatrix`, or `gradient` or `coordinates` is complex.

    Examples
    --------
    A square grid of 30 by 30 vertices, with the edges along x and then those along y:

    >>> import numpy as np, scipy.sparse as sp, sellgpu
    >>> step = sp.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(29, 30))
    >>> gradient = sp.vstack([sp.kron(step, sp.eye(30)), sp.kron(sp.eye(30), step)])
    >>> curl = sp.hstack([-sp.kron(sp.eye(29), step), sp.kron(step, sp.eye(29))])
    >>> A = sellgpu.SELLMatrix(curl.T @ curl + 1e-4 * sp.eye(1740))
    >>> M = sellgpu.linalg.auxiliary_space(A, gradient, np.indices((30, 30)).reshape(2, -1).T)
    >>> sellgpu.linalg.cg(A, np.ones(1740), M=M, maxiter=15)[1]
    0
    """
    if isinstance(A, Distributed):
        raise TypeError("auxiliary_space cannot take a DistributedMatrix")
    own = square_share(A).own
    edges = Edges.read(stored_of(own).backend, own.shape[0], gradient, coordinates)

    def rebuild(source: Any, old: Cycle) -> Cycle:
        return two_levels(square_share(source).own, edges)

    return Preconditioner.of(two_levels(own, edges), A, rebuild, own)

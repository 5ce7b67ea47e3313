"""The set-up of `auxiliary_space`, as a cycle of two levels: the edges, and the nodal spaces."""

from __future__ import annotations

import textwrap

import numpy as np

from .... import _primitives as primitives
from ...._backends import Backend
from ...._base.types import real_type
from ...._csr import pattern
from ...._csr.arrays import Csr
from ...._csr.transposes import transpose
from ...._csr.values import cast
from ...._matrix import SELLMatrix, stored_like, stored_of
from ..cycle import Cycle, Level
from ..multigrid.finest import Finest
from ..multigrid.hierarchy import LEAST_SMOOTHED, rounding_of
from ..multigrid.level_matrix import LevelMatrix
from ..multigrid.set_up import from_laplacian
from ..smoother import Smoother, chebyshev_weights
from .edges import Edges
from .nodal import NodalCycles, NodalMatrix
from .null_space import check_null_space

DEGREE = 2  # of the smoother on the edges


def two_levels(A: SELLMatrix, edges: Edges) -> Cycle:
    """Returns the cycle whose correction is G B_G G^T + sum_k Pi_k B_L Pi_k^T, over the axes k."""
    with (backend := stored_of(A).backend).activate():
        A, level = _real_form(A)
        G, P = edges.transfers(level)
        R = transpose(backend, G)

        # The gradients: B_G is multigrid for G^T A G, which is the Laplacian of beta.
        nodal = NodalMatrix.of(backend, R, level.csr, G, rounding_of(A))
        annihilated = primitives.last(backend, nodal.cancelled)
        check_null_space(level, stored_of(A), edges, annihilated)
        gradients = from_laplacian(A, nodal.csr, nodal.magnitudes)

        # The vector fields: B_L is multigrid for L = sum_k Pi_k^T A Pi_k / (axes - 1). Each term
        # lacks the derivatives along its own axis, but their sum is the Laplacian of alpha, with a
        # mass term. So one isotropic hierarchy serves all the components.
        # With Pi_k = diag(tangents_k) |G| / 2, the sum takes a single Galerkin product.
        weighted = edges.weighted(level.csr, 1 / (4 * (edges.axes - 1)))
        inverse_diagonal = cast(backend, level.inverse_diagonal, A.dtype, "dtype")
        del level
        ones = primitives.full(backend, len(G.data), 1, np.float64)
        R, G = R._replace(data=ones), G._replace(data=ones)
        nodal = NodalMatrix.of(backend, R, weighted, G, rounding_of(A))
        del weighted, R, G, ones
        fields = from_laplacian(A, nodal.csr, nodal.magnitudes)
        del nodal

        smoother = Smoother(inverse_diagonal, chebyshev_weights(LEAST_SMOOTHED, 1, DEGREE))
        restrict = stored_like(A, transpose(backend, P), real_type(A.dtype))
        prolong = stored_like(A, P, real_type(A.dtype))
        backend.synchronize()  # from here on any stream may use the levels
    cycle = Cycle(
        [Level(A, smoother, restrict, prolong)], NodalCycles(gradients, fields, edges.axes), None
    )
    lines = [
        f"<{A.shape[0]}x{A.shape[1]} auxiliary_space of {A.dtype}, {backend.name}>",
        f"edges: chebyshev smoother of degree {DEGREE}",
        "gradients:",
        textwrap.indent(gradients.description, "  "),
        f"vector fields, for each of {edges.axes} components:",
        textwrap.indent(fields.description, "  "),
    ]
    cycle.description = "\n".join(lines)
    return cycle


def _real_form(A: SELLMatrix) -> tuple[SELLMatrix, LevelMatrix]:
    """Returns a real matrix that preconditions A, as SELL and as CSR. That is A, if A is real.

    For K + i S with semidefinite K and S, it is K + S. The eigenvalues of (K + S)^-1 (K + i S) lie
    on the line from 1 to i, whatever the mesh and the frequency. K - i S gets K + S too.
    """
    backend, (csr, properties, *_) = stored_of(A).backend, Finest.of(A, keeps_order=False)
    if (row := properties.first_zero_diagonal) is not None:
        raise ValueError(
            f"the diagonal of A holds 0.0 in row {row}, so auxiliary_space cannot smooth it"
        )
    if A.dtype.kind == "c":
        sign = 0.0 if properties.is_hermitian else _sign_of_imaginary_part(backend, csr)
        sums = backend.xp.empty(len(csr.data), np.float64)
        backend.run(
            "add_complex_parts", (), len(sums), csr.data, sign, sums, grain=primitives.LIGHT
        )
        stored_type = real_type(stored_of(A).layout.values.dtype)
        csr = csr._replace(data=sums)
        A = stored_like(A, csr, real_type(A.dtype), storage_dtype=stored_type.name)
    return A, LevelMatrix.of(backend, csr)


def _sign_of_imaginary_part(backend: Backend, a: Csr) -> float:
    """Returns its sign relative to the real part, on most of the diagonal."""
    diagonal, votes = pattern.diagonal(backend, a), backend.xp.zeros(1, np.int64)
    backend.run("vote_on_quadrant", (), len(diagonal), diagonal, votes, grain=primitives.FOLDING)
    return -1.0 if primitives.last(backend, votes) < 0 else 1.0

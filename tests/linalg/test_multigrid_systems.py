"""Multigrid on whole finite-element systems, and the choice of its `block_size`."""

import numpy as np
import pytest
import scipy.sparse as sp
import systems
from support import poisson

from sellgpu import SELLMatrix, linalg
from sellgpu._matrix import csr_of
from sellgpu.linalg._preconditioners.multigrid.components import count_components


def iterations(a, b, M, method):
    result = linalg.krylov(a, b, M=M, method=method, rtol=1e-8, maxiter=100)
    assert result.outcome == "converged"
    return result.iterations


@pytest.mark.parametrize(
    ("name", "method", "most"),
    [("jacobian", "bicgstab", 8), ("replaced_rows", "bicgstab", 8), ("discontinuous", "cg", 34)],
)
def test_scalar_systems(real_backend, rng, name, method, most):
    a, b, *_ = getattr(systems, name)(3000, rng)
    assert iterations(a, b, linalg.multigrid(a, backend=real_backend), method) <= most


def test_a_cantilever(real_backend, rng):
    a, b, _, coordinates, *_ = systems.cantilever(3000, rng)
    modes = linalg.rigid_body_modes(coordinates)
    M = linalg.multigrid(a, block_size=3, modes=modes, backend=real_backend)
    assert iterations(a, b, M, "cg") <= 28


def line(*bands):
    return sp.diags_array(bands, offsets=[-1, 0, 1], shape=(12, 12))


def coupled(size):
    return sp.kron(poisson(12), np.eye(size) + 0.3)


def mostly_held(a):
    is_held = np.arange(a.shape[0]) < 0.75 * a.shape[0]
    return sp.diags_array(1.0 - is_held) @ a + sp.diags_array(1.0 * is_held)


COMPONENTS = {
    "solid": (lambda rng: 1e-30 * systems.cantilever(600, rng).a, 3),
    "discontinuous": (lambda rng: systems.discontinuous(600, rng).a, 1),
    "two fields": (lambda rng: 1j * coupled(2), 2),
    "six fields": (lambda rng: coupled(6), 6),
    "seven fields": (lambda rng: coupled(7), 1),
    "replaced rows": (lambda rng: mostly_held(coupled(4)), 4),
    "uncoupled": (lambda rng: sp.kron(poisson(12), np.eye(3)), 1),
    "fast exchange": (
        lambda rng: sp.kronsum(10 * np.array([[1.0, -1], [-1, 1]]), poisson(12)),
        1,
    ),
    "stretched": (lambda rng: sp.kron(line(-1, 2, -1.0), line(1, 4, 1.0)), 1),
    "diagonal": (lambda rng: sp.eye_array(12), 1),
    "empty": (lambda rng: sp.eye_array(0), 1),
}


@pytest.mark.parametrize("name", COMPONENTS)
def test_count_components(backend, rng, name):
    make, wanted = COMPONENTS[name]
    A = SELLMatrix(make(rng), backend=backend)
    assert count_components(A, lambda: csr_of(A)) == wanted
    assert count_components(A, None) == wanted  # which it has kept

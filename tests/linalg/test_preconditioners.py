"""`jacobi`, `chebyshev`, and what all preconditioners have in common."""

import itertools

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
import skfem
from numpy.testing import assert_allclose
from skfem.models import laplace
from support import native, numbers, poisson

from sellgpu import SELLMatrix, linalg
from sellgpu._operators.ranks import Ranks
from sellgpu.linalg._preconditioners.spectrum import ritz_values

pyamg = pytest.importorskip("pyamg", reason="PyAMG is not installed")


def preconditioners(a, backend):
    A, ml = SELLMatrix(a, backend=backend), pyamg.smoothed_aggregation_solver(sp.csr_matrix(a))
    return {
        "jacobi": lambda: linalg.jacobi(A),
        "chebyshev": lambda: linalg.chebyshev(A, 4),
        "multigrid": lambda: linalg.multigrid(ml, backend=backend),
        "multigrid jacobi": lambda: linalg.multigrid(ml, smoother="jacobi", backend=backend),
    }


@pytest.mark.parametrize(
    ("kind", "most"),
    [("jacobi", 170), ("chebyshev", 55), ("multigrid", 25), ("multigrid jacobi", 20)],
)
def test_preconditioners(real_backend, rng, kind, most):
    scale = sp.diags_array(rng.uniform(1, 1.2, 1600))
    a, b = sp.csr_array(scale @ poisson(40) @ scale), numbers(rng, 1600)
    M = preconditioners(a, real_backend)[kind]()
    result = linalg.krylov(a, b, method="cg", M=M, rtol=1e-8)
    assert result.outcome == "converged"
    assert result.iterations <= most
    iterates = []
    assert sla.cg(a, b, M=M, rtol=1e-8, callback=iterates.append)[1] == 0
    assert len(iterates) == pytest.approx(result.iterations, abs=2)

    z = numbers(rng, 1600, complex)
    assert np.vdot(z, M @ b) == pytest.approx(np.vdot(M.H @ z, b))
    assert_allclose(M.H @ z, M @ z, atol=1e-9)
    assert_allclose(M.multadd(b, b, alpha=2, beta=3), 2 * M @ b + 3 * b)


def test_chebyshev_is_its_polynomial(backend):
    a = poisson(4)
    found = linalg.chebyshev(SELLMatrix(a, backend=backend), 3) @ a.toarray()
    values, vectors = np.linalg.eigh(a.toarray() / 4)
    # Gershgorin's bound, 2, is the smaller estimate here.
    polynomial = np.polynomial.Chebyshev.basis(3, domain=[2 / 30, 2])
    assert_allclose(
        found, vectors * (1 - polynomial(values) / polynomial(0)) @ vectors.T, atol=1e-12
    )


@pytest.mark.parametrize("degree", [16, 61, 200])
def test_a_high_degree_is_stable_in_single_precision(real_backend, rng, degree):
    a, x = poisson(12), numbers(rng, 144, "float32")
    single, double = (
        linalg.chebyshev(SELLMatrix(a, dtype=dtype, backend=real_backend), degree) @ x
        for dtype in ("float32", "float64")
    )
    assert_allclose(single, double, atol=1e-5 * abs(double).max())


def test_cupyx_takes_the_preconditioners(gpu_backend, rng):
    import cupyx.scipy.sparse.linalg

    a, b = poisson(30), numbers(rng, 900)
    for make in preconditioners(a, gpu_backend).values():
        A = SELLMatrix(a, backend=gpu_backend)
        x, info = cupyx.scipy.sparse.linalg.cg(A, native(gpu_backend, b), M=make())
        assert info == 0
        assert np.linalg.norm(b - a @ x.get()) < 2e-5 * np.linalg.norm(b)


def test_a_local_eigenvalue_leaves_them_positive_definite(real_backend, rng):
    """One node of a mesh is moved, and gives an eigenvalue that a few power steps miss."""
    mesh = skfem.MeshTri.init_tensor(*[np.arange(151.0)] * 2)
    points, node = mesh.p.copy(), 75 * 151 + 75
    points[:, node] += [0.47, -0.47]
    a = sp.csr_array(laplace.assemble(skfem.Basis(skfem.MeshTri(points, mesh.t), mesh.elem())))
    A, near = SELLMatrix(a, backend=real_backend), np.eye(1, 151**2, node)[0]
    for _ in range(40):
        near = a @ near / a.diagonal()
    assert near @ (a @ near) > 2.3 * near @ (a.diagonal() * near)
    ml = pyamg.ruge_stuben_solver(sp.csr_matrix(a))
    for M in (linalg.chebyshev(A, 2), linalg.chebyshev(A, 8), *map(linalg.multigrid, (A, ml))):
        assert (a @ near) @ (M @ (a @ near)) > 0


def test_lanczos_finds_the_largest_eigenvalue(backend, rng):
    u = numbers(rng, (6, 6), complex)
    a = sp.csr_array(u @ u.conj().T)
    A, inverse = SELLMatrix(a, backend=backend)._stored, 1 / a.diagonal()
    *_, last = itertools.islice(ritz_values(A, native(backend, inverse), Ranks()), 6)
    assert last == pytest.approx(np.linalg.eigvals(inverse[:, None] * a.toarray()).real.max())


MAKERS = {"chebyshev": lambda A: linalg.chebyshev(A, 3), "multigrid": linalg.multigrid}


def test_jacobi_inverts_the_largest_complex_numbers(backend):
    A = SELLMatrix(sp.diags_array([1e308 + 1e308j, 3]), backend=backend)
    assert_allclose(linalg.jacobi(A).diagonal(), [5e-309 - 5e-309j, 1 / 3], rtol=1e-13)


def test_jacobi_of_a_lazy_sum(backend, rng):
    k, m = poisson(5), sp.diags_array(rng.uniform(1, 2, 25))
    K, M = (SELLMatrix(a, backend=backend) for a in (k, m))
    assert_allclose(linalg.jacobi(M + 0.1 * K).diagonal(), 1 / (m + 0.1 * k).diagonal())
    assert_allclose(linalg.jacobi(-K).diagonal(), -0.25)


@pytest.mark.parametrize("kind", MAKERS)
def test_refresh_reaches_transposes_and_lazy_operators(real_backend, rng, kind):
    a, x = (1 + 0.5j) * poisson(20), numbers(rng, 400, complex)
    A = SELLMatrix(a, backend=real_backend)
    for source in (A, A + 0.01 * sp.eye_array(400) @ A):
        M = MAKERS[kind](source)
        users = [M, M.T, M.H, M.T.H, 2 * M]
        before = [user @ x for user in users]
        A.set_values(2j * A.tocsr().data)
        M.refresh()
        for user, old, factor in zip(users, before, [2j, 2j, -2j, -2j, 2j], strict=True):
            assert_allclose(factor * (user @ x), old, atol=1e-4 * abs(old).max())


@pytest.mark.parametrize("kind", MAKERS)
def test_a_refused_refresh_changes_nothing(real_backend, rng, kind):
    a, x = poisson(20), numbers(rng, 400)
    with pytest.raises(TypeError, match=r"made from a SELLMatrix or a lazy sum.*csr_array"):
        MAKERS[kind](a).refresh()
    M = MAKERS[kind](A := SELLMatrix(a, backend=real_backend))
    A.set_values(a.data)
    before = M @ x
    A.set_values(a - 4 * sp.eye_array(400))
    with pytest.raises(ValueError, match=r"holds 0\.0 in row 0"):
        M.refresh()
    A.set_values(a.data)
    np.testing.assert_array_equal(M @ x, before)

"""`multigrid` on whole problems, with levels of its own and with PyAMG's."""

import sys
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
import skfem
from numpy.testing import assert_allclose, assert_array_equal
from skfem.models import elasticity, laplace
from support import box_grid, load_real, numbers, poisson, reorder_at_any_size, shuffled

from sellgpu import SELLMatrix, linalg

pyamg = pytest.importorskip("pyamg", reason="PyAMG is not installed")
SET_UP = sys.modules["sellgpu.linalg._preconditioners.multigrid.set_up"]


def line(lower, diagonal, upper, n):
    return sp.diags_array([lower, diagonal, upper], offsets=[-1, 0, 1], shape=(n, n))


def square(a):
    return sp.csr_array(sp.kronsum(a, a))


def laplacian(links, leak=0.0):
    links = abs(sp.triu(links, 1))
    return sp.csr_array(sp.csgraph.laplacian(links + links.T) + leak * sp.eye_array(links.shape[0]))


def jumping(rng):
    links = pyamg.gallery.poisson((16,) * 3, format="csr")
    links.data = 10 ** rng.uniform(-4, 0, links.nnz)
    return laplacian(links, 1e-6)


def turned(rng, a, phases):
    """The same spectrum, with smooth vectors that are far from constant."""
    turn = sp.diags_array(np.exp(2j * np.pi * rng.integers(0, phases, a.shape[0]) / phases))
    result = sp.csr_array(turn @ a @ turn.conj())
    return result.real if phases == 2 else result


def scaled(a, scales):
    return sp.diags_array(scales) @ a @ sp.diags_array(scales)


def stretched(rng):
    stiffness, mass = line(-1, 2, -1.0, 60), line(1, 4, 1.0, 60)
    return sp.kron(stiffness, mass) + 1e-4 * sp.kron(mass, stiffness)


def hubs(rng, n=4000):
    ends = (n * rng.random((2, 6 * n)) ** [[3], [1]]).astype(int)
    return laplacian(sp.coo_array((np.ones(6 * n), ends), (n, n)), 1e-4)


def finite_elements(mesh, element, form):
    basis = skfem.Basis(mesh, element)
    free = basis.complement_dofs(basis.get_dofs(lambda x: x[0] == 0))
    return sp.csr_array(form.assemble(basis))[free][:, free], basis.doflocs[:, free].T


def rotated(rng):
    stencil = pyamg.gallery.diffusion_stencil_2d(0.01, np.pi / 6)
    return pyamg.gallery.stencil_grid(stencil, (60, 60))


SCALAR = {
    "poisson": (lambda rng: poisson(70), 12),
    "negative": (lambda rng: -poisson(40), 12),
    "huge": (lambda rng: 1e200 * poisson(40), 12),
    "tiny": (lambda rng: 1e-200 * poisson(40), 12),
    "anisotropic": (lambda rng: sp.kronsum(line(-1, 2, -1.0, 60), line(-1, 2, -1.0, 60) / 1e3), 12),
    "rotated": (rotated, 22),
    "jumping": (jumping, 14),
    "airfoil": (lambda rng: pyamg.gallery.load_example("airfoil")["A"], 12),
    "quadratic": (
        lambda rng: finite_elements(skfem.MeshTri().refined(5), skfem.ElementTriP2(), laplace)[0],
        14,
    ),
    "stretched": (stretched, 14),
    "scaled": (lambda rng: scaled(poisson(70), 10 ** rng.uniform(-2, 2, 4900)), 14),
    "normalised": (lambda rng: scaled(a := jumping(rng), a.diagonal() ** -0.5), 16),
    "hubs": (hubs, 12),
    "signs": (lambda rng: turned(rng, poisson(50), 2), 12),
    "phases": (lambda rng: turned(rng, poisson(50), 100), 12),
    "mass": (lambda rng: box_grid(40, 2), 30),
    "penalty": (lambda rng: poisson(40) + sp.diags_array(1e30 * (np.arange(1600) < 40)), 12),
}


def iterations(a, M, rng, method="cg", rtol=1e-8):
    b = a @ (numbers(rng, a.shape[0], a.dtype) / np.maximum(abs(a.diagonal()) / 1e10, 1))
    result = linalg.krylov(a, b, M=M, method=method, rtol=rtol, maxiter=200)
    assert result.outcome == "converged"
    return result.iterations


def both_hierarchies(a, backend, **options):
    ml = pyamg.smoothed_aggregation_solver(sp.csr_matrix(a), **options)
    return [linalg.multigrid(source, backend=backend) for source in (a, ml)]


@pytest.fixture(autouse=True)
def repeatable_pyamg():
    np.random.seed(0)  # noqa: NPY002, since PyAMG estimates spectra from the global generator


@pytest.mark.parametrize("name", SCALAR)
def test_scalar_problems(real_backend, rng, name):
    make, most = SCALAR[name]
    a = sp.csr_array(make(rng))
    assert iterations(a, linalg.multigrid(a, backend=real_backend), rng) <= most


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
@pytest.mark.parametrize("axes", [2, 3])
def test_elasticity(real_backend, rng, axes, dtype):
    mesh = skfem.MeshTri().refined(5) if axes == 2 else skfem.MeshTet().refined(3)
    form = elasticity.linear_elasticity(*elasticity.lame_parameters(1, 0.3))
    a, points = finite_elements(mesh, skfem.ElementVector(mesh.elem()), form)
    A, modes = (
        SELLMatrix(a := a.astype(dtype), backend=real_backend),
        linalg.rigid_body_modes(points[::axes]),
    )
    kept, rtol = modes.copy(), 1e-8 if dtype == "float64" else 1e-5
    with_modes, without = (
        iterations(a, linalg.multigrid(A, block_size=axes, modes=given), rng, rtol=rtol)
        for given in (modes, None)
    )
    assert with_modes <= min(28, without)
    assert_array_equal(modes, kept)


def test_the_whole_set_up_runs_on_the_device_code(tiled_backend, rng, monkeypatch):
    monkeypatch.setattr(SET_UP, "SMALL", 5)
    plain, x = poisson(5), numbers(rng, 25)
    for a, options in [(plain, {}), (plain, {"modes": np.ones(25)}), (scaled(plain, 2 + x), {})]:
        ours, cpu = (
            linalg.multigrid(a, backend=name, **options) for name in (tiled_backend, "cpu")
        )
        assert str(ours).splitlines()[1:] == str(cpu).splitlines()[1:]
        assert_allclose(ours @ x, cpu @ x, atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"block_size": 2}])
def test_the_same_bits_every_time(real_backend, rng, options):
    a, x = sp.csr_array(sp.kron(jumping(rng), [[2.0, -1], [-1, 2]])), numbers(rng, 8192)
    first, *others = (
        linalg.multigrid(a, backend=real_backend, threads=threads, **options) @ x
        for threads in (1, 3, 3)
    )
    assert_array_equal(others, [first, first])


def test_convection(real_backend, rng):
    a = square(line(-1.61, 2.22, -0.61, 60))
    for M in both_hierarchies(a, real_backend, symmetry="nonsymmetric"):
        assert iterations(a, M, rng, "gmres") <= 20
        x, y = numbers(rng, (2, 3600))
        assert y @ (M @ x) == pytest.approx(x @ (M.T @ y), rel=1e-5)


def test_drift_that_conserves_by_columns(real_backend, rng):
    a = load_real("wang4")
    for matrix in (a, (1 + 1j) * a):
        assert iterations(matrix, linalg.multigrid(matrix, backend=real_backend), rng, "gmres") < 80


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("side", [10, 17, 31, 32, 50, 64])
def test_singular_systems_converge_like_regular_ones(real_backend, rng, side, dtype):
    links = poisson(side)
    links.data = rng.uniform(1, 2, links.nnz)
    a = sp.csr_array(sp.block_diag([laplacian(links), laplacian(poisson(3)), [[0.0]]]), dtype=dtype)
    for M in both_hierarchies(a, real_backend):
        assert iterations(a, M, rng, rtol=1e-11 if dtype == "float64" else 1e-5) <= 22


def test_singular_parts_that_shrink_to_a_node(real_backend, rng):
    a = sp.csr_array(sp.block_diag([laplacian(poisson(40)), *[laplacian(poisson(2))] * 200]))
    normalised = scaled(a, 10 ** rng.uniform(-1, 1, 2400))
    assert iterations(normalised, linalg.multigrid(normalised, backend=real_backend), rng) <= 25
    assert iterations(a, linalg.multigrid(a, modes=np.ones(2400), backend=real_backend), rng) <= 25


def test_refresh_coarsens_what_did_not_before(real_backend, rng):
    M = linalg.multigrid(A := SELLMatrix(0 * (a := poisson(40)), backend=real_backend))
    A.set_values(a.data)
    M.refresh()
    assert iterations(a, M, rng) <= 12


def test_what_does_not_coarsen(real_backend, rng):
    a = sp.csr_array(sp.diags_array(rng.uniform(1, 1e3, 5000)))
    for M in both_hierarchies(a, real_backend):
        assert iterations(a, M, rng) == 1
    for side, most in [(30, 1), (70, 16)]:
        M = both_hierarchies(a := poisson(side), real_backend, max_levels=1)[1]
        assert iterations(a, M, rng) <= most
    for n in (0, 1):
        assert_allclose(
            linalg.multigrid(2 * sp.eye_array(n), backend=real_backend) @ np.ones(n), 0.5
        )


@pytest.mark.parametrize("options", [{}, {"modes": np.ones(40_000)}])
def test_dense_rows_cost_little_memory_and_few_iterations(rng, options):
    links = sp.lil_array(poisson(200))
    links[:2, 2:] = 1e-3
    a = laplacian(links.tocsr(), 1e-6)
    A = SELLMatrix(a, backend="cpu", threads=2)
    tracemalloc.start()
    M = linalg.multigrid(A, **options)
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    csr = 12 * a.nnz + 4 * a.shape[0]
    assert (kept < 3 * csr, peak < 8 * csr) == (True, True), (kept / csr, peak / csr)
    assert iterations(a, M, rng) <= 20


def test_a_renumbered_mesh(real_backend, rng, monkeypatch):
    reorder_at_any_size(monkeypatch)
    a = shuffled(rng, laplacian(box_grid(56, 2), 1e-3))
    a.data *= np.where(a.data < 0, rng.uniform(0.999, 1, a.nnz), 1)
    A, (x, y) = SELLMatrix(a, backend=real_backend), numbers(rng, (2, 56**2))
    assert A._stored.order
    M = linalg.multigrid(A)
    inside = linalg.krylov(A, x, M=M, method="gmres", rtol=1e-8)
    outside = linalg.krylov(A + 0 * A, x, M=M, method="gmres", rtol=1e-8)
    assert inside.iterations == outside.iterations <= 14
    assert y @ (M @ x) == pytest.approx(x @ (M.T @ y), rel=1e-5)
    assert_allclose(M @ np.c_[x, y], np.c_[M @ x, before := M @ y], atol=1e-9)
    M.refresh()
    assert_allclose(M @ y, before, atol=1e-3 * abs(before).max())


@pytest.mark.parametrize("options", [{}, {"modes": np.ones(4096)}])
def test_refresh_follows_coefficients_and_the_time_step(real_backend, rng, options):
    K = SELLMatrix(k := jumping(rng), backend=real_backend)
    M = linalg.multigrid(S := 10 * K + sp.eye_array(4096), **options)
    k.data *= 10 * rng.uniform(0.5, 2, k.nnz)
    K.set_values(laplacian(k))
    sizes = str(M)
    M.refresh()
    assert str(M) == sizes
    anew = linalg.multigrid(S, **options)
    assert iterations(S.tocsr(), M, rng) <= 1.5 * iterations(S.tocsr(), anew, rng)


def test_print_shows_the_levels(real_backend):
    lines = str(linalg.multigrid(poisson(40), backend=real_backend)).splitlines()
    assert lines[0] == f"<1600x1600 multigrid of float64, {real_backend}>"
    table = np.array([row.replace(",", "").split() for row in lines[2:-2]], int)
    assert list(table[0]) == [0, 1600, 7840]
    assert table[-1, 1] <= 150
    assert lines[-2] == f"operator complexity {table[:, 2].sum() / 7840:.2f}"


@pytest.mark.parametrize(
    ("change", "options", "error", "message"),
    [
        (lambda a: a[:9], {}, ValueError, "must be square"),
        (lambda a: a.toarray(), {}, TypeError, "ml must be a sparse matrix or a PyAMG"),
        (lambda a: a - 4 * sp.eye_array(400), {}, ValueError, "holds 0.0 in row 0"),
        (lambda a: a * np.nan, {}, ValueError, "row 0 of A holds a value that is not finite"),
        (lambda a: a, {"block_size": 3}, ValueError, "does not divide the 400 rows"),
        (lambda a: a, {"block_size": 0}, ValueError, "block_size must be"),
        (
            lambda a: a,
            {"modes": np.ones((2, 400))},
            ValueError,
            r"modes must have shape \(400, k\)",
        ),
        (lambda a: a, {"modes": np.full(400, np.inf)}, ValueError, "modes must be finite"),
        (lambda a: a, {"modes": np.zeros(400)}, ValueError, "not all zeros"),
        (lambda a: a, {"modes": np.full(400, 1j)}, TypeError, "modes is complex"),
        (lambda a: a, {"smoother": "sor"}, ValueError, "smoother must be"),
        (lambda a: a, {"mode": 1}, TypeError, "unknown option 'mode'"),
        (pyamg.ruge_stuben_solver, {"block_size": 2}, ValueError, "are for a matrix"),
    ],
)
def test_errors(change, options, error, message):
    with pytest.raises(error, match=message):
        linalg.multigrid(change(poisson(20)), backend="cpu", **options)

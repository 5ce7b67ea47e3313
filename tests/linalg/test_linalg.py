"""`sellgpu.linalg` against SciPy's solvers."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from numpy.testing import assert_allclose
from support import DTYPES, REAL_FILES, host, load_real, native, numbers, poisson, with_lengths

from sellgpu import SELLMatrix, linalg

pyamg = pytest.importorskip("pyamg", reason="PyAMG is not installed")
SQUARE = ["cg", "minres", "bicgstab", "gmres"]
METHODS = [*SQUARE, "lsmr"]


def system(rng, name, dtype="float64", side=12):
    n = side**2
    a = (
        poisson(side)
        + sp.diags_array(rng.uniform(0.5, 3, n))
        + with_lengths(rng, [2] * n, n, dtype) / 8
    )
    return sp.csr_array(a + a.conj().T if name in ("cg", "minres") else a, dtype=dtype), numbers(
        rng, n, dtype
    )


def counted(module, name, *arguments, **options):
    """x, info and the number of iterations."""
    if name == "lsmr":
        return module.lsmr(*arguments, **options)[:3]
    calls, kind = [], {"callback_type": "pr_norm"} if name == "gmres" else {}
    return *getattr(module, name)(*arguments, callback=calls.append, **kind, **options), len(calls)


def first_true_iterate_of_minres(a, b, **options):
    """SciPy's own rule stops it before its residual meets the tolerance."""

    def check(x):
        iterates.append(x.copy())
        if np.linalg.norm(b - a @ x) <= 1e-5 * np.linalg.norm(b):
            raise StopIteration

    iterates = []
    with pytest.raises(StopIteration):
        sla.minres(a, b, rtol=0, callback=check, **options)
    return iterates[-1], len(iterates)


def assert_like_scipy(backend, name, a, b, counts=True, **options):
    wanted, wanted_info, wanted_count = counted(sla, name, a, b, **options)
    if name == "minres" and wanted_info == 0:
        wanted, wanted_count = first_true_iterate_of_minres(a, b, **options)
    A, given = SELLMatrix(a, backend=backend), native(backend, b)
    x, info = getattr(linalg, name)(A, given, **options)[:2]
    # Not SciPy's own dtype: before 1.18 its minres widens single precision.
    dtype = np.result_type(a.dtype, b.dtype, np.float64 if name == "lsmr" else np.float32)
    assert (type(x), x.dtype, info) == (type(given), dtype, wanted_info)
    eager, _, count = counted(linalg, name, A, given, **options)
    assert host(eager).tobytes() == host(x).tobytes()  # a graph's extra iterations change nothing
    if counts:
        assert abs(count - wanted_count) <= max(2, 0.05 * wanted_count)
    return host(x), wanted


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.filterwarnings("ignore:overflow encountered in cast")  # in SciPy's lsmr
@pytest.mark.parametrize("extras", [False, True])
def test_like_scipy(backend, rng, name, dtype, extras):
    if backend == "simt" and dtype in ("float32", "complex128"):
        pytest.skip("the shim is slow, and two dtypes cover the code")
    a, b = system(rng, name, dtype, side=5 if backend == "simt" else 12)
    options = {}
    if extras:
        options = {"x0": numbers(rng, len(b), "complex128" if "complex" in dtype else float)}
        options |= {"damp": 0.5} if name == "lsmr" else {"M": sp.diags_array(1 / abs(a.diagonal()))}
        options |= {"restart": 4} if name == "gmres" else {}
    if name == "minres" and "complex" in dtype and not hasattr(sla.LinearOperator, "rdot"):
        pytest.skip("SciPy's minres is complex from 1.18")
    x, wanted = assert_like_scipy(backend, name, a, b, **options)
    assert_allclose(x, wanted, atol=1e-4)


@pytest.mark.parametrize("name", METHODS)
def test_the_iterate_at_the_limit(real_backend, rng, name):
    a, b = system(rng, name)
    options = {"restart": 2} if name == "gmres" else {"shift": 0.3} if name == "minres" else {}
    assert_allclose(*assert_like_scipy(real_backend, name, a, b, maxiter=3, **options), atol=1e-13)


@pytest.mark.parametrize("shape", [(144, 60), (60, 144)])
def test_lsmr_reports(real_backend, rng, shape):
    a, b = system(rng, "lsmr")
    a, b = a[: shape[0], : shape[1]], b[: shape[0]]
    found, wanted = (
        linalg.lsmr(SELLMatrix(a, backend=real_backend), b, damp=0.1),
        sla.lsmr(a, b, damp=0.1),
    )
    assert_allclose(found[0], wanted[0], atol=1e-8)
    assert_allclose(found[1:], wanted[1:], rtol=1e-3)


def test_gmres_callbacks(real_backend, rng):
    a, b = system(rng, "gmres")
    for kind in ("x", "pr_norm", "legacy"):
        found, wanted, options = [], [], {"restart": 3, "maxiter": 4, "callback_type": kind}
        A = SELLMatrix(a, backend=real_backend)
        assert (
            linalg.gmres(A, b, callback=lambda v, to=found: to.append(np.copy(v)), **options)[1]
            == 4
        )
        sla.gmres(a, b, callback=lambda v, to=wanted: to.append(np.copy(v)), **options)
        assert_allclose(found, wanted, atol=1e-12)


@pytest.mark.parametrize("restart", [1, 2, 3, 7, 8, 9, 70, 1000])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_gmres_with_any_restart(real_backend, rng, restart, dtype):
    a, b = system(rng, "gmres", dtype)
    a = sp.csr_array(a - 1.2 * sp.eye_array(len(b)))  # to need several cycles, or one long one
    x, wanted = assert_like_scipy(real_backend, "gmres", a, b, restart=restart, rtol=1e-12)
    assert_allclose(x, wanted, atol=1e-10)


def test_gmres_keeps_its_basis_orthogonal(real_backend, rng):
    """Gram-Schmidt done only once, the classical way, stalls on this far above the tolerance."""
    a = sp.csr_array(sp.diags_array([np.logspace(0, 10, 100), np.ones(99)], offsets=[0, 1]))
    A, b = SELLMatrix(a, backend=real_backend), numbers(rng, 100)
    x, _ = linalg.gmres(A, b, restart=100, maxiter=1, rtol=0)
    assert np.linalg.norm(b - a @ x) < 1e-5 * np.linalg.norm(b)


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_gmres_never_squares_the_scale_of_the_matrix(real_backend, rng, scale):
    a, b = system(rng, "gmres", "float32")
    x, info = linalg.gmres(SELLMatrix(scale * a, backend=real_backend), scale * b)
    assert (info, x.dtype) == (0, np.float32)
    assert_allclose(a @ x, b, atol=1e-4)


@pytest.mark.parametrize("dtype", DTYPES)
def test_gmres_that_runs_out_of_directions(real_backend, rng, dtype):
    for values in ([2.0], [1.0, -3.0], [1.0, 2.0, 5.0]):
        diagonal, b = np.resize(values, 50).astype(dtype), numbers(rng, 50, dtype)
        A = SELLMatrix(sp.diags_array(diagonal), backend=real_backend)
        x, info, count = counted(linalg, "gmres", A, b)
        assert (info, count) == (0, len(values))
        assert_allclose(linalg.gmres(A, b, rtol=0, maxiter=5)[0], x, atol=1e-6)
        assert_allclose(x, b / diagonal, atol=1e-6)


GALLERY = {
    "poisson": lambda: pyamg.gallery.poisson((10, 10, 10)),
    "elasticity": lambda: pyamg.gallery.linear_elasticity((12, 12))[0],
    "anisotropic": lambda: pyamg.gallery.stencil_grid(
        pyamg.gallery.diffusion_stencil_2d(0.1, 0.5), (20, 20)
    ),
}


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("problem", GALLERY)
def test_pyamg_gallery(real_backend, rng, name, problem):
    a = sp.csr_array(GALLERY[problem]())
    # Rounding alone moves BiCGSTAB's count by more than the margin.
    assert_like_scipy(real_backend, name, a, numbers(rng, a.shape[0]), counts=name != "bicgstab")


@pytest.mark.parametrize(
    ("name", "matrix"),
    [("cg", "bcsstk16"), ("minres", "bcsstk17"), ("bicgstab", "cage11"), ("gmres", "cage11"),
     ("gmres", "add32"), ("bicgstab", "young1c"), ("lsmr", "lp_maros_r7"), ("lsmr", "Maragal_6")],
)  # fmt: skip
def test_real_matrices(real_backend, rng, name, matrix):
    a = load_real(matrix)
    well_conditioned = matrix in ("cage11", "add32", "lp_maros_r7")
    b, options = (
        a @ numbers(rng, a.shape[1], a.dtype),
        {"maxiter": 50} if matrix == "Maragal_6" else {},
    )
    assert_like_scipy(real_backend, name, a, b, counts=well_conditioned, **options)


@pytest.mark.parametrize("matrix", REAL_FILES or ["*"])
@pytest.mark.parametrize("name", METHODS)
def test_every_real_matrix_made_well_conditioned(real_backend, rng, name, matrix):
    """As they are, most defeat these methods, and then rounding decides what SciPy reports."""
    a = load_real(matrix)
    if name != "lsmr":
        a = a[: min(a.shape), : min(a.shape)]
        a = a + a.conj().T if name in ("cg", "minres") else a
    if name == "minres" and a.dtype.kind == "c" and not hasattr(sla.LinearOperator, "rdot"):
        pytest.skip("SciPy's minres is complex from 1.18")
    bound = max(sla.norm(a, 1), sla.norm(a, np.inf))
    a = sp.csr_array(a / bound + 1.1 * sp.eye_array(*a.shape))
    x, wanted = assert_like_scipy(real_backend, name, a, numbers(rng, a.shape[0], a.dtype))
    assert_allclose(x, wanted, atol=1e-3)


def test_minres_goes_on_where_scipys_claims_too_much(real_backend):
    a = load_real("bcsstk17")
    A, b = SELLMatrix(a, backend=real_backend), np.ones(a.shape[0])
    x, info = linalg.minres(A, b)
    assert info == 0
    assert np.linalg.norm(b - a @ x) <= 1e-5 * np.linalg.norm(b)
    result = linalg.krylov(A, b, method="minres", M=linalg.jacobi(A))
    assert result.outcome == "converged"
    assert np.linalg.norm(b - a @ result.x) <= 1e-5 * np.linalg.norm(b)


@pytest.mark.parametrize("method", METHODS)
def test_krylov(real_backend, rng, capsys, method):
    a, b = system(rng, method, "complex128")
    A = SELLMatrix(a, backend=real_backend)
    result = linalg.krylov(A, native(real_backend, b), method=method, rtol=1e-10, progress=True)
    weigh = a.conj().T if method == "lsmr" else sp.eye_array(len(b))
    true, first = (np.linalg.norm(weigh @ r) for r in (b - a @ host(result.x), b))
    assert result.outcome == "converged"
    assert result.residual == pytest.approx(true, rel=1e-3)
    assert true <= 1e-10 * first
    assert len(result.history) == result.iterations + 1
    assert_allclose(result.history[[0, -1]], [first, true], rtol=0.01)
    assert f"{method}: {result.iterations}it" in capsys.readouterr().err

    short = linalg.krylov(A, b, method=method, maxiter=3)
    assert (short.outcome, short.iterations) == ("iteration limit", 3)
    assert linalg.krylov(A, b, method=method, rtol=1e-20).outcome == "rounding limit"


@pytest.mark.parametrize("method", METHODS)
def test_bad_systems_end_and_say_so(real_backend, rng, method):
    a, b = system(rng, method, side=4)
    A, solver = SELLMatrix(a, backend=real_backend), getattr(linalg, method)
    for x, info in (solver(A, 0 * b, x0=b)[:2], solver(A, 0 * b)[:2]):
        assert (info, x.any()) == (0, False)
    zero = linalg.krylov(A, 0 * b, b, method=method)
    assert (zero.outcome, zero.residual, zero.x.any()) == ("converged", 0, False)
    assert linalg.krylov(A, 1e-180 * b, method=method).outcome == "converged"
    for bad in (np.nan, np.inf):
        b[3] = bad
        assert solver(A, b)[1] > 0
        assert linalg.krylov(A, b, method=method).outcome == "not finite"
    for diagonal in ([1.0, 0, 2, 3], [1.0, -1, 2, -2], [0.0] * 4):
        d = SELLMatrix(sp.diags_array(diagonal), backend=real_backend)
        result = linalg.krylov(d, np.ones(4), method=method)
        if method != "lsmr" and result.outcome == "converged":
            assert_allclose(result.x * diagonal, 1, rtol=1e-4)
    empty = SELLMatrix(sp.csr_array((0, 0)), backend=real_backend)
    assert solver(empty, np.empty(0))[0].shape == (0,)


@pytest.mark.parametrize("name", METHODS)
def test_any_operator(real_backend, rng, name):
    a, b = system(rng, name)
    given, solver = native(real_backend, b), getattr(linalg, name)
    wanted = getattr(sla, name)(a, b)[0]

    class Foreign:
        shape, dtype = a.shape, a.dtype

        def matvec(self, x, a=a):
            assert type(x) is type(given)
            return native(real_backend, a @ host(x))

        def rmatvec(self, x):
            return self.matvec(x, a.T)

    half = SELLMatrix(a / 2, backend=real_backend)
    for A in (Foreign(), a.tocoo(), native(real_backend, a.toarray()), half + half):
        assert_allclose(host(solver(A, given)[0]), wanted, atol=1e-5)
    if name != "lsmr":
        M = sla.aslinearoperator(sp.eye_array(len(b)))
        assert_allclose(solver(2 * half, b[:, None], M=M)[0], wanted, atol=1e-5)
    np.testing.assert_array_equal(host(given), b)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a, b: linalg.cg(a[:3], b[:3]), ValueError, "A must be square"),
        (lambda a, b: linalg.cg(a, b[:3]), ValueError, r"b must have shape \(4,\)"),
        (lambda a, b: linalg.cg(a, b, b[:3]), ValueError, "x0 must have shape"),
        (lambda a, b: linalg.cg(a, b, 1j * b), TypeError, "x0 is complex"),
        (lambda a, b: linalg.cg(a, b, M=a[:3]), ValueError, "M must have shape"),
        (lambda a, b: linalg.cg("a", b), TypeError, "A must be a matrix"),
        (lambda a, b: linalg.cg(a, b, atol=-1), ValueError, "atol must be"),
        (lambda a, b: linalg.gmres(a, b, maxiter=0), ValueError, "maxiter must be"),
        (lambda a, b: linalg.minres(a, b, M=-a), ValueError, "indefinite preconditioner"),
        (lambda a, b: linalg.minres(sp.triu(a), b, check=True), ValueError, "non-symmetric matrix"),
        (lambda a, b: linalg.krylov(a, b, method="qmr"), ValueError, "method must be one of"),
        (lambda a, b: linalg.jacobi(sp.triu(a, 1)), ValueError, "holds 0.0 in row 0"),
        (lambda a, b: linalg.chebyshev(a, 0), ValueError, "degree must be"),
    ],
)
def test_errors(monkeypatch, call, error, message):
    monkeypatch.setenv("SELLGPU_BACKEND", "cpu")
    with pytest.raises(error, match=message):
        call(poisson(2), np.arange(4.0))


def test_ctrl_c_stops_a_solve_and_leaves_the_matrix_usable(real_backend, press_ctrl_c):
    shift = sp.csr_array(np.roll(np.eye(60), 1, axis=0))  # restarted GMRES gets nowhere on it
    A, b = SELLMatrix(shift, backend=real_backend), np.eye(60)[0]
    linalg.gmres(A, b, maxiter=1)
    press_ctrl_c(0.2)
    with pytest.raises(KeyboardInterrupt):
        linalg.gmres(A, b, maxiter=10**12)
    assert linalg.gmres(A, b, restart=60)[1] == 0


def test_device_memory_does_not_grow(gpu_backend, rng):
    import cupy

    a, b = system(rng, "cg")
    A, pool = SELLMatrix(a, backend=gpu_backend), cupy.get_default_memory_pool()
    M, used = linalg.chebyshev(A, 2), []
    for _ in range(3):
        for name in SQUARE:
            getattr(linalg, name)(A, b, M=M)
        used.append(pool.used_bytes())
    assert used[2] <= used[1]

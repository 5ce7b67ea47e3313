"""The solvers take what SciPy's take, and leave the caller's threads and stream alone."""

import gc
import os
import subprocess
import sys
import weakref
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from numpy.testing import assert_allclose
from support import host, poisson
from test_linalg import METHODS, SQUARE, system

import sellgpu
from sellgpu import SELLMatrix, linalg, vector

A = sp.csr_array(poisson(3) + 2 * sp.eye_array(9))
B = np.arange(1.0, 10)


def assert_as_scipy(name, *arguments, **options):
    found, wanted = (getattr(module, name)(*arguments, **options) for module in (linalg, sla))
    assert found[1] == wanted[1]
    assert_allclose(found[0], np.ravel(wanted[0]).astype(complex), atol=1e-4)
    assert type(found[0]) is np.ndarray


@pytest.fixture
def default_backend(real_backend, monkeypatch):
    monkeypatch.setenv("SELLGPU_BACKEND", real_backend)


def bare(a, **more):
    """All that `aslinearoperator` needs."""
    return SimpleNamespace(shape=a.shape, matvec=a.__matmul__, rmatvec=a.T.__matmul__, **more)


OPERATORS = {
    "no dtype": bare,
    "a dtype's name": lambda a: bare(a, dtype="float64"),
    "columns out": lambda a: sla.LinearOperator(a.shape, *[lambda x: (a @ x).reshape(-1, 1)] * 2),
    "lists out": lambda a: sla.LinearOperator(a.shape, *[lambda x: list(a @ x)] * 2),
    "numpy.matrix": lambda a: sp.csr_matrix(a).todense(),
    "integers": lambda a: a.astype(np.int8),
    "dense integers": lambda a: a.toarray().astype(int),
    "half precision": lambda a: a.toarray().astype(np.float16),
    "long double": lambda a: a.astype(np.longdouble),
    "dense long double": lambda a: a.toarray().astype(np.longdouble),
    "big-endian": lambda a: a.toarray().astype(">f8"),
    "dok": lambda a: a.todok(),
    "dia_matrix": sp.dia_matrix,
}


@pytest.mark.parametrize("kind", OPERATORS)
@pytest.mark.usefixtures("default_backend")
@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_any_operator_that_scipy_takes(kind):
    for name in METHODS:
        assert_as_scipy(name, OPERATORS[kind](A), B)
    for name in SQUARE:
        assert_as_scipy(name, A, B, M=OPERATORS[kind](sp.csr_array(2.0 * sp.eye_array(9))))


@pytest.mark.usefixtures("default_backend")
@pytest.mark.parametrize("name", SQUARE)
def test_any_vector_that_scipy_takes(name):
    wide = [B.astype(kind) for kind in (np.longdouble, object, np.float16, bool, np.uint8, ">f8")]
    for b in (B.tolist(), tuple(B), range(9), B[:, None], B[::-1], [*map(Fraction, B)], *wide):
        assert_as_scipy(name, A, b)
        assert_as_scipy(name, A, B, b)
    assert_as_scipy(name, np.array(2.0), [3.0])


@pytest.mark.usefixtures("default_backend")
@pytest.mark.parametrize("name", SQUARE)
def test_any_setting_that_scipy_takes(name):
    tolerances = [np.float32(1e-3), np.array(1e-3), Fraction(1, 1000), 1, True, np.inf, -1.0]
    for rtol in tolerances + [Decimal("0.001"), "1e-3"] * (name != "minres"):
        if name == "minres" and rtol > 0:  # whose rule in SciPy stops it too early
            x, info = linalg.minres(A, B, rtol=rtol)
            assert info == 0
            assert np.linalg.norm(B - A @ x) <= float(rtol) * np.linalg.norm(B)
        else:
            assert_as_scipy(name, A, B, rtol=rtol, maxiter=2 if rtol == -1 else None)
    for atol in tolerances[:-1] * (name != "minres"):
        assert_as_scipy(name, A, B, atol=atol)
    for maxiter in (np.int8(1), np.array(1), True):
        assert_as_scipy(name, A, B, maxiter=maxiter)


@pytest.mark.usefixtures("default_backend")
def test_what_scipys_lsmr_takes():
    assert_as_scipy("lsmr", np.array([[2.0, 1]]), 3)
    assert_as_scipy("lsmr", sp.csr_array([[2.0]]), np.float32(3), x0=np.array(1.0))
    assert_as_scipy("lsmr", np.array([2.0, 1]), [3])
    assert_as_scipy("lsmr", A, B[None])
    assert_as_scipy("lsmr", A, B, x0=1j * B)
    assert_as_scipy("lsmr", A, B, damp=-0.5)
    assert_as_scipy("lsmr", A, B, atol=-1, btol=-1, conlim=-1, maxiter=3)
    assert_as_scipy("lsmr", A, B, conlim=np.inf, maxiter=1e3)
    assert_as_scipy("lsmr", A, B, maxiter=0)


@pytest.mark.usefixtures("default_backend")
@pytest.mark.parametrize("name", SQUARE)
def test_an_operator_may_bring_its_preconditioner(name):
    inverse = np.linalg.inv(A.toarray())
    x, _ = getattr(linalg, name)(bare(A, psolve=inverse.__matmul__), B, maxiter=1)
    assert_allclose(x, inverse @ B)


@pytest.mark.parametrize("name", SQUARE)
def test_a_callback_may_keep_its_argument(real_backend, name):
    found, wanted = [], []
    options = {"maxiter": 3} | ({"restart": 1, "callback_type": "x"} if name == "gmres" else {})
    getattr(linalg, name)(SELLMatrix(A, backend=real_backend), B, callback=found.append, **options)
    getattr(sla, name)(A, B, callback=lambda x: wanted.append(x.copy()), **options)
    assert_allclose(found, wanted, atol=1e-12)


def test_gmres_gives_its_callback_a_numpy_scalar(real_backend):
    found = []
    linalg.gmres(
        SELLMatrix(A, backend=real_backend), B, callback=found.append, callback_type="pr_norm"
    )
    assert {type(value) for value in found} == {np.float64}


@pytest.mark.parametrize("name", METHODS)
def test_numpy_and_cupy_operands_may_meet(gpu_backend, rng, name):
    import cupy
    import cupyx.scipy.sparse.linalg

    def forms(a):
        on_gpu = cupyx.scipy.sparse.csr_matrix(a)
        yield from (a, a.toarray(), sla.aslinearoperator(a), on_gpu, cupy.asarray(a.toarray()))
        yield cupyx.scipy.sparse.linalg.aslinearoperator(cupy.asarray(a.toarray()))
        yield from (SELLMatrix(a, backend=backend) for backend in (gpu_backend, "cpu"))

    a, b = system(rng, name, side=3)
    m, wanted = sp.csr_array(sp.diags_array(1 / a.diagonal())), np.linalg.solve(a.toarray(), b)
    operators, preconditioners = [*forms(a)], [*forms(m)]
    pairs = [(A, None) for A in operators]
    if name != "lsmr":
        pairs += [(A, M) for A in operators[1::3] + operators[-2:-1] for M in preconditioners]
    for given, x0 in ((b, cupy.ones(9)), (cupy.asarray(b), np.ones(9))):
        for A, M in pairs:
            x = linalg.krylov(A, given, x0, method=name, M=M, rtol=1e-8).x
            assert type(x) is type(given)
            assert_allclose(host(x), wanted, atol=1e-6)


def test_a_vector_operation_names_the_arrays_that_cannot_meet(gpu_backend):
    import cupy

    with pytest.raises(ValueError, match="y is on GPU 0, but another vector is in host memory"):
        vector.vdot(np.ones(3), cupy.ones(3), backend=gpu_backend)


def test_the_callers_stream_and_device_stay_current(gpu_backend, rng):
    import cupy

    a, b = system(rng, "cg")
    A, stream, device = SELLMatrix(a, backend=gpu_backend), cupy.cuda.Stream(), cupy.cuda.Device()
    calls = [lambda b: vector.vdot(b, b, backend=gpu_backend)]
    for name in METHODS:
        calls += [lambda b, name=name: getattr(linalg, name)(A, b)]
        calls += [lambda b, name=name: linalg.krylov(a.toarray(), 1e-200 * b, method=name)]
    calls += [lambda b: linalg.krylov(A, b, M=linalg.chebyshev(A, 2))]
    try:
        stream.use()
        for call in calls:
            for given in (b, cupy.asarray(b)):
                call(given)
                assert (cupy.cuda.get_current_stream(), cupy.cuda.Device()) == (stream, device)
        with pytest.raises(ZeroDivisionError):
            linalg.cg(A, b, callback=lambda x: 1 / 0)
        assert cupy.cuda.get_current_stream() is stream
    finally:
        cupy.cuda.Stream.null.use()


ONE_THREAD = """
import os, numpy as np, scipy.sparse as sp
from sellgpu import SELLMatrix, linalg, vector
a = sp.diags_array([-1.0, 3, -1], offsets=[-1, 0, 1], shape=(300_000,) * 2, format="csr")
b, threads = np.ones(300_000), lambda: len(os.listdir("/proc/self/task"))
before, A = threads(), SELLMatrix(a, backend="cpu", threads=1)
for name in ("cg", "minres", "bicgstab", "gmres", "lsmr"):
    getattr(linalg, name)(A, 1e200 * b, maxiter=1)
    linalg.krylov(A + A, b, b, method=name, maxiter=1)
for M in (linalg.jacobi(A), linalg.chebyshev(A, 2), a):
    linalg.krylov(A, b, M=M, maxiter=1)
linalg.krylov(a, b, M=A, maxiter=1)
assert threads() == before
vector.vdot(b[:9], b[:9])
os.environ["OMP_NUM_THREADS"] = "1"
vector.vdot(b, b)
assert threads() == before
linalg.krylov(SELLMatrix(a, backend="cpu", threads=2), b, maxiter=1)
assert threads() > before
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_one_thread_stays_one():
    environment = os.environ | {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}
    root = Path(sellgpu.__file__).parents[1]
    subprocess.run([sys.executable, "-c", ONE_THREAD], cwd=root, env=environment, check=True)


@pytest.mark.parametrize("name", ["cg", "minres", "bicgstab", "gmres"])
def test_a_solve_with_a_callback_leaves_nothing_to_the_collector(real_backend, name):
    A = SELLMatrix(2 * sp.eye_array(4), backend=real_backend)
    options = {"callback_type": "x"} if name == "gmres" else {}
    gc.disable()
    try:
        getattr(linalg, name)(A, np.ones(4), callback=lambda x: None, **options)
        watched = weakref.ref(A)
        del A
        assert watched() is None
    finally:
        gc.enable()


@pytest.mark.usefixtures("default_backend")
def test_integers_that_a_double_rounds():
    a = A.astype(np.int64) * 2**55 + sp.eye_array(9, dtype=np.int64)
    assert_as_scipy("cg", a, 2.0**55 * B)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("unit", [1e-170, 1e170])
def test_numpy_may_be_set_to_raise(real_backend, method, unit):
    scaled, b = SELLMatrix(unit * A, backend=real_backend), unit * B
    with np.errstate(all="raise"):
        assert linalg.krylov(scaled, b, method=method).outcome == "converged"


def test_a_users_matvec_gets_only_contiguous_vectors(rng):
    def matvec(x):
        assert x.shape == (36,)
        assert x.flags.c_contiguous
        return a @ x

    a, X = poisson(6), rng.standard_normal((36, 2))
    operator = sla.LinearOperator(a.shape, matvec, matvec, dtype=float)
    for method in ("cg", "lsmr"):
        assert_allclose(a @ linalg.krylov(operator, X, method=method, rtol=1e-10).x, X)
    assert_allclose(linalg.lobpcg(operator, X)[0], np.linalg.eigvalsh(a.toarray())[:-3:-1])
    assert_allclose(linalg.expm_multiply(operator, X), sla.expm_multiply(a, X))


def test_the_right_side_hides_no_asymmetry():
    a = sp.block_diag([A, sp.triu(A)], "csr")
    b = np.r_[B, 0 * B]
    with pytest.raises(ValueError, match="non-symmetric matrix"):
        linalg.minres(a, b, check=True)
    assert linalg.krylov(sla.aslinearoperator(a), b, method="auto").method == "bicgstab"

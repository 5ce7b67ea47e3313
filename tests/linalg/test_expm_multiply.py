import tracemalloc

import numpy as np
import pytest
import scipy.fft
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from numpy.testing import assert_allclose, assert_array_equal
from spectra_support import Counted, line, line_eigenvalues
from support import DTYPES, box_grid, host, load_real, native, numbers, poisson, with_values

from sellgpu import SELLMatrix, linalg
from sellgpu.linalg._products import BoundOperator
from sellgpu.linalg._spectra.generator import Generator


def assert_close(found, wanted, errors=2000):
    found = host(found)
    assert found.shape == wanted.shape
    assert np.linalg.norm(found - wanted) <= errors * np.finfo(found.dtype).eps * np.linalg.norm(
        wanted
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(25,), (25, 1), (25, 3)])
@pytest.mark.parametrize("size", [1e-3, 8])
def test_vectors_and_blocks(rng, real_backend, dtype, shape, size):
    a, B = with_values(rng, poisson(5), dtype) * size, numbers(rng, shape, dtype)
    given = native(real_backend, B)
    found = linalg.expm_multiply(SELLMatrix(a, backend=real_backend), given)
    assert (type(found), found.dtype) == (type(given), dtype)
    assert_close(found, scipy.linalg.expm(a.toarray().astype(complex)) @ B, 200)
    assert_array_equal(host(given), B)


@pytest.mark.parametrize(
    "times",
    [
        {"start": 0, "stop": 0.5},
        {"start": 0.3, "stop": 9, "num": 3, "endpoint": False},
        {"start": 12, "stop": 0, "num": 4},
        {"start": -1, "stop": 2, "num": 8},
        {"start": 1, "stop": 1, "num": 20},
        {"start": 0, "stop": -7j, "num": 40},
        {"start": 1 - 2j, "stop": 1 + 3j, "num": 5},
    ],
    ids=str,
)
def test_ranges_of_times(rng, real_backend, times):
    a, B = -poisson(4), numbers(rng, (16, 2))
    found = linalg.expm_multiply(
        SELLMatrix(a, backend=real_backend), native(real_backend, B), **times
    )
    w, v = np.linalg.eigh(a.toarray())
    for t, solution in zip(np.linspace(**times), found, strict=True):
        assert_close(solution, (v * np.exp(t * w)) @ v.T @ B)


def test_a_lazy_operator_makes_no_copy_of_its_matrix(rng):
    a = box_grid(14, 3)
    a = with_values(rng, a @ a)
    H, b = SELLMatrix(a, backend="cpu"), numbers(rng, a.shape[0], complex)
    tracemalloc.start()
    found = linalg.expm_multiply(-0.1j * H, b)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12 * b.nbytes < a.data.nbytes
    assert_close(found, sla.expm_multiply(-0.1j * a, b))


def test_the_shift_is_found_without_the_trace(rng):
    counted, b = Counted(1j * (poisson(8) + 1e4 * sp.eye_array(64))), numbers(rng, 64)
    wanted = np.exp(1e4j) * scipy.linalg.expm(1j * poisson(8).toarray()) @ b
    assert_close(linalg.expm_multiply(counted, b), wanted, 1e5)
    assert counted.products < 60


@pytest.mark.parametrize(
    ("diagonal", "b"),
    [
        ([0, 100], [1, 1e-40]),  # what grows is at first far below rounding
        ([-900, -890], [1e300, 1e300]),  # the exponential alone underflows
        ([800, 790], [1e-300, 1e-300]),
        ([0, 0], [1, 2]),
        ([1, 2], [0, 0]),
    ],
)
def test_extremes(diagonal, b):
    with np.errstate(divide="ignore"):
        wanted = np.exp(diagonal + np.log(b))
    found = linalg.expm_multiply(sp.diags_array(np.array(diagonal, float)), b)
    assert_allclose(found, wanted, rtol=1e-10, atol=1e-13 * wanted.max())


def test_a_step_that_proves_too_long_is_taken_again():
    """The products from which the length of a step is chosen see a far smaller matrix."""
    a = sp.diags_array([60.0, -60.0], offsets=[1, -1], shape=(163, 163))

    class Hidden(Counted):
        def matvec(self, x):
            return super().matvec(x) * (1e-3 if self.products <= 10 else 1)

    b = np.ones(163)
    assert_close(
        linalg.expm_multiply(Hidden(a.tocsr()), b), scipy.linalg.expm(a.toarray()) @ b, 1e4
    )


def test_a_matrix_far_from_normal():
    a = np.array([[-1, 1e9], [0, -1.0]])
    assert_allclose(linalg.expm_multiply(a, [1, 1], traceA=-2), np.array([1e9 + 1, 1]) / np.e)
    assert_allclose(linalg.expm_multiply(a, [1, 1]), np.array([1e9 + 1, 1]) / np.e)


def test_nothing_to_do_and_the_progress_bar(capsys):
    assert linalg.expm_multiply(poisson(3), np.ones((9, 0)), 0, 1, 4).shape == (4, 9, 0)
    assert linalg.expm_multiply(sp.csr_array((0, 0)), np.ones(0)).shape == (0,)
    linalg.expm_multiply(poisson(3), np.ones(9), -1, 2, progress=True)
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"A": poisson(3) * np.nan}, ValueError, "A holds a NaN"),
        ({"A": poisson(3) * 1e200}, ValueError, "too many steps"),
        ({"A": poisson(3)[:5]}, ValueError, "A must be square"),
        ({"B": np.full(9, np.inf)}, ValueError, "B holds a NaN or an infinity"),
        ({"B": np.ones(8)}, ValueError, r"B must have shape \(9,\) or \(9, K\)"),
        ({"start": 0, "stop": np.inf}, ValueError, "stop must be finite"),
        ({"stop": 1}, TypeError, "start must be a Python or NumPy number"),
        ({"start": 0, "stop": 1, "num": 1}, ValueError, "num must be 2 or more"),
        ({"traceA": np.nan}, ValueError, "traceA must be finite"),
    ],
)
def test_bad_input(options, error, message):
    with pytest.raises(error, match=message):
        linalg.expm_multiply(**{"A": poisson(3), "B": np.ones(9)} | options)


def test_b_may_be_a_converted_matrix():
    found = linalg.expm_multiply(A := SELLMatrix(a := poisson(3)), A[:, :2])
    assert_allclose(found, scipy.linalg.expm(a.toarray()) @ a[:, :2].toarray())


@pytest.mark.parametrize(
    "endless",
    [
        lambda A: linalg.expm_multiply(1e9j * A, np.ones(A.shape[0])),
        lambda A: linalg.eigsh(A, which="SA"),
        lambda A: linalg.svds(A, which="SM"),
        lambda A: linalg.lobpcg(A, np.eye(A.shape[0], 2), tol=1e-30, maxiter=10**9),
    ],
)
def test_ctrl_c_is_heard(real_backend, press_ctrl_c, endless):
    line = sp.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(20_000, 20_000))
    A = SELLMatrix(line, backend=real_backend)
    press_ctrl_c(0.1)
    with pytest.raises(KeyboardInterrupt):
        endless(A)
    assert_allclose(A @ np.ones(20_000), line @ np.ones(20_000))


@pytest.mark.parametrize("name", ["young1c", "wang4", "wb-cs-stanford"])
def test_real_matrices(rng, real_backend, name):
    a = load_real(name)
    a, b = a * (30 / sla.norm(a, 1)), numbers(rng, a.shape[0])
    assert_close(
        linalg.expm_multiply(SELLMatrix(a, backend=real_backend), b), sla.expm_multiply(a, b)
    )


def test_a_column_far_smaller_than_another(real_backend):
    A = SELLMatrix(sp.diags_array([400.0, -400]), backend=real_backend)
    assert_allclose(linalg.expm_multiply(A, np.eye(2)), np.diag(np.exp([400, -400])), rtol=1e-10)
    zero, B = SELLMatrix(0 * A.tocsr(), dtype="f4", backend=real_backend), np.diag([1e25, 1e-22])
    assert_allclose(linalg.expm_multiply(zero, B.astype("f4")), B, rtol=1e-6)


@pytest.fixture
def products(monkeypatch):
    """A list that gets an item for each product, with any kind of operator."""
    calls, multiply = [], BoundOperator.__call__
    monkeypatch.setattr(BoundOperator, "__call__", lambda *a: calls.append(multiply(*a)))
    return calls


def along_a_line(t, B):
    """Returns `exp(t * line(n)) @ B`, by sine transforms."""
    modes = scipy.fft.dst(B.astype(np.result_type(B, float)).T, 1)
    return scipy.fft.idst(np.exp(t * line_eigenvalues(len(B))) * modes, 1).T


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("shape", [(200,), (200, 3)])
@pytest.mark.parametrize(("t", "most"), [(-300, 400), (16, 120), (-100j, 330), (-64 - 64j, 450)])
def test_long_steps_with_a_hermitian_matrix(rng, real_backend, products, dtype, shape, t, most):
    """A Taylor series takes 3,800, 200, 1,300 and 1,100 products."""
    A, B = SELLMatrix(line(200), dtype=dtype, backend=real_backend), numbers(rng, shape, dtype)
    assert_close(linalg.expm_multiply(t * A, native(real_backend, B)), along_a_line(t, B), 600)
    assert len(products) <= most


@pytest.mark.parametrize(
    "a",
    [
        sp.diags_array([50.0, -50], offsets=[1, -1], shape=(80, 80)),
        sp.diags_array([50j, -50j], offsets=[1, -1], shape=(80, 80)) - 90 * sp.eye_array(80),
        -50j * line(80) - 3 * sp.eye_array(80),
    ],
    ids=["real and skew", "complex and Hermitian", "damped"],
)
def test_other_spectra_on_a_line(rng, a):
    counted, b = Counted(a.tocsr()), numbers(rng, 80)
    found = linalg.expm_multiply(counted, b)
    assert found.dtype == a.dtype
    assert_close(found, scipy.linalg.expm(a.toarray()) @ b)
    assert counted.products < 330


@pytest.mark.parametrize("ends", [(0, -900), (-900, -3), (-1 - 300j, -1 + 200j), (5, -500)])
def test_ranges_of_long_steps(rng, real_backend, ends):
    B = numbers(rng, (50, 2))
    found = linalg.expm_multiply(SELLMatrix(line(50), backend=real_backend), B, *ends, 21)
    for t, solution in zip(np.linspace(*ends, 21), found, strict=True):
        assert_close(solution, along_a_line(t, B), 2e4)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("slowest", [0, 1e-12])
def test_a_result_far_below_the_slowest_decay(real_backend, dtype, slowest):
    rates, B = -np.r_[0, 50:150].astype(dtype), np.ones((101, 2), dtype)
    B[0, 1] = slowest
    found = linalg.expm_multiply(SELLMatrix(sp.diags_array(rates), backend=real_backend), B)
    wanted = np.exp(rates.astype(float))[:, None] * B
    for j in range(2):
        assert_close(
            found[:, j] / wanted[:, j].max().astype(dtype), wanted[:, j] / wanted[:, j].max(), 500
        )


@pytest.mark.parametrize("t", [-60, -60j])
@pytest.mark.parametrize("share", [0.3, 0.9, 3])
def test_a_wrong_estimate_of_the_spectrum_costs_only_time(rng, monkeypatch, t, share):
    def wrong(self, length, right=Generator.segment):
        segment = right(self, length)
        return segment._replace(radius=share * segment.radius, margin=0)

    monkeypatch.setattr(Generator, "segment", wrong)
    b = numbers(rng, 100)
    assert_close(linalg.expm_multiply(t * line(100), b), along_a_line(t, b), 1e4)


def test_a_matrix_that_is_nearly_hermitian(rng):
    a, b = -40 * line(60) + 1e-6 * sp.eye_array(60, k=1), numbers(rng, 60)
    assert_close(linalg.expm_multiply(a, b), scipy.linalg.expm(a.toarray()) @ b)


def test_a_wide_block():
    assert_close(linalg.expm_multiply(-20 * line(30), B := np.eye(30, 300)), along_a_line(-20, B))


@pytest.mark.parametrize(("dt", "analysis"), [(0.1, 10), (10, 28)])
def test_the_analysis_lasts_until_the_values_change(rng, real_backend, products, dt, analysis):
    H, b = SELLMatrix(a := line(100), backend=real_backend), numbers(rng, 100)
    first, count = linalg.expm_multiply(-1j * dt * H, b), len(products)
    linalg.expm_multiply(-30j * dt * H, b)  # whose deeper analysis must not change the others' bits
    products.clear()
    assert_array_equal(linalg.expm_multiply(-1j * dt * H, b), first)
    assert len(products) == count - analysis
    H.set_values(2 * a.data)
    fresh = SELLMatrix(2 * a, backend=real_backend)
    assert_array_equal(*(linalg.expm_multiply(-1j * dt * A, b) for A in (H, fresh)))


def test_a_heat_kernel_on_a_real_graph(rng, real_backend, products):
    a = sp.csr_array(sp.csgraph.laplacian(load_real("email-Enron")))
    found = linalg.expm_multiply(-SELLMatrix(a, backend=real_backend), b := rng.random(a.shape[0]))
    assert found.sum() == pytest.approx(b.sum(), rel=1e-13)
    assert len(products) < 450

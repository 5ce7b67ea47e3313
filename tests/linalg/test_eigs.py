import markov_chain
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from eigs_support import assert_eigenpairs, chain, drift, spectrum
from numpy.testing import assert_allclose, assert_array_equal
from spectra_support import Counted
from support import DTYPES, host, load_real, native, numbers

from sellgpu import SELLMatrix, linalg

PAIRS = np.array([7 + 1j, 2 + 5.2j, -1 + 4j, -5 + 2j, 0.1 + 0.2j])
KEYS = {"M": abs, "R": np.real, "I": np.imag}


@pytest.fixture(autouse=True)
def default_backend(real_backend, monkeypatch, no_backend_override):
    monkeypatch.setenv("SELLGPU_BACKEND", real_backend)


@pytest.fixture
def a(rng):
    """A real matrix that is not normal, with 5 conjugate pairs and 14 real eigenvalues."""
    blocks = [[[w.real, w.imag], [-w.imag, w.real]] for w in PAIRS]
    T = scipy.linalg.block_diag(*blocks, -8, 6, *np.linspace(1, 3, 12))
    X = np.eye(24) + 0.1 * rng.standard_normal((24, 24))
    return sp.csr_array(X @ T @ np.linalg.inv(X))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("which", ["LM", "SM", "LR", "SR", "LI", "SI"])
def test_every_which(a, real_backend, dtype, which):
    is_real = np.dtype(dtype).kind == "f"
    a = (a if is_real else a * (1 + 0.1j)).astype(dtype)
    v0 = native(real_backend, np.ones(24, dtype))
    w, v = linalg.eigs(SELLMatrix(a), 3, which=which, v0=v0)
    assert (type(w), type(v)) == (type(v0), type(v0))
    assert w.dtype == v.dtype == np.result_type(dtype, np.complex64)

    def key(w):
        key = KEYS[which[1]](w)
        return (abs(key) if is_real and which[1] == "I" else key) * (-1 if which[0] == "L" else 1)

    assert_allclose(key(host(w)), key(spectrum(a, key)[:3]), atol=1e3 * np.finfo(dtype).eps)
    assert_eigenpairs(a, w, v)


@pytest.mark.parametrize("k", [1, 2, 3, 4, 5])
def test_only_the_last_value_may_lack_its_conjugate(a, k):
    wanted = [-8, 7 + 1j, 7 - 1j, 6, 2 + 5.2j][:k]
    w, v = linalg.eigs(a, k)
    exact = spectrum(a, lambda w: -abs(w))
    assert_allclose(abs(w), abs(exact[:k]))
    assert_array_equal(np.sign(w.imag), np.sign(np.imag(wanted)))
    assert_array_equal(v.imag.any(axis=0), w.imag != 0)
    if k > 2:
        assert_array_equal(np.r_[w[1], v[:, 1]], np.r_[w[2], v[:, 2]].conj())
    assert_array_equal(linalg.eigs(a, k, return_eigenvectors=False), w[::-1])


@pytest.mark.parametrize("form", [SELLMatrix, sp.csr_array.toarray, sla.aslinearoperator])
@pytest.mark.parametrize("sigma", [None, 5.5, 2 + 4.5j])
def test_a_mass_matrix_need_not_be_hermitian(a, rng, form, sigma):
    m = sp.csr_array(np.eye(24) + 0.01 * rng.standard_normal((24, 24)))
    w, v = linalg.eigs(form(a), 1, form(m), sigma)
    exact = spectrum(a, lambda w: -abs(w) if sigma is None else abs(w - sigma), m)
    assert_eigenpairs(a, w, v, exact[:1], m)


@pytest.mark.parametrize("OPpart", ["r", "i"])
@pytest.mark.parametrize("sigma", [1 + 4j, 1 - 4j])
def test_a_complex_shift_leaves_a_real_matrix_in_real_arithmetic(a, sigma, OPpart):
    def matvec(x):
        assert x.dtype == float
        return a @ x

    A, OPinv = (
        sla.LinearOperator(a.shape, matvec, dtype=float),
        np.linalg.inv(a - sigma * np.eye(24)),
    )
    sign = 1 if OPpart == "r" else -1
    exact = spectrum(a, lambda w: -abs(1 / (w - sigma) + sign / (w - np.conj(sigma))))
    for w, v in (
        linalg.eigs(a, 3, sigma=sigma, OPpart=OPpart),
        linalg.eigs(A, 3, sigma=sigma, OPpart=OPpart, OPinv=OPinv),
    ):
        assert_eigenpairs(a, w, v)
        assert_allclose(abs(w), abs(exact[:3]))
        assert w[0].imag * sigma.imag > 0 <= w[2].imag * sigma.imag


def test_a_given_inverse_of_the_mass_matrix(a):
    masses = np.linspace(1, 2, 24)
    m = sp.diags_array(masses)
    w, v = linalg.eigs(a, 1, m, which="SR", Minv=sp.diags_array(1 / masses))
    assert_eigenpairs(a, w, v, spectrum(a, np.real, m)[:1], m)


@pytest.mark.parametrize("tol", [0, 1e-6])
def test_each_copy_of_a_repeated_eigenvalue_gets_a_vector_of_its_own(a, rng, tol):
    classes = sp.block_diag([chain(rng, n) for n in (30, 40, 50)], "csr")
    w, v = linalg.eigs(classes, 4, tol=tol)
    assert_allclose(w[:3], 1, max(tol, 1e-13))
    assert abs(w[3]) < 0.9
    assert np.linalg.cond(v) < 10
    w, v = linalg.eigs(sp.block_diag([a] * 3), 6, which="LR", tol=tol)
    assert_allclose(w, [7 + 1j, 7 - 1j] * 3, max(10 * tol, 1e-13))
    assert np.linalg.cond(v) < 100


@pytest.mark.parametrize("value", [0, 1])
def test_a_multiple_of_the_identity(value):
    a = value * sp.eye_array(13, format="csr")
    for sigma in (None, value):
        w, v = linalg.eigs(a, 6, sigma=sigma)
        assert_eigenpairs(a, w, v, [value] * 6)
        assert_allclose(v.conj().T @ v, np.eye(6), atol=1e-12)


def test_a_defective_value():
    a = sp.diags_array([np.r_[5, 5, np.linspace(0, 1, 48)], np.ones(49)], offsets=[0, 1]).tocsr()
    w, v = linalg.eigs(a, 2)
    assert_allclose(w, 5, 1e-7)
    assert_eigenpairs(a, w, v)


def test_tol_bounds_each_residual_by_its_own_value(rng):
    a = sp.block_diag([[[1e4]], chain(rng, 200)], "csr")
    A, products = Counted(a), []
    for tol in (1e-3, 1e-9):
        w, v = linalg.eigs(A, 3, tol=tol)
        assert np.all(np.linalg.norm(a @ v - v * w, axis=0) <= 2 * tol * abs(w))
        products.append(A.products - sum(products))
    assert products[0] < products[1]


def test_what_has_converged_comes_with_the_exception():
    a = sp.block_diag([[[0, 9], [-9, 0]], drift(300, 0.01)], "csr")
    with pytest.raises(linalg.ArpackNoConvergence, match="3 iterations, 2/4 converged") as caught:
        linalg.eigs(a, 4, maxiter=3)
    assert isinstance(caught.value, sla.ArpackNoConvergence)
    assert_eigenpairs(a, caught.value.eigenvalues, caught.value.eigenvectors, [9j, -9j])


def test_a_run_repeats_bit_for_bit(a):
    first, again, seeded, seeded_again = (linalg.eigs(a, 2, rng=r)[1] for r in (None, None, 1, 1))
    assert_array_equal(first, again)
    assert_array_equal(seeded, seeded_again)
    assert not np.array_equal(first, seeded)


def test_a_result_serves_as_the_next_start(a):
    w, v = linalg.eigs(a, 1, which="LR")
    assert_allclose(linalg.eigs(a, 1, which="LR", v0=v[:, 0])[0], w)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"k": 0}, ValueError, "k must be an integer greater than 0, not 0"),
        ({"k": 24}, TypeError, "k must be less than the order of A - 1, which is 24"),
        ({"ncv": 7}, ValueError, r"ncv must be greater than k \+ 1"),
        ({"which": "LA"}, ValueError, "which must be 'LM', "),
        ({"A": drift(25)[:20]}, ValueError, "A must be square"),
        ({"A": drift(25) * np.nan}, ValueError, "A holds a NaN"),
        ({"M": drift(24)}, ValueError, "M must have shape"),
        ({"M": sp.diags_array(np.arange(25.0))}, RuntimeError, "singular"),
        ({"M": sp.csr_array((25, 25)), "sigma": 1}, ValueError, "M must not be zero"),
        ({"v0": np.zeros(25)}, ValueError, "v0 must not be zero"),
        ({"v0": np.ones(24)}, ValueError, "v0 must have shape"),
        ({"sigma": complex("nan")}, ValueError, "sigma must be a finite number"),
        ({"sigma": "1"}, ValueError, "sigma must be a finite number"),
        ({"OPinv": np.eye(25)}, ValueError, "needs sigma"),
        ({"Minv": np.eye(25)}, ValueError, "Minv is only for"),
        ({"OPpart": "r"}, ValueError, "OPpart is only for"),
        ({"A": 1j * drift(25), "sigma": 1j, "OPpart": "r"}, ValueError, "OPpart is only for"),
        ({"sigma": 1, "OPpart": "i"}, ValueError, "OPpart cannot be 'i'"),
        ({"sigma": 1j, "OPpart": "x"}, ValueError, "OPpart must be"),
    ],
)
def test_bad_input(options, error, message):
    with pytest.raises(error, match=message):
        linalg.eigs(**{"A": drift(25)} | options)


def test_all_eigenvalues_of_a_dense_matrix(rng):
    a = numbers(rng, (5, 5))
    with pytest.warns(RuntimeWarning, match="k >= N - 1"):
        assert_eigenpairs(a, *linalg.eigs(a, 4), scipy.linalg.eigvals(a))


def test_the_progress_bar(a, capsys):
    linalg.eigs(a, 3, progress=True)
    assert "3/3 converged" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["wb-cs-stanford", "young1c"])
def test_real_matrices(name):
    a = load_real(name)
    w, v = linalg.eigs(a, which="LR")
    assert_eigenpairs(a, w, v)
    assert_allclose(w.real, np.sort(sla.eigs(a, which="LR")[0].real)[::-1])


def test_the_markov_chain():
    steady, time = markov_chain.settle(markov_chain.generator(0.5, [1.0], 9))
    assert_allclose(steady, 0.5 ** np.arange(1, 11) / (1 - 0.5**10))
    assert_allclose(1 / time, 1.5 - 2 * 0.5**0.5 * np.cos(np.pi / 10))
    Q = markov_chain.generator(0.8, [1.0, 0.9, 1.1], 4)
    steady, time = markov_chain.settle(Q)
    assert_allclose(Q @ steady, 0, atol=1e-14)
    assert_allclose(-1 / time, spectrum(Q, lambda w: -w.real)[1].real)

from unittest import mock

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.csgraph import laplacian
from spectra_support import Counted, assert_pairs, poisson_eigenvalues, with_eigenvalues
from support import DTYPES, host, load_real, native, poisson

from sellgpu import SELLMatrix, linalg
from sellgpu.linalg._preconditioners.direct import set_up, superlu
from sellgpu.linalg._spectra import inverse

SPREAD = np.r_[-9, -7.5, np.linspace(-5, -2, 20), -0.3, 0.5, 1, np.linspace(2.2, 6, 20), 8, 10]
WANTED = {
    "LM": [-9, 8, 10],
    "SM": [-0.3, 0.5, 1],
    "LA": [6, 8, 10],
    "SA": [-9, -7.5, -5],
    "BE": [-9, 8, 10],
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("which", WANTED)
def test_every_which(rng, real_backend, dtype, which):
    a = with_eigenvalues(rng, SPREAD, dtype)
    v0 = native(real_backend, np.ones(len(SPREAD), dtype))
    w, v = linalg.eigsh(SELLMatrix(a, backend=real_backend), 3, which=which, v0=v0)
    assert (type(w), type(v), v.dtype) == (type(v0), type(v0), dtype)
    order = np.argsort(host(w))
    assert_pairs(a, host(w)[order], host(v)[:, order], WANTED[which])


@pytest.mark.parametrize("sigma", [None, 0.7])
@pytest.mark.parametrize("which", WANTED)
def test_the_order_is_scipys(which, sigma):
    a, options = sp.diags_array(SPREAD).tocsc(), {"k": 4, "which": which, "sigma": sigma}
    assert_allclose(linalg.eigsh(a, **options)[0], sla.eigsh(a, **options)[0])
    options["return_eigenvectors"] = False
    assert_allclose(linalg.eigsh(a, **options), sla.eigsh(a, **options))


@pytest.mark.parametrize("tol", [0, 1e-4])
def test_each_copy_of_a_repeated_eigenvalue(real_backend, tol):
    """In a diagonal matrix, not even rounding errors bring the other copies in."""
    values = np.r_[[1.0] * 4, [1.5] * 2, np.linspace(2, 30, 300)]
    A = SELLMatrix(sp.diags_array(values), backend=real_backend)
    w, v = linalg.eigsh(A, 7, which="SA", tol=tol, v0=np.ones(len(values)))
    assert_allclose(w, values[:7], rtol=max(tol, 1e-13))
    assert_allclose(v.T @ v, np.eye(7), atol=1e-13)
    assert np.all(np.linalg.norm(A @ v - v * w, axis=0) <= 2 * tol * w + 1e-11)


def test_the_zeros_of_a_graph_in_three_parts():
    a = laplacian(sp.block_diag([abs(poisson(side)) for side in (5, 6, 7)])).tocsr()
    wanted = scipy.linalg.eigvalsh(a.toarray())[:5]
    for options in ({"which": "SA", "tol": 1e-6}, {"sigma": -1e-10}):
        assert_allclose(linalg.eigsh(a, 5, **options)[0], wanted, atol=1e-10)


def test_ruling_copies_out_costs_less_than_the_search(rng):
    counted = Counted(sp.diags_array(np.linspace(0, 1, 500) ** 0.5))
    linalg.eigsh(counted, 1, which="SA", tol=1e-8)
    assert counted.products < 100  # one pair needs no second look
    counted.products = 0
    linalg.eigsh(counted, 4, which="SA", tol=1e-8)
    assert counted.products < 230


@pytest.mark.parametrize(
    ("values", "k"),
    [([0.0] * 30, 3), ([2.0] * 30, 29), ([1.0] * 20 + [3.0] * 3, 5), ([1.0, 2.0], 1)],
)
def test_few_distinct_eigenvalues(values, k):
    a = sp.diags_array(values).tocsr()
    assert_pairs(a, *linalg.eigsh(a, k), values[-k:])


@pytest.mark.parametrize("ncv", [3, 20])
@pytest.mark.parametrize("dimension", [1, 2])
def test_a_start_in_an_invariant_subspace_hides_nothing(rng, ncv, dimension):
    a = with_eigenvalues(rng, np.linspace(0, 1, 30))
    v0 = np.linalg.eigh(a.toarray())[1][:, -1 - dimension : -1].sum(axis=1)
    assert_allclose(linalg.eigsh(a, 1, which="LA", v0=v0, ncv=ncv, tol=1e-8)[0], [1])


def test_eigenvalues_far_from_the_rest_leave_no_ghosts(rng):
    values = np.r_[np.linspace(0, 1, 80), 30, 1e3, 1e6]
    a = with_eigenvalues(rng, values)
    assert_pairs(a, *linalg.eigsh(a, 5), values[-5:])


@pytest.mark.parametrize(("dtype", "unit"), [("f8", 1e-170), ("f8", 1e150), ("f4", 1e-18)])
def test_units_do_not_matter(dtype, unit):
    a, m = poisson(6).astype(dtype), sp.eye_array(36, dtype=dtype)
    accuracy, wanted = 1e3 * np.finfo(dtype).eps, poisson_eigenvalues(6)[:3]
    assert_allclose(
        linalg.eigsh(a * unit, 3, which="SA", v0=np.full(36, unit))[0], wanted * unit, accuracy
    )
    w, v = linalg.eigsh(a, 3, m * unit, sigma=0.1 / unit)
    assert_allclose(w, wanted / unit, accuracy)
    assert_allclose(np.linalg.norm(v * unit**0.5, axis=0), 1, accuracy)


@pytest.mark.parametrize(
    "solves", ["factors", "iterations", "minres on others' operators", "given"]
)
@pytest.mark.parametrize("mode", [None, "normal", "buckling", "cayley"])
def test_a_mass_matrix(rng, real_backend, request, mode, solves):
    dtype, sigma = "complex128" if mode == "normal" else "float64", 3.1 if mode else None
    a, m = (with_eigenvalues(rng, np.linspace(1, end, 24), dtype) for end in (9, 2))
    A, M = (SELLMatrix(x, backend=real_backend) for x in (a, m))
    options = {"sigma": sigma, "mode": mode or "normal"}
    if solves == "given":
        options["OPinv" if mode else "Minv"] = np.linalg.inv(
            (a - sigma * m if mode else m).toarray()
        )
    elif solves == "iterations":
        request.getfixturevalue("costly_factors")
    elif solves != "factors":
        M = sla.aslinearoperator(m)
    w, v = linalg.eigsh(A, 1, M, **options)
    exact = scipy.linalg.eigvalsh(a.toarray(), m.toarray())
    above = {"normal": 1, "buckling": exact, "cayley": exact + 3.1}
    wanted = exact[[np.argmax(abs(above[mode] / (exact - sigma) if mode else exact))]]
    assert_pairs(a, w, v * (np.sqrt(w) if mode == "buckling" else 1), wanted, m)


def test_a_mass_matrix_may_be_singular_with_a_shift():
    a, masses = poisson(9), (np.arange(81) % 3 > 0) * 1.0
    wanted = 1 / scipy.linalg.eigvalsh(np.diag(masses), a.toarray())[:-9:-1]
    m = sp.diags_array(masses)
    assert_pairs(a, *linalg.eigsh(a, 8, m, sigma=0, ncv=12), wanted, m)


def test_a_shift_that_nearly_hits_a_repeated_eigenvalue(rng):
    values = np.r_[[1.0] * 3, np.linspace(1.5, 9, 50)]
    a = with_eigenvalues(rng, values)
    assert_pairs(a, *linalg.eigsh(a, 5, sigma=1 + 1e-12), values[:5])


@pytest.fixture
def factorised(monkeypatch):
    """Counts the factorisations, which it keeps on the host."""
    monkeypatch.setattr(set_up.cudss, "_is_installed", lambda: False)
    monkeypatch.setattr(set_up, "SuperLU", counted := mock.Mock(wraps=set_up.SuperLU))
    return counted


@pytest.mark.parametrize(
    ("sigma", "dtype"),
    [(0, "f8"), (3.1, "f8"), (0.00195, "f4"), (poisson_eigenvalues(100)[0] + 1e-14, "f8")],
)
def test_a_plane_mesh_is_factorised_once(factorised, sigma, dtype):
    A = SELLMatrix(poisson(100), dtype=dtype, backend="cpu")
    nearest = sorted(poisson_eigenvalues(100), key=lambda value: abs(value - sigma))[:3]
    w, _ = linalg.eigsh(A, 3, sigma=sigma)
    assert_allclose(w, sorted(nearest), atol=100 * np.finfo(dtype).eps)
    assert factorised.call_count == 1


@pytest.mark.parametrize("sigma", [-0.01, 0])
def test_a_random_graph_is_not_factorised(rng, real_backend, factorised, sigma):
    links = sp.random_array((3000, 3000), density=0.003, rng=rng)
    a = sp.csr_array(laplacian(links + links.T))
    w, v = linalg.eigsh(SELLMatrix(a, backend=real_backend), 2, sigma=sigma)
    assert_pairs(a, w, v, [0, linalg.eigsh(a, 2, which="SA")[0][1]])
    assert not factorised.called


@pytest.mark.parametrize("threshold", [1, 0])
def test_only_unstable_factors_are_refined(rng, monkeypatch, threshold):
    """With no pivoting, the factors of an indefinite matrix lose digits."""
    for name in ("THRESHOLD", "STRONG_THRESHOLD"):
        monkeypatch.setattr(superlu, name, threshold)
    monkeypatch.setattr(inverse, "_refined", refined := mock.Mock(wraps=inverse._refined))
    a = sp.csr_array(poisson(12) + sp.diags_array(1e-5 * rng.random(144)))
    nearest = sorted(np.linalg.eigvalsh(a.toarray()), key=lambda value: abs(value - 4))[:2]
    assert_pairs(a, *linalg.eigsh(SELLMatrix(a, backend="cpu"), 2, sigma=4), sorted(nearest))
    assert refined.called == (threshold == 0)


def test_a_wrong_inverse_is_found_out():
    a = poisson(6)
    wrong = np.linalg.inv(a.toarray() + np.diag(np.linspace(0, 1e-5, 36)))
    with pytest.raises(sla.ArpackNoConvergence, match="a true residual stays at") as caught:
        linalg.eigsh(a, 2, sigma=0, OPinv=wrong)
    assert caught.value.eigenvectors.shape == (36, 0)
    assert_allclose(
        linalg.eigsh(a, 2, sigma=0, OPinv=wrong, tol=1e-5)[0], poisson_eigenvalues(6)[:2]
    )


def test_what_has_converged_comes_with_the_exception():
    a = sp.diags_array(np.r_[np.linspace(0, 1, 500), 5]).tocsr()
    with pytest.raises(sla.ArpackNoConvergence, match="2 iterations, 1/3 converged") as caught:
        linalg.eigsh(a, 3, maxiter=2)
    assert_pairs(a, caught.value.eigenvalues, caught.value.eigenvectors, [5])


def test_a_run_repeats_bit_for_bit(real_backend):
    A = SELLMatrix(poisson(7), backend=real_backend)
    first, again, seeded, seeded_again = (linalg.eigsh(A, 2, rng=r)[1] for r in (None, None, 1, 1))
    assert_array_equal(first, again)
    assert_array_equal(seeded, seeded_again)
    assert not np.array_equal(first, seeded)


def changed(a, row, column, value):
    a = a.tolil()
    a[row, column] = value
    return a.tocsr()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"k": 0}, ValueError, "k must be an integer greater than 0, not 0"),
        ({"k": 25}, TypeError, "k must be less than the order of A, which is 25"),
        ({"ncv": 6}, ValueError, "ncv must be greater than k"),
        ({"which": "LR"}, ValueError, "which must be 'LM', "),
        ({"A": poisson(5)[:20]}, ValueError, "A must be square"),
        ({"A": changed(poisson(5), 3, 3, np.nan)}, ValueError, "A holds a NaN"),
        ({"A": changed(poisson(5), 3, 4, -1.1)}, ValueError, "A must be symmetric or Hermitian"),
        ({"A": poisson(5) * (1 + 0.01j)}, ValueError, "A must be symmetric or Hermitian"),
        ({"M": poisson(4)}, ValueError, "M must have shape"),
        ({"M": -poisson(5)}, ValueError, "M must be positive definite"),
        ({"M": changed(sp.eye_array(25), 3, 3, -1)}, ValueError, "M must be positive definite"),
        ({"v0": np.zeros(25)}, ValueError, "v0 must not be zero"),
        ({"v0": np.full(25, np.inf)}, ValueError, "v0 holds a NaN or an infinity"),
        ({"v0": np.ones(24)}, ValueError, "v0 must have shape"),
        ({"v0": np.ones(25, complex)}, TypeError, "v0 is complex"),
        ({"sigma": 1j}, ValueError, "sigma must be a real number"),
        ({"OPinv": np.eye(25)}, ValueError, "needs sigma"),
        ({"sigma": 1, "OPinv": np.full((25, 25), np.nan)}, ValueError, "has given a NaN"),
        ({"tol": np.nan}, ValueError, "tol must be a real number"),
    ],
)
def test_bad_input(options, error, message):
    with pytest.raises(error, match=message):
        linalg.eigsh(**{"A": poisson(5)} | options)


def test_all_eigenvalues_of_a_dense_matrix():
    with pytest.warns(RuntimeWarning, match="k >= N"):
        assert_pairs(poisson(2), *linalg.eigsh(poisson(2).toarray(), 4), [2, 4, 4, 6])


def test_the_progress_bar(capsys):
    linalg.eigsh(poisson(8), 3, progress=True)
    assert "3/3 converged" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["bcsstk16", "mhd1280b", "email-Enron"])
def test_real_matrices(real_backend, name):
    a = load_real(name)
    w, v = linalg.eigsh(SELLMatrix(a, backend=real_backend))
    assert_pairs(a, w, v, sorted(sla.eigsh(a)[0], reverse=a.dtype.kind == "c"))


def test_one_huge_entry_hides_no_smaller_values(real_backend):
    A = SELLMatrix(sp.diags_array(np.r_[1e8, 1:400]), dtype="float32", backend=real_backend)
    assert_allclose(linalg.eigsh(A, 4)[0], [397, 398, 399, 1e8], rtol=1e-4)
    assert_allclose(linalg.svds(A, 4)[1], [397, 398, 399, 1e8], rtol=1e-4)


def test_a_deflation_loop_finds_each_copy(real_backend):
    ring = sp.diags_array([-1.0, -1, 2, -1, -1], offsets=[-19, -1, 0, 1, 19], shape=(20, 20))
    A, found = SELLMatrix(sp.kronsum(ring, ring) + sp.eye_array(400), backend=real_backend), []
    for _ in range(4):
        w, v = linalg.eigsh(A, 1, which="SA", tol=1e-8)
        A, found = A + sp.csr_array(5 * v @ v.T), [*found, *w]
    assert_allclose(found, [1] + [3 - 2 * np.cos(np.pi / 10)] * 3)


@pytest.mark.parametrize("sigma", [1e-7, 1e-3])
def test_the_values_beyond_one_that_is_next_to_the_shift(real_backend, rng, sigma):
    links = sp.random_array((100, 100), density=0.1, rng=rng)
    a = sp.csr_array(laplacian(links + links.T))
    found = linalg.eigsh(SELLMatrix(a, backend=real_backend), 3, sigma=sigma, which="LA")[0]
    assert_allclose(found, np.linalg.eigvalsh(a.toarray())[1:4])

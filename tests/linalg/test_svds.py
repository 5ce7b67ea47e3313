import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from numpy.testing import assert_allclose
from spectra_support import Counted, orthonormal
from support import DTYPES, host, load_real, native, poisson

from sellgpu import SELLMatrix, linalg
from sellgpu.linalg._spectra.block_lanczos import BlockLanczos
from sellgpu.linalg._spectra.decomposition import Decomposition


def with_singular_values(rng, values, shape, dtype="float64"):
    left, right = (orthonormal(rng, length, len(values), dtype) for length in shape)
    return sp.csr_array(((left * values) @ right.conj().T).astype(dtype))


def assert_triplets(a, result, wanted, norm):
    u, s, vh = map(host, result)
    assert (u.dtype, s.dtype, vh.dtype) == (a.dtype, np.finfo(a.dtype).dtype, a.dtype)
    accuracy = 200 * np.finfo(a.dtype).eps
    assert_allclose(s, wanted, rtol=0, atol=accuracy * norm)
    assert_allclose(a @ vh.conj().T, u * s, rtol=0, atol=accuracy * norm)
    assert_allclose(u.conj().T @ a, s[:, None] * vh, rtol=0, atol=accuracy * norm)
    assert_allclose([u.conj().T @ u, vh @ vh.conj().T], [np.eye(len(s))] * 2, atol=accuracy)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(70, 40), (40, 70)])
@pytest.mark.parametrize("which", ["LM", "SM"])
def test_known_values(rng, real_backend, dtype, shape, which):
    values = np.linspace(1, 5, 40)
    a, v0 = with_singular_values(rng, values, shape, dtype), native(real_backend, np.ones(40))
    result = linalg.svds(SELLMatrix(a, backend=real_backend), 3, 20, which=which, v0=v0)
    assert {type(part) for part in result} == {type(v0)}
    assert_triplets(a, result, values[:3] if which == "SM" else values[-3:], 5)


def test_the_condition_number_is_not_squared(rng):
    values = np.logspace(-29, 0, 30)
    a = with_singular_values(rng, values, (200, 150))
    assert_triplets(a, linalg.svds(a, 13), values[-13:], 1)


@pytest.mark.parametrize("unit", [1, 1e-170, 1e170])
def test_each_copy_of_a_repeated_value_in_any_units(unit):
    values = np.r_[np.linspace(0, 2, 150), 3, 3, 3] * unit
    a = sp.diags_array(values, shape=(200, 153)).tocsr()
    assert_triplets(a, linalg.svds(a, 4, v0=np.ones(153)), values[-4:], 3 * unit)


def test_zeros_whose_left_vectors_lie_in_empty_rows():
    values = np.r_[0, 0, np.linspace(1, 2, 140)]
    a = sp.diags_array(values).tocsr()
    assert_triplets(a, linalg.svds(a, 2, which="SM"), [0, 0], 2)


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("which", ["LM", "SM"])
def test_a_rank_below_k(rank, which):
    a = sp.csr_array(np.full((9, 4), float(rank)))
    assert_triplets(a, linalg.svds(a, 3, which=which), [0, 0, 6 * rank * (which == "LM")], 6)


def test_what_comes_back(rng):
    a = with_singular_values(rng, [1, 2, 3, 4], (6, 4))
    vh = linalg.svds(a, 2)[2]
    assert_allclose(linalg.svds(a, 2, return_singular_vectors=False), [3, 4])
    assert linalg.svds(a, 2, return_singular_vectors="u")[2] is None
    assert_allclose(linalg.svds(a, 2, return_singular_vectors="vh")[2], vh)
    assert_triplets(a, linalg.svds(a, 4, solver="propack", v0=np.ones(6)), [1, 2, 3, 4], 4)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"A": poisson(9) * np.nan}, ValueError, "A holds a NaN"),
        ({"A": Counted(poisson(9))}, TypeError, "A needs an rmatvec"),
        ({"k": 81}, ValueError, "0 < k < 81"),
        ({"v0": np.zeros(81)}, ValueError, "v0 must not be zero"),
        ({"maxiter": 1}, sla.ArpackNoConvergence, "0/6 converged"),
        ({"maxiter": 1, "solver": "propack"}, np.linalg.LinAlgError, "0/6 converged"),
    ],
)
def test_failures(options, error, message):
    with pytest.raises(error, match=message):
        linalg.svds(**{"A": poisson(9)} | options)


@pytest.mark.parametrize("name", ["Maragal_6", "lp_fit2d", "young1c"])
def test_real_matrices(real_backend, name):
    a = load_real(name)
    wanted = np.sort(sla.svds(a, 3, rng=0, return_singular_vectors=False))
    assert_triplets(a, linalg.svds(SELLMatrix(a, backend=real_backend), 3), wanted, wanted[-1])


def test_many_restarts_cost_the_values_no_accuracy(real_backend):
    values = np.linspace(1, 2, 2000)
    A = SELLMatrix(sp.diags_array(values), backend=real_backend)
    found = linalg.svds(A, 6, return_singular_vectors=False)
    assert_allclose(found, values[-6:], rtol=2 * np.finfo(float).eps)
    found = linalg.svds(A, 32, return_singular_vectors=False)
    assert_allclose(found, values[-32:], rtol=6 * np.finfo(float).eps)


@pytest.fixture
def blocks_only(monkeypatch):
    """Makes Golub-Kahan's method fail."""
    monkeypatch.delattr(Decomposition, "begin")


def sparse_with_values(rng, values, rows, dtype="float64"):
    """A tall matrix with these singular values, whose vectors each mix four elements."""
    n = len(values)
    left, right = (
        sp.kron(sp.eye_array(m // 4), orthonormal(rng, 4, 4, dtype), "csr")[rng.permutation(m)]
        for m in (rows, n)
    )
    diagonal = sp.diags_array(rng.permutation(values), shape=(rows, n))
    return sp.csr_array(left @ diagonal @ right.T).astype(dtype)


@pytest.mark.parametrize("outlier", [1e6, 1e9])
def test_one_huge_value_does_not_stall_the_others(rng, outlier):
    values = np.r_[np.linspace(0, 1, 199), outlier]
    left, right = (sparse_with_values(rng, np.ones(200), rows) for rows in (600, 200))
    a = left @ sp.diags_array(values) @ right
    (A := Counted(a)).rmatvec = a.T.dot
    assert_triplets(a, linalg.svds(A, 6, maxiter=100), values[-6:], outlier)
    assert A.products < 300


@pytest.mark.parametrize(
    ("mean", "dtype", "rtol"), [(1e4, "d", 1e-11), (1e7, "d", 1e-8), (1e4, "f", 1e-5)]
)
@pytest.mark.parametrize("k", [5, 8], ids=["golub-kahan", "blocks"])
def test_centring_a_column_whose_mean_is_far_above_its_spread(rng, mean, dtype, rtol, k):
    counts = sp.random_array((800, 250), density=0.05, rng=rng)
    a = sp.hstack([counts, sp.csr_array(mean + rng.normal(size=(800, 1)))], "csr", dtype)
    means = (A := SELLMatrix(a)).mean(axis=0)
    centred = A - linalg.aslinearoperator(np.ones((800, 1), dtype)) @ linalg.aslinearoperator(means)
    wanted = np.linalg.svdvals(a.toarray().astype(float) - means)[k - 1 :: -1]
    assert_allclose(linalg.svds(centred, k, maxiter=30)[1], wanted, rtol)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("is_wide", [False, True])
def test_the_block_method(rng, real_backend, blocks_only, dtype, is_wide):
    values = np.r_[np.linspace(0, 1, 397), 2, 3, 9]
    a = sparse_with_values(rng, values, 1200, dtype)
    a, v0 = a.T.tocsr() if is_wide else a, native(real_backend, np.ones(400))
    result = linalg.svds(SELLMatrix(a, backend=real_backend), 11, v0=v0)
    assert {type(part) for part in result} == {type(v0)}
    assert_triplets(a, result, values[-11:], 9)


@pytest.mark.parametrize("unit", [1e-170, 1e170])
def test_a_block_finds_copies_without_a_second_search(rng, blocks_only, unit):
    values = np.r_[np.linspace(0, 2, 380), [2.1] * 13, [3] * 7] * unit
    a = sparse_with_values(rng, values, 1200)
    assert_triplets(a, linalg.svds(a, 16), values[-16:], 3 * unit)


@pytest.mark.parametrize(
    "values",
    [
        np.r_[np.linspace(0, 2, 389), [3] * 11],
        np.r_[np.linspace(0, 2, 389), 3 + 1e-15 * np.arange(11)],
        np.r_[np.linspace(0, 1, 399), 5e3],
        np.r_[np.linspace(0, 1, 399), 1e6],
        np.logspace(-200, 0, 400),
        np.r_[np.zeros(380), 1:21],
        np.r_[np.zeros(397), 1:4],
        np.zeros(400),
        np.ones(400),
    ],
    ids=["copies", "cluster", "spike", "penalty", "decay", "rank 20", "rank 3", "zero", "identity"],
)
def test_what_a_block_cannot_vouch_for(rng, values):
    a = sparse_with_values(rng, values, 1200)
    assert_triplets(a, linalg.svds(a, 12), values[-12:], values[-1])


def test_the_block_methods_options(rng, capsys):
    values = np.linspace(0, 1, 480)
    a = sparse_with_values(rng, values, 480)
    operator = sla.LinearOperator(a.shape, a.dot, a.T.dot)
    u, s, vh = linalg.svds(operator, 32, tol=1e-2, progress=True)
    assert "32/32 converged" in capsys.readouterr().err
    assert (np.linalg.norm(a.T @ u - vh.T * s, axis=0) <= 2e-4 * s).all()
    assert_allclose(s, values[-32:], rtol=1e-5)
    assert (linalg.svds(operator, 32, tol=1e-2)[0] == u).all()
    with pytest.raises(sla.ArpackNoConvergence, match="1 iterations"):
        linalg.svds(a, 32, maxiter=1)


def test_the_block_method_takes_few_products_and_waits(monkeypatch, blocks_only):
    a, waits, extend = load_real("Maragal_6"), [], BlockLanczos._extend
    monkeypatch.setattr(
        BlockLanczos,
        "_extend",
        lambda self, steps, **o: waits.append(steps) or extend(self, steps, **o),
    )
    u, s, vh = linalg.svds(a, 50)
    assert_triplets(a, (u, s, vh), s, s[-1])
    assert len(waits) <= 8
    assert sum(waits) <= 60

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from numpy.testing import assert_allclose
from spectra_support import Counted, orthonormal
from support import DTYPES, host, load_real, native, poisson

from sellgpu import SELLMatrix, linalg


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

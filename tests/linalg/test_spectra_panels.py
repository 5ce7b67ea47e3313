"""The kernels for tall, thin matrices, and the four functions on the device code."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal
from spectra_support import assert_pairs, with_eigenvalues
from support import DTYPES, host, native, numbers, poisson, with_values

from sellgpu import SELLMatrix, linalg
from sellgpu._backends import open_named
from sellgpu._operators.ranks import Ranks
from sellgpu.linalg import _vector_space as space_module
from sellgpu.linalg._vector_space import BLOCK, VectorSpace


def filled(rng, backend, dtype, rows, count, threads=1):
    space = VectorSpace(open_named(backend, None, threads), Ranks(), np.dtype(dtype), rows)
    panel, x = space.panel(count), numbers(rng, (rows, count), dtype)
    space.backend.assign(space.columns(panel), space.backend.asarray(x))
    return space, panel, x


@pytest.fixture(params=["whole", "in pieces"])
def launches(request, monkeypatch):
    if request.param == "in pieces":
        monkeypatch.setattr(space_module, "WORK_PER_LAUNCH", 1)


@pytest.mark.parametrize("dtype", DTYPES)
def test_inner_products(rng, backend, dtype, launches):
    space, panel, x = filled(rng, backend, dtype, 300 if backend == "simt" else 9001, 7)
    wanted = x.astype(space.wide).conj().T @ x[:, 4:]
    accuracy = {"atol": 2 * len(x) * space.eps}
    assert_allclose(space.inner_products(panel, panel[4:]), wanted, **accuracy)
    assert_allclose(space.inner_products(panel, panel[4:], True), np.triu(wanted, -4), **accuracy)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("first", "count", "adds"), [(0, 11, False), (3, 9, False), (11, 1, False), (12, 3, True)]
)
def test_recombining_in_place_or_not(rng, backend, dtype, launches, first, count, adds):
    space, panel, x = filled(rng, backend, dtype, 300 if backend == "simt" else 9001, 15)
    weights = numbers(rng, (12, count), dtype)
    space.recombine(panel[:12], weights, panel[first : first + count], adds)
    x[:, first : first + count] = x[:, :12] @ weights + adds * x[:, first : first + count]
    assert_allclose(host(panel)[:, : len(x)].T, x, atol=30 * space.eps)
    assert not host(panel)[:, len(x) :].any()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("before", [0, 35])
def test_orthonormalising_a_block(rng, backend, dtype, before):
    space, panel, x = filled(rng, backend, dtype, 100, before + BLOCK)
    x[:, :before] = np.linalg.qr(x[:, :before])[0]
    space.backend.assign(space.columns(panel), space.backend.asarray(x))
    xp, size = space.backend.xp, len(panel) * BLOCK + space_module.READ_PAST_WEIGHTS
    factors = xp.zeros((2, BLOCK, BLOCK), space.wide)
    space.block_gram_schmidt(panel, xp.empty(size, space.wide), xp.zeros(size, dtype), factors)
    Q, (C, R) = host(panel)[:, :100].T, host(factors)
    wanted = Q.conj().T @ x[:, before:]
    assert_allclose(Q.conj().T @ Q, np.eye(len(panel)), atol=30 * space.eps)
    assert_allclose(R, wanted[before:], atol=300 * space.eps)
    assert_allclose(C, wanted[before - BLOCK : before] if before else 0, atol=300 * space.eps)


def test_noise_is_the_same_on_every_back_end_and_rank(backend):
    def noise(name, rows, first_row=0):
        space = VectorSpace(open_named(name, None, 1), Ranks(), np.dtype(complex), rows, first_row)
        space.fill_with_noise(x := space.vector(space.panel(1)), 7)
        return host(x)

    whole = noise("cpu", 3000)
    assert_array_equal(noise(backend, 100, 50), whole[50:150])
    assert max(abs(whole.mean()), abs(np.mean(whole[1:] * whole[:-1]))) < 0.05
    assert whole.real.var() == pytest.approx(1 / 3, rel=0.1)


def test_the_bits_do_not_depend_on_the_threads():
    def result(threads):
        space, panel, x = filled(np.random.default_rng(0), "cpu", "float64", 50_000, 9, threads)
        space.recombine(panel, x[:9], panel)
        return space.inner_products(panel, panel)

    assert_array_equal(result(1), result(3))


def test_all_four_on_the_device_code(rng, tiled_backend):
    values = np.array([1.0, 2, 3, 4, 5, 6, 7, 8, 9, 40])
    a, put = with_eigenvalues(rng, values, "complex128"), lambda x: native(tiled_backend, x)
    A = SELLMatrix(a, backend=tiled_backend)
    assert_pairs(a, *linalg.eigsh(A, 2, v0=put(np.ones(10))), [40, 9])
    w, v = linalg.lobpcg(A, put(np.linalg.eigh(a.toarray())[1][:, -2:] + 1e-3), tol=1e-4)
    assert_allclose(host(w), [40, 9])
    assert np.linalg.norm(a @ host(v) - host(v) * host(w), axis=0).max() <= 1e-4

    a = with_values(rng, poisson(2)[:3], "complex64")
    u, s, vh = map(host, linalg.svds(SELLMatrix(a, backend=tiled_backend), 2))
    assert_allclose(s, scipy.linalg.svdvals(a.toarray())[1::-1], atol=1e-5)
    assert_allclose(u.conj().T @ a @ vh.conj().T, np.diag(s), atol=1e-5)

    a, B = poisson(2), numbers(rng, (4, 2))
    X = linalg.expm_multiply(-1j * SELLMatrix(a, backend=tiled_backend), put(B), 0, 0.1, 3)
    assert_allclose(host(X)[1], scipy.linalg.expm(-0.05j * a.toarray()) @ B)

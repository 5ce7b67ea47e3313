"""Products with blocks of vectors. Run compute-sanitizer on this file."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from support import (
    DTYPES,
    GPU_BACKENDS,
    assert_product,
    check_block,
    host,
    mixture,
    native,
    numbers,
    poisson,
    with_lengths,
    with_values,
)

from sellgpu import SELLMatrix, linalg
from sellgpu._sell import launch_plan


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("count", [2, 3, 4, 7, 8, 10, 18])
def test_every_strip_and_its_ragged_edge(backend, rng, order, count):
    a = mixture(rng)
    check_block(rng, SELLMatrix(a, backend=backend, slice_height=32, sigma=1), a, count, order)


@pytest.mark.parametrize("slice_height", [4, 8, 16])
@pytest.mark.parametrize(("count", "order"), [(4, "C"), (8, "C"), (16, "C"), (3, "F")])
def test_lanes_that_share_a_row(backend, rng, slice_height, count, order):
    a = with_lengths(rng, [*rng.integers(0, 30, 37), 200], 300)
    A = SELLMatrix(a, backend=backend, slice_height=slice_height, sigma=16)
    check_block(rng, A, a, count, order)


@pytest.mark.parametrize("matrix_type", DTYPES)
@pytest.mark.parametrize("vector_type", DTYPES)
def test_types(backend, rng, matrix_type, vector_type):
    a = with_lengths(rng, [*rng.integers(0, 12, 40), 900], 1000, matrix_type)
    A = SELLMatrix(a, backend=backend)
    check_block(rng, A, a, 12, "C", vector_type)
    check_block(rng, A, a, 3, "F", vector_type)


@pytest.mark.parametrize("rows", [1, 32])
@pytest.mark.parametrize(("count", "order"), [(20, "C"), (9, "F")])
def test_one_slice_shared_by_many_blocks(backend, rng, rows, count, order):
    a = with_lengths(rng, [9600 // rows] * rows, 9600)
    check_block(rng, SELLMatrix(a, backend=backend, slice_height=32), a, count, order)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize("sigma", [1, 64])
def test_scattered_matrices_interleave_their_blocks(tiled_backend, rng, monkeypatch, dtype, sigma):
    monkeypatch.setattr(launch_plan, "interleaving_pays", lambda profile: True)
    a = with_lengths(rng, [*rng.integers(0, 9, 70), 900], 1000, dtype)
    A = SELLMatrix(a, backend=tiled_backend, sigma=sigma)
    for count, order in [(3, "C"), (6, "F"), (35, "F")]:
        check_block(rng, A, a, count, order)
    X, Y = (numbers(rng, (5, n), dtype).T for n in a.shape[::-1])
    np.testing.assert_allclose(A.multadd(X, Y, alpha=2, beta=-3), 2 * a @ X - 3 * Y, atol=1e-4)


def test_more_strips_than_a_tile_has_blocks(backend, rng):
    a = with_lengths(rng, [3] * 5, 7)
    for order in "CF":
        check_block(rng, SELLMatrix(a, backend=backend), a, 600, order)


@pytest.mark.parametrize(("count", "order"), [(4, "C"), (16, "C"), (5, "F")])
def test_padding_and_neighbours_never_leak(backend, rng, count, order):
    a = sp.csr_array(sp.block_diag([poisson(8), with_lengths(rng, rng.integers(0, 9, 50), 40)]))
    X = numbers(rng, (a.shape[1], count))
    X[[0, 64, -1], [0, 1, -1]] = np.inf, np.nan, np.inf
    assert_product(SELLMatrix(a, backend=backend) @ native(backend, X).copy(order), a, X)


def test_views_go_in_and_out(backend, rng):
    a = with_lengths(rng, rng.integers(0, 9, 40), 40)
    A, X = SELLMatrix(a, backend=backend), native(backend, numbers(rng, (80, 12)))
    for view in [np.s_[:40, :4], np.s_[::2, 1:5], np.s_[:39:-1, 2:6], np.s_[40:, ::-3]]:
        storage = native(backend, np.full((80, 12), 7.0))
        A.matmat(X[:40, 4:8], out=storage[view])
        assert_product(storage[view], a, X[:40, 4:8])
        assert (host(storage) != 7).sum() == 160
        assert_product(A @ X[view], a, X[view])


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("orders", ["CCC", "FFF", "CFC", "FCF", "CCF"])
def test_multadd(backend, rng, dtype, orders):
    a = with_lengths(rng, [*rng.integers(0, 9, 40), 900], 1000, dtype)
    A, alpha, beta = SELLMatrix(a, backend=backend), 0.5, -3j if dtype == "complex128" else -3
    given = [numbers(rng, (n, 8), dtype) for n in (1000, 41, 41)]
    X, Y, out = (native(backend, m).copy(order) for m, order in zip(given, orders, strict=True))
    wanted = alpha * (a @ given[0]) + beta * given[1]
    for target in (out, Y):
        assert A.multadd(X, Y, alpha=alpha, beta=beta, out=target) is target
        np.testing.assert_allclose(host(target), wanted, atol=1000 * np.finfo(dtype).eps)


def test_y_that_is_the_transpose_of_out(backend, rng):
    a, X, Y = with_lengths(rng, [3] * 6, 6), numbers(rng, (6, 6)), numbers(rng, (6, 6))
    out = native(backend, Y)
    SELLMatrix(a, backend=backend).multadd(native(backend, X), out.T, out=out)
    np.testing.assert_allclose(host(out), a @ X + Y.T)


def test_batches_that_are_not_evenly_spaced(backend, rng):
    a = with_lengths(rng, [3] * 5, 7)
    A, x = SELLMatrix(a, backend=backend), native(backend, numbers(rng, (3, 4, 7)))
    for batch in (x, x[:, :3], x.transpose(1, 0, 2), x[:, None, ::-2]):
        np.testing.assert_allclose(host(A.matvec(batch)), host(batch) @ a.toarray().T)


def test_lazy_operators_and_preconditioners(backend, rng):
    a, b = poisson(5), with_values(rng, poisson(5))
    A, B = SELLMatrix(a, backend=backend), SELLMatrix(b, backend=backend)
    X, Y = numbers(rng, (2, 25, 4))
    found = (2 * A @ B - B.T + A).multadd(X, Y, alpha=3, beta=-1)
    np.testing.assert_allclose(found, 3 * (2 * a @ b - b.T + a) @ X - Y, atol=1e-13)
    M = linalg.chebyshev(A, 2)
    np.testing.assert_allclose(M.multadd(X, Y), np.transpose([M @ x for x in X.T]) + Y)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_no_hidden_copy_of_the_block_or_the_matrix(real_backend, rng, dtype):
    A, n = SELLMatrix(with_values(rng, poisson(150)), backend=real_backend), 150**2
    X, out = (native(real_backend, numbers(rng, (n, 6), dtype)) for _ in range(2))
    F, out_f = X.copy("F"), out.copy("F")
    batch, batch_out = (m.T.reshape(2, 3, n) for m in (F, out_f))

    def products():
        A.matmat(X, out=out)
        A.matmat(F[:, 1:], out=out[:, 1:])
        A.multadd(F, out_f, out=out_f)
        A.matvec(batch, out=batch_out)

    if real_backend in GPU_BACKENDS:
        import cupy

        pool = cupy.cuda.MemoryPool()
        with cupy.cuda.using_allocator(pool.malloc):
            products()
        peak = pool.total_bytes()
    else:
        tracemalloc.start()
        products()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < X[:, 0].nbytes

"""The product under every geometry, type and layout. Run compute-sanitizer on this file."""

import numpy as np
import pytest
import scipy.sparse as sp
from support import (
    BLOCKYS,
    DTYPES,
    HOT_COLUMNS,
    assert_product,
    assert_same_csr,
    check_product,
    host,
    mixture,
    native,
    numbers,
    slices,
    with_lengths,
    with_values,
)

from sellgpu import SELLMatrix


@pytest.mark.parametrize("blocky", BLOCKYS)
@pytest.mark.parametrize("chunks_per_block", [1, 3, None, 10**12])
def test_geometry(backend, rng, blocky, chunks_per_block):
    a = mixture(rng)
    A = SELLMatrix(a, backend=backend, blocky=blocky, chunks_per_block=chunks_per_block)
    check_product(rng, A, a)
    check_product(rng, A, a)  # the counters of the carries are back at 0


@pytest.mark.parametrize("slice_height", [4, 8, 16, 32])
@pytest.mark.parametrize(("sigma", "compress"), [(1, True), (1, False), (50, True), (10**20, True)])
def test_layout(backend, rng, slice_height, sigma, compress):
    a = mixture(rng)
    A = SELLMatrix(a, backend=backend, slice_height=slice_height, sigma=sigma, compress=compress)
    check_product(rng, A, a)
    assert_same_csr(A.tocsr(), a)


@pytest.mark.parametrize("matrix_type", DTYPES)
@pytest.mark.parametrize("vector_type", DTYPES)
def test_types(backend, rng, matrix_type, vector_type):
    a = mixture(rng, matrix_type)
    options = {"blocky": 4, "chunks_per_block": 2, "slice_height": 32, "sigma": 1}
    x = native(backend, numbers(rng, a.shape[1], vector_type))
    assert_product(SELLMatrix(a, backend=backend, **options) @ x, a, x)


@pytest.mark.parametrize("width", range(1, 19))
def test_every_remainder_of_a_batch(backend, rng, width):
    band = sp.diags_array([2.0] * width, offsets=range(width), shape=(32, 70_000))
    far = with_lengths(rng, [width] * 32, 70_000)
    near = sp.hstack([with_lengths(rng, [width] * 32, 100), sp.csr_array((32, 69_900))])
    moved = with_values(rng, sp.diags_array([1.0] * width, offsets=range(width), shape=far.shape))
    a = sp.csr_array(sp.vstack([band, moved, far, near]))
    check_product(rng, SELLMatrix(a, backend=backend, blocky=4, slice_height=32, sigma=1), a)


@pytest.mark.parametrize("rows", [1, 32])
def test_one_slice_shared_by_many_blocks(backend, rng, rows):
    a = with_lengths(rng, [9000 // rows] * rows, 9000)
    A = SELLMatrix(a, backend=backend, blocky=2, chunks_per_block=1, slice_height=32)
    assert (A.stats.slices, A.stats.blocks) == (1, 141)
    check_product(rng, A, a)


@pytest.mark.parametrize("width", [15, 16, 17, 32, 33, 34, 64])
def test_slices_that_end_on_and_around_a_tile(backend, rng, width):
    a = with_lengths(rng, [width] * 160, 500)
    A = SELLMatrix(a, backend=backend, blocky=2, chunks_per_block=8, slice_height=32)
    check_product(rng, A, a)


def test_more_slices_in_a_tile_than_shared_memory_stages(backend, rng):
    a = with_lengths(rng, [1] * 200 + [6000] + [2] * 300 + [6000], 7000)
    A = SELLMatrix(a, backend=backend, blocky=2, chunks_per_block=200, slice_height=4, sigma=1)
    check_product(rng, A, a)


def check_multadd(rng, A, a):
    x, y = (numbers(rng, n, A.dtype) for n in a.shape[::-1])
    alpha, beta = (0.5 - 2j, 1 + 3j) if A.dtype.kind == "c" else (0.5, -3)
    out = native(A.backend, y)
    assert A.multadd(native(A.backend, x), out, alpha=alpha, beta=beta, out=out) is out
    wanted = alpha * (a @ x) + beta * y
    np.testing.assert_allclose(host(out), wanted, atol=1000 * np.finfo(A.dtype).eps)


@pytest.mark.parametrize("dtype", DTYPES)
def test_multadd(backend, rng, dtype):
    a = mixture(rng, dtype)
    check_multadd(rng, SELLMatrix(a, backend=backend, blocky=2, chunks_per_block=3), a)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_column_panels(small_cache, rng, dtype):
    a = with_lengths(rng, [0, 5000, 3, *rng.integers(200, 600, 17)], 6000, dtype)
    A = SELLMatrix(a, backend=small_cache)
    assert A._stored.layout.panels > 10
    check_product(rng, A, a)
    check_multadd(rng, A, a)
    assert_same_csr(A.tocsr(), a)
    assert SELLMatrix(a, backend=small_cache, compress=False)._stored.layout.panels == 1


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_hot_columns(small_cache, rng, dtype):
    rows = np.repeat(np.arange(700), rng.integers(0, 20, 700))
    favourites = rng.choice(200_000, 300)
    columns = np.where(
        rng.random(len(rows)) < 0.5, rng.choice(favourites, len(rows)), rng.choice(200_000, len(rows))
    )
    a = with_values(rng, sp.coo_array((np.ones(len(rows)), (rows, columns)), (700, 200_000)), dtype)
    A = SELLMatrix(a, backend=small_cache)
    assert HOT_COLUMNS in slices(A)["encoding"]
    check_product(rng, A, a)
    check_multadd(rng, A, a)
    assert_same_csr(A.tocsr(), a)

    x = numbers(rng, a.shape[1], dtype)
    x[host(A._stored.layout.hot_columns)[[0, -1]]] = np.inf
    assert_product(A @ x, a, x)

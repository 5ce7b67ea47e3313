"""The product under every geometry, type and layout. Run compute-sanitizer on this file."""

import numpy as np
import pytest
import scipy.sparse as sp
from support import (
    BLOCKYS,
    DTYPES,
    assert_product,
    assert_same_csr,
    check_block,
    check_product,
    host,
    mixture,
    native,
    numbers,
    shrink,
    slices,
    with_lengths,
    with_values,
)

from sellgpu import SELLMatrix
from sellgpu._backends.limits import DeviceLimits
from sellgpu._operators.interface import ONE, ZERO
from sellgpu._operators.workspace import Workspace
from sellgpu._sell import launch_plan, occupancy
from sellgpu._sell.launch_plan import CacheUse
from sellgpu._sell.slice_layout import Encoding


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


@pytest.mark.parametrize("width", [15, 16, 17, 24, 25, 64, 65, 80])
def test_slices_that_end_on_and_around_a_tile(backend, rng, width):
    a = with_lengths(rng, [width] * 160, 500)
    A = SELLMatrix(a, backend=backend, blocky=2, chunks_per_block=8, slice_height=32)
    check_product(rng, A, a)


def test_more_slices_in_a_tile_than_shared_memory_stages(backend, rng):
    a = with_lengths(rng, [1] * 200 + [14_000] + [2] * 300 + [6000], 15_000)
    A = SELLMatrix(a, backend=backend, blocky=2, chunks_per_block=200, slice_height=4, sigma=1)
    check_product(rng, A, a)


@pytest.mark.parametrize("rows", [32 * 256, 32 * 293 + 5, 32 * 351])
@pytest.mark.parametrize("kind", ["stencil", "bands", "sorted"])
def test_cyclic_tiles(small_cache, rng, kind, rows):
    a = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-40, 0, 40], shape=(rows, rows), format="csr")
    if kind != "stencil":
        a = with_values(rng, a)
        a = a + a.T if kind == "bands" else sp.diags_array(1.0 * (rng.random(rows) < 0.7)) @ a
    A = SELLMatrix(a, backend=small_cache, blocky=2, sigma=256 if kind == "sorted" else 1)
    assert A._stored.tiling.turn
    assert A.stats.blocks == 2
    check_product(rng, A, a)
    check_multadd(rng, A, a)
    assert occupancy.measure(A._stored)[1].entries.sum() == a.nnz


@pytest.mark.parametrize(("dtype", "stored"), [("f4", "f4"), ("f8", "f4"), ("f8", "f8")])
def test_the_light_kernel(tiled_backend, rng, monkeypatch, dtype, stored):
    shrink(monkeypatch, tiled_backend, DeviceLimits(1, 2048, 32, 1 << 16, 1 << 20, 1 << 26))
    chain = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(12_000, 12_000))
    lengths = [*np.repeat(range(9), 64), *([40] * 32 + [12_000] if dtype == "f4" else [])]
    a = sp.vstack([chain, with_lengths(rng, lengths, 12_000)], "csr")
    a = a.astype(stored).astype(dtype)
    A = SELLMatrix(a, backend=tiled_backend, storage_dtype=stored, sigma=1)
    assert A._stored.tiling.light
    check_multadd(rng, A, a)
    x = native(tiled_backend, numbers(rng, 12_000, np.result_type(dtype, 1j)))
    assert_product(A @ x, a, x)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", ["every width", "runs"])
def test_a_fused_dot_product(small_cache, rng, kind, dtype):
    chain = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(1600, 1600), dtype=dtype)
    a = mixture(rng, dtype) if kind == "every width" else chain.tocsr()
    a.resize((max(a.shape),) * 2)
    options = {"blocky": 2, "chunks_per_block": 3, "compress": kind == "runs"}
    A = SELLMatrix(a, backend=small_cache, **options)
    widths, runs = (slices(A)[name] for name in ("width", "run"))
    assert runs.max() == 4 if kind == "runs" else widths.max() > A._stored.tiling.block_width
    # The terms of the dot product are out of single precision's range.
    x = native(small_cache, numbers(rng, a.shape[1], dtype) * np.float32(2.0**70))
    workspace, out = Workspace(A._backend, A.dtype), A._backend.xp.empty(len(x), dtype)
    launch, parts = A._stored.prepare_with_dot(workspace)
    launch(workspace.keep(x), 0, workspace.keep(out), ONE, ZERO)
    assert_product(out, a, x)
    terms = host(x).conj().astype(parts.dtype) * host(out)
    assert abs(host(parts).sum() - terms.sum()) < 1e-14 * abs(terms).sum()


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
    a = with_lengths(
        rng, [0, 2000, 3, *rng.integers(300, 700, 17)], 96_000 // np.dtype(dtype).itemsize, dtype
    )
    A = SELLMatrix(a, backend=small_cache)
    assert A._stored.layout.panels > 10
    check_product(rng, A, a)
    check_multadd(rng, A, a)
    check_block(rng, A, a, 4, "C")
    check_block(rng, A, a, 9, "F")
    assert_same_csr(A.tocsr(), a)
    assert SELLMatrix(a, backend=small_cache, compress=False)._stored.layout.panels == 1


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_hot_columns(small_cache, rng, dtype):
    rows = np.repeat(np.arange(700), rng.integers(0, 20, 700))
    favourites = rng.choice(200_000, 60)
    columns = np.where(
        rng.random(len(rows)) < 0.5,
        rng.choice(favourites, len(rows)),
        rng.choice(200_000, len(rows)),
    )
    a = with_values(rng, sp.coo_array((np.ones(len(rows)), (rows, columns)), (700, 200_000)), dtype)
    A = SELLMatrix(a, backend=small_cache)
    assert Encoding.HOT_COLUMNS in slices(A)["encoding"]
    check_product(rng, A, a)
    check_multadd(rng, A, a)
    check_block(rng, A, a, 4, "C")
    check_block(rng, A, a, 9, "F")
    assert_same_csr(A.tocsr(), a)

    x = numbers(rng, a.shape[1], dtype)
    x[host(A._stored.layout.hot_columns)[[0, -1]]] = np.inf
    assert_product(A @ x, a, x)


@pytest.mark.parametrize("blocky", [2, 16])
@pytest.mark.parametrize("chunks_per_block", [1, 40])
@pytest.mark.parametrize(
    "use",
    [CacheUse(queues=1), CacheUse(queues=5), CacheUse(queues=70), CacheUse(buffered_rows=64)],
)
def test_tile_queues_and_the_row_buffer_keep_the_bits(
    tiled_backend, rng, monkeypatch, blocky, chunks_per_block, use
):
    a, options = (
        mixture(rng),
        {"blocky": blocky, "chunks_per_block": chunks_per_block, "sigma": 128},
    )
    x = numbers(rng, a.shape[1])
    wanted = SELLMatrix(a, backend=tiled_backend, **options) @ x
    monkeypatch.setattr(launch_plan, "choose_cache_use", lambda *arguments: use)
    A = SELLMatrix(a, backend=tiled_backend, **options)
    check_multadd(rng, A, a)
    assert (A @ x).tobytes() == wanted.tobytes()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("chunks_per_block", [1, 7, None])
def test_runs_of_one_stencil(small_cache, rng, dtype, chunks_per_block):
    n, offsets = 1500, [-300, -1, 0, 1, 2, 40, 300]
    a = sp.csr_array(sp.diags_array(list(numbers(rng, 7, dtype)), offsets=offsets, shape=(n, n)))
    a = sp.csr_array(a @ sp.diags_array((np.arange(n) % 32 != 5).astype(dtype)))
    a.eliminate_zeros()
    A = SELLMatrix(a, backend=small_cache, chunks_per_block=chunks_per_block)
    assert set(slices(A)["run"]) == {0, 1, 4}
    check_block(rng, A, a, 4, "C")
    check_multadd(rng, A, a)
    x = numbers(rng, n, dtype)
    x[5::32] = np.nan
    assert_product(A @ x, a, x)

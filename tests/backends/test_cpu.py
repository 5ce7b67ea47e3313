"""The CPU back end: each instruction set's kernels."""

import ctypes
import mmap
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from support import (
    DTYPES,
    assert_product,
    blocked,
    mixture,
    numbers,
    poisson,
    slices,
    with_lengths,
    with_values,
)

import sellgpu
from sellgpu import SELLMatrix, _cpu
from sellgpu._sell import plan
from sellgpu._sell.cpu_product import CpuTiled
from sellgpu._sell.layout import Sharing
from sellgpu._sell.slice_layout import Encoding

TILE = 256  # kTileSlabs
PAIRS = [(stored, t) for stored in DTYPES for t in DTYPES if np.can_cast(stored, t)]


@pytest.fixture(params=["avx512", "avx2", "portable"])
def simd(request, monkeypatch):
    if request.param not in _cpu.instruction_sets:
        pytest.skip(f"this processor has no {request.param}")
    monkeypatch.setenv("SELLGPU_SIMD", request.param)
    return request.param


def with_wide_slices(rng, dtype="float64"):
    """Slices about as wide as one and two tiles, of single rows and of 32, among narrow ones."""
    edges = [32 * TILE - 1, 32 * TILE, 32 * TILE + 1, 3, 64 * TILE, 64 * TILE + 1]
    band = sp.diags_array([1.0] * 300, offsets=range(300), shape=(64, 363))
    parts = [
        band.astype(dtype),
        with_values(rng, band, dtype),
        with_values(rng, np.ones((32, 600)), dtype),
        with_lengths(rng, [520] * 32 + edges + [2] * 26, 80_000, dtype),
        mixture(rng, dtype),
    ]
    return sp.csr_array(sp.block_diag(parts))


def laid_out(array, order):
    if order in "CF":
        return np.array(array, order=order)
    view = np.empty((2 * len(array), 3 * array.shape[1]), array.dtype)[::-2, ::3]
    view[...] = array
    return view


def test_show_config_names_the_instruction_set(simd, capsys):
    sellgpu.show_config()
    assert f"threads, {simd}" in capsys.readouterr().out


def test_the_default_is_the_widest_instruction_set(monkeypatch):
    monkeypatch.delenv("SELLGPU_SIMD", raising=False)
    flags = set(Path("/proc/cpuinfo").read_text().split()) if os.uname()[4] == "x86_64" else set()
    wanted = "avx512" if "avx512vl" in flags else "avx2" if "avx2" in flags else "portable"
    assert SELLMatrix(poisson(2), backend="cpu")._backend.simd == wanted


def test_an_unknown_instruction_set(monkeypatch):
    monkeypatch.setenv("SELLGPU_SIMD", "mmx")
    with pytest.raises(RuntimeError, match=r"SELLGPU_SIMD must be one of .*'portable'.* not 'mmx'"):
        SELLMatrix(poisson(2), backend="cpu")


@pytest.mark.parametrize(("stored", "dtype"), PAIRS)
def test_every_encoding_height_and_type(simd, rng, stored, dtype):
    a = with_wide_slices(rng, stored)
    x = numbers(rng, (a.shape[1], 3), dtype)
    for options in (
        {"slice_height": 32, "sigma": 1, "blocky": 2},
        {"slice_height": 16, "sigma": 64, "compress": False},
        {"slice_height": 8},
        {"slice_height": 4, "sigma": 1, "blocky": 16},
    ):
        A = SELLMatrix(a, backend="cpu", **options)
        if options["slice_height"] == 32:
            assert len(set(slices(A)["encoding"][slices(A)["width"] > TILE])) == 4
        poisoned = np.full((a.shape[0], 3), np.nan, dtype)
        assert_product(A.matvec(x[:, 0], out=poisoned[:, 0].copy()), a, x[:, 0])
        assert_product(A.matmat(x, out=poisoned), a, x)


@pytest.mark.parametrize(("stored", "dtype"), PAIRS)
def test_tables_give_the_bits_of_the_values_themselves(simd, rng, monkeypatch, stored, dtype):
    a = with_wide_slices(rng, stored)
    x = numbers(rng, (a.shape[1], 3), dtype)
    monkeypatch.setattr(plan, "table_limit", lambda *arguments: 4096)
    # Codes below 4 or 16 are looked up in a register.
    for distinct, code_bytes in [(1, 0), (3, 1), (4, 1), (15, 1), (16, 1), (300, 2)]:
        if (stored, code_bytes) == ("float32", 2):  # which saves too little
            continue
        a.data = rng.choice(numbers(rng, distinct, stored), a.nnz)
        results = set()
        for shares in (False, True):
            monkeypatch.setattr(plan, "may_share_values", lambda *arguments, answer=shares: answer)
            A = SELLMatrix(a, backend="cpu", slice_height=32, sigma=1)
            results.add((A @ x[:, 0]).tobytes() + (A @ x).tobytes())
        assert len(results) == 1
        found = slices(A)
        is_wide_and_coded = (found["width"] > TILE) & (found["encoding"] >= Encoding.CODED_COLUMNS)
        assert code_bytes in found["code_bytes"][is_wide_and_coded]


def test_only_values_that_outgrow_the_last_cache_get_codes(rng):
    for rows, sharing in [(150_000, Sharing.NONE), (450_000, Sharing.TABLES)]:
        columns = (rng.integers(0, 100, (rows, 10)) + 100 * np.arange(10)).ravel()
        a = sp.csr_array((rng.choice(rng.random(99), 10 * rows), columns, 10 * np.arange(rows + 1)))
        A, x = SELLMatrix(a, backend="cpu"), numbers(rng, 1000)
        assert A._stored.layout.profile.sharing is sharing
        assert_product(A @ x, a, x)


@pytest.mark.parametrize("dtype", DTYPES)
def test_sorted_rows_are_scaled_and_added_in_place(simd, rng, dtype):
    a = with_lengths(rng, rng.integers(0, 9, 300), 500, dtype)
    A = SELLMatrix(a, backend="cpu", slice_height=32, sigma=256)
    assert slices(A)["listed"].all()
    x, y = numbers(rng, 500, dtype), numbers(rng, 300, dtype)
    wanted = 2 * (a @ x) - 3 * y
    A.multadd(x, y, alpha=2, beta=-3, out=y)
    np.testing.assert_allclose(y, wanted, 0, 100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("order", ["C", "F", "view"])
def test_blocks_of_any_width_and_strides(simd, rng, dtype, order):
    a = sp.block_diag([mixture(rng, dtype)[:, :3000], with_values(rng, np.ones((1, 9000)), dtype)])
    A = SELLMatrix(a, backend="cpu", slice_height=32, sigma=1)
    for count, out_order in [(2, "view"), (3, "C"), (7, "F"), (16, "C"), (35, "C")]:
        x = laid_out(numbers(rng, (a.shape[1], count), dtype), order)
        y = numbers(rng, (a.shape[0], count), dtype)
        out = A.matmat(x, out=laid_out(y * np.nan, out_order))
        assert_product(out, a, x)
        wanted, tolerance = 2 * out - 3 * y, 1000 * np.finfo(dtype).eps
        A.multadd(x, laid_out(y, order), alpha=2, beta=-3, out=out)
        np.testing.assert_allclose(out, wanted, rtol=0, atol=tolerance)
        out[...] = y
        A.multadd(x, out, alpha=2, beta=-3, out=out)
        np.testing.assert_allclose(out, wanted, rtol=0, atol=tolerance)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_long_scattered_rows_are_cut_into_panels(simd, rng, dtype):
    a = with_lengths(rng, [0, 3, 12_000] + [1000] * 40, 800_000, dtype)
    A = SELLMatrix(a, backend="cpu")
    assert A._stored.layout.panels > 1
    x, y = numbers(rng, (a.shape[1], 2), dtype), numbers(rng, (a.shape[0], 2), dtype)
    assert_product(A @ x[:, 0], a, x[:, 0])
    for order in "CF":
        out = A.matmat(laid_out(x, order), out=y * np.nan)
        assert_product(out, a, x)
        in_place = y.copy()
        A.multadd(laid_out(x, order), in_place, alpha=2, beta=-3, out=in_place)
        np.testing.assert_allclose(in_place, 2 * out - 3 * y, 0, 1000 * np.finfo(dtype).eps)


def test_broadcast_blocks(simd, rng):
    a = mixture(rng)
    A, shape = SELLMatrix(a, backend="cpu"), (a.shape[1], 5)
    for source in (numbers(rng, 5), numbers(rng, (a.shape[1], 1))):
        x = np.broadcast_to(source, shape)
        assert_product(A.matmat(x, out=np.empty((a.shape[0], 5))), a, x)


@pytest.mark.parametrize("dtype", DTYPES)
def test_padding_never_shows_what_x_holds(simd, rng, dtype):
    a = mixture(rng, dtype)
    A = SELLMatrix(a, backend="cpu", slice_height=32, sigma=1)
    x = numbers(rng, (a.shape[1], 2), dtype)
    x[::7, 0], x[3::8, 1] = np.inf, np.nan
    assert_product(A @ x[:, 0], a, x[:, 0])
    assert_product(A.matmat(x, out=np.empty((a.shape[0], 2), dtype)), a, x)


def beside_a_wall(array, side):
    """A copy that starts or ends at a page that cannot be touched."""
    page = mmap.PAGESIZE
    size = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for wall in (0, page + size):
        address = ctypes.c_void_p(memory.ctypes.data + wall)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    start = page if side == "start" else page + size - array.nbytes
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("side", ["start", "end"])
def test_nothing_outside_the_vectors_is_touched(simd, rng, dtype, side):
    for a in (poisson(8), with_values(rng, poisson(8)), blocked(rng, 11), poisson(7)):
        a = a.astype(dtype)
        A = SELLMatrix(a, backend="cpu", slice_height=32)
        for count in (1, 3):
            x = beside_a_wall(numbers(rng, (a.shape[1], count), dtype), side)
            out = beside_a_wall(np.zeros_like(x), side)
            assert_product(A.multadd(x, out, out=out), a, x)


@pytest.mark.parametrize("lengths", [[9] * 96, [9] * 95 + [3], [2000]])
def test_looking_ahead_stops_at_the_end_of_the_indices(simd, rng, lengths):
    a = with_lengths(rng, lengths, 500_000)
    A, x = SELLMatrix(a, backend="cpu", slice_height=32, compress=False), numbers(rng, 500_000)
    stored = A._stored
    layout = replace(stored.layout, indices=beside_a_wall(stored.layout.indices, "end"))
    stored.tiled = CpuTiled(stored.backend, layout, stored.tiling)
    assert_product(A @ x, a, x)


def test_the_bits_do_not_depend_on_the_threads(simd, rng):
    a = sp.block_diag([with_wide_slices(rng), poisson(300), np.ones((1, 400_000))], "csr")
    x = numbers(rng, (a.shape[1], 3))
    results = set()
    for threads in (1, 2, 3, 7):
        A = SELLMatrix(a, backend="cpu", threads=threads)
        results.add((A @ x[:, 0]).tobytes() + (A @ x).tobytes())
    assert len(results) == 1


def test_many_callers_share_the_workers(rng):
    a = sp.block_diag([with_wide_slices(rng), poisson(200)], "csr")
    A, xs = SELLMatrix(a, backend="cpu", threads=3), numbers(rng, (4, a.shape[1]))
    wanted = [A @ x for x in xs]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(A.matvec, list(xs) * 50))
    np.testing.assert_array_equal(found, wanted * 50)

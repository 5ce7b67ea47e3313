"""The CPU back end: each instruction set's kernels, and the threads."""

import ctypes
import importlib.util
import mmap
import os
import subprocess
import sys
import textwrap
import threading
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
from sellgpu._sell.layout import Encoding, Sharing

TILE = 256  # kTileSlabs
PAIRS = [(stored, t) for stored in DTYPES for t in DTYPES if np.can_cast(stored, t)]
CORES = len(os.sched_getaffinity(0))
needs_cores = pytest.mark.skipif(CORES < 2, reason="this process has one core")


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


def test_the_gil_is_released():
    A, x = SELLMatrix(poisson(300), backend="cpu", threads=1), np.ones(300**2)
    out, gate, seen = np.empty_like(x), threading.Lock(), []
    A.matvec(x, out=out)
    gate.acquire()
    other = threading.Thread(target=lambda: seen.append(gate.acquire()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so the other thread runs only if this one lets go
    try:
        other.start()
        gate.release()
        for _ in range(10_000):
            A.matvec(x, out=out)
            if seen:
                break
        assert seen
    finally:
        sys.setswitchinterval(interval)
        other.join()


def run_script(body, before=""):
    """In a new process, where `workers()` lists the threads that sellgpu has started."""
    prelude = """
        import os, numpy as np, scipy.sparse as sp, sellgpu
        from pathlib import Path
        a = sp.diags_array([1.0, 2.0, 3.0], offsets=[-1, 0, 1], shape=(10**6,) * 2, format="csr")
        x = np.arange(10.0**6)
        def workers():
            names = Path("/proc/self/task").glob("*/comm")
            return [int(name.parent.name) for name in names if name.read_text() == "sellgpu\\n"]
        def check(A):
            assert (A @ x == a @ x).all()
    """
    inherited = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    script = "\n".join(map(textwrap.dedent, (before, prelude, body)))
    result = subprocess.run(
        [sys.executable, "-c", script],
        env=inherited | {"SELLGPU_BACKEND": "cpu"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr


def test_threads_start_only_when_they_are_wanted():
    run_script("""
        sellgpu.SELLMatrix(a[:500], threads=4) @ x
        check(sellgpu.SELLMatrix(a, threads=1))
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, [min(cores)])
        check(sellgpu.SELLMatrix(a))
        os.sched_setaffinity(0, cores)
        os.environ["OMP_NUM_THREADS"] = "1"
        check(sellgpu.SELLMatrix(a))
        assert len(workers()) == 0
        check(sellgpu.SELLMatrix(a, threads=3))
        assert len(workers()) == 2
    """)


@needs_cores
def test_workers_follow_the_affinity_of_the_caller():
    run_script("""
        check(A := sellgpu.SELLMatrix(a, threads=3))
        for core in sorted(os.sched_getaffinity(0))[:2]:
            os.sched_setaffinity(0, [core])
            check(A)
            assert [os.sched_getaffinity(worker) for worker in workers()] == [{core}] * 2
    """)


@needs_cores
def test_threadpoolctl_limits_the_threads():
    pytest.importorskip("threadpoolctl", "3.2")
    run_script("""
        from threadpoolctl import threadpool_info, threadpool_limits
        def reported():
            return [i["num_threads"] for i in threadpool_info() if i["user_api"] == "sellgpu"]
        cores = len(os.sched_getaffinity(0))
        with threadpool_limits(1):
            assert reported() == [1]
            check(A := sellgpu.SELLMatrix(a, threads=3))
            sellgpu.linalg.cg(A, x, maxiter=2)
            assert len(workers()) == 0
        assert reported() == [cores]
        check(A)
        assert len(workers()) == 2
    """)


def test_threadpoolctl_is_optional():
    run_script("check(sellgpu.SELLMatrix(a))", "import sys; sys.modules['threadpoolctl'] = None")


def test_a_fork_during_products():
    run_script("""
        import signal, threading
        A, done = sellgpu.SELLMatrix(a, threads=3), threading.Event()
        def keep_busy():
            while not done.is_set():
                A @ x
        threading.Thread(target=keep_busy, daemon=True).start()
        for _ in range(5):
            if os.fork() == 0:
                signal.alarm(100)
                check(A)
                os._exit(len(workers()))
            assert os.waitstatus_to_exitcode(os.wait()[1]) == 2
        done.set()
        for thread in set(threading.enumerate()) - {threading.current_thread()}:
            thread.join()
    """)


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch is not installed")
def test_beside_pytorch():
    run_script(
        """
        A, dense = sellgpu.SELLMatrix(a, threads=3), torch.ones(300, 300)
        for _ in range(3):
            assert (dense @ dense == 300).all()
            check(A)
        assert torch.get_num_threads() == 2 and len(workers()) == 2
        tiny = np.full_like(x, 1e-310)
        if torch.set_flush_denormal(True):  # which reaches only this thread
            assert not any((A @ tiny).view("i8").any() for _ in range(20))
            torch.set_flush_denormal(False)
        assert all((A @ tiny).all() for _ in range(20))
        """,
        before="import torch; torch.set_num_threads(2)",
    )


@pytest.mark.parametrize(
    "work", ["square @ x", "A.set_values(a.data)", "sellgpu.SELLMatrix(A).T, (A @ A).T"]
)
def test_a_forked_child_inherits_no_held_lock(work):
    run_script(f"""
        import signal, threading, time, warnings
        warnings.simplefilter("ignore")
        a, x = a[:10**5, :10**5], x[:10**5]
        A, done = sellgpu.SELLMatrix(a, backend="cpu"), threading.Event()
        square = A @ A
        def keep_busy():
            while not done.is_set():
                {work}
        (thread := threading.Thread(target=keep_busy, daemon=True)).start()
        for _ in range(4):
            time.sleep(0.02)
            if os.fork() == 0:
                signal.alarm(30)
                A.set_values(a.data)
                os._exit(int((square @ x != a @ (a @ x)).any() or (square.T @ x).size != x.size))
            assert os.waitstatus_to_exitcode(os.wait()[1]) == 0
        done.set()
        thread.join()
    """)

"""Times sellgpu's CPU product beside Intel MKL and SciPy, in one run.

    pip install mkl; python cpu.py --matrices FOLDER [NAME ...] [--dtype float32] [--json FILE]

The NAMEs are those of gpu.py.
MKL is at its best: one handle, analysed and optimised once, on all cores. A time is the least of
several medians.
"""

from __future__ import annotations

import ctypes as ct
import os
import time
from collections.abc import Callable
from functools import cache, partial
from importlib.metadata import files

import numpy as np
from contest import Problem, Row, arguments, check, in_stored_order_us, problem, processor, report
from loading import load

import sellgpu

NO_TRANSPOSE, GENERAL = 10, 20
ROUNDS = 5  # in which MKL and sellgpu take turns, since a shared machine's speed drifts
CORES = len(os.sched_getaffinity(0))


class Description(ct.Structure):
    _fields_ = [("type", ct.c_int), ("mode", ct.c_int), ("diag", ct.c_int)]


@cache
def mkl() -> ct.CDLL:
    runtime = next(file for file in files("mkl") or () if file.name.startswith("libmkl_rt.so"))
    library = ct.CDLL(str(runtime.locate()))
    library.MKL_Set_Dynamic(0)  # else it leaves hyper-threads idle
    library.MKL_Set_Num_Threads(CORES)
    return library


def call(name: str, *args: object) -> None:
    if status := getattr(mkl(), f"mkl_sparse_{name}")(*args):
        raise RuntimeError(f"mkl_sparse_{name} returned {status}")


def median_us(product: Callable[[], object], calls: int = 25) -> float:
    time.sleep(0.5)  # lets the previous contestant's spinning threads go to sleep
    times = []
    for _ in range(calls):
        start = time.perf_counter()
        product()
        times.append((time.perf_counter() - start) * 1e6)
    return float(np.median(times))


def least_us(product: Callable[[], object]) -> float:
    return min(median_us(product) for _ in range(ROUNDS))


def measure(task: Problem, options: dict[str, object]) -> Row:
    a, x, exact, bound = task
    y = np.empty(a.shape[0], a.dtype)
    letter, real = ("d", ct.c_double) if a.dtype == np.float64 else ("s", ct.c_float)
    handle, general = ct.c_void_p(), Description(GENERAL)
    parts = (a.indptr, a.indptr[1:], a.indices, a.data)
    call(f"{letter}_create_csr", ct.byref(handle), 0, *a.shape, *(part.ctypes for part in parts))
    call("set_mv_hint", handle, NO_TRANSPOSE, general, 100_000)
    call("optimize", handle)

    start = time.perf_counter()
    matrix = sellgpu.SELLMatrix(a, backend="cpu", **options)
    convert_ms = (time.perf_counter() - start) * 1e3

    products = {
        "mkl": partial(
            call,
            f"{letter}_mv",
            NO_TRANSPOSE,
            real(1),
            handle,
            general,
            x.ctypes,
            real(0),
            y.ctypes,
        ),
        "sellgpu": partial(matrix.matvec, x, out=y),
    }
    for name, product in products.items():
        y.fill(np.nan)
        product()
        check(name, y, exact, bound)
    times = {"scipy": median_us(lambda: a @ x)}
    for name, product in [*products.items()] * ROUNDS:
        times[name] = min(median_us(product), times.get(name, np.inf))
    call("destroy", handle)
    peer = min(times["mkl"], times["scipy"])
    return {
        **times,
        "B/nnz": matrix.stats.bytes_per_nonzero,
        "convert ms": convert_ms,
        "speed-up": peer / times["sellgpu"],
        "in order": peer / (in_stored_order_us(matrix, task, least_us) or times["sellgpu"]),
    }


def main() -> None:
    args = arguments(__doc__, scale=0.5)
    rows = (
        (name, measure(problem(a, args), args.options))
        for name, a in load(args.names, args.scale, args.seed, args.matrices)
        if a.dtype.kind != "c"
    )
    report(processor(), rows, args)


if __name__ == "__main__":
    main()

"""Times sellgpu's product beside the best of cuSPARSE, on one GPU, in one run.

    python gpu.py --matrices FOLDER [NAME ...] [--dtype float32] [--option blocky=8] [--json FILE]

The NAMEs `applied`, `meshes` and `other_meshes` stand for the matrices of those files, and `files`
for all in FOLDER. `in order` is the speed-up with the vectors in the stored order, as in a solver.
Every contestant's result is checked before it is timed. `floor` is the time that memory
needs to deliver the values, x and y once, with no index at all.
"""

from __future__ import annotations

import argparse
import ctypes as ct
import time
from functools import partial
from pathlib import Path

import cupy as cp
import numpy as np
from contest import Problem, Row, arguments, check, in_stored_order_us, problem, report
from loading import load
from peers import (
    both_cusparses,
    cusparse_products,
    device_us,
    installed_cusparse,
    memory_bytes_per_us,
    version_of,
    wall_us,
)

import sellgpu


def measure(
    task: Problem, options: dict[str, object], bytes_per_us: float, libraries: list[ct.CDLL]
) -> Row:
    a, host_x, exact, bound = task
    x, y = cp.asarray(host_x), cp.empty(a.shape[0], a.dtype)
    products = [
        item for library in libraries for item in cusparse_products(a, x, y, library).items()
    ]

    cp.cuda.runtime.deviceSynchronize()
    start = time.perf_counter()
    matrix = sellgpu.SELLMatrix(a, **options)
    cp.cuda.runtime.deviceSynchronize()
    convert_ms = (time.perf_counter() - start) * 1e3
    products.append(("sellgpu", partial(matrix.matvec, x, out=y)))

    times: dict[str, float] = {}
    for name, product in products:
        y.fill(np.nan)
        product()
        check(name, y.get(), exact, bound)
        times[name] = min(device_us(product), times.get(name, np.inf))
    if not cp.array_equal(matrix @ x, y):
        raise SystemExit("sellgpu gave different bits for the same product")

    ours = times.pop("sellgpu")
    return {
        **{name: times.get(name) for name in ("csr1", "csr2", "sell")},
        "sellgpu": ours,
        "A@x wall": wall_us(lambda: matrix @ x),
        "floor": a.dtype.itemsize * (a.nnz + sum(a.shape)) / bytes_per_us,
        "B/nnz": matrix.stats.bytes_per_nonzero,
        "convert ms": convert_ms,
        "speed-up": min(times.values()) / ours,
        "in order": min(times.values()) / (in_stored_order_us(matrix, task, device_us) or ours),
    }


def main() -> None:
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument(
        "--cusparse", type=Path, help="a second libcusparse.so; the faster of the two counts"
    )
    args = arguments(__doc__, 1.0, parser)
    libraries = both_cusparses(args.cusparse) if args.cusparse else [installed_cusparse()]
    versions = " and ".join(map(version_of, libraries))
    card = cp.cuda.runtime.getDeviceProperties(cp.cuda.Device().id)["name"].decode()
    args.options.setdefault(
        "backend", "cuda"
    )  # by name, so that a missing build cannot pass as a fallback
    with cp.cuda.Stream():
        bytes_per_us = memory_bytes_per_us()
        rows = (
            (name, measure(problem(a, args), args.options, bytes_per_us, libraries))
            for name, a in load(args.names, args.scale, args.seed, args.matrices)
        )
        machine = f"{card}, reads {bytes_per_us / 1e6:.2f} TB/s; cuSPARSE {versions}"
        report(f"{machine}; {args.options}", rows, args)


if __name__ == "__main__":
    main()

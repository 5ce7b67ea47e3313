"""Times the CPU back end as it is used, beside SciPy in the same run.

    python cpu_use.py --matrices FOLDER [PART ...]

Contestants take turns, so that a busy moment of the machine does not fall on one of them.
"""

from __future__ import annotations

import argparse
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import loading
import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg
import suite
from contest import check, processor

from sellgpu import SELLMatrix, linalg

CORES = len(os.sched_getaffinity(0))
SCALE = 0.5  # as in cpu.py
ITERATIONS = 40

convert = partial(SELLMatrix, backend="cpu")


def seconds(*works: Callable[[], object], turns: int = 3, rest: float = 0.0) -> list[float]:
    """Returns their median times. A `rest` before each turn lets spinning BLAS threads sleep."""
    times: list[list[float]] = [[] for _ in works]
    for _ in range(turns):
        for work, mine in zip(works, times, strict=True):
            time.sleep(rest)
            until = time.perf_counter() + 0.05
            while (start := time.perf_counter()) < until:
                work()
                mine.append(time.perf_counter() - start)
    return [median(mine) for mine in times]


def operand(a: sp.csr_array, A: SELLMatrix, *count: int, order: str = "C") -> np.ndarray:
    """Returns random vectors, on which the product has been checked."""
    x = np.random.default_rng(0).uniform(-1, 1, (a.shape[1], *count)).astype(a.dtype, order)
    limits = np.finfo(a.dtype)
    bound = 64 * limits.eps * (abs(a) @ abs(x)) + limits.tiny
    check("sellgpu", (A @ x).ravel(), (a @ x).ravel(), bound.ravel())
    return x


def table(title: str, *columns: str) -> None:
    print(f"\n{title:26}" + "".join(f"{column:>12}" for column in columns))


def row(name: str, *values: float) -> None:
    print(f"{name[-26:]:26}" + "".join(f"{value:12.2f}" for value in values), flush=True)


def files(folder: Path) -> None:
    table("A @ x, microseconds", "scipy", "sellgpu", "speed-up", "conversion", "in products")
    ratios = []
    for name, a in loading.load(loading.files(folder), folder=folder):
        A = convert(a)
        x = operand(a, A)
        theirs, ours, converting = seconds(
            partial(a.__matmul__, x), partial(A.__matmul__, x), partial(convert, a)
        )
        ratios.append(theirs / ours)
        row(name, theirs * 1e6, ours * 1e6, ratios[-1], converting * 1e6, converting / theirs)
    print(f"geometric mean {geometric_mean(ratios):.2f}x, worst {min(ratios):.2f}x")


def cg(folder: Path) -> None:
    """With varying coefficients the matrix is read in full; with constant ones hardly at all."""
    table("cg, ms per iteration", "scipy, CSR", "scipy, SELL", "sellgpu", "SELL gain", "our gain")
    poisson = suite.grid(suite.side_for(2e6, 3), 3, box=False)
    weights = sp.diags_array(np.random.default_rng(0).uniform(1, 2, poisson.shape[0]))
    for name, a in {"constant": poisson, "varying": (weights @ poisson @ weights).tocsr()}.items():
        a.sort_indices()
        A = convert(a)
        b = operand(a, A)
        solves = [
            partial(module.cg, matrix, b, rtol=0, maxiter=ITERATIONS)
            for module, matrix in [(scipy.sparse.linalg, a), (scipy.sparse.linalg, A), (linalg, A)]
        ]
        for solve in solves[1:]:
            np.testing.assert_allclose(solve()[0], solves[0]()[0], rtol=0, atol=1e-8)
        csr, sell, ours = (t / ITERATIONS * 1e3 for t in seconds(*solves, rest=0.3))
        row(f"{name}, {a.shape[0]} rows", csr, sell, ours, csr / sell, csr / ours)


def conversion(folder: Path) -> None:
    table("milliseconds", "scipy a @ x", "conversion", "in products")
    for name, a in loading.load(suite.SUITE, SCALE, folder=folder):
        x = np.ones(a.shape[1])
        product, converting = seconds(partial(a.__matmul__, x), partial(convert, a))
        row(name, product * 1e3, converting * 1e3, converting / product)


def blocks(folder: Path) -> None:
    table("8 vectors, milliseconds", "scipy", "sellgpu", "speed-up", "1 vector")
    for name, a in loading.load(["poisson2d", "hex27", "unstructured", "powerlaw"], SCALE):
        A = convert(a)
        for order in "CF":
            x = operand(a, A, 8, order=order)
            products = [(a, x), (A, x), (A, x[:, 0].copy())]
            theirs, ours, one = seconds(*(partial(m.__matmul__, v) for m, v in products))
            row(f"{name}, order {order}", theirs * 1e3, ours * 1e3, theirs / ours, one * 1e3)


def memory_bandwidth() -> float:
    """Returns NumPy's bytes per second on all cores: the better of reading and of updating."""
    with ThreadPoolExecutor(CORES) as pool:
        parts = list(pool.map(np.ones, [1 << 25] * CORES))
        reading, updating = seconds(
            lambda: list(pool.map(np.max, parts)),
            lambda: list(pool.map(np.negative, parts, parts)),
        )
    return sum(part.nbytes for part in parts) / min(reading, updating / 2)


def scaling(folder: Path) -> None:
    """The traffic counted is the stored matrix, x and y, once each."""
    matrices = loading.load(suite.SUITE, SCALE, folder=folder)
    bandwidth = memory_bandwidth()
    print(f"\nmemory bandwidth {bandwidth / 1e9:.1f} GB/s")
    table("milliseconds", "1 thread", f"{CORES} threads", "speed-up", "% bandwidth")
    ratios = []
    for name, a in matrices:
        serial, A = convert(a, threads=1), convert(a, threads=CORES)
        x, y = operand(a, A), np.empty(a.shape[0])
        one, many = seconds(*(partial(matrix.matvec, x, out=y) for matrix in (serial, A)))
        traffic = A.stats.bytes_per_nonzero * A.nnz + x.nbytes + y.nbytes
        ratios.append(one / many)
        row(name, one * 1e3, many * 1e3, ratios[-1], 100 * traffic / many / bandwidth)
    print(f"geometric mean {geometric_mean(ratios):.2f}x, worst {min(ratios):.2f}x")


def main() -> None:
    parts = {part.__name__: part for part in (files, cg, conversion, blocks, scaling)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--matrices", type=Path, required=True, help="a folder of .npz files")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(parts):
        parser.error(f"no part is named {', '.join(unknown)}")
    print(processor())
    for name in args.parts or parts:
        parts[name](args.matrices)


if __name__ == "__main__":
    main()

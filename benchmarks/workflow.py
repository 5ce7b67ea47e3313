"""Times what surrounds the GPU product: calls, NumPy vectors, conversion, memory and scale.

    python workflow.py --matrices FOLDER [PART ...]

Every result is checked before it is timed, and every peer is timed in the same run.
"""

from __future__ import annotations

import argparse
import operator
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cupy as cp
import cupyx.scipy.sparse
import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg
from applied import APPLIED
from contest import check, problem
from loading import load
from parts import PeakMemory, run_parts
from peers import device_us, wall_us
from suite import SUITE, grid

from sellgpu import SELLMatrix


def checked(a: sp.csr_array, **options: object) -> tuple[SELLMatrix, cp.ndarray, cp.ndarray]:
    """Returns the matrix, an x and a y."""
    a, x, exact, bound = problem(a, argparse.Namespace(dtype="float64", options=options))
    matrix, x = SELLMatrix(a, **{"backend": "cuda"} | options), cp.asarray(x)
    y = matrix @ x
    check("sellgpu", y.get(), exact, bound)
    return matrix, x, y


def product_us(a: sp.csr_array, **options: object) -> float:
    matrix, x, y = checked(a, **options)
    return device_us(partial(matrix.matvec, x, out=y))


def calls() -> None:
    a = grid(100, 2, box=False)
    for backend in ("cuda", "cupy"):
        matrix, x, y = checked(a, backend=backend)
        for name, call in {
            "matvec(x, out=y)": partial(matrix.matvec, x, out=y),
            "A @ x": partial(operator.matmul, matrix, x),
        }.items():
            # A host that shares its cores runs at two speeds, so the 10th and 90th centile follow.
            times = np.percentile([wall_us(call, 500, 1) for _ in range(100)], [50, 10, 90])
            print("10,000 rows, {}, {}: {:.1f} us ({:.1f} to {:.1f})".format(backend, name, *times))
    peer = cupyx.scipy.sparse.csr_matrix(a)
    print(f"10,000 rows, cupyx: A @ x {wall_us(lambda: peer @ x, 200):.1f} us")


def numpy_vectors() -> None:
    ((_, a),) = load(["poisson2d"])
    (matrix, x, y), peer = checked(a), cupyx.scipy.sparse.csr_matrix(a)
    x = x.get()
    if not np.array_equal(matrix @ x, y.get()):
        raise SystemExit("a NumPy vector gave other bits than a CuPy vector")
    ours, theirs = wall_us(lambda: matrix @ x, 4), wall_us(lambda: (peer @ cp.asarray(x)).get(), 4)
    print(
        f"poisson2d, NumPy in and out: {ours:.0f} us, cupyx {theirs:.0f} us, {theirs / ours:.2f}x"
    )


def scipy_cg() -> None:
    for unknowns in (10**3, 10**4, 3 * 10**4, 10**5, 10**6, 10**7):
        a = grid(round(unknowns**0.5), 2, box=False)
        b, steps = np.ones(a.shape[0]), 30 if unknowns < 10**7 else 10
        solves = [
            partial(scipy.sparse.linalg.cg, matrix, b, rtol=0, maxiter=steps)
            for matrix in (a, SELLMatrix(a, backend="cuda"))
        ]
        np.testing.assert_allclose(solves[1]()[0], solves[0]()[0], rtol=1e-8)
        theirs, ours = (wall_us(solve, 1, 2) / steps for solve in solves)
        print(
            f"SciPy's cg, {unknowns:>10,} unknowns, per iteration: CSR {theirs:.0f} us, "
            f"SELLMatrix {ours:.0f} us, {theirs / ours:.2f}x"
        )


def median_ms(work: Callable[[], object]) -> float:
    return wall_us(work, 1, 3) / 1e3


def conversion(folder: Path | None) -> None:
    """Memory is over that of the CSR arrays; the peak includes their copy on the GPU."""
    print(f"{'':24}{'host ms':>9}{'cupyx ms':>9}{'nbytes':>9}{'peak':>9}{'cupy/cuda':>11}")
    for name, a in load(SUITE + APPLIED, folder=folder):
        size = a.data.nbytes + a.indices.nbytes + a.indptr.nbytes
        with PeakMemory() as memory:
            matrix = SELLMatrix(a, backend="cuda")
        times = [
            median_ms(partial(SELLMatrix, source, backend="cuda"))
            for source in (a, cupyx.scipy.sparse.csr_matrix(a))
        ]
        x, fallback = cp.random.random(a.shape[1]), SELLMatrix(matrix, backend="cupy")
        y = matrix @ x
        if not cp.array_equal(fallback @ x, y):
            raise SystemExit("the two GPU back ends gave different bits")
        cuda, cupy = (device_us(partial(m.matvec, x, out=y)) for m in (matrix, fallback))
        print(
            f"{name:24}{times[0]:9.0f}{times[1]:9.1f}{matrix.nbytes / size:9.2f}"
            f"{memory.peak / size:9.2f}{cupy / cuda:11.3f}"
        )


def storage() -> None:
    ((_, a),) = load(["hex27"])
    plain, narrow = product_us(a), product_us(a, storage_dtype="float32")
    print(f"hex27: float64 {plain:.1f} us, float32 storage {narrow:.1f} us, {plain / narrow:.2f}x")


def scale() -> None:
    compare_sizes(["poisson2d", "diffusion3d"])


def applied_scale() -> None:
    compare_sizes(["heat", "solid"])


def compare_sizes(names: list[str]) -> None:
    small, large = ([product_us(a) / a.nnz * 1e6 for _, a in load(names, s)] for s in (1.0, 10.0))
    for name, before, after in zip(names, small, large, strict=True):
        print(f"{name}: {before:.2f} ps per entry, {after:.2f} at ten times the size")


if __name__ == "__main__":
    run_parts(__doc__, calls, numpy_vectors, scipy_cg, conversion, storage, scale, applied_scale)

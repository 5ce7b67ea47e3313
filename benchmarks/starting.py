"""Times a new user's first calls on a GPU, and the conversion of small matrices.

    python starting.py [PART ...]

Each first minute is a new process whose kernel caches are empty. Every result is checked.
"""

from __future__ import annotations

import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import cupy as cp
import cupyx.scipy.sparse
import numpy as np
import scipy.sparse as sp
from parts import run_parts
from peers import wall_us
from suite import grid, unstructured

from sellgpu import SELLMatrix, linalg


def first_calls(backend: str) -> dict[str, float]:
    """Returns the seconds of each call. The first includes CUDA's own start."""
    a = grid(1000, 2, box=False)
    b, seconds, start = np.ones(a.shape[0]), {}, time.perf_counter()

    def lap(name: str) -> None:
        seconds[name] = time.perf_counter() - start - sum(seconds.values())

    A = SELLMatrix(a, backend=backend)
    lap("conversion")
    y = (A @ cp.asarray(b)).get()
    lap("product")
    x, info = linalg.cg(A, b)
    lap("cg")
    z = A.T @ b
    lap("transpose")
    np.testing.assert_allclose([y, z], [a @ b, a.T @ b], atol=1e-12)
    if info or np.linalg.norm(b - a @ x) > 2e-5 * np.linalg.norm(b):
        raise SystemExit("cg did not solve the system")
    return seconds


def first_minute() -> None:
    for backend in ("cuda", "cupy"):
        with tempfile.TemporaryDirectory() as empty:
            os.environ.update(CUPY_CACHE_DIR=f"{empty}/cupy", CUDA_CACHE_PATH=f"{empty}/driver")
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                seconds = process.submit(first_calls, backend).result()
        calls = ", ".join(f"{name} {time:.2f}" for name, time in seconds.items())
        print(f"{backend}, a million unknowns: {sum(seconds.values()):.1f} s ({calls})")
    del os.environ["CUPY_CACHE_DIR"], os.environ["CUDA_CACHE_PATH"]


def small_matrices() -> dict[str, sp.csr_array]:
    rng = np.random.default_rng(0)
    box = grid(22, 3, box=True)
    return {
        "5-point stencil": grid(100, 2, box=False),
        "27 points, varying": sp.csr_array((rng.random(box.nnz), box.indices, box.indptr)),
        "unstructured": unstructured(0.005, rng),
    }


def small_conversion() -> None:
    for name, a in small_matrices().items():
        convert = partial(SELLMatrix, cupyx.scipy.sparse.csr_matrix(a), backend="cuda")
        if (convert().tocsr() != a).nnz:
            raise SystemExit(f"the conversion of {name} is wrong")
        median = np.median([wall_us(convert, 10, 1) for _ in range(20)]) / 1e3
        print(f"{name}, {a.shape[0]:,} rows, {a.nnz:,} entries, from cupyx: {median:.2f} ms")


if __name__ == "__main__":
    run_parts(__doc__, first_minute, small_conversion)

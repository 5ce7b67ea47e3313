"""`sellgpu demo`: one finite-element problem, from SciPy's matrix to a checked solution."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import cg

from ._matrix import SELLMatrix

TOLERANCE = 1e-8


def heat_step(side: int) -> Any:
    """One implicit step of heat flow in a cube of trilinear elements with `side` ** 3 unknowns.

    The mesh is graded, so no two rows have the same values, as in most real problems.
    """
    sizes = np.geomspace(1, 3, side + 1)

    def assemble(diagonal: Any, beside: Any) -> Any:
        bands = [beside[1:-1], diagonal[:-1] + diagonal[1:], beside[1:-1]]
        return scipy.sparse.diags_array(bands, offsets=[-1, 0, 1], format="csr")

    def kron(a: Any, b: Any) -> Any:
        return scipy.sparse.kron(a, b, format="csr")

    stiffness, mass = assemble(1 / sizes, -1 / sizes), assemble(sizes / 3, sizes / 6)
    plane_stiffness = kron(stiffness, mass) + kron(mass, stiffness)
    return kron(stiffness + mass / 4, kron(mass, mass)) + kron(mass, plane_stiffness)


def run(side: int, backend: str) -> bool:
    """Prints what it finds, and returns whether the system was solved."""
    a = heat_step(side)
    b = np.random.default_rng(0).random(a.shape[0])
    print(
        f"Heat flow on trilinear elements: {a.shape[0]:,} unknowns, {a.nnz:,} entries", flush=True
    )

    start = time.perf_counter()
    matrix = SELLMatrix(a, backend=backend)
    print(f"back end       {matrix.backend}: {matrix._backend.describe()}")
    print(
        f"conversion     {time.perf_counter() - start:.2f} s, with any first-time compilation; "
        f"{matrix.stats.bytes_per_nonzero:.1f} bytes per entry",
        flush=True,
    )

    steps: list[None] = []
    start = time.perf_counter()
    x, info = cg(matrix, b, rtol=TOLERANCE, callback=lambda _: steps.append(None))
    print(f"SciPy's cg     {len(steps)} iterations in {time.perf_counter() - start:.2f} s")
    residual = np.linalg.norm(b - a @ x) / np.linalg.norm(b)
    print(f"true residual  {residual:.1e}")

    print("one product")
    times = {
        "SciPy": _seconds(lambda: a @ b),
        "sellgpu, NumPy vectors": _seconds(lambda: matrix @ b),
    }
    if matrix.options["device"] is not None:
        times |= _on_the_gpu(a, matrix, b)
    for name, seconds in times.items():
        print(f"  {name:24}{seconds * 1e3:9.3f} ms {times['SciPy'] / seconds:8.1f}x")
    return bool(info == 0 and residual < 10 * TOLERANCE)


def _on_the_gpu(a: Any, matrix: SELLMatrix, b: Any) -> dict[str, float]:
    import cupy
    import cupyx.scipy.sparse

    peer, x, wait = (
        cupyx.scipy.sparse.csr_matrix(a),
        cupy.asarray(b),
        cupy.cuda.Device().synchronize,
    )
    return {
        "CuPy": _seconds(lambda: peer @ x, wait),
        "sellgpu, CuPy vectors": _seconds(lambda: matrix @ x, wait),
    }


def _seconds(product: Callable[[], object], wait: Callable[[], None] = lambda: None) -> float:
    """The median wall time of one call, after a round that warms up."""
    calls, times = 10, []
    for _ in range(4):
        start = time.perf_counter()
        for _ in range(calls):
            product()
        wait()
        times.append((time.perf_counter() - start) / calls)
    return float(np.median(times[1:]))

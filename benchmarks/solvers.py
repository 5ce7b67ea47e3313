"""Times sellgpu's solvers and vector operations beside CuPy's, in one run.

    python solvers.py [PART ...]

A solve is 200 iterations, with its set-up and its graph, on a matrix that is already converted.
"""

from __future__ import annotations

from functools import partial

import cupy as cp
import cupyx.scipy.sparse.linalg
import numpy as np
import scipy.sparse as sp
from parts import PeakMemory, run_parts
from peers import memory_bytes_per_us, wall_us
from suite import side_for

from sellgpu import SELLMatrix, linalg, vector

ITERATIONS = 200
# For sellgpu and for cupyx: options under which neither stops early.
SOLVERS = {
    "cg": ({"rtol": 0}, {"rtol": 0}),
    "minres": ({"rtol": 0}, {"tol": 0}),
    "bicgstab": ({"rtol": 0}, {"rtol": 0}),
    "gmres": ({"rtol": 0, "maxiter": ITERATIONS // 20}, {"rtol": 0, "restart": 20}),
    "lsmr": ({"atol": 0, "btol": 0, "conlim": 0},) * 2,
}


def conductances(unknowns: int, decades: float) -> sp.csr_array:
    """diffusion3d's pattern: random conductances between neighbours, and one face held at 0."""
    side, rng = side_for(unknowns, 3), np.random.default_rng(0)
    n = side**3
    bands, offsets = [], [1, side, side * side]
    for offset in offsets:
        inside = np.arange(n - offset) // offset % side != side - 1
        bands.append(-(10 ** rng.uniform(-decades, 0, n - offset)) * inside)
    links = sp.diags_array(bands * 2, offsets=offsets + [-k for k in offsets], format="csr")
    diagonal = (np.arange(n) < side * side) - links @ np.ones(n)
    return sp.csr_array(links + sp.diags_array(diagonal))


def iterations() -> None:
    print(f"{'us per iteration':24}{'cupyx':>9}{'sellgpu':>9}{'speed-up':>9}   their residuals")
    for unknowns in (10**4, 8 * 10**6):
        a = conductances(unknowns, decades=4)
        ours, peer = SELLMatrix(a, backend="cuda"), cupyx.scipy.sparse.csr_matrix(a)
        b = cp.asarray(np.random.default_rng(1).uniform(-1, 1, a.shape[0]))
        for name, (mine, theirs) in SOLVERS.items():
            solves = [
                partial(getattr(module, name), matrix, b, **{"maxiter": ITERATIONS} | options)
                for module, matrix, options in [
                    (cupyx.scipy.sparse.linalg, peer, theirs),
                    (linalg, ours, mine),
                ]
            ]
            results = [solve() for solve in solves]
            if any(result[1] == 0 for result in results):
                raise SystemExit(f"{name} stopped early")
            residuals = [
                float(cp.linalg.norm(b - peer @ r[0]) / cp.linalg.norm(b)) for r in results
            ]
            slow, fast = (
                wall_us(solve, 1, 3 if unknowns < 10**6 else 1) / ITERATIONS for solve in solves
            )
            print(
                f"{name:10}{a.shape[0]:>12,}  {slow:9.0f}{fast:9.1f}{slow / fast:9.2f}   ", end=""
            )
            print("{:.3g}, {:.3g}".format(*residuals))


def vectors() -> None:
    ceiling = memory_bytes_per_us()
    x, y, z = (cp.random.random(10**8) + 0.5 for _ in range(3))
    print(f"10^8 float64 elements, share of the {ceiling / 1e6:.2f} TB/s at which memory is read")
    for name, passes, call in [
        ("fill", 1, lambda: vector.fill(1, z)),
        ("scale", 2, lambda: vector.scale(2, x, out=z)),
        ("abs", 2, lambda: vector.abs(x, out=z)),
        ("reciprocal", 2, lambda: vector.reciprocal(x, out=z)),
        ("add_const", 2, lambda: vector.add_const(x, 2, out=z)),
        ("compare", 2, lambda: vector.compare(1, x, out=z)),
        ("linear_sum", 3, lambda: vector.linear_sum(2, x, 3, y, out=z)),
        ("multiply", 3, lambda: vector.multiply(x, y, out=z)),
        ("divide", 3, lambda: vector.divide(x, y, out=z)),
        ("vdot", 2, lambda: vector.vdot(x, y)),
        ("max_norm", 1, lambda: vector.max_norm(x)),
        ("l1_norm", 1, lambda: vector.l1_norm(x)),
        ("min", 1, lambda: vector.min(x)),
        ("wl2_norm", 2, lambda: vector.wl2_norm(x, y)),
        ("wsqr_sum", 2, lambda: vector.wsqr_sum(x, y)),
        ("wrms_norm, masked", 3, lambda: vector.wrms_norm(x, y, mask=z)),
        ("min_quotient", 2, lambda: vector.min_quotient(x, y)),
        ("(CuPy's copy)", 2, lambda: cp.copyto(z, x)),
    ]:
        print(f"  {name:20}{passes * x.nbytes / wall_us(call, 100, 3) / ceiling:6.0%}")


def memory() -> None:
    a = conductances(10**6, decades=1)
    A, b, pool = SELLMatrix(a, backend="cuda"), cp.ones(a.shape[0]), cp.get_default_memory_pool()
    for name in SOLVERS:
        solve = partial(getattr(linalg, name), A, b, maxiter=2)
        solve()
        with PeakMemory() as used:
            solve()
        print(f"{name}: a peak of {used.peak / b.nbytes:.2f} vectors, x included")
    before = pool.total_bytes(), cp.cuda.Device().mem_info[0]
    for _ in range(1000):
        linalg.cg(A, b, maxiter=2)
    grown = pool.total_bytes() - before[0], before[1] - cp.cuda.Device().mem_info[0]
    print("1,000 solves: the pool grew by {} bytes, and the device's use by {}".format(*grown))


if __name__ == "__main__":
    run_parts(__doc__, iterations, vectors, memory)

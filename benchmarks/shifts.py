"""Times `eigsh` with `sigma` beside SciPy's, for the 6 least eigenvalues of graph Laplacians.

    python shifts.py {cpu,cuda,cupy} [--starts S] [GRAPH ...]

Both get the same CSR matrix on the host and the same starts, and all set-up counts. A GRAPH may
also be a file, such as usroads-48 of the SuiteSparse collection.
"""

from __future__ import annotations

import argparse
import time

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from eigs import on_host
from scipy.sparse.csgraph import laplacian
from scipy.spatial import KDTree
from spectra import Bench, report

import sellgpu

K = 6


def neighbours(rng: np.random.Generator) -> tuple[sp.sparray, float]:
    """Each of 20,001 points in a square is linked to the ten nearest. Its factors are sparse."""
    points = rng.random((20_001, 2))
    targets = KDTree(points).query(points, 11)[1][:, 1:]
    starts = np.arange(0, targets.size + 1, 10)
    return sp.csr_array((np.ones(targets.size), targets.ravel(), starts)), -1e-6


def random(rng: np.random.Generator) -> tuple[sp.sparray, float]:
    """5,000 nodes with ten random links each. Its factors are nearly dense."""
    return sp.random_array((5000, 5000), density=5 / 5000, rng=rng), -0.01


def race(bench: Bench, name: str, links: sp.sparray, sigma: float) -> None:
    a = sp.csr_array(laplacian(abs(links + links.T).astype(float)))
    times, (theirs, ours) = bench.race(
        (a.shape[0],),
        lambda v0: sla.eigsh(a, K, sigma=sigma, v0=on_host(v0))[0],
        lambda v0: sellgpu.linalg.eigsh(bench.ours(a), K, sigma=sigma, v0=v0)[0],
    )
    report(f"{name} {a.shape[0]:,}", times, f"{abs(theirs - on_host(ours)).max():.0e} apart")


def main() -> None:
    graphs = {graph.__name__: graph for graph in (neighbours, random)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("backend", choices=["cpu", "cuda", "cupy"])
    parser.add_argument("graphs", nargs="*", metavar="GRAPH", help=", ".join(graphs))
    parser.add_argument("--starts", type=int, default=3)
    args = parser.parse_intermixed_args()
    bench = Bench(args.backend, 1, args.starts, time.perf_counter, None)
    print(f"{'ms':34}{'SciPy':>10}{'sellgpu':>10}{'speed-up':>9}")
    for name in args.graphs or graphs:
        if name in graphs:
            race(bench, name, *graphs[name](np.random.default_rng(0)))
        else:
            race(bench, name.rpartition("/")[2], sellgpu.load(name, backend="cpu").tocsr(), -1e-6)


if __name__ == "__main__":
    main()

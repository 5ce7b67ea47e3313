"""Times `eigs` beside SciPy's, for the 6 eigenvalues of largest magnitude of Markov chains.

    python eigs.py {cpu,cuda,cupy} [--states N] [--tol T] [--starts S] [CHAIN ...]

Both get the same CSR matrix, tolerance and starts, and our conversion counts. On a CPU the peer is
SciPy's `eigs` on the CSR matrix. On a GPU it is SciPy's `eigs` on a `SELLMatrix`, whose conversion
does not count, and a first call of each is not timed. A CHAIN may also be a file.
"""

from __future__ import annotations

import argparse
import time
from typing import Any

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from spectra import Bench, report

import sellgpu

K = 6


def stochastic(rates: Any) -> sp.csr_array:
    """Returns the matrix that takes a distribution one step on; its columns add up to 1."""
    return sp.csr_array((sp.diags_array(1 / rates.sum(axis=1)) @ rates).T)


def communities(states: int, rng: np.random.Generator) -> sp.csr_array:
    """A walk on a directed graph of 24 communities, each of which it leaves at its own rate."""
    size = states // 24
    sources = np.repeat(np.arange(24 * size, dtype=np.int32), 8)
    leaves = rng.random(len(sources)) < np.linspace(0.01, 0.2, 24)[sources // size]
    homes = np.where(leaves, rng.integers(24, size=len(sources)), sources // size)
    targets = (homes * size + rng.integers(size, size=len(sources))).astype(np.int32)
    return stochastic(sp.csr_array((rng.random(len(sources)), (sources, targets))))


def queues(states: int, rng: np.random.Generator) -> sp.csr_array:
    """Six queues in a row, each with its own rate of service, as a uniformised chain."""
    room = round(states ** (1 / 6))
    index = np.arange(room**6, dtype=np.int32)
    strides = room ** np.arange(6, dtype=np.int32)
    lengths = index // strides[:, None] % room
    rates = sp.csr_array((len(index),) * 2)
    for source, rate in enumerate(rng.uniform(0.8, 1.2, 7), -1):  # -1 and 6 are the outside
        can, move = np.ones(len(index), bool), 0
        if source >= 0:
            can, move = can & (lengths[source] > 0), move - strides[source]
        if source < 5:
            can, move = can & (lengths[source + 1] < room - 1), move + strides[source + 1]
        rates += sp.csr_array((np.full(len(index), rate), (index, index + can * move)), rates.shape)
    return stochastic(rates)


def on_host(x: Any) -> Any:
    return x.get() if hasattr(x, "get") else x


def race(bench: Bench, name: str, a: sp.csr_array, tol: float) -> None:
    theirs = bench.ours(a) if bench.on_gpu else a
    given = bench.csr(a)

    times, results = bench.race(
        (a.shape[0],),
        lambda v0: sla.eigs(theirs, K, v0=on_host(v0), tol=tol),
        lambda v0: sellgpu.linalg.eigs(bench.ours(given), K, v0=v0, tol=tol),
    )
    pairs = [[*map(on_host, result)] for result in results]
    residuals = ", ".join(f"{np.linalg.norm(a @ v - v * w, axis=0).max():.0e}" for w, v in pairs)
    sums = ", ".join(f"{abs(w).sum():.8g}" for w, _ in pairs)
    report(f"{name} {a.shape[0]:,}", times, f"residuals {residuals}; sums of |w| {sums}")


def main() -> None:
    chains = {chain.__name__: chain for chain in (communities, queues)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("backend", choices=["cpu", "cuda", "cupy"])
    parser.add_argument("chains", nargs="*", metavar="CHAIN", help=", ".join(chains))
    parser.add_argument("--states", type=int, help="2,000,000 on a GPU, 120,000 on a CPU")
    parser.add_argument("--tol", type=float, default=0)
    parser.add_argument("--starts", type=int, default=3)
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    args = parser.parse_intermixed_args()
    clock = time.process_time if args.cpu_time else time.perf_counter
    bench = Bench(args.backend, 1, args.starts, clock, None)
    states = args.states or (2_000_000 if bench.on_gpu else 120_000)
    print(f"{'ms':34}{'SciPy':>10}{'sellgpu':>10}{'speed-up':>9}")
    for name in args.chains or chains:
        if name in chains:
            a = chains[name](states, np.random.default_rng(0))
        else:
            a, name = sellgpu.load(name, backend="cpu").tocsr(), name.rpartition("/")[2]
        race(bench, name, a, args.tol)


if __name__ == "__main__":
    main()

"""Times krylov(method="auto", M="auto") on flows, edge elements and a solid, to 1e-8.

    python whole_systems.py [NAME ...] [--backend cpu] [--unknowns 16000] [--scale 0.02]

The first table has the iterations at `--unknowns` and at ten times that, and the larger solve's
peak memory. The second has the whole job, with the conversion and the set-up, beside a direct
solver in the same run. A GPU starts from a cupyx matrix, and its peer is cuDSS. A CPU's peer is
SciPy's spsolve. Each time is the least of `--repeats`, or of as many as start within 3 s.

Assembling the full sizes takes far longer than solving them, so `--cache FOLDER` keeps them.
"""

from __future__ import annotations

import argparse
import pickle
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse.linalg
import systems
from multigrid import TOLERANCE, Device, Host

import sellgpu
from sellgpu import SELLMatrix, linalg

# The unknowns of the timed job, at scale 1.
SIZES = {
    "cavity": 1.5e6, "cavity3d": 6e5, "darcy": 1.5e6, "eddy_currents": 1.4e6, "cantilever": 7.2e5,
}  # fmt: skip
LONG_ENOUGH = 3  # seconds


def load(name: str, unknowns: float, cache: Path | None) -> systems.System:
    path = cache and cache / f"{name}_{round(unknowns)}.pickle"
    if path and path.exists():
        return pickle.loads(path.read_bytes())
    system = getattr(systems, name)(unknowns, np.random.default_rng(41))
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(system))
    return system


def residual(system: systems.System, x: Any) -> float:
    x = x if isinstance(x, np.ndarray) else x.get()
    return np.linalg.norm(system.b - system.a @ x) / np.linalg.norm(system.b)


def job(system: systems.System, backend: str) -> Callable[[], linalg.KrylovResult]:
    """Puts the system on the device, and returns all that is left to do."""
    place = Host if backend == "cpu" else Device
    a, b = place.put(system.a), place.put(system.b)
    hints = {"gradient": system.gradient, "coordinates": system.coordinates}
    hints = {name: place.put(hint) for name, hint in hints.items() if hint is not None}
    place.wait()

    def run() -> linalg.KrylovResult:
        A = SELLMatrix(a, backend=backend)
        result = linalg.krylov(A, b, method="auto", M="auto", rtol=TOLERANCE, **hints)
        place.wait()
        return result

    return run


def checked(system: systems.System, result: linalg.KrylovResult) -> linalg.KrylovResult:
    if result.outcome != "converged" or residual(system, result.x) > 1.01 * TOLERANCE:
        raise SystemExit(f"the solve ended as {result.outcome!r}, after {result.attempts}")
    return result


def growth(name: str, args: argparse.Namespace) -> str:
    small, large = (load(name, args.unknowns * factor, args.cache) for factor in (1, 10))
    first, run, results = checked(small, job(small, args.backend)()), job(large, args.backend), []
    _, peak = (Host if args.backend == "cpu" else Device).memory(lambda: results.append(run()))
    second, a = checked(large, *results), large.a
    return (
        f"{len(small.b):10,} {first.iterations:10} {len(large.b):10,} {second.iterations:10} "
        f"{second.iterations / first.iterations:7.2f} "
        f"{peak / (a.data.nbytes + a.indices.nbytes + a.indptr.nbytes):7.1f}  "
        + ", ".join(f"{attempt.method} + {attempt.preconditioner}" for attempt in second.attempts)
    )


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def fastest(run: Callable[[], tuple[Any, float]], repeats: int) -> tuple[Any, float]:
    runs = [run()]
    while len(runs) < repeats and sum(seconds for _, seconds in runs) < LONG_ENOUGH:
        runs.append(run())
    return min(runs, key=lambda found: found[1])


def times(name: str, args: argparse.Namespace) -> str:
    system = load(name, SIZES[name] * args.scale, args.cache)
    if args.backend == "cpu":
        peer = partial(timed, partial(scipy.sparse.linalg.spsolve, system.a.tocsc(), system.b))
    else:
        import cudss

        cudss.warm_up()
        peer = partial(cudss.solve, system.a, system.b)
    result, ours = fastest(partial(timed, job(system, args.backend)), args.repeats)
    x, theirs = fastest(peer, args.repeats)
    return (
        f"{len(system.b):10,} {checked(system, result).iterations:10} {1e3 * ours:10.0f} "
        f"{1e3 * theirs:10.0f} {theirs / ours:8.1f} {residual(system, x):15.0e}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", default=list(SIZES), metavar="NAME")
    parser.add_argument("--backend", default=sellgpu.backends()[0])
    parser.add_argument("--unknowns", type=float, default=160_000, help="0 skips the first table")
    parser.add_argument("--scale", type=float, default=1, help="0 skips the second table")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cache", type=Path, help="a folder for the assembled systems")
    args = parser.parse_args()
    if unknown := set(args.names) - set(SIZES):
        parser.error(f"unknown systems {sorted(unknown)}; choose from {', '.join(SIZES)}")
    sizes, peer = "  unknowns iterations", "spsolve" if args.backend == "cpu" else "cuDSS"
    for is_wanted, row, header in (
        (args.unknowns, growth, f"{sizes} {sizes}  growth    peak  attempts"),
        (args.scale, times, f"{sizes}    ours ms {peer:>7} ms speed-up peer's residual"),
    ):
        if is_wanted:
            print(" " * 13, header)
            for name in args.names:
                print(f"{name:13}", row(name, args), flush=True)
    print("peak is in the bytes of the CSR arrays, which it does not include")


if __name__ == "__main__":
    main()

"""Times `Solver` on many right-hand sides, and `spsolve` beside a direct solver in the same run.

    python spsolve.py [PART ...] [--backend NAME] [--scale FRACTION] [--matrices FOLDER]

many      each of many solves with one multigrid, to 1e-8, and one that needs no iteration
heat      the iterations of 200 time steps, over those from a start of zero
ladder    "auto" on nearly symmetric systems: iterations at 160,000 unknowns, and the whole job
hard      Helmholtz's and Oseen's equations, beside cuDSS on a GPU
scipy     the whole job from SciPy's arrays, beside SciPy's spsolve

Each time is the least of a few rounds, in a warm process.
"""

from __future__ import annotations

import argparse
import math
import multiprocessing
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg
from general import path_of
from multigrid import Device, Host
from whole_systems import load

import sellgpu
from sellgpu import SELLMatrix, linalg

SYSTEMS = ["penalised", "replaced_rows", "jacobian", "discontinuous", "cantilever", "cavity"]
SYSTEMS += ["cavity3d", "oseen", "darcy", "eddy_currents", "helmholtz", "heat_step"]


def place(args: argparse.Namespace) -> Any:
    return Host if args.backend == "cpu" else Device


def least_ms(work: Callable[[], Any], args: argparse.Namespace, calls: int = 1) -> float:
    times: list[float] = []
    while len(times) < args.rounds and sum(times) < 2:
        place(args).wait()
        start = time.perf_counter()
        for _ in range(calls):
            work()
        place(args).wait()
        times.append(time.perf_counter() - start)
    return 1e3 * min(times) / calls


def ends_in_time(work: Callable[[], Any], seconds: float) -> bool:
    """Tries it in a child, since SuperLU cannot be interrupted."""
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(seconds)
    child.kill()
    child.join()
    return child.exitcode == 0


def many(args: argparse.Namespace) -> None:
    print(f"{'unknowns':>10} {'iterations':>10} {'Solver':>8} {'krylov':>8} {'none':>8}  ms")
    for side in (100, 320, round(1000 * args.scale**0.5)):
        line = sp.diags_array([-1.0, 2.025, -1.0], offsets=[-1, 0, 1], shape=(side, side))
        A, rng = SELLMatrix(sp.kronsum(line, line), backend=args.backend), np.random.default_rng(0)
        options = {"method": "cg", "M": linalg.multigrid(A), "rtol": 1e-8}
        solver = linalg.Solver(A, **options)
        sides = [place(args).put(rng.random(side**2)) for _ in range(16)]
        result = solver.solve(sides[0])
        times = [
            least_ms(lambda solve=solve, sides=sides: list(map(solve, sides)), args) / len(sides)
            for solve in (solver, partial(linalg.krylov, A, **options))
        ]
        times.append(least_ms(partial(solver, sides[0], result.x), args, calls=16))
        print(f"{side**2:10,} {result.iterations:10}", *(f"{ms:8.2f}" for ms in times), flush=True)


def heat(args: argparse.Namespace) -> None:
    system = load("heat_step", 160_000 * args.scale, args.cache)
    A, mass = (SELLMatrix(a, backend=args.backend) for a in (system.a, system.mass))
    source, totals = place(args).put(system.b), []
    for x0 in (None, 0 * source):
        solver, x, total = linalg.Solver(A, M="multigrid", rtol=1e-8), 0 * source, 0
        for _ in range(200):
            result = solver.solve(mass.multadd(x, source), x0)
            x, total = result.x, total + result.iterations
        totals.append(total)
    print(f"{len(source):,} unknowns: {totals[0]} of {totals[1]}, or {totals[0] / totals[1]:.2f}")


def ladder(args: argparse.Namespace) -> None:
    for name in ("jacobian", "replaced_rows", "discontinuous"):
        for unknowns in (160_000, 1.5e6 * args.scale):
            system = load(name, unknowns, args.cache)
            a, b = place(args).put(system.a), place(args).put(system.b)

            def job(a: Any = a, b: Any = b) -> linalg.KrylovResult:
                A = SELLMatrix(a, backend=args.backend)
                return linalg.krylov(A, b, method="auto", M="auto", rtol=1e-8)

            result, ms = job(), least_ms(job, args)
            print(f"{name:14}{len(b):10,}{ms:8.0f} ms  {result.outcome}: {path_of(result)}")


def hard(args: argparse.Namespace) -> None:
    import cudss

    for name, unknowns in (("helmholtz", 1e6), ("oseen", 7e5)):
        system = load(name, unknowns * args.scale, args.cache)
        job = partial(linalg.spsolve, Device.put(system.a), Device.put(system.b))
        job()
        ours, peer = least_ms(job, args), 1e3 * cudss.solve(system.a, system.b)[1]
        print(f"{name:10}{ours:8.0f} ms, cuDSS {peer:8.0f} ms, ratio {ours / peer:.2f}")


def beside_scipy(args: argparse.Namespace) -> None:
    warnings.simplefilter("ignore", scipy.sparse.linalg.MatrixRankWarning)
    rng, found = np.random.default_rng(0), {}
    for path in sorted(args.matrices.glob("*.npz")) if args.matrices else ():
        a = sp.csr_array(sp.load_npz(path))
        if a.shape[0] == a.shape[1] == sp.csgraph.structural_rank(a):
            found[path.stem] = 1.0 * a, a @ rng.standard_normal(a.shape[0])
    found |= {name: load(name, 20_000 * args.scale, args.cache)[:2] for name in SYSTEMS}
    print(f"{'ms':14}{'unknowns':>9}{'ours':>9}{'SciPy':>9}{'speed-up':>9}  attempts (iterations)")
    for name, (a, b) in found.items():
        peer = partial(scipy.sparse.linalg.spsolve, a.tocsc(), b)
        theirs = least_ms(peer, args) if ends_in_time(peer, args.longest) else math.inf
        job = partial(linalg.krylov, a, b, method="auto", M="auto", rtol=1e-10)  # as spsolve does
        result, ours = job(), least_ms(job, args)
        line = f"{name:14}{len(b):9,}{ours:9.1f}{theirs:9.1f}{theirs / ours:9.2f}"
        print(f"{line}  {result.outcome}: {path_of(result)}", flush=True)


def main() -> None:
    parts = {"many": many, "heat": heat, "ladder": ladder, "hard": hard, "scipy": beside_scipy}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--backend", default=sellgpu.backends()[0])
    parser.add_argument("--scale", type=float, default=1, help="of the largest systems")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--longest", type=float, default=20, help="the seconds that SciPy gets")
    parser.add_argument("--matrices", type=Path, help="the folder of real matrices, as .npz files")
    parser.add_argument("--cache", type=Path, help="a folder for the assembled systems")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(parts):
        parser.error(f"unknown parts {sorted(unknown)}; choose from {', '.join(parts)}")
    for name in args.parts or [name for name in parts if name != "hard" or args.backend != "cpu"]:
        parts[name](args)


if __name__ == "__main__":
    main()

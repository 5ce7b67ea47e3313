"""Compares multigrid across MPI ranks with that of one process. It starts mpiexec itself.

    python multigrid_ranks.py [NAME ...] [--ranks 1 2 4 8 16] [--scale 0.25] [--split compact]
    python multigrid_ranks.py poisson2d reservoir --per-rank 200000

A job is the conversion of each rank's rows, the set-up, and cg to a true relative residual of 1e-8,
on the matrices of multigrid.py.
With `--per-rank` the matrix grows with the ranks. A rank's peak memory is that of the job and of
its matrix, on the back end. On a CPU each rank has one thread, and `speed` is that of the job over
one process with as many threads; it is left out where the ranks outnumber the cores.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import time
from functools import partial
from typing import Any

import numpy as np
from multigrid import HYPRE_SECONDS, TOLERANCE, Device, Host, check, problem

import sellgpu
from sellgpu import SELLMatrix, linalg

TRIAL_SCALE = 0.01  # from whose size that of any scale is estimated


def job(A: Any, b: Any, options: dict[str, Any]) -> Any:
    M = linalg.multigrid(A, **options)
    return linalg.krylov(A, b, method="cg", M=M, rtol=TOLERANCE, maxiter=500)


def seconds_of(work: Any, wait: Any, repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work(), wait()
        times.append(time.perf_counter() - start)
    return min(times)


def meet(comm: Any) -> None:
    """A barrier that leaves the cores to those that have work."""
    request = comm.Ibarrier()
    while not request.Test():
        time.sleep(0.02)


def own_rows(comm: Any, a: Any, rows: Any) -> Any:
    """Returns these rows of the first rank's `a`, with its columns numbered rank by rank."""
    parts = comm.gather(np.asarray(rows))
    if parts and (np.diff(order := np.concatenate(parts)) < 0).any():
        a = a[:, order]
    return comm.scatter(parts and [a[part] for part in parts])


def measure(comm: Any, whole: Any, args: argparse.Namespace) -> dict[str, float]:
    """`whole` is what `problem` gives, on the first rank. Only that rank's result is complete."""
    from sellgpu.mpi import DistributedMatrix

    a, b, options = whole or (None, None, {})
    is_cpu, place = args.backend == "cpu", Host if args.backend == "cpu" else Device
    placement = {"backend": args.backend} | ({"threads": 1} if is_cpu else {})
    A = DistributedMatrix.scatter(a, split=args.split, comm=comm, **placement)
    if not is_cpu:
        import cupy

        cupy.cuda.Device(A.options["device"]).use()
    mine = {}
    if block_size := comm.bcast(options.get("block_size")):
        modes = place.put(A.scatter_vector(options.get("modes")))
        mine = {"block_size": block_size, "modes": modes}
    rhs, results = place.put(A.scatter_vector(b)), []
    peak = A.nbytes + place.memory(lambda: results.append(job(A, rhs, mine)))[1]
    x = A.gather_vector(results[0].x)
    if whole and not check(a, x, b):
        raise SystemExit(f"the solve ended as {results[0].outcome!r}, short of its tolerance")
    row = {"unknowns": A.shape[0], "iterations": results[0].iterations}
    row["peak MB"] = max(comm.allgather(peak)) / 1e6
    if args.repeats and comm.size <= len(os.sched_getaffinity(0)):
        convert = partial(DistributedMatrix, own_rows(comm, a, A.rows), comm, **placement)
        seconds = seconds_of(lambda: job(convert(), rhs, mine), place.wait, args.repeats)
        row["ms"] = 1e3 * max(comm.allgather(seconds))
        if whole and is_cpu:
            alone = partial(SELLMatrix, a, backend="cpu", threads=comm.size)
            seconds = seconds_of(lambda: job(alone(), b, options), place.wait, args.repeats)
            row["speed"] = 1e3 * seconds / row["ms"]
    return row


def on_ranks(args: argparse.Namespace) -> None:
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    comms = [world.Split(0 if world.rank < size else MPI.UNDEFINED) for size in args.ranks]
    for name in args.names:
        whole, first = None, None
        for size, comm in zip(args.ranks, comms, strict=True):
            if world.rank == 0 and args.per_rank:
                trial = problem(name, TRIAL_SCALE)[0].shape[0]
                whole = problem(name, TRIAL_SCALE * size * args.per_rank / trial)
            elif world.rank == 0:
                whole = whole or problem(name, args.scale)
            meet(world)
            row = measure(comm, whole, args) if world.rank < size else {}
            if world.rank == 0:
                first = first or row
                cells = [f"{key} {round(value, 2):,}" for key, value in row.items()]
                for i, key in enumerate(("iterations", "peak MB"), 1):
                    cells[i] += f" ({row[key] / first[key]:.2f} x)"
                print(f"{name:10} {size:4} ranks:", "; ".join(cells), flush=True)
            meet(world)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", default=list(HYPRE_SECONDS), metavar="NAME")
    parser.add_argument("--backend", default=sellgpu.backends()[0])
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2, 4, 8, 16])
    parser.add_argument("--scale", type=float, default=0.25)
    parser.add_argument("--per-rank", type=int, help="unknowns, in place of --scale")
    parser.add_argument("--split", choices=["blocks", "compact"], default="blocks")
    parser.add_argument("--repeats", type=int, default=3, help="of each timing; 0 for none")
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.as_rank:
        return on_ranks(args)
    launch = ["mpiexec", "-n", str(max(args.ranks)), sys.executable, "-m", "mpi4py"]
    sys.exit(subprocess.call([*launch, *sys.argv, "--as-rank"]))


if __name__ == "__main__":
    main()

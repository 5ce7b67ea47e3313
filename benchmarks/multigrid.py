"""Times multigrid's whole job: conversion, set-up, and cg to a true relative residual of 1e-8.

    python multigrid.py [NAME ...] [--backend cpu] [--scale 0.25]

A GPU starts from a cupyx matrix, and is compared with hypre's times from a separate run. A CPU is
compared with the best of PyAMG's solvers, in the same run. Each time is the least of `--repeats`.
"""

from __future__ import annotations

import argparse
import time
import tracemalloc
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import applied
import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg
import suite

import sellgpu
from sellgpu import SELLMatrix, linalg

TOLERANCE = 1e-8
# Of hypre 3.1 on an H200 at scale 1, each the best of seven settings; docs/multigrid.md has them.
HYPRE_SECONDS = {
    "poisson2d": 0.188, "reservoir": 0.216, "heat": 0.090, "mesh": 0.076, "solid": 0.149,
    "topology": 0.196,
}  # fmt: skip


def problem(name: str, scale: float) -> tuple[sp.csr_array, np.ndarray, dict[str, Any]]:
    """The matrix, the right side, and multigrid's options."""
    a = (applied.FAMILIES.get(name) or getattr(suite, name))(scale, np.random.default_rng(0))
    a.indices, a.indptr = a.indices.astype(np.int32), a.indptr.astype(np.int32)
    options = {}
    if name in ("solid", "topology"):
        nodes = np.indices((suite.side_for(a.shape[0] / 3, 3),) * 3).reshape(3, -1).T
        options = {"block_size": 3, "modes": linalg.rigid_body_modes(nodes)}
    return a, np.random.default_rng(0).random(a.shape[0]), options


class Host:
    put, wait = staticmethod(lambda array: array), staticmethod(lambda: None)

    @staticmethod
    def memory(work: Callable[[], object]) -> tuple[int, int]:
        """The bytes that `work` leaves allocated while its result lives, and their peak."""
        tracemalloc.start()
        _result, used = work(), tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return used


class Device:
    @staticmethod
    def put(given: Any) -> Any:
        import cupy
        import cupyx.scipy.sparse

        if sp.issparse(given):
            return cupyx.scipy.sparse.csr_matrix(given)
        return cupy.asarray(given) if isinstance(given, np.ndarray) else given

    @staticmethod
    def wait() -> None:
        import cupy

        cupy.cuda.Device().synchronize()

    @staticmethod
    def memory(work: Callable[[], object]) -> tuple[int, int]:
        from parts import PeakMemory

        with PeakMemory() as used:
            _result = work()
            return used.now, used.peak


def check(a: sp.csr_array, x: Any, b: np.ndarray) -> bool:
    x = x if isinstance(x, np.ndarray) else x.get()
    return np.linalg.norm(b - a @ x) <= 1.01 * TOLERANCE * np.linalg.norm(b)


def ours(name: str, scale: float, backend: str, repeats: int) -> dict[str, float]:
    place = Host if backend == "cpu" else Device
    a, b, options = problem(name, scale)
    given, rhs = place.put(a), place.put(b)
    options = {key: place.put(value) for key, value in options.items()}

    def clock() -> float:
        place.wait()
        return time.perf_counter()

    runs = []
    for _ in range(repeats + 1):  # The first warms the process.
        marks = [clock()]
        A = SELLMatrix(given, backend=backend)
        marks.append(clock())
        M = linalg.multigrid(A, **options)
        marks.append(clock())
        result = linalg.krylov(A, rhs, method="cg", M=M, rtol=TOLERANCE, maxiter=500)
        marks.append(clock())
        M.refresh()
        runs.append(np.diff([*marks, clock()]))
        del M
    if not check(a, result.x, b):
        raise SystemExit(f"{name}: the solve ended as {result.outcome!r}, short of its tolerance")
    convert, set_up, solve, refresh = min(runs[1:], key=lambda run: run[:3].sum())
    csr_bytes = a.data.nbytes + a.indices.nbytes + a.indptr.nbytes
    kept, peak = np.divide(place.memory(partial(linalg.multigrid, A, **options)), csr_bytes)
    return {
        "iterations": result.iterations, "convert ms": 1e3 * convert, "set-up ms": 1e3 * set_up,
        "solve ms": 1e3 * solve, "whole ms": 1e3 * (convert + set_up + solve),
        "refresh": refresh / set_up, "peak": peak, "kept": kept,
    }  # fmt: skip


def pyamg_set_ups(a: sp.csr_matrix, options: dict[str, Any]) -> Iterator[Callable[[], Any]]:
    import pyamg

    if not options:
        yield partial(pyamg.ruge_stuben_solver, a)
        yield partial(pyamg.ruge_stuben_solver, a, CF=("RS", {"second_pass": True}))
    quick = {"smooth": ("jacobi", {"weighting": "local"}), "improve_candidates": None}
    blocks = a.tobsr((options["block_size"],) * 2) if options else a
    for settings in ({}, quick):
        yield partial(pyamg.smoothed_aggregation_solver, blocks, options.get("modes"), **settings)


def time_pyamg(name: str, scale: float, settings: Iterable[int] | None = None) -> dict[int, float]:
    """The least time of each of these set-ups. SciPy's cg is quicker than PyAMG's own."""
    a, b, options = problem(name, scale)
    set_ups, times = list(pyamg_set_ups(sp.csr_matrix(a), options)), {}
    for number in range(len(set_ups)) if settings is None else settings:
        start = time.perf_counter()
        M = set_ups[number]().aspreconditioner()
        x, _ = scipy.sparse.linalg.cg(a, b, M=M, rtol=TOLERANCE, maxiter=500)
        elapsed = time.perf_counter() - start
        times[number] = min(times.get(number, np.inf), elapsed if check(a, x, b) else np.inf)
    return times


def best_of_pyamg(name: str, scale: float, repeats: int) -> float:
    """A setting that loses threefold at a tenth of the size is not tried at the full one."""
    trial = time_pyamg(name, scale / 10)
    close = [number for number, seconds in trial.items() if seconds < 3 * min(trial.values())]
    times = time_pyamg(name, scale, close)
    best = min(times, key=times.__getitem__)
    return min(times[best], *time_pyamg(name, scale, [best] * max(repeats - 1, 1)).values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", default=list(HYPRE_SECONDS), metavar="NAME")
    parser.add_argument("--backend", default=sellgpu.backends()[0])
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--repeats", type=int, default=3)
    args, ratios = parser.parse_args(), []
    peer = "PyAMG" if args.backend == "cpu" else "hypre"
    for name in args.names:
        row = ours(name, args.scale, args.backend, args.repeats)
        row["at a tenth"] = ours(name, args.scale / 10, args.backend, 1)["iterations"]
        if args.backend == "cpu":
            row["PyAMG ms"] = 1e3 * best_of_pyamg(name, args.scale, args.repeats)
        else:
            row["hypre ms"] = 1e3 * HYPRE_SECONDS.get(name, np.nan) if args.scale == 1 else np.nan
        row["speed-up"] = row[f"{peer} ms"] / row["whole ms"]
        if not ratios:
            print(" " * 10, *(f"{key:>10}" for key in row))
        cells = (f"{value:10.{2 * (value < 10 and value % 1 > 0)}f}" for value in row.values())
        print(f"{name:10}", *cells, flush=True)
        ratios.append(row["speed-up"])
    mean = np.exp(np.log(ratios).mean())
    print(f"over {peer}: geometric mean {mean:.2f}, worst {min(ratios):.2f}")
    print("refresh is in set-ups; peak and kept are the set-up's memory, in the CSR arrays")


if __name__ == "__main__":
    main()

"""Times multigrid's whole job: conversion, set-up, and cg to a true relative residual of 1e-8.

    python multigrid.py [NAME ...] [--backend cpu] [--scale 0.25] [--cache FOLDER [--build]]

A GPU starts from a cupyx matrix, and is compared with hypre's times from a separate run. A CPU is
compared with the best of PyAMG's solvers, in the same run. Each time is the least of `--repeats`.
The finite-element meshes are solved with "auto". PyTorch's profiler, if it is installed, counts a
set-up's launches and waits on a GPU.

Building the matrices takes far longer than solving them, so `--cache` keeps them. `--build` only
fills that folder, on all cores.
"""

from __future__ import annotations

import argparse
import importlib.util
import time
import tracemalloc
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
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
MESHES = ("tri_p2", "tet_p1", "tet_p2")
PARTS = ("data", "indices", "indptr")
SMALL = 100_000  # unknowns, at which a set-up is bound by its launches

Problem = tuple[sp.csr_array, np.ndarray, dict[str, Any]]  # with b, and multigrid's options


def matrix(name: str, scale: float, cache: Path | None) -> sp.csr_array:
    """A cached one is mapped, since reading it would take longer than its solves."""
    paths = [cache / f"{name}_at_{scale:g}.{part}.npy" for part in PARTS] if cache else []
    if paths and all(path.exists() for path in paths):
        data, indices, indptr = (np.load(path, mmap_mode="r") for path in paths)
        return sp.csr_array((data, indices, indptr), (len(indptr) - 1,) * 2)
    module = importlib.import_module("meshes") if name in MESHES else suite
    a = (applied.FAMILIES.get(name) or getattr(module, name))(scale, np.random.default_rng(0))
    a.indices, a.indptr = a.indices.astype(np.int32), a.indptr.astype(np.int32)
    for path, part in zip(paths, PARTS, strict=False):
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, getattr(a, part))
    return a


def build(name: str, scale: float, cache: Path) -> None:
    matrix(name, scale, cache)


def problem(name: str, scale: float, cache: Path | None = None) -> Problem:
    a = matrix(name, scale, cache)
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
            arrays = tuple(Device.put(getattr(given.tocsr(), part)) for part in PARTS)
            return cupyx.scipy.sparse.csr_matrix(arrays, given.shape)
        if not isinstance(given, np.ndarray):
            return given
        (array := cupy.empty(given.shape, given.dtype)).set(np.asarray(given, order="C"))
        return array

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


def launches_and_waits(given: Problem, backend: str) -> str:
    """Counts a set-up's kernels, copies and clearings of memory; and its waits for the device."""
    from torch.autograd import DeviceType
    from torch.profiler import ProfilerActivity, profile

    A = SELLMatrix(Device.put(given[0]), backend=backend)
    options = {key: Device.put(value) for key, value in given[2].items()}
    with profile(activities=[ProfilerActivity.CUDA]) as record:
        linalg.multigrid(A, **options)
    launches = sum(event.device_type == DeviceType.CUDA for event in record.events())
    waits = sum("StreamSynchronize" in event.name for event in record.events())
    return f"{launches} launches and copies, and {waits} waits in a set-up"


def timed(backend: str, work: Callable[[], Any]) -> tuple[Any, float]:
    """Returns the result, and the milliseconds until the device is idle."""
    wait = (Host if backend == "cpu" else Device).wait
    wait()
    start, result = time.perf_counter(), work()
    wait()
    return result, 1e3 * (time.perf_counter() - start)


def solved(a: sp.csr_array, b: np.ndarray, result: Any) -> int:
    if not check(a, result.x, b):
        raise SystemExit(f"a solve ended as {result.outcome!r}, short of its tolerance")
    return result.iterations


def ours(given: Problem, backend: str, repeats: int) -> dict[str, float]:
    """With no `repeats`, it only counts the iterations."""
    place, (a, b, options) = Host if backend == "cpu" else Device, given
    there, rhs = place.put(a), place.put(b)
    options = {key: place.put(value) for key, value in options.items()}
    runs = []
    for _ in range(repeats + 1):  # The first warms the process.
        A, convert = timed(backend, partial(SELLMatrix, there, backend=backend))
        M, set_up = timed(backend, partial(linalg.multigrid, A, **options))
        solve = partial(linalg.krylov, A, rhs, M=M, rtol=TOLERANCE, maxiter=500)
        result, by_cg = timed(backend, partial(solve, method="cg"))
        if not repeats:
            return {"iterations": solved(a, b, result)}
        runs.append((convert, set_up, by_cg))
    convert, set_up, by_cg = min(runs[1:], key=sum)

    def least(work: Callable[[], Any]) -> float:
        return min(timed(backend, work)[1] for _ in range(2))

    row = {
        "iterations": solved(a, b, result), "convert ms": convert, "set-up ms": set_up,
        "solve ms": by_cg, "whole ms": convert + set_up + by_cg,
    }  # fmt: skip
    by_gmres = partial(solve, method="gmres", restart=50)
    solved(a, b, by_gmres())
    row["gmres"] = least(by_gmres) / least(partial(solve, method="cg"))
    refreshes = []
    for _ in range(3):
        A.set_values(there.data)  # which also expires what was found out about the old ones
        refreshes.append(timed(backend, M.refresh)[1])
    row["refresh"] = min(refreshes) / set_up
    del M, solve, by_gmres
    make = partial(linalg.multigrid, SELLMatrix(there, backend=backend), **options)
    csr_bytes = a.data.nbytes + a.indices.nbytes + a.indptr.nbytes
    row["kept"], row["peak"] = np.divide(place.memory(make), csr_bytes)
    return row


def automatic(a: sp.csr_array, backend: str, repeats: int) -> str:
    place = Host if backend == "cpu" else Device
    b = a @ np.random.default_rng(0).random(a.shape[0])
    there, rhs = place.put(a), place.put(b)

    def job() -> Any:
        A = SELLMatrix(there, backend=backend)
        return linalg.krylov(A, rhs, method="auto", M="auto", rtol=TOLERANCE)

    result, least = min((timed(backend, job) for _ in range(repeats + 1)), key=lambda run: run[1])
    attempts = (f"{one.iterations} with {one.preconditioner}" for one in result.attempts)
    solved(a, b, result)
    return f"{least:.0f} ms with 'auto'; iterations: {', '.join(attempts)}"


def small_set_ups(backend: str, repeats: int) -> str:
    place, times = Host if backend == "cpu" else Device, []
    for axes in (2, 3):
        there = place.put(suite.grid(suite.side_for(SMALL, axes), axes, box=False))
        matrices = [SELLMatrix(there, backend=backend) for _ in range(repeats + 2)]
        times.append(min(timed(backend, partial(linalg.multigrid, A))[1] for A in matrices))
    return f"set-up for {SMALL:,} unknowns: {times[0]:.1f} ms in 2D, and {times[1]:.1f} ms in 3D"


def pyamg_set_ups(a: sp.csr_matrix, options: dict[str, Any]) -> Iterator[Callable[[], Any]]:
    import pyamg

    if not options:
        yield partial(pyamg.ruge_stuben_solver, a)
        yield partial(pyamg.ruge_stuben_solver, a, CF=("RS", {"second_pass": True}))
    quick = {"smooth": ("jacobi", {"weighting": "local"}), "improve_candidates": None}
    blocks = a.tobsr((options["block_size"],) * 2) if options else a
    for settings in ({}, quick):
        yield partial(pyamg.smoothed_aggregation_solver, blocks, options.get("modes"), **settings)


def time_pyamg(given: Problem, settings: Iterable[int] | None = None) -> dict[int, float]:
    """The least time of each of these set-ups. SciPy's cg is quicker than PyAMG's own."""
    a, b, options = given
    set_ups, times = list(pyamg_set_ups(sp.csr_matrix(a), options)), {}
    for number in range(len(set_ups)) if settings is None else settings:
        start = time.perf_counter()
        M = set_ups[number]().aspreconditioner()
        x, _ = scipy.sparse.linalg.cg(a, b, M=M, rtol=TOLERANCE, maxiter=500)
        elapsed = time.perf_counter() - start
        times[number] = min(times.get(number, np.inf), elapsed if check(a, x, b) else np.inf)
    return times


def best_of_pyamg(given: Problem, tenth: Problem, repeats: int) -> float:
    """A setting that loses threefold at a tenth of the size is not tried at the full one."""
    trial = time_pyamg(tenth)
    close = [number for number, seconds in trial.items() if seconds < 3 * min(trial.values())]
    times = time_pyamg(given, close)
    best = min(times, key=times.__getitem__)
    return min(times[best], *time_pyamg(given, [best] * max(repeats - 1, 1)).values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", default=[*HYPRE_SECONDS, *MESHES], metavar="NAME")
    parser.add_argument("--backend")
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cache", type=Path, help="a folder for the matrices")
    parser.add_argument("--build", action="store_true", help="only fill that folder")
    args, ratios = parser.parse_args(), []
    meshes = [name for name in args.names if name in MESHES]
    names = [name for name in args.names if name not in MESHES]
    if args.build:
        if not args.cache:
            parser.error("--build needs --cache")
        scales = [args.scale] * len(args.names) + [args.scale / 10] * len(names)
        with ProcessPoolExecutor() as pool:
            list(pool.map(partial(build, cache=args.cache), meshes + names + names, scales))
        return
    args.backend = args.backend or sellgpu.backends()[0]  # not before a fork
    peer = "PyAMG" if args.backend == "cpu" else "hypre"
    for name in names:
        given, tenth = (problem(name, args.scale / part, args.cache) for part in (1, 10))
        row = ours(given, args.backend, max(args.repeats, 1))
        row["at a tenth"] = ours(tenth, args.backend, 0)["iterations"]
        if args.backend == "cpu":
            row["PyAMG ms"] = 1e3 * best_of_pyamg(given, tenth, args.repeats)
        else:
            row["hypre ms"] = 1e3 * HYPRE_SECONDS.get(name, np.nan) if args.scale == 1 else np.nan
        row["speed-up"] = row[f"{peer} ms"] / row["whole ms"]
        if not ratios:
            print(" " * 10, *(f"{key:>10}" for key in row))
        cells = (f"{value:10.{2 * (value < 10 and value % 1 > 0)}f}" for value in row.values())
        print(f"{name:10}", *cells, flush=True)
        ratios.append(row["speed-up"])
    if ratios:
        mean = np.exp(np.log(ratios).mean())
        print(f"over {peer}: geometric mean {mean:.2f}, worst {min(ratios):.2f}")
        print("gmres is in solves by cg, refresh in set-ups, and kept and peak in the CSR arrays")
    print(small_set_ups(args.backend, args.repeats), flush=True)
    for name in meshes:
        a = matrix(name, args.scale, args.cache)
        print(f"{name:10}", automatic(a, args.backend, args.repeats), flush=True)
    if args.backend != "cpu" and importlib.util.find_spec("torch"):  # which takes long to start
        for name in names:
            counts = launches_and_waits(problem(name, args.scale, args.cache), args.backend)
            print(f"{name:10}", counts, flush=True)


if __name__ == "__main__":
    main()

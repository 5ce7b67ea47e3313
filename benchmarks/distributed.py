"""Times `sellgpu.mpi` on one node. It starts mpiexec itself.

    python distributed.py [PART ...] [--side 200] [--cores 16]

The matrix has diffusion3d's pattern and random conductances. A solve is a fixed run of `cg`.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

import sellgpu
from sellgpu import SELLMatrix, linalg

ITERATIONS = 200
# The model's network. These two are assumptions.
LATENCY_US, BYTES_PER_US = 3.0, 25e3


def noise(keys: np.ndarray) -> np.ndarray:
    """Returns numbers uniform on (0, 1), which are the same on whichever rank computes them."""
    mixed = keys.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(31)) * np.uint64(0xBF58476D1CE4E5B9)
    return mixed / 2.0**64


def box_rows(side: int, planes: int, rank: int = 0, ranks: int = 1) -> tuple[Any, np.ndarray]:
    """Returns a rank's part of the matrix and of b, on a stack of square planes."""
    n = side * side * planes
    rows = np.arange(rank * n // ranks, (rank + 1) * n // ranks)
    offsets = np.array([-side * side, -side, -1, 0, 1, side, side * side])
    values = np.zeros((len(rows), 7))
    for axis, length in enumerate((side, side, planes)):
        stride = side**axis
        place = rows // stride % length
        for k, link, edge in ((2 - axis, rows - stride, 0), (4 + axis, rows, length - 1)):
            values[:, k] = -(10 ** (-4 * noise(3 * link + axis))) * (place != edge)
    values[:, 3] = (rows < side * side) - values.sum(axis=1)
    kept = values != 0
    indptr = np.concatenate(([0], kept.sum(axis=1).cumsum()))
    a = sp.csr_array((values[kept], (rows[:, None] + offsets)[kept], indptr), (len(rows), n))
    return a, 2 * noise(rows + 3 * n) - 1


def whole_box(side: int) -> tuple[Any, np.ndarray]:
    with ThreadPoolExecutor() as pool:
        rows, parts = zip(
            *pool.map(partial(box_rows, side, side, ranks=side), range(side)), strict=True
        )
    return sp.vstack(rows, "csr"), np.concatenate(parts)


def arrays_of(A: Any) -> tuple[Callable[..., Any], Callable[[], None]]:
    """Returns a function that puts a vector beside the matrix, and one that waits for it."""
    if A.backend == "cpu":
        return np.asarray, lambda: None
    import cupy

    return cupy.asarray, cupy.cuda.runtime.deviceSynchronize


def median_us(works: list[Callable[[], Any]], wait: Callable[[], None], calls: int, rounds: int):
    """They take turns, so that a change in the machine's load reaches all."""
    times = np.empty((rounds + 1, len(works)))
    for round_, k in np.ndindex(times.shape):
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            works[k]()
        wait()
        times[round_, k] = (time.perf_counter() - start) * 1e6 / calls
    return np.median(times[1:], axis=0)


def solve(A: Any, b: Any, iterations: int = ITERATIONS) -> Any:
    x, info = linalg.cg(A, b, rtol=0, maxiter=iterations)
    if info != iterations:
        raise SystemExit("cg stopped early")
    return x


def on_ranks(ranks: int, worker: Callable[..., Any], *arguments: Any) -> Any:
    """Returns the result of `worker` on rank 0. With 0 ranks, it runs in a process without MPI."""
    start = (
        ["mpiexec", "-n", str(ranks), sys.executable, "-m", "mpi4py"] if ranks else [sys.executable]
    )
    command = [*start, __file__, "--worker", json.dumps([worker.__name__, *arguments])]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    output = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout
    return json.loads(output.splitlines()[-1])


def both_on_one_rank(side: int, backend: str) -> list[list[float]]:
    from sellgpu.mpi import DistributedMatrix

    a, b = whole_box(side)
    pair = [kind(a, backend=backend) for kind in (SELLMatrix, DistributedMatrix)]
    beside, wait = arrays_of(pair[0])
    b, out, rounds = beside(b), beside(b.copy()), 41 if side < 100 else 5
    if (solve(pair[0], b) != solve(pair[1], b)).any():
        raise SystemExit("one rank differs from the plain matrix")
    products = median_us([partial(A.matvec, b, out=out) for A in pair], wait, 100, rounds)
    solves = median_us([partial(solve, A, b) for A in pair], wait, 1, rounds) / ITERATIONS
    return [products.tolist(), solves.tolist()]


def one_rank(side: int, cores: int) -> None:
    print(f"{'us, on one rank':32}{'plain':>10}{'MPI':>10}{'ratio':>7}")
    backend = sellgpu.backends()[0]
    for size in (22, side):
        times = on_ranks(1, both_on_one_rank, size, backend)
        for name, (plain, spread) in zip(("product", "cg"), times, strict=True):
            print(
                f"{backend:8}{name:10}{size**3:>14,}{plain:10.1f}{spread:10.1f}"
                f"{spread / plain:7.3f}"
            )


def cg_on_threads(side: int, iterations: int, threads: int) -> list[float]:
    a, b = whole_box(side)
    A, found = SELLMatrix(a, backend="cpu", threads=threads), []
    (us,) = median_us([lambda: found.append(solve(A, b, iterations))], lambda: None, 1, 3)
    return [us / iterations, np.linalg.norm(found[0])]


def cg_on_ranks(side: int, iterations: int) -> list[float] | None:
    from mpi4py.MPI import COMM_WORLD as comm

    from sellgpu.mpi import DistributedMatrix

    a, b = box_rows(side, side, comm.rank, comm.size)
    A, found = DistributedMatrix(a, backend="cpu", threads=1), []
    (us,) = median_us([lambda: found.append(solve(A, b, iterations))], comm.Barrier, 1, 3)
    norm = math.hypot(*comm.allgather(np.linalg.norm(found[0])))
    return None if comm.rank else [us / iterations, norm]


def threads(side: int, cores: int) -> None:
    for size, iterations in ((side, ITERATIONS), (side * 3 // 2, 60)):  # about as much work
        threaded, wanted = on_ranks(0, cg_on_threads, size, iterations, cores)
        spread, found = on_ranks(cores, cg_on_ranks, size, iterations)
        if not math.isclose(found, wanted, rel_tol=1e-3):
            raise SystemExit(f"the norms of x differ: {found} and {wanted}")
        print(
            f"cg on {size**3:,} unknowns, us per iteration: {cores} threads {threaded:.0f}, "
            f"{cores} ranks {spread:.0f}, which is {threaded / spread:.0%} of the speed"
        )


def halo_of(A: Any) -> int:
    return sum(coupling.halo.sources.total for coupling in A._couplings)


def refill(side: int) -> list[tuple[str, float, float, float]] | None:
    from mpi4py.MPI import COMM_WORLD as comm

    from sellgpu.mpi import DistributedMatrix

    rows, _ = box_rows(side, side, comm.rank, comm.size)
    # Each rank assembles the entries in its own columns, so those on its faces are for others.
    first, coo = comm.rank * side**3 // comm.size, rows.tocoo()
    triplets = sp.coo_array((coo.data, (coo.col, coo.row + first)), (side**3, side**3))
    lengths, found = {"local_rows": rows.shape[0]}, []
    for name, a, build in [
        ("own rows", rows, partial(DistributedMatrix, rows)),
        ("assemble", triplets, partial(DistributedMatrix.assemble, triplets, **lengths)),
    ]:
        beside, wait = arrays_of(A := build())
        flat = partial(A.set_values, beside(a.data), order="given")
        works = [build, flat, partial(A.set_values, a)]
        found.append((name, *median_us(works, lambda wait=wait: (wait(), comm.Barrier()), 1, 5)))
    return None if comm.rank else found


def values(side: int, cores: int) -> None:
    print(f"{'set_values, in rebuilds':24}{'rebuild, ms':>12}{'flat':>7}{'matrix':>8}")
    for name, build, flat, matrix in on_ranks(2, refill, side):
        print(f"{name:24}{build / 1e3:12.0f}{flat / build:7.3f}{matrix / build:8.3f}")


def partition(side: int) -> list[list[float]]:
    """Splits a shuffled cube as the root does, which needs no other rank."""
    from sellgpu.mpi import _partition

    order = np.random.default_rng(0).permutation(side**3)
    a = whole_box(side)[0][order][:, order]
    found = []
    for ranks in (8, 64):
        blocks = np.split(np.arange(side**3), _partition.balanced_starts(a.tocoo(), ranks)[1:-1])
        start = time.perf_counter()
        compact = _partition.compact_parts(a.tocoo(), ranks)
        ms = (time.perf_counter() - start) * 1e3
        halos = [
            max(len(np.setdiff1d(a[part].indices, part)) for part in parts)
            for parts in (blocks, compact)
        ]
        cubes = len(halo_rows(round(side / ranks ** (1 / 3)), ranks, "cubes"))
        found.append([ranks, *halos, cubes, ms])
    return found


def splits(side: int, cores: int) -> None:
    print(f"{'ranks':>5}{'blocks':>10}{'compact':>10}{'cubes':>10}{'ms':>8}   (the largest halo)")
    for ranks, blocks, compact, cubes, ms in on_ranks(1, partition, side):
        print(f"{ranks:5}{blocks:10,}{compact:10,}{cubes:10,}{ms:8.0f}")


def construct(side: int, planes: int) -> list[float] | None:
    from mpi4py.MPI import COMM_WORLD as comm

    from sellgpu.mpi import DistributedMatrix

    a, _ = box_rows(side, planes, comm.rank, comm.size)
    build = partial(DistributedMatrix, a, backend="cpu", threads=1)
    (us,) = median_us([build], comm.Barrier, 1, 3)
    tracemalloc.start()
    A = build()
    peak = tracemalloc.get_traced_memory()[1]
    ghosts = halo_of(A)
    most = np.max(comm.allgather([us / 1e3, peak / 1e6, A.nbytes / 1e6, ghosts]), axis=0)
    return None if comm.rank else most.tolist()


def setup(side: int, cores: int) -> None:
    print(
        f"{'ranks':>5}{'unknowns':>12}{'each':>11}{'ms':>7}{'peak MB':>9}{'held MB':>9}{'halo':>8}"
    )
    share = max(1, side // cores)
    same_share = [(ranks, share * ranks) for ranks in sorted({1, min(4, cores), cores})]
    for ranks, planes in (*same_share, (min(4, cores // 2), share * cores)):
        ms, peak, held, ghosts = on_ranks(ranks, construct, side, planes)
        n = side * side * planes
        print(f"{ranks:5}{n:12,}{n // ranks:11,}{ms:7.0f}{peak:9.1f}{held:9.1f}{ghosts:8,.0f}")


def halo_rows(side: int, gpus: int, shape: str) -> np.ndarray:
    """Counts the rows on the busiest rank's faces, when each has side**3 of a cube's unknowns."""
    rows = np.arange(side**3)
    if shape == "slabs":
        face = min(round((side * gpus ** (1 / 3)) ** 2), len(rows))
        return np.concatenate((rows[:face], rows[-face:]))
    ends = (0,) if gpus <= 8 else (0, side - 1)
    return np.concatenate(
        [rows.reshape((side,) * 3).take(e, axis).ravel() for axis in range(3) for e in ends]
    )


def own_neighbour(own: SELLMatrix, faces: np.ndarray) -> Any:
    """Returns `own` as a rank that sends the rows `faces` to itself, and its sums through MPI."""
    from mpi4py.MPI import COMM_SELF

    from sellgpu.mpi import DistributedMatrix, _halo, _layout, _local, _ranks

    ranks = _ranks.MpiRanks(COMM_SELF)
    layouts = (_layout.Layout.even(ranks, own.shape[0]),) * 2
    ranks.size = 2  # so that sums take the way through MPI
    border, places = np.unique(faces, return_inverse=True)
    weights = np.full(len(faces), 1e-3), (places, np.arange(len(faces)))
    itself = _halo.Neighbours.of(np.array([len(faces)]))
    coupling = _local.Coupling(
        _halo.Halo(ranks.comm, itself, itself),
        _local.Side.of(own, faces),
        _local.Side.of(own, border, SELLMatrix(sp.coo_array(weights))),
    )
    rows = _local.LocalOperator(own, [coupling], ranks.new_collective())
    return DistributedMatrix.__new__(DistributedMatrix)._join(rows, layouts, own.options)


def looped_back(side: int, cases: list[tuple[int, str]]) -> list[dict[str, Any]]:
    """A rank that is its own neighbour does all of a rank's work, with the GPU to itself.

    Returns the times for each way that halos can take.
    """
    from sellgpu.mpi import _device_buffers

    a, b = whole_box(side)
    beside, wait = arrays_of(own := SELLMatrix(a))
    b, out, ways = beside(b), beside(b.copy()), []
    (product,) = median_us([partial(own.matvec, b, out=out)], wait, 20, 3)
    halos = [halo_rows(side, gpus, shape) for gpus, shape in cases]
    variants = [("auto", "", nullcontext())]
    if own.backend != "cpu" and _device_buffers.ask_library().takes_device_buffers:
        import cupy

        # A library's own copies may wait for all work on the default stream.
        stream = cupy.cuda.Stream(non_blocking=True)
        variants += [("auto", ", on a non-blocking stream", stream), ("host", "", nullcontext())]
    for setting, label, stream in variants:
        os.environ[_device_buffers.VARIABLE] = setting
        _device_buffers.ask_library.cache_clear()
        matrices = [own, *(own_neighbour(own, faces) for faces in halos)]
        with stream:
            alone, *loops = median_us([partial(solve, A, b) for A in matrices], wait, 1, 3)
        about = {"backend": own.backend, "halos": f"{_device_buffers.ask_library()}{label}"}
        loops = [(len(faces), us / ITERATIONS) for faces, us in zip(halos, loops, strict=True)]
        ways.append(about | {"product": product, "alone": alone / ITERATIONS, "loops": loops})
    return ways


def model(side: int, cores: int) -> None:
    cases = [(8, "cubes"), (1024, "cubes"), (8, "slabs")]
    for found in on_ranks(1, looped_back, side, cases):
        print_model(side, cases, found)


def print_model(side: int, cases: list[tuple[int, str]], found: dict[str, Any]) -> None:
    print(f"halos {found['halos']}")
    alone, product = found["alone"], found["product"]
    print(f"{found['backend']}, {side**3:,} rows: iteration {alone:.0f} us, product {product:.0f}")
    print(
        f"{'GPUs':>5}{'':7}{'halo':>11}{'measured':>10}{'/ plain':>8}"
        f"{'network':>9}{'model':>7}{'efficiency':>11}"
    )
    for (gpus, shape), (halo, loop) in zip(cases, found["loops"], strict=True):
        exposed = max(0, LATENCY_US + 8 * halo / BYTES_PER_US - product)
        network = exposed + 2 * LATENCY_US * math.log2(gpus)
        total = loop + network
        print(
            f"{gpus:5}{shape:>7}{halo:11,}{loop:10.0f}{loop / alone:8.2f}{network:9.0f}{total:7.0f}"
            f"{alone / total:11.0%}"
        )


def main() -> None:
    parts = {part.__name__: part for part in (one_rank, setup, values, splits, threads, model)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--side", type=int, default=200, help="of the cube of unknowns")
    parser.add_argument("--cores", type=int, default=len(os.sched_getaffinity(0)), help="2 or more")
    parser.add_argument("--worker", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        if (result := globals()[args.worker[0]](*args.worker[1:])) is not None:
            print(json.dumps(result))
        return
    if unknown := set(args.parts) - set(parts):
        parser.error(f"unknown parts {sorted(unknown)}; choose from {', '.join(parts)}")
    for name in args.parts or parts:
        parts[name](args.side, args.cores)


if __name__ == "__main__":
    main()

"""Times compiled products, and a solve with its gradients, beside JAX's own sparse matrices.

    python with_jax.py --matrices FOLDER [--scale S] [NAME ...]

It runs on a GPU if JAX sees one, and else on the CPU, in double precision. The peers are `BCOO` and
`BCSR` with sorted 32-bit indices, each with and without JAX's cuSPARSE lowering; the fastest
counts. Times are wall-clock, under `jax.jit`. Every result is checked before it is timed.
"""

from __future__ import annotations

import argparse
import itertools
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import jax
import numpy as np
import scipy.sparse as sp
from applied import APPLIED
from contest import check, processor
from jax.experimental import sparse
from loading import MESHES, load

import sellgpu

CANONICAL = {"indices_sorted": True, "unique_indices": True}
RTOL = 1e-8
CHANGE = 0.02  # by which the matrix is rescaled from solve to solve, as in an optimisation


def on_gpu() -> bool:
    return jax.default_backend() == "gpu"


def convert(a: sp.csr_array) -> sellgpu.SELLMatrix:
    return sellgpu.SELLMatrix(a, backend=None if on_gpu() else "cpu")


def wall_us(step: Callable[[], Any], seconds: float = 0.05, rounds: int = 3) -> float:
    """The least mean over rounds of calls, each of which ends with a wait for the last result."""

    def mean(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            result = step()
        jax.block_until_ready(result)
        return (time.perf_counter() - start) / calls

    mean(1)
    calls = max(1, int(seconds / mean(1)))
    return 1e6 * min(mean(calls) for _ in range(rounds))


def peer_matrix(kind: str, a: sp.csr_array) -> Any:
    indices = (a.indices, a.indptr) if kind == "BCSR" else (np.stack(a.tocoo().coords, 1),)
    arrays = jax.device_put((a.data, *(array.astype(np.int32) for array in indices)))
    return getattr(sparse, kind)(arrays, shape=a.shape, **CANONICAL)


def lowerings() -> Iterator[None]:
    """Sets each of JAX's ways to compile a sparse product in turn."""
    for with_cusparse in (False, True) if on_gpu() else (False,):
        jax.config.update("jax_bcoo_cusparse_lowering", with_cusparse)
        jax.clear_caches()
        yield


def product_times(a: sp.csr_array, rounds: int = 3) -> tuple[float, float, float]:
    """Returns the times of BCOO, BCSR and sellgpu."""
    x = np.random.default_rng(0).standard_normal(a.shape[1]).astype(a.dtype)
    exact, bound = a @ x, 2 * (np.diff(a.indptr) + 2) * np.finfo(float).eps * (abs(a) @ abs(x))
    x = jax.device_put(x)

    def timed(name: str, function: Callable[..., Any], *arguments: Any) -> float:
        step = partial(jax.jit(function), *arguments)
        check(name, np.asarray(step()), exact, bound)
        return wall_us(step, rounds=rounds)

    def of_peer(kind: str) -> float:
        matrix = peer_matrix(kind, a)
        return min(timed(kind, lambda S, x: S @ x, matrix, x) for _ in lowerings())

    A = convert(a)
    return of_peer("BCOO"), of_peer("BCSR"), timed("sellgpu", lambda x: A @ x, x)


def solve_times(a: sp.csr_array) -> None:
    """Each call has new values, and returns x and the gradients of `g @ x` to b and the values."""
    rng, (rows, columns) = np.random.default_rng(0), a.tocoo().coords
    b, g = jax.device_put(tuple(rng.standard_normal((2, a.shape[0]))))
    scales = 1 + CHANGE * np.sin(np.outer([0, 1, 2, 3], a.diagonal() / a.diagonal().mean()))
    values = [jax.device_put(a.data * scale[rows] * scale[columns]) for scale in scales]

    def timed(name: str, solve: Callable[..., Any], pattern: Any) -> tuple[float, float]:
        """Returns the seconds of a later call, and of the first, which compiles and sets up."""

        @jax.jit
        def step(values: jax.Array, b: jax.Array, g: jax.Array, pattern: Any) -> Any:
            x, backward = jax.vjp(partial(solve, pattern), b, values)
            return x, *backward(g)

        start = time.perf_counter()
        found = jax.block_until_ready(step(values[0], b, g, pattern))
        first = time.perf_counter() - start
        x, y, to_values = map(np.asarray, found)
        matrix = sp.csr_array((np.asarray(values[0]), a.indices, a.indptr), a.shape)
        for residual, side in ((matrix @ x - b, b), (matrix.T @ y - g, g)):
            check(
                name, np.linalg.norm(residual)[None], np.zeros(1), 2 * RTOL * np.linalg.norm(side)
            )
        check(name, to_values, -y[rows] * x[columns], 1e-12 * abs(to_values))
        later = itertools.cycle(values[1:])
        return wall_us(lambda: step(next(later), b, g, pattern), 0.2) / 1e6, first

    def by_jax(peer: Any, b: jax.Array, values: jax.Array) -> jax.Array:
        like, diagonal = peer
        _, *indices = jax.tree.leaves(like)
        S, inverse = (
            type(like)((values, *indices), shape=a.shape, **CANONICAL),
            1 / values[diagonal],
        )
        return jax.scipy.sparse.linalg.cg(S, b, tol=RTOL, M=lambda r: inverse * r)[0]

    def by_sellgpu(_: None, b: jax.Array, values: jax.Array) -> jax.Array:
        return sellgpu.jax.solve(A, b, values, method="cg", M="multigrid", rtol=RTOL)

    start = time.perf_counter()
    A = convert(a)
    conversion = time.perf_counter() - start
    ours, first = timed("sellgpu", by_sellgpu, None)
    print(f"a solve with its gradients, tet_p1, {a.shape[0]:,} unknowns")
    print(f"  sellgpu:    {1e3 * ours:9.1f} ms; the first call {conversion + first:.2f} s")
    diagonal = jax.device_put(np.flatnonzero(rows == columns).astype(np.int32))
    for kind in ("BCSR", "BCOO"):
        peer = peer_matrix(kind, a), diagonal
        theirs, first = min(timed(kind, by_jax, peer) for _ in lowerings())
        print(
            f"  cg on {kind}: {1e3 * theirs:9.1f} ms; the first call {first:.2f} s; "
            f"speed-up {theirs / ours:.2f}x"
        )


def main() -> None:
    # JAX would otherwise leave sellgpu a quarter of the GPU's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax.config.update("jax_enable_x64", True)
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", default=[*MESHES, *APPLIED])
    parser.add_argument("--matrices", type=Path, help="the folder of real matrices, as .npz files")
    parser.add_argument("--scale", type=float, default=1.0 if on_gpu() else 0.02)
    args = parser.parse_args()
    machine = jax.devices()[0].device_kind if on_gpu() else processor()
    print(f"{machine}; JAX {jax.__version__}, scale {args.scale}")

    print(f"{'a product, in us':16}      BCOO      BCSR   sellgpu  speed-up")
    ratios = []
    for name, a in load(args.names, args.scale, folder=args.matrices):
        times = product_times(a.sorted_indices())
        ratios.append(min(times[:2]) / times[2])
        print(f"{name:16}" + "".join(f"{us:10.0f}" for us in times) + f"{ratios[-1]:10.2f}")
    print(f"geometric mean {geometric_mean(ratios):.2f}x, worst {min(ratios):.2f}x")

    line = sp.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(1000, 1000), format="csr")
    print("1,000 rows: BCOO {:.1f}, BCSR {:.1f}, sellgpu {:.1f} us".format(*product_times(line, 9)))

    for _, a in load(["tet_p1"], args.scale):
        solve_times(a)


if __name__ == "__main__":
    main()

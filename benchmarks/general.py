"""Times the automatic choice, `ilu` and many right-hand sides beside their peers, in one run.

    python general.py [PART ...] [--matrices FOLDER] [--backend NAME] [--scale FRACTION]

Each system has `b = A @ x` for a random x, and is solved to a true relative residual of 1e-8 in at
most 3,000 iterations. A time is that of the whole job from a converted matrix, with every set-up:
the least of a few rounds, in a warm process. On a CPU the peer is SciPy, and on a GPU `cupyx`.
"""

from __future__ import annotations

import argparse
import importlib
import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import applied
import numpy as np
import scipy.sparse as sp
import suite

from sellgpu import SELLMatrix, linalg
from sellgpu.linalg._preconditioners.factorisation import pattern

RTOL, MAXITER = 1e-8, 3000
krylov = partial(linalg.krylov, rtol=RTOL, maxiter=MAXITER)


class System:
    """A matrix on the host and converted, with right-hand sides where the back end wants them."""

    def __init__(self, a: sp.csr_array, args: argparse.Namespace, columns: tuple = ()) -> None:
        self.a, self.A, self._rounds = a, SELLMatrix(a, backend=args.backend), args.rounds
        self.xp = np if self.A.backend == "cpu" else importlib.import_module("cupy")
        self.host_b = a @ np.random.default_rng(0).standard_normal((a.shape[1], *columns))
        self.b = self.xp.asarray(self.host_b)

    def measure(self, work: Callable[[], Any]) -> tuple[float, Any]:
        """Returns the least milliseconds of a few rounds, and what `work` gave."""
        times = []
        while len(times) < self._rounds and (len(times) < 2 or sum(times) < 5):
            self._wait()
            start = time.perf_counter()
            result = work()
            self._wait()
            times.append(time.perf_counter() - start)
        return 1e3 * min(times), result

    def time(self, solve: Callable[[], Any]) -> tuple[float, Any]:
        """As `measure`, but the time is infinite if x is no solution."""
        ms, result = self.measure(solve)
        x = getattr(result, "x", result)
        r = self.host_b - self.a @ (x if isinstance(x, np.ndarray) else x.get())
        is_solved = np.linalg.norm(r, axis=0) <= 1.1 * RTOL * np.linalg.norm(self.host_b, axis=0)
        return ms if is_solved.all() else math.inf, result

    def _wait(self) -> None:
        if self.xp is not np:
            self.xp.cuda.runtime.deviceSynchronize()


def path_of(result: linalg.KrylovResult) -> str:
    return ", ".join(f"{a.method} + {a.preconditioner} ({a.iterations})" for a in result.attempts)


def choice(args: argparse.Namespace) -> None:
    """The hand may also know the block size and the nodes of an elastic body, as `auto` cannot."""
    print("ms for cg with each preconditioner, and for auto in times of the best")
    names = ("reservoir", "heat", "mesh", "solid", "topology")
    families = {"poisson2d": suite.poisson2d} | {name: applied.FAMILIES[name] for name in names}
    for name, family in families.items():
        system = System(family(args.scale, np.random.default_rng(0)), args)
        makers = {f.__name__: f for f in (linalg.jacobi, linalg.ilu, linalg.multigrid)}
        if name in ("solid", "topology"):
            side = round((system.a.shape[0] / 3) ** (1 / 3))
            modes = linalg.rigid_body_modes(np.indices((side,) * 3).reshape(3, -1).T * 1.0)
            makers["blocks"] = partial(linalg.multigrid, block_size=3)
            makers["modes"] = partial(
                linalg.multigrid, block_size=3, modes=system.xp.asarray(modes)
            )
        solve = partial(krylov, system.A, system.b)
        by_hand = {
            label: system.time(lambda: solve(method="cg", M=make(system.A)))[0]  # noqa: B023
            for label, make in makers.items()
        }
        auto, found = system.time(partial(solve, method="auto", M="auto"))
        times = ", ".join(f"{label} {ms:.0f}" for label, ms in by_hand.items())
        print(f"{name:10}{times}; auto {auto:.0f}: {auto / min(by_hand.values()):.2f}")
        print(f"{'':10}{path_of(found)}")


def swirl(side: int, peclet: float = 2.0) -> sp.csr_array:
    """Upwind differences on a cube, for a flow that turns about one axis and rises along it."""
    x, y, _ = 2 * (np.indices((side,) * 3).reshape(3, -1) + 0.5) / side - 1
    flow = peclet * np.array([2 * y * (1 - x * x), -2 * x * (1 - y * y), 0 * x + 0.5])
    line = partial(sp.diags_array, shape=(side, side))
    a = sp.csr_array((side**3,) * 2)
    for axis, speed in enumerate(flow):
        for offset, toward in ((-1, speed), (1, -speed)):
            difference = line([1.0, -1.0], offsets=[0, offset])
            before, after = sp.eye_array(side**axis), sp.eye_array(side ** (2 - axis))
            a += sp.diags_array(1 + toward.clip(0)) @ sp.kron(before, sp.kron(difference, after))
    a.eliminate_zeros()
    return a.sorted_indices()


def convection(args: argparse.Namespace) -> None:
    """The peer has no preconditioner, or Jacobi's. The part `spilu` gives it its own ILU."""
    system = System(swirl(suite.side_for(4e6 * args.scale, 3)), args)
    sparse = sp if system.xp is np else importlib.import_module("cupyx.scipy.sparse")
    theirs = importlib.import_module(f"{sparse.__name__}.linalg")
    a, b = sparse.csr_matrix(system.a), system.b

    def peer(method: str, with_jacobi: bool, **options: Any) -> Any:
        M = sparse.diags(1 / a.diagonal()).tocsr() if with_jacobi else None
        return getattr(theirs, method)(a, b, M=M, rtol=RTOL, maxiter=MAXITER, **options)[0]

    print(f"{system.a.shape[0]:,} unknowns, ms")
    ours, peers = [], []
    for method, options in [
        ("bicgstab", {}),
        ("gmres", {"restart": 10}),
        ("gmres", {"restart": 30}),
    ]:
        ms, found = system.time(partial(krylov, system.A, b, method=method, M="ilu", **options))
        plain, scaled = (system.time(partial(peer, method, M, **options))[0] for M in (False, True))
        print(
            f"{method} {options or ''}: with ilu {ms:.0f}, in {found.iterations} iterations;",
            end="",
        )
        print(f" {sparse.__name__} {plain:.0f}, and with jacobi {scaled:.0f}")
        ours, peers = [*ours, ms], [*peers, plain, scaled]
    print(f"speed-up of the best over the best: {min(peers) / min(ours):.2f}")


def spilu(args: argparse.Namespace) -> None:
    """`ilu` beside `cupyx`'s `spilu(fill_factor=1)`, which is cuSPARSE's ILU(0) on the GPU."""
    system = System(swirl(suite.side_for(4e6 * args.scale, 3)), args)
    if system.xp is np:
        print("spilu needs a GPU: SciPy's is not ILU(0)")
        return
    import cupyx.scipy.sparse
    import cupyx.scipy.sparse.linalg as theirs

    a, b = system.a, system.b
    a.indices, a.indptr = sp.safely_cast_index_arrays(a, np.int32)  # as that ILU(0) requires
    a = cupyx.scipy.sparse.csr_matrix(a)

    def their_ilu() -> Any:
        return theirs.LinearOperator(a.shape, theirs.spilu(a, fill_factor=1).solve, dtype=a.dtype)

    def job(make: Callable[[], Any], bicgstab: Callable[..., Any]) -> Any:
        return bicgstab(b, M=make(), rtol=RTOL, maxiter=MAXITER)[0]

    print(f"{a.shape[0]:,} unknowns")
    print(f"{'ms':10}{'set-up':>9}{'M @ b':>9}{'whole job by bicgstab':>23}")
    for name, make, bicgstab in [
        ("sellgpu", partial(linalg.ilu, system.A), partial(linalg.bicgstab, system.A)),
        ("cupyx", their_ilu, partial(theirs.bicgstab, a)),
    ]:
        set_up, M = system.measure(make)
        once, _ = system.measure(partial(M.matvec, b))
        print(f"{name:10}{set_up:9.0f}{once:9.2f}", end="", flush=True)
        print(f"{system.time(partial(job, make, bicgstab))[0]:23.0f}")


def columns(args: argparse.Namespace) -> None:
    print(f"{'ms for cg':22}{'8 solves':>9}{'at once':>9}{'speed-up':>9}")
    for name in ("mesh", "topology"):
        system = System(applied.FAMILIES[name](args.scale, np.random.default_rng(0)), args, (8,))
        apart = system.b.T.copy()
        for M in (None, linalg.jacobi(system.A)):
            solve = partial(krylov, system.A, method="cg", M=M)
            slow, _ = system.time(lambda: system.xp.stack([solve(b).x for b in apart], 1))  # noqa: B023
            fast, _ = system.time(partial(solve, system.b))
            print(
                f"{name:10}{'with jacobi' if M else '':12}{slow:9.0f}{fast:9.0f}{slow / fast:9.2f}"
            )


def folding(args: argparse.Namespace) -> None:
    print("iterations of bicgstab with no M, and with ilu on 2 colours, on 16 and on all levels")
    systems = {"swirl": swirl(50)}
    for name in ("wang4", "sherman3") if args.matrices else ():
        systems[name] = sp.csr_array(sp.load_npz(args.matrices / f"{name}.npz"))
    for name, a in systems.items():
        system = System(a, args)
        results = [krylov(system.A, system.b, method="bicgstab")]
        for colours in (2, 16, 0):
            with mock.patch.multiple(pattern, FEWEST_COLOURS=colours, MOST_COLOURS=colours):
                results.append(krylov(system.A, system.b, method="bicgstab", M="ilu"))
        print(name, *(r.iterations if r.outcome == "converged" else r.outcome for r in results))


def main() -> None:
    parts = {part.__name__: part for part in (choice, convection, spilu, columns, folding)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--matrices", type=Path, help="the folder of real matrices, as .npz files")
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--scale", type=float, default=1.0, help="of the generated matrices")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if unknown := set(args.parts) - set(parts):
        parser.error(f"unknown parts {sorted(unknown)}; choose from {', '.join(parts)}")
    for name in args.parts or parts:
        parts[name](args)


if __name__ == "__main__":
    main()

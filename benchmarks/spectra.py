"""Times eigsh, lobpcg, svds and expm_multiply beside SciPy's on a CPU, or CuPy's on a GPU.

    python spectra.py {cpu,cuda,cupy} [--scale S] [--matrices FOLDER] [PART ...]

Both get the same CSR matrix, tolerance and starts, so sellgpu's times include its conversion. A
time is the median over five starts, and the two take turns. On a GPU a first call of each is not
timed. The folder holds `Maragal_6.npz` and `email-Enron.npz`.
"""

from __future__ import annotations

import argparse
import runpy
import time
import tracemalloc
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg
from loading import cached

from sellgpu import SELLMatrix, linalg

TOLERANCE = 1e-8
BLOCK, ITERATIONS = 8, 20  # of lobpcg
TIME = 2.0  # of the spins' evolution
PCA = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "principal_components.py"))


class Bench:
    def __init__(
        self,
        backend: str,
        scale: float,
        starts: int,
        clock: Callable[[], float],
        folder: Path | None,
    ) -> None:
        self.folder = folder
        self.backend, self.scale, self.starts, self.clock = backend, scale, starts, clock
        self.on_gpu = backend != "cpu"
        self.xp: Any = np
        self.peer, self.csr = scipy.sparse.linalg, sp.csr_array
        if self.on_gpu:
            import cupy
            import cupyx.scipy.sparse.linalg

            self.xp, self.peer = cupy, cupyx.scipy.sparse.linalg
            self.csr = cupyx.scipy.sparse.csr_matrix

    def generated(self, name: str) -> sp.csr_array:
        return sp.csr_array(sp.load_npz(cached(name, None, self.scale, 0)))

    def matrix(self, name: str) -> Any:
        return self.csr(self.generated(name))

    def real(self, name: str) -> sp.csr_array | None:
        if self.folder is None:
            print(f"{name} needs --matrices")
            return None
        return sp.csr_array(sp.load_npz(self.folder / f"{name}.npz"))

    def ours(self, a: Any) -> SELLMatrix:
        return SELLMatrix(a, backend=self.backend)

    def random(self, seed: int, *shape: int) -> Any:
        return self.xp.asarray(np.random.default_rng(seed).standard_normal(shape))

    def now(self) -> float:
        if self.on_gpu:
            self.xp.cuda.runtime.deviceSynchronize()
        return self.clock()

    def race(self, shape: tuple[int, ...], *works: Callable[[Any], Any]) -> tuple[list, list]:
        """Returns the median seconds of each work on starts of that shape, and its last result."""
        times: list[list[float]] = [[] for _ in works]
        for seed in range(self.starts + self.on_gpu):
            results = []
            for work, mine in zip(works, times, strict=True):
                start = self.random(seed, *shape)  # anew, since SciPy's lobpcg overwrites it
                time.sleep(0.2)  # BLAS's threads spin for a while
                before = self.now()
                results.append(work(start))
                mine.append(self.now() - before)
        return [median(mine[-self.starts :]) for mine in times], results

    def residual(self, a: Any, values: Any, right: Any, left: Any = None) -> float:
        rest = a @ right - (right if left is None else left) * values
        return float(self.xp.linalg.norm(rest, axis=0).max())


def report(what: str, times: list[float], remark: str) -> None:
    peer, ours = times
    print(f"{what:34}{peer * 1e3:10.1f}{ours * 1e3:10.1f}{peer / ours:9.2f}   {remark}", flush=True)


def eigsh(bench: Bench) -> None:
    a = bench.matrix("spins")
    # CuPy's tolerance is absolute, so there ours is divided by the largest eigenvalue's size.
    size = abs(float(linalg.eigsh(a, 1, which="SA", tol=1e-3)[0][0])) if bench.on_gpu else 1
    for k in (1, 6):
        times, results = bench.race(
            (a.shape[0],),
            lambda v0, k=k: bench.peer.eigsh(a, k, which="SA", v0=v0, tol=TOLERANCE),
            lambda v0, k=k: linalg.eigsh(bench.ours(a), k, which="SA", v0=v0, tol=TOLERANCE / size),
        )
        residuals = ", ".join(f"{bench.residual(a, *result):.0e}" for result in results)
        sums = ", ".join(f"{float(values.sum()):.6f}" for values, _ in results)
        report(f"eigsh, spins {a.shape[0]:,}, k={k}", times, f"residuals {residuals}; sums {sums}")


def lobpcg(bench: Bench) -> None:
    a = bench.matrix("heat")
    options = {"tol": 1e-30, "maxiter": ITERATIONS - 1, "largest": False}  # both make one more
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        times, results = bench.race(
            (a.shape[0], BLOCK),
            lambda X: bench.peer.lobpcg(a, X, **options),
            lambda X: linalg.lobpcg(bench.ours(a), X, **options),
        )
    sums = ", ".join(f"{float(values.sum()):.6f}" for values, _ in results)
    report(f"lobpcg, heat {a.shape[0]:,}, each", [t / ITERATIONS for t in times], f"sums {sums}")


def ratings(bench: Bench) -> Any:
    """A quarter of the columns of a power-law graph, as of users and what they have rated."""
    graph = abs(bench.generated("powerlaw"))
    return bench.csr(graph[:, : graph.shape[1] // 4])


def svds(bench: Bench) -> None:
    """SciPy's and ours square `tol`. CuPy's takes no start, and an absolute `tol` for `A.H @ A`."""
    a, tol = ratings(bench), TOLERANCE**0.5
    least = float(linalg.svds(a, 10, tol=0.1, return_singular_vectors=False).min())

    def peer(v0: Any) -> Any:
        options = {"tol": TOLERANCE * least**2} if bench.on_gpu else {"tol": tol, "v0": v0}
        return bench.peer.svds(a, 10, **options)

    times, results = bench.race(
        (a.shape[1],), peer, lambda v0: linalg.svds(bench.ours(a), 10, tol=tol, v0=v0)
    )
    residuals = ", ".join(f"{bench.residual(a.T, s, u, vh.T):.0e}" for u, s, vh in results)
    report(f"svds, {a.shape[0]:,} x {a.shape[1]:,}", times, f"residuals {residuals}")


def components(bench: Bench) -> None:
    """Many vectors, to full precision. SciPy's `lobpcg` does not reach that, and is left out."""
    counts = PCA["simulated_counts"](round(320_000 * bench.scale), 5_000, kinds=30).log1p()
    for name, a in (("Maragal_6", bench.real("Maragal_6")), ("centred counts", counts)):
        for k in (50, 100) if a is not None else ():
            _race_for_components(bench, name, bench.csr(a), k, is_centred=a is counts)


def _race_for_components(bench: Bench, name: str, a: Any, k: int, is_centred: bool) -> None:
    def operator() -> Any:
        if not is_centred:
            return a
        transpose, means = a.T, a.T @ bench.xp.full(a.shape[0], 1 / a.shape[0])

        def forth(x: Any) -> Any:
            return a @ x - means @ x

        def back(y: Any) -> Any:
            return transpose @ y - bench.xp.multiply.outer(means, y.sum(axis=0))

        return bench.peer.LinearOperator(
            a.shape, forth, rmatvec=back, matmat=forth, rmatmat=back, dtype=a.dtype
        )

    def peer(solver: str, _: Any) -> Any:
        options = {} if bench.on_gpu else {"solver": solver, "rng": 0}
        return bench.peer.svds(operator(), k, **options)

    def ours(v0: Any) -> Any:
        A = bench.ours(a)
        return linalg.svds(PCA["centred"](A) if is_centred else A, k, v0=v0)

    solvers = ["cupyx"] if bench.on_gpu else ["arpack", "propack"]
    times, results = bench.race((min(a.shape),), *(partial(peer, s) for s in solvers), ours)
    best = int(np.argmin(times[:-1]))
    residuals = ", ".join(
        f"{bench.residual(operator().T, s, u, vh.T):.0e}"
        for u, s, vh in (results[best], results[-1])
    )
    remark = f"{solvers[best]}; residuals {residuals}; {a.shape[0]:,} x {a.shape[1]:,}"
    report(f"svds, {name}, k={k}", [times[best], times[-1]], remark)


def heat_kernel(bench: Bench) -> None:
    """CuPy has no `expm_multiply`, so on a GPU too the peer is SciPy's, on the host."""
    if (graph := bench.real("email-Enron")) is None:
        return
    a = -sp.csr_array(sp.csgraph.laplacian(graph))
    given, to_host = bench.csr(a), getattr(bench.xp, "asnumpy", np.asarray)
    times, (wanted, found) = bench.race(
        (a.shape[0],),
        lambda b: scipy.sparse.linalg.expm_multiply(a, to_host(b)),
        lambda b: linalg.expm_multiply(bench.ours(given), b),
    )
    apart = np.linalg.norm(to_host(found) - wanted) / np.linalg.norm(wanted)
    report("expm_multiply, email-Enron", times, f"{apart:.0e} apart; the peer is SciPy")


def expm_multiply(bench: Bench) -> None:
    a = bench.matrix("spins")
    n, H, products = a.shape[0], bench.ours(a), 0
    if not bench.on_gpu:  # CuPy has none
        times, results = bench.race(
            (n,),
            lambda b: bench.peer.expm_multiply(-1j * TIME * a, b),
            lambda b: linalg.expm_multiply(-1j * TIME * bench.ours(a), b),
        )
        apart = np.linalg.norm(results[0] - results[1]) / np.linalg.norm(results[0])
        report(f"expm_multiply, spins {n:,}", times, f"{apart:.0e} apart")

    class Counted:
        shape, dtype = H.shape, np.dtype(complex)

        def matvec(self, x: Any) -> Any:
            nonlocal products
            products += 1
            return -1j * TIME * (H @ x)

    linalg.expm_multiply(Counted(), bench.random(0, n))
    x, out = (bench.random(0, n).astype(complex) for _ in range(2))
    (whole, alone), _ = bench.race(
        (n,),
        lambda b: linalg.expm_multiply(-1j * TIME * H, b),
        lambda b: [H.matvec(x, out=out) for _ in range(products)],
    )
    print(
        f"expm_multiply: {products} products take {alone / whole:.0%} of its {whole * 1e3:.1f} ms"
    )


def memory(bench: Bench) -> None:
    """The peak beside the matrix and the input, in vectors, with the result."""
    A = bench.ours(bench.matrix("spins"))
    v0, X = bench.random(0, A.shape[0]), bench.random(0, A.shape[0], BLOCK)
    works = {
        "eigsh, k=6": lambda: linalg.eigsh(A, 6, which="SA", v0=v0, tol=1e-4),
        f"lobpcg, k={BLOCK}": lambda: linalg.lobpcg(A, X, tol=1.0, largest=False),
        "svds, k=6": lambda: linalg.svds(A, 6, v0=v0, tol=1e-2),
        "expm_multiply": lambda: linalg.expm_multiply(A, v0),
    }
    A.H  # noqa: B018
    for name, work in works.items():
        if bench.on_gpu:
            from parts import PeakMemory

            with PeakMemory() as used:
                work()
            peak = used.peak
        else:
            tracemalloc.start()
            work()
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        print(f"{name}: a peak of {peak / v0.nbytes:.1f} vectors")


def main() -> None:
    every = eigsh, lobpcg, svds, components, expm_multiply, heat_kernel, memory
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("backend", choices=["cpu", "cuda", "cupy"])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--scale", type=float, help="a power of two; 1 on a GPU, 1/4 on a CPU")
    parser.add_argument("--matrices", type=Path, metavar="FOLDER")
    parser.add_argument("--starts", type=int, default=5)
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    args = parser.parse_intermixed_args()
    if unknown := set(args.parts) - set(parts):
        parser.error(f"unknown parts {sorted(unknown)}; choose from {', '.join(parts)}")
    scale = args.scale or (1 / 4 if args.backend == "cpu" else 1.0)
    clock = time.process_time if args.cpu_time else time.perf_counter
    bench = Bench(args.backend, scale, args.starts, clock, args.matrices)
    peer = "cupyx" if bench.on_gpu else "SciPy"
    print(f"{'ms':34}{peer:>10}{'sellgpu':>10}{'speed-up':>9}")
    for name in args.parts or parts:
        parts[name](bench)


if __name__ == "__main__":
    main()

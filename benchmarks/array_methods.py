"""Times block operators, low-rank sums and a sparse array's methods, beside SciPy or cupyx.

    python array_methods.py [--side POINTS]

It runs on the default back end, and the peer's matrices are in the same memory. Every result is
checked before it is timed. A call that returns a matrix counts our conversion of it.
"""

from __future__ import annotations

import argparse
import importlib
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from suite import grid

from sellgpu import SELLMatrix, block_array, linalg


def milliseconds(call: Callable[[], object], wait: Callable[[], object]) -> float:
    """Returns the best time of one call, from batches that take about 20 ms."""
    times, repeats = [], 1
    for _ in range(6):
        wait()
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        wait()
        times.append((time.perf_counter() - start) / repeats)
        repeats = 1 + int(0.02 / times[-1])
    return 1e3 * min(times)


def main(side: int) -> None:
    rng, a = np.random.default_rng(0), grid(side, 2, box=True)
    a.data *= rng.uniform(0.5, 1.5, a.nnz)  # so that no values can be shared
    A, n = SELLMatrix(a), a.shape[0]
    on_gpu = A.backend != "cpu"
    xp = importlib.import_module("cupy" if on_gpu else "numpy")
    sparse = importlib.import_module("cupyx.scipy.sparse" if on_gpu else "scipy.sparse")
    their_norm = importlib.import_module(f"{sparse.__name__}.linalg").norm
    wait = xp.cuda.Device().synchronize if on_gpu else lambda: None
    a, x = sparse.csr_matrix(a), xp.asarray(rng.random(n))

    def comparable(result: Any) -> Any:
        if isinstance(result, SELLMatrix) or sparse.issparse(result):
            result = result @ x[: result.shape[1]]
        return np.ravel(result.get() if hasattr(result, "get") else result)

    def compare(name: str, ours: Callable[[], Any], theirs: Callable[[], Any]) -> None:
        found, wanted = comparable(ours()), comparable(theirs())
        if not abs(found - wanted).max() <= 1e-10 * abs(wanted).max():
            raise SystemExit(f"{name} is wrong")
        mine, peer = (milliseconds(call, wait) for call in (ours, theirs))
        print(f"{name:28}{mine:10.3f}{peer:10.3f}{peer / mine:9.2f}x", flush=True)

    print(f"{n} rows, {a.nnz} entries, {A.backend}, {A.options['threads']} threads; milliseconds")
    print(f"{'':28}{'sellgpu':>10}{'peer':>10}")
    B, b = A[::4], a[::4]
    K, k = block_array([[A, B.T], [B, None]]), sparse.bmat([[a, b.T], [b, None]], "csr")
    joined, z = SELLMatrix(K), xp.asarray(rng.random(K.shape[1]))
    compare("blocks @ x", lambda: K @ z, lambda: k @ z)
    compare("joined blocks @ x", lambda: joined @ z, lambda: k @ z)
    for rank in (1, 8, 32):
        u = xp.asarray(rng.random((rank, n))).T  # in the order that suits BLAS best
        U = linalg.aslinearoperator(u)
        compare(
            f"(A + U @ U.T) @ x, rank {rank}",
            partial((A + U @ U.T).matvec, x),
            lambda u=u: a @ x + u @ (u.T @ x),
        )
    rows = xp.asarray(np.flatnonzero(rng.random(n) < 0.7))
    column, diagonal = x[:, None], sparse.diags(x, format="csr")
    compare("submatrix", lambda: A[rows[:, None], rows], lambda: a[rows][:, rows])
    compare("A.multiply(column)", lambda: A.multiply(column), lambda: diagonal @ a)
    compare("A.copy()", A.copy, a.copy)
    for axis in (0, 1):
        compare(f"A.sum(axis={axis})", partial(A.sum, axis), partial(a.sum, axis))
    for order in (None, 1, np.inf):
        compare(f"norm(A, {order})", partial(linalg.norm, A, order), partial(their_norm, a, order))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--side", type=int, default=1500, help="of a square grid")
    main(parser.parse_args().side)

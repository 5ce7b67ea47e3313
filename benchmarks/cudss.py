"""NVIDIA's direct solver cuDSS, as the peer of whole solves. It comes with the extra `direct`."""

from __future__ import annotations

import time
from functools import cache

import cupy as cp
import cupyx.scipy.sparse
import numpy as np
import scipy.sparse as sp
from nvmath.bindings.cudss import MatrixType, MatrixViewType
from nvmath.sparse.advanced import DirectSolver


def solve(a: sp.csr_array, b: np.ndarray) -> tuple[np.ndarray, float]:
    """Returns x, and the seconds of the three phases, with the arrays already on the GPU.

    cuDSS is told of any symmetry, and has its host threads.
    """
    options: dict[str, object] = {"blocking": True}
    if abs(a - a.T).max() <= 1e-14 * abs(a).max():
        is_definite = a.dtype.kind == "f" and a.diagonal().min() > 0
        options["sparse_system_type"] = MatrixType.SPD if is_definite else MatrixType.SYMMETRIC
        options["sparse_system_view"] = MatrixViewType.LOWER
        a = sp.tril(a, format="csr")
    with DirectSolver(cupyx.scipy.sparse.csr_matrix(a), cp.asarray(b), options=options) as solver:
        if not solver.multithreading:
            raise SystemExit("cuDSS did not find the library for its host threads")
        cp.cuda.runtime.deviceSynchronize()
        start = time.perf_counter()
        solver.plan()
        solver.factorize()
        x = solver.solve()
        seconds = time.perf_counter() - start
    return x.get(), seconds


@cache
def warm_up() -> None:
    """Loads the library and its kernels, which is no part of any timed job."""
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(100, 100))
    for shift in (0, 5):  # definite, and not
        solve(sp.csr_array(sp.kronsum(line, line) - shift * sp.eye_array(10**4)), np.ones(10**4))

"""NVIDIA's direct solver cuDSS 0.7 through its C interface, as the peer of whole solves.

Its library comes with `pip install nvidia-cudss-cu13`, or `nvidia-cudss-cu12`.
"""

from __future__ import annotations

import ctypes as ct
import time
from pathlib import Path

import cupy as cp
import numpy as np
import scipy.sparse as sp
from cuda.pathfinder import load_nvidia_dynamic_lib
from peers import VALUE_TYPE, address

PHASES = {"analysis": 0x3, "factorisation": 0x4, "solve": 0x3F0}
GENERAL, SYMMETRIC, DEFINITE = 0, 1, 3
FULL, LOWER, INT_32 = 0, 1, 10


def solve(a: sp.csr_array, host_b: np.ndarray, folder: Path | None) -> tuple[np.ndarray, float]:
    """Returns x, and the seconds of the three phases, with the arrays already on the GPU.

    cuDSS is told of any symmetry, and has its host threads. `folder` holds its libraries.
    """
    load_nvidia_dynamic_lib("cublas")
    folder = folder or Path(load_nvidia_dynamic_lib("cudss").abs_path).parent
    library = ct.CDLL(str(folder / "libcudss.so.0"))

    def call(name: str, *args: object) -> None:
        if status := getattr(library, name)(*args):
            raise RuntimeError(f"{name} returned {status}")

    def create(name: str, before: tuple[object, ...] = (), *after: object) -> ct.c_void_p:
        call(name, *before, ct.byref(made := ct.c_void_p()), *after)
        return made

    symmetric = abs(a - a.T).max() <= 1e-14 * abs(a).max()
    definite = symmetric and a.dtype.kind == "f" and a.diagonal().min() > 0
    stored = sp.tril(a, format="csr") if symmetric else a
    indptr, indices = (cp.asarray(part.astype("i")) for part in (stored.indptr, stored.indices))
    data, b, x = cp.asarray(stored.data), cp.asarray(host_b), cp.zeros(len(host_b), a.dtype)
    n, kind = ct.c_int64(len(host_b)), VALUE_TYPE[a.dtype.name]
    handle = create("cudssCreate")
    call("cudssSetThreadingLayer", handle, bytes(folder / "libcudss_mtlayer_gomp.so.0"))
    config, factors = create("cudssConfigCreate"), create("cudssDataCreate", (handle,))
    matrix = create(
        "cudssMatrixCreateCsr", (), n, n, ct.c_int64(stored.nnz),
        address(indptr), None, address(indices), address(data), INT_32, kind,
        DEFINITE if definite else SYMMETRIC if symmetric else GENERAL,
        LOWER if symmetric else FULL, 0,
    )  # fmt: skip
    vectors = [
        create("cudssMatrixCreateDn", (), n, ct.c_int64(1), n, address(v), kind, 0) for v in (x, b)
    ]
    cp.cuda.runtime.deviceSynchronize()
    start = time.perf_counter()
    for phase in PHASES.values():
        call("cudssExecute", handle, phase, config, factors, matrix, *vectors)
    cp.cuda.runtime.deviceSynchronize()
    seconds = time.perf_counter() - start
    for described in (matrix, *vectors):
        call("cudssMatrixDestroy", described)
    call("cudssDataDestroy", handle, factors)
    call("cudssConfigDestroy", config)
    call("cudssDestroy", handle)
    return x.get(), seconds

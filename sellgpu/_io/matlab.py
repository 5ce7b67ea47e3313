"""MATLAB's `.mat`, in its versions 5 to 7."""

from __future__ import annotations

import io
import warnings
from typing import IO, Any

import numpy as np
import scipy.io
import scipy.sparse

from . import memory
from .errors import foreign_reader


def recognises(start: bytes) -> bool:
    return start[124:128] in (b"\0\1IM", b"\1\0MI", b"\0\2IM", b"\2\0MI")


def read(stream: IO[bytes]) -> Any:
    """SuiteSparse's `Problem.A`, or the only variable that can be meant."""
    if not memory.is_on_disk(stream):
        stream = io.BytesIO(memory.contents(stream))
    with foreign_reader("MATLAB"):
        major, _ = scipy.io.matlab.matfile_version(stream)
    if major == 2:
        raise ValueError(
            "MATLAB's version 7.3 (HDF5) is not supported; save with -v7, or use the Matrix Market "
            "form"
        )
    with foreign_reader("MATLAB"), warnings.catch_warnings():
        warnings.filterwarnings("error", "Unreadable variable")
        variables = scipy.io.loadmat(stream, spmatrix=False)

    problem = variables.get("Problem")
    if isinstance(problem, np.ndarray) and problem.size == 1 and "A" in (problem.dtype.names or ()):
        variables = {"Problem.A": problem["A"].item()}
    ranks = {name: _rank(value) for name, value in variables.items() if not name.startswith("__")}
    if not any(ranks.values()):
        raise ValueError(f"none of its variables {list(ranks)} is a matrix")
    best = [name for name, rank in ranks.items() if rank == max(ranks.values())]
    if len(best) > 1:
        raise ValueError(
            f"it has several matrices, {best}; choose one with "
            "sellgpu.SELLMatrix(scipy.io.loadmat(path)[name])"
        )
    return variables[best[0]]


def _rank(value: Any) -> int:
    """Sparse matrices come before dense ones, these before vectors, and those before scalars."""
    sparse = scipy.sparse.issparse(value)
    if not sparse and not (isinstance(value, np.ndarray) and value.dtype.kind in "biufc"):
        return 0
    return 1 + 2 * sum(length > 1 for length in value.shape) + sparse if value.ndim == 2 else 0

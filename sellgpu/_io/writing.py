"""Writes files whole or not at all."""

from __future__ import annotations

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from .._base.types import StrPath
from .._csr.given_order import GivenOrder
from .._matrix import SELLMatrix
from .._sell.value_order import to_entries
from . import matrix_market, npz

MATRIX_SUFFIXES = (".npz", ".mtx")
VECTOR_SUFFIXES = (".npy", ".mtx", ".txt")


def write_matrix(path: StrPath, A: Any) -> None:
    suffix = suffix_of(path, MATRIX_SUFFIXES)
    is_ours = isinstance(A, SELLMatrix)
    # A file holds what a pickle does.
    state = (A if is_ours else SELLMatrix(A, backend="cpu")).__getstate__()
    a = scipy.sparse.csr_array((state["data"], state["indices"], state["indptr"]), state["shape"])
    given = GivenOrder(**state["given_order"] or {"shape": (a.nnz,)})
    entries = None if given.kind == "sorted" else to_entries(given, a)
    with replacing(path) as file:
        if suffix == ".npz":
            npz.write(file, a, state["options"] if is_ours else {}, entries, given.transposed)
        else:  # The order of the lines is the given one, unless that has duplicates or padding.
            a = (a.tocsc() if given.transposed else a).tocoo()
            if entries is not None and entries.size == a.nnz:
                a.data, a.row, a.col = (each[entries.ravel()] for each in (a.data, a.row, a.col))
            matrix_market.write(file, a)


def write_vector(path: StrPath, x: NDArray[Any]) -> None:
    suffix = suffix_of(path, VECTOR_SUFFIXES)
    with replacing(path) as file:
        if suffix == ".npy":
            np.save(file, x)
        elif suffix == ".mtx":
            matrix_market.write(file, x[:, None])
        else:
            np.savetxt(file, x, "%.17g%+.17gj" if x.dtype.kind == "c" else "%.17g")


def suffix_of(path: StrPath, known: tuple[str, ...]) -> str:
    name = os.fsdecode(path)
    if (suffix := Path(name).suffix.lower()) not in known:
        raise ValueError(f"{name}: the name must end in {' or '.join(known)}")
    return suffix


@contextlib.contextmanager
def replacing(path: StrPath) -> Iterator[IO[bytes]]:
    """Yield a new file, which takes the name and permissions of `path` once it is on disk."""
    target = Path(os.path.realpath(os.fsdecode(path)))  # A link goes on pointing at it.
    temporary = target.with_name(f".sellgpu-{uuid.uuid4().hex}")
    try:
        with temporary.open("xb") as file:
            with contextlib.suppress(OSError):  # There may be no old file.
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except BaseException as error:
        with contextlib.suppress(OSError):
            temporary.unlink()
        if isinstance(error, OSError) and error.errno is not None:
            raise OSError(error.errno, error.strerror, os.fsdecode(path)) from None
        raise

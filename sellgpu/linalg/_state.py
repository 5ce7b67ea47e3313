"""The states of the solvers as NumPy records, laid out as the structs in `_kernels/solvers/`."""

from __future__ import annotations

from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._base.indexing import ceil_div
from .._base.types import DType

HISTORY = 1024  # the residuals that `Control::history` has room for
ALIGNMENT = 16  # of every state, in bytes

State: TypeAlias = Any  # a NumPy record with the fields of a `Struct`
States: TypeAlias = Any  # an array of them, with one for each right-hand side


class Status(IntEnum):
    RUNNING = 0
    CONVERGED = 1
    ITERATION_LIMIT = 2
    BREAKDOWN = 3
    NOT_FINITE = 4
    OUT_OF_RANGE = 5
    STAGNATED = 6


class Struct(NamedTuple):
    """A C++ struct that derives from `Control`.

    Each of `fields` is a type and some names. A type is NumPy's code for it, or "W" for the
    double-precision form of the system's type. A pointer is an "i8".
    """

    name: str
    fields: tuple[str, ...]


CONTROL = (
    "i8 status iteration limit history",
    "f8 atol epsilon b_norm",
    "? preconditioned tests_start uses_scipy_rule",
    "f8 rtol residual safe_range",
    "i8 reason",
)


@cache
def layout(struct: Struct, wide: DType, more_bytes: int = 0) -> DType:
    """The dtype of `struct` where W is `wide`. C++ aligns a complex to its whole size."""
    fields, end = {}, 0
    for line in (*CONTROL, *struct.fields):
        code, *names = line.split()
        dtype = wide if code == "W" else np.dtype(code)
        for name in names:
            offset = ceil_div(end, dtype.itemsize) * dtype.itemsize
            fields[name], end = (dtype, offset), offset + dtype.itemsize
    formats, offsets = zip(*fields.values(), strict=True)
    size = ceil_div(end, ALIGNMENT) * ALIGNMENT + more_bytes
    return np.dtype({"names": [*fields], "formats": formats, "offsets": offsets, "itemsize": size})


def status_of(state: State) -> int:
    """A Python int compares with a `Status` much faster than a NumPy one does."""
    return int(state["status"])


def any_runs(states: States) -> bool:
    return Status.RUNNING in states["status"].tolist()

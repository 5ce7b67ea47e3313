"""Asks the MPI library whether it takes buffers in a GPU's memory.

`sellgpu config` runs this file as a script, so it imports nothing of sellgpu.
"""

from __future__ import annotations

import ctypes
import os
from functools import cache
from typing import NamedTuple

from mpi4py import MPI

VARIABLE = "SELLGPU_HALOS"


class Answer(NamedTuple):
    """Whether halos go from device to device, and why."""

    takes_device_buffers: bool
    reason: str

    def __str__(self) -> str:
        way = "from device to device" if self.takes_device_buffers else "through the host"
        return f"{way}: {self.reason}"


@cache
def ask_library() -> Answer:
    """Only the library's own yes counts, since one that takes no device buffer crashes on it."""
    if (setting := os.environ.get(VARIABLE) or "auto") not in ("auto", "host"):
        raise ValueError(f"{VARIABLE} must be 'auto' or 'host', not {setting!r}")
    if setting == "host":
        return Answer(False, f"{VARIABLE} says so")
    name, version = MPI.get_vendor()
    library = f"{name} {'.'.join(map(str, version))}"
    # Open MPI and MPICH have this extension, and mpi4py has no binding for it. A symbol that is
    # looked up in mpi4py's module is found in the very library that it has loaded.
    query = getattr(ctypes.CDLL(MPI.__file__), "MPIX_Query_cuda_support", None)
    if query is None:
        return Answer(False, f"{library} cannot be asked whether it takes device buffers")
    if query() != 1:
        return Answer(False, f"{library} says that it takes no device buffers")
    return Answer(True, f"{library} says that it takes device buffers")


if __name__ == "__main__":
    try:
        print(ask_library())
    except ValueError as error:
        print(f"unknown: {error}")

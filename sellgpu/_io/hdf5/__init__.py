"""Reads MATLAB's version 7.3 and Octave's ``-hdf5`` files, through h5py.

HDF5's library crashes or loops on some damaged files, so it runs in another process: once to list
the arrays, and once to read the one that is chosen.
"""

from __future__ import annotations

import importlib.util
import os
import pickle
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import scipy.sparse

from .. import memory, octave
from ..choosing import Unread
from ..errors import UnknownFormat, foreign_reader
from ..unpacking import Allowance

KIND = "MATLAB version 7.3 or HDF5"
SIGNATURE = b"\x89HDF\r\n\x1a\n"
WORKER = Path(__file__).with_name("worker.py")
# A worker that needs more processor time than this is taken to be in an endless loop.
SECONDS_FOR_ANY_FILE = 20
SECONDS_PER_BYTE = 1e-5


def recognises(start: bytes) -> bool:
    return start.startswith(SIGNATURE) or start[124:128] in (b"\0\2IM", b"\2\0MI")


def read(stream: IO[bytes], allowance: Allowance) -> dict[str, Any]:
    """Return the variables by name, with structs and cells taken apart."""
    if importlib.util.find_spec("h5py") is None:
        raise ValueError(
            "MATLAB's version 7.3 and other HDF5 files need h5py: run `pip install h5py`, or save "
            "with -v7"
        )
    with foreign_reader(KIND):
        arrays = _ask_worker(stream, None)
    if arrays is None:
        # Nothing would say which axis comes first, or how a sparse matrix is stored.
        raise UnknownFormat("it is an HDF5 file, but neither MATLAB nor Octave saved it")
    variables: dict[str, Any] = {}
    for name, (kind, header, size) in arrays.items():
        if kind == "range":
            variables[name] = octave.unread_range(header, allowance)
        elif kind != "other":
            read_array = partial(_read_array, stream, name, header, size, allowance)
            variables[name] = Unread(header, kind == "sparse", read_array)
        else:
            variables[name] = None
    return variables


@foreign_reader(KIND)
def _read_array(
    stream: IO[bytes], name: str, shape: tuple[int, ...], size: int, allowance: Allowance
) -> Any:
    """Both programs store a dense array with its axes reversed, and a sparse one by columns."""
    allowance.spend(size)
    memory.require(2 * size, "its arrays")
    values, *places = map(_numbers, _ask_worker(stream, name))
    if not places:
        return values.T.reshape(shape)
    indices, starts = (each.ravel().astype(np.int64, casting="same_kind") for each in places)
    return scipy.sparse.csc_array((values.ravel(), indices, starts), shape)


def _numbers(stored: Any) -> Any:
    if stored.dtype.names is None:
        return stored.astype(np.result_type(stored), copy=False)
    numbers = stored["real"].astype(np.result_type(stored["real"], np.complex64))
    numbers.imag = stored["imag"]
    return numbers


def _ask_worker(stream: IO[bytes], name: str | None) -> Any:
    seconds = SECONDS_FOR_ANY_FILE + int(SECONDS_PER_BYTE * stream.seek(0, os.SEEK_END))
    descriptors = [stream.fileno()] if memory.is_on_disk(stream) else []
    source = descriptors[0] if descriptors else memory.contents(stream)
    worker = subprocess.run(
        [sys.executable, "-P", WORKER],
        input=pickle.dumps((source, name, seconds)),
        capture_output=True,
        pass_fds=descriptors,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
    )
    if worker.returncode < 0:
        raise ValueError(f"HDF5's library was stopped: {signal.strsignal(-worker.returncode)}")
    if worker.returncode > 0:
        raise ValueError(worker.stderr.decode(errors="replace").strip().rpartition("\n")[2])
    return pickle.loads(worker.stdout)

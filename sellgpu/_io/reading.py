"""Tells a file's format by its first bytes, and hands it to the reader of that format."""

from __future__ import annotations

import codecs
import io
import os
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, NoReturn

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from .._base.checks import bad_value, listed
from .._base.types import StrPath, is_supported
from .._csr.checks import check_indices
from .._csr.given_order import GivenOrder
from .._sell.options import Options
from . import (
    archives,
    harwell_boeing,
    hdf5,
    matlab,
    matrix_market,
    memory,
    npz,
    octave,
    petsc,
    petsc_values,
    text,
    triangles,
    unpacking,
)
from .choosing import Request, Unread, Variable, Variables, choose, named
from .errors import UnknownFormat, foreign_reader, naming, shown
from .unpacking import Allowance

MOST_WRAPPERS = 4  # An archive can hold itself.
START_BYTES = 4096

ADVICE_FOR_OTHER_FORMATS = {
    b"Octave-1-": "it is in Octave's own binary format; save it with -v7",
    b"\x28\xb5\x2f\xfd": "it is compressed with Zstandard; unpack it first",
    b"7z\xbc\xaf": "it is a 7-Zip archive; unpack it first",
    b"Rar!": "it is a RAR archive; unpack it first",
    b"\xd0\xcf\x11\xe0": "it seems to be a spreadsheet; save it as CSV",
}
SPREADSHEET_MEMBERS = {"xl/workbook.xml", "content.xml"}


def read_matrix(
    path: StrPath, symmetry: str | None = None, petsc_dtype: str | None = None
) -> tuple[Any, Options, GivenOrder | None]:
    """Return a SciPy sparse matrix, with the options and the given order that `save` stored."""
    if symmetry not in (None, *triangles.SYMMETRIES):
        raise bad_value("symmetry", symmetry, listed(triangles.SYMMETRIES))
    with _chosen(path, None, petsc_dtype) as (a, options, unmarked_triangles, read_order):
        if a.ndim != 2:
            raise ValueError(f"the array has {a.ndim} dimensions, and a matrix has 2")
        memory.check_claim(a.shape[0], a.shape[1], entries=0)
        if not scipy.sparse.issparse(a):
            a = scipy.sparse.coo_array(a.astype(np.result_type(a), copy=False))
        elif symmetry is None:
            triangles.refuse_one_triangle(a, unmarked_triangles)
        if symmetry in triangles.MIRRORS:
            return triangles.completed(a, symmetry).tocsr(), options, None
        return a, options, read_order(a.nnz) if read_order else None


def read_vector(path: StrPath, length: int, petsc_dtype: str | None = None) -> NDArray[Any]:
    """Return the row or column of `length` numbers that a file holds."""
    with _chosen(path, length, petsc_dtype) as (x, *_):
        if not Request(length=length).fits(x):
            raise ValueError(f"expected a vector of {length} numbers, not the shape {x.shape}")
        return _as_dense(x).ravel()


def read_points(path: StrPath, petsc_dtype: str | None = None) -> NDArray[Any]:
    """Return coordinates, which a file holds with a row for each point."""
    with _chosen(path, None, petsc_dtype, is_dense=True) as (x, *_):
        if x.ndim != 2 or x.shape[1] not in (2, 3):
            raise ValueError(f"expected 2 or 3 coordinates in each row, not the shape {x.shape}")
        memory.check_claim(x.shape[0], x.shape[1], entries=0)
        return _as_dense(x)


def _as_dense(x: Any) -> NDArray[Any]:
    if not scipy.sparse.issparse(x):
        return x
    if x.ndim == 2 and x.format in ("csr", "csc"):
        check_indices(x, x.indptr, x.indices)
    return scipy.sparse.coo_array(x).toarray()  # The constructor checks the other formats.


def split_name(path: StrPath) -> tuple[str, str | None]:
    """Split ``system.mat:K`` into the file and the name, unless the whole is a file's name."""
    whole = os.fsdecode(path)
    if not os.path.lexists(whole):
        file = whole
        while file := file.rpartition(":")[0]:  # The file's own name may have a colon too.
            if os.path.exists(file) and not os.path.isdir(file):  # noqa: PTH110, PTH112
                return file, whole[len(file) + 1 :]
    return whole, None


@contextmanager
def _chosen(
    path: StrPath, length: int | None, petsc_dtype: str | None, is_dense: bool = False
) -> Iterator[Variable]:
    """Yield the variable that is meant. Errors in the caller's block get the file's name too."""
    if petsc_dtype not in (None, *petsc_values.SIZES):
        raise bad_value("petsc_dtype", petsc_dtype, listed([*petsc_values.SIZES]))
    file_name, name = split_name(path)
    request = Request(name, length, petsc_dtype, is_dense)
    with Path(file_name).open("rb") as file, naming(file_name):
        stream = file if file.seekable() else io.BytesIO(memory.contents(file))
        allowance = Allowance(stream.seek(0, os.SEEK_END))
        allowance.expect_lines(length or 0)
        stream.seek(0)
        variable = choose(_read(stream, request, allowance, wrappers=0), request)
        if isinstance(variable.array, Unread):
            variable = variable._replace(array=variable.array.read())
        if not is_supported(dtype := variable.array.dtype):
            raise ValueError(f"the values must be numbers of at most double precision, not {dtype}")
        yield variable


def _read(stream: IO[bytes], request: Request, allowance: Allowance, wrappers: int) -> Variables:
    if wrappers > MOST_WRAPPERS:
        raise ValueError("it is compressed or archived too many times over")
    read_inner = partial(_read, allowance=allowance, wrappers=wrappers + 1)
    start = stream.read(START_BYTES)
    stream.seek(0)
    if unpacking.is_compressed(start):
        with unpacking.decompressed(stream, start, allowance) as unpacked:
            return read_inner(unpacked, request)
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        decoded = str(memory.contents(stream), "utf-16", "replace")
        return read_inner(io.BytesIO(decoded.encode()), request)
    if matrix_market.recognises(start):
        return named({"": matrix_market.read(stream, allowance)})
    if archives.is_tar(start):
        with tarfile.open(fileobj=stream, mode="r:") as archive:
            return archives.search(archives.tar_members(archive, read_inner, allowance), request)
    if archives.is_zip(start):
        return _read_zip(memory.random_access(stream), request, allowance, read_inner)
    if petsc.recognises(start):
        return petsc.read(stream, request)
    if hdf5.recognises(start):
        return named(hdf5.read(memory.random_access(stream), allowance))
    if matlab.recognises(start):
        return named(matlab.read(stream, request.name, allowance))
    if start.startswith(np.lib.format.MAGIC_PREFIX):
        stream = memory.random_access(stream)
        with foreign_reader(".npy"):
            return named({"": np.load(stream, allow_pickle=False)})
    if octave.recognises(start):
        return named(octave.read(stream, allowance))
    if harwell_boeing.recognises(start):
        return named(harwell_boeing.read(stream, request, allowance))
    if text.recognises(start):
        return {"": text.read(stream, request)}
    _refuse(start)


def _read_zip(
    stream: IO[bytes], request: Request, allowance: Allowance, read_inner: archives.Reader
) -> Variables:
    with foreign_reader(".npz or zip"):
        archive = zipfile.ZipFile(stream)  # It stays open for the arrays that are read later.
    names = set(archive.namelist())
    if names & SPREADSHEET_MEMBERS:
        raise UnknownFormat("it is a spreadsheet; save it as CSV")
    members = archives.zip_members(archive, read_inner, allowance)
    if not npz.holds_a_matrix(names):
        return archives.search(members, request)
    matrix = npz.read(stream, allowance)
    if request == Request() or request.fits(matrix.array) or names <= npz.MEMBERS:
        return {"": matrix}
    others = (member for member in members if f"{member[0]}.npy" not in npz.MEMBERS)
    return archives.search(others, request)


def _refuse(start: bytes) -> NoReturn:
    if not start:
        raise UnknownFormat("the file is empty")
    for magic, advice in ADVICE_FOR_OTHER_FORMATS.items():
        if start.startswith(magic):
            raise UnknownFormat(advice)
    found = "a binary file" if b"\0" in start else f"starting with {shown(start.splitlines()[0])}"
    raise UnknownFormat(
        f"unknown format, {found}; expected Matrix Market, Harwell-Boeing, NumPy, MATLAB, Octave, "
        "PETSc binary or a table of numbers"
    )

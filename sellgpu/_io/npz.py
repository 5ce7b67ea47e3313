"""Reads and writes SciPy's `.npz`. Ours adds the format's version, the options and the given order.

It also reads the arrays that `numpy.savez` puts in such a file.
"""

from __future__ import annotations

import json
import zipfile
from dataclasses import replace
from typing import IO, Any

import numpy as np
import scipy.sparse

from .._csr.checks import check_indices
from .._csr.given_order import GivenOrder
from .._sell.options import Options, parse_options
from .._sell.value_order import from_entries
from . import memory
from .choosing import Unread, Variable
from .errors import foreign_reader
from .unpacking import Allowance

FORMAT_VERSION = 1
VERSION, OPTIONS = "sellgpu_format_version", "sellgpu_options"
ENTRIES, BY_COLUMNS = "sellgpu_given_entries", "sellgpu_given_by_columns"
INTEGER_ARRAYS = ("shape", "indices", "indptr", "row", "col", "coords", "offsets", ENTRIES)
MEMBERS = {
    f"{name}.npy"
    for name in (*INTEGER_ARRAYS, "format", "data", "_is_array", VERSION, OPTIONS, BY_COLUMNS)
}


def holds_a_matrix(members: set[str]) -> bool:
    """Tell the `.npz` of a sparse matrix from other zip files, by the names of its members."""
    return bool(members & {"format.npy", f"{VERSION}.npy"})


def write(file: IO[bytes], a: Any, options: dict[str, Any], entries: Any, by_columns: bool) -> None:
    arrays = {"format": b"csr", "shape": a.shape, "_is_array": True}
    arrays |= {"data": a.data, "indices": a.indices, "indptr": a.indptr}
    arrays |= {VERSION: FORMAT_VERSION, OPTIONS: json.dumps(options)}
    arrays |= ({} if entries is None else {ENTRIES: entries}) | (
        {BY_COLUMNS: True} if by_columns else {}
    )
    # NumPy 2.0's `savez` would leave the archive open when a write fails.
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def read(stream: IO[bytes], allowance: Allowance) -> Variable:
    """Return the sparse matrix, which is still unread, with its options."""
    stream.seek(0)
    with foreign_reader(".npz"):
        archive = np.load(stream, allow_pickle=False)
    # NumPy also finds an array in a member that has no suffix.
    members = [each for each in archive.zip.infolist() if _with_suffix(each) in MEMBERS]
    in_header = {f"{name}.npy" for name in ("shape", VERSION, OPTIONS)}
    _reserve([each for each in members if _with_suffix(each) in in_header], allowance)
    options = _stored_options(archive) if VERSION in archive else Options()
    with foreign_reader(".npz"):
        _check_integers(archive)
        shape = tuple(archive["shape"].ravel().tolist())

    def read_matrix() -> Any:
        _reserve(members, allowance)
        with foreign_reader(".npz"):
            stream.seek(0)
            a = scipy.sparse.load_npz(stream)
            if a.format == "dia" and (a.offsets != archive["offsets"]).any():
                raise ValueError("an offset is so large that it wraps around")
            if a.format == "bsr":  # This comes before anything divides by the size of its blocks.
                check_indices(a, a.indptr, a.indices)
        return a

    def read_order(nnz: int) -> GivenOrder:
        with foreign_reader(".npz"):
            return from_entries(archive.get(ENTRIES), BY_COLUMNS in archive, nnz)

    has_order = ENTRIES in archive or BY_COLUMNS in archive
    return Variable(
        Unread(shape, True, read_matrix), options, (), read_order if has_order else None
    )


def dense_member(archive: zipfile.ZipFile, name: str, allowance: Allowance) -> Unread:
    def read_array() -> Any:
        _reserve([archive.getinfo(name)], allowance)
        with foreign_reader(".npy"), archive.open(name) as member:
            return np.lib.format.read_array(member, allow_pickle=False)

    with foreign_reader(".npy"):
        return Unread(_header(archive, name)[0], False, read_array)


def _with_suffix(member: zipfile.ZipInfo) -> str:
    return member.filename.removesuffix(".npy") + ".npy"


def _reserve(members: list[zipfile.ZipInfo], allowance: Allowance) -> None:
    allowance.spend(size := sum(member.file_size for member in members))
    memory.require(size, "its arrays")


def _header(archive: zipfile.ZipFile, name: str) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    with archive.open(name) as member:
        if np.lib.format.read_magic(member) == (1, 0):
            return np.lib.format.read_array_header_1_0(member)
        return np.lib.format.read_array_header_2_0(member)


def _stored_options(archive: Any) -> Options:
    with foreign_reader(".npz"):
        version = archive[VERSION].item()
    if version != FORMAT_VERSION:
        raise ValueError(
            f"it was saved in format version {version!r}, and this release reads version "
            f"{FORMAT_VERSION}: upgrade sellgpu"
        )
    with foreign_reader(".npz"):
        given = json.loads(archive[OPTIONS].item())
        # A back end of a later release is a preference like any other.
        options = parse_options(given | {"backend": None})
        return replace(options, backend=str(given["backend"])) if "backend" in given else options


def _check_integers(archive: Any) -> None:
    """Refuse indices with fractions, which SciPy would cut off. Only headers are read."""
    for name in filter(archive.__contains__, INTEGER_ARRAYS):
        if (dtype := _header(archive.zip, f"{name}.npy")[2]).kind not in "iu":
            raise ValueError(f"its array {name!r} holds {dtype}, not integers")

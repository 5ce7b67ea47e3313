"""Finds the files in a tar or zip archive that hold what is wanted, and reads few others."""

from __future__ import annotations

import contextlib
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from typing import IO, TypeAlias

from numpy.lib.format import MAGIC_PREFIX

from . import npz
from .choosing import (
    RIGHT_SIDE_NAME,
    SOLUTION_NAME,
    Request,
    Unread,
    Variable,
    Variables,
    choose,
    listed,
    several,
)
from .errors import UnfitTable, UnknownFormat, foreign_reader, naming
from .unpacking import Allowance

Reader: TypeAlias = Callable[[IO[bytes], Request], Variables]
MemberReader: TypeAlias = Callable[[Request], Variables]
Members: TypeAlias = Iterator[tuple[str, MemberReader]]


def is_tar(start: bytes) -> bool:
    return start[257:263] in (b"ustar\0", b"ustar ")


def is_zip(start: bytes) -> bool:
    return start.startswith(b"PK\x03\x04")


def tar_members(archive: tarfile.TarFile, read: Reader, allowance: Allowance) -> Members:
    def read_member(member: tarfile.TarInfo, request: Request) -> Variables:
        file = archive.extractfile(member)
        assert file is not None
        with allowance.charged(file) if member.issparse() else file as content:
            return read(content, request)

    return ((each.name, partial(read_member, each)) for each in archive if each.isfile())


def zip_members(archive: zipfile.ZipFile, read: Reader, allowance: Allowance) -> Members:
    def read_member(name: str, request: Request) -> Variables:
        with foreign_reader("zip"):
            file = archive.open(name)
        with allowance.charged(file) as content:
            if content.read(len(MAGIC_PREFIX)) == MAGIC_PREFIX:
                return {"": Variable(npz.dense_member(archive, name, allowance))}
            content.seek(0)
            return read(content, request)

    # The array that `numpy.savez` was given as b is the member b.npy.
    files = (name for name in archive.namelist() if not name.endswith("/"))
    return ((name.removesuffix(".npy"), partial(read_member, name)) for name in files)


def search(members: Members, request: Request) -> Variables:
    """Return the arrays of the likely members, named ``member`` or ``member:variable``."""
    unread = {}
    for name, read in members:
        if PurePosixPath(name).name.startswith("."):  # macOS adds a hidden file for each real one.
            continue
        if request == Request() and _is_main(name) and _is_matrix_market(name):
            return _read_latest(name, read, members, request)
        if request.name is not None and f"{request.name}:".startswith(f"{name}:"):
            inner = replace(request, name=request.name[len(name) + 1 :] or None)
            found = _read_latest(name, read, members, inner)
            return found if inner.name else _as_one(name, found, inner)
        unread[name] = read
    if request.name is not None:
        raise ValueError(f"it has no file named {request.name!r}; it holds {listed(unread)}")

    variables: Variables = {}
    refusals: list[UnfitTable] = []
    for names in _likely_first(list(unread), request):
        for name in filter(unread.__contains__, names):
            try:
                variables |= _read_member(name, unread.pop(name), request)
            except UnknownFormat:
                variables[name] = Variable(None)
            except UnfitTable as refusal:
                if request.length is not None and RIGHT_SIDE_NAME.search(name):
                    raise
                refusals.append(refusal)
        if fitting := [name for name, each in variables.items() if request.fits(each.array)]:
            if request.length is not None and (rivals := [*filter(RIGHT_SIDE_NAME.search, unread)]):
                raise several("vectors", fitting + rivals)
            return variables
    if refusals:
        raise refusals[0]
    return variables


def _is_main(name: str) -> bool:
    """SuiteSparse puts the matrix in NAME/NAME.mtx or .rb, beside vectors and coordinates."""
    path = PurePosixPath(name)
    return path.suffix.lower() in (".mtx", ".rb") and path.stem == path.parent.name


def _is_matrix_market(name: str) -> bool:
    return name.lower().endswith(".mtx")


def _likely_first(names: list[str], request: Request) -> Iterator[list[str]]:
    """Yield groups of members. A group is read only if those before it had nothing that fits."""
    market = list(filter(_is_matrix_market, names))
    only_market = market if len(market) == 1 else []
    if request.length is None:
        yield list(filter(_is_main, names))
        yield only_market
    else:
        yield [name for name in only_market if not SOLUTION_NAME.search(name)]
        yield list(filter(RIGHT_SIDE_NAME.search, names))
        yield list(filter(_is_main, market))
    yield names


def _read_latest(name: str, read: MemberReader, later: Members, request: Request) -> Variables:
    """Read a member's last version, since `tar --update` appends and keeps the old one."""
    found = _read_member(name, read, request)
    with contextlib.suppress(tarfile.ReadError):  # The archive may be cut short after this member.
        for other_name, read_other in later:
            if other_name == name:
                found = _read_member(name, read_other, request)
    return found


def _read_member(name: str, read: MemberReader, request: Request) -> Variables:
    variables = {}
    for inner, each in naming(repr(name), (UnknownFormat, UnfitTable))(read)(request).items():
        if isinstance(each.array, Unread):
            array = each.array._replace(read=naming(repr(name))(each.array.read))
            each = each._replace(array=array)
        variables[f"{name}:{inner}" if inner else name] = each
    return variables


def _as_one(name: str, found: Variables, request: Request) -> Variables:
    with naming(repr(name)):
        return found if name in found else {name: choose(found, request)}

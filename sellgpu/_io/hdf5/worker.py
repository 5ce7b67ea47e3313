"""A script that lists the arrays of an HDF5 file, or reads one of them.

The question comes on standard input and the answer goes to standard output, both pickled. It
imports nothing of sellgpu, so that it starts quickly.
"""

from __future__ import annotations

import io
import math
import os
import pickle
import re
import resource
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import h5py
import numpy as np

MATLAB_NUMBERS = re.compile(r"double|single|logical|u?int\d+")
MOST_BYTES_OF_A_HEADER = 1 << 26


class Array(NamedTuple):
    kind: str = "other"  # Those of numbers are "dense", "sparse" and "range".
    header: tuple[Any, ...] = ()  # This is the shape, or a range's base, limit and step.
    datasets: tuple[Any, ...] = ()


def main() -> None:
    source, wanted, seconds = pickle.load(sys.stdin.buffer)
    for limit, most in ((resource.RLIMIT_CPU, seconds), (resource.RLIMIT_CORE, 0)):
        hard = resource.getrlimit(limit)[1]
        resource.setrlimit(limit, (most if hard < 0 else min(most, hard), hard))
    answer: Any
    with h5py.File(os.fdopen(source, "rb") if type(source) is int else io.BytesIO(source)) as file:
        arrays = Walk(file).variables()
        if wanted is not None:
            found = next(array for name, array in arrays if name == wanted)
            answer = [np.asarray(dataset[()]) for dataset in found.datasets]
        else:
            answer = {name: (*a[:2], sum(map(_unpacked_size, a.datasets))) for name, a in arrays}
            answer = answer if answer or not len(file) else None
    pickle.dump(answer, sys.stdout.buffer, protocol=5)


class Walk:
    """Visits each node once, and never leaves the file."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self._visited: set[Any] = set()

    def variables(self) -> Iterator[tuple[str, Array]]:
        for name, node in _children(self._file).items():
            if "MATLAB_class" in node.attrs or "OCTAVE_NEW_FORMAT" in node.attrs:
                yield from self._parts(name, node)

    def _parts(self, name: str, node: Any) -> Iterator[tuple[str, Array]]:
        if node.id not in self._visited:
            self._visited.add(node.id)
            is_octave = "OCTAVE_NEW_FORMAT" in node.attrs
            yield from (self._octave_parts if is_octave else self._matlab_parts)(name, node)

    def _matlab_parts(self, name: str, node: Any) -> Iterator[tuple[str, Array]]:
        kind = _text(node.attrs.get("MATLAB_class", ""))
        if "MATLAB_sparse" in node.attrs:
            rows = int(np.ravel(node.attrs["MATLAB_sparse"])[0])
            yield name, _sparse(_children(node), ("data", "ir", "jc"), rows)
        elif isinstance(node, h5py.Group):
            for field, child in _children(node).items():
                yield from self._parts(f"{name}.{field}", child)
        elif h5py.check_ref_dtype(node.dtype):
            for number, reference in enumerate(_header(node).flat, 1):
                yield from self._parts(f"{name}{{{number}}}", self._file[reference])
        elif MATLAB_NUMBERS.fullmatch(kind) and not node.attrs.get("MATLAB_empty"):
            yield name, _dense(node)
        else:
            yield name, Array()

    def _octave_parts(self, name: str, node: Any) -> Iterator[tuple[str, Array]]:
        children = _children(node)
        kind, value = _text(_header(children["type"]).item()), children["value"]
        members = _children(value) if isinstance(value, h5py.Group) else None
        if kind.startswith("sparse"):
            names = "data", "ridx", "cidx"
            yield name, _sparse(members, names, int(_header(members["nr"]))) if members else Array()
        elif kind.endswith(("struct", "cell")) and members is not None:
            for field, child in members.items():
                if kind != "cell":
                    yield from self._parts(f"{name}.{field}", child)
                elif field != "dims":
                    yield from self._parts(f"{name}{{{int(field[1:]) + 1}}}", child)
        elif kind.endswith("range"):
            yield name, Array("range", _header(value).item())
        elif kind.endswith(("matrix", "scalar")) and "OCTAVE_EMPTY_MATRIX" not in node.attrs:
            yield name, _dense(value)
        else:
            yield name, Array()


def _children(group: Any) -> dict[str, Any]:
    return {
        name: group[name]
        for name in group
        if isinstance(group.get(name, getlink=True), h5py.HardLink)
    }


def _dense(dataset: Any) -> Array:
    return Array("dense", (1, 1, *dataset.shape[::-1])[-max(dataset.ndim, 2) :], (dataset,))


def _sparse(members: dict[str, Any], names: tuple[str, str, str], rows: int) -> Array:
    # MATLAB leaves out the values and the indices of a matrix that has no entries.
    datasets = tuple(members.get(name, np.empty(0, int)) for name in names)
    return Array("sparse", (rows, datasets[2].size - 1), datasets)


def _unpacked_size(dataset: Any) -> int:
    if not isinstance(dataset, h5py.Dataset):
        return 0
    if dataset.external or dataset.is_virtual:
        raise ValueError(f"the values of {dataset.name!r} are in another file")
    # A chunk is unpacked whole, and may be larger than its array.
    return max(dataset.size, math.prod(dataset.chunks or ())) * dataset.dtype.itemsize


def _header(dataset: Any) -> Any:
    """Read a dataset that describes others, such as a type's name or a cell's references."""
    if (size := _unpacked_size(dataset)) > MOST_BYTES_OF_A_HEADER:
        raise ValueError(f"{dataset.name!r} describes other arrays, but unpacks to {size:,} bytes")
    return np.asarray(dataset[()])


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value


if __name__ == "__main__":
    main()

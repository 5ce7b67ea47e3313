"""Reads the text that Octave's ``save`` writes by default.

Each variable is some lines like ``# rows: 3``, and then its numbers. The parts of a struct or a
cell follow it as variables of their own.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator
from typing import IO, Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from . import memory
from .choosing import Unread
from .errors import naming
from .text.tables import parse_numbers
from .unpacking import BYTES_PER_PART, Allowance

FIRST_VARIABLE = re.compile(
    rb"(?:\s*+[#%].*\n)*?[#%] name: .*\n"
    rb"[#%] type: [\w ]*(matrix|scalar|struct|cell|string|range|bool|handle)"
)
VARIABLE = re.compile(rb"^[#%] name: (.*?) *\r?\n[#%] type: (?:global )?(.*?) *\r?\n", re.MULTILINE)
KEYWORD = re.compile(rb"^[#%] (\w+): (\w+)", re.MULTILINE)
NUMERIC = re.compile(
    r"(sparse |float |u?int\d+ )?(bool |complex )?(diagonal |permutation )?(matrix|scalar)"
)


class Record(NamedTuple):
    name: str
    kind: str
    line: int  # The number of the first line of `text`.
    text: bytes

    def size(self, keyword: str) -> int:
        value = dict(KEYWORD.findall(self.text)).get(keyword.encode(), b"")
        if not value.isdigit():
            raise ValueError(f"line {self.line}: expected a line like '# {keyword}: 3'")
        return int(value)

    def dimensions(self) -> tuple[int, ...]:
        if listed := re.search(rb"ndims: \d+\s+([\d ]+)", self.text):
            return tuple(map(int, listed[1].split()))
        return self.size("rows"), self.size("columns")

    def numbers(self, *shape: int) -> NDArray[Any]:
        text = re.sub(rb"(ndims: \d+\s*\n).*", rb"\1", self.text, count=1)
        text = re.sub(rb"[#%].*", b"", text).replace(b"NA", b"nan")
        numbers = parse_numbers(text.translate(bytes.maketrans(b"(,)", b"   ")), self.line)
        if numbers.dtype.kind == "c":
            raise ValueError(f"line {self.line}: Octave writes a complex number as (1,2)")
        if numbers.size != math.prod(shape):
            raise ValueError(
                f"line {self.line}: expected {math.prod(shape):,} numbers, not {numbers.size:,}"
            )
        return numbers.reshape(shape)


def recognises(start: bytes) -> bool:
    return FIRST_VARIABLE.match(start) is not None


def read(stream: IO[bytes], allowance: Allowance) -> dict[str, Any]:
    """Return the variables by name, with structs and cells taken apart."""
    variables: dict[str, Any] = {}
    owners: list[str] = []  # These are the names, or their starts, that the next records get.
    for record in _records(bytes(memory.contents(stream))):
        owner = owners.pop() if owners else ""
        name = owner if owner.endswith("}") else owner + record.name
        with naming(repr(name)):
            if record.kind == "cell":
                count = math.prod(record.dimensions())
                allowance.spend(BYTES_PER_PART * count)
                owners += (f"{name}{{{number}}}" for number in range(count, 0, -1))
            elif record.kind.endswith(("struct", "class", "handle")) and b"length:" in record.text:
                allowance.spend(BYTES_PER_PART * (count := record.size("length")))
                owners += [f"{name}."] * count
            elif record.kind in ("range", "double_range"):
                variables[name] = unread_range(record.numbers(3).tolist(), allowance)
            else:
                variables[name] = _array(record) if NUMERIC.fullmatch(record.kind) else None
    return variables


def unread_range(numbers: Iterable[float], allowance: Allowance) -> Unread:
    """Return ``base:step:limit`` as a row, where a limit that is a rounding short still counts."""
    base, limit, step = numbers
    steps = (limit - base) / step * (1 + 4 * math.ulp(1)) if step else -1
    length = max(math.floor(steps) + 1, 0) if math.isfinite(steps) else 0

    def expand() -> NDArray[Any]:
        allowance.spend(8 * length)
        return base + step * np.arange(length)[None]

    return Unread((1, length), False, expand)


def _records(text: bytes) -> Iterator[Record]:
    before, *parts = VARIABLE.split(text)
    line = 1 + before.count(b"\n")
    for name, kind, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        yield Record(name.decode(errors="replace"), kind.decode(errors="replace"), line + 2, body)
        line += 2 + body.count(b"\n")


def _array(record: Record) -> Any:
    kind = record.kind
    parts = 2 if "complex" in kind else 1

    def values(numbers: NDArray[Any]) -> NDArray[Any]:
        joined = np.ascontiguousarray(numbers).view(complex if parts == 2 else float)[..., 0]
        return joined.astype(f"{joined.dtype.kind}{4 * parts}") if "float" in kind else joined

    if kind.endswith("scalar"):
        return values(record.numbers(1, 1, parts))
    if "permutation" in kind:
        size = record.size("size")
        a = _sparse(np.ones(size), record.numbers(size), np.arange(size) + 1, (size, size))
        return a if b"orient: c" in record.text else a.T
    shape = record.dimensions()
    if kind.startswith("sparse"):
        table = record.numbers(record.size("nnz"), 2 + parts)
        return _sparse(values(table[:, 2:]), table[:, 0], table[:, 1], shape)
    if "diagonal" in kind:
        places = np.arange(min(shape)) + 1
        return _sparse(values(record.numbers(min(shape), parts)), places, places, shape)
    if b"ndims:" in record.text:
        return values(record.numbers(*shape[::-1], parts)).T
    return values(record.numbers(*shape, parts))


def _sparse(values: NDArray[Any], rows: Any, columns: Any, shape: tuple[int, ...]) -> Any:
    memory.check_claim(shape[0], shape[-1], len(values))
    for indices, size in zip((rows, columns), shape, strict=True):
        if (wrong := ~((indices >= 1) & (indices <= size) & (indices == np.floor(indices)))).any():
            raise ValueError(f"the index {indices[wrong][0]:g} is not one of 1 to {size}")
    return scipy.sparse.coo_array((values, (rows.astype(int) - 1, columns.astype(int) - 1)), shape)

"""Reads assembled Harwell-Boeing and Rutherford-Boeing files, with their right-hand sides.

`scipy.io.hb_read` takes only real unsymmetric matrices with no right-hand side and with blanks
between the numbers, which leaves out most of the collection that the format was made for.
"""

from __future__ import annotations

import math
import re
from typing import IO, Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from . import memory
from .choosing import Request
from .errors import naming, shown
from .fortran_formats import Format, parse_format
from .spellings import check_range, with_plain_exponents
from .triangles import MIRRORS
from .unpacking import Allowance

# After the title come the counts of lines, the type with the sizes, and the Fortran formats.
# Fortran does not read what follows the last field of a line.
HEADER = re.compile(
    rb"[^\r\n]*\r?\n(?P<lines>(?: *\d++){4,5})(?: +[^\d\s].*)?\s*\n"
    rb" *(?P<type>[RCIPQ][SUHZR][AE])(?P<sizes>(?: +\d++){3,4})(?: +[^\d\s].*)?\s*\n"
    rb"(?P<formats> *\(.*)\n",
    re.IGNORECASE,
)
BLANK_FOR_PLUS = re.compile(rb" (?<=[DEde] )(?=\d)")  # Old compilers print 1.0E 02.
SYMMETRIES = {"S": "symmetric", "H": "hermitian", "Z": "skew-symmetric"}


def recognises(start: bytes) -> bool:
    return HEADER.match(start) is not None


def read(stream: IO[bytes], request: Request, allowance: Allowance) -> dict[str, Any]:
    """Return the matrix as "A", and as "b" any right-hand sides, if they may be wanted."""
    header = HEADER.match(stream.read(4096))
    assert header is not None
    field, symmetry, storage = tuple(header["type"].upper().decode())
    if storage == "E" or field == "Q":
        raise ValueError("line 3: only an assembled matrix whose values are in the file is read")
    rows, columns, entries = map(int, header["sizes"].split()[:3])
    if symmetry in SYMMETRIES and rows != columns:
        raise ValueError(f"line 3: a symmetric matrix must be square, not {rows} x {columns}")
    memory.check_claim(rows, columns, entries)
    allowance.expect_lines(entries)
    _, start_lines, index_lines, value_lines, b_lines = [*map(int, header["lines"].split()), 0][:5]

    text = memory.contents(stream)[header.end() :].splitlines()
    b_header = text.pop(0) if b_lines and text else None
    blocks = _Blocks(text, 5 + (b_header is not None), header["formats"])
    starts = blocks.take(start_lines, columns + 1, "I") - 1
    indices = blocks.take(index_lines, entries, "I") - 1
    values = np.ones(entries) if field == "P" else blocks.take(value_lines, entries, field)
    if starts[0] != 0 or starts[-1] != entries or (np.diff(starts) < 0).any():
        raise ValueError(f"the columns' pointers do not rise from 1 to {entries + 1}")
    if (outside := (indices < 0) | (indices >= rows)).any():
        raise ValueError(f"the row index {indices[outside][0] + 1} is outside 1 to {rows}")
    a = scipy.sparse.csc_array((values, indices, starts), (rows, columns))
    variables = {"A": _mirrored(a.tocoo(), SYMMETRIES[symmetry]) if symmetry in SYMMETRIES else a}

    if b_header is not None and (request.length is not None or request.name == "b"):
        if not (full := re.match(rb"[Ff].. +(\d+)", b_header)):
            raise ValueError("line 5: only right-hand sides of the type F, in full, are read")
        count = int(full[1])
        variables["b"] = blocks.take(None, count * rows, field).reshape(count, rows).T
    return variables


def _mirrored(a: Any, symmetry: str) -> Any:
    if (a.row < a.col).any() and (a.row > a.col).any():
        raise ValueError("line 3: the type says that one triangle is stored, and the file has both")
    off = a.row != a.col
    values = np.concatenate((a.data, MIRRORS[symmetry](a.data[off])))
    places = np.concatenate((a.row, a.col[off])), np.concatenate((a.col, a.row[off]))
    return scipy.sparse.coo_array((values, places), a.shape).tocsr()


class _Blocks:
    """The blocks of numbers after the header, each of which has a Fortran format."""

    def __init__(self, lines: list[bytes], first_line: int, formats: bytes) -> None:
        self._lines, self._first_line, self._taken = lines, first_line, 0
        self._formats = iter(re.split(rb"(?<=\))(?=\()", b"".join(formats.upper().split())))

    def take(self, lines: int | None, count: int, field: str) -> NDArray[Any]:
        """Read the next block. If `lines` is None, it has as many as its format needs."""
        with naming("line 4"):
            form = parse_format(next(self._formats, b""))
        count *= 2 if field == "C" else 1
        length = form.lines_for(count) if lines is None else lines
        block = self._lines[self._taken : self._taken + length]
        first = self._first_line + self._taken
        self._taken += length
        with naming(f"lines {first} to {first + length - 1}"):
            words = _words([BLANK_FOR_PLUS.sub(b"+", line) for line in block], form, count)
            numbers = _numbers(words, form, np.int64 if field == "I" else np.float64)
        return numbers.view(complex) if field == "C" else numbers


def _words(lines: list[bytes], form: Format, count: int) -> list[bytes]:
    """Return the first `count` numbers, which are in the format's fields or have blanks between."""
    words = b" ".join(lines).split()
    is_as_long = len(lines) == form.lines_for(count)
    if len(words) == count and not (is_as_long and form.leaves_a_field_blank(lines, count)):
        return words
    fields = form.cut(lines, count)
    if len(fields) == count and all(len(field.split()) == 1 for field in fields):
        return [field.strip() for field in fields]
    found = len(words)
    if form.leaves_a_field_blank(lines, count):
        found = sum(map(bool, map(bytes.strip, fields)))
    elif found > count and is_as_long:  # Programs in C do not keep to the fields.
        are_full = (len(line.split()) == len(form.fields(i)) for i, line in enumerate(lines[:-1]))
        if all(are_full):
            return words[:count]
    raise ValueError(f"expected {count:,} numbers, and there are {found:,}")


def _numbers(words: list[bytes], form: Format, dtype: type) -> NDArray[Any]:
    text = with_plain_exponents(b"\n".join(words)).upper()
    if form.fixed_scale:  # Under 1P, an F field shows ten times its value.
        text = re.sub(rb"(?m)^[-+\d]*\.\d*$", rb"\g<0>E%d" % -form.fixed_scale, text)
    words = text.split()
    try:
        numbers: NDArray[Any] = np.array(words, dtype)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"a field is not a number of its type ({error})") from None
    check_range(numbers, text)
    for word in words if form.has_decimals or form.has_scale else ():
        # Fortran would shift the point of such a number, and programs in C do not mean that.
        shifted = (form.has_decimals and b"." not in word) or (form.has_scale and b"E" not in word)
        if shifted and 0 < abs(float(word)) < math.inf:
            raise ValueError(
                f"{shown(word)} is ambiguous in the format of line 4; write a point and an exponent"
            )
    return numbers

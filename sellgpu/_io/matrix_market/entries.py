"""Checks every entry, mends other programs' spellings, and explains what cannot be mended.

`csrc/io/matrix_market.hpp` alone decides what an entry is. A mended line must pass it again.
"""

from __future__ import annotations

import itertools
import os
import re
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ... import _cpu
from ..memory import Bytes
from .header import FIELDS, Header, shown

PIECE = 1 << 22  # the bytes that one thread scans at a time

# None of them moves an entry to another line. Each starts with the character that it looks for,
# which `re` finds quickly.
REPAIRS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (rb"\r(?!\n)", b"\n"),  # the line ending of old Macs
        (rb"%[^\r\n]*", b""),  # comments
        (rb"[\f\v]|\xc2\xa0|\x1a", b" "),  # rare blanks, and DOS's end of file
        (rb"[dDqQ](?<=[\d.].)(?=[-+]?\d)", b"e"),  # Fortran's exponents
        (rb"(\.\d+)([-+]\d{3})(?!\S)", rb"\1e\2"),  # which lose their letter at three digits
        (rb"\+(?<!\S.)(?=[\d.iInN])", b""),  # a leading plus
    )
]


class Tally(NamedTuple):
    end: int  # where the first line starts that is not an entry
    entries: int
    below_diagonal: int
    above_diagonal: int


class Entries:
    """The lines after the header, `text[start:]`, in a spelling that SciPy reads exactly."""

    def __init__(self, header: Header, text: Bytes) -> None:
        self.header, self.text, self.start = header, text, header.size
        self._unused = list(REPAIRS)
        if text[-1:] != b"\n":
            self.text, self.start = text[self.start :] + b"\n", 0
        while (tally := self._scan()).end < len(self.text):
            self._mend(tally.end)
        self._check_count(tally.entries)
        self.in_both_triangles = bool(tally.below_diagonal and tally.above_diagonal)

    def lines_matching(self, pattern: str, first: int, last: int) -> list[int]:
        """The numbers of some of the lines that start with `pattern`."""
        body = memoryview(self.text)[self.start :]
        matches = itertools.islice(
            re.finditer(rf"(?m)^[ \t]*{pattern}".encode(), body), first, last
        )
        return [self._line_at(self.start + match.start()) for match in matches]

    def _line_at(self, offset: int) -> int:
        return self.header.lines + 1 + self.text[self.start : offset].count(b"\n")

    def _scan(self) -> Tally:
        header, text, cuts = self.header, self.text, [self.start]
        while cuts[-1] < len(text):
            cuts.append(text.find(b"\n", min(cuts[-1] + PIECE, len(text) - 1)) + 1)
        pieces = list(itertools.pairwise(cuts))
        form = (header.indexed, *FIELDS[header.field], header.rows, header.columns)

        def scan(piece: tuple[int, int]) -> tuple[int, int, int, int]:
            return _cpu.scan_entries(memoryview(text)[piece[0] : piece[1]], *form)

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            results = list(pool.map(scan, pieces) if len(pieces) > 1 else map(scan, pieces))
        stops = (
            start + size
            for (start, end), (size, *_) in zip(pieces, results, strict=True)
            if start + size < end
        )
        counts = (sum(result[i] for result in results) for i in (1, 2, 3))
        return Tally(next(stops, len(text)), *counts)

    def _mend(self, offset: int) -> None:
        """Applies to all the text the first repair that the line at `offset` needs."""
        line = self.text[offset : self.text.find(b"\n", offset) + 1]
        for pattern, replacement in self._unused:
            if pattern.search(line):
                self._unused.remove((pattern, replacement))
                self.text, self.start = pattern.sub(replacement, self.text[self.start :]), 0
                return
        raise ValueError(f"line {self._line_at(offset)}: {_fault(self.header, line)}")

    def _check_count(self, found: int) -> None:
        line, announced = self.header.lines, self.header.entries
        if found < announced:
            raise too_few(self.header, f"has {found:,}")
        if found > announced:
            (extra,) = self.lines_matching(r"\S", announced, announced + 1)
            raise ValueError(
                f"line {extra}: too many entries: line {line} announces {announced:,}, "
                f"and the file has {found:,}"
            )


def too_few(header: Header, held: str) -> ValueError:
    return ValueError(
        f"line {header.lines}: too few entries: this line announces {header.entries:,}, "
        f"and the file {held}"
    )


def _fault(header: Header, line: bytes) -> str:
    """Why the scanner refused `line`."""
    words, (numbers, kind) = line.split(), FIELDS[header.field]
    if len(words) != header.words:
        names = ["row", "column"] * header.indexed
        names += ([], ["value"], ["real", "imaginary"])[numbers]
        return (
            f"expected '{' '.join(names)}' with blanks between, as the banner says "
            f"'{header.layout} {header.field}', not {shown(line.strip())}"
        )
    axes = (("row", header.rows), ("column", header.columns)) * header.indexed
    for word, (axis, size) in zip(words, axes, strict=False):
        if not re.fullmatch(rb"-?\d{1,19}", word):
            return f"the {axis} index {shown(word)} is not a whole number from 1 to {size}"
        if not 1 <= int(word) <= size:
            hint = ": Matrix Market counts from 1" if int(word) == 0 else ""
            return f"the {axis} index {int(word)} is outside 1 to {size}{hint}"
    for word in words[len(axes) :]:
        if not _cpu.scan_entries(memoryview(word + b"\n"), False, 1, kind, 0, 0)[1]:
            return f"the value {shown(word)} {_value_fault(word, header.field)}"
    return f"{shown(line.strip())} is not an entry"


def _value_fault(word: bytes, field: str) -> str:
    if re.search(rb"\d,\d", word):
        return "has a comma; write a decimal point, and no separator of thousands"
    if not re.fullmatch(rb"-?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?", word):
        return "is not a number"
    kind = FIELDS[field][1]
    if kind != "f" and not re.fullmatch(rb"-?\d+", word):
        return f"is not an integer, as the banner says '{field}'"
    return f"does not fit {np.dtype(f'{kind}8')}"

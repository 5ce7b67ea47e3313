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
from ..errors import shown
from ..memory import Bytes
from ..spellings import FORTRAN_EXPONENTS, Replacement, as_integer, rewritten
from .header import FIELDS, Header

PIECE_BYTES = 1 << 22  # One thread scans this many bytes at a time.

# No repair moves an entry to another line.
REPAIRS: list[tuple[re.Pattern[bytes], Replacement]] = [
    (re.compile(rb"\r(?!\n)"), b"\n"),  # Old Macs end a line so.
    (re.compile(rb"%[^\r\n]*"), b""),  # SciPy takes no comment among the entries.
    (re.compile(rb"[\f\v]|\xc2\xa0|\x1a"), b" "),  # These are rare blanks, and DOS's end of file.
    *FORTRAN_EXPONENTS,
    (re.compile(rb"\+(?<!\S.)(?=[\d.iInN])"), b""),  # SciPy takes no leading plus.
]
WORD_WITH_POINT_OR_EXPONENT = re.compile(rb"(?<!\S)-?\d*+[.eE]\S*")
INDICES_WITH_POINT_OR_EXPONENT = re.compile(rb"(?m)^[ \t]*+(?!\d+[ \t]+\d+\s)(\S+)[ \t]+(\S+)")
FILLED_LINE = re.compile(rb"(?m)^[ \t]*[^\s%]")


class Tally(NamedTuple):
    end: int  # The first line that is not an entry starts here.
    entries: int
    below_diagonal: int
    above_diagonal: int


class Entries:
    """The lines after the header, `text[start:]`, in a spelling that SciPy reads exactly."""

    def __init__(self, header: Header, text: Bytes) -> None:
        self.header, self.text, self.start = header, text, header.end
        self._untried = list(REPAIRS)
        self._tried_whole_numbers = False
        if text[-1:] != b"\n":
            self.text, self.start = text[self.start :] + b"\n", 0
        while (tally := self._scan()).end < len(self.text):
            self._mend(tally.end)
        self._check_count(tally.entries)
        self.in_both_triangles = bool(tally.below_diagonal and tally.above_diagonal)

    def lines_matching(self, pattern: str, first: int, last: int) -> list[int]:
        """Return a slice of the numbers of the lines that start with `pattern`."""
        body = memoryview(self.text)[self.start :]
        matches = itertools.islice(
            re.finditer(rf"(?m)^[ \t]*{pattern}".encode(), body), first, last
        )
        return [self._line_at(self.start + match.start()) for match in matches]

    def _line_at(self, offset: int) -> int:
        return self.header.size_line + 1 + self.text[self.start : offset].count(b"\n")

    def _scan(self) -> Tally:
        header, text, cuts = self.header, self.text, [self.start]
        while cuts[-1] < len(text):
            cuts.append(text.find(b"\n", min(cuts[-1] + PIECE_BYTES, len(text) - 1)) + 1)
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
        """Apply to all the text the first repair that the line at `offset` needs."""
        line = self.text[offset : self.text.find(b"\n", offset) + 1]
        for repair in self._untried:
            if repair[0].search(line):
                self._untried.remove(repair)
                self._rewrite(*repair)
                return
        last = self._whole_number_repair()
        if self._tried_whole_numbers or last is None or not last[0].search(line):
            raise ValueError(self._explanation(offset, line))
        # This repair is made once, so it comes after all that later lines may need.
        for each in (*self._untried, last):
            self._rewrite(*each)
        self._untried, self._tried_whole_numbers = [], True

    def _explanation(self, offset: int, line: bytes) -> str:
        """Say why the line at `offset` is no entry, or which earlier fault has led to that."""
        header, fault = self.header, _fault(self.header, line)
        before, total = (
            sum(1 for _ in FILLED_LINE.finditer(memoryview(self.text)[self.start : end]))
            for end in (offset, None)
        )
        announced = f"{header.rows} x {header.columns} with {header.entries:,} entries"
        if len(line.split()) != header.words_per_entry:
            if before == header.entries:
                fault = (
                    f"{shown(line.strip())} follows the last entry; if it starts vectors, as AMGX "
                    "appends them, move each to a file of its own"
                )
        elif "is outside" in fault and _may_lack_size_line(header):
            is_overfull = header.entries > header.rows * header.columns
            if total != header.entries or is_overfull:
                return (
                    f"line {header.size_line}: the size line seems to be missing or wrong: this "
                    f"line announces {announced}, but {total:,} follow, and line "
                    f"{self._line_at(offset)} is {shown(line.strip())}"
                )
        return f"line {self._line_at(offset)}: {fault}"

    def _whole_number_repair(self) -> tuple[re.Pattern[bytes], Replacement] | None:
        """Return the repair of indices and integer values that are printed like ``3e+05``."""
        if "integer" in self.header.field:
            return WORD_WITH_POINT_OR_EXPONENT, lambda word: as_integer(word[0])
        if self.header.indexed:
            return INDICES_WITH_POINT_OR_EXPONENT, lambda m: b" ".join(map(as_integer, m.groups()))
        return None

    def _rewrite(self, pattern: re.Pattern[bytes], replacement: Replacement) -> None:
        self.text, self.start = rewritten(self.text, pattern, replacement, self.start), 0

    def _check_count(self, found: int) -> None:
        line, announced = self.header.size_line, self.header.entries
        if found < announced:
            raise too_few(self.header, f"has {found:,}")
        if found > announced:
            (extra,) = self.lines_matching(r"\S", announced, announced + 1)
            raise ValueError(
                f"line {extra}: too many entries: line {line} announces {announced:,}, "
                f"and the file has {found:,}{_size_line_hint(self.header)}"
            )


def too_few(header: Header, held: str) -> ValueError:
    return ValueError(
        f"line {header.size_line}: too few entries: this line announces {header.entries:,}, "
        f"and the file {held}{_size_line_hint(header)}"
    )


def _may_lack_size_line(header: Header) -> bool:
    """Return whether the first entry could have been taken for the size line."""
    return header.words_per_entry == 2 + header.indexed


def _size_line_hint(header: Header) -> str:
    hint = f"; if line {header.size_line} is an entry, the size line is missing above it"
    return hint if _may_lack_size_line(header) else ""


def _fault(header: Header, line: bytes) -> str:
    """Say why the scanner refused `line`."""
    words, (numbers, kind) = line.split(), FIELDS[header.field]
    if len(words) != header.words_per_entry:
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
    if kind != "f" and not re.fullmatch(rb"-?\d+", word) and abs(float(word)) < 2**64:
        return f"is not an integer, as the banner says '{field}'"
    return f"does not fit {np.dtype(f'{kind}8')}"

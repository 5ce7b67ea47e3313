"""Reads the banner, the comments and the size line."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO

from ..errors import shown
from ..spellings import as_integer, with_plain_exponents
from ..triangles import SYMMETRIES

BANNER = re.compile(rb"(?:\xef\xbb\xbf)?\s*%%?[ \t]*MatrixMarket", re.IGNORECASE)
LAYOUTS = ("coordinate", "array")
# A field says how many numbers a value has, and their kind in NumPy's letters.
FIELDS = {
    "real": (1, "f"),
    "complex": (2, "f"),
    "integer": (1, "i"),
    "unsigned-integer": (1, "u"),
    "pattern": (0, "f"),
}
FIELD_SYNONYMS = {b"double": b"real", b"float": b"real", b"single": b"real", b"int": b"integer"}
LONGEST_LINE = 1 << 20
NO_BREAK_SPACE = "\N{NO-BREAK SPACE}".encode()  # Text from a web page has these.


@dataclass(frozen=True)
class Header:
    layout: str
    field: str
    symmetry: str
    rows: int
    columns: int
    entries: int  # This many lines must follow.
    size_line: int  # The size line ends the header, and this is its number.
    end: int  # The entries start at this offset.

    @property
    def indexed(self) -> bool:
        return self.layout == "coordinate"

    @property
    def words_per_entry(self) -> int:
        return 2 * self.indexed + FIELDS[self.field][0]

    def standard_lines(self) -> tuple[bytes, bytes]:
        """Return the banner and the size line, spelled as the standard has them."""
        sizes = (self.rows, self.columns, self.entries)[: 2 + self.indexed]
        banner = f"%%MatrixMarket matrix {self.layout} {self.field} {self.symmetry}"
        return banner.encode(), " ".join(map(str, sizes)).encode()


def read_header(stream: IO[bytes]) -> Header:
    text = io.TextIOWrapper(stream, "latin-1", newline="")  # Each byte is one character.
    try:
        banner = None
        for number, end, line in _lines(text):
            try:
                if banner is None:
                    banner = _parse_banner(line)
                elif words := line.partition(b"%")[0].split():
                    return Header(*banner, *_parse_sizes(words, *banner), number, end)
            except ValueError as error:
                raise ValueError(f"line {number}: {error}") from None
        raise ValueError(f"line {number}: the file ends before its size line")
    finally:
        text.detach()


def _lines(text: IO[str]) -> Iterator[tuple[int, int, bytes]]:
    """Yield each line that is not blank, with its number and the offset of its end."""
    end = 0
    for number, line in enumerate(iter(lambda: text.readline(LONGEST_LINE), ""), 1):
        if len(line) == LONGEST_LINE:
            raise ValueError(f"line {number}: the line has over {LONGEST_LINE:,} characters")
        end += len(line)
        plain = line.encode("latin-1").removeprefix(codecs.BOM_UTF8).replace(NO_BREAK_SPACE, b" ")
        if stripped := plain.strip():
            yield number, end, stripped


def _parse_banner(line: bytes) -> tuple[str, str, str]:
    words = BANNER.sub(b"", line, count=1).lower().split()
    if len(words) != 4:
        raise ValueError(
            "the banner needs four words after %%MatrixMarket, as in 'matrix coordinate real "
            f"general', not {shown(b' '.join(words))}"
        )
    _one_of("object", words[0], ["matrix"])
    layout = _one_of("format", words[1], LAYOUTS)
    field = _one_of("field", FIELD_SYNONYMS.get(words[2], words[2]), FIELDS)
    symmetry = _one_of("symmetry", words[3], SYMMETRIES)
    if (layout, field) == ("array", "pattern"):
        raise ValueError("an array cannot be a pattern")
    if (field, symmetry) == ("unsigned-integer", "skew-symmetric"):
        raise ValueError("unsigned integers cannot be skew-symmetric")
    return layout, field, symmetry


def _one_of(what: str, word: bytes, known: Iterable[str]) -> str:
    if (name := word.decode("latin-1")) not in known:
        raise ValueError(f"unknown {what} {shown(word)}; expected {' or '.join(known)}")
    return name


def _parse_sizes(
    words: list[bytes], layout: str, field: str, symmetry: str
) -> tuple[int, int, int]:
    names = ("rows", "columns", "entries") if layout == "coordinate" else ("rows", "columns")
    words = [as_integer(with_plain_exponents(word)) for word in words]
    if len(words) != len(names) or not all(re.fullmatch(rb"\d{1,30}", word) for word in words):
        raise ValueError(
            f"expected the size line, with whole numbers for '{' '.join(names)}', "
            f"not {shown(b' '.join(words))}"
        )
    rows, columns, *entries = map(int, words)
    if symmetry != "general" and rows != columns:
        raise ValueError(
            f"a {symmetry} matrix must be square, not {rows} x {columns}; if this line is an "
            "entry, the size line is missing above it"
        )
    if entries:
        return rows, columns, entries[0]
    if symmetry == "general":
        return rows, columns, rows * columns
    return rows, columns, rows * (rows + (-1 if symmetry == "skew-symmetric" else 1)) // 2

"""Keeps each number of a table in its column, beside empty cells and columns of notes."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ..spellings import rewritten

DELIMITERS = "\t;,"
# A word starts with a letter, and does not stand for a number or for a missing one. Or it is a
# date, or starts like 1st or like 50% load.
WORD = (
    rb"(?:(?!(?i:inf|infinity|nan|n/?a)j?\b)[A-Za-z_\x80-\xff]"
    rb"|\d{4}[-/]\d\d[-/]\d|\d\d?(?:/\d\d?/|\.\d\d?\.(?=\d{4}))\d\d"
    rb"|\d++(?:st\b|nd\b|rd\b|th\b|% +[A-Za-z]))"
)
CELL_WITH_A_WORD = re.compile(rb'[\n\t;,][ "]*+' + WORD)
STARTS_WITH_A_WORD = re.compile(WORD.decode())
NUMBER = re.compile(r"(?i)[-+(]*\.?\d[-+\d.,edqij() ]*")
NOT_FINITE = re.compile(r"(?i)[-+(]*(inf|infinity|nan)")  # This may be a number or a note.
MAY_BE_A_VALUE = re.compile(r"(?i)\d|\b(true|false|yes|no|none|null|nan|inf|pi|zero|one)\b")
NUMBER_WITH_ITS_DELIMITER = re.compile(rb" *[^\s;]+ *;?")


def continues_upward(title: bytes, row: bytes) -> bool:
    """Return whether a line that starts with a word is a row like the next one, with a label."""
    for delimiter in DELIMITERS:
        above, below = ([*map(_kind, _cells(line, delimiter))] for line in (title, row))
        pairs = set(itertools.zip_longest(above, below, fillvalue="empty"))
        clashes = pairs & {("word", "number"), ("other", "number"), ("number", "word")}
        if (
            len(above) > 1
            and not clashes
            and any({*pair} <= {"number", "either"} for pair in pairs)
        ):
            return True
    return False


def without_notes(body: bytes) -> tuple[bytes, dict[int, bool]]:
    """Empty the columns that hold words and no number.

    Also return their places, and for each whether it could be values that are badly spelled.
    """
    if CELL_WITH_A_WORD.search(b"\n" + body):
        for delimiter in DELIMITERS:
            if delimiter.encode() in body and (found := _without_notes(body, delimiter)):
                return found
    return body, {}


def empty_cells(body: bytes, first_line: int) -> list[bool]:
    """Return which cells of the first row are empty. Raise if another row differs in that.

    Semicolons stand between the cells, and each row has the same count of numbers.
    """
    start = body.rfind(b"\n", 0, len(body) - len(body.lstrip(b" ;\n"))) + 1
    body, first_line = body[start:], first_line + body.count(b"\n", 0, start)
    first_row = body.partition(b"\n")[0]
    first = _layout(first_row)
    if re.search(rb"[\n;] *;", b"\n" + body):
        for number, line in enumerate(io.BytesIO(_layout(body)), first_line):
            if (layout := line.rstrip(b"; \n")) and layout != first.rstrip(b"; "):
                cell = next(i for i, mark in enumerate(layout) if mark != first[i])
                at, other = (
                    (number, first_line) if first[cell] == ord("x") else (first_line, number)
                )
                raise ValueError(
                    f"line {at}: cell {cell + 1} is empty, and in line {other} it is not; write 0 "
                    "if it stands for 0, and otherwise leave one delimiter between the numbers"
                )
    ends_empty = first_row.rstrip().endswith(b";")
    return [mark == ord(";") for mark in first.strip()] + [True] * ends_empty


def are_aligned_by_tabs(body: bytes) -> bool:
    """Return whether several tabs in a row only line the numbers up, and are no empty cells."""
    if b"\t\t" not in body or re.search(rb"(?m)\t$", body):
        return False
    return any(
        len({_word_starts(line.expandtabs(size)) for line in io.BytesIO(body)} - {()}) == 1
        for size in (8, 4)
    )


def has_gaps_in_fixed_columns(body: bytes, width: int) -> bool:
    """Return whether blanks lay out more than `width` columns, though each row has that many."""
    lines = np.array([line for line in body.splitlines() if line.strip()])
    is_filled = lines.view(np.uint8).reshape(len(lines), -1) > ord(" ")
    starts = np.flatnonzero(np.diff(is_filled.any(axis=0), prepend=False))[::2]
    rows_in_each = np.logical_or.reduceat(is_filled, starts, axis=1).sum(axis=0)
    return int(np.count_nonzero(rows_in_each > 1)) > width


def _layout(text: bytes) -> bytes:
    """Return an x for each number, and a semicolon for each empty cell before a delimiter."""
    return rewritten(text, NUMBER_WITH_ITS_DELIMITER, b"x").replace(b" ", b"")


def _word_starts(line: bytes) -> tuple[int, ...]:
    return tuple(word.start() for word in re.finditer(rb"\S+", line))


def _kind(cell: str) -> str:
    if STARTS_WITH_A_WORD.match(cell):
        return "word"
    if NUMBER.fullmatch(cell):
        return "number"
    return "either" if NOT_FINITE.fullmatch(cell) else "other" if cell else "empty"


def _cells(line: bytes, delimiter: str) -> list[str]:
    cells = re.split(f'{delimiter}(?=[^"]*+(?:"[^"]*+"[^"]*+)*+$)', line[:4096].decode("latin-1"))
    return [cell.strip(' "\n') for cell in cells]


def _without_notes(body: bytes, delimiter: str) -> tuple[bytes, dict[int, bool]] | None:
    def rows() -> Iterator[tuple[list[str], int]]:
        lines = io.StringIO(body.decode("latin-1"))
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        return (([cell.strip() for cell in row], reader.line_num) for row in reader)

    places: defaultdict[str, set[int]] = defaultdict(set)
    try:
        for row, _ in rows():
            for place, cell in enumerate(row):
                places[kind := _kind(cell)].add(place)
                if kind != "number" and MAY_BE_A_VALUE.search(cell):
                    places["value"].add(place)
    except csv.Error:
        return None
    notes, numbers = places["word"], places["number"]
    if (
        not (notes and numbers | places["either"] - notes)
        or numbers & notes
        or places["other"] - notes
    ):
        return None
    plain, written = io.StringIO(), 0
    for row, line in rows():
        cells = ["" if place in notes else cell for place, cell in enumerate(row)]
        if not any(cells):  # A note whose numbers are missing stays, and is refused later.
            cells = [" ".join(cell.split()) for cell in row]
        # A quoted note may span several lines, and the later lines keep their numbers.
        plain.write(";".join(cells) + "\n" * (line - written))
        written = line
    return plain.getvalue().encode("latin-1"), {place: place in places["value"] for place in notes}

"""Reads tables of numbers, as people type them and as spreadsheets and programs save them."""

from __future__ import annotations

import re
from typing import IO

from .. import memory
from ..choosing import Request, Variable
from ..errors import UnfitTable
from .matrices import read_matrix, read_rows
from .tables import split_table
from .vectors import read_vector

# A line of numbers has no word but those that stand for a number, or has a numeric cell.
NUMBERS = re.compile(
    rb"(?i)(?=.*(\d|inf|nan))(?:infinity|inf|nan|[a-z](?![a-z])|[^a-z\0])*+"
    rb'|(.*[,;\t] *)?"?[-+]?[\d.]++(e[-+]?\d+)?"? *([,;\t].*)?'
)


def recognises(start: bytes) -> bool:
    """Tell a table from prose, by whether most lines or the last few are numbers."""
    whole = start.rstrip(b"+-.(")  # The first number may be cut off before its first digit.
    uncommented = (re.split(rb"[#%]", line)[0] for line in whole.splitlines())
    lines = [line for line in uncommented if line.strip(b' \t,;"')]
    if b"\0" in start or not lines:
        return b"\0" not in start and bool(start)  # The numbers may come after long comments.
    numeric = [NUMBERS.fullmatch(line) is not None for line in lines]
    return 2 * sum(numeric) >= len(numeric) or all(numeric[-2:])


def read(stream: IO[bytes], request: Request) -> Variable:
    text = str(memory.contents(stream), "utf-8-sig", "replace")
    if request.length is not None:
        return Variable(read_vector(split_table(text), request.length))
    if request.is_dense:
        return Variable(read_rows(split_table(text)))
    if banner := re.search(r"(?i)%%MatrixMarket matrix", text):  # It is no mere comment.
        line = 1 + text.count("\n", 0, banner.start())
        raise ValueError(f"line {line}: a Matrix Market banner must start the file")
    try:
        return Variable(read_matrix(split_table(text)), unmarked_triangles=("upper", "lower"))
    except ValueError as error:
        raise UnfitTable(error) from None

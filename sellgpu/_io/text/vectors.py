"""Finds the vector in a table of numbers."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import UnfitTable, shown
from .tables import Columns, Table

# pandas and R leave the heading of their column of row numbers empty.
ROW_NUMBER_HEADINGS = ("", "i", "id", "index", "n", "node", "row")
VALUE_HEADINGS = {"data", "val", "value", "values", "weight"}
COMPLEX_HEADINGS = re.compile(r"re(al)? im(ag(inary)?)?")


def read_vector(table: Table, length: int) -> NDArray[Any]:
    """Return one row or column, or two columns whose headings say what they are."""
    columns = table.columns()
    x, are_parts = columns.numbers, _has_complex_parts(columns)
    if are_parts and (x.shape[1] != 2 or len(columns.headings) != 2):
        raise ValueError(f"line {table.line}: each row needs a real and an imaginary part")
    if x.shape[1] == 2 and (len(x) == length > 1 or are_parts or starts_with_row_numbers(columns)):
        x = _from_two_columns(columns, table)
    elif x.shape == (length, 1) and length > 1 and _lacks_its_values(columns):
        raise ValueError(
            f"line {table.line}: the column of row numbers has no values beside it that are plain "
            "numbers; if it holds the values itself, give it the heading 'value'"
        )
    if x.size != length or min(x.shape) > 1:
        held = f"{x.size}" if 1 in x.shape else f"{len(x)} rows of {x.shape[1]}"
        raise UnfitTable(
            f"expected a vector of {length} numbers, and from line {table.line} on there are {held}"
        )
    return x.ravel() if x.imag.any() else x.real.ravel()


def _has_complex_parts(columns: Columns) -> bool:
    """Return whether the headings name both parts, of which one may be above an empty column."""
    named, empty = columns.headings, columns.empty_headings
    orders = (" ".join(headings) for headings in (named, named + empty, empty + named))
    return any(map(COMPLEX_HEADINGS.fullmatch, orders)) and np.isrealobj(columns.numbers)


def _lacks_its_values(columns: Columns) -> bool:
    heading = columns.headings[0] if columns.headings else None
    if heading in VALUE_HEADINGS:
        return False
    if VALUE_HEADINGS.intersection(columns.unused_headings):
        return True
    x = columns.numbers.ravel()
    if columns.has_doubtful_notes and are_whole(x).all() and len(np.unique(x)) == len(x):
        return True
    return starts_with_row_numbers(columns) or bool(
        heading in ROW_NUMBER_HEADINGS and columns.empty_headings
    )


def are_whole(numbers: NDArray[Any]) -> NDArray[Any]:
    return np.isfinite(numbers) & (numbers == np.floor(abs(numbers)))


def starts_with_row_numbers(columns: Columns) -> bool:
    x, headings = columns.numbers, columns.headings
    is_headed = bool(headings) and headings[0] in ROW_NUMBER_HEADINGS
    is_alone = x.shape[1] == 1 and headings[:1] == [""] and not columns.unused_headings
    return is_headed and not is_alone and x[0, 0] in (0, 1) and bool((np.diff(x[:, 0]) == 1).all())


def _from_two_columns(columns: Columns, table: Table) -> NDArray[Any]:
    if _has_complex_parts(columns):
        return np.ascontiguousarray(columns.numbers).view(complex)
    if starts_with_row_numbers(columns):
        return columns.numbers[:, 1:]
    if len(columns.headings) == 2 and columns.headings[0] in ROW_NUMBER_HEADINGS:
        raise ValueError(
            f"line {table.line}: the row numbers do not count up from 0 or 1; sort the rows by "
            "them, or remove that column"
        )
    line = table.body.partition(b"\n")[0].strip()
    comma = "one number with a decimal comma, or " if re.fullmatch(rb"-?\d+,\d\S*", line) else ""
    raise ValueError(
        f"line {table.line}: {shown(line)} is {comma}two columns; write one column with decimal "
        "points, or put the headings 'index,value' or 'real,imag' above two"
    )

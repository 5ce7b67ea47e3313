"""Finds the matrix in a table of numbers, where only one matrix can be meant.

Triplets and edges leave the shape open, and also whether the indices count from 0 or from 1. A
first line with the sizes settles both, if the first or the last row or column has an entry.
"""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from .. import memory
from ..errors import shown
from . import cells
from .tables import Columns, Table
from .vectors import VALUE_HEADINGS, are_whole, starts_with_row_numbers

ROW_HEADING = re.compile(r"i|rows?([-_.]?(id|idx|ind|index))?")
COLUMN_HEADING = re.compile(r"j|col(umn)?s?([-_.]?(id|idx|ind|index))?")
COMPLEX_PART = re.compile(r"re(al)?|im(ag(inary)?)?")


def read_matrix(table: Table) -> Any:
    """Return triplets or edges under a size line as a sparse matrix, or a square table as dense."""
    first = table.first_line().columns().numbers.ravel()
    rest = table.after_first_line()
    below = rest.with_single_tabs().columns()  # Between the parts of an entry, tabs only align.
    entries = below.numbers
    if entries.shape[1] in (2, 3) and _is_size_line(first, below, rest.heading != table.heading):
        if tuple(first) == entries.shape and not _has_index_headings(below):
            raise ValueError(
                f"line {table.line}: the {len(entries)} rows below may be a dense matrix of these "
                f"sizes; if they are triplets, add their count, {len(entries)}, to this line"
            )
        _check_columns(below, rest.line)
        return _sparse(below, (int(first[0].real), int(first[1].real)))

    columns = table.columns()
    rows, width = columns.numbers.shape
    has_labels = columns.headings[:1] == [""] and all(columns.headings[1:])
    if is_numbered := has_labels and width == rows + 1 > 2 and starts_with_row_numbers(columns):
        columns = columns._replace(numbers=columns.numbers[:, 1:], headings=columns.headings[1:])
    numbers = columns.numbers
    rows, width = numbers.shape
    starts_with_indices = are_whole(numbers[:, :2]).all(axis=1)
    if width in (2, 3) and starts_with_indices.all():
        _check_columns(columns, table.line)
        raise ValueError(_how_to_read_entries(columns, table.line))
    if not is_numbered and width > 1 and rows - width in (0, 1):
        if rows > 1 and (has_labels or starts_with_row_numbers(columns)):
            raise ValueError(f"line {table.line}: the first column seems to number the rows")
        _check_numbering(table, numbers)
    # A square table as narrow as an entry, which may be complex, could be a few entries.
    if rows == width and not (width in (2, 3, 4) and 2 * starts_with_indices.sum() > rows):
        return _dense(table, columns)
    if 1 in numbers.shape:
        raise ValueError(f"it seems to be a vector of {numbers.size:,} numbers, not a matrix")
    raise ValueError(
        f"line {table.line}: it is a table of {rows:,} x {width:,} numbers, but not triplets "
        "'row column value', nor clearly a dense square matrix; save it as Matrix Market or .npy"
    )


def read_rows(table: Table) -> NDArray[Any]:
    """Return a table that is known to be dense, less a column that is headed as row numbers."""
    numbers = _dense(table, columns := table.columns())
    if starts_with_row_numbers(columns):
        return numbers[:, 1:]
    _check_numbering(table, numbers)
    return numbers


def _dense(table: Table, columns: Columns) -> NDArray[Any]:
    """Return a dense table, unless a row or a column of it may be missing or be no entries."""
    numbers, line = columns.numbers, table.line
    if columns.empty_headings:
        raise _empty_column(columns.empty_headings[0], line)
    if columns.inner_gap:
        raise _empty_column(columns.inner_gap, line)
    row = re.search(rb'\n[ "]*[,;\t][ ",;\t]*\n(?=[\s",;]*+.)', table.body)
    if row and (columns.has_gap or re.match(rb'[ "]*[,;\t]', table.body)):
        line += 1 + table.body.count(b"\n", 0, row.start())
        raise ValueError(f"line {line}: this row and a column are empty; fill or remove them")
    is_fixed = not re.search(rb"[,;\tij]", table.body)
    if is_fixed and cells.has_gaps_in_fixed_columns(table.body, numbers.shape[1]):
        raise ValueError(f"line {line}: the columns below have empty cells; write 0 in them")
    return numbers


def _check_numbering(table: Table, x: NDArray[Any]) -> None:
    """Refuse a table whose first row or column may be the numbers that pandas or R add."""
    start = re.match(rb'"?([01])"?([,;\t ])', table.body)
    # Typed matrices of integers often start with 1 2 3, or with 0 1 2.
    if not start or ((start[1] == b"1" or start[2] == b" ") and (x == x.round()).all()):
        return
    for side, other, numbers in (("row", "columns", x[0]), ("column", "rows", x[:, 0])):
        if len(numbers) > 2 + numbers[0].real and (np.diff(numbers) == 1).all():
            raise ValueError(
                f"line {table.line}: the first {side} seems to number the {other}; remove it, or "
                f"if it holds entries, write the first as {start[1].decode()}.0"
            )


def _is_size_line(first: NDArray[Any], below: Columns, is_above_headings: bool) -> bool:
    """Return whether `first` is 'rows columns' or 'rows columns entries', and not an entry."""
    entries, places = below.numbers, _places(below)
    if len(first) not in (2, 3) or not are_whole(first).all() or not first[:2].all():
        return False
    if len(first) != entries.shape[1]:
        if len(first) == 3 and first[2] != len(entries):
            raise ValueError(f"the size line announces {first[2]:g} edges, not {len(entries)}")
        return True
    if len(first) == 2 or first[2] != len(entries):
        return False
    # It could be the last entry of the matrix, whose value happens to be the count.
    corner_is_listed = (places == first[:2]).all(axis=1).any()
    fits = (places.real <= first[:2].real).all()
    return bool(fits and (is_above_headings or corner_is_listed or first[2] not in entries[:, 2]))


def _check_columns(columns: Columns, line: int) -> None:
    """Refuse entries whose numbers may not be a row, a column and then any value."""
    headings, width = columns.headings, columns.numbers.shape[1]
    if len(headings) == 3 and (
        VALUE_HEADINGS.intersection(headings[:2]) or _is_index_heading(headings[2])
    ):
        raise ValueError("the headings put the values before an index; move them to the end")
    missing = [*filter(_is_index_heading, columns.empty_headings)]
    if not VALUE_HEADINGS.intersection(headings[2:width]):
        missing += VALUE_HEADINGS.intersection(columns.unused_headings + headings[width:])
    missing += filter(COMPLEX_PART.fullmatch, columns.unused_headings)
    if missing:
        raise _empty_column(missing[0], line)
    are_edges_by_headings = len(headings) == 2 and all(headings) and not columns.unused_headings
    if width == 2 and (columns.has_gap or columns.empty_headings) and not are_edges_by_headings:
        raise ValueError(
            f"line {line}: each row has two numbers and a cell without one, so the values may be "
            "missing; for an edge list, keep only its two columns, under the headings 'row,col'"
        )
    if columns.inner_gap and not VALUE_HEADINGS.intersection(headings[2:]):
        raise _empty_column(columns.inner_gap, line)


def _empty_column(column: str | int, line: int) -> ValueError:
    name = f"the column {shown(column)}" if isinstance(column, str) else f"column {column}"
    return ValueError(f"line {line}: {name} has no numbers; fill or remove it")


def _places(columns: Columns) -> NDArray[Any]:
    has_columns_first = columns.headings and COLUMN_HEADING.fullmatch(columns.headings[0])
    return columns.numbers[:, 1::-1] if has_columns_first else columns.numbers[:, :2]


def _sparse(columns: Columns, shape: tuple[int, int]) -> Any:
    entries, places = columns.numbers, _places(columns)
    memory.check_claim(*shape, len(entries))
    base = 0 if (places == 0).any() else 1
    inside = are_whole(places) & (places.real >= base) & (places.real < np.add(shape, base))
    if not inside.all():
        entry, axis = np.argwhere(~inside)[0]
        raise ValueError(
            f"entry {entry + 1:,} after the size line has the index {places[entry, axis]:g}, "
            f"which is not one of {base} to {shape[axis] - 1 + base}"
        )
    if base == 1 and not (places == shape).any():
        raise ValueError(
            "no index is 0 or equals a size, so they may count from 0 or from 1; add an entry "
            "with the value 0 in the last row and column"
        )
    values = entries[:, 2] if entries.shape[1] == 3 else np.ones(len(entries))
    return scipy.sparse.coo_array((values, tuple(places.real.T.astype(np.int64) - base)), shape)


def _is_index_heading(heading: str) -> bool:
    return bool(ROW_HEADING.fullmatch(heading) or COLUMN_HEADING.fullmatch(heading))


def _has_index_headings(columns: Columns) -> bool:
    return sum(map(_is_index_heading, columns.headings)) == 2


def _how_to_read_entries(columns: Columns, line: int) -> str:
    entries, places = columns.numbers, _places(columns).real
    base = 0 if (places == 0).any() else 1
    height, width = (int(index) + 1 - base for index in places.max(axis=0))
    kind = "triplets 'row column value'" if entries.shape[1] == 3 else "an edge list 'row column'"
    sizes = f"{height} {width}"
    # Two sizes alone could be an edge, or announce a dense matrix.
    if entries.shape[1] == 2 or entries.shape == (height, width):
        sizes += f" {len(entries)}"
    may_be_sizes = entries.shape[1] == 3 and len(entries) > 1 and (places <= places[0]).all()
    if may_be_sizes and entries[0, 2] == len(entries) - 1:
        return (
            f"line {line}: this may be the size line or an entry. If it is the size line, put the "
            f"headings 'row col value' below it. If it is an entry, put the line '{sizes}' above it"
        )
    other_reading = ""
    if len(entries) <= 3:
        other_reading = ". If it is dense, save it as Matrix Market or .npy"
    elif may_be_sizes:
        other_reading = f". If this is the size line, it must announce {len(entries) - 1} entries"
    elif entries.shape[1] == 2 and height != width:
        other_reading = f". For a graph's square matrix, write {max(height, width)} for both sizes"
    return (
        f"line {line}: it seems to be {kind} counting from {base}, but it does not give the "
        f"matrix's shape. If that is {height} x {width}, put the line '{sizes}' above the entries"
        f"{other_reading}"
    )

"""Finds where the numbers of a line stand, by a Fortran format such as ``(1X,5(1PE16.8))``."""

from __future__ import annotations

import itertools
import math
import re
from typing import NamedTuple

from .errors import shown

INNERMOST_GROUP = re.compile(rb"(\d*)\(([^()]*)\)")
# A descriptor is a scale factor, columns to skip, a column to go to, or a repeated field.
DESCRIPTOR = re.compile(
    rb"(?P<scale>[-+]?\d+)P|(?P<skip>\d*)X|T(?P<side>[LR]?)(?P<tab>\d+)"
    rb"|(?P<repeats>\d*)(?P<letter>E[SN]?|[DFGI])(?P<width>\d+)"
    rb"(?:\.(?P<decimals>\d+))?(?:E\d)?"
)
MOST_DESCRIPTORS = 1 << 16


class Format(NamedTuple):
    first_fields: list[slice]
    later_fields: list[slice]  # Later lines start again at the last outer group, if there is one.
    has_scale: bool
    fixed_scale: int  # The scale factor, if the format starts with its only one and has F fields.
    has_decimals: bool

    def fields(self, line: int) -> list[slice]:
        return self.later_fields if line else self.first_fields

    def lines_for(self, count: int) -> int:
        later = max(count - len(self.first_fields), 0)
        return (count > 0) + math.ceil(later / len(self.later_fields))

    def cut(self, lines: list[bytes], count: int) -> list[bytes]:
        """Return the first `count` fields. If the last splits a real number, it has both parts."""
        places = ((line, field) for i, line in enumerate(lines) for field in self.fields(i))
        kept = list(itertools.islice(places, count))
        fields = [line[field] for line, field in kept]
        if kept and self.has_decimals:
            line, last = kept[-1]
            if re.match(rb"\S([\d.]|[DE][-+\d])|[DE][-+]", line[last.stop - 1 :], re.IGNORECASE):
                fields[-1] = b" ".join((fields[-1], line[last.stop :]))
        return fields

    def leaves_a_field_blank(self, lines: list[bytes], count: int) -> bool:
        """Return whether the numbers keep to their fields, yet one of `count` fields is blank."""
        fields = self.cut(lines, count)
        if all(map(bytes.strip, fields)):
            return False
        widths = (field.stop - field.start for i in itertools.count() for field in self.fields(i))
        return all(
            field.split() in ([], [field.lstrip()]) and (len(field) == width or not field.strip())
            for field, width in zip(fields, widths, strict=False)
        )


def parse_format(text: bytes) -> Format:
    """Parse a format in capitals and without blanks. Any text after its last bracket is ignored."""
    depths = list(itertools.accumulate((c == ord("(")) - (c == ord(")")) for c in text))
    inner = text[1 : depths.index(0)] if 0 in depths else b""
    groups = [m.start() for m in re.finditer(rb"\d*\(", inner) if depths[m.end()] == 2]
    first, later = _descriptors(inner), _descriptors(inner[groups[-1] if groups else 0 :])
    if not _fields(first) or not _fields(later):
        raise ValueError(f"{shown(text)} is not a Fortran format such as (5E16.8)")
    scales = [int(each["scale"] or 0) for each in first]
    is_fixed = all(each["letter"] in (None, b"F") for each in first) and not any(scales[1:])
    has_decimals = any(int(each["decimals"] or 0) and each["letter"] != b"I" for each in first)
    return Format(_fields(first), _fields(later), any(scales), scales[0] * is_fixed, has_decimals)


def _descriptors(text: bytes) -> list[re.Match[bytes]]:
    """Return the descriptors with their groups written out, or none if one is unknown."""
    while group := INNERMOST_GROUP.search(text):
        repeats = int(group[1] or 1)
        if len(text) + repeats * len(group[0]) > MOST_DESCRIPTORS:
            return []
        text = text[: group.start()] + b",".join([group[2]] * repeats) + text[group.end() :]
    return [] if DESCRIPTOR.sub(b"", text).strip(b",") else list(DESCRIPTOR.finditer(text))


def _fields(descriptors: list[re.Match[bytes]]) -> list[slice]:
    fields: list[slice] = []
    column = 0
    for each in descriptors:
        if each["skip"] is not None:
            column += int(each["skip"] or 1)
        elif each["tab"]:
            tab = int(each["tab"])
            column = max({b"": tab - 1, b"L": column - tab, b"R": column + tab}[each["side"]], 0)
        elif each["width"]:
            width, repeats = max(int(each["width"]), 1), max(int(each["repeats"] or 1), 1)
            for _ in range(min(repeats, MOST_DESCRIPTORS - len(fields))):
                fields.append(slice(column, column := column + width))
    return fields

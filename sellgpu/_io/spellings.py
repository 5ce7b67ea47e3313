"""Rewrites numbers as other programs print them, for the readers of all text formats."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .errors import shown
from .memory import Bytes

Replacement: TypeAlias = bytes | Callable[[re.Match[bytes]], bytes]

# A pattern starts with the character that it looks for, which `re` finds quickly.
FORTRAN_EXPONENTS = (
    (re.compile(rb"[dDqQ](?<=[\d.].)(?=[-+]?\d)"), b"e"),
    (re.compile(rb"(\.\d+)([-+]\d{3})(?!\S)"), rb"\1e\2"),  # At three digits the letter is lost.
)
DECIMAL = re.compile(rb"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,9})?")
MOST_INTEGER_DIGITS = 30

LINE_END = re.compile(rb"\n|\r\n?")
REWRITTEN_BYTES = 1 << 16


def rewritten(
    text: Bytes, pattern: re.Pattern[bytes], replacement: Replacement, start: int = 0
) -> bytes:
    """Return ``pattern.sub(replacement, text[start:])``, for a pattern that stays within a line.

    It takes a few lines at a time, because `sub` keeps some hundred bytes for each match.
    """
    result = io.BytesIO()
    while start < len(text):
        line_end = LINE_END.search(text, start + REWRITTEN_BYTES)
        end = line_end.end() if line_end else len(text)
        result.write(pattern.sub(replacement, text[start:end]))
        start = end
    return result.getvalue()


def with_plain_exponents(text: bytes) -> bytes:
    for pattern, replacement in FORTRAN_EXPONENTS:
        text = rewritten(text, pattern, replacement)
    return text


def check_range(numbers: NDArray[Any], text: bytes, first_line: int | None = None) -> None:
    """Refuse a finite number of `text` that has become infinite in `numbers`."""
    for word in DECIMAL.finditer(text) if np.isinf(numbers).any() else ():
        if math.isinf(float(word[0])):
            line = first_line and first_line + text.count(b"\n", 0, word.start())
            raise ValueError(
                f"line {line}: " * bool(line) + f"{shown(word[0])} does not fit float64"
            )


def as_integer(word: bytes) -> bytes:
    """Return a whole number such as ``3e+05`` or ``7.0`` in digits alone, and other words as is."""
    if word.isdigit() or not DECIMAL.fullmatch(word):
        return word
    number = Decimal(word.decode())
    if number and not 0 <= number.adjusted() < MOST_INTEGER_DIGITS:
        return word
    return b"%d" % int(number) if int(number) == number else word

"""Arithmetic on counts and offsets."""

from __future__ import annotations

import numpy as np

from .types import Array


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def running_starts(sizes: Array) -> Array:
    """Return where each of several pieces starts, and where the last one ends, on the host."""
    starts = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, dtype=np.int64, out=starts[1:])
    return starts

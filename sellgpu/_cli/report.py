"""Prints a command's progress, and its results as lines or as one JSON object at the end."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, TypeVar

from tqdm import tqdm

T = TypeVar("T")


class Status(IntEnum):
    SUCCESS = 0
    ERROR = 1
    USAGE = 2
    NOT_CONVERGED = 3


class Report:
    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self._facts: dict[str, Any] = {}

    def line(self, label: str, text: str = "", **facts: Any) -> None:
        """Print `text` for people, and keep `facts`, which say the same, for the JSON object."""
        self.add(**facts)
        if not self.as_json:
            print(printable(f"{label:14} {text}").rstrip(), flush=True)

    def add(self, **facts: Any) -> None:
        self._facts |= facts

    def finish(self) -> None:
        if self.as_json:
            print(json.dumps(_without_nan(self._facts), indent=2), flush=True)


def _without_nan(value: Any) -> Any:
    """Replace NaN and infinity, which JSON lacks, with None."""
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_nan, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def printable(text: str) -> str:
    """Return one line, in which a file's name or content cannot steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(text.splitlines()))


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.2f} {unit}"
    return f"{seconds * 1e6:.1f} us"


# These two draw on standard error if that is a terminal, and erase themselves when done.


def progress(items: Iterable[T], what: str) -> Iterator[T]:
    with tqdm(items, what, leave=False, disable=None) as bar:
        yield from bar


@contextmanager
def busy(what: str) -> Iterator[None]:
    """Show the name of a step that cannot tell how far it has come."""
    with tqdm(desc=what, bar_format="{desc} ...", leave=False, disable=None):
        yield

"""A word on the terminal, so that a wait does not look like a hang."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class Notice:
    """Is shown once, when the waits that it stands for have together outlasted `patience`."""

    def __init__(self, text: str, patience: float = 1.5) -> None:
        self._text, self._seconds_left, self._was_shown = text, patience, False

    @contextmanager
    def if_slow(self) -> Iterator[None]:
        if self._was_shown or not (sys.stderr and sys.stderr.isatty()):
            yield
            return
        start, timer = time.monotonic(), threading.Timer(self._seconds_left, self._show)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            self._seconds_left -= time.monotonic() - start

    def _show(self) -> None:
        self._was_shown = True
        print(self._text, file=sys.stderr, flush=True)

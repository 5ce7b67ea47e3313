"""Keeps BLAS to one thread while it works on a small dense matrix."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

from .locks import Guard

# BLAS itself uses one thread below these orders, and more threads pay above them.
SMALL_ORDERS = range(26, 1000)

_guard = Guard()


@contextmanager
def few_threads(order: int) -> Iterator[None]:
    """A context for calls of LAPACK on matrices of that order.

    LAPACK would wake a thread for each core many times over. On a virtual machine that can take a
    hundred times as long as the arithmetic, while the GPU waits.
    """
    if order not in SMALL_ORDERS:
        yield
        return
    # The limit holds for the process, so two threads must not restore it in the wrong order.
    with _guard.lock, _libraries().limit(limits=1):
        yield


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")

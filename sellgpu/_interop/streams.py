"""Lets sellgpu work on a CUDA stream that belongs to another library."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def on_stream(device: int, handle: int) -> Iterator[None]:
    """Makes that GPU, and the stream with that CUDA handle, the current ones of CuPy."""
    from cupy.cuda import Device, Stream

    from .._backends.streams import Handle, using

    with Device(device), using(Stream.from_external(Handle(handle)) if handle else Stream.null):
        yield

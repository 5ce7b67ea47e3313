"""A halo's way out of a GPU and back, on a mock whose streams work only when waited for."""

import ctypes
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from sellgpu import _cpu
from sellgpu._backends.mirror import Relay


class Stream:
    def __init__(self):
        self.queue, self.done, self.ptr = [], 0, self

    def synchronize(self, until=None):
        while self.done < (len(self.queue) if until is None else until):
            self.done += 1
            self.queue[self.done - 1]()

    def record(self):
        (event := Event()).record(self)
        return event

    def wait_event(self, event):
        self.queue.append(event.synchronize)


class Event:
    def __init__(self, disable_timing=False):
        self.synchronize = lambda: None

    def record(self, stream):
        self.synchronize = partial(stream.synchronize, len(stream.queue))


def copy_later(target, source, size, kind, stream):
    stream.queue.append(lambda: ctypes.memmove(target, source, size))


@pytest.mark.parametrize("takes_device_buffers", [False, True])
def test_the_exchange_overlaps_the_work(monkeypatch, takes_device_buffers):
    stream, side, log = Stream(), Stream(), []
    streams = SimpleNamespace(side_stream=lambda device: side)
    monkeypatch.setitem(sys.modules, "sellgpu._backends.streams", streams)
    cuda = SimpleNamespace(
        alloc_pinned_memory=bytearray,
        Event=Event,
        get_current_stream=lambda: stream,
        runtime=SimpleNamespace(memcpyAsync=copy_later, memcpyDefault=0),
    )
    xp = SimpleNamespace(zeros=np.zeros, cuda=cuda)
    backend, bound = SimpleNamespace(device=0, xp=xp, address=_cpu.address), []

    class Exchange:
        def __init__(self, sent, received, address):
            bound.extend((sent, received))

        def __enter__(self):
            bound[1][:] = -bound[0]
            log.append("exchange")

        def __exit__(self, *error):
            pass

    relay = Relay(backend, Exchange, ((3,), (3,)), np.dtype(float), takes_device_buffers)
    assert [bound[0] is relay.sent, bound[1] is relay.received] == [takes_device_buffers] * 2
    for value in (1, 2):
        stream.queue.append(lambda value=value: relay.sent.fill(value))
        relay.during(lambda: stream.queue.append(lambda: log.append("work")))
        stream.queue.append(lambda: log.append(relay.received.tolist()))
    stream.synchronize()
    # The host never waited for the work, and no halo came before the last one had been read.
    assert log == ["exchange", "work", [-1] * 3, "exchange", "work", [-2] * 3]

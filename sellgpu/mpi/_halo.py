"""The halo exchange: the entries of x that ranks send to each other in a product."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI

from .. import _cpu
from .._base.types import Array

WORD = MPI.UINT32_T  # every dtype travels as these: MPI may abort on a message of another type
HEADER, LONG, FIRST_SIZE = range(3)  # tags


class Neighbours(NamedTuple):
    """Ranks, each with its piece of a buffer."""

    pieces: dict[int, slice]
    total: int

    @classmethod
    def of(cls, counts: Array) -> Neighbours:
        """From a count for every rank."""
        ends = np.cumsum(counts).tolist()
        ranks = np.flatnonzero(counts).tolist()
        return cls({r: slice(ends[r] - int(counts[r]), ends[r]) for r in ranks}, ends[-1])


class Halo(NamedTuple):
    """The ranks that this one sends to and receives from."""

    comm: Any
    targets: Neighbours
    sources: Neighbours

    @classmethod
    def plan(cls, comm: Any, ghosts: Array, starts: Array) -> tuple[Halo, Array]:
        """Also returns the columns to send, given the sorted ones wanted and each rank's first."""
        wanted = np.diff(np.searchsorted(ghosts, starts))
        owed = np.empty_like(wanted)
        comm.Alltoall(wanted, owed)
        halo = cls(comm, Neighbours.of(owed), Neighbours.of(wanted))
        columns = np.empty(halo.targets.total, ghosts.dtype)
        with halo.reversed().exchange(ghosts, columns):
            return halo, columns

    def reversed(self) -> Halo:
        return Halo(self.comm, self.sources, self.targets)

    def exchange(
        self, sent: Array, received: Array, address: Callable[[Array], int] = _cpu.address
    ) -> Exchange:
        """Binds two contiguous arrays, whose rows travel. `address` locates those of a GPU."""
        return Exchange(self, sent, received, address)


class Exchange:
    """A context manager, in whose block the messages are under way. It can be used again.

    Receives are posted before anything is sent, so that the library need not buffer a message. But
    Open MPI writes a message that is too long past the end of the buffer. So a message's tag is its
    size, and a receive matches only one that fits. A header travels beside it with the size and the
    dtype, so that a mismatch is an error and not an endless wait. A message too long to have such a
    tag is received once its header has been checked.
    """

    def __init__(
        self, halo: Halo, sent: Array, received: Array, address: Callable[[Array], int]
    ) -> None:
        self._comm, self._arrays = halo.comm, (sent, received)
        self._outgoing = _messages(halo.targets, sent, address(sent))
        self._incoming = _messages(halo.sources, received, address(received))
        self._headers = [np.empty_like(message.header) for message in self._incoming]

    def __enter__(self) -> None:
        comm = self._comm
        self._receives = [
            None if tag == LONG else comm.Irecv(buffer, rank, tag)
            for rank, tag, buffer, _ in self._incoming
        ]
        self._header_receives = [
            comm.Irecv(header, message.rank, HEADER)
            for message, header in zip(self._incoming, self._headers, strict=True)
        ]
        self._sends = []
        for rank, tag, buffer, header in self._outgoing:
            self._sends += [comm.Isend(header, rank, HEADER), comm.Isend(buffer, rank, tag)]

    def __exit__(self, *_: object) -> None:
        comm, requests, odd_rank = self._comm, self._sends, None
        MPI.Request.Waitall(self._header_receives)
        for message, header, request in zip(
            self._incoming, self._headers, self._receives, strict=True
        ):
            rank, tag, buffer, expected = message
            if header.tobytes() != expected.tobytes():
                odd_rank = rank
                if (words := int(header[0])) != expected[0]:
                    if request is not None:
                        request.Cancel()
                        request.Wait()
                    # The message is received all the same, since its sender waits for that.
                    request, tag, buffer = None, _tag(words), [np.empty(words, np.uint32), WORD]
            requests.append(comm.Irecv(buffer, rank, tag) if request is None else request)
        MPI.Request.Waitall(requests)
        if odd_rank is not None:
            raise ValueError(
                f"ranks {comm.rank} and {odd_rank} exchange vectors of different sizes or dtypes; "
                "all ranks must make the same calls in the same order"
            )


class _Message(NamedTuple):
    """A neighbour's piece of an array."""

    rank: int
    tag: int
    buffer: list[Any]  # as mpi4py takes it
    header: Array  # the number of words, and the number of the dtype


def _messages(neighbours: Neighbours, array: Array, address: int) -> list[_Message]:
    row_bytes, messages = math.prod(array.shape[1:]) * array.itemsize, []
    assert len(array) == neighbours.total
    assert array.flags.c_contiguous
    for rank, piece in neighbours.pieces.items():
        size = (piece.stop - piece.start) * row_bytes
        buffer = MPI.buffer.fromaddress(address + piece.start * row_bytes, size)
        header = np.array([words := size // WORD.size, array.dtype.num], np.int64)
        messages.append(_Message(rank, _tag(words), [buffer, WORD], header))
    return messages


def _tag(words: int) -> int:
    return FIRST_SIZE + words if FIRST_SIZE + words <= _largest_tag() else LONG


@cache
def _largest_tag() -> int:
    return MPI.COMM_WORLD.Get_attr(MPI.TAG_UB) or 2**15 - 1  # the least that the standard allows

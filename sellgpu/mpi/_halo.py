"""The halo exchange: the entries of x that ranks send to each other in a product."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI

from .._base.types import Array

WORD = MPI.UINT32_T  # every dtype travels as these: MPI may abort on a message of another type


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

    @contextmanager
    def exchange(self, sent: Array, received: Array) -> Iterator[None]:
        """The rows of these NumPy arrays travel while the block runs."""
        comm, tag = self.comm, sent.dtype.num
        sends = [
            comm.Isend([sent[piece], WORD], rank, tag)
            for rank, piece in self.targets.pieces.items()
        ]
        try:
            yield
        finally:
            arrivals = {
                rank: _receive(comm, rank, tag, received[piece])
                for rank, piece in self.sources.pieces.items()
            }
            MPI.Request.Waitall(sends + [request for request, _ in arrivals.values()])
        for rank, (_, fits) in arrivals.items():
            if not fits:
                raise ValueError(
                    f"ranks {comm.rank} and {rank} exchange vectors of different sizes or dtypes; "
                    "all ranks must make the same calls in the same order"
                )


def _receive(comm: Any, rank: int, tag: int, buffer: Array) -> tuple[Any, bool]:
    """Starts to receive the next message from `rank`, and tells whether it is the kind expected.

    Its size is probed first, since Open MPI writes a long message past the end of its buffer.
    """
    message = comm.Mprobe(rank, MPI.ANY_TAG, status := MPI.Status())
    words = status.Get_count(WORD)
    fits = status.tag == tag and words * WORD.size == buffer.nbytes
    return message.Irecv([buffer if fits else np.empty(words, np.uint32), WORD]), fits

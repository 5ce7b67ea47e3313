"""The ranks of a communicator: their collective calls, and how they share a node."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from mpi4py import MPI
from mpi4py.util import pkl5

from .._backends.placement import gpu_for_rank, launched_place, share_of_threads
from .._base.types import Array
from .._operators.ranks import Collective, Ranks, T
from .._sell.options import Options
from ._operands import exchange, join_operator, split_operator


class MpiRanks(Ranks):
    """`Ranks` on a private duplicate of an MPI communicator."""

    def __init__(self, comm: Any) -> None:
        # A copy keeps our messages from the user's. pkl5 can send objects of more than 2 GiB.
        self.comm = pkl5.Intracomm(comm.Dup())
        self.rank, self.size = comm.rank, comm.size
        self._serial_numbers = itertools.count()
        self._node_rank, self._threads = _place_on_node(comm)

    @classmethod
    def of(cls, comm: Any) -> MpiRanks:
        """One for each communicator, since MPI can make only so many copies."""
        comm = MPI.COMM_WORLD if comm is None else comm
        if not isinstance(comm, MPI.Intracomm) or comm == MPI.COMM_NULL:
            raise TypeError(f"comm must be an mpi4py intracommunicator, not {comm!r}")
        ranks: Any = comm.Get_attr(_attribute())
        if ranks is None:
            comm.Set_attr(_attribute(), ranks := cls(comm))
        return ranks

    def gather(self, value: T) -> list[T]:
        return MPI.Comm.allgather(self.comm, value)  # pkl5's takes a round for each rank

    def have_same(self, number: int) -> bool:
        extremes = np.array([number, -number], np.int64)
        self.comm.Allreduce(MPI.IN_PLACE, extremes, MPI.MAX)
        return extremes.tolist() == [number, -number]

    def add_up(self, values: Array) -> None:
        # Allreduce need not give all ranks the same bits, and they would then stop at different
        # iterations.
        parts = np.empty((self.comm.size, len(values)), values.dtype)
        self.comm.Allgather(values, parts)
        with np.errstate(all="ignore"):
            np.add.reduce(parts, out=values)

    def deliver(self, parcels: dict[int, T]) -> dict[int, T]:
        is_target, is_source = np.zeros((2, self.size), np.uint8)
        is_target[list(parcels)] = 1
        self.comm.Alltoall(is_target, is_source)
        return exchange(self.comm, parcels, np.flatnonzero(is_source).tolist())

    def split(self, operator: Any) -> tuple[Any, Any]:
        return split_operator(self, operator) if self.size > 1 else (operator, None)

    def join(self, own: Any, outside: Any, convert: Callable[[Any], Any]) -> Any:
        return join_operator(self, own, outside, convert) if self.size > 1 else own

    def check_root(self, root: Any) -> int:
        if not isinstance(root, int | np.integer) or not 0 <= root < self.size:
            raise ValueError(f"root must be a rank from 0 to {self.size - 1}, not {root!r}")
        return int(root)

    def placed(self, options: Options) -> Options:
        """With this rank's GPU and share of the cores, where the user named none."""
        if options.device is None:
            options = replace(options, device=gpu_for_rank(options.backend, self._node_rank))
        if options.threads is None:
            options = replace(options, threads=self._threads)
        return options

    def new_collective(self) -> Collective:
        """For a new matrix. All ranks make theirs in the same order, so its number is the same."""
        return Collective("a distributed matrix", self, (next(self._serial_numbers), False, False))


def _place_on_node(comm: Any) -> tuple[int, int]:
    """This process's rank among all of the job's on its node, and its share of the threads."""
    node, cores = comm.Split_type(MPI.COMM_TYPE_SHARED), os.sched_getaffinity(0)
    rank, size = node.rank, node.size
    share = len(cores) // sum(not cores.isdisjoint(theirs) for theirs in node.allgather(cores))
    node.Free()
    # Ranks outside `comm` cannot be asked, since they do not make this call. The launcher knows
    # them, and its numbering gives a process the same GPU on every communicator.
    is_whole_job = comm.size >= MPI.COMM_WORLD.size
    rank, size = launched_place() or (rank if is_whole_job else MPI.COMM_WORLD.rank, size)
    if not is_whole_job:
        with contextlib.suppress(OSError):
            share = min(share, len(cores | os.sched_getaffinity(os.getppid())) // size)
    return rank, share_of_threads(share, size)


@cache
def _attribute() -> int:
    """The copy goes when the user frees the communicator, which all ranks do together."""
    return MPI.Comm.Create_keyval(delete_fn=lambda comm, key, ranks: ranks.comm.Free())

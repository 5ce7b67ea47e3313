"""Launches steps over vectors (`_kernels/steps/step.cuh`), with geometry from one place."""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from functools import cache

import numpy as np

from .._backends import Backend, Scratch
from .._backends.protocol import instantiation
from .._base.types import Array, DType
from .policies import BlockReduce, GridStride, Policy, count_blocks

MOST_VECTORS = 8
MOST_COLUMNS, COLUMN_THREADS = 16, 256
JOB = np.dtype([("vectors", "i8", MOST_VECTORS), ("a", "c16"), ("b", "c16")])
SUM_BYTES = 16  # the most that one sum takes
MOST_BLOCKS = 2**31 - 1
REDUCING, STREAMING = BlockReduce(), GridStride()


class Stage(IntEnum):
    """What a sweep does with its sums; see `Stage` in step.cuh."""

    WHOLE = 0
    LEAVE_SUMS = 1
    TAKE_TOTALS = 2


@cache
def _name(kernel: str, step: str, dtype: DType) -> str:
    return instantiation(kernel, [instantiation(step, [dtype])])


class Sweeper:
    """Binds steps over vectors of one length and dtype, on the current stream.

    They share scratch for up to `sums` sums, so they must be launched one after another. There is a
    job for each row of `table` or, with none, up to `jobs` that are given the same arguments. With
    several `columns`, the `n` elements are those of a whole block, row by row, and it is the
    columns that have a state each.
    """

    def __init__(
        self,
        backend: Backend,
        scratch: Scratch,
        dtype: DType,
        n: int,
        policy: Policy | None = None,
        table: Array | None = None,
        sums: int = 2,
        jobs: int = 1,
        columns: int = 1,
    ) -> None:
        jobs = jobs if table is None else table.nbytes // JOB.itemsize
        policy = policy or (REDUCING if sums else STREAMING)
        assert columns == 1 or (columns <= MOST_COLUMNS and policy.block == COLUMN_THREADS)
        blocks = min(count_blocks(policy, n, backend.limits), MOST_BLOCKS // jobs)
        self._backend, self._dtype, self._jobs = backend, dtype, jobs
        self._geometry = (n, blocks, int(policy.block))
        self._kernel = "sweep" if columns == 1 else "sweep_columns"
        self._memory = (
            columns if columns > 1 else None if table is None else scratch.keep(table),
            scratch.empty(blocks * jobs * columns * sums * SUM_BYTES, np.dtype(np.uint8)),
            scratch.counters(jobs) if sums else None,
        )

    def bind(
        self,
        step: str,
        state: int | None = None,
        a: complex = 0j,
        b: complex = 0j,
        *,
        jobs: int = 0,
        state_stride: int = 0,
        stage: Stage = Stage.WHOLE,
        exchanged: int | None = None,
    ) -> Callable[..., None]:
        """Returns a function of the addresses of the step's vectors.

        It runs the first `jobs` jobs; by default, all. Their states lie `state_stride` bytes apart.
        `exchanged` is the address at which a `stage` leaves sums or finds totals.
        """
        (n, blocks, block), jobs = self._geometry, jobs or self._jobs
        launch = self._backend.bind_sweep(
            _name(self._kernel, step, self._dtype),
            *(n * jobs, blocks * jobs, block),
            *(n, blocks, jobs, *self._memory, state, state_stride, int(stage), exchanged),
            *(complex(a), complex(b)),
        )
        unused = (None,) * MOST_VECTORS
        return lambda *vectors: launch(*vectors, *unused[len(vectors) :])

"""Orders the rows in stages, so that those of one stage can be eliminated, or solved for, at once.

A row's level is one more than those of its neighbours with lower numbers. Going by levels gives the
factors of the user's own order, but a grid has thousands of levels. So a large matrix has them
folded onto a few colours, which keeps most edges in their direction (Doi and Washio, Parallel
Computing 25, 1999).
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .... import _primitives as primitives
from ...._backends import Backend
from ...._backends.protocol import Grain
from ...._base.types import Array
from ...._csr.arrays import Csr
from ...._csr.permutation import Order

ROUNDS_PER_POLL = 64
MOST_ITEMS = 1 << 15  # of a round, which cannot know how many rows it will have
BLOCK = 512  # threads of the single block that takes a group of small stages


class Schedule(NamedTuple):
    """An order of the rows, divided into stages. No row depends on another in its stage."""

    order: Order
    starts: Array  # the first row of each stage, and then the number of rows

    @classmethod
    def of(
        cls,
        backend: Backend,
        graph: Csr,
        positions: Array,
        colours: int,
        most_levels: int | None = None,
    ) -> Schedule | None:
        """Returns None if the symmetric pattern `graph` has more than `most_levels` levels.

        `positions` are those of `position_rows` in precondition/stages.cuh. With no `colours`
        nothing is folded.
        """
        xp, rows = backend.xp, graph.shape[0]
        waits, queues = xp.empty(rows, np.uint32), xp.empty(2 * rows, np.int32)
        queued = xp.zeros(rows + ROUNDS_PER_POLL + 1, np.uint32)
        depths, keys = xp.empty(rows, np.int64), xp.empty(rows, np.int64)
        ordered_graph = (graph, positions)
        backend.run("queue_first_rows", (), rows, *ordered_graph, waits, queues, queued)
        colour = backend.bind_arrays(
            "colour_rows", (), min(rows // 64 + 1, MOST_ITEMS),
            rows, *ordered_graph, colours, waits, queues, queued, depths, keys,
        )  # fmt: skip
        level = 0
        while primitives.element(backend, queued, level):
            if most_levels is not None and level > most_levels:
                return None
            for round_ in range(level, level := level + ROUNDS_PER_POLL):
                colour(round_)
        order = primitives.sort_order(backend, keys, 3 << 32)
        starts = primitives.run_starts(backend, primitives.gather(backend, keys, order))
        return cls(Order.of(backend, order), starts)


class StageGroup(NamedTuple):
    """The consecutive stages that one kernel launch takes: a large one, or many small ones."""

    first: int
    stages: int
    items: int  # in the largest of them

    @property
    def grain(self) -> Grain:
        return Grain(per_cpu_thread=4096, per_block=256 if self.stages == 1 else BLOCK)

    @property
    def threads(self) -> int:
        return self.items if self.stages == 1 else BLOCK


def group_stages(backend: Backend, items: list[int]) -> Iterator[StageGroup]:
    """Groups stages by their numbers of items. A launch costs more than two rounds of a block."""
    small, first = 4096 if backend.limits.is_cpu else 2 * BLOCK, 0
    for are_small, group in itertools.groupby(items, lambda count: count <= small):
        for counts in [list(group)] if are_small else ([count] for count in group):
            yield StageGroup(first, len(counts), max(counts))
            first += len(counts)

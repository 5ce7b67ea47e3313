"""The loop over the rounds in which an independent set is chosen."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from .... import _primitives as primitives
from ...._base.types import Array
from .numbering import Numbering

# A round after the last changes nothing, and costs a GPU less than a wait does.
ROUNDS_PER_WAIT = 4


def run_rounds(nodes: Numbering, launch: Callable[[int, Array], None]) -> None:
    """Calls `launch(round, cell)` for rounds from 1 on, until all ranks' nodes are decided.

    A round that leaves a node undecided must write its own number into the cell.
    """
    backend, ranks = nodes.backend, nodes.ranks
    unfinished = primitives.findings(backend, 1)
    batch = 1 if backend.limits.is_cpu or not nodes.is_whole else ROUNDS_PER_WAIT
    for round_ in itertools.count(1):
        launch(round_, unfinished)
        if round_ % batch == 0 and round_ not in ranks.gather(primitives.last(backend, unfinished)):
            return

"""The loop over the rounds in which an independent set is chosen."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from .... import _primitives as primitives
from ...._backends import Backend
from ...._base.types import Array

# A round after the last changes nothing, and costs a GPU less than a wait does.
ROUNDS_PER_WAIT = 3


def run_rounds(backend: Backend, launch: Callable[[int, Array], None]) -> None:
    """Calls `launch(round, cell)` for rounds from 1 on, until all nodes are decided.

    A round that leaves a node undecided must write its own number into the cell.
    """
    unfinished, batch = (
        primitives.findings(backend, 1),
        1 if backend.limits.is_cpu else ROUNDS_PER_WAIT,
    )
    for round_ in itertools.count(1):
        launch(round_, unfinished)
        if round_ % batch == 0 and primitives.last(backend, unfinished) != round_:
            return

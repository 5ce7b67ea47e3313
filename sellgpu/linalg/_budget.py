"""Weighs iterations against a factorisation, by a model of both that reads no clock.

Iterations may go on until they have cost, or are forecast to cost, as much as the direct solver
would. So a solve takes at most about twice as long as with the better of the two.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from .._matrix import SELLMatrix, stored_of
from ._attempts import RESTARTED, Attempt, Choice
from ._by_name import DIRECT
from ._preconditioners.direct import Costs, direct_costs, least_direct_costs


class Work(NamedTuple):
    """What a preconditioner costs on a CPU, in products with the matrix."""

    set_up: float
    product: float
    iterations: int  # of a solve that goes well
    host_seconds: float  # of the set-up, whatever the size


WORK = {
    None: Work(0, 0, 20, 0),
    "jacobi": Work(8, 0.2, 20, 0.3e-3),
    "ilu": Work(150, 3, 50, 1e-3),
    "ilu(fill=1)": Work(250, 4, 50, 1e-3),
    "ilu(fill=2)": Work(450, 6, 50, 1e-3),
    "multigrid": Work(400, 8, 12, 2.5e-3),
    "field_split": Work(350, 10, 12, 6e-3),
    "auxiliary_space": Work(1200, 25, 20, 10e-3),
}
REVIEWS = 4  # A choice is reviewed whenever the number of solves has grown by this factor.
CAUTION = 0.75  # of the factors' cost, since they are sure to succeed and iterations are not
FAILURES = 0.2  # the share of that time after which failed attempts are followed by no other
LONG_ROW = 8  # entries, beyond which an incomplete factorisation costs more for each entry
ATTEMPT_SECONDS, ITERATION_SECONDS = 3.5e-3, 30e-6  # on the host, whatever the size
# On a GPU, the same work takes this many times the products, and this many times the host's time.
GPU_WORK, GPU_WAITS = 2.5, 5


class Tally:
    """Counts the solves with one set of values, and takes that count as the number to come."""

    def __init__(self, expected: int) -> None:
        self._expected, self._done, self._iterations, self._review_at = expected, 0, 0, REVIEWS

    @property
    def to_come(self) -> int:
        return max(self._expected - self._done, self._done, 1)

    def add(self, solves: int, iterations: int) -> None:
        self._done += solves
        self._iterations += solves * iterations

    def mean_if_due(self) -> float | None:
        """Returns the mean iterations of a solve, whenever the choice is due for a review."""
        if self._done < self._review_at:
            return None
        self._review_at = REVIEWS * self._done
        return self._iterations / self._done


class Budget:
    """The time that iterations may take: that of a direct solve, with its share of the set-up."""

    def __init__(self, A: SELLMatrix, solves: float) -> None:
        self._A, self._solves, self._without_fill = A, solves, least_direct_costs(A)
        self._long_rows = max(A.nnz / max(A.shape[0], 1) / LONG_ROW, 1)
        is_on_gpu = stored_of(A).backend.device is not None
        self._work, self._waits = (GPU_WORK, GPU_WAITS) if is_on_gpu else (1.0, 1)

    def affords(self, choice: Choice, iterations: float, attempts: Sequence[Attempt] = ()) -> bool:
        """Whether a solve in so many iterations is the cheaper, after those failed `attempts`."""
        seconds = (self._wasted(attempts) + self._set_up(choice)) / self._solves
        return self._is_within(seconds + iterations * self._iteration(choice))

    def affords_to_start(self, choice: Choice, attempts: Sequence[Attempt]) -> bool:
        iterations = max(_work_of(choice).iterations, choice.restart or 0)  # A cycle is not cut.
        # Each failure makes the next one likelier, so they may take only a small share.
        at_risk = self._wasted(attempts)
        if _is_ilu(choice) and any(map(_is_ilu, attempts)):  # More fill most often fails too.
            at_risk += self._set_up(choice) + iterations * self._iteration(choice)
        is_hopeful = self._is_within(at_risk / self._solves / FAILURES)
        return is_hopeful and self.affords(choice, iterations, attempts)

    def affords_to_keep(self, choice: Choice, iterations: float) -> bool:
        """As `affords`, for a choice that has been set up."""
        return self._is_within(iterations * self._iteration(choice))

    def _is_within(self, seconds: float) -> bool:
        # The fill is estimated only once its least possible value no longer settles the matter.
        return seconds <= self._direct(self._without_fill) or seconds <= self._direct(
            self._estimate
        )

    @cached_property
    def _estimate(self) -> Costs:
        return direct_costs(self._A)

    def _direct(self, costs: Costs) -> float:
        products = costs.set_up / self._solves + costs.solve if costs.fits else math.inf
        return CAUTION * products * costs.product_seconds

    def _wasted(self, attempts: Sequence[Attempt]) -> float:
        iterative = (old for old in attempts if old.preconditioner != DIRECT)
        return sum(self._set_up(old) + old.iterations * self._iteration(old) for old in iterative)

    def _set_up(self, choice: Choice | Attempt) -> float:
        work = _work_of(choice)
        products = self._work * work.set_up
        if _is_ilu(choice):
            products *= self._long_rows * self._growth(choice)
        on_host = self._waits * work.host_seconds + ATTEMPT_SECONDS
        return products * self._without_fill.product_seconds + on_host

    def _iteration(self, choice: Choice | Attempt) -> float:
        products = 1.1 + _work_of(choice).product * self._growth(choice)
        products *= 2 if choice.method == "bicgstab" else 1
        if choice.method in RESTARTED:  # A pass over the basis reads half of it, on average.
            products += (choice.restart or 0) * self._A.shape[0] / (2 * self._A.nnz + 1)
        return self._work * products * self._without_fill.product_seconds + ITERATION_SECONDS

    def _growth(self, choice: Choice | Attempt) -> float:
        """Returns how many times more entries fill adds to these rows than to short ones."""
        return self._long_rows if str(choice.preconditioner).startswith("ilu(") else 1


def _is_ilu(choice: Choice | Attempt) -> bool:
    return str(choice.preconditioner).startswith("ilu")


def _work_of(choice: Choice | Attempt) -> Work:
    name = choice.preconditioner
    return WORK[name if name is None or name in WORK else name.partition("(")[0]]

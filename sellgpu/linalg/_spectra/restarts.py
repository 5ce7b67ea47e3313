"""What the restarted Krylov methods have in common: their limits, tolerances and reports."""

from __future__ import annotations

import math
import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from ..._base.types import Array
from .accuracy import ROUNDING, UNRESOLVED, CheckedPairs
from .decomposition import Decomposition
from .starts import share_of_noise

ROOM_TO_SEARCH = 10  # vectors beside the locked ones, however small `ncv` is
SLACK = 2  # by which a true residual may exceed the tolerance that its estimate has met
ATTEMPTS = 3  # checks in a row that lock no more pairs, before the search gives up
# A run for unresolved values may take so many times the cycles of the first, and so many more.
RETRY_FACTOR, RETRY_CYCLES = 3, 100
FAR_SMALLER = 1e-2  # A value below this share of the largest locked one needs extra care.
OUTLYING = 100  # times the median row; a larger norm is due to a few rows, such as a penalty
TIGHTER = 1e-2  # the factor on the tolerance after a value has proved unresolved
LOOSE = 1e-8  # A wider tolerance needs no more noise in a start, since one cycle amplifies it.
GOLDEN_RATIO = (1 + 5**0.5) / 2
NONE = np.empty(0)


def room_for(k: int, ncv: int, dimension: int) -> int:
    """Returns how many vectors a basis needs, not counting the residual vector."""
    return min(max(ncv, k + ROOM_TO_SEARCH), dimension)


def count_to_keep(wanted: int, size: int, cycle: int) -> int:
    """Returns how many Ritz pairs a restart keeps.

    Restarts of one size come to drop the same Ritz values each time, and so stagnate. So the share
    of the unwanted pairs runs evenly through a range, and never repeats.
    """
    share = 0.15 + 0.5 * (cycle * GOLDEN_RATIO % 1)
    return min(max(wanted + int((size - wanted) * share), 1), size - 1)


@dataclass
class RestartedMethod:
    """The base of a method that looks for `k` pairs."""

    krylov: Decomposition
    _: KW_ONLY
    k: int
    ncv: int
    tol: float
    maxiter: int | None  # the most restarts in a run; None for the default
    advice: str  # what to do about values that are not resolved
    bar: Any = None
    noise: float = 0  # the relative error of a product, if that is known to be above rounding
    median_row: float = math.inf  # the norm of that row of OP, if it is known

    def __post_init__(self) -> None:
        self._eps = self.krylov.space.eps
        self._norm = 0.0  # of OP, from below
        self._target = max(self.tol, self._eps)  # for the estimates
        self._most_cycles = self.maxiter or 10 * self.krylov.space.dimension

    def _perturb(self, start: Array) -> None:
        self.krylov.perturb(start, share_of_noise(min(self._target, LOOSE), self.krylov.space))

    def _retry_limit(self, cycles: int) -> int:
        return min(RETRY_FACTOR * cycles + RETRY_CYCLES, self._most_cycles)

    @property
    def _has_outliers(self) -> bool:
        return self._norm > OUTLYING * self.median_row

    def _rounding(self) -> float:
        """Returns the relative error of the decomposition, which grows like a random walk."""
        return self._eps * (ROUNDING + 4 * math.sqrt(self.krylov.steps)) + 8 * self.noise

    def _judge(self, checked: CheckedPairs, amplification: Array | float) -> tuple[Array, Array]:
        """Flags the pairs that pass, and those that are good enough to lock."""
        allowed = SLACK * checked.tolerated + amplification * self._rounding() * checked.scales
        passes = checked.is_resolved & (checked.residuals <= allowed)
        # The errors of locked pairs add up in the others, so those need room to spare.
        return passes, passes & (checked.residuals <= allowed / (2 + math.sqrt(self.k)))

    def _amplification(self, values: Array) -> Array:
        """Returns how far the errors of an inverse exceed those of these of its eigenvalues."""
        return self._norm / np.clip(abs(values), self._eps**0.5 * self._norm, None)

    def _cut_short(self) -> str | None:
        """Returns the failure of a search for copies, or only warns if the user set its limit."""
        message = f"maxiter={self._most_cycles} has cut short the search for repeated values"
        if self.maxiter is None:
            return f"No convergence: {message}"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
        return None

    def _explain(self, checked: CheckedPairs, passes: Array, has_ended: bool, cycles: int) -> str:
        counts = f"{min(passes.sum(), self.k)}/{self.k} converged"
        if not has_ended:
            message = f"No convergence ({cycles} iterations, {counts})"
            if self._has_outliers:
                message += f": some rows are far larger than the rest. {self.advice}"
            return message
        if passes.all():
            return f"No convergence ({counts}): there are no more finite eigenvalues"
        if count := (~checked.is_resolved).sum():
            return f"No convergence ({counts}): {UNRESOLVED.format(count, self.advice)}"
        worst = (checked.residuals / checked.scales)[~passes].max()
        return (
            f"No convergence ({counts}): a true residual stays at {worst:.1e} of the norm; "
            "if the products or the solves are no more accurate than that, raise tol"
        )

    def _report(self, converged: int, estimates: Array, looks_for_copies: bool) -> None:
        if self.bar is not None:
            worst = estimates.max(initial=0) / (self._norm or 1)
            state = "looking for copies" if looks_for_copies else f"residual {worst:.1e}"
            self.bar.set_postfix_str(f"{converged}/{self.k} converged, {state}", refresh=False)
            self.bar.update(self.krylov.steps - self.bar.n)

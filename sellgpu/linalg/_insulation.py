"""Estimates the error that a small residual can hide in a nearly insulated region.

If a region C is coupled to the rest only weakly, x can be off by any constant there and leave next
to no residual. That constant is about `sum(r[C]) / sum(A[C, C])`, which is the coarse correction of
deflation (Vuik, Segal and Meijerink, "An efficient preconditioned CG method for the solution of a
class of layered problems with extreme contrasts in the coefficients", 1999).

Each step is taken only if the one before leaves a doubt: two products look for rows that sum to 0,
the entries are read for weak couplings, and then the regions are found.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .. import _primitives as primitives
from .._base.types import Array
from .._matrix import SELLMatrix, stored_of
from ._entries import readable_matrix, unwrapped
from ._equations import Equations
from ._preconditioners.multigrid.numbering import take
from ._preconditioners.multigrid.rows import Rows
from ._preconditioners.properties import WEAK_COUPLING, properties_of, weakest_coupling_of
from ._regions import Regions, insulated_regions, whole_domain
from ._sweeps import shifted
from ._tolerance import allowed_error

REACH = 1000  # A coupling up to this many times the tolerance can hide a large error.
VERY_WEAK = 1e-6  # A coupling is looked at from here on, whatever the tolerance.
ONE_SIDED = 64  # Row sums are no noise if those of one sign are so many times those of the other.


class HiddenError(NamedTuple):
    """An error in some region of one column that is too large."""

    aim: float  # a norm of the residual under which it cannot be
    roundings: float  # its size, in errors that rounding the diagonal of A could cause


class Insulation:
    """What has been found out about the weak couplings of a square matrix. All ranks call alike."""

    def __init__(self, equations: Equations, diagonal: Array, spread: float) -> None:
        """`diagonal` has magnitudes. `spread` is the largest ratio of two rows' sizes."""
        self._spread = spread
        self._has_balanced_rows, self._leak, row_sums = _balance(equations, diagonal)
        self._whole: list[Regions] = []
        if self._leak < WEAK_COUPLING:
            arguments = diagonal, row_sums, equations.columns, _unit(equations)
            self._whole.append(whole_domain(equations.backend, equations.ranks, *arguments))
        self._weakest: tuple[float, float] | None = None
        self._levels: list[Regions] | None = None

    @property
    def nbytes(self) -> int:
        return sum(level.nbytes for level in self._known_levels)

    @property
    def _known_levels(self) -> list[Regions]:
        return self._whole + (self._levels or [])

    def has_very_weak_couplings(self, equations: Equations) -> bool:
        """Whether it has any within a rank, even if its rows are not balanced."""
        return self._weakest_couplings(equations)[0] < VERY_WEAK

    def may_hide_errors(self, equations: Equations, tolerance: float) -> bool:
        if not self._has_balanced_rows or tolerance >= 1:
            return False
        weak = min(max(REACH * tolerance, VERY_WEAK), WEAK_COUPLING)
        has_weak_couplings = (
            self._spread * weak > 1 or min(self._weakest_couplings(equations)) < weak
        )
        if has_weak_couplings and self._levels is None:
            self._levels = _find_regions(equations)
        return self._leak < weak or (has_weak_couplings and bool(self._levels))

    def hidden_errors(
        self, equations: Equations, x: Array, r: Array, tolerances: list[float]
    ) -> list[HiddenError | None]:
        """Judges each column of x by its relative tolerance, if the matrix `may_hide_errors`."""
        backend, k, eps = equations.backend, equations.columns, equations.epsilon
        equations.sweeps.run("find_peaks", len(x), k, x, peaks := backend.xp.zeros(k, np.int64))
        peaks = np.max(equations.ranks.gather(backend.to_host(peaks)), axis=0).view(np.float64)
        ratios, unit = np.clip(tolerances, eps, 1), _unit(equations)
        bounds = np.array(list(map(allowed_error, ratios))) * peaks
        aims, roundings = np.full(k, np.inf), np.zeros(k)
        for level in self._known_levels:
            of_r, of_x, squares = level.sums(r, x, k, unit)
            with np.errstate(all="ignore"):
                # By Cauchy and Schwarz, |sum(w r)| <= norm(w) norm(r).
                is_wrong = of_r > (allowed := bounds * level.leaks)
                aims = np.fmin(aims, np.where(is_wrong, allowed / np.sqrt(squares), np.inf).min(0))
                roundings = np.fmax(roundings, np.fmax.reduce((of_r - allowed) / (eps * of_x)))
        pairs = zip(aims.tolist(), roundings.tolist(), strict=True)
        return [HiddenError(*pair) if pair[0] < math.inf else None for pair in pairs]

    def _weakest_couplings(self, equations: Equations) -> tuple[float, float]:
        """Returns the weakest within any rank, and the weakest between any two."""
        if self._weakest is None:
            self._weakest = _find_weakest_couplings(equations)
        return self._weakest


def _unit(equations: Equations) -> float:
    return shifted(1, equations.column_units[0].A)


def _balance(equations: Equations, diagonal: Array) -> tuple[bool, float, Array]:
    """Returns whether some row sums to almost 0, and still does so over the rows that do too.

    If all rows do, as under a weak Robin condition, it also returns the greatest row sum beside its
    diagonal entry, and the sums. Sums of both signs are rounding errors, and count as infinite.
    """
    backend, probe, image = equations.backend, equations.empty(), equations.empty()
    equations.sweeps.step("Fill", len(probe), 1)(probe)
    for cells in (found := primitives.findings(backend, 8)).reshape(2, 4):  # each is a `Balance`
        equations.A(probe, image)
        arguments = equations.columns, diagonal, image, probe, cells
        equations.sweeps.run("keep_balanced", len(probe), *arguments)
    first, second = (
        np.array(equations.ranks.gather(backend.to_host(found))).reshape(-1, 2, 4).swapaxes(0, 1)
    )
    is_found = first != primitives.NOTHING
    noise, leak = np.sort(np.where(is_found, first, 0)[:, 2:].max(axis=0).view(np.float64))
    is_one_sided = leak > ONE_SIDED * max(noise, equations.epsilon) and not is_found[:, 1].any()
    has_balanced_rows = bool((second[:, 0] != primitives.NOTHING).any())
    return has_balanced_rows, leak if is_one_sided else math.inf, image


def _own_block(equations: Equations) -> SELLMatrix | None:
    """Returns the entries in the rank's own columns, or None if any rank cannot read them."""
    system = equations.system
    with system.ranks.all_or_none():
        A = unwrapped(system.A)
        matrix = readable_matrix(system, getattr(A, "own", A) if system.is_native(A) else A)
    return matrix if all(system.ranks.gather(matrix is not None)) else None


def _find_weakest_couplings(equations: Equations) -> tuple[float, float]:
    if (matrix := _own_block(equations)) is None:
        return 1.0, 1.0
    ranks, between = equations.ranks, 1.0
    with ranks.all_or_none():
        within = weakest_coupling_of(matrix)
    if (outside := ranks.split(equations.system.A)[1]) is not None:
        diagonal = take(
            equations.backend, stored_of(matrix).diagonal(), outside.row.astype(np.int64)
        )
        with np.errstate(all="ignore"):
            shares = abs(outside.data) / abs(diagonal)
        between = float(shares[shares > equations.epsilon].min(initial=1))
    within, between = np.min(ranks.gather((within, between)), axis=0).tolist()
    return within, between


def _find_regions(equations: Equations) -> list[Regions]:
    if (matrix := _own_block(equations)) is None:
        return []
    backend, ranks, system = equations.backend, equations.ranks, equations.system
    rows = Rows.read(matrix if ranks.size == 1 else system.A, ranks)
    properties = properties_of(matrix, (lambda: rows.csr) if ranks.size == 1 else None)
    is_symmetric = all(ranks.gather(properties.is_symmetric or properties.is_hermitian))
    is_nearly = all(ranks.gather(properties.is_nearly_hermitian)) or is_symmetric
    shift, order = system.settings.get("shift") or 0, equations.order
    levels = list(insulated_regions(rows, shift, is_symmetric, is_nearly, equations.epsilon))
    if order:
        places = backend.asarray(order.places, np.int64)
        levels = [
            level._replace(members=primitives.gather(backend, places, level.members))
            for level in levels
        ]
    backend.synchronize()  # from here on any stream may use them
    return levels

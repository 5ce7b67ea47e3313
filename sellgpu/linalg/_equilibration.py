"""Row weights under which no few rows, and no field in large units, dominate a norm.

There are several kinds, since the entries cannot tell which units have made a row large:

- `by_rows` is the inverse of each row's norm. It undoes any scaling of the equations, and a
  penalty on the diagonal (van der Sluis, "Condition numbers and equilibration of matrices", 1969).
- `symmetric` is the inverse root of each pivot. It undoes a change of units that scales equations
  and unknowns alike. A row with no pivot, such as a constraint, has the diagonal entry of the Schur
  complement in its place.
- `condensed` is for both at once. It is `symmetric`, but weighs a penalised row only by its effect
  on the other rows.

Row norms are estimated from products with random vectors (Bradley and Murray, "Matrix-free
approximate equilibration", 2011), so only the diagonal of the matrix is read, if it can be.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from .. import _primitives as primitives
from .._base.arrays import is_cupy
from .._base.indexing import ceil_div
from .._base.types import Array
from .._csr.products import TooManyEntries
from .._operators import changes
from .._operators.interface import NoEntries
from .._operators.products import linear_map_of
from .._primitives import LIGHT
from ._equations import Equations
from ._products import Apply

# Weights within this factor of each other count as equal, as in LAPACK's dlaqge.
EQUAL = 10
PENALTY_SPREAD = 2.0**8  # With less, no row is penalised enough to matter; see equilibration.cuh.
SAMPLE = 1024  # rows of each rank, for a median
FEW_PROBES, MANY_PROBES = 4, 16  # which estimate a norm to about a third, and a sixth


@dataclass(frozen=True)
class Equilibration:
    """The weights, as doubles in the equations' order. They are None if they would all be equal."""

    by_rows: Array | None = None
    symmetric: Array | None = None
    spread: float = 1.0  # the largest ratio of two weights of one of those kinds
    constraints: Array | None = None  # 1 in the rows that have no pivot, if there may be any
    condensed: Array | None = None  # This and the next are None if no row is penalised.
    penalty_inverses: Array | None = None  # of the penalised rows' diagonal entries; 0 elsewhere
    damping: Array | None = None  # for least squares: it takes heavy rows down to the median's size

    @property
    def weights(self) -> list[Array]:
        return [w for w in (self.by_rows, self.symmetric, self.condensed) if w is not None]

    @property
    def nbytes(self) -> int:
        arrays = *self.weights, self.constraints, self.penalty_inverses, self.damping
        return sum(array.nbytes for array in arrays if array is not None)


def equilibrate(equations: Equations) -> Equilibration:
    """Returns the weights of the equations' A. Our matrices keep them until the values change."""
    system = equations.system
    if equations.adjoint:
        return _of_normal_equations(equations, equations.adjoint)
    is_altered = equations.column_units[0].A or system.settings.get("shift")
    if is_altered or system.ranks.size > 1 or not system.is_native(system.A):
        return _of_square_matrix(equations)
    key = Equilibration, system.dtype, equations.columns, equations.order is None
    return changes.cached(linear_map_of(system.A), key, lambda: _of_square_matrix(equations))


def _of_square_matrix(equations: Equations) -> Equilibration:
    backend, rows = equations.backend, equations.system.shape[0]
    if (diagonal := _diagonal_magnitudes(equations)) is None:
        norms = _row_norms(equations, equations.A, FEW_PROBES)
        return _weigh(equations, backend.xp.zeros(rows, np.float64), norms)[0]
    # One probe is enough to show whether any row is much larger than its diagonal entry.
    found, has_weak_rows = _weigh(equations, diagonal, _row_norms(equations, equations.A, 1))
    if has_weak_rows:
        norms, pivots = (
            _row_norms(equations, equations.A, FEW_PROBES),
            backend.xp.empty(rows, np.float64),
        )
        backend.run("scale_pivots", (), rows, diagonal, 0, 0, pivots, grain=LIGHT)
        scaled_norms = _row_norms(equations, equations.A, FEW_PROBES, pivots)
        backend.run("scale_pivots", (), rows, diagonal, norms, scaled_norms, pivots, grain=LIGHT)
        norms_on_pivots = _row_norms(equations, equations.A, MANY_PROBES, pivots)
        found, _ = _weigh(equations, diagonal, norms, pivots, norms_on_pivots)
    if found.spread < PENALTY_SPREAD:
        return found
    condensed = _row_norms(equations, equations.A, FEW_PROBES, found.symmetric, without=diagonal)
    inverses = backend.xp.empty(rows, np.float64)
    arguments = diagonal, found.symmetric, condensed, inverses
    is_penalised = primitives.find(backend, "weigh_penalties", (), rows, *arguments) is not None
    if not any(equations.ranks.gather(is_penalised)):
        return found
    return replace(found, condensed=condensed, penalty_inverses=inverses)


def _of_normal_equations(equations: Equations, adjoint: Apply) -> Equilibration:
    """The diagonal of `A.H @ A` holds the squares of the norms of the rows of `A.H`."""
    backend = equations.backend
    norms = _row_norms(equations, adjoint, FEW_PROBES)
    arguments = 1, norms, 0, norms, 1 + 0j, 0, norms
    backend.run("scale_rows", (norms.dtype,), len(norms), *arguments, grain=LIGHT)
    of_rows = backend.to_host(_row_norms(equations, equations.A, FEW_PROBES))
    positive = of_rows[(of_rows > 0) & (of_rows < np.inf)]
    sample = np.concatenate(equations.ranks.gather(positive[:: len(positive) // SAMPLE + 1]))
    heavy = EQUAL * np.median(sample) if len(sample) else np.inf
    if not any(equations.ranks.gather(bool((positive > heavy).any()))):
        return _weigh(equations, norms, norms)[0]
    with np.errstate(all="ignore"):
        damping = backend.asarray(np.fmin(heavy / of_rows, 1) ** 2)
    return replace(_weigh(equations, norms, norms, is_needed=True)[0], damping=damping)


def _diagonal_magnitudes(equations: Equations) -> Array | None:
    """Returns them in the equations' units and order, or None if any rank cannot read them."""
    system, backend, sweeps, diagonal = equations.system, equations.backend, equations.sweeps, None
    if isinstance(system.A, np.ndarray) or is_cupy(system.A):
        diagonal = system.A.diagonal()
    elif system.is_native(system.A):
        with suppress(NoEntries, TooManyEntries):
            diagonal = linear_map_of(system.A).diagonal(is_bounded=True)
    if not all(system.ranks.gather(diagonal is not None)):
        return None
    diagonal = equations.in_order(backend.asarray(diagonal, system.dtype))
    if shift := system.settings.get("shift"):
        sweeps.step("AddConst", len(diagonal), -shift)(diagonal, diagonal := equations.empty())
    if exponent := equations.column_units[0].A:
        diagonal = sweeps.shift(diagonal, -exponent)
    magnitudes = backend.xp.zeros(len(diagonal), np.float64)
    sweeps.run("add_to_row_norms", len(diagonal), 1, 1 + 0j, diagonal, 0, 0, magnitudes)
    return magnitudes


def _row_norms(
    equations: Equations,
    product: Apply,
    probes: int,
    scales: Array | None = None,
    without: Array | None = None,
) -> Array:
    """Estimates the 2-norms of an operator's rows, after its columns are multiplied by `scales`.

    `without` has the magnitudes of the diagonal entries, if those are to be left out.
    """
    sweeps, columns = equations.sweeps, equations.columns
    source, target = (
        (equations.b, equations.x) if product is equations.adjoint else (equations.x, equations.b)
    )
    image = equations.empty(len(target))
    norms = equations.backend.xp.zeros(len(image) // columns, np.float64)
    rounds = ceil_div(probes, columns)
    factor = complex(math.sqrt(3 / (rounds * columns)))  # The noise has a mean square of a third.
    for seed in range(rounds):
        probe = sweeps.noise(len(source), seed=probes + seed)
        if scales is not None:
            sweeps.bind_weights(scales)(probe, probe)
        product(probe, image)
        arguments = columns, factor, image, 0 if without is None else without, probe, norms
        sweeps.run("add_to_row_norms", len(norms), *arguments)
    return norms


def _weigh(
    equations: Equations,
    diagonal: Array,
    norms: Array,
    pivots: Array | None = None,
    norms_on_pivots: Array | None = None,
    is_needed: bool = False,
) -> tuple[Equilibration, bool]:
    """Returns the first two kinds of weights, and whether any rank has a weak diagonal entry."""
    backend, rows = equations.backend, len(diagonal)
    by_rows, symmetric = (backend.xp.empty(rows, np.float64) for _ in range(2))
    optional = (0, 0) if pivots is None else (pivots, norms_on_pivots)
    backend.run(
        "weigh_rows", (), rows, diagonal, norms, *optional, by_rows, symmetric,
        cells := primitives.findings(backend, 5), grain=LIGHT,
    )  # fmt: skip
    found = np.array(equations.ranks.gather(backend.to_host(cells)))  # as in `WeightRanges`
    has_weak_rows = bool((found[:, 4] != primitives.NOTHING).any())
    ranges = found[found[:, 0] != primitives.NOTHING, :4].view(np.float64)
    least, greatest = ranges[:, 0::2].min(0, initial=np.inf), ranges[:, 1::2].max(0, initial=0)
    with np.errstate(over="ignore"):
        spread = float((greatest / least).max())
    if spread <= EQUAL and not is_needed:
        return Equilibration(), has_weak_rows
    return Equilibration(by_rows, symmetric, spread, pivots), has_weak_rows

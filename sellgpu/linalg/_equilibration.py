"""Row weights under which no few rows, and no field in large units, dominate a norm.

There are several kinds, since the entries cannot tell what has made a row large:

- By rows: the inverse of each row's norm. This undoes any scaling of the equations, and a penalty
  on the diagonal (van der Sluis, "Condition numbers and equilibration of matrices", 1969).
- Symmetric: the inverse square root of each diagonal entry. This undoes a change of units that
  scales equations and unknowns alike. A constraint, whose diagonal entry is zero or tiny, has that
  of the Schur complement in its place. The entries that are used as they are, are the *pivots*.
- Condensed, for a penalty and such units at once: as the symmetric kind, but a penalised row counts
  only by its effect on the other rows.
- For ties, which are penalties that couple a few unknowns: the plain norm, compared with a b whose
  penalised rows are scaled down. No weights help here, since such rows nearly cancel each other.

Row norms are estimated from products with random vectors (Bradley and Murray, "Matrix-free
approximate equilibration", 2011), so only the diagonal of the matrix is read, if it can be.
"""

from __future__ import annotations

import itertools
import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from .. import _primitives as primitives
from .._base.arrays import is_cupy, is_sparse
from .._base.indexing import ceil_div
from .._base.types import Array
from .._csr.products import TooManyEntries
from .._operators import changes
from .._operators.interface import NoEntries
from .._operators.products import linear_map_of
from .._primitives import FOLDING, LIGHT
from ._entries import unwrapped
from ._equations import Equations
from ._foreign import BackendFunction
from ._insulation import Insulation
from ._products import Apply
from ._tolerance import Weighting

# Weights within this factor of each other count as equal, as in LAPACK's dlaqge.
EQUAL = 10
# The factors by which a weighted norm may miss the tolerance. A badly scaled system that is well
# preconditioned ends within them, and so keeps the iterate at which the plain norm stops it.
ROW_SLACK, SYMMETRIC_SLACK = 64, 16
LOOSE = 2.0**-8  # a scaled coupling that marks a penalty, as `kPenalised` in equilibration.cuh
TIE_SIZE = 2.0**8  # times the upper quartile of the diagonal, above which a row may be a tie
SAMPLE = 1024  # rows of each rank, for a quantile
FEW_PROBES, MANY_PROBES = 4, 16  # which estimate a norm to about a third, and a sixth


class Equilibration(NamedTuple):
    """The weightings of a matrix, from PLAIN on. That is the only one if the rows are alike."""

    weightings: tuple[Weighting, ...] = (Weighting(None),)
    spread: float = 1.0  # the largest ratio of two weights, by rows or symmetric
    constraints: Array | None = None  # 1 in the rows that have no pivot, if there may be any
    insulation: Insulation | None = None  # of a square matrix whose diagonal can be read

    @property
    def nbytes(self) -> int:
        parts = (self.constraints, self.insulation, *itertools.chain.from_iterable(self.weightings))
        return sum(getattr(part, "nbytes", 0) for part in parts)

    def with_more(self, *weightings: Weighting) -> Equilibration:
        return self._replace(weightings=self.weightings + weightings)


PLAIN, BY_ROWS, SYMMETRIC = range(3)  # the places of the first weightings


def equilibrate(equations: Equations) -> Equilibration:
    """Returns the weights of the equations' A. Our matrices keep them until the values change."""
    system = equations.system
    if isinstance(system.A, BackendFunction) and system.A.is_equilibrated:
        return Equilibration()
    if equations.adjoint:
        return _of_normal_equations(equations, equations.adjoint)
    is_altered = equations.column_units[0].A or system.settings.get("shift")
    if is_altered or not all(system.ranks.gather(system.is_native(system.A))):
        return _of_square_matrix(equations)
    key = Equilibration, system.dtype, equations.columns, equations.order is None
    A = linear_map_of(system.A)
    return changes.cached(A, key, lambda: _of_square_matrix(equations), system.ranks)


def _of_square_matrix(equations: Equations) -> Equilibration:
    backend, rows = equations.backend, equations.system.shape[0]
    if (diagonal := _diagonal_magnitudes(equations)) is None:
        norms = _row_norms(equations, equations.A, FEW_PROBES)
        return _weigh(equations, backend.xp.zeros(rows, np.float64), norms)[0]
    found = _with_diagonal(equations, diagonal)
    return found._replace(insulation=Insulation(equations, diagonal, found.spread))


def _with_diagonal(equations: Equations, diagonal: Array) -> Equilibration:
    backend, rows = equations.backend, len(diagonal)
    # One probe is enough to show whether any row is much larger than its diagonal entry.
    found, has_weak_rows = _weigh(equations, diagonal, _row_norms(equations, equations.A, 1))
    if has_weak_rows:
        norms, pivots = (
            _row_norms(equations, equations.A, FEW_PROBES),
            backend.xp.empty(rows, np.float64),
        )
        backend.run("scale_pivots", (), rows, diagonal, None, None, pivots, grain=LIGHT)
        scaled_norms = _row_norms(equations, equations.A, FEW_PROBES, pivots)
        backend.run("scale_pivots", (), rows, diagonal, norms, scaled_norms, pivots, grain=LIGHT)
        norms_on_pivots = _row_norms(equations, equations.A, MANY_PROBES, pivots)
        found, _ = _weigh(equations, diagonal, norms, pivots, norms_on_pivots)
    if found.spread * LOOSE < 1:
        return found
    symmetric = found.weightings[SYMMETRIC].weights
    condensed = _row_norms(equations, equations.A, FEW_PROBES, symmetric, without=diagonal)
    inverses = backend.xp.empty(rows, np.float64)
    arguments = diagonal, symmetric, condensed, inverses
    is_penalised = primitives.find(backend, "weigh_penalties", (), rows, *arguments) is not None
    if any(equations.ranks.gather(is_penalised)):
        found = found.with_more(Weighting(condensed, SYMMETRIC_SLACK, penalty_inverses=inverses))
    return found.with_more(*_for_ties(equations, diagonal, symmetric, inverses))


def _for_ties(
    equations: Equations, diagonal: Array, symmetric: Array, penalty_inverses: Array
) -> list[Weighting]:
    """Returns a weighting if a few huge rows are coupled to each other, and hardly to the rest."""
    backend, rows = equations.backend, len(diagonal)
    sample = np.sort(_sample(equations, diagonal))
    usual = float(sample[3 * (len(sample) - 1) // 4]) if len(sample) else math.inf
    of_others, damping = (backend.xp.empty(rows, np.float64) for _ in range(2))
    sizes = diagonal, symmetric, usual, TIE_SIZE * usual
    first = primitives.find(backend, "weigh_huge_rows", (), rows, *sizes, of_others, damping)
    if not any(equations.ranks.gather(first is not None)):
        return []
    couplings, votes = _row_norms(equations, equations.A, 1, of_others), backend.xp.zeros(1, "i8")
    backend.run("vote_on_ties", (), rows, *sizes, penalty_inverses, couplings, votes, grain=FOLDING)
    if sum(equations.ranks.gather(primitives.last(backend, votes))) <= 0:
        return []
    return [Weighting(None, ROW_SLACK, damping, ends_at_rounding=True)]


def _of_normal_equations(equations: Equations, adjoint: Apply) -> Equilibration:
    """The diagonal of `A.H @ A` holds the squares of the norms of the rows of `A.H`."""
    backend, damping = equations.backend, None
    norms = _row_norms(equations, adjoint, FEW_PROBES)
    arguments = 1, norms, 0, norms, 1.0, None, norms
    backend.run("scale_rows", (norms.dtype,), len(norms), *arguments, grain=LIGHT)
    sample = _sample(equations, of_rows := _row_norms(equations, equations.A, FEW_PROBES))
    large, sizes = EQUAL * np.median(sample) if len(sample) else np.inf, backend.to_host(of_rows)
    if any(equations.ranks.gather((sizes > large).any())):
        # A row's weight enters the normal equations squared.
        damping = backend.asarray((large / np.maximum(sizes, large)) ** 2)
    return _weigh(equations, norms, norms, damping=damping)[0]


def _sample(equations: Equations, sizes: Array) -> Array:
    """Returns some of the sizes of all ranks that are positive and finite, on the host."""
    backend = equations.backend
    own = backend.to_host(backend.asarray(sizes[:: len(sizes) // SAMPLE + 1]))
    return np.concatenate(equations.ranks.gather(own[(own > 0) & (own < np.inf)]))


def _diagonal_magnitudes(equations: Equations) -> Array | None:
    """Returns them in the equations' units and order, or None if any rank cannot read them."""
    system, backend, sweeps, diagonal = equations.system, equations.backend, equations.sweeps, None
    matrix = unwrapped(system.A)
    if isinstance(matrix, np.ndarray) or is_cupy(matrix) or is_sparse(matrix):
        diagonal = matrix.diagonal().reshape(-1)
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
    sweeps.run("add_to_row_norms", len(diagonal), 1, 1.0, diagonal, None, None, magnitudes)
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
    factor = math.sqrt(3 / (rounds * columns))  # The noise has a mean square of a third.
    for seed in range(rounds):
        probe = sweeps.noise(len(source), seed=probes + seed)
        if scales is not None:
            sweeps.bind_weights(scales)(probe, probe)
        product(probe, image)
        arguments = columns, factor, image, without, probe, norms
        sweeps.run("add_to_row_norms", len(norms), *arguments)
    return norms


def _weigh(
    equations: Equations,
    diagonal: Array,
    norms: Array,
    pivots: Array | None = None,
    norms_on_pivots: Array | None = None,
    damping: Array | None = None,
) -> tuple[Equilibration, bool]:
    """Returns the first two kinds of weights, and whether any rank has a weak diagonal entry."""
    backend, rows = equations.backend, len(diagonal)
    by_rows, symmetric = (backend.xp.empty(rows, np.float64) for _ in range(2))
    backend.run(
        "weigh_rows", (), rows, diagonal, norms, pivots, norms_on_pivots, by_rows, symmetric,
        cells := primitives.findings(backend, 5), grain=LIGHT,
    )  # fmt: skip
    found = np.array(equations.ranks.gather(backend.to_host(cells)))  # as in `WeightRanges`
    has_weak_rows = bool((found[:, 4] != primitives.NOTHING).any())
    ranges = found[found[:, 0] != primitives.NOTHING, :4].view(np.float64)
    least, greatest = ranges[:, 0::2].min(0, initial=np.inf), ranges[:, 1::2].max(0, initial=0)
    with np.errstate(over="ignore"):
        spread = float((greatest / least).max())
    if spread <= EQUAL and damping is None:
        return Equilibration(), has_weak_rows
    new = Weighting(by_rows, ROW_SLACK, damping), Weighting(symmetric, SYMMETRIC_SLACK, damping)
    return Equilibration(spread=spread, constraints=pivots).with_more(*new), has_weak_rows

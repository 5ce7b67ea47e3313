"""The incomplete LU and Cholesky preconditioner. `factorisation/` has its parts."""

from __future__ import annotations

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ... import _primitives as primitives
from ..._base.checks import at_least
from ..._matrix import SELLMatrix, stored_of
from ..._operators.interface import ONE, ZERO
from ..._operators.ranks import Ranks
from ..._operators.workspace import Workspace
from .._share import Share
from .._sweeps import Sweeps
from .diagonal import square_share
from .factorisation.elimination import eliminate
from .factorisation.factors import Factors, FactorValues
from .factorisation.input_matrix import InputMatrix
from .factorisation.matching import match_rows
from .factorisation.pattern import FactorPattern
from .preconditioner import Preconditioner

# A shift s multiplies the diagonal by 1 + s. The last makes any row of a definite matrix
# dominant, however long it is.
SHIFTS = (0.002, 0.02, 0.08, 0.2, 0.5, 2.0, 8.0, 32.0, 2.0**10, 2.0**31)
POWER_STEPS = 3  # that estimate the growth
MOST_GROWTH = 16  # of an error in one step of Richardson's iteration, if the factors are stable
SEVERE_GROWTH = 1e6  # which the three smallest shifts would not cure
LOST_PIVOT = 1000  # counts as this much growth


def ilu(A: Any, *, fill: int = 0) -> Preconditioner:
    """Make a preconditioner of an incomplete LU factorisation, on the device.

    It is ``M = inv(L U)``, where ``L U`` equals `A` on the pattern of ``A + A.T``, in an order that
    lets many rows be taken at once (Saad, *Iterative Methods for Sparse Linear Systems*, 2003,
    sections 10.3 and 12.4). For a Hermitian `A` that may be positive definite it is an incomplete
    Cholesky factorisation, and `M` is positive definite, so it suits `cg` and `minres`.

    Rows with a zero or tiny diagonal go last. If that does not give them pivots, the rows are
    scaled and permuted to put large entries on the diagonal. If a pivot is still lost, or the
    factors are unstable, the diagonal is enlarged until they are sound. ``print(M)`` tells.

    Parameters
    ----------
    A : SELLMatrix, lazy sum, DistributedMatrix or sparse matrix
        Square. Of a `DistributedMatrix`, each rank takes its diagonal block.
    fill : int, default 0
        How often the pattern grows to that of ``L @ U``. 1 gives ILU(1).
        Each costs about twice the memory and time of the one before, or more.

    Returns
    -------
    LinearOperator
        On the back end of `A`. Its ``refresh()`` follows new values of `A`.

    Raises
    ------
    ValueError
        If a row is all zeros or is not finite. The message names it.
    MemoryError
        If one level of `fill` would multiply the entries by over 20, as in a graph with hubs.
    """
    return bounded_ilu(A, fill, math.inf)


def bounded_ilu(A: Any, fill: Any, most_entries: float) -> Preconditioner:
    """As `ilu`, but raises a MemoryError if the fill would exceed `most_entries`."""
    share = square_share(A)
    with share.ranks.all_or_none() as must_match:
        must_match["fill"] = fill = at_least(0)("fill", fill)

    def rebuild(source: Any, old: Factors) -> Factors:
        return _set_up(square_share(source), fill, math.inf, old.pattern)

    return Preconditioner.of(_set_up(share, fill, most_entries), A, rebuild, share.own)


class _Trial(NamedTuple):
    """One factorisation, for one order and shift, with a measure of its stability."""

    factors: Factors
    shift: float
    lost_a_pivot: bool
    growth: float


def _set_up(
    share: Share, fill: int, most_entries: float, old: FactorPattern | None = None
) -> Factors:
    """`old` is the pattern for earlier values."""
    A, backend, n = share.own, stored_of(share.own).backend, share.own.shape[0]
    with share.ranks.all_or_none(), backend.activate():
        matrix = InputMatrix.of(A, share.first_row)
        if (row := matrix.properties.first_empty) is not None:
            where = "A" if share.ranks.size == 1 else "this rank's diagonal block of A"
            raise ValueError(f"row {share.first_row + row} of {where} is all zeros: no pivot")
        factors, shift, _, growth = _most_stable(A, matrix, fill, most_entries, old)
        if growth == math.inf:
            row = share.first_row + _least_pivot_row(factors)
            raise ValueError(f"the factors of A overflow {A.dtype}; row {row} has the least pivot")
    pattern, kind = factors.pattern, "Cholesky" if matrix.properties.may_be_definite else "LU"
    facts = [
        f"{n}x{n} incomplete {kind}, fill={fill}",
        f"{2 * len(pattern.lower.indices) + n} entries in {len(pattern.starts) - 1} stages",
        *(["rows permuted"] if pattern.rows is not pattern.columns else []),
        *([f"diagonal times {1 + shift:g}"] if shift else []),
    ]
    factors.description = f"<{', '.join(facts)}, {backend.name}>"
    return factors


def _most_stable(
    A: SELLMatrix, matrix: InputMatrix, fill: int, most_entries: float, old: FactorPattern | None
) -> _Trial:
    """Changes A as little as it takes: first the order of its rows, and then its diagonal."""
    pattern_for = partial(FactorPattern.of, matrix, most_entries=most_entries)
    is_definite = matrix.properties.may_be_definite

    def factorise(pattern: FactorPattern, shift: float = 0.0) -> _Trial:
        values, lost_a_pivot = eliminate(matrix, pattern, shift)
        narrowed = FactorValues(*(matrix.backend.asarray(part, A.dtype) for part in values))
        factors = Factors(matrix.backend, pattern, narrowed)
        growth = math.inf if lost_a_pivot and is_definite else max(_growth(A, factors), 1)
        return _Trial(factors, shift, lost_a_pivot, growth * (LOST_PIVOT if lost_a_pivot else 1))

    if matrix.properties.has_pivots:
        best = factorise(old if old and not old.follows_values else pattern_for(None, fill))
    else:
        # Fill is not spent on an order that fails without it, since shuffled rows have far more.
        best = factorise(pattern_for(None, 0))
        if fill and not best.lost_a_pivot:
            best = factorise(pattern_for(None, fill))
        if best.growth > MOST_GROWTH:
            matched = factorise(pattern_for(match_rows(matrix), fill))
            best = matched if best.lost_a_pivot else _better(best, matched)
    skips_small_shifts = best.growth > SEVERE_GROWTH and not is_definite
    for shift in SHIFTS[3 * skips_small_shifts :]:
        if best.growth > MOST_GROWTH:
            best = _better(best, factorise(best.factors.pattern, shift))
    return best


def _better(old: _Trial, new: _Trial) -> _Trial:
    return new if new.growth < old.growth else old


def _growth(A: SELLMatrix, factors: Factors) -> float:
    """Estimates the spectral radius of I - M A, which does not depend on the scaling of A.

    Sound pivots are not enough: a triangular solve can grow exponentially along a chain of rows
    (Chow and Saad, J. Comput. Appl. Math. 86, 1997).
    """
    backend = factors.backend
    sweeps, workspace = Sweeps(backend, Ranks(), A.dtype), Workspace(backend, A.dtype)
    multiply, solve = stored_of(A).prepare(workspace), factors.prepare(workspace)
    # The permutation is as good a start vector as random numbers, and is at hand.
    error, image = (backend.copy(factors.pattern.columns.places, A.dtype) for _ in range(2))
    error_at, image_at = backend.address(error), backend.address(image)
    size = sweeps.norm(error)
    for _ in range(POWER_STEPS):
        sweeps.shift(error, -size.exponent, error)
        multiply(error_at, None, image_at, ONE, ZERO)
        solve(image_at, error_at, error_at, -ONE, ONE)
        before, size = size.fraction, sweeps.norm(error)
        if not size.is_regular:
            return 0 if size.fraction == 0 else math.inf
    return float(size) / before


def _least_pivot_row(factors: Factors) -> int:
    backend = factors.backend
    place = int(np.argmax(abs(backend.to_host(factors.values.inverse_pivots))))
    return int(primitives.element(backend, factors.pattern.rows.rows, place))

"""The incomplete LU and Cholesky preconditioner. `factorisation/` has its parts."""

from __future__ import annotations

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ... import _primitives as primitives
from ..._base.checks import at_least
from ..._matrix import SELLMatrix, csr_of, stored_of
from ..._operators.interface import ONE, ZERO, Launch
from ..._operators.ranks import Ranks
from ..._operators.workspace import Workspace
from .._share import Share
from .._sweeps import Sweeps
from .census import Census
from .diagonal import square_share
from .factorisation.elimination import eliminate
from .factorisation.factors import Factors, Values
from .factorisation.matching import match_rows
from .factorisation.pattern import Pattern
from .preconditioner import Preconditioner, SetUp

# The last makes any row of a definite matrix dominant, however long it is.
SHIFTS = (0.002, 0.02, 0.08, 0.2, 0.5, 2.0, 8.0, 32.0, 2.0**10, 2.0**31)
PROBES = 3
MOST_GROWTH = 16  # of an error in one step of Richardson's iteration, if the factors are stable
WILD_GROWTH = 1e6  # which the three smallest shifts do not tame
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
    """
    return bounded_ilu(A, fill, math.inf)


def bounded_ilu(A: Any, fill: Any, most_entries: float) -> Preconditioner:
    """Raises a MemoryError if the fill would exceed `most_entries`."""
    share = square_share(A)
    with share.ranks.all_or_none() as must_match:
        must_match["fill"] = fill = at_least(0)("fill", fill)
    return Preconditioner.of(_Ilu.of(share, fill, most_entries), A, share.own)


class _Trial(NamedTuple):
    factors: Factors
    shift: float
    lost_a_pivot: bool
    growth: float


class _Ilu(SetUp):
    def __init__(self, factors: Factors, fill: int, shift: float, is_definite: bool) -> None:
        super().__init__(factors.backend, factors.dtype, factors.shape)
        self._factors, self._fill, self._shift = factors, fill, shift
        self._is_definite = is_definite

    @classmethod
    def of(cls, share: Share, fill: int, most_entries: float, known: Pattern | None = None) -> _Ilu:
        """`known` is the pattern for other values."""
        A, backend = share.own, stored_of(share.own).backend
        with share.ranks.all_or_none(), backend.activate():
            census = Census.of(backend, csr_of(A))
            census.check_finite(share.first_row)
            if (row := census.first.empty) is not None:
                where = "A" if share.ranks.size == 1 else "this rank's diagonal block of A"
                raise ValueError(f"row {share.first_row + row} of {where} is all zeros: no pivot")
            best = _soundest(A, census, fill, most_entries, known)
            if best.growth == math.inf:
                row = share.first_row + _least_pivot_row(best.factors)
                raise ValueError(
                    f"the factors of A overflow {A.dtype}; row {row} has the least pivot"
                )
        return cls(best.factors, fill, best.shift, census.may_be_definite)

    def prepare(self, workspace: Workspace) -> Launch:
        return self._factors.prepare(workspace)

    def flipped(self, conjugate: bool) -> _Ilu:
        with self.backend.activate():
            factors = self._factors.flipped(conjugate)
        return _Ilu(factors, self._fill, self._shift, self._is_definite)

    def refreshed(self, share: Share) -> _Ilu:
        return _Ilu.of(share, self._fill, math.inf, self._factors.pattern)

    def describe(self) -> str:
        pattern, n = self._factors.pattern, self.shape[0]
        facts = [
            f"{n}x{n} incomplete {'Cholesky' if self._is_definite else 'LU'}, fill={self._fill}",
            f"{2 * len(pattern.lower.indices) + n} entries in {len(pattern.starts) - 1} stages",
            *(["rows permuted"] if pattern.rows is not pattern.columns else []),
            *([f"diagonal times {1 + self._shift:g}"] if self._shift else []),
        ]
        return f"<{', '.join(facts)}, {self.backend.name}>"


def _soundest(
    A: SELLMatrix, census: Census, fill: int, most_entries: float, known: Pattern | None
) -> _Trial:
    """Changes A as little as it takes: first the order of its rows, and then its diagonal."""
    choose = partial(Pattern.of, stored_of(A).backend, census, most_entries=most_entries)
    if not census.needs_pivots:
        best = _try(A, census, known if known and not known.follows_values else choose(None, fill))
    else:
        # Fill is not spent on an order that fails without it, since shuffled rows have far more.
        best = _try(A, census, choose(None, 0))
        if fill and not best.lost_a_pivot:
            best = _try(A, census, choose(None, fill))
        if best.growth > MOST_GROWTH:
            matched = _try(A, census, choose(match_rows(stored_of(A).backend, census), fill))
            best = matched if best.lost_a_pivot else _better(best, matched)
    is_wild = best.growth > WILD_GROWTH and not census.may_be_definite
    for shift in SHIFTS[3 * is_wild :]:
        if best.growth > MOST_GROWTH:
            best = _better(best, _try(A, census, best.factors.pattern, shift))
    return best


def _try(A: SELLMatrix, census: Census, pattern: Pattern, shift: float = 0.0) -> _Trial:
    backend = stored_of(A).backend
    values, lost_a_pivot = eliminate(backend, census, pattern, shift)
    factors = Factors(backend, pattern, Values(*(backend.asarray(v, A.dtype) for v in values)))
    growth = math.inf if lost_a_pivot and census.may_be_definite else max(_growth(A, factors), 1)
    return _Trial(factors, shift, lost_a_pivot, growth * (LOST_PIVOT if lost_a_pivot else 1))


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
    # The order of the rows is as good a start as noise, and is at hand.
    error, image = (backend.copy(factors.pattern.columns.places, A.dtype) for _ in range(2))
    error_at, image_at = backend.address(error), backend.address(image)
    size = sweeps.norm(error)
    for _ in range(PROBES):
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

"""The properties of a square matrix that decide how it is solved and preconditioned."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from ... import _primitives as primitives
from ..._backends import Backend
from ..._base.types import Array
from ..._csr.arrays import Csr, on_entries
from ..._csr.permutation import Order
from ..._csr.values import in_double
from ..._matrix import SELLMatrix, stored_of
from ..._operators import changes

ROUNDINGS = 100  # Assembly often leaves the two triangles a few roundings apart.
FEW = 0.05  # of the entries
WEAK_COUPLING = 2.0**-10  # as `kWeakCoupling` in precondition/properties.cuh


class Properties(NamedTuple):
    """What the entries of a square matrix say about it. By default it is positive definite.

    Symmetry allows for rounding: a_ij and a_ji may differ by `ROUNDINGS` roundings of their own
    size, or of their neighbours', since an entry that cancels in assembly is left with nothing but
    noise. With the diagonal scaled to 1, the neighbours' size is the lesser of the largest
    off-diagonal entries in rows i and j; it is 1 if both rows have only noise there. So the answer
    does not depend on units, and one huge entry, such as a penalty, does not hide the others.
    """

    is_symmetric: bool = True
    is_hermitian: bool = True
    is_nearly_hermitian: bool = True  # Few pairs differ by half of their neighbours' size.
    has_symmetric_pattern: bool = True
    may_be_definite: bool = True  # Hermitian, with a diagonal of one sign and no negative 2x2 minor
    has_positive_diagonal: bool = True  # in the rows that are not all zeros
    has_pivots: bool = True  # Each diagonal entry is large enough to divide by.
    first_not_finite: int | None = None  # These three are the first rows of their kinds.
    first_empty: int | None = None  # all zeros
    first_zero_diagonal: int | None = None  # but not all zeros
    # The least |a_ij / a_ii| that no stronger path through a third row bridges, if that is weak.
    weakest_coupling: float = WEAK_COUPLING

    @classmethod
    def common_to(cls, blocks: Iterable[Properties]) -> Properties:
        """Returns the flags that hold for all of them, and no rows."""
        *flags, _, _, _, couplings = zip(*blocks, strict=True)
        return cls._make([*map(all, flags), None, None, None, min(couplings)])

    @property
    def nbytes(self) -> int:
        return 0  # of arrays, which `changes.cached` counts

    def check_finite(self, first_row: int = 0) -> None:
        if self.first_not_finite is not None:
            row = first_row + self.first_not_finite
            raise ValueError(f"row {row} of A holds a value that is not finite")


def properties_of(
    A: SELLMatrix, entries: Callable[[], Csr] | None = None, order: Order | None = None
) -> Properties:
    """Returns the properties, which A keeps until its values change. Finding them waits.

    A caller that decodes A anyway passes `entries`, and their `order` if it is not the user's.
    """
    stored = stored_of(A)

    def find() -> Properties:
        with (backend := stored.backend).activate():
            found = find_properties(A, in_double(backend, (entries or stored.entries)()), order)
        changes.cached(stored, WEAK_COUPLING, lambda: np.float64(found.weakest_coupling))
        return found

    return changes.cached(stored, Properties, find)


def weakest_coupling_of(A: SELLMatrix) -> float:
    """Returns that property alone, which spares the test of symmetry. A's back end is active."""
    stored = stored_of(A)

    def find() -> np.float64:
        *_, found = _check_sizes(A, in_double(stored.backend, stored.entries()), None)
        return _as_coupling(primitives.last(stored.backend, found))

    return float(changes.cached(stored, WEAK_COUPLING, find))


def read_diagonal(backend: Backend, a: Csr, users_rows: Array = None) -> tuple[Array, Array, Array]:
    """Returns `|a_ii|`, `1 / sqrt|a_ii|` or 0, and `PropertyFindings` of properties.cuh so far."""
    diagonal, scales = (backend.xp.empty(a.shape[0], np.float64) for _ in range(2))
    arrays = diagonal, scales, primitives.findings(backend, 11)
    backend.run("check_diagonal", (a.data.dtype,), a.shape[0], a, users_rows, *arrays)
    return arrays


def _as_coupling(finding: int) -> np.float64:
    return np.float64(
        WEAK_COUPLING if finding == primitives.NOTHING else primitives.as_double(finding)
    )


def _check_sizes(
    like: SELLMatrix, a: Csr, order: Order | None
) -> tuple[Array, Array, float, Array]:
    """Runs the first two kernels, and returns the arguments that the third takes from them."""
    backend = stored_of(like).backend
    eps = float(np.finfo(stored_of(like).layout.values.dtype).eps)
    tolerance = ROUNDINGS * eps
    types, users_rows = (a.data.dtype,), order.rows if order else None
    diagonal, scales, found = read_diagonal(backend, a, users_rows)
    couplings = backend.xp.zeros(a.shape[0], np.float64)
    on_entries(
        backend, "check_magnitudes", types, a,
        users_rows, diagonal, scales, tolerance, eps, couplings.view(np.int64), found,
    )  # fmt: skip
    return scales, couplings, tolerance, found


def find_properties(like: SELLMatrix, a: Csr, order: Order | None = None) -> Properties:
    """`a` is in double precision, with the rounding errors of `like`, whose back end is active."""
    backend, types, rows = stored_of(like).backend, (a.data.dtype,), a.shape[0]
    scales, couplings, tolerance, found = _check_sizes(like, a, order)
    # The upper triangle is enough, unless some entry below the diagonal has no mirror entry.
    unpaired, skewed = (backend.xp.zeros(rows + 1, np.int64) for _ in range(2))
    arguments = (scales, couplings, tolerance, unpaired, skewed, found)
    on_entries(backend, "check_symmetry", types, a, *arguments, False)
    backend.accumulate(unpaired)
    if primitives.last(backend, unpaired):
        on_entries(backend, "check_symmetry", types, a, *arguments, True)

    *rows_found, coupling = backend.to_host(found).tolist()
    cells = [None if row == primitives.NOTHING else row for row in rows_found]
    not_finite, empty, zero_diagonal = cells[:3]
    strong_diagonal, positive, negative, minors, mirrored, symmetric, hermitian = (
        row is None for row in cells[3:]
    )
    is_hermitian = hermitian and not_finite is None
    may_be_definite = is_hermitian and (positive or negative) and minors
    if not is_hermitian:
        backend.accumulate(skewed)
    return Properties(
        is_symmetric=symmetric and not_finite is None,
        is_hermitian=is_hermitian,
        is_nearly_hermitian=is_hermitian or primitives.last(backend, skewed) < FEW * len(a.data),
        has_symmetric_pattern=mirrored,
        may_be_definite=may_be_definite,
        has_positive_diagonal=positive,
        has_pivots=(strong_diagonal or may_be_definite) and empty is None,
        first_not_finite=not_finite,
        first_empty=empty,
        first_zero_diagonal=zero_diagonal,
        weakest_coupling=float(_as_coupling(coupling)),
    )

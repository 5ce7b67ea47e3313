"""What the entries of a square matrix say about how to precondition it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ... import _primitives as primitives
from ..._backends import Backend
from ..._base.types import Array
from ..._csr import pattern
from ..._csr.arrays import Csr, on_entries
from ..._csr.values import in_double

ROUNDINGS = 100  # Assembly often leaves the two triangles a few roundings apart.


class FirstRows(NamedTuple):
    """The first row of each kind, if there is one. It is `Census` in precondition/census.cuh."""

    not_finite: int | None
    empty: int | None  # with nothing but zeros; it is of none of the kinds below
    unmirrored: int | None  # with an entry whose mirror image is not stored
    not_hermitian: int | None
    not_definite: int | None  # with an entry above the geometric mean of its diagonal ones
    zero: int | None  # This and the rest are of the diagonal.
    weak: int | None  # which is too small for a pivot
    not_positive: int | None
    not_negative: int | None


class Census(NamedTuple):
    csr: Csr  # in double precision
    diagonal: Array
    row_sizes: Array  # the largest magnitude in each row
    first: FirstRows

    @classmethod
    def of(cls, backend: Backend, csr: Csr) -> Census:
        """It takes one pass over the entries, and waits for the device."""
        tolerance = float(ROUNDINGS * np.finfo(csr.data.dtype).eps)
        csr = in_double(backend, csr)
        types, rows = (csr.data.dtype,), csr.shape[0]
        diagonal, sizes = pattern.diagonal(backend, csr), backend.xp.zeros(rows, np.float64)
        found = primitives.findings(backend, len(FirstRows._fields))
        on_entries(
            backend,
            "census_of_entries",
            types,
            csr,
            diagonal,
            tolerance,
            sizes.view(np.int64),
            found,
        )
        backend.run("census_of_rows", types, rows, diagonal, sizes, found, grain=primitives.LIGHT)
        first = (None if row < 0 else row for row in backend.to_host(found).tolist())
        return cls(csr, diagonal, sizes, FirstRows(*first))

    @property
    def is_hermitian(self) -> bool:
        return self.first.not_hermitian is None

    @property
    def may_be_definite(self) -> bool:
        """Whether it is Hermitian, with a diagonal of one sign and no negative 2 x 2 minor."""
        first = self.first
        has_one_sign = first.not_positive is None or first.not_negative is None
        return self.is_hermitian and has_one_sign and first.not_definite is None

    @property
    def needs_pivots(self) -> bool:
        """Whether some diagonal entries may be too small to divide by."""
        return self.first.weak is not None and not self.may_be_definite

    def check_finite(self, first_row: int) -> None:
        if self.first.not_finite is not None:
            raise ValueError(f"row {first_row + self.first.not_finite} of A is not finite")

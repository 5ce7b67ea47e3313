"""A matrix in the form in which the factorisations read it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...._backends import Backend
from ...._base.types import Array
from ...._csr.arrays import Csr, on_entries
from ...._csr.values import in_double
from ...._matrix import SELLMatrix, csr_of, stored_of
from ..properties import Properties, properties_of


class InputMatrix(NamedTuple):
    """A finite square matrix that is to be factorised, as CSR arrays in double precision."""

    backend: Backend
    csr: Csr
    row_maxima: Array  # the largest magnitude in each row
    properties: Properties

    @classmethod
    def of(cls, A: SELLMatrix, first_row: int = 0) -> InputMatrix:
        """Reads `A`, whose back end must be active. Row numbers in errors start at `first_row`."""
        csr = in_double(backend := stored_of(A).backend, csr_of(A))
        (properties := properties_of(A, lambda: csr)).check_finite(first_row)
        return cls(backend, csr, row_maxima(backend, csr), properties)


def row_maxima(backend: Backend, csr: Csr) -> Array:
    """Returns the largest magnitude in each row of a matrix in double precision."""
    maxima = backend.xp.zeros(csr.shape[0], np.float64)
    on_entries(backend, "find_row_maxima", (csr.data.dtype,), csr, maxima.view(np.int64))
    return maxima

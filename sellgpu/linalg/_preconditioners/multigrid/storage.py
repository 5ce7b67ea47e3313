"""The form and the precision in which a cycle keeps the matrices of its levels."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from ...._base.types import Array, DType
from ...._csr.arrays import Csr
from ...._csr.values import cast
from ...._matrix import SELLMatrix, from_csr, given_options, stored_of
from ...._operators.algebra import Algebra, converter_of
from ...._sell.options import Options, parse_options, storage_type
from ..jagged import Jagged, JaggedMap, suits_jagged
from .rows import Rows

SIGMA = 1024  # The rows of a level differ in length, and a search nearly always ends with this.


class Storage:
    """Makes operators with the dtype and the device of `like`, whose back end must be active."""

    def __init__(self, like: SELLMatrix, options: Mapping[str, Any]) -> None:
        self._backend, self._dtype = stored_of(like).backend, like.dtype
        self._convert = converter_of(like)
        asked = parse_options({name: value for name, value in options.items() if name != "dtype"})
        self._options = asked.over(given_options(like).placement(), None)

    def store(self, matrix: Rows, suits_single: bool) -> Algebra:
        """Returns the operator, in jagged slices where those serve."""
        return matrix.stored(partial(self._store_block, suits_single))

    def narrowed(self, values: Array) -> Array:
        return cast(self._backend, values, self._dtype_for(values), "dtype")

    def _dtype_for(self, values: Array) -> DType:
        return np.result_type(self._dtype, 1j if values.dtype.kind == "c" else 1.0)

    def _store_block(self, suits_single: bool, csr: Csr, longest: int | None) -> Algebra:
        backend, dtype = self._backend, self._dtype_for(csr.data)
        asked = self._options.storage_dtype
        stored_type = storage_type(dtype, asked or ("float32" if suits_single else None))
        if not suits_jagged(backend, csr, longest):
            options = self._options.over(Options(sigma=SIGMA, storage_dtype=stored_type.name), None)
            return from_csr(csr._replace(data=self.narrowed(csr.data)), options, backend)
        if not suits_single:  # Its values may overflow, which `cast` reports.
            data = cast(backend, csr.data, stored_type, "storage_dtype" if asked else "dtype")
            csr = csr._replace(data=data)
        return Jagged(JaggedMap(backend, csr, dtype, stored_type), self._convert)

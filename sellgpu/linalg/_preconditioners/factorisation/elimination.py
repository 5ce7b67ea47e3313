"""Computes the values of the factors, in double precision."""

from __future__ import annotations

import numpy as np

from .... import _primitives as primitives
from ...._csr.arrays import on_entries
from .factors import FactorValues
from .input_matrix import InputMatrix
from .pattern import FactorPattern
from .stages import group_stages


def eliminate(A: InputMatrix, pattern: FactorPattern, shift: float) -> tuple[FactorValues, bool]:
    """Factorises A with its diagonal times `1 + shift`, and says whether a pivot was replaced."""
    backend, xp, csr, lower, upper = A.backend, A.backend.xp, A.csr, pattern.lower, pattern.upper
    n, count, dtype = csr.shape[0], len(lower.indices), csr.data.dtype
    pairs, diagonal = xp.zeros(2 * count, dtype), xp.zeros(n, dtype)
    on_entries(
        backend, "load_factors", (dtype,), csr,
        pattern.rows.places, pattern.columns.places, lower, pairs, diagonal,
    )  # fmt: skip

    values = FactorValues(*(xp.empty(length, dtype) for length in (count, count, n)))
    row_maxima = primitives.gather(backend, A.row_maxima, pattern.rows.rows)
    ends = backend.to_host(primitives.gather(backend, upper.indptr, pattern.starts))
    replaced = primitives.findings(backend, 1)
    for group in group_stages(backend, np.diff(ends + backend.to_host(pattern.starts)).tolist()):
        backend.run(
            "eliminate", (dtype,), group.threads, pattern.starts[group.first :], group.stages,
            lower, upper, diagonal, row_maxima,
            float(shift), A.properties.may_be_definite, pairs, values.inverse_pivots, replaced,
            grain=group.grain,
        )  # fmt: skip
    on_entries(
        backend, "store_factors", (dtype,), upper, lower,
        pairs, values.inverse_pivots, values.lower, values.upper,
    )  # fmt: skip
    return values, primitives.last(backend, replaced) != primitives.NOTHING

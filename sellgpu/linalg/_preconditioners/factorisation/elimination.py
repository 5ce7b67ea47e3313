"""Computes the values of the factors, in double precision."""

from __future__ import annotations

import numpy as np

from .... import _primitives as primitives
from ...._backends import Backend
from ...._csr.arrays import on_entries
from ..census import Census
from .factors import Values
from .pattern import Pattern
from .stages import runs


def eliminate(
    backend: Backend, census: Census, pattern: Pattern, shift: float
) -> tuple[Values, bool]:
    """Returns the values for A with its diagonal times `1 + shift`, and if a pivot was replaced."""
    xp, csr, lower, upper = backend.xp, census.csr, pattern.lower, pattern.upper
    n, count, dtype = csr.shape[0], len(lower.indices), csr.data.dtype
    pairs, diagonal = xp.zeros(2 * count, dtype), xp.zeros(n, dtype)
    on_entries(
        backend, "load_factors", (dtype,), csr,
        pattern.rows.places, pattern.columns.places, lower, pairs, diagonal,
    )  # fmt: skip

    values = Values(*(xp.empty(length, dtype) for length in (count, count, n)))
    row_sizes = primitives.gather(backend, census.row_sizes, pattern.rows.rows)
    ends = backend.to_host(primitives.gather(backend, upper.indptr, pattern.starts))
    replaced = primitives.findings(backend, 1)
    for run in runs(backend, np.diff(ends + backend.to_host(pattern.starts)).tolist()):
        backend.run(
            "eliminate", (dtype,), run.threads, pattern.starts[run.first :], run.stages,
            lower, upper, diagonal, row_sizes,
            float(shift), census.may_be_definite, pairs, values.inverse_pivots, replaced,
            grain=run.grain,
        )  # fmt: skip
    on_entries(
        backend, "store_factors", (dtype,), upper, lower,
        pairs, values.inverse_pivots, values.lower, values.upper,
    )  # fmt: skip
    return values, primitives.last(backend, replaced) != primitives.NOTHING

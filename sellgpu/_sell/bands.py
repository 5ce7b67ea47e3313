"""Finds symmetry, and stores the upper diagonals whole (`_kernels/sell/bands.cuh`)."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .. import _primitives as primitives
from .._backends import Backend
from .._backends.limits import LANES
from .._backends.protocol import Grain
from .._base.indexing import ceil_div
from .._base.types import Array
from .._csr.arrays import Csr
from . import plan

SAMPLE = np.dtype(
    [("value_hash", "u8"), ("offset", "i4"), ("is_mirrored", "u2"), ("is_conjugated", "u2")]
)
SAMPLE_SIZES = (1 << 11, 1 << 14)
MOST_VALUES = 2**31  # a `BandPlace` has 31 bits


class Bands(NamedTuple):
    offsets: Array
    length: int
    hermitian: bool
    values: Array
    hold_rows: Array  # whether they hold all the values of each 32 rows

    @property
    def arguments(self) -> tuple[Array, int, int, bool]:
        """These make a `Bands` in a kernel."""
        return self.offsets, len(self.offsets), self.length, self.hermitian


def find(backend: Backend, csr: Csr) -> Bands | None:
    """Returns the bands of a matrix, unless a sample shows that they would not pay."""
    xp, rows, nnz = backend.xp, csr.shape[0], len(csr.data)
    if rows != csr.shape[1]:
        return None
    value = (csr.data.dtype,)
    count = int(np.clip(nnz // 256, *SAMPLE_SIZES))
    drawn = xp.empty(count * SAMPLE.itemsize, np.uint8)
    backend.run("sample_symmetry", value, count, rows, csr, drawn, grain=Grain(1024))
    sample = backend.to_host(drawn).view(SAMPLE)

    mirrored, conjugated = sample["is_mirrored"].mean(), sample["is_conjugated"].mean()
    if max(mirrored, conjugated) < plan.LEAST_SYMMETRY:
        return None
    offsets = plan.choose_bands(rows, nnz, sample["offset"], sample["value_hash"])
    # An odd number of slabs keeps the bands from falling into the same sets of a cache.
    length = (ceil_div(rows, LANES) | 1) * LANES
    if offsets is None or len(offsets) * length >= MOST_VALUES:
        return None

    bands = Bands(
        backend.asarray(offsets),
        length,
        bool(conjugated > mirrored),
        xp.empty(len(offsets) * length, csr.data.dtype),
        primitives.full(backend, ceil_div(rows, LANES), 1, np.uint8),
    )
    backend.run(
        "fill_bands", value, length,
        bands.offsets, len(offsets), rows, csr, bands.values, grain=Grain(1024),
    )  # fmt: skip
    backend.run(
        "check_bands", value, rows,
        *bands.arguments, csr, bands.values, bands.hold_rows, grain=Grain(1024),
    )  # fmt: skip
    held = backend.to_host(bands.hold_rows).mean() * nnz
    return bands if plan.bands_pay(len(bands.values), held) else None

"""The sampled dense-dense product, SDDMM (`_kernels/csr/sampled.cuh`)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._backends import Backend
from .._backends.limits import LANES, PACKET_BYTES
from .._backends.protocol import Grain
from .._base.indexing import ceil_div
from .._base.types import Array
from .arrays import Csr
from .pattern import entry_rows

PER_GROUP = 4  # entries that a group of lanes takes at a time
PRODUCTS_PER_CPU_THREAD = 1 << 17


@dataclass(frozen=True)
class Coordinates:
    """The row and the column of each entry, padded with zeros to a multiple of `PER_GROUP`."""

    count: int
    rows: Array
    columns: Array

    @classmethod
    def of(cls, backend: Backend, csr: Csr) -> Coordinates:
        count = len(csr.indices)
        rows, columns = backend.xp.zeros((2, ceil_div(count, PER_GROUP) * PER_GROUP), np.int32)
        backend.assign(rows[:count], entry_rows(backend, csr))
        backend.assign(columns[:count], csr.indices)
        return cls(count, rows, columns)

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes + self.columns.nbytes

    def sample(self, backend: Backend, left: Array, right: Array, out: Array) -> None:
        """Set `out[e]` to entry e of `left @ right.conj().T`. The three have one dtype."""
        left, right, width = backend.asarray(left), backend.asarray(right), left.shape[1]
        is_direct = backend.is_plain(out) and backend.address(out) % PACKET_BYTES == 0
        target = out if is_direct else backend.temporary(out.shape, out.dtype)
        row_bytes = width * out.itemsize
        offsets = backend.address(left) | backend.address(right) | row_bytes
        in_packets = offsets % PACKET_BYTES == 0
        parts = row_bytes // PACKET_BYTES if in_packets else width
        lanes = 1 if backend.limits.is_cpu else min(max(parts, 1), LANES)
        lane_bits = lanes.bit_length() - 1
        items = ceil_div(ceil_div(self.count, PER_GROUP) << lane_bits, LANES) * LANES
        backend.hold(self)
        backend.run(
            "sample_product", (out.dtype,), items,
            self.count, lane_bits, in_packets, parts, self.rows, self.columns, left, right, target,
            grain=Grain(PRODUCTS_PER_CPU_THREAD // (PER_GROUP * (width + 4)) + 1, per_block=256),
        )  # fmt: skip
        if not is_direct:
            backend.copy_out(target, out)

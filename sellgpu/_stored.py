"""A matrix that is ready to multiply, and the family of its transposes."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from . import _convert, _csr, _plan
from ._backends import Backend, Product
from ._format import LANES, Csr, DType, Layout
from ._options import Options, storage_type


@dataclass(frozen=True)
class Stats:
    """How a matrix is stored and launched.

    Attributes
    ----------
    padding_fraction : float
        The share of the slots that hold no entry.
    max_slice_width : int
    mean_slice_width, slice_width_variance : float
        Of the slices' widths, in columns of 32 slots.
    slices, chunks, blocks : int
        How many there are.
    bytes_per_nonzero : float
        What one product reads of the matrix, over `nnz`.
    """

    padding_fraction: float
    max_slice_width: int
    mean_slice_width: float
    slice_width_variance: float
    slices: int
    chunks: int
    blocks: int
    bytes_per_nonzero: float


class Stored:
    """A layout, tiled and bound to its back end's kernel."""

    def __init__(self, backend: Backend, layout: Layout, options: Options) -> None:
        self.layout = layout
        self.tiling = _plan.choose_tiling(
            layout.profile, backend.limits, options.blocky, options.chunks_per_block
        )
        self.chunk_slice_map = _convert.map_chunks(backend, layout, self.tiling)
        self.product = Product(
            backend, partial(backend.prepare, layout, self.tiling, self.chunk_slice_map)
        )
        backend.synchronize()  # from here on any stream may use it

    @classmethod
    def convert(cls, backend: Backend, csr: Csr, dtype: DType, options: Options) -> Stored:
        stored_type = storage_type(dtype, options.storage_dtype)
        csr = csr._replace(data=_csr.cast(backend, csr.data, stored_type, "storage_dtype"))
        return cls(backend, _convert.pack(backend, csr, dtype, options), options)

    @property
    def nbytes(self) -> int:
        return self.layout.nbytes + self.chunk_slice_map.nbytes + self.product.scratch.nbytes

    @property
    def stats(self) -> Stats:
        layout, profile = self.layout, self.layout.profile
        slots = profile.total_width * LANES
        read = layout.nbytes + self.tiling.blocks * self.chunk_slice_map.itemsize
        return Stats(
            padding_fraction=1 - layout.nnz / slots if slots else 0.0,
            max_slice_width=profile.widest,
            mean_slice_width=profile.total_width / max(profile.slices, 1),
            slice_width_variance=profile.width_variance,
            slices=profile.slices,
            chunks=self.tiling.chunks,
            blocks=self.tiling.blocks,
            bytes_per_nonzero=read / layout.nnz if layout.nnz else 0.0,
        )


class Orientation(NamedTuple):
    transposed: bool = False
    conjugated: bool = False


class Family:
    """The orientations of one matrix built so far. It refers to no `SELLMatrix`: no cycle forms."""

    def __init__(self, backend: Backend, dtype: DType, options: Options, first: Stored) -> None:
        self.backend = backend
        self.dtype = dtype
        self.options = options
        self._members = {Orientation(): first}
        self._lock = threading.Lock()

    def __getitem__(self, orientation: Orientation) -> Stored:
        with self._lock:
            if orientation not in self._members:
                self._members[orientation] = self._build(orientation)
            return self._members[orientation]

    @property
    def nbytes(self) -> int:
        with self._lock:
            return sum(member.nbytes for member in self._members.values())

    def _build(self, orientation: Orientation) -> Stored:
        backend = self.backend
        with backend.activate():
            csr = _convert.unpack(backend, self._members[Orientation()].layout)
            if orientation.transposed:
                csr = _csr.transpose(backend, csr)
            if orientation.conjugated:
                csr = _csr.conjugate(csr)
            return Stored.convert(backend, csr, self.dtype, self.options)

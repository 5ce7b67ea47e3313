"""The figures that `SELLMatrix.stats` gives."""

from __future__ import annotations

from dataclasses import dataclass

from .._backends.limits import LANES
from .stored import AnyTiled


@dataclass(frozen=True)
class Stats:
    """How a matrix is stored and launched.

    Attributes
    ----------
    padding_fraction : float
        The share of the slots that hold no entry.
    max_slice_width : int
        The width of the widest slice, in slabs of 32 slots.
    mean_slice_width, slice_width_variance : float
        The mean and the variance of the slices' widths, in slabs.
    slices, chunks, blocks : int
        The numbers of slices, of chunks and of thread blocks in a product.
    bytes_per_nonzero : float
        The bytes of the matrix that one product reads, divided by `nnz`.
    """

    padding_fraction: float
    max_slice_width: int
    mean_slice_width: float
    slice_width_variance: float
    slices: int
    chunks: int
    blocks: int
    bytes_per_nonzero: float


Stats.__module__ = "sellgpu._stored"  # the name in users' pickles, which `sellgpu` keeps alive


def measure_stats(tiled: AnyTiled) -> Stats:
    layout, profile, tiling = tiled.layout, tiled.layout.profile, tiled.tiling
    slots = profile.total_width * LANES
    return Stats(
        padding_fraction=1 - tiled.filled_slots / slots if slots else 0.0,
        max_slice_width=profile.widest,
        mean_slice_width=profile.total_width / max(profile.slices, 1),
        slice_width_variance=profile.width_variance,
        slices=profile.slices,
        chunks=tiling.chunks,
        blocks=tiling.blocks,
        bytes_per_nonzero=tiled.bytes_read / layout.nnz if layout.nnz else 0.0,
    )

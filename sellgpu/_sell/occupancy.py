"""How full the slices and the blocks of a layout are."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._backends.limits import LANES
from .._base.types import Array
from .stored import Stored


class Occupancy(NamedTuple):
    slots: Array
    entries: Array


def measure(stored: Stored) -> tuple[Occupancy, Occupancy]:
    """Returns the occupancy of each slice, and that of each block's work."""
    backend, layout, tiling = stored.backend, stored.layout, stored.tiling
    with backend.activate():
        starts, widths, entries = layout.measure_slices(backend)
    by_slice = Occupancy(widths * LANES, entries)

    if tiling.turn:
        blocks = np.arange(len(widths)) // tiling.turn % tiling.blocks
        return by_slice, Occupancy(*(np.bincount(blocks, n, tiling.blocks) for n in by_slice))

    # A block sums the slices that start in its tile; only the widest are shared among blocks.
    tile = tiling.blocky * tiling.tile_chunks
    shared = widths > tiling.block_width
    by_block = np.zeros((2, tiling.blocks))
    for total, counts in zip(by_block, by_slice, strict=True):
        np.add.at(total, starts[~shared] // max(tile, 1), counts[~shared])
        for start, width, count in zip(starts[shared], widths[shared], counts[shared], strict=True):
            first, last = start // tile, (start + width - 1) // tile
            edges = np.clip(np.arange(first, last + 2) * tile, start, start + width)
            total[first : last + 1] += np.diff(edges) * count / width
    return by_slice, Occupancy(*by_block)

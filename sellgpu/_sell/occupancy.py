"""How full the slices and the blocks of a layout are."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._backends.limits import LANES
from .._base.indexing import running_starts
from .._base.types import Array
from .convert import row_lengths
from .layout import unpack_slices
from .patches import Patches
from .stored import Stored


class Occupancy(NamedTuple):
    slots: Array
    entries: Array


def measure(stored: Stored) -> tuple[Occupancy, Occupancy]:
    """Returns the occupancy of each slice, and that of each block's work."""
    backend, layout, tiling = stored.backend, stored.layout, stored.tiling
    with backend.activate():
        if isinstance(layout, Patches):
            starts, words = map(backend.to_host, (layout.slab_starts, layout.words))
            widths = np.diff(starts := starts.astype(np.int64))
            # The word of padding is the address of the 0, which follows the patch's own x.
            entries = np.diff(running_starts(words != layout.sigma)[starts * LANES])
        else:
            arrays = row_lengths(backend, layout), layout.row_list, layout.slices
            lengths, row_list, raw = map(backend.to_host, arrays)
            slices = unpack_slices(raw)
            starts, widths = slices["start"], slices["width"]
            entries = _entries(slices, row_list, lengths)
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


def _entries(slices: dict[str, Array], row_list: Array, lengths: Array) -> Array:
    listed_lengths = np.where(row_list >= 0, lengths[row_list], 0)
    entries = np.zeros(len(slices["row"]), np.int64)
    for listed, source in enumerate((lengths, listed_lengths)):
        sums, chosen = running_starts(source), slices["listed"] == listed
        first = slices["row"][chosen]
        entries[chosen] = sums[first + slices["height"][chosen]] - sums[first]
    return entries

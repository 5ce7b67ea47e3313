"""Chooses how a layout is launched, purely from its statistics and a device's limits.

The constants come from sweeps on an H100 and an H200. None of them changes a result's accuracy.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._backends.limits import LANES, PACKET_BYTES, DeviceLimits
from .._base.indexing import ceil_div
from .._base.types import DType
from .layout import Access, Profile, Sharing
from .slice_layout import SLICE_BYTES

BLOCKYS = (2, 4, 8, 16)
# With these, one entry costs as much as another.
UNIFORM_ACCESS = (Access.SCATTERED, Access.PANELS, Access.HOT)
BATCH = 8  # slabs that a warp loads at once
LIGHT_WARPS = 48  # that a multiprocessor runs of the light kernel
SLICES_PER_ROUND = 16  # for each warp of a block; they are staged in shared memory
LEAST_SHARED_BYTES = 64 << 10  # of a multiprocessor, on any supported card
CARRY_SLABS = 4 * BATCH  # what a warp sums in the time that finishing from carries takes


@dataclass(frozen=True)
class Tiling:
    """The launch geometry of a product."""

    blocky: int
    chunks_per_block: int
    chunks: int
    warp_width: int  # the widest slice that a single warp sums
    block_width: int  # the widest slice that a single block sums
    turn: int = 0  # the consecutive slices that a block takes at a time, if tiles are cyclic
    light: bool = False  # whether the kernel with fewer registers runs it; see slice_sum.cuh

    @property
    def blocks(self) -> int:
        return ceil_div(self.chunks, self.chunks_per_block)

    @property
    def tile_chunks(self) -> int:
        """This is `chunks_per_block` capped at `chunks`, so that nothing overflows in a kernel."""
        return min(self.chunks_per_block, self.chunks)


def choose_tiling(
    profile: Profile,
    limits: DeviceLimits,
    blocky: int | None = None,
    chunks_per_block: int | None = None,
) -> Tiling:
    """Fills in the geometry that the user left open."""
    blocky = blocky or _choose_blocky(profile, limits)
    light = _suits_light_kernel(profile, blocky, limits)
    warps = limits.multiprocessors * (LIGHT_WARPS if light else limits.resident_warps(blocky))
    share = max(1, ceil_div(profile.slabs, warps))  # a warp's slabs if all ran at once
    turn = _choose_turn(profile, warps // blocky, limits) if profile.widest <= share // 2 else 0
    waves = 1 if turn else _choose_waves(profile, warps, limits)
    chunks_per_block = chunks_per_block or ceil_div(share, waves)
    warp_width = max(3 * BATCH, min(share // 2, 4 * chunks_per_block))
    tiling = _tile(profile, blocky, chunks_per_block, blocky, warp_width)
    # A cyclic tile has no range of slabs to share a slice by, and only one wave sweeps in order.
    is_cyclic = profile.widest <= warp_width and chunks_per_block >= share
    return replace(tiling, turn=turn if is_cyclic else 0, light=light)


def choose_patch_tiling(
    profile: Profile, blocky: int | None = None, chunks_per_block: int | None = None
) -> Tiling:
    """The blocks take whole patches in turn: by default one each, with two slices for a warp."""
    slices = profile.sigma // LANES
    blocky = blocky or slices // 2
    chunks = ceil_div(profile.slabs, blocky)
    chunks_per_block = chunks_per_block or max(chunks * slices // profile.slices, 1)
    return Tiling(blocky, chunks_per_block, chunks, profile.widest, profile.widest, turn=slices)


def tiling_for(dtype: DType, tiling: Tiling, profile: Profile, limits: DeviceLimits) -> Tiling:
    """Returns the tiling for vectors of any type. The light kernel's is for the matrix's own."""
    if not tiling.light or dtype == profile.dtype:
        return tiling
    return choose_tiling(replace(profile, dtype=dtype), limits, tiling.blocky)


def _suits_light_kernel(profile: Profile, blocky: int, limits: DeviceLimits) -> bool:
    """Tells whether slices are so narrow that more warps with smaller batches load more."""
    has_room = limits.threads_per_multiprocessor >= LIGHT_WARPS * LANES and blocky == BLOCKYS[-1]
    if profile.dtype == np.float32:
        is_narrow = profile.slabs < 8 * profile.slices
    else:  # whose batches are smaller still
        is_narrow = profile.slabs < 6 * profile.slices and profile.widest <= BATCH
    is_large = not limits.is_latency_bound(profile.slabs * LANES)
    return (
        has_room
        and is_narrow
        and is_large
        and profile.access is Access.LOCAL
        and profile.dtype.kind == "f"
    )


def _tile(
    profile: Profile, blocky: int, chunks_per_block: int, warps: int, warp_width: int
) -> Tiling:
    chunks = ceil_div(profile.slabs, blocky)
    # Once some slice needs carries anyway, they cost no more time, and even out the blocks.
    without_carries = warps * CARRY_SLABS
    tile = blocky * min(chunks_per_block, chunks)
    block_width = max(warp_width, tile, without_carries if profile.widest <= without_carries else 0)
    return Tiling(blocky, chunks_per_block, chunks, warp_width, block_width)


def _choose_blocky(profile: Profile, limits: DeviceLimits) -> int:
    """Reaches every multiprocessor, then idles the fewest of its threads.

    Among equals, large blocks share more of x in L1. A latency-bound product starts sooner and
    spreads more evenly in smaller ones, unless only the largest can sum its widest slice without
    carries.
    """
    needs_largest = 8 * CARRY_SLABS < profile.widest <= 16 * CARRY_SLABS
    preferred = 8 if limits.is_latency_bound(profile.slabs * LANES) and not needs_largest else 16

    def merit(blocky: int) -> tuple[int, int, int]:
        reached = min(ceil_div(profile.slabs, blocky), limits.multiprocessors)
        return reached, limits.resident_warps(blocky), -abs(blocky - preferred)

    return max(BLOCKYS, key=merit)


def _choose_turn(profile: Profile, blocks: int, limits: DeviceLimits) -> int:
    """Returns the turn of cyclic tiles, or 0 for consecutive ones.

    They are balanced by their slices and not their slabs, so each block needs several turns: a few
    if the order of the sweep matters to L2, and more if it only evens out the matrix's regions.
    """
    if limits.is_cpu or profile.access is not Access.LOCAL:
        return 0
    has_bands = profile.sharing is Sharing.BANDS
    least_turns = 4 if has_bands or _x_outgrows_l2(profile, limits) else 8
    # Short turns bring the two uses of a band's value close together. With less than a whole
    # window, though, some blocks would always get its long rows.
    window = 1 << (ceil_div(profile.sigma, LANES) - 1).bit_length()
    turns = (16, 8, 4) if has_bands else (max(window, 32),)
    return next((turn for turn in turns if profile.slices >= least_turns * blocks * turn), 0)


def _choose_waves(profile: Profile, warps: int, limits: DeviceLimits) -> int:
    """Returns how many blocks each place on the device runs, one after another.

    One wave starts no block twice. Several sweep the matrix from top to bottom, which keeps the
    part of x in use within L2, and even out regions whose entries cost more than others.
    """
    slices_per_warp = ceil_div(profile.slices, warps) or 1
    if limits.is_latency_bound(profile.slabs * LANES) or profile.access in UNIFORM_ACCESS:
        return 1
    if profile.sharing is Sharing.BANDS:
        # A value should stay in L2 until its second use, but most warps of a block need a slice.
        waves = _waves_within(profile.band_bytes, 0.6 * limits.l2_bytes)
        return min(waves, math.ceil(1.2 * profile.slices / warps))
    if profile.access is Access.REGIONAL and _x_outgrows_l2(profile, limits):
        return max(
            ceil_div(slices_per_warp, 4), _waves_within(profile.x_bytes, limits.l2_bytes / 4)
        )
    uneven = profile.width_variance > (2 * profile.slabs / profile.slices) ** 2
    if uneven or profile.access is Access.REGIONAL:
        return ceil_div(slices_per_warp, 4)
    return ceil_div(slices_per_warp, 7) if _x_outgrows_l2(profile, limits) else 1


def _x_outgrows_l2(profile: Profile, limits: DeviceLimits) -> bool:
    return profile.x_bytes > limits.l2_bytes // 2


def _waves_within(size: int, room: float) -> int:
    return math.ceil(size / room) if room else 1


@dataclass(frozen=True)
class CacheUse:
    """What a product does with a multiprocessor's L1 and shared memory; see product.cuh."""

    queues: int = 0
    shared_hot: int = 0
    buffered_rows: int = 0

    def shared_bytes(self, itemsize: int) -> int:
        return self.shared_hot * itemsize + self.buffered_rows * (itemsize + 4)


def static_shared_bytes(blocky: int, itemsize: int) -> int:
    """Counts the staged slices, the warps' sums, a few counters, and CUDA's own kilobyte."""
    return blocky * (SLICES_PER_ROUND * SLICE_BYTES + LANES * itemsize) + 64 + 1024


def shared_budget(blocky: int, itemsize: int, limits: DeviceLimits) -> int:
    """Returns the dynamic shared memory that a block can have without crowding another out."""
    blocks = max(limits.resident_blocks(blocky), 1)
    left = max(limits.l1_bytes, LEAST_SHARED_BYTES) // blocks - static_shared_bytes(
        blocky, itemsize
    )
    return min(limits.most_shared_bytes // blocks, left)


def buffered_rows(blocky: int, itemsize: int, limits: DeviceLimits) -> int:
    """Returns the row buffer's size: a power of two, from 1 to 8 slices for each warp, or 0."""
    fitting = shared_budget(blocky, itemsize, limits) // (itemsize + 4)
    sizes = (slices * LANES * blocky for slices in (8, 4, 2, 1))
    return next((size for size in sizes if size <= fitting), 0)


def choose_cache_use(
    profile: Profile, tiling: Tiling, itemsize: int, limits: DeviceLimits
) -> CacheUse:
    """Chooses the use of L1 and shared memory, for vectors whose entries have `itemsize` bytes."""
    budget = shared_budget(tiling.blocky, itemsize, limits)
    tile_slots = tiling.tile_chunks * tiling.blocky * LANES
    # Queues start all over the matrix at once, so they need all of x in L2.
    is_regional = profile.access is Access.REGIONAL and not _x_outgrows_l2(profile, limits)
    if is_regional or profile.access is Access.PANELS:
        return CacheUse(queues=limits.multiprocessors)
    if profile.access is Access.HOT:
        use = CacheUse(shared_hot=profile.hot_columns + 1)
    elif profile.access is Access.SCATTERED and profile.sorted:
        use = CacheUse(buffered_rows=buffered_rows(tiling.blocky, itemsize, limits))
    else:
        return CacheUse()
    pays = tile_slots > 4 * (use.shared_hot + use.buffered_rows)
    return use if pays and use.shared_bytes(itemsize) <= budget else CacheUse()


def fused_dot_pays(rows: int, limits: DeviceLimits) -> bool:
    """Tells whether a pass over two vectors takes longer than the launch that adds up the parts."""
    return rows > 4 * limits.warps * LANES


# Blocks of vectors; see strip.cuh.

STRIP_WARPS = 8


class Strip(NamedTuple):
    """A `group` of threads shares each lane, and each thread takes `packets` of a row."""

    group: int
    packets: int

    def width(self, itemsize: int) -> int:
        return self.group * self.packets * PACKET_BYTES // itemsize


ROW_MAJOR_STRIPS = (Strip(2, 1), Strip(4, 1), Strip(8, 1))
COLUMN_MAJOR_STRIPS = (Strip(1, 2), Strip(1, 4))


def choose_strip(count: int, itemsize: int, by_rows: bool) -> Strip:
    """Returns the narrowest strip that holds all `count` vectors, or else the widest."""
    strips = ROW_MAJOR_STRIPS if by_rows else COLUMN_MAJOR_STRIPS
    return next((strip for strip in strips if strip.width(itemsize) >= count), strips[-1])


def interleaving_pays(profile: Profile) -> bool:
    """Tells whether a column-major block is read so sparsely that a row-major copy is faster."""
    return profile.access is not Access.LOCAL or profile.lane_scatter > 0.4


def choose_strip_tiling(profile: Profile, limits: DeviceLimits) -> Tiling:
    """Chooses the tiles of a product with a block. Each is one chunk, of `blocky` slabs.

    Three slices for each warp repay a block's start. With more, the blocks that run at one time
    would no longer share their rows of X in L2.
    """
    mean_width = min(profile.slabs / max(profile.slices, 1), 16 * BATCH)
    spread = profile.slabs / (2 * limits.multiprocessors)
    slabs = max(int(min(3 * STRIP_WARPS * mean_width, spread)), STRIP_WARPS)
    return _tile(profile, slabs, 1, STRIP_WARPS, max(3 * BATCH, slabs // 6))

"""Every default, as a pure function of a matrix's statistics and a device's limits."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from ._format import LANES, MAX_DIMENSION, Widths

BLOCKYS = (2, 4, 8, 16)
SLICE_HEIGHTS = (4, 8, 16, 32)
SIGMAS = (1, 128, 256, 512, 1024, 4096, 16384)

REGISTERS_PER_THREAD = 64  # the product kernel's launch bounds hold it to this
BATCH = 8  # columns that a warp loads at once


@dataclass(frozen=True)
class DeviceLimits:
    multiprocessors: int
    threads_per_multiprocessor: int
    blocks_per_multiprocessor: int
    registers_per_multiprocessor: int
    l1_bytes: int  # 0 where x is not worth rearranging for the cache

    def resident_warps(self, blocky: int) -> int:
        """The warps that one multiprocessor runs at once, in blocks of `blocky`."""
        threads = min(
            self.threads_per_multiprocessor,
            self.registers_per_multiprocessor // REGISTERS_PER_THREAD,
        )
        return min(threads // (LANES * blocky), self.blocks_per_multiprocessor) * blocky

    @property
    def warps(self) -> int:
        """The most warps that the whole device runs at once."""
        return self.multiprocessors * max(map(self.resident_warps, BLOCKYS))


@dataclass(frozen=True)
class Tiling:
    """The launch geometry of a product."""

    blocky: int
    chunks_per_block: int
    chunks: int
    warp_width: int  # the widest slice that a single warp sums

    @property
    def blocks(self) -> int:
        return ceil_div(self.chunks, self.chunks_per_block)

    @property
    def tile_chunks(self) -> int:
        """`chunks_per_block` as a kernel takes it: no more than there are, so nothing overflows."""
        return min(self.chunks_per_block, self.chunks)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def choose_slice_height(rows: int, nnz: int, limits: DeviceLimits) -> int:
    """32, unless there are so few rows that warps would idle while others sum long ones."""
    height = LANES
    while (
        height > SLICE_HEIGHTS[0]
        and 2 * rows <= height * limits.warps
        and nnz * height > rows * LANES * BATCH // 2
    ):
        height //= 2
    return height


SIGMA_PENALTY = 0.02


def choose_sigma(relative_work: Callable[[int], float]) -> int:
    """The window that best trades padding against locality.

    `relative_work(sigma)` is the size of the layout over its size with no padding. Sorting
    scatters the stores to y, parts rows that read the same x and hides diagonals, the more so the
    larger the window.
    """
    best, least = 1, math.inf
    for sigma in SIGMAS:
        penalty = 1 + SIGMA_PENALTY * math.log2(sigma)
        if penalty >= least:
            break
        cost = relative_work(sigma) * penalty
        if cost < least:
            best, least = sigma, cost
    return best


PANEL_SHARE = 3
HOT_SHARE = 0.6


def may_miss_cache(columns: int, nnz: int, itemsize: int, limits: DeviceLimits) -> bool:
    """Whether x outgrows L1 in a product long enough to repay a second launch."""
    return 0 < 2 * limits.l1_bytes < columns * itemsize and nnz > limits.warps * LANES * 32


def choose_panel_width(
    shape: tuple[int, int], nnz: int, itemsize: int, limits: DeviceLimits
) -> int | None:
    """Columns whose part of x stays in L1; None if the rows are too short to be cut that often."""
    width = 1 << (limits.l1_bytes // (PANEL_SHARE * itemsize)).bit_length() - 1
    while width * itemsize < limits.l1_bytes:
        parts = shape[0] * ceil_div(shape[1], width)
        if parts <= min(nnz // BATCH, MAX_DIMENSION):
            return width
        width *= 2
    return None


def hot_capacity(itemsize: int, limits: DeviceLimits) -> int:
    """How many hot entries of x stay in L1 beside the loads in flight."""
    return int(limits.l1_bytes * HOT_SHARE) // itemsize


def hot_columns_pay(share_of_entries: float, share_of_columns: float) -> bool:
    return share_of_entries > max(0.2, 2 * share_of_columns)


def choose_tiling(
    widths: Widths,
    limits: DeviceLimits,
    blocky: int | None = None,
    chunks_per_block: int | None = None,
) -> Tiling:
    """Fills in the geometry that the user left open."""
    if blocky is None:
        blocky = _choose_blocky(widths.columns, limits)
    chunks = ceil_div(widths.columns, blocky)
    if chunks_per_block is None:
        wave = limits.multiprocessors * limits.resident_warps(blocky) // blocky
        waves = ceil_div(chunks, wave * 128)
        chunks_per_block = ceil_div(chunks, max(waves, 1) * wave)
    chunks_per_block = max(1, chunks_per_block)
    return Tiling(blocky, chunks_per_block, chunks, min(max(chunks_per_block, 2 * BATCH), 128))


def _choose_blocky(columns: int, limits: DeviceLimits) -> int:
    """Reaches every multiprocessor, then idles the fewest of its threads, then is the largest."""

    def merit(blocky: int) -> tuple[int, int, int]:
        reached = min(ceil_div(columns, blocky), limits.multiprocessors)
        return reached, limits.resident_warps(blocky), blocky

    return max(BLOCKYS, key=merit)

"""Chooses a layout, purely from a matrix's statistics and a device's limits.

The constants come from sweeps on an H100 and an H200. None of them changes a result's accuracy.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from .._backends.limits import LANES, DeviceLimits
from .._base.indexing import ceil_div
from .._base.types import Array
from .._csr.arrays import MAX_DIMENSION
from .launch_plan import BATCH, BLOCKYS, CARRY_SLABS, buffered_rows, shared_budget
from .layout import Access, Profile

SLICE_HEIGHTS = (4, 8, 16, 32)
# Sorting scatters the stores to y and parts rows that read the same x. This is what that costs.
SIGMA_PENALTIES = {1: 1.0, 256: 1.03, 1024: 1.04, 4096: 1.08}
UNBUFFERED_PENALTY = 1.05  # of a window that is larger than the row buffer
SIGMAS = tuple(SIGMA_PENALTIES)


def choose_slice_height(rows: int, longest_row: int, limits: DeviceLimits) -> int:
    """Returns 32, unless rows are so few that warps would idle while others sum long ones."""
    height = LANES
    while (
        height > SLICE_HEIGHTS[0]
        and 2 * rows <= height * limits.warps
        and longest_row * height > LANES * BATCH
    ):
        height //= 2
    return height


def choose_sigma(
    nnz: int,
    longest_row: int,
    access: Access,
    itemsize: int,
    limits: DeviceLimits,
    relative_work: Callable[[int], float],
) -> int:
    """Returns the sorting window that best trades padding against locality.

    `relative_work(sigma)` is the size of the layout over its size with no padding.
    """
    if (
        nnz <= limits.warps * LANES * (BATCH - 2)
        and longest_row <= LANES * BLOCKYS[-1] * CARRY_SLABS
    ):
        return 1  # each warp loads one batch, padded or not, and no row needs carries
    best, least = 1, math.inf
    for sigma in SIGMAS[:-1] if limits.is_latency_bound(nnz) else SIGMAS:
        penalty = SIGMA_PENALTIES[sigma]
        if access is Access.SCATTERED and 0 < buffered_rows(BLOCKYS[-1], itemsize, limits) < sigma:
            penalty *= UNBUFFERED_PENALTY
        if penalty >= least:
            break
        if (cost := relative_work(sigma) * penalty) < least:
            best, least = sigma, cost
    return best


def may_miss_cache(columns: int, nnz: int, itemsize: int, limits: DeviceLimits) -> bool:
    """Tells whether x outgrows L1, in a product long enough to repay a remedy."""
    return 0 < limits.l1_bytes < columns * itemsize and not limits.is_latency_bound(nnz)


def classify_access(miss_rate: float) -> Access:
    """Classifies by the share of entries that read a sector of x that is not in L1."""
    if miss_rate < 0.3:
        return Access.LOCAL
    return Access.REGIONAL if miss_rate < 0.7 else Access.SCATTERED


def choose_panel_width(
    shape: tuple[int, int], nnz: int, itemsize: int, limits: DeviceLimits
) -> int | None:
    """Returns a width whose part of x stays in L1, or None if the rows are too short for it."""
    narrowest = 1 << (limits.l1_bytes // (3 * itemsize)).bit_length() - 1
    if limits.is_cpu and shape[0] * ceil_div(shape[1], narrowest // 2) <= nnz // LANES:
        narrowest //= 2  # many cores have half as much L2, and share it between two threads
    for width in (narrowest, 2 * narrowest):
        if shape[0] * ceil_div(shape[1], width) <= min(nnz // BATCH, MAX_DIMENSION):
            return width
    return None


def hot_capacity(itemsize: int, limits: DeviceLimits) -> int:
    """Counts the entries of x that each of the largest blocks can keep in shared memory."""
    # One place holds the 0 that padding reads.
    return shared_budget(BLOCKYS[-1], itemsize, limits) // itemsize - 1


def hot_columns_pay(share_of_entries: float, share_of_columns: float) -> bool:
    return share_of_entries > max(0.2, 2 * share_of_columns)


# A new order for a badly numbered mesh; see ordering.py.


def may_reorder(rows: int, nnz: int, itemsize: int, limits: DeviceLimits) -> bool:
    """Tells whether any order could pay for a square matrix of this size."""
    if limits.is_cpu and rows * itemsize < 4 * limits.l1_bytes:
        return False  # a core's own cache holds so much of x that a new order gains too little
    return may_miss_cache(rows, nnz, itemsize, limits) and reordering_pays(1, 0, nnz / rows, limits)


def reordering_pays(before: float, after: float, row_length: float, limits: DeviceLimits) -> bool:
    """Compares two miss rates of x. A new order also costs two gathers in each product.

    Times are counted in misses. Those up to `hidden` for each entry overlap with reading it.
    """
    hidden, gathers = 0.4, 2.3
    return before > max(after, hidden) + gathers / row_length


def is_mesh_like(ball_growth: float) -> bool:
    """A search in a mesh mostly meets nodes again, and one in a random graph meets new ones."""
    return ball_growth < 0.45


def dense_length(rows: int, nnz: int) -> int:
    """Returns the length beyond which a row, such as a constraint's, is no part of a mesh."""
    return max(64, 8 * nnz // rows)


# Patches of an unstructured mesh; see patch_layout.py.

MOST_ROOM = 1 << 13  # numbers in shared memory, which a word can address
MOST_PATCH_SLOTS = 1.25  # for each entry
# A block's share of shared memory, for four and for three at once. Loads in flight need the rest.
PATCH_SHARES = (0.176, 0.281)


def may_use_patches(rows: int, nnz: int, limits: DeviceLimits) -> bool:
    """Tells whether a square matrix is large, with enough entries to repay gathering x."""
    return not limits.is_cpu and may_miss_cache(rows, nnz, 8, limits) and nnz > 5 * rows


def is_irregular(lane_scatter: float) -> bool:
    """Tells whether neighbouring rows read far apart, unlike those of a grid."""
    return lane_scatter > 0.25


def pairs_pay(mirrored_share: float) -> bool:
    return mirrored_share > 0.3


def patches_pay(
    miss_rate: float,
    mirrored_share: float,
    row_length: float,
    x_share_of_l2: float,
    value_variety: Callable[[], float],
) -> bool:
    """Compares them with plain slices. The miss rate is that of a double-precision x.

    Each row costs a gather and a scattered store. Short rows repay those only with pairs, and while
    L2 holds the vectors. A well-numbered mesh gains only from pairs: long rows have too few inboxes
    for theirs, and values that repeat take less room in tables.
    """
    is_short, has_pairs = row_length < 9, mirrored_share > 0.7
    if miss_rate > 0.14:
        return not is_short or (has_pairs and x_share_of_l2 < 2 / 3)
    return has_pairs and not is_short and row_length < 24 and value_variety() > 0.15


def halos_pay(columns: int, rows: int, nnz: int) -> bool:
    """The first five entries of a row repay its own gather, and each five more one in a halo."""
    return 5 * (rows + columns) < nnz


def choose_patch_rows(limits: DeviceLimits) -> int:
    return 512 if limits.l1_bytes >= 160 << 10 else 256


def choose_room(
    halo_sizes: Array, pairs_per_row: float, itemsize: int, limits: DeviceLimits
) -> int | None:
    """Returns the numbers of shared memory for a patch, or None if some type would not fit."""
    rows = choose_patch_rows(limits)
    # These are multiples of `rows`. A patch needs one for its x, some for its halo, and inbox 0.
    most = min(MOST_ROOM, limits.most_shared_bytes // np.dtype(np.complex128).itemsize) // rows
    least = ceil_div(int(halo_sizes.max()) + 1, rows) + 2
    if least > most:
        return None
    if not pairs_per_row:
        return least * rows
    inbox_bytes = max(itemsize, 8) * rows  # A single-precision matrix often meets wider vectors.
    small, large = (int(share * limits.l1_bytes) // inbox_bytes for share in PATCH_SHARES)
    is_enough = small - 2 - halo_sizes.mean() / rows > 0.45 * pairs_per_row
    return max(least, min(small if is_enough else large, most)) * rows


# Values that stand for several entries.

LEAST_SYMMETRY = 0.9  # the share of a sample's entries that must have a mirror image
MOST_CODED_SHARE = 0.45  # of the bytes of a group's values


def may_share_values(value_bytes: int, limits: DeviceLimits) -> bool:
    """Tells whether the values outgrow the caches, so that reading fewer repays decoding them."""
    return value_bytes > max(limits.l2_bytes // 2, 8 * limits.l1_bytes)


def choose_bands(rows: int, nnz: int, offsets: Array, value_hashes: Array) -> Array | None:
    """Returns the upper diagonals to store whole, from a sample of a symmetric matrix."""
    upper, hits = np.unique(abs(offsets), return_counts=True)
    # A diagonal with few entries costs less if its slices keep their own values.
    is_band = hits * nnz / len(offsets) > rows / 10
    bands = np.union1d(upper[is_band], np.zeros(1, upper.dtype))
    entries = nnz * hits[is_band].sum() / len(offsets)
    if not bands_pay(len(bands) * rows, entries):
        return None
    # Stencils or tables save more.
    return None if 8 * len(np.unique(value_hashes)) < len(value_hashes) else bands


def bands_pay(stored_values: int, entries: float) -> bool:
    """A symmetric tridiagonal matrix, which stores two values for three entries, should qualify."""
    return stored_values < 0.7 * entries


def table_limit(access: Access, itemsize: int, limits: DeviceLimits, value_bytes: int) -> int:
    """Returns the number of distinct values from which a group gets no table.

    A lookup competes with the reads of x for L1, and costs more the larger the table. It saves
    less for single-precision values. A limit of 2 leaves only tables that need no codes.
    """
    if limits.is_cpu:  # a core looks a value up faster than memory, but not L3, delivers one
        return 4096 if itemsize >= 8 and value_bytes > 32 << 20 else 2
    if itemsize < 8:
        return {Access.LOCAL: 256, Access.PANELS: 0}.get(access, 2)
    return 4000 if access in (Access.LOCAL, Access.REGIONAL) else 256


def column_values_pay(profile: Profile, columns: int, nnz: int, limits: DeviceLimits) -> bool:
    """Tells whether a pass over x costs less than reading the values, or than looking them up.

    A complex 1 would turn an infinite x into NaN.
    """
    is_crowded = profile.access in (Access.REGIONAL, Access.SCATTERED, Access.HOT)
    return profile.dtype.kind == "f" and (is_crowded or limits.is_cpu) and nnz > 6 * columns


def tables_pay(saved_bytes: int, layout_bytes: int) -> bool:
    return saved_bytes > 0.2 * layout_bytes

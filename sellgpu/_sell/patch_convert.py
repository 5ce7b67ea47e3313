"""Stores an unstructured mesh in patches (`_kernels/sell/fill_patches.cuh`)."""

from __future__ import annotations

from functools import partial

import numpy as np

from .. import _primitives as primitives
from .._backends import Backend
from .._backends.limits import LANES
from .._backends.protocol import ROW_WALKS, Grain
from .._base.indexing import ceil_div
from .._base.types import Array, DType
from .._csr.arrays import Csr
from .._csr.permutation import Order
from . import locality, ordering, partition, plan
from .layout import Profile, Sharing, summarise_widths
from .options import Options
from .patch_layout import Changes, Halo, PatchLayout
from .rows import Rows

SAMPLE = 1 << 12
MOST_SLOTS = 2**30 - 1  # which leaves an entry number 31 bits


def to_patches(
    backend: Backend, csr: Csr, dtype: DType, options: Options, order: Order | None = None
) -> PatchLayout | None:
    """Stores `csr` as `to_sell` does, or returns None if patches would not pay.

    `order` is that of a matrix in patches with the same pattern, which spares the search.
    """
    limits, (rows, columns), nnz = backend.limits, csr.shape, len(csr.indices)
    patch_rows = plan.choose_patch_rows(limits)
    if not (
        rows == columns < partition.MOST_NODES
        and nnz < MOST_SLOTS
        and options.compress is not False
        and options.slice_height in (None, LANES)
        and options.sigma in (None, patch_rows)
        and plan.may_use_patches(rows, nnz, limits)
    ):
        return None
    if not (order or plan.is_irregular(locality.lane_scatter(backend, csr))):
        return None
    if (longest := Rows.of(backend, csr).longest(backend)) > patch_rows:
        return None
    as_they_are, conjugated = _sample_pairs(backend, csr)
    mirrored = max(as_they_are, conjugated)
    if order is None:
        graph, miss_rate = ordering.Graph.of(csr), ordering.miss_rate(backend, csr, 8)
        variety = partial(locality.value_variety, backend, csr.data)
        in_l2 = rows * dtype.itemsize / limits.l2_bytes
        pays = plan.patches_pay(miss_rate, mirrored, nnz / rows, in_l2, variety)
        if not (pays and ordering.is_mesh(backend, graph)):
            return None
        order = partition.bisect(backend, graph, patch_rows)
    pairs_per_row = mirrored * nnz / (2 * rows) if plan.pairs_pay(mirrored) else 0
    return _fill(backend, csr, dtype, order, longest, pairs_per_row, conjugated > as_they_are)


def _sample_pairs(backend: Backend, csr: Csr) -> tuple[float, float]:
    """Returns the shares of entries that mirror another: as they are, and conjugated."""
    flags = backend.xp.empty(SAMPLE, np.uint8)
    backend.run("sample_pairs", (csr.data.dtype,), SAMPLE, csr.shape[0], csr, flags)
    flags = backend.to_host(flags)
    return float(np.mean(flags & 1)), float(np.mean(flags >> 1))


def _fill(
    backend: Backend,
    csr: Csr,
    dtype: DType,
    order: Order,
    longest: int,
    pairs_per_row: float,
    hermitian: bool,
) -> PatchLayout | None:
    xp, rows, nnz, value = backend.xp, csr.shape[0], len(csr.indices), (csr.data.dtype,)
    patch_rows = plan.choose_patch_rows(backend.limits)
    positions = ceil_div(rows, patch_rows) * patch_rows
    in_patches, entry_words = (csr, order.places, patch_rows), xp.empty(nnz, np.uint16)

    halo = _find_halo(backend, csr, order, patch_rows, entry_words)
    halo_sizes = np.diff(backend.to_host(halo.starts))
    room = plan.choose_room(halo_sizes, pairs_per_row, dtype.itemsize, backend.limits)
    if room is None or not plan.halos_pay(len(halo.columns), rows, nnz):
        return None

    received = xp.zeros(positions, np.uint8)
    for round in range(2 if pairs_per_row else 0):
        backend.run(
            "pair_entries", value, rows, *in_patches,
            room, halo.starts, hermitian, round, entry_words, received, grain=ROW_WALKS,
        )  # fmt: skip

    keys, by_length = xp.empty(positions, np.int64), (received, patch_rows, longest)
    backend.run("rank_in_patches", (), positions, rows, csr.indptr, order.rows, *by_length, keys)
    ranking = primitives.sort_order(backend, keys, positions // patch_rows * (longest + 1))
    lanes, widths = xp.empty(positions, np.uint16), xp.empty(positions // LANES, np.int64)
    backend.run("assign_lanes", (), positions, keys, ranking, *by_length, lanes, widths)
    del keys, ranking
    slabs, widest, variance = summarise_widths(backend.to_host(widths))
    if slabs * LANES > min(MOST_SLOTS, plan.MOST_PATCH_SLOTS * nnz):
        return None

    slab_starts = backend.copy(primitives.starts_of(backend, widths), np.uint32)
    words, values = xp.empty(slabs * LANES, np.uint16), xp.empty(slabs * LANES, csr.data.dtype)
    backend.run(
        "fill_patches", value, positions, rows, csr, entry_words, patch_rows, order.rows,
        halo.starts, halo.columns, slab_starts, lanes, words, values, grain=Grain(2048, 128),
    )  # fmt: skip
    pairs = primitives.last(backend, primitives.starts_of(backend, received))
    profile = Profile(
        len(widths), slabs, slabs, widest, variance,
        sharing=Sharing.PAIRS if pairs else Sharing.NONE, dtype=dtype, sigma=patch_rows,
    )  # fmt: skip
    return PatchLayout(
        shape=csr.shape, nnz=nnz, profile=profile, order=order, room=room, pairs=pairs,
        hermitian=hermitian, halo=halo, slab_starts=slab_starts, lanes=lanes, words=words,
        values=values, changes=Changes(backend),
    )  # fmt: skip


def _find_halo(backend: Backend, csr: Csr, order: Order, patch_rows: int, words: Array) -> Halo:
    """Also writes the `words` of the entries that lie inside their patches."""
    rows, in_patches = csr.shape[0], (csr, order.places, patch_rows, words)
    starts = backend.xp.zeros(rows + 1, np.int64)
    backend.run("find_addresses", (), rows, *in_patches, starts[1:], grain=ROW_WALKS)
    backend.accumulate(starts)
    keys = backend.xp.empty(primitives.last(backend, starts), np.int64)
    backend.run("key_halo", (), rows, *in_patches, starts, keys, grain=ROW_WALKS)
    keys.sort()
    keys = primitives.gather(backend, keys, primitives.run_starts(backend, keys)[:-1])
    starts = primitives.count_below(backend, keys, ceil_div(rows, patch_rows) + 1, 1 << 32)
    columns = backend.copy(keys, np.int32)  # the low words
    return Halo(starts, columns, primitives.gather(backend, order.places, columns))

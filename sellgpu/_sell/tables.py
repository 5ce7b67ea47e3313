"""Replaces values that repeat by codes into small tables (`_kernels/sell/tables.cuh`)."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from .. import _primitives as primitives
from .._backends import Backend
from .._backends.limits import LANES, SECTOR_BYTES
from .._backends.protocol import Grain
from .._base.indexing import ceil_div, running_starts
from .._base.types import Array
from . import plan
from .layout import Sharing
from .slice_layout import STRETCH, SliceLayout

GROUP_SLABS = 1024
CELLS = 8192
LARGEST_GROUP = 2**26  # in slabs; a cell holds the number of a slot in 32 bits
GROUP_PLACE = np.dtype([("start", "i8"), ("code_bytes", "i4"), ("table_sectors", "i4")])
NO_TABLE = -1


def with_tables(
    backend: Backend, layout: SliceLayout, stencil_slabs: int, data: Array
) -> SliceLayout:
    """Returns `layout` with tables where they pay, and uses up its slices.

    Its values start with `stencil_slabs` that stencils share. `data` has its entries' values.
    """
    xp, slices, values = backend.xp, layout.slices, layout.values
    own_slabs = len(values) // LANES - stencil_slabs
    if not plan.tables_pay(own_slabs * LANES * values.itemsize, layout.nbytes):
        return layout
    groups = ceil_div(own_slabs, GROUP_SLABS)
    bounds = backend.asarray(np.repeat([stencil_slabs, len(values) // LANES], [1, groups]))
    backend.run("bound_groups", (), len(slices), slices, groups, bounds)

    cells, counts = xp.zeros(groups * CELLS, np.uint32), xp.zeros(groups, np.uint32)
    numbers = xp.empty(groups * CELLS, np.uint16)

    def for_each_slot(kernel: str, *arguments: Any) -> None:
        backend.run(
            kernel, (values.dtype,), ceil_div(own_slabs, STRETCH) * LANES,
            bounds, groups, values, cells, numbers, *arguments, grain=Grain(512),
        )  # fmt: skip

    limit = plan.table_limit(layout.profile.access, values.itemsize, backend.limits, values.nbytes)
    for_each_slot("number_values", limit, counts)
    slabs, distinct = np.diff(backend.to_host(bounds)), backend.to_host(counts).astype(np.int64)
    # With no codes, padding and explicit zeros would both read the table's one value.
    irregular = ("find_irregular", (data.dtype,), len(data), data)
    needs_codes = not (distinct == 1).any() or primitives.find(backend, *irregular) is not None
    places, end = _place_groups(stencil_slabs, slabs, distinct, limit, needs_codes, values.itemsize)
    if not plan.tables_pay(values.nbytes - end * LANES * values.itemsize, layout.nbytes):
        return layout

    coded = xp.zeros(end * LANES, values.dtype)
    backend.assign(coded[: stencil_slabs * LANES], values[: stencil_slabs * LANES])
    places = backend.asarray(places.view(np.uint8))
    for_each_slot("write_groups", places, coded)
    backend.run("point_at_groups", (), len(slices), slices, bounds, places)
    return replace(layout, values=coded, profile=replace(layout.profile, sharing=Sharing.TABLES))


def _place_groups(
    first: int, slabs: Array, distinct: Array, limit: int, needs_codes: bool, itemsize: int
) -> tuple[Array, int]:
    """Returns a `GroupPlace` for each group, from slab `first` on, and the slab after the last."""
    code_bytes = np.select([distinct <= (0 if needs_codes else 1), distinct < 256], [0, 1], 2)
    table_sectors = ceil_div((distinct + 1) * itemsize, SECTOR_BYTES)
    # A slab of values takes `itemsize` sectors, and one of codes `code_bytes`.
    coded_slabs = ceil_div(table_sectors + slabs * code_bytes, itemsize)
    fits = (distinct < limit) & (slabs < LARGEST_GROUP)
    is_coded = fits & (coded_slabs <= plan.MOST_CODED_SHARE * slabs)
    starts = first + running_starts(np.where(is_coded, coded_slabs, slabs))
    places = np.empty(len(slabs), GROUP_PLACE)
    places["start"], places["table_sectors"] = starts[:-1], np.where(fits, table_sectors, 0)
    places["code_bytes"] = np.where(is_coded, code_bytes, NO_TABLE)
    return places, int(starts[-1])

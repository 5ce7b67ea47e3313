"""Stores a CSR matrix in slices, with primitives and kernels that every back end has."""

from __future__ import annotations

from functools import partial

import numpy as np

from .. import _primitives as primitives
from .._backends import Backend
from .._backends.limits import LANES, SECTOR_BYTES
from .._backends.protocol import Grain
from .._base.indexing import ceil_div
from .._base.types import DType
from .._csr.arrays import Csr
from .._csr.permutation import Order
from . import bands, column_values, locality, plan, tables
from .layout import Profile, Sharing, summarise_widths
from .options import Options
from .ordering import reordered
from .rows import Rows
from .slice_layout import MAX_SLABS, RUN_SEARCH, SliceLayout
from .slicing import Allowed, Slicer


def reorder_to_sell(
    backend: Backend, csr: Csr, dtype: DType, options: Options, share_values: bool
) -> SliceLayout:
    """Does as `to_sell` does, in a new order if one pays."""
    order = None
    if options.compress is not False:
        csr, order = reordered(backend, csr, dtype.itemsize)
    return to_sell(backend, csr, dtype, options, order, share_values)


def to_sell(
    backend: Backend,
    csr: Csr,
    dtype: DType,
    options: Options,
    order: Order | None,
    share_values: bool = True,
) -> SliceLayout:
    """Stores `csr`, whose values have the storage type, for products with vectors of `dtype`.

    `order` is the one that its rows and columns have been put in.
    Without `share_values` it uses only encodings that give every entry a value of its own.
    """
    xp, nnz, compress = backend.xp, len(csr.data), options.compress is not False
    access, hot_columns, panel_width = locality.choose(backend, csr, dtype.itemsize, compress)
    panels = ceil_div(csr.shape[1], panel_width) if panel_width else 1
    rows = Rows.of(backend, csr, panel_width)
    count, longest = len(rows.end), rows.longest(backend)
    height = options.slice_height or plan.choose_slice_height(count, longest, backend.limits)
    share_values = share_values and compress
    seeks_repeats = share_values and plan.may_share_values(csr.data.nbytes, backend.limits)
    keeps_rows = height == LANES and panels == 1 and options.sigma in (None, 1)
    mirror = bands.find(backend, csr) if seeks_repeats and keeps_rows else None
    slicer = Slicer(backend, csr, rows, height, longest)
    work = partial(slicer.relative_work, compress=compress)
    sigma = 1 if mirror else options.sigma
    sigma = sigma or plan.choose_sigma(nnz, longest, access, dtype.itemsize, backend.limits, work)
    in_bands = backend.address(mirror.hold_rows) if mirror else None
    allowed = Allowed(compress, share_values, len(hot_columns), in_bands)
    slices, row_list, hashes = slicer.slice(sigma, allowed)
    del slicer, work  # with all that they have tried

    count, entries, value = len(slices), (*rows, csr.indices, csr.data), (csr.data.dtype,)
    owners = primitives.first_equal(backend, hashes)
    widths, tally = xp.empty(count, np.int32), primitives.Tally(backend, 4, count)
    backend.run(
        "measure_slices", value, count,
        slices, *entries, owners, widths, tally.cells, grain=Grain(256),
    )  # fmt: skip
    slabs, shared_slabs, own_slabs, sectors = tally.totals()
    band_values = len(mirror.values) if mirror else 0
    sharing = Sharing.BANDS if mirror else Sharing.STENCILS if shared_slabs else Sharing.NONE
    if slabs >= MAX_SLABS:
        raise ValueError(f"a needs {slabs * LANES} slots; the limit is {MAX_SLABS * LANES - 1}")

    layout = SliceLayout(
        shape=csr.shape,
        nnz=nnz,
        slice_height=height,
        panels=panels,
        profile=Profile(
            count,
            slabs,
            *summarise_widths(backend.to_host(widths)),
            access=access,
            sharing=sharing,
            x_bytes=csr.shape[1] * dtype.itemsize,
            dtype=dtype,
            band_bytes=mirror.values.nbytes if mirror else 0,
            hot_columns=len(hot_columns),
            sigma=sigma,
            lane_scatter=locality.lane_scatter(backend, csr),
        ),
        slices=slices,
        row_list=row_list,
        indices=xp.empty(sectors * SECTOR_BYTES, np.uint8),
        values=xp.empty(band_values + (shared_slabs + own_slabs) * LANES, csr.data.dtype),
        hot_columns=hot_columns,
        order=order,
    )
    assert share_values or not layout.shares_values  # or new values would overwrite each other
    backend.run(
        "place_slices", value, count,
        slices, *entries, owners, tally.cells, layout.indices, layout.values,
        *(mirror.arguments if mirror else (None, 0, 0, 0)), grain=Grain(256),
    )  # fmt: skip
    if mirror:
        backend.assign(layout.values[:band_values], mirror.values)
    if not backend.limits.is_latency_bound(slabs * LANES):
        backend.run("mark_runs", (), ceil_div(count, RUN_SEARCH), slices, count)
    layout.run_on_entries(backend, "entries_to_sell", 1, len(hot_columns), *entries)
    if mirror or not seeks_repeats:
        return layout
    may_scale = plan.column_values_pay(layout.profile, csr.shape[1], nnz, backend.limits)
    if may_scale and (values := column_values.find(backend, csr)) is not None:
        return column_values.with_column_values(backend, layout, shared_slabs, values)
    return tables.with_tables(backend, layout, shared_slabs, csr.data)

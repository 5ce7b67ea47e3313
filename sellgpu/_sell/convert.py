"""CSR to SELL and back, written once: primitives and kernels that every back end has."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from .. import _primitives as primitives
from .._backends import Backend
from .._backends.limits import LANES, SECTOR_BYTES
from .._backends.protocol import Grain
from .._base.indexing import ceil_div
from .._base.types import Array, DType
from .._csr.arrays import Csr
from .._csr.permutation import Order, permute
from . import bands, column_values, locality, patch_entries, plan, tables
from .layout import MAX_SLABS, RUN_SEARCH, STRETCH, Layout, Profile, Sharing, summarise_widths
from .options import Options
from .ordering import reordered
from .patches import Patches
from .rows import Rows
from .slicing import Allowed, Slicer

AnyLayout: TypeAlias = Layout | Patches


def reorder_to_sell(
    backend: Backend, csr: Csr, dtype: DType, options: Options, share_values: bool
) -> Layout:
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
) -> Layout:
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

    layout = Layout(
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
    _move_entries(backend, "entries_to_sell", 1, layout, len(hot_columns), *entries)
    if mirror or not seeks_repeats:
        return layout
    may_scale = plan.column_values_pay(layout.profile, csr.shape[1], nnz, backend.limits)
    if may_scale and (values := column_values.find(backend, csr)) is not None:
        return column_values.with_column_values(backend, layout, shared_slabs, values)
    return tables.with_tables(backend, layout, shared_slabs, csr.data)


def expanded(backend: Backend, layout: Layout) -> Layout:
    """Returns the same slices and indices, with a value for every slot."""
    slices, count = layout.slices, len(layout.slices)
    result = replace(
        layout,
        profile=replace(layout.profile, sharing=Sharing.NONE),
        slices=backend.xp.empty(slices.shape, slices.dtype),
        values=backend.xp.empty(layout.profile.slabs * LANES, layout.values.dtype),
        column_values=None,
    )
    backend.run("expand_slices", (), count, slices, result.slices)
    backend.run(
        "expand_values", (layout.values.dtype,), len(result.values),
        slices, count, layout.indices, layout.values, layout.hot_columns,
        layout.column_values, result.values,
    )  # fmt: skip
    return result


def with_own_values(backend: Backend, layout: AnyLayout) -> AnyLayout:
    """Returns it with copies of the arrays that new values change. The others stay shared."""
    if isinstance(layout, Patches):
        return patch_entries.with_own_values(backend, layout)
    changing = {name: getattr(layout, name) for name in ("slices", "values", "column_values")}
    copies = {name: backend.copy(a) for name, a in changing.items() if a is not None}
    return replace(layout, **copies)


def row_lengths(backend: Backend, layout: Layout) -> Array:
    """Returns the lengths of the stored rows, panel after panel."""
    lengths = backend.xp.empty(layout.panels * layout.shape[0], np.int64)
    backend.run(
        "measure_rows", (), len(layout.slices) * LANES,
        layout.slices, layout.row_list, layout.indices, layout.hot_columns, lengths,
    )  # fmt: skip
    return lengths


def to_csr(backend: Backend, layout: AnyLayout) -> Csr:
    """Returns the user's matrix in CSR form, with values of the storage type."""
    if isinstance(layout, Patches):
        return patch_entries.to_csr(backend, layout)
    if layout.order:
        return permute(backend, to_csr(backend, replace(layout, order=None)), layout.order.rows)
    xp, rows, panels = backend.xp, layout.shape[0], layout.panels
    starts = xp.zeros(rows * panels + 1, np.int64)  # of each row's parts, row after row
    lengths = row_lengths(backend, layout).reshape(panels, rows)
    backend.assign(starts[1:].reshape(rows, panels), lengths.T)
    backend.accumulate(starts)
    parts = (backend.asarray(side.reshape(rows, panels).T) for side in (starts[:-1], starts[1:]))
    indices, data = xp.empty(layout.nnz, np.int32), xp.empty(layout.nnz, layout.values.dtype)
    _move_entries(backend, "entries_to_csr", 0.5, layout, *parts, indices, data)
    if layout.column_values is not None:
        del data
        data = primitives.gather(backend, layout.column_values, indices)
    return Csr(layout.shape, backend.asarray(starts[::panels]), indices, data)


def read_diagonal(backend: Backend, layout: AnyLayout) -> Array:
    """Returns the main diagonal of the user's matrix, with values of the storage type."""
    if isinstance(layout, Patches):
        return patch_entries.read_diagonal(backend, layout)
    diagonal = backend.xp.zeros(min(layout.shape), layout.values.dtype)
    arguments = layout.shape[0], layout.column_values, diagonal
    _move_entries(backend, "read_diagonal", None, layout, *arguments)
    return primitives.gather(backend, diagonal, layout.order.places) if layout.order else diagonal


def _move_entries(
    backend: Backend, kernel: str, waves: float | None, layout: Layout, *arguments: Any
) -> None:
    """If each lane walks along a CSR row, the `waves` should be few, as for `ROW_WALKS`."""
    slices, *arrays = layout.arrays
    backend.run(
        kernel, (layout.values.dtype,), ceil_div(layout.profile.slabs, STRETCH) * LANES,
        slices, len(slices), *arrays, layout.hot_columns, *arguments, grain=Grain(256, waves=waves),
    )  # fmt: skip

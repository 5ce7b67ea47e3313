"""Stores one value for each column, where that is all (`_kernels/sell/column_values.cuh`)."""

from __future__ import annotations

from dataclasses import replace

from .. import _primitives as primitives
from .._backends import Backend
from .._base.types import Array
from .._csr.arrays import Csr
from .._operators.interface import Launch
from .._operators.workspace import Vectors, Workspace, address_of, as_block
from . import tables
from .layout import Sharing
from .slice_layout import SliceLayout

SAMPLE = 1 << 18  # entries, among which most other matrices have two in a column that differ


def find(backend: Backend, csr: Csr) -> Array | None:
    """Returns each column's value, unless a column has several, or all have the same."""
    values, value = backend.xp.zeros(csr.shape[1], csr.data.dtype), (csr.data.dtype,)
    for count in (min(SAMPLE, len(csr.data)), len(csr.data)):
        arguments, found = (count, csr.indices, csr.data, values), primitives.findings(backend, 2)
        backend.run("take_column_values", value, *arguments, grain=primitives.LIGHT)
        backend.run("check_column_values", value, *arguments, found, grain=primitives.LIGHT)
        within_a_column, at_all = backend.to_host(found) != primitives.NOTHING
        if within_a_column:
            return None
    return values if at_all else None


def with_column_values(
    backend: Backend, layout: SliceLayout, stencil_slabs: int, values: Array
) -> SliceLayout:
    """Returns `layout` as a pattern of ones with those values, and uses up its arrays."""
    backend.assign(layout.values, one := primitives.full(backend, 1, 1, values.dtype))
    layout = tables.with_tables(backend, layout, stencil_slabs, one)
    profile = replace(layout.profile, sharing=Sharing.COLUMNS)
    return replace(layout, profile=profile, column_values=values)


def after_scaling(product: Launch, layout: SliceLayout, workspace: Workspace) -> Launch:
    """Scales x by the columns' values, if `layout` has any, for the `product` with its slices."""
    if (values := layout.column_values) is None:
        return product
    count, scaled = workspace.count, workspace.vectors(len(values))
    scale = workspace.backend.bind_arrays(
        "scale_by_column_values", (values.dtype, workspace.dtype), len(values) * count,
        count, values, address_of(scaled), grain=primitives.LIGHT,
    )  # fmt: skip

    def launch(x: Vectors, y: Vectors, out: Vectors, alpha: complex, beta: complex) -> None:
        scale(*as_block(x))
        product(scaled, y, out, alpha, beta)

    return launch

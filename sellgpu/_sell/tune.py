"""Finds the fastest options by timing them, for `SELLMatrix.tuned`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from .. import _primitives as primitives
from .._backends import Backend
from .._base.types import DType
from .._operators.interface import ONE, ZERO
from .._operators.workspace import Workspace
from . import launch_plan, plan
from .convert import to_sell
from .layout import Layout
from .options import Options
from .slice_layout import SliceLayout
from .stored import Stored, tile

# A candidate must win by more than the noise of a short timing.
MARGIN = 0.99


def fastest(backend: Backend, start: Stored, dtype: DType, fixed: Options) -> Stored:
    """Searches layouts, then geometries. What the user `fixed` stays."""
    original = start.layout
    rows, columns = start.shape
    x, out = primitives.full(backend, columns, 1, dtype), backend.xp.empty(rows, dtype)

    def seconds(candidate: Stored) -> float:
        launch = candidate.prepare(workspace := Workspace(backend, dtype))
        vectors = (workspace.keep(x), None, workspace.keep(out))
        return backend.seconds(lambda: launch(*vectors, ONE, ZERO))

    def retiled(layout: Layout, geometry: Options) -> Stored:
        return Stored(
            backend, dtype, tile(backend, layout, geometry), replace(fixed, **geometry.given())
        )

    def layouts() -> Iterator[Stored]:
        csr = replace(original, order=None).to_csr(backend)  # All would find the same order.

        def converted(options: Options) -> Stored:
            return retiled(to_sell(backend, csr, dtype, options, start.order), options)

        for sigma in plan.SIGMAS if fixed.sigma is None else ():
            if sigma != original.sigma:
                yield converted(replace(fixed, sigma=sigma))
        for height in plan.SLICE_HEIGHTS if fixed.slice_height is None else ():
            if height != original.slice_height:
                yield converted(replace(fixed, sigma=best.layout.sigma, slice_height=height))

    def candidates() -> Iterator[Stored]:
        if isinstance(original, SliceLayout):
            yield from layouts()
        for options in _geometries(best.tiling.chunks_per_block, fixed):
            yield retiled(best.layout, options)

    best = retiled(original, fixed)
    least = seconds(best)
    for candidate in candidates():
        if (time := seconds(candidate)) < MARGIN * least:
            best, least = candidate, time
    geometry = Options(blocky=best.tiling.blocky, chunks_per_block=best.tiling.chunks_per_block)
    layout = best.layout
    if layout is original:  # `set_values` on one matrix must not change the other
        layout = layout.with_own_values(backend)
    return retiled(layout, geometry)


def _geometries(chunks_per_block: int, fixed: Options) -> Iterator[Options]:
    sizes = sorted({max(1, round(chunks_per_block * 2.0**power)) for power in range(-2, 4)})
    for blocky in [fixed.blocky] if fixed.blocky else launch_plan.BLOCKYS:
        for size in [fixed.chunks_per_block] if fixed.chunks_per_block else sizes:
            yield Options(blocky=blocky, chunks_per_block=size)

"""Finds the sets of unknowns that are strongly coupled to each other, and hardly to the rest.

A *region* is a connected component of the couplings that are stronger than some threshold. It is
nearly insulated if its rows sum to almost 0 within it, so that a constant there is almost a null
vector. The threshold falls level by level. That finds regions within regions, and also those around
which the couplings grow weaker only by degrees.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .. import _primitives as primitives
from .._backends import Backend
from .._backends.protocol import Grain
from .._base.indexing import running_starts
from .._base.types import Array
from .._csr.arrays import on_entries
from .._operators.ranks import Ranks
from .._primitives import FOLDING, LIGHT
from ._components import SharedComponents, label_components
from ._preconditioners.multigrid.numbering import Numbering, take
from ._preconditioners.multigrid.rows import Rows
from ._preconditioners.properties import read_diagonal

LEVEL_RATIO = 2.0**-6  # of the weakest coupling that a level joins to the strongest
THICKEST = 256  # rows, which bounds the estimate of a barrier's thickness
CHUNK = 128  # members that one thread sums
CHUNKS = Grain(per_cpu_thread=512)


class Sums(NamedTuple):
    """`RegionSums` of regions.cuh, with a row for each region and a column for each column."""

    of_r: Array  # the magnitude of the weighted sum
    of_x: Array  # the sum of the magnitudes, times the shares
    squares: Array  # of the weights


class Regions(NamedTuple):
    """The nearly insulated regions of one level. The arrays on the back end are a rank's parts."""

    backend: Backend
    ranks: Ranks
    total: int  # on all ranks
    regions: Array  # of each chunk, on the host
    starts: Array  # of the chunks
    members: Array  # the rows, region by region
    weights: Array  # of the members' equations
    shares: Array  # the weights times the sizes of the diagonal entries
    thickness: float  # of the poor conductor around them, in rows
    leaks: Array = None  # on the host: the weighted flux out of each region, if x is 1 there

    def sums(self, r: Array, x: Array | None = None, columns: int = 1, unit: float = 1) -> Sums:
        """Waits, and returns the sums over all ranks. The default x is ones."""
        backend, chunks = self.backend, len(self.regions)
        parts = backend.xp.empty((chunks, columns, 4), np.float64)
        backend.run(
            "sum_regions", (r.dtype,), chunks * columns, columns, self.starts, self.members,
            self.weights, self.shares, float(unit), r, x, parts, grain=CHUNKS,
        )  # fmt: skip
        totals = np.zeros((self.total, columns, 4))
        np.add.at(totals, self.regions, backend.to_host(parts))
        self.ranks.add_up(totals.reshape(-1))
        return Sums(np.hypot(totals[..., 0], totals[..., 1]), totals[..., 2], totals[..., 3])

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in (self.starts, self.members, self.weights, self.shares))


def whole_domain(
    backend: Backend, ranks: Ranks, diagonal: Array, row_sums: Array, columns: int, unit: float
) -> Regions:
    """Returns all rows as one region, for a matrix that a constant nearly annihilates."""
    rows = len(diagonal)
    starts = np.append(np.arange(0, rows, CHUNK), rows)
    members, weights = (
        primitives.arange(backend, rows),
        primitives.full(backend, rows, 1 / unit, "d"),
    )
    arrays = np.zeros(len(starts) - 1, int), backend.asarray(starts), members, weights, diagonal
    whole = Regions(backend, ranks, 1, *arrays, thickness=1)
    return whole._replace(leaks=whole.sums(row_sums, None, columns, unit).of_r[:, :1])


def insulated_regions(
    rows: Rows, shift: float, is_symmetric: bool, is_nearly_symmetric: bool, eps: float
) -> Iterator[Regions]:
    """Yields those of `A - shift * I`, level by level.

    The rows of a matrix that is far from symmetric may have any scale, so each coupling is measured
    beside its diagonal entry. That misses a barrier whose conductivity changes by degrees.

    A region whose couplings to the rest are lost in the rounding errors of its diagonal is singular
    to working precision, and gets an infinite leak.
    """
    numbering, a = rows.columns, rows.with_ghost_rows(rows.columns, keep_new_columns=False).csr
    backend, own, known, types = numbering.backend, numbering.own, numbering.known, (a.data.dtype,)
    diagonal, scales, _ = read_diagonal(backend, a)
    # With scales of 1, a coupling is as strong as the lesser of its entries.
    if is_nearly_symmetric:
        scales = None if is_symmetric else primitives.full(backend, known, 1, np.float64)
    parents, labels = primitives.findings(backend, known), primitives.arange(backend, known)
    leaks, cuts = (backend.xp.empty(own, a.data.dtype) for _ in range(2))
    least, shared = math.inf, None

    while True:
        records = primitives.findings(backend, 3 * known).reshape(known, 3)  # `RegionRecord`
        arguments = a, float(shift), diagonal, scales, labels, least, leaks, cuts, records
        strongest = primitives.find(backend, "measure_regions", types, own, *arguments)
        found = shared and _list(shared, labels, records, diagonal, cuts, is_nearly_symmetric)
        if found:
            (leak, sizes, _), (cut, _, _) = found.sums(leaks), found.sums(cuts)
            if (is_regular := cut > eps / 4 * sizes).any():
                # Through a barrier, x falls not over one coupling but over many in series.
                leak = np.maximum(leak - cut, 0) + cut / found.thickness
                yield found._replace(leaks=np.where(is_regular, leak, np.inf))
        if not (least := LEVEL_RATIO * _greatest(numbering.ranks, strongest)):
            return
        on_entries(backend, "join_regions", types, a, scales, least, parents)
        shared = label_components(numbering, parents, labels)


def _list(
    shared: SharedComponents,
    labels: Array,
    records: Array,
    diagonal: Array,
    cuts: Array,
    is_symmetric: bool,
) -> Regions | None:
    """Returns the regions that are nearly insulated, if any rank has one."""
    numbering, roots, places, names = shared
    backend, ranks = numbering.backend, numbering.ranks
    shared.keep_greatest(records)
    flags = backend.xp.empty(numbering.own, np.uint8)
    backend.run("flag_insulated", (), len(flags), labels, records, flags, grain=LIGHT)
    if not any(ranks.gather(len(members := primitives.flagged(backend, flags)))):
        return None

    # The members are sorted by region, and the regions are numbered alike on all ranks.
    order = primitives.sort_order(backend, primitives.gather(backend, labels, members), len(labels))
    members = primitives.gather(backend, members, order)
    of_members = primitives.gather(backend, labels, members)
    bounds = backend.to_host(primitives.run_starts(backend, of_members))
    keys = numbering.to_global(own_roots := take(backend, of_members, bounds[:-1]))
    is_shared = np.isin(own_roots, roots)
    keys[is_shared] = names[places[np.searchsorted(roots, own_roots[is_shared])]]
    keys_of_all = np.unique(np.concatenate(ranks.gather(keys)))

    # Each region is cut into chunks, so that its sum is taken in parallel and in a fixed order.
    chunks = -(-np.diff(bounds) // CHUNK)
    offsets = np.repeat(bounds[:-1] - CHUNK * running_starts(chunks)[:-1], chunks)
    starts = np.append(offsets + CHUNK * np.arange(len(offsets)), len(members))
    weights, shares = (backend.xp.empty(len(members), np.float64) for _ in range(2))
    arguments = members, labels, records, diagonal, is_symmetric, weights, shares
    bits = primitives.find(backend, "weigh_members", (), len(members), *arguments)
    thickness = _estimate_thickness(numbering, flags, cuts, diagonal, _greatest(ranks, bits))
    regions = np.repeat(np.searchsorted(keys_of_all, keys), chunks)
    arrays = regions, backend.asarray(starts), members, weights, shares
    return Regions(backend, ranks, len(keys_of_all), *arrays, thickness)


def _estimate_thickness(
    numbering: Numbering, flags: Array, cuts: Array, diagonal: Array, largest: float
) -> float:
    """Divides the number of poorly conducting rows by that of the rows on the regions' borders."""
    backend, counts = numbering.backend, numbering.backend.xp.zeros(1, np.int64)
    arguments = flags, cuts, diagonal, largest, counts
    backend.run("count_barrier_rows", (cuts.dtype,), len(flags), *arguments, grain=FOLDING)
    own = divmod(primitives.last(backend, counts), 2**32)
    borders, poor = np.sum(numbering.ranks.gather(own), axis=0)
    return float(np.clip(poor / borders, 1, THICKEST))


def _greatest(ranks: Ranks, bits: int | None) -> float:
    """Takes each rank's finding of a positive double, and returns the greatest, or else 0."""
    return primitives.as_double(max(ranks.gather(bits or 0)))

"""Sends the triplets that ranks give to the owners of their rows, and later their new values."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from .. import _primitives as primitives
from .._backends import Backend
from .._base.types import Array
from ._halo import Halo, Neighbours
from ._layout import Layout


class Gather:
    """`values[positions]`, with 0 for a negative position, wherever the values are."""

    def __init__(self, positions: Array) -> None:
        self._positions: dict[type, Array] = {np.ndarray: positions}

    def __call__(self, backend: Backend, values: Array) -> Array:
        if (kind := backend.xp.ndarray) not in self._positions:
            positions = backend.asarray(self._positions[np.ndarray])
            backend.synchronize()  # from here on any stream may use it
            self._positions[kind] = positions
        return primitives.gather(backend, values, self._positions[kind])


class Route(NamedTuple):
    """The way of the triplets' values. Those that stay come first, and then those that arrive."""

    halo: Halo
    staying: Gather
    leaving: Gather


class Delivery(NamedTuple):
    """Says where the triplets go, if the ranks give them with the rows of the whole matrix."""

    rows: Layout
    root: int | None  # the only rank that gives any
    places: Array | None  # as `Layout.places`, for the rows and for the columns

    @classmethod
    def to(cls, rows: Layout, root: int | None = None) -> Delivery:
        return cls(rows, root, rows.places(root))

    def send(self, a: Any) -> tuple[Any, Route]:
        """Takes each rank's COO array, and returns this rank's rows of their sum, and the route."""
        ranks, starts, parcels = self.rows.ranks, self.rows.starts, list[Any]()
        with ranks.all_or_none():
            row, column = (axis if self.places is None else self.places[axis] for axis in a.coords)
            # NumPy's stable sort takes linear time for keys of up to 16 bits.
            owners = np.searchsorted(starts[1:], row, "right").astype(
                np.min_scalar_type(ranks.size)
            )
            leaving = np.bincount(owners, minlength=ranks.size)
            groups = np.split(np.argsort(owners, kind="stable"), leaving.cumsum()[:-1])
            for first, group in zip(starts, groups, strict=False):
                parcels.append((a.data[group], (row[group] - first).astype("i4"), column[group]))
            mine, parcels[ranks.rank] = parcels[ranks.rank], None
        arrived = ranks.comm.alltoall(parcels)
        del parcels
        with ranks.all_or_none():
            data, *coords = map(np.concatenate, zip(mine, *filter(None, arrived), strict=True))
            rows = scipy.sparse.coo_array((data, coords), (len(self.rows.part), a.shape[1]))
            arriving = np.array([len(parcel[0]) if parcel else 0 for parcel in arrived])
            staying, groups[ranks.rank] = groups[ranks.rank].copy(), np.empty(0, np.int64)
            leaving[ranks.rank] = 0
            halo = Halo(ranks.comm, Neighbours.of(leaving), Neighbours.of(arriving))
            return rows, Route(halo, Gather(staying), Gather(np.concatenate(groups)))

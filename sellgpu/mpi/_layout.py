"""How the rows or the columns of a matrix, and so the elements of a vector, are spread over ranks.

Internally each rank's part is a range. A compact split renumbers the user's indices to that end.
"""

from __future__ import annotations

import hashlib
from typing import Any, NamedTuple

import numpy as np

from .._base.checks import at_least
from .._base.indexing import running_starts
from .._base.types import Array
from . import _partition
from ._ranks import MpiRanks


class Layout(NamedTuple):
    """One side of a distributed matrix."""

    ranks: MpiRanks
    starts: Array  # each rank's first internal index, and then the number of all
    renumbered: Array | None = None  # the user's indices of this rank's part, if they are others
    numbering: str = ""  # a hash of those of all ranks

    @classmethod
    def of_lengths(
        cls, ranks: MpiRanks, name: str, length: int | None, total: int, side: str
    ) -> Layout | None:
        """Takes every rank's argument `name`, and returns None if no rank has given it."""
        with ranks.all_or_none():
            length = None if length is None else at_least(0)(name, length)
        lengths = [length for length in ranks.gather(length) if length is not None]
        if not lengths:
            return None
        if len(lengths) < ranks.size:
            raise ValueError(f"{name} must be given on every rank or on none")
        if sum(lengths) != total:
            raise ValueError(f"{name} add up to {sum(lengths)}, but there are {total} {side}")
        return cls(ranks, running_starts(lengths))

    @classmethod
    def even(cls, ranks: MpiRanks, total: int) -> Layout:
        return cls(ranks, _partition.even_starts(total, ranks.size))

    @classmethod
    def partition(cls, ranks: MpiRanks, a: Any, root: int, is_compact: bool) -> Layout:
        """Deals out the rows of the COO array that `root` has."""
        fields: list[Any] | None = None
        with ranks.all_or_none():
            if ranks.rank == root and is_compact:
                parts = _partition.compact_parts(a, ranks.size)
                starts = running_starts(list(map(len, parts)))
                numbering = hashlib.sha256(np.concatenate([starts, *parts]).data).hexdigest()
                fields = [(starts, part, numbering) for part in parts]
            elif ranks.rank == root:
                fields = [(_partition.balanced_starts(a, ranks.size), None, "")] * ranks.size
        starts, rows, numbering = ranks.comm.scatter(fields, root)
        if rows is not None:
            rows.flags.writeable = False  # Users see it.
        return cls(ranks, starts, rows, numbering)

    @property
    def total(self) -> int:
        return int(self.starts[-1])

    @property
    def part(self) -> range:
        """This rank's internal indices."""
        return range(*self.starts[self.ranks.rank :][:2])

    @property
    def indices(self) -> range | Array:
        """This rank's indices, as the user numbers them."""
        return self.part if self.renumbered is None else self.renumbered

    def is_like(self, other: Layout) -> bool:
        """It has the same answer on all ranks, with no messages."""
        is_alike = self.ranks is other.ranks and self.numbering == other.numbering
        return is_alike and np.array_equal(self.starts, other.starts)

    def places(self, root: int | None) -> Array | None:
        """Returns the internal index for each of the user's, on `root` or else on all ranks.

        It is None on the other ranks, and where the indices are the same.
        """
        if self.renumbered is None:
            return None
        comm, mine = self.ranks.comm, self.renumbered
        if (parts := comm.allgather(mine) if root is None else comm.gather(mine, root)) is None:
            return None
        places = np.empty(self.total, np.int64)
        places[np.concatenate(parts)] = np.arange(self.total)
        return places

    def scatter(self, x: Array | None, root: int) -> Array:
        """Returns this rank's part of the NumPy array that `root` has."""
        comm, parts = self.ranks.comm, None
        indices = None if self.renumbered is None else comm.gather(self.renumbered, root)
        if x is not None:
            parts = [x[part] for part in indices] if indices else np.split(x, self.starts[1:-1])
        return comm.scatter(parts, root).copy()

    def gather(self, x: Array, root: int) -> Array | None:
        """Returns the whole of a NumPy array on `root`, and None elsewhere."""
        places = self.places(root)
        if (parts := self.ranks.comm.gather(x, root)) is None:
            return None
        return np.concatenate(parts) if places is None else np.concatenate(parts)[places]

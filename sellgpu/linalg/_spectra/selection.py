"""Which Ritz values are wanted, and whether a further copy of one can still be missing."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..._base.types import Array

RISK = 1e-4  # about the chance that a copy which exists is ruled out


def ranking(values: Array, which: str) -> Array:
    """Returns the positions of the values, from the most wanted to the least."""
    if which == "BE":
        rising = np.argsort(values, kind="stable")
        return np.stack([rising[::-1], rising], axis=1).ravel()[: len(values)]
    keys = abs(values) if which[1] == "M" else values
    return np.argsort(-keys if which[0] == "L" else keys, kind="stable")


class Selection(NamedTuple):
    """The order in which eigenvalues t of OP are wanted.

    `which` refers to t itself or, in the buckling and Cayley modes, to `1 + slope * t`.
    """

    which: str
    slope: float = 0

    @property
    def is_dominant(self) -> bool:
        """Whether the wanted values are the largest in magnitude."""
        return self.which == "LM" and not self.slope

    def ranking(self, values: Array) -> Array:
        if not self.slope:
            return ranking(values, self.which)
        # The 1 is left out of the keys, since it would round away the digits of a small term.
        terms = self.slope * values
        if self.which[1] == "M":
            return ranking(np.maximum(terms, -2 - terms), self.which[0] + "A")
        return ranking(terms, self.which)

    def displaced_by_copy(self, value: float, values: Array) -> float:
        """Returns the value that a further copy would displace. For magnitudes it has that sign."""
        more = np.append(values, value)
        last = float(more[self.ranking(more)[-1]])
        return math.copysign(last, value) if self.which[1] == "M" and not self.slope else last


class PlaneSelection(NamedTuple):
    """The order in which complex eigenvalues t of OP are wanted.

    If the shift of OP lies `offset` beyond the user's, `which` refers to `t / (1 + offset * t)`.
    """

    which: str
    is_real: bool  # Then an imaginary part counts by its size, so that conjugates are tied.
    offset: float = 0

    def keys(self, values: Array) -> Array:
        """Returns real numbers that are least for the most wanted value."""
        with np.errstate(all="ignore"):
            t = values / (1 + self.offset * values)
        imaginary = abs(t.imag) if self.is_real else t.imag
        keys = {"M": abs(t), "R": t.real, "I": imaginary}[self.which[1]]
        return -keys if self.which[0] == "L" else keys

    def ranking(self, values: Array, margins: Array | float = 0) -> Array:
        """Returns the positions, from the most wanted on. Each key is lowered by its margin."""
        return np.lexsort((-abs(values), self.keys(values) - margins))


class MultiplicityTest:
    """Rules out that `values` have a further eigenvector z, orthogonal to all locked ones.

    From `z.H @ OP = value * z.H`, a decomposition gives the component along z of each of its
    vectors, as a multiple of that of its start. No unit vector has one above 1, and a random start
    hardly has one far below `1 / sqrt(n)`. So a multiple far above `sqrt(n)` rules z out. That
    takes fewer steps than it would for the next eigenvalue to converge.
    """

    def __init__(self, values: Array, H: Array, dimension: int) -> None:
        """The last row of `H` is that of the start."""
        self.values, self._limit = values, math.sqrt(dimension) / RISK
        self._multiples = np.zeros((len(H), len(values)), np.result_type(H, values))
        self._multiples[-1] = 1

    def update(self, H: Array) -> None:
        """Processes the new columns of H, and drops the values that they rule out."""
        known = len(self._multiples)
        c = np.zeros((len(H), len(self.values)), self._multiples.dtype)
        c[:known] = self._multiples
        with np.errstate(all="ignore"):  # an invariant subspace makes them infinite
            for t in range(known, len(H)) if len(self.values) else ():
                c[t] = (self.values * c[t - 1] - H[:t, t - 1] @ c[:t]) / H[t, t - 1]
            remain = np.linalg.norm(c, axis=0) < self._limit
        self.values, self._multiples = self.values[remain], c[:, remain]

    def restart(self, weights: Array) -> None:
        """Follows a change of the basis to `V @ weights`."""
        self._multiples = weights.T @ self._multiples

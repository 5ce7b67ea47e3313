"""The step from one level to the next: an interpolation P, and the coarse matrix P^H A P."""

from __future__ import annotations

import contextlib
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

from .... import _primitives as primitives
from ...._backends import Backend
from ...._base.types import Array
from ...._csr.arrays import Csr, Unsorted
from ...._csr.permutation import sort_rows
from ...._csr.products import TooManyEntries, multiply_unsorted
from ...._csr.transposes import adjoint
from ...._operators.interface import LinearMap
from .survey import Survey

MOST_KEPT = 0.8  # of the unknowns, on a level that is worth having
# The entries that A P and the coarse matrix may have, in those of A. On a graph with hubs, a rich
# interpolation would make both nearly dense.
HALF_PRODUCT_GROWTH, COARSE_GROWTH = 3.0, 1.6
FEW_ENTRIES = 1 << 16  # which any level may have


class Step(NamedTuple):
    P: Csr
    R: Csr
    coarse: Csr


class Coarsening(ABC):
    """Makes the levels of one hierarchy, from the finest down."""

    name: str

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    @abstractmethod
    def interpolations(self, level: Survey, A: LinearMap) -> Iterator[Csr]:
        """Yields ever sparser ones, until one is taken. The last must not make the matrix grow."""

    def step(self, level: Survey, A: LinearMap) -> Step | None:
        """Returns None if the level does not coarsen."""
        backend = self.backend
        for P in self.interpolations(level, A):
            if not 0 < P.shape[1] <= MOST_KEPT * P.shape[0]:
                break
            R = adjoint(backend, P)
            with contextlib.suppress(TooManyEntries):
                return Step(P, R, galerkin(backend, level.csr, P, R, is_limited=True))
        return None

    def rounds(self) -> Iterator[tuple[int, Array]]:
        """Yields each round's number, and a cell in which a kernel leaves that if it needs more."""
        unfinished = primitives.findings(self.backend, 1)
        for number in itertools.count(1):
            yield number, unfinished
            if primitives.last(self.backend, unfinished) != number:
                return


def galerkin(backend: Backend, a: Csr, P: Csr, R: Csr, is_limited: bool = False) -> Csr:
    """Returns `R @ a @ P`. If it `is_limited`, it may raise `TooManyEntries`."""
    entries = len(a.indices) + FEW_ENTRIES if is_limited else math.inf
    half = multiply_unsorted(backend, a, Unsorted.of(P), HALF_PRODUCT_GROWTH * entries)
    coarse = multiply_unsorted(backend, R, half, COARSE_GROWTH * entries)
    del half
    return sort_rows(backend, coarse)

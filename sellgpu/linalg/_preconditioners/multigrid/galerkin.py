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
from ...._csr.blocks import multiply_blocks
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
    block_size: int  # of the coarse matrix


class Coarsening(ABC):
    """Makes the levels of one hierarchy, from the finest down."""

    name: str
    block_size = 1  # of the coarse levels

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
                return galerkin(backend, level, P, R, self.block_size, is_limited=True)
        return None

    def rounds(self) -> Iterator[tuple[int, Array]]:
        """Yields each round's number, and a cell in which a kernel leaves that if it needs more."""
        unfinished = primitives.findings(self.backend, 1)
        for number in itertools.count(1):
            yield number, unfinished
            if primitives.last(self.backend, unfinished) != number:
                return


def galerkin(
    backend: Backend, level: Survey, P: Csr, R: Csr, block_size: int, is_limited: bool = False
) -> Step:
    """The blocks of `P` must be full. If it `is_limited`, it may raise `TooManyEntries`."""
    a, fine = level.csr, level.block_size
    entries = len(a.indices) + FEW_ENTRIES if is_limited else math.inf
    most_half, most_coarse = HALF_PRODUCT_GROWTH * entries, COARSE_GROWTH * entries
    if fine == block_size == 1:
        coarse = multiply_unsorted(
            backend, R, multiply_unsorted(backend, a, Unsorted.of(P), most_half), most_coarse
        )
        return Step(P, R, sort_rows(backend, coarse), 1)
    half = multiply_blocks(backend, a, P, (fine, fine, block_size), most_half)
    sizes = (block_size, fine, block_size)
    return Step(P, R, multiply_blocks(backend, R, half, sizes, most_coarse), block_size)

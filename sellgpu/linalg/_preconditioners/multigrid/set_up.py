"""Multigrid's set-up: from a matrix, from PyAMG's levels, or for new values.

`coarsen` shows the whole method (Briggs, Henson and McCormick, *A Multigrid Tutorial*, 2000,
chapter 8). Each choice in it is local to a row or is made in rounds, so all rows work at once.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ...._backends import Backend
from ...._base.types import Array
from ...._csr.arrays import Csr, Unsorted
from ...._csr.blocks import multiply_blocks
from ...._csr.permutation import sort_rows
from ...._csr.products import TooManyEntries, multiply_unsorted
from ...._csr.transposes import adjoint
from ...._csr.values import in_double
from ...._matrix import SELLMatrix, converted, csr_of, stored_of
from ..cycle import Cycle
from ..properties import Properties
from .aggregation import Aggregation
from .classical import Classical
from .hierarchy import Finest, Hierarchy, Settings
from .modes import read_modes

SMALL = 150  # A level of up to this many unknowns is inverted, and not coarsened.
LARGEST_INVERTED = 600  # unknowns of a last level that does not coarsen
LARGEST_GIVEN = 4000  # unknowns of PyAMG's last level, if it is to be inverted
MOST_LEVELS = 30
MOST_KEPT = 0.8  # A coarse level with a greater share of the unknowns is not worth having.
# The entries that A P and the coarse matrix may have, in those of A. On a graph with hubs, a rich
# interpolation would make both nearly dense.
HALF_PRODUCT_GROWTH, COARSE_GROWTH = 3.0, 1.6
FEW_ENTRIES = 1 << 16  # which any level may have


def coarsen(hierarchy: Hierarchy, method: Classical | Aggregation) -> None:
    """Adds coarse levels until the last is small, or does not coarsen."""
    while hierarchy.unknowns > SMALL and len(hierarchy.levels) < MOST_LEVELS:
        A, product = hierarchy.last, hierarchy.product_with_last()

        # Strength: j is a strong neighbour of i if s_ij >= theta max_k s_ik, where s_ij is
        # -a_ij / a_ii (classical), or the norm of a block of D^-1/2 A D^-1/2 (aggregation).
        strength: Any = method.strength(A, product)

        # Split: an independent set of the strong graph gives the coarse nodes (classical), or the
        # roots of the aggregates.
        splitting: Any = method.split(strength)
        del strength  # Arrays go as soon as they can, since peak memory limits the problem's size.

        # If the coarse matrix would be too dense, a sparser interpolation is tried.
        for richness in method.RICHNESS:
            # Interpolate: e_i = sum_j p_ij e_j over coarse nodes j within two strong connections
            # (classical), or P = (I - omega D^-1 A) T for the modes T on each aggregate.
            P = method.interpolate(A, product, splitting, richness)
            if not 0 < P.shape[1] <= MOST_KEPT * P.shape[0]:
                return

            # Galerkin product: the coarse matrix is R A P, with R = P^H.
            R = adjoint(A.backend, P)
            with suppress(TooManyEntries):
                sizes, entries = (A.block_size, method.block_size), len(A.csr.data) + FEW_ENTRIES
                coarse = galerkin_product(A.backend, R, A.csr, P, sizes, entries)
                break
        else:
            return

        del splitting
        hierarchy.add(R, P, coarse, method.block_size)
        del A, R, P


def galerkin_product(
    backend: Backend,
    R: Csr,
    A: Csr,
    P: Csr,
    block_sizes: tuple[int, int] = (1, 1),
    entries: float = math.inf,
) -> Csr:
    """Returns R A P. The `block_sizes` are those of A and of the result; all blocks must be full.

    It raises `TooManyEntries` if the products grow too far beyond `entries`.
    """
    fine, block_size = block_sizes
    most_half, most_coarse = HALF_PRODUCT_GROWTH * entries, COARSE_GROWTH * entries
    if fine == block_size == 1:
        coarse = multiply_unsorted(
            backend, R, multiply_unsorted(backend, A, Unsorted.of(P), most_half), most_coarse
        )
        return sort_rows(backend, coarse)
    AP = multiply_blocks(backend, A, P, (fine, fine, block_size), most_half)
    return multiply_blocks(backend, R, AP, (block_size, fine, block_size), most_coarse)


def from_matrix(A: SELLMatrix, settings: Settings, block_size: int, modes: Any) -> Cycle:
    with stored_of(A).backend.activate():
        hierarchy = Hierarchy(A, settings, Finest.of(A, settings.origin == Classical.NAME))
        coarsen(hierarchy, _choose_method(hierarchy, A, block_size, modes))
        return hierarchy.cycle(LARGEST_INVERTED)


def from_laplacian(like: SELLMatrix, a: Csr, magnitudes: Array) -> Cycle:
    """Takes a symmetric matrix that nearly annihilates constants, and that was derived from `like`.

    `magnitudes` sum the sizes of the terms in each of its rows. The back end must be active.
    """
    settings = Settings("chebyshev", 2, {}, Classical.NAME)
    hierarchy = Hierarchy(like, settings, Finest(a, Properties(), magnitudes=magnitudes))
    coarsen(hierarchy, Classical(hierarchy.backend))
    return hierarchy.cycle(LARGEST_INVERTED)


def from_pyamg(A: SELLMatrix, settings: Settings, levels: Sequence[Any]) -> Cycle:
    """`A` is the matrix of the first level."""
    with (backend := stored_of(A).backend).activate():
        hierarchy = Hierarchy(A, settings, Finest.of(A, keeps_order=False))
        for fine, below in itertools.pairwise(levels):
            R, P, A = (converted(m, **settings.options) for m in (fine.R, fine.P, below.A))
            r, p, coarse = (in_double(backend, csr_of(matrix)) for matrix in (R, P, A))
            hierarchy.add(r, p, hierarchy.oriented(coarse), 1, (R, P), A)
            del r, p, coarse
        if hierarchy.unknowns <= LARGEST_GIVEN:
            return hierarchy.cycle(LARGEST_GIVEN)
        block_size = getattr(levels[-1].A, "blocksize", [1])[0]
        coarsen(hierarchy, _choose_method(hierarchy, A, block_size, getattr(levels[-1], "B", None)))
        return hierarchy.cycle(LARGEST_INVERTED)


def for_new_values(A: SELLMatrix, settings: Settings, old: Cycle) -> Cycle:
    """Keeps the interpolations of `old`, and repeats its Galerkin products."""
    with (backend := stored_of(A).backend).activate():
        hierarchy = Hierarchy(A, settings, Finest.of(A, old.order is not None), old.levels)
        for level in old.levels:
            if level.restrict and level.prolong:
                fine_size, coarse_size = level.block_sizes
                hierarchy.use_blocks(fine_size)
                R, P = (in_double(backend, csr_of(m)) for m in (level.restrict, level.prolong))
                coarse = galerkin_product(backend, R, hierarchy.last.csr, P, level.block_sizes)
                hierarchy.add(R, P, coarse, coarse_size, (level.restrict, level.prolong))
                del R, P
        if old.coarse is None and settings.origin == Classical.NAME:  # It may now get further.
            coarsen(hierarchy, _choose_method(hierarchy, A, 1, None))
        return hierarchy.cycle(LARGEST_INVERTED)


def _choose_method(
    hierarchy: Hierarchy, A: SELLMatrix, block_size: int, modes: Any
) -> Classical | Aggregation:
    if block_size == 1 and modes is None:
        return Classical.voted(hierarchy.last, hierarchy.properties.is_hermitian)
    modes = read_modes(A, block_size, modes)
    hierarchy.use_blocks(block_size)
    return Aggregation(hierarchy.backend, modes)

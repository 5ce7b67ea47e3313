"""Multigrid's set-up: from a matrix, from PyAMG's levels, or for new values.

`coarsen` shows the whole method (Briggs, Henson and McCormick, *A Multigrid Tutorial*, 2000,
chapter 8). Each choice in it is local to a row or is made in rounds, so all rows work at once.
On several ranks, each takes these steps for its own rows. `numbering.py` brings it the values of
its neighbours' unknowns, and `rows.py` their rows.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ...._backends import Backend
from ...._base.types import Array
from ...._csr.arrays import Csr
from ...._csr.products import TooManyEntries
from ...._matrix import SELLMatrix, converted, stored_of
from ..._share import Share
from ..cycle import Cycle
from ..properties import Properties
from .aggregation import Aggregation
from .classical import Classical
from .finest import Finest
from .hierarchy import Hierarchy, Settings
from .modes import read_modes
from .rows import Rows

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
        A, product = hierarchy.last, hierarchy.product_with_last

        # Strength: j is a strong neighbour of i if s_ij >= theta max_k s_ik, where s_ij is
        # -a_ij / a_ii (classical), or the norm of a block of D^-1/2 A D^-1/2 (aggregation).
        strength: Any = method.strength(A, product)

        # Split: an independent set of the strong graph gives the coarse nodes (classical), or the
        # roots of the aggregates. Where a rank gets few, a neighbour takes them over.
        splitting: Any = method.split(strength)
        del strength  # Arrays go as soon as they can, since peak memory limits the problem's size.

        # If the coarse matrix would be too dense, a sparser interpolation is tried.
        for richness in method.RICHNESS:
            # Interpolate: e_i = sum_j p_ij e_j over coarse nodes j within two strong connections
            # (classical), or P = (I - omega D^-1 A) T for the modes T on each aggregate.
            P = method.interpolate(A, product, splitting, richness)
            if not 0 < P.columns.total <= MOST_KEPT * A.columns.total:
                return

            # Galerkin product: the coarse matrix is R A P, with R = P^H.
            R = P.adjoint()
            with suppress(TooManyEntries):
                sizes, entries = (A.block_size, method.block_size), A.rows.count_entries()
                coarse = coarse_matrix(R, A.rows, P, sizes, entries + FEW_ENTRIES)
                break
        else:
            return

        del splitting
        hierarchy.add(R, P, coarse, method.block_size)
        del A, R, P


def coarse_matrix(
    R: Rows, A: Rows, P: Rows, block_sizes: tuple[int, int] = (1, 1), entries: float = math.inf
) -> Rows:
    """Returns R A P. The `block_sizes` are those of A and of the result; all blocks must be full.

    It raises `TooManyEntries` if the products grow too far beyond `entries`.
    """
    fine, size = block_sizes
    most_half, most_coarse = HALF_PRODUCT_GROWTH * entries, COARSE_GROWTH * entries
    is_scalar = fine == size == 1
    inner, outer = (None, None) if is_scalar else ((fine, fine, size), (size, fine, size))
    # Each rank multiplies its columns of R by its rows of A P, and the sum of these is R A P.
    AP = A.matmul(P.with_ghost_rows(A.columns), inner, most_half).within_entries(most_half)
    terms = R.matmul(AP, outer, most_coarse)
    del AP
    if is_scalar:
        terms = terms.sorted()
    return terms.summed_at_owners(P.columns).within_entries(most_coarse)


def galerkin_product(backend: Backend, R: Csr, A: Csr, P: Csr) -> Csr:
    """Returns R A P, for matrices that are whole in this process."""
    r, a, p = (Rows.whole(backend, csr) for csr in (R, A, P))
    return coarse_matrix(r, a, p).csr


def from_matrix(share: Share, settings: Settings, block_size: int, modes: Any) -> Cycle:
    with stored_of(A := share.own).backend.activate():
        reading = (share, block_size, settings.origin == Classical.NAME)
        hierarchy = Hierarchy(A, settings, Finest.of_share(*reading))
        coarsen(hierarchy, _choose_method(hierarchy, A, block_size, modes))
        return hierarchy.cycle(LARGEST_INVERTED)


def from_laplacian(like: SELLMatrix, a: Csr, magnitudes: Array) -> Cycle:
    """Takes a symmetric matrix that nearly annihilates constants, and that was derived from `like`.

    `magnitudes` sum the sizes of the terms in each of its rows. The back end must be active.
    """
    settings = Settings("chebyshev", 2, {}, Classical.NAME)
    columns = Rows.whole(stored_of(like).backend, a).columns
    hierarchy = Hierarchy(like, settings, Finest(a, Properties(), columns, magnitudes=magnitudes))
    coarsen(hierarchy, Classical(hierarchy.backend))
    return hierarchy.cycle(LARGEST_INVERTED)


def from_pyamg(A: SELLMatrix, settings: Settings, levels: Sequence[Any]) -> Cycle:
    """`A` is the matrix of the first level."""
    with stored_of(A).backend.activate():
        hierarchy = Hierarchy(A, settings, Finest.of(A, keeps_order=False))
        for fine, below in itertools.pairwise(levels):
            R, P, A = (converted(m, **settings.options) for m in (fine.R, fine.P, below.A))
            r, p, coarse = (Rows.read(matrix, hierarchy.ranks) for matrix in (R, P, A))
            hierarchy.add(r, p, hierarchy.oriented(coarse), 1, (R, P), A)
            del r, p, coarse
        if hierarchy.unknowns <= LARGEST_GIVEN:
            return hierarchy.cycle(LARGEST_GIVEN)
        block_size = getattr(levels[-1].A, "blocksize", [1])[0]
        coarsen(hierarchy, _choose_method(hierarchy, A, block_size, getattr(levels[-1], "B", None)))
        return hierarchy.cycle(LARGEST_INVERTED)


def for_new_values(share: Share, settings: Settings, old: Cycle) -> Cycle:
    """Keeps the interpolations of `old`, and repeats its Galerkin products."""
    with stored_of(A := share.own).backend.activate():
        block_size = old.levels[0].block_sizes[0] if old.levels else 1
        reading = (share, block_size, old.order or False)
        hierarchy = Hierarchy(A, settings, Finest.of_share(*reading))
        for level in old.levels:
            if level.restrict and level.prolong:
                fine_size, coarse_size = level.block_sizes
                hierarchy.use_blocks(fine_size)
                P = Rows.read(level.prolong, share.ranks)
                # PyAMG's R need not be P^H, but only one process can have its levels.
                R = Rows.read(level.restrict, share.ranks) if P.columns.is_whole else P.adjoint()
                coarse = coarse_matrix(R, hierarchy.last.rows, P, level.block_sizes)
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
    modes = read_modes(A, hierarchy.ranks, block_size, modes)
    hierarchy.use_blocks(block_size)
    return Aggregation(hierarchy.backend, modes)

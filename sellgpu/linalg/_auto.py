"""`method="auto"` and `M="auto"`: a ladder of choices, each climbed when the last is too slow."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from .._matrix import SELLMatrix, csr_of, stored_of
from .._operators.interface import NoEntries
from ._attempts import Attempts, Choice
from ._gmres import LONGEST_GRAPH
from ._minres import hermitian_defect
from ._named import HOST, Named
from ._pace import Patience
from ._preconditioners.block_jacobi import node_size
from ._preconditioners.census import Census
from ._share import Distributed, share_of
from ._solve import Solve

# The first rung is left once the next one's whole job would cost less than going on.
BRIEF = Patience(least=32, most_to_come=250, share=1 / 3)
# On a large grid, early forecasts are several times too hopeful.
BRIEFER, LARGE = BRIEF._replace(most_to_come=100), 1 << 16  # unknowns
FAIR = Patience(least=100, most_to_come=1000, share=1 / 3)
STEADY = Patience(least=300, most_to_come=math.inf, share=1 / 2)  # if only the method can change
LONG = Patience(least=300, most_to_come=5000, share=3 / 4)  # before the host is asked
DIRECT = Patience(least=20, most_to_come=200, share=1 / 2)
LAST = Patience(least=1000, most_to_come=math.inf, share=1)
CG_GRACE = 3  # times as long, since its residual may stall for long while its error falls
RESTART = LONGEST_GRAPH
MOST_NODE_SIZE = 6  # as in a shell


class Traits(NamedTuple):
    """What all ranks know of A and of the user's M."""

    is_hermitian: bool
    may_be_definite: bool
    is_positive: bool = True  # This and the next are of the diagonal.
    has_pivots: bool = True
    multigrid: str | None = None  # its name, with the block size that the pattern has

    @classmethod
    def of(cls, A: SELLMatrix) -> Traits:
        census = Census.of(backend := stored_of(A).backend, csr_of(A))
        is_positive = census.first.not_positive is None
        has_pivots = not census.needs_pivots and census.first.empty is None
        size = node_size(backend, census.csr)
        name = f"multigrid(block_size={size})" if 1 < size <= MOST_NODE_SIZE else "multigrid"
        return cls(census.is_hermitian, census.may_be_definite, is_positive, has_pivots, name)


def solve_automatically(attempts: Attempts, named: Named, asked: Choice) -> None:
    """`asked` has "auto" as its method, its preconditioner or both."""
    chooses_M = asked.preconditioner == "auto" and named.matrix is not None
    fixed = None if asked.preconditioner == "auto" else asked.preconditioner
    if asked.preconditioner == "auto" and not chooses_M:
        # A lazy product that is too dense to be formed may still have a diagonal to divide by.
        with suppress(NoEntries, ValueError, MemoryError):
            named.make("jacobi", is_bounded=True)
            fixed = "jacobi"
    traits = _traits(attempts, named, fixed)

    def allowed(choice: Choice) -> Choice:
        method = choice.method if asked.method == "auto" else asked.method
        restart = asked.restart or choice.restart or RESTART if method == "gmres" else None
        return Choice(method, choice.preconditioner if chooses_M else fixed, restart)

    def climb(choice: Choice, patience: Patience) -> None:
        if attempts.best is not None and not attempts.can_improve:
            return
        if choice.method == "cg" and patience not in (BRIEF, BRIEFER):
            patience = patience._replace(least=CG_GRACE * patience.least)
        try:
            M = named.make(choice.preconditioner, is_bounded=True)
        except (ValueError, MemoryError) as reason:
            return attempts.refuse(choice, reason)
        try:
            attempts.make(choice, M, patience)
        except MemoryError as reason:  # such as for the basis of gmres
            if attempts.best is None:
                raise
            attempts.refuse(choice, reason)

    ladder = _preconditioners(traits, asked.method) if chooses_M else _methods(traits)
    ladder = list(dict.fromkeys(map(allowed, ladder)))
    last = allowed(Choice("minres" if traits.is_hermitian else "gmres"))  # which cannot diverge
    if len(ladder) == 1:
        return climb(ladder[0], LAST)
    if not chooses_M:
        for choice in ladder:
            climb(choice, STEADY)
        return climb(attempts.fastest(ladder) or last, LAST)
    first, *stronger = ladder
    climb(first, BRIEF if attempts.system.whole_shape[0] < LARGE else BRIEFER)
    for choice in stronger:
        climb(choice, FAIR)
    # The first has had the easy gains, so its rate says little.
    fallback = stronger[0] if traits.may_be_definite else attempts.fastest([first])
    if again := attempts.fastest(stronger) or fallback:
        climb(again, LONG)
    climb(allowed(Choice("gmres", HOST, 20)), DIRECT)
    climb(last, LAST)


def _preconditioners(traits: Traits, method: str) -> list[Choice]:
    suits_cg, suits_minres = traits.may_be_definite, traits.may_be_definite and traits.is_positive
    if not {"cg": suits_cg, "minres": suits_minres}.get(method, True):
        return [Choice(method)]  # since no preconditioner that we could make would be definite
    multigrid = [traits.multigrid] if traits.multigrid else []
    if traits.may_be_definite:
        ladder = [Choice("cg", name) for name in ("jacobi", *multigrid, "ilu", "ilu(fill=1)")]
    elif traits.has_pivots:
        ladder = [Choice("bicgstab", name) for name in ("jacobi", "ilu", *multigrid, "ilu(fill=1)")]
    else:
        ladder = [Choice("minres" if traits.is_hermitian else "bicgstab")]
        ladder += [Choice("bicgstab", name) for name in ("ilu", "ilu(fill=1)")]
    return [*ladder, Choice("gmres", "ilu(fill=2)")]


def _methods(traits: Traits) -> list[Choice]:
    methods = ["cg"] * traits.may_be_definite + ["minres"] * traits.is_hermitian
    return [Choice(method) for method in (*methods, "bicgstab", "gmres")]


def _traits(attempts: Attempts, named: Named, preconditioner: str | None) -> Traits:
    system, M = attempts.system, named.make(preconditioner)
    traits = Traits(is_hermitian=True, may_be_definite=True)
    if named.matrix is not None:
        with system.ranks.all_or_none():
            traits = Traits.of(share_of(named.matrix).own)
        if isinstance(named.matrix, Distributed):  # which multigrid does not take
            *flags, _ = zip(*system.ranks.gather(traits), strict=True)
            traits = Traits._make([*map(all, flags), None])
    # What no census has seen is judged by its products with b.
    is_seen = named.matrix is not None and system.ranks.size == 1
    if traits.is_hermitian and attempts.parts and (not is_seen or M is not None):
        with Solve.of(attempts.parts[0].preconditioned_by(M)) as solve:
            solve.choose_units()
            for apply in filter(None, (None if is_seen else solve.A, solve.M)):
                defect, size = hermitian_defect(solve, apply)
                if defect > size * math.sqrt(np.finfo(system.dtype).eps):
                    return traits._replace(is_hermitian=False, may_be_definite=False)
    return traits

"""`method="auto"` and `M="auto"`: the plan of attempts for a matrix, from cheap to strong."""

from __future__ import annotations

import functools
import math
from contextlib import suppress
from typing import NamedTuple

from .._matrix import SELLMatrix, csr_of
from .._operators.interface import NoEntries
from ._attempts import RESTARTED, Choice
from ._by_name import HOST_LU, PreconditionerCache
from ._equations import Equations
from ._forecast import Patience
from ._gmres import LONGEST_GRAPH
from ._preconditioners.block_jacobi import node_size
from ._preconditioners.preconditioner import Preconditioner
from ._preconditioners.properties import Properties, properties_of
from ._share import Distributed, share_of
from ._symmetry import is_hermitian
from ._system import System

# Abandon the first, cheap choice when the next one's set-up and solve would be cheaper.
BRIEF = Patience(least=32, most_to_come=250, share=1 / 3, cg_grace=1)
# On a large grid, early forecasts are several times too low.
BRIEFER, LARGE = BRIEF._replace(most_to_come=100), 1 << 16  # unknowns
FAIR = Patience(least=100, most_to_come=1000, share=1 / 3)
STEADY = Patience(least=300, most_to_come=math.inf, share=1 / 2)  # if only the method can change
LONG = Patience(least=300, most_to_come=5000, share=3 / 4)  # before the factorisation on the host
DIRECT = Patience(least=20, most_to_come=200, share=1 / 2)
LAST = Patience(least=1000, most_to_come=math.inf, share=1)
RESTART = LONGEST_GRAPH
MOST_NODE_SIZE = 6  # unknowns, as in a shell element


class Stage(NamedTuple):
    """One attempt of a plan: the fastest so far of some choices, or else a default one."""

    default: Choice | None  # With None, the stage is skipped if none of them has made progress.
    patience: Patience | None  # None lets the attempt run to its end.
    fastest_of: tuple[tuple[Choice, ...], ...] = ()  # A later group counts only if no earlier does.

    def choice(self, rates: dict[Choice, float]) -> Choice | None:
        """`rates` are the gains per iteration of the choices that have halved a residual."""
        groups = ([choice for choice in group if choice in rates] for group in self.fastest_of)
        return max(next(filter(None, groups), []), key=rates.__getitem__, default=self.default)

    def patience_with(self, choice: Choice) -> Patience | None:
        if choice.method != "cg" or self.patience is None:
            return self.patience
        return self.patience._replace(least=self.patience.cg_grace * self.patience.least)


def plan(asked: Choice, system: System, cache: PreconditionerCache) -> list[Stage]:
    """Returns the attempts to make until one succeeds. `system` has one block of columns."""
    if "auto" not in asked:
        return [Stage(asked, None)]
    chooses_M = asked.preconditioner == "auto" and cache.matrix is not None
    fixed_M = None if asked.preconditioner == "auto" else asked.preconditioner
    if asked.preconditioner == "auto" and not chooses_M:
        # A lazy product that is too dense to be formed may still have a diagonal to divide by.
        with suppress(NoEntries, ValueError, MemoryError):
            cache.get("jacobi", is_bounded=True)
            fixed_M = "jacobi"
    M = cache.get(fixed_M)  # first, since one that decodes A leaves its properties behind
    properties, multigrid = _examine_entries(system, cache.matrix, chooses_M)
    if properties.is_hermitian and not _products_are_hermitian(system, cache.matrix, M):
        properties = properties._replace(is_hermitian=False, may_be_definite=False)

    M_may_vary = not fixed_M and not isinstance(M, SELLMatrix | Preconditioner | None)
    M_may_vary = any(system.ranks.gather(M_may_vary))

    def allowed(choice: Choice) -> Choice:
        """Replaces the parts of a choice that the user has fixed."""
        method = choice.method if asked.method == "auto" else asked.method
        if asked.method == "auto" and method == "gmres" and M_may_vary:
            method = "fgmres"
        restart = asked.restart or choice.restart or RESTART if method in RESTARTED else None
        return Choice(method, choice.preconditioner if chooses_M else fixed_M, restart)

    candidates = (
        _preconditioners(properties, multigrid, asked.method) if chooses_M else _methods(properties)
    )
    first, *stronger = choices = tuple(dict.fromkeys(map(allowed, candidates)))
    monotone = allowed(
        Choice("minres" if properties.is_hermitian else "gmres")
    )  # It cannot diverge.
    if not stronger:
        return [Stage(first, LAST)]
    if not chooses_M:
        return [*(Stage(choice, STEADY) for choice in choices), Stage(monotone, LAST, (choices,))]
    # The first attempt has had the easy gains, so its rate counts only for lack of another.
    again = Stage(stronger[0], LONG, (tuple(stronger),))
    if not properties.may_be_definite:
        again = Stage(None, LONG, (tuple(stronger), (first,)))
    return [
        Stage(first, BRIEF if system.whole_shape[0] < LARGE else BRIEFER),
        *(Stage(choice, FAIR) for choice in stronger),
        again,
        Stage(allowed(Choice("gmres", HOST_LU, 20)), DIRECT),
        Stage(monotone, LAST),
    ]


def first_method(A: SELLMatrix) -> str:
    """Returns the method that `method="auto"` starts with, if there is no preconditioner."""
    if A.shape[0] != A.shape[1]:
        return "lsmr"
    return _methods(properties_of(A))[0].method


def _preconditioners(properties: Properties, multigrid: list[str], method: str) -> list[Choice]:
    suits_cg = properties.may_be_definite
    if not {"cg": suits_cg, "minres": suits_cg and properties.has_positive_diagonal}.get(
        method, True
    ):
        return [Choice(method)]  # since no preconditioner that we could make would be definite
    if properties.may_be_definite:
        choices = [Choice("cg", name) for name in ("jacobi", *multigrid, "ilu", "ilu(fill=1)")]
    elif properties.has_pivots:
        names = "jacobi", "ilu", *multigrid, "ilu(fill=1)"
        choices = [Choice("bicgstab", name) for name in names]
    else:
        choices = [Choice("minres" if properties.is_hermitian else "bicgstab")]
        choices += [Choice("bicgstab", name) for name in ("ilu", "ilu(fill=1)")]
    return [*choices, Choice("gmres", "ilu(fill=2)")]


def _methods(properties: Properties) -> list[Choice]:
    methods = ["cg"] * properties.may_be_definite + ["minres"] * properties.is_hermitian
    return [Choice(method) for method in (*methods, "bicgstab", "gmres")]


def _examine_entries(
    system: System, matrix: SELLMatrix | Distributed | None, chooses_M: bool
) -> tuple[Properties, list[str]]:
    """Returns the properties that hold on all ranks, and multigrid's name if it is a candidate."""
    if matrix is None:
        return Properties(), []
    A = share_of(matrix).own
    entries = functools.cache(lambda: csr_of(A))  # A is decoded at most once, for new values.
    with system.ranks.all_or_none():
        properties = properties_of(A, entries)
    if isinstance(matrix, Distributed):  # which multigrid does not take
        return Properties.common_to(system.ranks.gather(properties)), []
    size = node_size(A, entries) if chooses_M else 1
    return properties, [
        f"multigrid(block_size={size})" if 1 < size <= MOST_NODE_SIZE else "multigrid"
    ]


def _products_are_hermitian(
    system: System, matrix: SELLMatrix | Distributed | None, M: object
) -> bool:
    """Tests M by its products, and also A if its entries are not all available."""
    has_all_entries = matrix is not None and system.ranks.size == 1
    if system.columns and (not has_all_entries or M is not None):
        with Equations.of(system.changed(M=M)) as equations:
            equations.choose_units()
            for apply in filter(None, (None if has_all_entries else equations.A, equations.M)):
                if not is_hermitian(apply, equations):
                    return False
    return True

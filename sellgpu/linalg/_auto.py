"""`method="auto"` and `M="auto"`: the plan of attempts for a matrix, from cheap to strong."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from .._csr.arrays import Csr
from .._matrix import SELLMatrix, csr_of
from .._operators.interface import NoEntries
from ._attempts import RESTARTED, Attempt, Choice, factors_were_used
from ._budget import Budget
from ._by_name import DIRECT, PreconditionerCache, hinted_components
from ._equations import Equations
from ._forecast import Patience
from ._gmres import LONGEST_GRAPH
from ._hints import Hints
from ._preconditioners.field_split.fields import is_saddle_point
from ._preconditioners.multigrid.components import count_shared_components
from ._preconditioners.preconditioner import Preconditioner
from ._preconditioners.properties import Properties, properties_of
from ._share import Distributed, share_of
from ._symmetry import is_hermitian
from ._system import System

# How long an attempt may go on, by its place in the plan. The first, cheap choice is abandoned
# when the next one's set-up and solve would be cheaper.
FIRST = Patience(least=32, most_forecast=250, share=1 / 3, cg_factor=1)
STRONGER = Patience(least=100, most_forecast=1000, share=1 / 3)  # each later preconditioner
FASTEST_AGAIN = Patience(least=300, most_forecast=math.inf, share=3 / 4)
NEXT_METHOD = Patience(least=300, most_forecast=math.inf, share=1 / 2)  # if M is given
REFINING = Patience(least=20, most_forecast=200, share=1 / 2)  # with the factors
LAST = Patience(least=1000, most_forecast=math.inf, share=1)
# On a large grid, early forecasts are several times too low.
FIRST_IF_LARGE, LARGE = FIRST._replace(most_forecast=100), 1 << 16  # unknowns
# This part of the first attempt's limit is the cost of the next set-up, so it falls with the number
# of solves that share that.
SET_UP_SHARE = 0.7
RESTART = LONGEST_GRAPH  # A longer cycle could not be replayed as a graph.
LARGE_FOR_ILU = 1 << 12  # unknowns, from which multigrid beats it on an elliptic problem
CHEAP = (None, "jacobi")
HINTED = ("auxiliary_space", "multigrid")  # Only a hint puts these first.
FACTORS = Choice("fgmres", DIRECT, 10)


class Stage(NamedTuple):
    """One attempt of a plan: a method with a preconditioner, and how long they may go on.

    A stage that goes back to an earlier choice lists groups of them in `fastest_of`. It takes the
    fastest choice of the first group in which any has made progress, and else its `default`.
    """

    default: Choice | None  # With None, the stage is skipped if no choice has made progress.
    patience: Patience | None  # None lets the attempt run to its end.
    fastest_of: tuple[tuple[Choice, ...], ...] = ()
    is_hinted: bool = False  # If so, an error in making M is one in the user's hint.
    # Tells whether so many iterations with a choice cost less than a factorisation.
    affords: Callable[[Choice, float], bool] | None = None

    def choice(self, rates: dict[Choice, float]) -> Choice | None:
        """`rates` are the gains per iteration of the choices that have halved a residual."""
        groups = ([choice for choice in group if choice in rates] for group in self.fastest_of)
        return max(next(filter(None, groups), []), key=rates.__getitem__, default=self.default)

    def patience_with(self, choice: Choice) -> Patience | None:
        if (patience := self.patience) is None:
            return None
        least = patience.least * (patience.cg_factor if choice.method == "cg" else 1)
        affords = self.affords and functools.partial(self.affords, choice)
        return patience._replace(least=least, affords=affords)

    def brief(self) -> Stage:
        """Returns the same stage, to be abandoned once its forecast exceeds that of `STRONGER`."""
        return self._replace(patience=STRONGER._replace(cg_factor=1))

    def leaving_half(self) -> Stage:
        """Returns the same stage with at most half of the iterations that are left."""
        patience = self.patience and self.patience._replace(share=min(self.patience.share, 1 / 2))
        return self._replace(patience=patience)


def tentative(stages: Iterator[Stage], attempts: Sequence[Attempt]) -> Iterator[Stage]:
    """Yields the stages for a system that may have no solution, while its residual still falls.

    The first stage has already solved with this matrix, so it gets a long run. The caller appends
    each attempt to `attempts`.
    """

    def residual_halved_in_last(count: int) -> bool:
        return len(attempts) > count and attempts[-1].residual < attempts[-1 - count].residual / 2

    first = next(stages).default
    yield Stage(first, FASTEST_AGAIN)
    for stage in stages:
        if len(attempts) > 2 and not residual_halved_in_last(2):
            return
        is_direct = stage.default is not None and stage.default.preconditioner == DIRECT
        if stage.default != first and (residual_halved_in_last(1) or not is_direct):
            yield stage


def plan(
    asked: Choice,
    system: System,
    cache: PreconditionerCache,
    solves: int,
    attempts: Sequence[Attempt],
) -> Iterator[Stage]:
    """Yields the attempts to make until one succeeds, for so many `solves` with these values.

    `system` has one block of columns. The caller appends each attempt to `attempts`.
    """
    if "auto" not in asked:
        yield Stage(asked, None)
    elif asked.preconditioner != "auto" or cache.matrix is None:
        yield from _plan_of_methods(asked, system, cache)
    else:
        properties, candidates = _candidates(asked.method, system, cache.matrix, cache.hints)
        choices = tuple(dict.fromkeys(_as_asked(asked, choice) for choice in candidates))
        ladder = _ladder(choices, properties, system.whole_shape[0], solves)
        if str(choices[0].preconditioner).startswith(HINTED):
            yield ladder.pop(0)._replace(is_hinted=True)
        if isinstance(cache.matrix, SELLMatrix):
            budget = Budget(cache.matrix, solves)
            while ladder and budget.affords_to_start(ladder[0].default or choices[0], attempts):
                affords = functools.partial(budget.affords, attempts=[*attempts])
                yield ladder.pop(0)._replace(affords=affords)
            # What is left of the ladder is for a singular A, which the factors may not solve.
            yield Stage(_as_asked(asked, FACTORS), REFINING)
        for stage in (*ladder, Stage(_as_asked(asked, _monotone(properties)), LAST)):
            # Where even the factors have failed, a long run would hardly ever pay.
            yield stage.brief() if factors_were_used(attempts) else stage


def review(
    asked: Choice, successful: Stage, iterations: float, cache: PreconditionerCache, solves: int
) -> Stage | None:
    """Returns the stage for so many more solves, if those so far took `iterations` on average.

    None calls for a new plan.
    """
    choice, A = successful.default, cache.matrix
    if asked.preconditioner != "auto" or A is None or choice is None:
        return successful
    if choice.preconditioner == DIRECT:
        return successful
    patience = _first_patience(A.shape[0], solves)
    if choice.preconditioner == "jacobi" and iterations > patience.least + patience.most_forecast:
        return None
    if isinstance(A, Distributed) or Budget(A, solves).affords_to_keep(choice, iterations):
        return successful
    return Stage(_as_asked(asked, FACTORS), REFINING)


def first_method(A: SELLMatrix) -> str:
    """Returns the method that `method="auto"` starts with, if there is no preconditioner."""
    if A.shape[0] != A.shape[1]:
        return "lsmr"
    return _methods(properties_of(A))[0]


def _as_asked(asked: Choice, choice: Choice) -> Choice:
    """Replaces the method and the restart of a choice, where the user has fixed them."""
    method = choice.method if asked.method == "auto" else asked.method
    restart = asked.restart or choice.restart or RESTART if method in RESTARTED else None
    return Choice(method, choice.preconditioner, restart)


def _monotone(properties: Properties) -> Choice:
    """Returns a method that cannot diverge."""
    return Choice("minres" if properties.is_hermitian else "gmres")


# With M="auto", and entries to read.


def _candidates(
    method: str, system: System, matrix: SELLMatrix | Distributed, hints: Hints
) -> tuple[Properties, list[Choice]]:
    """Returns the properties of the matrix, and the choices that suit it, from cheap to strong."""
    entries = functools.cache(lambda: csr_of(share_of(matrix).own))  # It is decoded at most once.
    properties = _properties(system, matrix, None, entries)
    is_definite = properties.may_be_definite
    usual = "cg" if is_definite else "bicgstab"
    if hints.gradient is not None:
        return properties, [Choice("cg" if is_definite else "gmres", "auxiliary_space")]
    has_constraints = isinstance(matrix, SELLMatrix) and is_saddle_point(matrix)
    if method == "minres" and has_constraints and properties.is_hermitian:
        return properties, [Choice(method, "field_split"), Choice(method)]
    is_positive = is_definite and properties.has_positive_diagonal
    if (method == "cg" and not is_definite) or (method == "minres" and not is_positive):
        return properties, [Choice(method)]  # since no M that we could make would be definite
    incomplete = [
        Choice(usual, "ilu"),
        Choice(usual, "ilu(fill=1)"),
        Choice("gmres", "ilu(fill=2)"),
    ]
    if has_constraints:
        return properties, [
            Choice(usual, "field_split"),
            Choice("gmres", "field_split"),
            *incomplete,
        ]
    if not properties.has_pivots and not is_definite:
        return properties, [Choice("minres" if properties.is_hermitian else usual), *incomplete]

    given = hinted_components(share := share_of(matrix), hints)
    size = given or count_shared_components(share, entries)
    multigrid = Choice(usual, f"multigrid(block_size={size})" if size > 1 else "multigrid")
    if given and given > 1:  # a solid, on which Jacobi's preconditioner is hopeless
        return properties, [multigrid, *incomplete]
    is_large = system.whole_shape[0] >= LARGE_FOR_ILU and properties.has_positive_diagonal
    is_elliptic = is_definite or (is_large and properties.is_nearly_hermitian)
    choices = [Choice(usual, "jacobi"), *incomplete]
    choices.insert(1 if is_elliptic else 2, multigrid)
    return properties, choices


def _ladder(
    choices: tuple[Choice, ...], properties: Properties, unknowns: int, solves: int
) -> list[Stage]:
    """Returns an attempt with each choice, and then a long one with the fastest of them."""
    first, *stronger = choices
    stages = [Stage(choice, STRONGER) for choice in choices]
    if first.preconditioner not in CHEAP:
        return [*stages, Stage(None, FASTEST_AGAIN, (choices,))]
    if not stronger:
        return [Stage(first, LAST)]
    patience = _first_patience(unknowns, solves)
    if first.method == "bicgstab" and str(stronger[0].preconditioner).startswith("multigrid"):
        patience = patience._replace(least=patience.least // 2)  # Its iterations take two products.
    # Any method is fast at first, so the first attempt's rate counts only if no other has one.
    again = Stage(stronger[0], FASTEST_AGAIN, (tuple(stronger),))
    if not properties.may_be_definite:
        again = Stage(None, FASTEST_AGAIN, (tuple(stronger), (first,)))
    return [Stage(first, patience), *stages[1:], again]


def _first_patience(unknowns: int, solves: int) -> Patience:
    patience = FIRST if unknowns < LARGE else FIRST_IF_LARGE
    share = 1 - SET_UP_SHARE + SET_UP_SHARE / solves
    return patience._replace(most_forecast=share * patience.most_forecast)


# With the user's own M, or none.


def _plan_of_methods(asked: Choice, system: System, cache: PreconditionerCache) -> list[Stage]:
    name = None if asked.preconditioner == "auto" else asked.preconditioner
    if asked.preconditioner == "auto":
        if cache.hints.coordinates is not None:
            raise TypeError("coordinates and gradient need an A whose entries can be read")
        # A lazy product that is too dense to be formed may still have a diagonal to divide by.
        with suppress(NoEntries, ValueError, MemoryError):
            cache.get("jacobi", is_bounded=True)
            name = "jacobi"
    if name == DIRECT and asked.method == "auto":
        return [Stage(_as_asked(asked, FACTORS), REFINING._replace(share=1))]
    M = cache.get(name)  # first, since one that decodes A leaves its properties behind
    properties = _properties(system, cache.matrix, M)
    if name == "field_split":  # It is triangular, though one field's units may hide that.
        properties = properties._replace(is_hermitian=False, may_be_definite=False)
    may_vary = any(system.ranks.gather(not isinstance(M, SELLMatrix | Preconditioner | None)))

    def with_M(method: str) -> Choice:
        return _as_asked(
            asked, Choice("fgmres" if may_vary and method == "gmres" else method, name)
        )

    choices = tuple(dict.fromkeys(map(with_M, _methods(properties))))
    if len(choices) == 1:
        return [Stage(choices[0], LAST)]
    last = Stage(with_M(_monotone(properties).method), LAST, (choices,))
    # While cg does not break down, no other method would do better with its iterations.
    whole = NEXT_METHOD._replace(share=1)
    return [*(Stage(c, whole if c.method == "cg" else NEXT_METHOD) for c in choices), last]


def _methods(properties: Properties) -> list[str]:
    methods = ["cg"] * properties.may_be_definite + ["minres"] * properties.is_hermitian
    return [*methods, "bicgstab", "gmres"]


def _properties(
    system: System,
    matrix: SELLMatrix | Distributed | None,
    M: object,
    entries: Callable[[], Csr] | None = None,
) -> Properties:
    """Returns what holds on all ranks. It is not Hermitian unless M is so too."""
    properties = Properties()
    if matrix is not None:
        with system.ranks.all_or_none():
            properties = properties_of(share_of(matrix).own, entries)
        if isinstance(matrix, Distributed):
            properties = Properties.common_to(system.ranks.gather(properties))
    if properties.is_hermitian and not _products_are_hermitian(system, matrix, M):
        return properties._replace(is_hermitian=False, may_be_definite=False)
    return properties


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

"""The V-cycle, which with a single level is just a smoother."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from ... import _primitives as primitives
from ..._csr.permutation import Order
from ..._matrix import SELLMatrix
from ..._operators.algebra import Algebra, converter_of, flip
from ..._operators.interface import ONE, ZERO, Launch, LinearMap, prepare_identity
from ..._operators.products import linear_map_of
from ..._operators.workspace import Vectors, Workspace
from .._share import Share
from .preconditioner import SetUp
from .smoother import Smoother


class Level(NamedTuple):
    smoother: Smoother
    restrict: SELLMatrix | None = None
    prolong: SELLMatrix | None = None

    def flipped(self, conjugate: bool) -> Level:
        prolong, restrict = (m and flip(m, conjugate) for m in (self.restrict, self.prolong))
        return Level(self.smoother.flipped(conjugate), restrict, prolong)


class Recipe(Protocol):
    """How a cycle was made."""

    def make_again(self, share: Share, old: Cycle) -> Cycle: ...

    def describe(self, cycle: Cycle) -> str: ...


class Cycle(SetUp):
    """With no `coarse` inverse, its last level is only smoothed."""

    def __init__(self, levels: list[Level], coarse: SELLMatrix | None, recipe: Recipe) -> None:
        fine = [m for smoother, *transfers in levels for m in (smoother.A, *transfers)]
        parts = [m for m in (*fine, coarse) if m]
        self.levels, self.coarse, self.top, self._recipe = levels, coarse, parts[0], recipe
        dtype = np.result_type(*{m.dtype for m in parts})
        super().__init__(linear_map_of(self.top).backend, dtype, self.top.shape)

    def flipped(self, conjugate: bool) -> Cycle:
        levels = [level.flipped(conjugate) for level in self.levels]
        return Cycle(levels, self.coarse and flip(self.coarse, conjugate), self._recipe)

    def refreshed(self, share: Share) -> Cycle:
        return self._recipe.make_again(share, self)

    def describe(self) -> str:
        return self._recipe.describe(self)

    def prepare(self, workspace: Workspace) -> Launch:
        n, cycle = self.shape[0], self._prepare_from(0, workspace)
        identity, result = prepare_identity(workspace, n), workspace.vectors(n)
        by_rows = workspace.vectors(n) if workspace.count > 1 else None

        def launch(x: Vectors, y: Vectors, out: Vectors, alpha: complex, beta: complex) -> None:
            if by_rows:  # a user's block may have any strides
                identity(x, 0, by_rows, ONE, ZERO)
            elif alpha == 1 and not y:
                return cycle(x, out)
            cycle(by_rows or x, result)
            identity(result, y, out, alpha, beta)

        return launch

    def in_order(self, order: Order) -> LinearMap | None:
        if self.coarse is not None:  # a hierarchy's transfers are stored in the user's order
            return None
        smoother = self.levels[0].smoother
        if (A := linear_map_of(smoother.A).in_order(order)) is None:
            return None
        inverse = primitives.gather(self.backend, smoother.inverse_diagonal, order.rows)
        ordered = smoother._replace(
            A=Algebra(A, converter_of(smoother.A)), inverse_diagonal=inverse
        )
        return Cycle([Level(ordered)], None, self._recipe)

    def _prepare_from(self, depth: int, workspace: Workspace) -> Callable[[Vectors, Vectors], None]:
        """The cycle from that level down, as a function of b and x."""
        if depth == len(self.levels):
            assert self.coarse is not None
            invert = linear_map_of(self.coarse).prepare(workspace)
            return lambda b, x: invert(b, 0, x, ONE, ZERO)
        smoother, R, P = self.levels[depth]
        product, r = (
            linear_map_of(smoother.A).prepare(workspace),
            workspace.vectors(smoother.A.shape[0]),
        )
        smooth = smoother.prepare(workspace, product, r)
        if R is None or P is None:
            return lambda b, x: smooth(b, x, True)
        restrict, prolong = (linear_map_of(m).prepare(workspace) for m in (R, P))
        coarse_b, coarse_x = (workspace.vectors(R.shape[0]) for _ in range(2))
        below = self._prepare_from(depth + 1, workspace)

        def cycle(b: Vectors, x: Vectors) -> None:
            smooth(b, x, True)
            product(x, b, r, -ONE, ONE)
            restrict(r, 0, coarse_b, ONE, ZERO)
            below(coarse_b, coarse_x)
            prolong(coarse_x, x, x, ONE, ONE)
            smooth(b, x, False)

        return cycle

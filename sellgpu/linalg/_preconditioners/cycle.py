"""The V-cycle, which with a single level is just a smoother."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..._csr.permutation import Order
from ..._matrix import SELLMatrix, snapshot_of
from ..._operators.algebra import Algebra, flip
from ..._operators.interface import ONE, ZERO, Launch, LinearMap, prepare_identity
from ..._operators.products import linear_map_of
from ..._operators.workspace import Vectors, Workspace, address_of
from ..._sell.in_order import InOrder, in_users_order
from ..._sell.snapshot import Snapshot
from .jagged import NO_STEP
from .preconditioner import SetUp
from .smoother import Smoother, prepare_step, prepare_with_step

# Makes a level's right-hand side b, and returns its address. It takes the residual of the level
# above, which it restricts, or on the first level b itself. With the last four arguments of a
# `ProductWithStep`, it also takes the smoother's first step, which can then share its launch.
Enter: TypeAlias = Callable[..., int]


class Level(NamedTuple):
    """One level of a V-cycle. The last has no transfers to a coarser one."""

    A: Algebra | Snapshot
    smoother: Smoother
    restrict: Algebra | None = None
    prolong: Algebra | None = None
    block_sizes: tuple[int, int] = (1, 1)  # the unknowns of a node, here and on the next level

    def flipped(self, conjugate: bool) -> Level:
        prolong, restrict = (m and flip(m, conjugate) for m in (self.restrict, self.prolong))
        smoother = self.smoother.conjugated(self.product.backend) if conjugate else self.smoother
        A = self.A.flipped(conjugate) if isinstance(self.A, Snapshot) else flip(self.A, conjugate)
        return Level(A, smoother, restrict, prolong, self.block_sizes)

    @property
    def product(self) -> LinearMap:
        return self.A if isinstance(self.A, Snapshot) else linear_map_of(self.A)


class Cycle(SetUp):
    """One V-cycle from a zero start. With no `coarse` inverse, its last level is only smoothed.

    That inverse may be another preconditioner, which is then given only contiguous vectors.
    With an `order`, the first level's smoother and transfers are for vectors in that order.
    """

    def __init__(
        self, levels: list[Level], coarse: Algebra | SetUp | None, order: Order | None
    ) -> None:
        if levels and isinstance(finest := levels[0].A, SELLMatrix):
            # It may be the user's, whose new values would not suit the rest of the cycle.
            levels = [levels[0]._replace(A=snapshot_of(finest)), *levels[1:]]
        self.levels, self.coarse = levels, coarse
        others = [*(m for level in levels for m in (level.restrict, level.prolong)), coarse]
        parts = [*(level.product for level in levels), *(_map_of(m) for m in others if m)]
        dtype = np.result_type(*{part.dtype for part in parts})
        super().__init__(parts[0].backend, dtype, parts[0].shape)
        self.order = order

    def flipped(self, conjugate: bool) -> Cycle:
        levels = [level.flipped(conjugate) for level in self.levels]
        if isinstance(self.coarse, SetUp):
            return Cycle(levels, self.coarse.flipped(conjugate), self.order)
        return Cycle(levels, self.coarse and flip(self.coarse, conjugate), self.order)

    def prepare(self, workspace: Workspace) -> Launch:
        launch = self._prepare_in_order(workspace, is_contiguous=bool(self.order))
        return in_users_order(launch, self.order, workspace) if self.order else launch

    def in_order(self, order: Order) -> LinearMap | None:
        return InOrder(self, self._prepare_in_order) if order is self.order else None

    def _prepare_in_order(self, workspace: Workspace, is_contiguous: bool = False) -> Launch:
        step = prepare_step(workspace, n := self.shape[0])

        def enter(b: int, diagonal: Any, weight: complex, start: None, x: int | None) -> int:
            if x is not None:
                step(diagonal, b, start, x, weight, ONE)
            return b

        cycle = self._prepare_from(0, workspace, enter)
        identity, result = prepare_identity(workspace, n), workspace.vectors(n)
        by_rows = None if is_contiguous or workspace.count == 1 else workspace.vectors(n)

        def launch(x: Vectors, y: Vectors, out: Vectors, alpha: complex, beta: complex) -> None:
            if by_rows:  # a user's block may have any strides
                identity(x, None, by_rows, ONE, ZERO)
            elif alpha == 1 and not y:
                return cycle(address_of(x), address_of(out))
            cycle(address_of(by_rows or x), address_of(result))
            identity(result, y, out, alpha, beta)

        return launch

    def _prepare_from(
        self, depth: int, workspace: Workspace, enter: Enter
    ) -> Callable[[int, int], None]:
        """Returns the cycle from that level down, as a function of what `enter` takes, and of x."""
        if depth == len(self.levels):
            assert self.coarse is not None
            invert = prepare_with_step(_map_of(self.coarse), workspace)
            return lambda source, x: invert(enter(source, *NO_STEP), None, x, ONE, ZERO, *NO_STEP)
        A, smoother, R, P, _ = level = self.levels[depth]
        order = None if depth else self.order
        product = prepare_with_step(with_order(level.product, order), workspace)
        diagonal, (first, *others) = smoother.factors(workspace), map(complex, smoother.weights)
        scratch = address_of(workspace.vectors(A.shape[0]))

        def smooth(b: int, x: int, spare: int, *weights: complex) -> tuple[int, int]:
            """Each step writes x + weight D^-1 (b - A x) to the other of the two vectors."""
            for weight in weights:
                product(x, b, None, -ONE, ONE, diagonal, weight, x, spare)
                x, spare = spare, x
            return x, spare

        def only_smooth(source: int, result: int) -> None:
            x, spare = (scratch, result) if len(others) % 2 else (result, scratch)
            smooth(enter(source, diagonal, first, None, x), x, spare, *others)

        if R is None or P is None:
            return only_smooth
        restrict, prolong = (prepare_with_step(linear_map_of(m), workspace) for m in (R, P))
        coarse_b, coarse_x = (address_of(workspace.vectors(R.shape[0])) for _ in range(2))

        def restricted(r: int, *step: Any) -> int:
            restrict(r, None, coarse_b, ONE, ZERO, *step)
            return int(coarse_b)

        below = self._prepare_from(depth + 1, workspace, restricted)

        def cycle(source: int, result: int) -> None:
            # From zero, the first step is x = weight D^-1 b. Each later one swaps the two vectors,
            # and they are odd in number, so x starts in `scratch` and ends in `result`.
            b = enter(source, diagonal, first, None, scratch)
            x, r = smooth(b, scratch, result, *others)
            # x += P cycle(R (b - A x))
            product(x, b, r, -ONE, ONE, *NO_STEP)
            below(r, coarse_x)
            prolong(coarse_x, x, x, ONE, ONE, *NO_STEP)
            smooth(b, x, r, first, *others)

        return cycle


def _map_of(part: Algebra | SetUp) -> LinearMap:
    return part if isinstance(part, SetUp) else linear_map_of(part)


def with_order(A: LinearMap, order: Order | None) -> LinearMap:
    """Returns `A` for vectors in that order, also if it is stored in another, as a transpose is."""
    if order is None:
        return A
    if order is A.order and (stored := A.in_order(order)):
        return stored
    back = Order(order.places, order.rows)
    return InOrder(A, lambda workspace: in_users_order(A.prepare(workspace), back, workspace))

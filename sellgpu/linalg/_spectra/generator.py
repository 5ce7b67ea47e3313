"""The operator A of `exp(t A)`, and what is estimated of its spectrum, from products with noise.

Our own operators keep the estimates until their values change. A multiple such as `-1j * dt * H`
uses those of H, so a loop that makes a new multiple for each step analyses H only once.
"""

from __future__ import annotations

import cmath
import itertools
import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal

from ..._base.types import Array
from ..._operators import changes
from ..._operators.expression import Leaf, Scaled
from ..._operators.products import linear_map_of
from ..._operators.program import CompiledExpression
from ..._operators.weights import UNIT
from .._placement import common_type
from .._products import BoundOperator
from .._tridiagonal import lanczos_steps
from .._vector_space import VectorSpace
from .estimates import choose_exponent
from .operands import NOT_FINITE, Operands

T = TypeVar("T")

POWER_STEPS = 8  # of the power method that estimates the growth
LEAST_DEPTH = 16  # Lanczos steps
RISK = 1e-2  # about the chance that an eigenvalue lies beyond a segment's margin
LARGEST_FACTOR = 200  # the binary exponent up to which a factor is taken out of an operator


class Size(NamedTuple):
    """An operator's scale `2 ** exponent`, and two estimates for the operator divided by it."""

    exponent: int
    shift: complex  # the mean eigenvalue, or 0 if that is insignificant
    growth: float  # the factor by which `A - shift` lengthens a random vector, after some steps


class Segment(NamedTuple):
    """A piece of a line in the complex plane: `centre + direction * x`, for `abs(x) <= radius`."""

    centre: complex
    direction: complex  # of size 1
    radius: float  # of the extreme Ritz values
    margin: float  # by which eigenvalues may lie beyond those


class _Estimates(dict[Hashable, Any]):
    """What is known of one operator. Its cache asks for `nbytes`, the memory on the device."""

    nbytes = 0


class Generator:
    """The A of `exp(t A)`, as `scale` times an operator whose entries are of moderate size.

    `product`, `shift`, `growth` and the segments are those of that scaled operator.
    """

    def __init__(self, operands: Operands) -> None:
        A, factor, dtype = operands.operators["A"], 1.0 + 0j, operands.dtype
        self._estimates = _Estimates()
        if operands.is_native(A):
            A, factor = _without_factor(A)
            dtype = common_type(A, np.finfo(dtype))  # A real operator needs only real vectors.
            self._estimates = changes.cached(linear_map_of(A), (Generator, dtype), _Estimates)
        self._operands = operands.in_dtype(dtype)
        self._operands.operators = {"A": A}
        size = self._remember(Size, _estimate_size)
        self.shift, self.growth, self._exponent = size.shift, size.growth, size.exponent
        self.scale = (factor if operands.dtype.kind == "c" else factor.real) * 2.0**size.exponent
        if not math.isfinite(self.growth * abs(self.scale)):
            raise ValueError(f"{NOT_FINITE.format('A')}, or its product overflows")
        self.product = self._operands.in_dtype(operands.dtype).bind("A")
        self.product.exponent = size.exponent

    def segment(self, length: float) -> Segment | None:
        """Returns where the eigenvalues lie, if A is `a + b * H` with a Hermitian H.

        The ends are accurate to a few times `1 / length`, as a step of that length needs.
        The number of Lanczos steps depends only on `length`, so the cache changes no result.
        """
        wanted = max(2 * math.sqrt(self.growth * length) / LEAST_DEPTH, 1)
        depth = round(LEAST_DEPTH * 2 ** (math.ceil(2 * math.log2(wanted)) / 2))

        def find(A: BoundOperator, space: VectorSpace) -> Segment | None:
            A.exponent = self._exponent
            return _find_segment(A, space, self.shift, depth)

        return self._remember((Segment, depth), find)

    def _remember(self, key: Hashable, compute: Callable[[BoundOperator, VectorSpace], T]) -> T:
        operands = self._operands
        if not all(operands.ranks.gather(key in self._estimates)):
            self._estimates[key] = compute(operands.bind("A"), operands.space(operands.shape[1]))
        return self._estimates[key]


def _without_factor(A: Any) -> tuple[Any, complex]:
    """Returns H and c, if A is a lazy `c * H`, and otherwise A and 1."""
    linear_map, weight = linear_map_of(A), UNIT
    node = linear_map.root if isinstance(linear_map, CompiledExpression) else None
    while isinstance(node, Scaled):
        weight = weight.times(node.weight)
        node = node.parts[0]
    if isinstance(node, Leaf) and abs(weight.log2) <= LARGEST_FACTOR:
        return node.operator, weight.value
    return A, 1


def _estimate_size(A: BoundOperator, space: VectorSpace) -> Size:
    pair = space.panel(2)
    x, y = space.vector(pair), space.vector(pair, 1)
    space.backend.assign(x, space.random_vector())
    choose_exponent(A, x, y, space)
    # Hutchinson's estimate of the mean eigenvalue is x.H @ A @ x / x.H @ x.
    A(x, y)
    (square, product), (_, image_square) = space.inner_products(pair, pair).tolist()
    mean = product / square
    variance = (abs(image_square / square) - abs(mean) ** 2) / space.dimension
    shift = mean if abs(mean) ** 2 > 16 * variance else 0
    norms = [math.sqrt(abs(square))]
    for _ in range(POWER_STEPS):
        A(x, y, alpha := 1 / (norms[-1] or 1), x, -alpha * shift)
        norms.append(space.norm(y))
        x, y = y, x
    return Size(A.exponent, shift, math.sqrt(norms[-1] * norms[-2]))


def _find_segment(
    A: BoundOperator, space: VectorSpace, shift: complex, depth: int
) -> Segment | None:
    """Takes Lanczos steps, for as long as their matrix has the form `a + b * Hermitian`."""

    def shifted(x: Array, out: Array) -> None:
        A(x, out, 1, x, -shift)

    space.backend.assign(space.vector(panel := space.panel(3)), space.random_vector())
    steps, square, size = [], 0j, 0.0
    for step in itertools.islice(lanczos_steps(shifted, space, panel), depth):
        steps.append(step)
        size = max(size, abs(step.diagonal), step.lower)
        tolerance = 1e-6 * size + 100 * space.eps * (size + abs(shift))
        # Each upper entry is the lower one times the square of the direction.
        if len(steps) == 2:
            square = cmath.rect(1, cmath.phase(step.upper))
            if abs(square.imag) * step.lower <= tolerance:  # Hermitian or skew-Hermitian
                square = complex(math.copysign(1, square.real))
        if not abs(step.upper - square * step.lower) <= tolerance:
            return None
    if len(steps) < 2:
        return None
    diagonal, lower, _ = np.array(steps).T
    along = diagonal / (direction := cmath.sqrt(square))
    if np.ptp(along.imag) > tolerance:
        return None
    low, high = (
        eigvalsh_tridiagonal(along.real, lower.real[1:], "i", (i, i))[0]
        for i in (0, len(steps) - 1)
    )
    # Beyond this share of the width, a Chebyshev polynomial of that degree would have raised an
    # eigenvector out of the noise (Kuczynski and Wozniakowski, 1992).
    share = (math.log(math.sqrt(space.dimension) / RISK) / (2 * depth)) ** 2
    centre = shift + direction * complex((low + high) / 2, along.imag.mean())
    return Segment(centre, direction, (high - low) / 2, share * (high - low))

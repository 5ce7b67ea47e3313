"""Estimates of an operator's size and symmetry, from a few products with random vectors."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..._base.types import Array
from ..._matrix import SELLMatrix
from .._products import BoundOperator
from .._symmetry import MOST_ASYMMETRY, RandomProducts
from .._vector_space import VectorSpace
from .operands import NOT_DEFINITE, NOT_FINITE
from .row_sizes import RowSizes

POWER_STEPS = 3
SAMPLE = 256  # rows of each rank
# An asymmetry shows without scaling if the norm is within these ratios of the median row and of
# the least row.
ABOVE_MEDIAN, ABOVE_LEAST = 100, 1e4


class Estimates(NamedTuple):
    """The properties of a Hermitian operator, after it is divided by `2 ** exponent`."""

    norm: float  # a lower bound
    asymmetry: float  # about norm(A - A.H) / norm(A)
    median_row: float  # the norm of that row
    rows: RowSizes
    is_uneven: bool  # whether some rows are far larger than others


def choose_exponent(A: BoundOperator, x: Array, out: Array, target: VectorSpace) -> None:
    """Scales A by a power of four, so that it keeps the size of x, whose norm must be near 1.

    From then on no square of a norm overflows or underflows, whatever the operator's units.
    """
    A.exponent = 0
    A(x, out)
    if not math.isfinite((norm := target.sweeps.norm(out)).fraction):
        raise ValueError(f"{NOT_FINITE.format(A.name)}, or its product overflows")
    most = np.finfo(target.dtype).maxexp - 2
    A.exponent = max(-most, min(norm.exponent, most)) // 2 * 2 if norm.fraction else 0


def examine(A: BoundOperator, space: VectorSpace, tol: float, is_definite: bool) -> Estimates:
    """Chooses the exponent of A. Raises if A is not Hermitian, or not definite if it should be."""
    choose_exponent(A, space.random_vector(), space.zeros(), space)
    found, rows = RandomProducts.of(A, space), RowSizes(A, space)
    norm, sample = found.norm, np.maximum(*(sample_rows(image, space) for image in found.images))
    median, least = median_row(sample), sample.min(initial=norm, where=sample > 0)

    def equilibrated(x: Array, out: Array) -> None:
        rows.scale(x := space.backend.copy(x))
        A(x, out)
        rows.scale(out)

    if is_uneven := norm > min(ABOVE_MEDIAN * median, ABOVE_LEAST * least):
        found = RandomProducts.of(equilibrated, space)
    if found.asymmetry > max(MOST_ASYMMETRY, tol):
        raise ValueError(
            f"{A.name} must be symmetric or Hermitian, but differs from its adjoint by about "
            f"{found.asymmetry:.1g} of its norm"
        )
    if is_definite and not found.is_positive:
        raise ValueError(NOT_DEFINITE.format(A.name))
    return Estimates(norm, found.asymmetry, median, rows, is_uneven)


def may_cancel(operator: Any) -> bool:
    """Whether it may be a sum whose terms cancel, as those of a centred matrix do.

    The rounding errors of its products are then far above `eps` times its norm.
    """
    return not isinstance(operator, SELLMatrix | np.ndarray)


def product_error(A: BoundOperator, source: VectorSpace, target: VectorSpace) -> float:
    """Returns about the norm of the rounding error in a product with a random unit vector."""
    A(x := source.random_vector(), image := target.zeros())
    source.add(2, x, 1, x, x)  # The product with 3 x has other rounding errors.
    A(x, image, 1 / 3, image, -1)
    return target.norm(image)


def sample_rows(image: Array, space: VectorSpace) -> Array:
    """Estimates the norms of some rows of an operator, from its product with unit noise."""
    backend, stride = space.backend, len(image) // SAMPLE + 1
    sample = backend.to_host(backend.asarray(image[::stride]))
    return abs(np.concatenate(space.ranks.gather(sample))).astype(float) * space.dimension**0.5


def median_row(norms: Array) -> float:
    """Returns the median of the norms that are not zero."""
    return float(np.median(norms[norms > 0])) if norms.any() else math.inf


def estimate_norm(A: BoundOperator, space: VectorSpace) -> float:
    """Returns a lower bound on the 2-norm of a Hermitian operator, by the power method."""
    x, y = space.random_vector(), space.zeros()
    norm = space.norm(x)
    for _ in range(POWER_STEPS):
        A(x, y, 1 / (norm or 1))
        x, y, norm = y, x, space.norm(y)
    return norm

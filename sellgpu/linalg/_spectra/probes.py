"""What a few products with random vectors tell of an operator, before a solver starts."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..._base.types import Array
from .operands import Product, not_finite, seeds_from
from .scales import MOST_SWEEPS, Scales, inverse_root
from .space import Space

PLAINLY_NOT_HERMITIAN = 1e-4  # this share of the Frobenius norm in A - A.H is no rounding error
MOST_NOISE = 1e-7  # an asymmetry up to that of values in single precision limits the accuracy
POWER_STEPS = 3
SAMPLE = 256
# An asymmetry shows without scaling while the mean row is within these ratios of the median row
# and of the least.
ABOVE_MEDIAN, ABOVE_LEAST = 100, 1e4


class Findings(NamedTuple):
    norm: float  # of the scaled operator, from below
    noise: float  # about norm(A - A.H) / norm(A), as far as that counts as rounding
    typical: float  # see `typical_row`
    scales: Scales


def choose_unit(product: Product, x: Array, out: Array, target: Space) -> None:
    """Scales a product by a power of four, so that it keeps the size of `x`, whose norm is near 1.

    From then on no square of a norm overflows or underflows, whatever the operator's units.
    """
    product.exponent = 0
    product(x, out)
    if not math.isfinite((norm := target.sweeps.norm(out)).fraction):
        raise ValueError(f"{not_finite(product.name)}, or its product overflows")
    most = np.finfo(target.dtype).maxexp - 2
    product.exponent = max(-most, min(norm.exponent, most)) // 2 * 2 if norm.fraction else 0


def examine(
    product: Product, space: Space, tolerance: float = 0, is_definite: bool = False
) -> Findings:
    """Chooses the unit of an operator that should be Hermitian, and raises if it plainly is not."""
    panel, seeds, scales = space.panel(4), seeds_from(None), Scales(product, space)
    x, y, Ax, Ay = (space.vector(panel, i) for i in range(4))
    for noise in (x, y):
        space.fill_with_noise(noise, next(seeds))
        space.normalise(noise)
    choose_unit(product, x, Ax, space)
    product(x, Ax)
    product(y, Ay)
    products = space.inner_products(panel, panel)
    squares = products.diagonal().real
    norm = math.sqrt((squares[2:] / squares[:2]).max())
    typical = typical_row(rows := np.maximum(sample_rows(Ax, space), sample_rows(Ay, space)))
    if norm > min(ABOVE_MEDIAN * typical, ABOVE_LEAST * rows.min(initial=norm, where=rows > 0)):
        for noise, image in ((x, Ax), (y, Ay)):
            space.backend.assign(scaled := space.vector(space.panel(1)), noise)
            scales.scale(scaled)
            product(scaled, image)
            scales.scale(image)
        products = space.inner_products(panel, panel)
    projected, squares = products[:2, 2:], products.diagonal().real
    if not (size := math.sqrt(squares[2:].max() / space.dimension)):
        asymmetry = 0.0
    else:
        asymmetry = float(abs(projected - projected.conj().T).max()) / size
    check_asymmetry(product.name, asymmetry, tolerance)
    if is_definite and not projected.diagonal().real.min() > 0:
        raise ValueError(not_definite(product.name))
    return Findings(norm, min(asymmetry, MOST_NOISE), typical, scales)


def sample_rows(image: Array, space: Space) -> Array:
    """Returns rough norms of some rows of an operator, from its image of unit noise."""
    backend, stride = space.backend, len(image) // SAMPLE + 1
    sample = backend.to_host(backend.asarray(image[::stride]))
    return abs(np.concatenate(space.ranks.gather(sample))).astype(float) * space.dimension**0.5


def typical_row(norms: Array) -> float:
    """Returns the median of the norms that are not zero."""
    return float(np.median(norms[norms > 0])) if norms.any() else math.inf


def estimate_norm(product: Product, space: Space) -> float:
    """Returns the 2-norm of a Hermitian operator from below, by a few steps of the power method."""
    panel = space.panel(2)
    x, y = space.vector(panel, 0), space.vector(panel, 1)
    space.fill_with_noise(x, next(seeds_from(None)))
    norm = space.norm(x)
    for _ in range(POWER_STEPS):
        product(x, y, 1 / (norm or 1))
        x, y, norm = y, x, space.norm(y)
    return norm


def check_dense(name: str, matrix: Array | None) -> Array | None:
    """Returns a matrix on the host, unless it is plainly not Hermitian."""
    if matrix is not None and matrix.any():
        scaled = equilibrated(matrix)
        difference = np.linalg.norm(scaled - scaled.conj().T)
        check_asymmetry(name, float(difference / np.linalg.norm(scaled)))
    return matrix


def equilibrated(matrix: Array) -> Array:
    """Returns a dense matrix with its rows and columns scaled alike, to largest entries near 1."""
    for _ in range(MOST_SWEEPS):
        sizes = abs(matrix)
        factors = inverse_root(np.maximum(sizes.max(axis=0), sizes.max(axis=1)))
        matrix = factors[:, None] * matrix * factors
        if factors.max() < 2 and factors.min() > 0.5:
            break
    return matrix


def check_asymmetry(name: str, asymmetry: float, tolerance: float = 0) -> None:
    if asymmetry > max(PLAINLY_NOT_HERMITIAN, tolerance):
        raise ValueError(
            f"{name} must be symmetric or Hermitian, but differs from its adjoint by about "
            f"{asymmetry:.1g} of its norm"
        )


def not_definite(name: str) -> str:
    return f"{name} must be positive definite"

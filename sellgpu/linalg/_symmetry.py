"""Tests whether an operator is Hermitian, from its products with two random vectors.

For random unit vectors x and y of length n, `x.H @ A @ y - conj(y.H @ A @ x)` is about
`norm(A - A.H) / n` and `norm(A @ x)` is about `norm(A) / sqrt(n)`, in the Frobenius norm.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .._base.types import Array
from ._equations import Equations
from ._products import Apply
from ._vector_space import VectorSpace, seeds_from

MOST_ASYMMETRY = 1e-4  # More than this is no rounding error, even of single-precision entries.


class RandomProducts(NamedTuple):
    """The products of an operator A with two random vectors, and what they show."""

    images: list[Array]
    norm: float  # a lower bound on the 2-norm of A
    asymmetry: float  # about norm(A - A.H) / norm(A)
    is_positive: bool  # whether x.H @ A @ x is, for both vectors

    @classmethod
    def of(cls, A: Apply, space: VectorSpace) -> RandomProducts:
        panel, seeds = space.panel(4), seeds_from(None)
        x, y, *images = (space.vector(panel, i) for i in range(4))
        for vector, image in zip((x, y), images, strict=True):
            space.fill_with_noise(vector, next(seeds))
            space.normalise(vector)
            A(vector, image)
        gram = space.inner_products(panel, panel)
        forms, squares = gram[:2, 2:], gram.diagonal().real
        with np.errstate(invalid="ignore"):  # which a zero or an infinite A causes
            size = np.sqrt(squares[2:].max() / space.dimension)
            asymmetry = float(abs(forms - forms.conj().T).max() / size) if size else 0.0
            norm = math.sqrt((squares[2:] / squares[:2]).max())
        return cls(images, norm, asymmetry, forms.diagonal().real.min() > 0)


def is_hermitian(product: Apply, equations: Equations) -> bool:
    """Tests the A or the M of some equations, whose units must have been chosen."""
    ranks, dtype = equations.ranks, equations.system.dtype
    # The offset gives each rank other random numbers.
    space = VectorSpace(equations.backend, ranks, dtype, len(equations.x), ranks.rank << 40)
    # As in SciPy's minres, this allows for the errors of a preconditioner in single precision.
    tolerance = max(MOST_ASYMMETRY, space.eps ** (1 / 3))
    return not (space.dimension and RandomProducts.of(product, space).asymmetry > tolerance)

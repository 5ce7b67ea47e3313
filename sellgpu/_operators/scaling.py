"""Powers of two that keep the intermediate vectors of a lazy product within a float's range.

In `(1e-200 * A) ** 3 * 1e300 * 1e300`, the best place to apply each factor depends on the size
of `A`. So an expression with such factors measures its matrices. All sizes here are base-2
logarithms, and those of vectors are upper bounds relative to x, by the infinity norm.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeAlias, TypeVar

import numpy as np

from .._base.types import DType
from .interface import LinearMap
from .weights import Weight, largest_exponent

Vector = TypeVar("Vector", bound=Hashable)
# Each vector is a weighted sum of maps applied to earlier vectors. None is the identity, or x.
Sums: TypeAlias = Mapping[Vector, Mapping[tuple[LinearMap | None, Any], Weight]]

# A norm can overstate the growth in one product by this much, and over a long chain that adds up.
NORM_SLACK = 32


def has_extreme_factors(sums: Sums[Vector], dtype: DType) -> bool:
    """Whether there are intermediate vectors, and the factors alone take up half of the range."""
    sizes: dict[Vector | None, float] = {None: 0}
    for vector, terms in sums.items():
        found = [w.log2 + sizes[source] for (_, source), w in terms.items() if w.mantissa]
        sizes[vector] = max(found, default=0)
    return len(sums) > 1 and max(map(abs, sizes.values())) > largest_exponent(dtype) / 2


def choose_exponents(
    sums: Sums[Vector], dtype: DType, norm_of: Callable[[LinearMap], float | None]
) -> dict[Vector, int] | None:
    """Returns the power of two to divide each vector by, or None if a size is not known.

    It is 0 wherever the vector, and the products that are taken with it, are in range as they are.
    """
    norms: dict[LinearMap | None, float] = {None: 0}
    users: defaultdict[Vector | None, list[float]] = defaultdict(lambda: [0.0])
    for terms in sums.values():
        for (linear_map, source), weight in terms.items():
            if linear_map and linear_map not in norms:
                if (norm := norm_of(linear_map)) is None:
                    return None
                norms[linear_map] = math.log2(norm) if norm else -math.inf
            if not norms[linear_map] + weight.log2 < math.inf:
                return None
            if norms[linear_map] > -math.inf:
                users[source].append(norms[linear_map])

    limit = largest_exponent(dtype) * 7 / 8  # which leaves room for the size of x
    sizes: dict[Vector | None, float] = {None: 0}
    exponents: dict[Any, int] = {}
    for vector, terms in sums.items():
        parts = [(w.log2 + norms[m] + sizes[source], source) for (m, source), w in terms.items()]
        sizes[vector] = size = float(np.logaddexp2.reduce([part for part, _ in parts]))
        source = max(parts, key=lambda part: part[0])[1]
        low, high = -limit - min(users[vector]), limit - max(users[vector])
        if size == -math.inf or low <= size <= high:
            exponents[vector] = 0
        elif size > high and size - sizes[source] < NORM_SLACK:
            exponents[vector] = max(exponents.get(source, 0), 0)
        else:
            exponents[vector] = round(size - min(max(0, low), high))
    return exponents

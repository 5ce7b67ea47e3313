"""The entries of the matrix that an expression stands for."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from .._backends import Backend
from .._base.types import DType
from .._csr.arrays import Csr
from .._csr.products import TooManyEntries, count_terms, multiply
from .._csr.sums import add, infinity_norm, zero_matrix
from .._csr.values import cast
from .expression import Composed, Leaf, Node, Scaled, parts_first
from .interface import entries_of
from .weights import UNIT, Weight

# A product is sparse if its terms are at most this many times the entries of all matrices, or few.
MAX_FILL, FEW_TERMS = 8, 1 << 18
SAFE_EXPONENT = 200
MAX_CHAINS = 256  # in one sum, since products of sums multiply their number


class Chain(NamedTuple):
    """`weight` times the product of some matrices."""

    weight: Weight
    factors: tuple[Csr, ...]


class Expansion:
    """Writes the parts of an expression as sums of chains, in double precision.

    If it `keeps_sparse`, it multiplies two factors only if their product is sparse, and otherwise
    leaves them side by side in a chain. `backend` must be active.
    """

    def __init__(self, backend: Backend, dtype: DType, keeps_sparse: bool) -> None:
        self._backend, self._keeps_sparse = backend, keeps_sparse
        self.dtype = np.result_type(dtype, np.float64)
        self._products: dict[Node, list[Chain]] = {}
        self._sizes: dict[Node, int] = {}  # the entries of each matrix that has been read

    @property
    def most_terms(self) -> int:
        """The number of terms in a product that is still sparse."""
        return max(MAX_FILL * sum(self._sizes.values()), FEW_TERMS)

    def chains(self, root: Node, is_factor: bool = False) -> list[Chain]:
        """Returns the terms of `root`. At most one is a single matrix.

        Its weight is 1, unless `root` `is_factor` of a product that is still to be taken.
        """
        for node in parts_first(root, lambda node: () if node in self._products else node.parts):
            if isinstance(node, Composed) and node not in self._products:
                outer, inner = (self._sum(part, is_factor=True) for part in node.parts)
                if len(outer) * len(inner) > MAX_CHAINS:
                    raise TooManyEntries(
                        "this operator has too many dense products to be read term by term; "
                        "multiply it out with tocsr()"
                    )
                self._products[node] = [self._joined(a, b) for a in outer for b in inner]
        return self._sum(root, is_factor)

    def _sum(self, node: Node, is_factor: bool) -> list[Chain]:
        terms: Iterable[Chain] = (
            Chain(weight.times(own_weight), factors)
            for term, weight in weights_of(node).items()
            for own_weight, factors in self._products.get(term) or [self._read(term)]
        )
        exponent = self._exponent_of(terms := list(terms)) if is_factor else 0
        total, longer = None, []
        for weight, factors in terms:
            if len(factors) > 1:
                longer.append(Chain(weight, factors))
            else:
                total = add_multiple(self._backend, total, weight.shifted(-exponent), *factors)
        return longer if total is None else [Chain(UNIT.shifted(exponent), (total,)), *longer]

    def _exponent_of(self, terms: list[Chain]) -> int:
        """Returns the power of two to take out of a factor whose products might leave the range."""
        singles = [(weight, *factors) for weight, factors in terms if len(factors) == 1]
        sizes = [w.times(Weight.of(infinity_norm(self._backend, csr))) for w, csr in singles]
        exponent = max((size.exponent for size in sizes if size.mantissa), default=0)
        return exponent if abs(exponent) > SAFE_EXPONENT else 0

    def _read(self, leaf: Node) -> Chain:
        assert isinstance(leaf, Leaf)
        csr = entries_of(leaf.linear_map, self._keeps_sparse)
        self._sizes[leaf] = len(csr.indices)
        return Chain(UNIT, (csr._replace(data=self._backend.asarray(csr.data, self.dtype)),))

    def _joined(self, outer: Chain, inner: Chain) -> Chain:
        (*before, a), (b, *after) = outer.factors, inner.factors
        is_dense = self._keeps_sparse and count_terms(self._backend, a, b) > self.most_terms
        middle = (a, b) if is_dense else (multiply(self._backend, a, b),)
        return Chain(outer.weight.times(inner.weight), (*before, *middle, *after))


def evaluate(backend: Backend, root: Node, is_bounded: bool = False) -> Csr:
    """Computes in double precision, and rounds once. `backend` must be active.

    If it `is_bounded`, it raises `TooManyEntries` rather than form a product that is not sparse.
    """
    first, *rest = Expansion(backend, root.dtype, keeps_sparse=is_bounded).chains(root)
    if rest or len(first.factors) > 1:
        raise TooManyEntries(
            "a lazy product has far more entries than its factors; SELLMatrix multiplies it out"
        )
    (result,) = first.factors
    return result._replace(data=cast(backend, result.data, root.dtype, "dtype"))


def add_multiple(backend: Backend, total: Csr | None, weight: Weight, csr: Csr) -> Csr:
    """Returns `total + weight * csr`, where None is a matrix of zeros."""
    *extremes, factor = weight.split(csr.data.dtype)
    if total is None and factor == 1 and not extremes:
        return csr
    zero = zero_matrix(backend, csr.shape, csr.data.dtype)
    for extreme in extremes:
        csr = add(backend, zero, extreme, csr)
    return add(backend, total or zero, factor, csr)


def weights_of(root: Node) -> dict[Node, Weight]:
    """Writes `root` as a linear combination of matrices and products, each of which comes once."""
    nodes = list(parts_first(root, lambda node: () if isinstance(node, Composed) else node.parts))
    weights = {root: UNIT}
    for node in reversed(nodes):
        if not isinstance(node, Leaf | Composed):
            weight = weights.pop(node)
            weight = weight.times(node.weight) if isinstance(node, Scaled) else weight
            for part in node.parts:
                weights[part] = weights[part].plus(weight) if part in weights else weight
    return weights

"""The entries of the matrix that an expression stands for."""

from __future__ import annotations

import numpy as np

from .._backends import Backend
from .._csr.arrays import Csr
from .._csr.products import multiply
from .._csr.sums import add, zero_matrix
from .._csr.values import cast
from .expression import Composed, Leaf, Node, Scaled, parts_first
from .factors import UNIT, Factor


def evaluate(backend: Backend, root: Node) -> Csr:
    """Computes in double precision, and rounds once. `backend` must be active."""
    wide = np.result_type(root.dtype, np.float64)
    products: dict[Node, Csr] = {}

    def entries_of(term: Node) -> Csr:
        if not isinstance(term, Leaf):
            return products[term]
        csr = term.linear_map.entries()
        return csr._replace(data=backend.asarray(csr.data, wide))

    def combine(node: Node) -> Csr:
        total = zero = zero_matrix(backend, node.shape, wide)
        for term, weight in _weights(node).items():
            csr, (*extremes, factor) = entries_of(term), weight.in_steps(wide)
            for extreme in extremes:
                csr = add(backend, zero, extreme, csr)
            total = csr if total is zero and factor == 1 else add(backend, total, factor, csr)
        return total

    for node in parts_first(root, lambda node: node.parts):
        if isinstance(node, Composed):
            products[node] = multiply(backend, *map(combine, node.parts))
    result = combine(root)
    return result._replace(data=cast(backend, result.data, root.dtype, "dtype"))


def _weights(root: Node) -> dict[Node, Factor]:
    """Writes `root` as a linear combination of matrices and products, each of which comes once."""
    nodes = list(parts_first(root, lambda node: () if isinstance(node, Composed) else node.parts))
    weights = {root: UNIT}
    for node in reversed(nodes):
        if not isinstance(node, Leaf | Composed):
            weight = weights.pop(node)
            weight = weight.times(node.factor) if isinstance(node, Scaled) else weight
            for part in node.parts:
                weights[part] = weights[part].plus(weight) if part in weights else weight
    return weights

"""A diagonal of the matrix that an expression stands for, without forming its products."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import partial, reduce

import numpy as np

from .. import _primitives as primitives
from .._backends import Backend
from .._backends.protocol import ROW_WALKS
from .._base.types import Array
from .._csr import pattern
from .._csr.arrays import Csr
from .._csr.products import TooManyEntries, multiply
from .._csr.transposes import transpose
from .._csr.values import cast
from .entries import Expansion, add_multiple, weights_of
from .expression import Leaf, Node
from .weights import Weight

FIRST_ROWS = 16  # of a long chain, which show how many more fit in memory at once


def diagonal_of(backend: Backend, root: Node, k: int, is_bounded: bool) -> Array:
    """Returns the entries (i, i + k), in memory proportional to that of the matrices in `root`.

    So is the time, unless three or more factors in a row have dense products. Then it raises
    `TooManyEntries` if it `is_bounded`. It computes in double precision, and rounds once.
    """
    expansion = Expansion(backend, root.dtype, keeps_sparse=True)
    row, column, length = pattern.diagonal_extent(root.shape, k)

    def terms() -> Iterator[tuple[Weight, Array]]:
        for node, weight in weights_of(root).items():
            if isinstance(node, Leaf):
                yield weight, node.linear_map.diagonal(k, is_bounded)
                continue
            sides = [expansion.chains(part, is_factor=True) for part in node.parts]
            for outer, inner in itertools.product(*sides):
                factors = outer.factors + inner.factors
                if is_bounded and len(factors) > 2:
                    raise TooManyEntries("the diagonal of this lazy product would take long")
                diagonal = backend.xp.zeros(length, expansion.dtype)
                _of_product(backend, factors, row, column, diagonal, expansion.most_terms)
                yield weight.times(outer.weight).times(inner.weight), diagonal

    # As a matrix of one column, each term is scaled and added as the entries of `tocsr()` are.
    as_column = partial(
        Csr, (length, 1), primitives.arange(backend, length + 1), backend.xp.zeros(length, np.int32)
    )
    total = None
    for weight, diagonal in terms():
        total = add_multiple(
            backend, total, weight, as_column(backend.asarray(diagonal, expansion.dtype))
        )
    assert total is not None
    return cast(backend, total.data, root.dtype, "dtype")


def _of_product(
    backend: Backend, factors: Sequence[Csr], row: int, column: int, out: Array, most_entries: int
) -> None:
    """Adds the entries (row + i, column + i) of the product to `out`.

    Each is the dot product of a row of the left half and a column of the right half. If a half has
    several factors, only about `most_entries` of it are formed at a time.
    """

    def add_dots(left: Csr, right: Csr, first_column: int, out: Array) -> None:
        arguments = left, right, first_column, out
        backend.run("add_diagonal_of_product", (out.dtype,), len(out), *arguments, grain=ROW_WALKS)

    if len(factors) == 2:
        return add_dots(_rows(factors[0], row, len(out)), factors[1], column, out)
    half, times = len(factors) // 2, partial(multiply, backend)
    flipped = [transpose(backend, factor) for factor in reversed(factors[half:])]
    done, count = 0, FIRST_ROWS
    while count := min(count, len(out) - done):
        left = reduce(times, factors[1:half], _rows(factors[0], row + done, count))
        right = reduce(times, flipped[1:], _rows(flipped[0], column + done, count))
        add_dots(left, transpose(backend, right), 0, out[done:][:count])
        formed = len(right.indices) + (len(left.indices) if half > 1 else 0)
        done, count = done + count, max(1, min(2 * count, count * most_entries // (formed + 1)))


def _rows(csr: Csr, first: int, count: int) -> Csr:
    """Returns a view of some rows, whose pointers do not start at 0."""
    return csr._replace(shape=(count, csr.shape[1]), indptr=csr.indptr[first:][: count + 1])

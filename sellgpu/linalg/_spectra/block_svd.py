"""The largest singular triplets, by block Lanczos on `A.H @ A` and a Rayleigh-Ritz step with A.

Only the shorter vectors have a basis. A block sees up to `BLOCK` copies of a value, so fewer copies
than that need no second search. Squaring A loses values that are far below the largest, but the
true residuals show that. If a check fails, Golub-Kahan's method starts anew.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..._base.blas import few_threads
from ..._base.types import Array
from .._products import BoundOperator
from .._vector_space import BLOCK, Panel, VectorSpace, hermitian
from .accuracy import ROUNDING, least_accuracy
from .block_lanczos import BlockLanczos
from .restarts import SLACK

ALIKE = 10  # Values that differ by less than so many residuals may be copies.


class TallMatrix(NamedTuple):
    """A tall matrix A, which is the user's or its adjoint, and the spaces of its vectors."""

    A: BoundOperator
    adjoint: BoundOperator
    short: VectorSpace
    long: VectorSpace


def largest_triplets(
    tall: TallMatrix, settings: dict[str, Any], start: Array | None, seeds: Iterator[int], bar: Any
) -> tuple[Array, Panel, Panel] | None:
    """Returns the values in descending order, the short vectors and the long ones, or None."""
    A, adjoint, short, long = tall
    k, tol, eps = settings["k"], settings["tol"], short.eps
    images = long.panel(BLOCK).reshape(-1)[: long.length * BLOCK].reshape(-1, BLOCK)

    def gram_product(x: Array, out: Array) -> None:
        A(x, images)
        adjoint(images, out)

    lanczos = BlockLanczos(short, gram_product, k)
    restarts = settings["maxiter"] or 10 * short.dimension
    weights = lanczos.run(start, seeds, max(tol, ROUNDING / 2 * eps), restarts, bar)
    if weights is None:
        return None
    V, U = lanczos.V, long.panel(k)
    short.recombine(V[: len(weights)], weights, V[:k])
    try:
        values, residuals = _rayleigh_ritz(tall, V, U)
    except np.linalg.LinAlgError:
        return None
    rounding = eps * (ROUNDING + 4 * math.sqrt(2 * BLOCK * lanczos.steps)) + 8 * settings["noise"]
    allowed = SLACK * tol * values + np.minimum(rounding * values[0], least_accuracy(eps) * values)
    # A further copy of the last value would change nothing.
    margins = ALIKE * np.maximum(residuals, rounding * values)
    fills_block = values[: 1 - BLOCK] - values[BLOCK - 1 :] <= margins[: 1 - BLOCK]
    may_lack_copies = fills_block & (values - values[-1] > allowed)[: 1 - BLOCK]
    return (
        (values, V[:k], U) if (residuals <= allowed).all() and not may_lack_copies.any() else None
    )


def _rayleigh_ritz(tall: TallMatrix, V: Panel, U: Panel) -> tuple[Array, Array]:
    """Turns the first vectors of V into singular vectors, and fills U with their partners.

    It returns the values s and the norms of `A.H @ u - s * v`. On the other side there is only the
    rounding of a new product, since U is made from that.
    """
    A, adjoint, short, long = tall
    k = len(U)
    X, rest = V[:k], V[k : 2 * k]
    # X = Q1 R1 and A X = Q2 R2. With nearly orthogonal columns, Cholesky's method is stable.
    A(short.columns(X), long.columns(U))
    grams = short.inner_products(X, X, upper=True), long.inner_products(U, U, upper=True)
    with few_threads(k):
        R1, R2 = (np.linalg.cholesky(hermitian(gram), upper=True) for gram in grams)
        # Q2.H A Q1 = R2 inv(R1) = P S Z.H
        inverse = np.linalg.inv(R1)
        P, _, ZH = np.linalg.svd(R2 @ inverse)
        left, right = np.linalg.solve(R2, P), inverse @ ZH.conj().T
    # Rayleigh quotients are right to a few eps, and LAPACK's values only to a few dozen.
    values = np.linalg.norm(R2 @ right, axis=0) / np.linalg.norm(R1 @ right, axis=0)
    short.recombine(X, np.hstack([right, right * values]), V[: 2 * k])
    long.recombine(U, left, U)
    adjoint(long.columns(U), short.columns(rest), 1, short.columns(rest), -1)
    return values, np.sqrt(short.inner_products(rest, rest, upper=True).diagonal().real)

"""`svds`: a few singular triplets, by block Lanczos or by Golub-Kahan bidiagonalisation."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.linalg import ArpackNoConvergence

from ..._base.arrays import is_cupy
from ..._base.types import Array
from ..._interop import takes_tensors
from ..._operators.expression import Leaf, parts_first
from ..._operators.products import Operator, linear_map_of
from ..._operators.program import CompiledExpression
from .._products import BoundOperator
from .._vector_space import BLOCK, Panel, VectorSpace, seeds_from
from .accuracy import ROUNDING, CheckedPairs, ErrorBound, counted_as_rounding, least_accuracy
from .block_lanczos import basis_size
from .block_svd import TallMatrix, largest_triplets
from .decomposition import Basis, Decomposition
from .estimates import choose_exponent, may_cancel, median_row, product_error, sample_rows
from .operands import Operands
from .restarts import SLACK, room_for
from .row_sizes import equilibrate, geometric_mean
from .search import Search
from .selection import Selection
from .starts import operator_seeds

SOLVERS = ("arpack", "lobpcg", "propack")
FEW_COLUMNS = 128  # up to which the smallest values come sooner from a whole basis
# Each of these makes the block method the faster: so many values, so many entries for each element
# of a shorter vector, or one side so many times the other.
MANY_VALUES, MANY_ENTRIES, TALL = 32, 100, 3
ADVICE = "Scale those rows and columns down or remove them, or ask for fewer values"


@takes_tensors
def svds(
    A: Any,
    k: int = 6,
    ncv: int | None = None,
    tol: float = 0,
    which: str = "LM",
    v0: Any = None,
    maxiter: int | None = None,
    return_singular_vectors: bool | str = True,
    solver: str = "arpack",
    rng: Any = None,
    options: Any = None,
    *,
    random_state: Any = None,
    progress: bool = False,
) -> Any:
    """Find `k` singular values of `A` and their vectors, as SciPy's `svds` does.

    Many of the largest values come from block Lanczos on ``A.H @ A``. All others come from
    Golub-Kahan bidiagonalisation with thick restarts (Baglama and Reichel, "Augmented implicitly
    restarted Lanczos bidiagonalization methods", 2005), and so do those that squaring would make
    inaccurate. Triplets are checked as `eigsh` checks its pairs.

    Parameters
    ----------
    A : SELLMatrix, sparse matrix or operator
        Of shape ``(M, N)``. An operator needs `rmatvec`.
    k : int, default 6
        How many values; fewer than ``min(M, N)``, or with "propack" as many.
    ncv : int, optional
        The vectors in each of Golub-Kahan's two bases; by default ``max(2 * k + 1, 20)``. Giving it
        rules out the block method.
    tol : float, default 0
        As in SciPy, its square counts: the aim for a residual is ``tol**2 * s``, or as little as
        rounding allows.
    which : {"LM", "SM"}
        The largest values, or the smallest.
    v0 : array_like, optional
        The start, a NumPy or CuPy vector of length ``min(M, N)``, or with "propack" ``M``.
    maxiter : int, optional
        The most restarts; by default ``10 * min(M, N)``.
    return_singular_vectors : {True, False, "u", "vh"}
        With "u" or "vh", the other comes back as None.
    solver : {"arpack", "lobpcg", "propack"}
        It decides which of SciPy's rules hold for the arguments, but not the method.
    rng : numpy.random.Generator or seed, optional
        Gives the seed of the random vectors. By default that is fixed.
    options : dict, optional
        Not used, as in SciPy.
    random_state : optional
        SciPy's older name for `rng`.
    progress : bool, default False
        Show a progress bar.

    Returns
    -------
    u : ndarray
        The left singular vectors, as ``(M, k)``.
    s : ndarray
        The singular values, ascending. With ``return_singular_vectors=False``, only they come back.
    vh : ndarray
        The conjugates of the right singular vectors, as ``(k, N)``. All are CuPy arrays if `v0` is
        one or, with no `v0`, if `A` is CuPy's.

    Raises
    ------
    scipy.sparse.linalg.ArpackNoConvergence
        If not all triplets converge; with "propack", `numpy.linalg.LinAlgError`.
    """
    if (solver := str(solver).lower()) not in SOLVERS:
        raise ValueError(f"solver must be one of {SOLVERS}, not {solver!r}")
    if return_singular_vectors not in (True, False, "u", "vh"):
        raise ValueError("`return_singular_vectors` must be in (True, False, 'u', 'vh')")
    if rng is not None and random_state is not None:
        raise TypeError("give only one of rng and random_state")
    if v0 is not None and (v0 if is_cupy(v0) else np.asarray(v0)).dtype.kind not in "fc":
        raise ValueError("`v0` must be of floating or complex floating data type.")
    settings = partial(_settings, k, ncv, tol, which, maxiter, solver)
    operands = Operands("svds", {"A": A}, {"v0": v0}, settings)
    seeds = seeds_from(random_state if rng is None else rng)
    with (
        operands.backend.activate(),
        operands.progress_bar(progress, desc="svds", unit=" products") as bar,
    ):
        found = _solve(operands, seeds, bar)
        if found.lacks_precision and (wide := operands.in_double_precision()):
            del found
            found = _solve(operands := wide, seeds, bar)
        if found.failure and solver == "propack":
            raise np.linalg.LinAlgError(found.failure)
        order = np.argsort(found.values, kind="stable")
        s = operands.result_values(found.values[order], found.exponent)
        right, left = found.vectors[:: -1 if _is_wide(operands) else 1]

        def vectors(space: VectorSpace, panel: Panel, conjugate: bool = False) -> Array:
            rows = [space.vector(panel, i) for i in order.tolist()]
            return operands.result_vectors(rows, space, conj=conjugate)

        if found.failure:
            raise ArpackNoConvergence(found.failure, s, vectors(*right).T)
        if not return_singular_vectors:
            return s
        u = None if return_singular_vectors == "vh" else vectors(*left).T
        return u, s, None if return_singular_vectors == "u" else vectors(*right, conjugate=True)


class _Triplets(NamedTuple):
    """What either method has found. The last two fields are those of `SearchResult`."""

    values: Array  # divided by `2 ** exponent`
    exponent: int
    vectors: list[tuple[VectorSpace, Panel]]  # the shorter ones first
    failure: str | None = None
    lacks_precision: bool = False


def _solve(operands: Operands, seeds: Iterator[int], bar: Any) -> _Triplets:
    """Tries the block method where that is faster, and otherwise or after it Golub-Kahan's."""
    settings, is_wide = dict(operands.settings), _is_wide(operands)
    A, adjoint = (operands.bind("A", flip) for flip in (is_wide, not is_wide))
    short, long = map(operands.space, sorted(operands.shape))
    tall = TallMatrix(A, adjoint, short, long)
    choose_exponent(A, noise := short.random_vector(), image := long.zeros(), long)
    adjoint.exponent = A.exponent
    A(noise, image)
    seeds = operator_seeds(seeds, size := long.norm(image))
    error = 0.0  # of a product, relative to its size
    if size and may_cancel(operands.operators["A"]):
        error = max(product_error(A, short, long), product_error(adjoint, long, short)) / size
    settings["noise"] = counted_as_rounding(error, short.eps)
    start, tries_blocks = _start(operands, tall), settings.pop("tries_blocks")
    if tries_blocks and (triplets := largest_triplets(tall, settings, start, seeds, bar)):
        values, V, U = triplets
        return _Triplets(values, A.exponent, [(short, V), (long, U)])
    process = _Bidiagonalisation(tall, settings, image, seeds)
    del noise, image
    krylov = Decomposition(process.bases, seeds, perturb_product=process.perturb_product)
    search = Search(
        krylov, process.check, **settings, advice=ADVICE, bar=bar, median_row=process.median_row
    )
    found = search.run(start)
    vectors = [(basis.space, basis.vectors) for basis in process.bases]
    lacks_precision = found.lacks_precision or bool(found.failure and error > ROUNDING * short.eps)
    return _Triplets(found.values, A.exponent, vectors, found.failure, lacks_precision)


def _is_wide(operands: Operands) -> bool:
    return operands.shape[0] < operands.shape[1]


def _start(operands: Operands, tall: TallMatrix) -> Array | None:
    """Returns the short vector that `v0` gives."""
    if len(operands.arrays.get("v0", ())) in (0, tall.short.length):
        return operands.start(tall.short)
    tall.adjoint(operands.start(tall.long), start := tall.short.zeros())
    return start


def _settings(
    k: Any, ncv: Any, tol: Any, which: Any, maxiter: Any, solver: str, operands: Operands
) -> dict[str, Any]:
    """Checks the arguments. The messages start as SciPy's do, since programs match those."""
    rows, shorter = operands.shape[0], min(operands.shape)
    if shorter == 0:
        raise ValueError("`A` must not be empty.")
    if k is None or int(k) != k or not 0 < k <= shorter - (solver != "propack"):
        raise ValueError(f"`k` must be an integer satisfying `0 < k < {shorter}`, not {k!r}")
    if solver != "arpack":
        ncv = None
    elif ncv is not None and (int(ncv) != ncv or not k < ncv < shorter):
        raise ValueError(
            f"`ncv` must be an integer satisfying `{k} < ncv < {shorter}`, not {ncv!r}"
        )
    if tol < 0 or not math.isfinite(tol):
        raise ValueError("`tol` must be a non-negative floating point value.")
    if (which := str(which).upper()) not in ("LM", "SM"):
        raise ValueError(f"`which` must be in ('LM', 'SM'), not {which!r}")
    if maxiter is not None and (int(maxiter) != maxiter or maxiter <= 0):
        raise ValueError("`maxiter` must be a positive integer.")
    length = rows if solver == "propack" else shorter
    if (v0 := operands.arrays.get("v0")) is not None:
        if v0.shape != (length,):
            raise ValueError(f"`v0` must have shape ({length},), not {v0.shape}")
        operands.check_vector("v0", v0, length)
    tries_blocks = which == "LM" and ncv is None and _prefers_blocks(int(k), operands)
    if ncv is None:
        ncv = shorter if which == "SM" and shorter <= FEW_COLUMNS else max(2 * k + 1, 20)
    return {
        "k": int(k),
        "selection": Selection(which),
        "ncv": min(int(ncv), shorter),
        "tol": float(tol) ** 2,
        "maxiter": maxiter and int(maxiter),
        "tries_blocks": tries_blocks,
    }


def _prefers_blocks(k: int, operands: Operands) -> bool:
    """Whether the block method is the faster one.

    It takes more products, which are cheaper, and has a larger basis, of the shorter vectors only.
    """
    A, (short, long) = operands.operators["A"], sorted(operands.shape)
    if k < BLOCK or short < 2 * basis_size(k):
        return False
    entries = _count_entries(A)
    return (
        k >= MANY_VALUES
        or entries >= MANY_ENTRIES * short
        or (entries > 0 and long >= TALL * short)
    )


def _count_entries(A: Any) -> int:
    """Returns those of the matrices that A is made of; 0 for an operator that only has products."""
    if isinstance(A, Operator) and isinstance(lazy := linear_map_of(A), CompiledExpression):
        nodes = parts_first(lazy.root, lambda node: node.parts)
        return sum(_count_entries(node.operator) for node in nodes if isinstance(node, Leaf))
    return int(getattr(A, "nnz", getattr(A, "size", 0)))


class _Bidiagonalisation:
    """The two bases of the Golub-Kahan process, and the check of their triplets.

    The first basis has the shorter vectors. From the longer, the process would also find zeros
    that are no singular values.
    """

    def __init__(
        self, tall: TallMatrix, settings: dict[str, Any], image: Array, seeds: Iterator[int]
    ) -> None:
        """`image` is the product with noise."""
        A, adjoint, short, long = tall
        self._products, self._tol = (A, adjoint), settings["tol"]
        room = room_for(settings["k"], settings["ncv"], short.dimension)
        self._work = [space.panel(1) for space in (short, long)]
        self.bases = [
            Basis.of(short, room + 1, partial(_apply, A)),
            Basis.of(long, room, partial(_apply, adjoint)),
        ]
        self.median_row = median_row(sample_rows(image, long))
        seeks_zeros = settings["selection"].which == "SM" and long.norm(image) > 0
        perturb = partial(_add_rounding_noise, long, long.vector(self._work[1]), seeds)
        self.perturb_product = perturb if seeks_zeros else None

    def check(self, ritz_values: Array, norm: float, rounding: float) -> CheckedPairs:
        """Computes the left and right residuals of the first triplets.

        The values become Rayleigh quotients, which are free of the restarts' rounding errors.
        """
        residuals, values = np.zeros(len(ritz_values)), ritz_values.copy()
        for i, value in enumerate(ritz_values):
            for number, product in enumerate(self._products):
                source, target = self.bases[number], self.bases[1 - number]
                space, work = target.space, self._work[1 - number]
                product(source.at(i)[0], rest := space.vector(work))
                space.add(1, rest, -value, target.at(i)[0], rest)
                residuals[i] = math.hypot(residuals[i], space.norm(rest))
                values[i] += space.inner_products(target.vectors[i : i + 1], work).item().real / 2
        values, eps = values.clip(0), self.bases[0].space.eps
        tolerated = self._tol * ritz_values
        enough = np.maximum(SLACK * tolerated, least_accuracy(eps) * values)
        is_resolved = residuals < enough
        for i in np.flatnonzero(~is_resolved).tolist():
            bound = self._error_bound(i, residuals[i])
            is_resolved[i] = bound.resolves(values[i], enough[i], rounding, eps)
        scales = np.full(len(residuals), norm)
        return CheckedPairs(values, residuals, tolerated, scales, residuals, is_resolved)

    @cached_property
    def _diagonals(self) -> list[Array]:
        """The sizes of the rows and of the columns. An empty one counts as a typical one."""
        spaces = [basis.space for basis in self.bases]
        return [
            np.where(d > 0, d, geometric_mean(d, np.ones(len(d)), space))
            for d, space in zip(equilibrate(self._products, spaces), spaces, strict=True)
        ]

    def _error_bound(self, index: int, residual: float) -> ErrorBound:
        mean = typical = 1.0
        for basis, diagonal in zip(self.bases, self._diagonals, strict=True):
            weights = abs(basis.space.backend.to_host(basis.at(index)[0])).astype(float) ** 2
            mean *= math.sqrt(weights @ diagonal)
            typical *= math.sqrt(geometric_mean(diagonal, weights, basis.space))
        return ErrorBound(residual, mean, typical)


def _apply(product: BoundOperator, x: Array, image: Array, out: Array) -> None:
    product(x, out)


def _add_rounding_noise(space: VectorSpace, noise: Array, seeds: Iterator[int], x: Array) -> None:
    """Adds noise of the size of a rounding error.

    The left vector of a singular value of 0 is outside of the range of A, so only errors can bring
    it into the basis. The product with an empty row makes none.
    """
    space.fill_with_noise(noise, next(seeds))
    space.add(1, x, space.eps / math.sqrt(space.dimension) / 4, noise, x)

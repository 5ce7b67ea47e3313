"""`eigsh`: a few eigenpairs of a Hermitian matrix or pencil."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.linalg import ArpackNoConvergence

from ..._base.checks import bad_value, check_real, listed
from ..._interop import takes_tensors
from .._sweeps import shifted
from .._vector_space import seeds_from
from .arguments import allow_all_pairs, check_arguments
from .decomposition import Basis, Decomposition
from .dense import solve_densely
from .inverse import SolveError
from .operands import Operands
from .pencil import Pencil
from .restarts import room_for
from .search import Search, SearchResult
from .selection import Selection
from .starts import operator_seeds
from .transformation import ADVICE, SpectralTransformation, shift_step

WHICH = ("LM", "SM", "LA", "SA", "BE")
MODES = ("normal", "buckling", "cayley")


@takes_tensors
def eigsh(
    A: Any,
    k: int = 6,
    M: Any = None,
    sigma: float | None = None,
    which: str = "LM",
    v0: Any = None,
    ncv: int | None = None,
    maxiter: int | None = None,
    tol: float = 0,
    return_eigenvectors: bool = True,
    Minv: Any = None,
    OPinv: Any = None,
    mode: str = "normal",
    rng: Any = None,
    *,
    progress: bool = False,
) -> Any:
    """Find `k` solutions of ``A x = w M x`` for Hermitian matrices, as SciPy's `eigsh` does.

    This is the Lanczos method with thick restarts (Wu and Simon, "Thick-restart Lanczos method for
    large symmetric eigenvalue problems", 2000). Each pair is checked by its true residual, and a
    second run from a random start looks for further copies of repeated eigenvalues.

    Parameters
    ----------
    A : SELLMatrix, sparse matrix, operator or DistributedMatrix
        Real symmetric or complex Hermitian.
    k : int, default 6
        How many eigenvalues; fewer than ``N``.
    M : SELLMatrix, sparse matrix, operator or DistributedMatrix, optional
        The mass matrix: Hermitian and positive definite or, with `sigma`, semidefinite.
    sigma : float, optional
        Find eigenvalues near it, or on it. `which` then refers to ``1 / (w - sigma)``.
    which : {"LM", "SM", "LA", "SA", "BE"}
        The largest or the smallest, in magnitude or algebraically; or half from both ends.
    v0 : array_like, optional
        The start, a NumPy or CuPy vector; by default random. It gets a little noise, so that it
        hides no eigenvector.
    ncv : int, optional
        The vectors in the basis; by default ``max(2 * k + 1, 20)``, and at most ``N``.
    maxiter : int, optional
        The most restarts; by default ``10 * N``.
    tol : float, default 0
        The aim is ``norm(A @ x - w * x) <= tol * abs(w)``, or as little as rounding allows.
    return_eigenvectors : bool, default True
        Whether to return `v` too.
    Minv, OPinv : operator, optional
        The inverse of `M`, if there is no `sigma`; that of ``A - sigma * M``, if there is one. By
        default a matrix is solved with by iterations or by LU factors, whichever suits it, and any
        other operator by `minres`.
    mode : {"normal", "buckling", "cayley"}
        With "buckling", `which` refers to ``w / (w - sigma)``, and `A` must be positive definite in
        place of `M`. With "cayley", it refers to ``(w + sigma) / (w - sigma)``.
    rng : numpy.random.Generator or seed, optional
        Gives the seed of the random vectors. By default that is fixed.
    progress : bool, default False
        Show a progress bar.

    Returns
    -------
    w : ndarray
        The eigenvalues, in SciPy's order: ascending, if `A` is real and `v` is returned.
    v : ndarray
        The eigenvectors as columns, orthonormal in the inner product of `M`. Both are CuPy arrays
        if `v0` is one or, with no `v0`, if `A` is CuPy's.

    Raises
    ------
    scipy.sparse.linalg.ArpackNoConvergence
        If not all pairs converge, or a value is lost in the rounding of far larger rows. It holds
        the pairs that have converged.
    ValueError
        If a matrix is plainly not Hermitian or not finite, `v0` is zero, or `OPinv` inverts
        another matrix.
    """

    def settings(operands: Operands) -> dict[str, Any]:
        _check_method(which, sigma, mode)
        return check_arguments(operands, k, sigma, ncv, maxiter, tol) | {
            "which": which,
            "sigma": None if sigma is None else _check_shift(sigma),
            "mode": mode,
        }

    operators = {"A": A, "M": M, "Minv": Minv, "OPinv": OPinv}
    operands = Operands("eigsh", operators, {"v0": v0}, settings)
    with operands.backend.activate():
        if k >= operands.whole_shape[0]:
            return _all_pairs(operands, A, return_eigenvectors)
        with operands.progress_bar(progress, desc="eigsh", unit=" products") as bar:
            return _some_pairs(operands, rng, return_eigenvectors, bar)


def _check_method(which: Any, sigma: Any, mode: Any) -> None:
    if not isinstance(which, str) or which not in WHICH:
        raise bad_value("which", which, listed(WHICH))
    if not isinstance(mode, str) or mode not in MODES:
        raise bad_value("mode", mode, listed(MODES))
    if mode != "normal" and sigma is not None and sigma == 0:
        raise ValueError(f"sigma must not be 0 in mode {mode!r}, where all eigenvalues would be 1")


def _check_shift(sigma: Any) -> float:
    if not math.isfinite(shift := check_real("sigma", sigma)):
        raise bad_value("sigma", sigma, "finite")
    return shift


def _all_pairs(operands: Operands, A: Any, with_vectors: bool) -> Any:
    """As in SciPy, only a dense matrix may be asked for all its eigenvalues."""
    allow_all_pairs(operands, A)
    values, vectors = map(operands.from_host, solve_densely(operands, "M"))
    return (values, vectors) if with_vectors else values


class _Solution(NamedTuple):
    """The pairs of the scaled problem, in the precision of the `operands`."""

    operands: Operands
    found: SearchResult
    pencil: Pencil
    basis: Basis
    selection: Selection


def _some_pairs(operands: Operands, rng: Any, with_vectors: bool, bar: Any) -> Any:
    with operands.ranks.all_or_none():
        seeds = seeds_from(rng)
    operands, found, pencil, basis, selection = _solve(operands, seeds, bar)

    with_vectors = with_vectors or bool(found.failure)
    # This is SciPy's order. For a complex A it has none, but follows ARPACK's Schur form.
    is_shifted, is_real = operands.settings["sigma"] is not None, operands.dtype.kind == "f"
    if selection.which == "BE" or (is_real and (with_vectors or is_shifted)):
        order = np.argsort(found.values, kind="stable")
    else:
        order = selection.ranking(found.ritz_values)[:: 1 if with_vectors else -1]
    values = operands.result_values(found.values[order], pencil.value_exponent)
    if not with_vectors:
        return values
    rows = [basis.at(i)[0] for i in order]
    vectors = operands.result_vectors(rows, pencil.space, pencil.vector_exponent).T
    if found.failure:
        raise ArpackNoConvergence(found.failure, values, vectors)
    return values, vectors


def _solve(operands: Operands, seeds: Iterator[int], bar: Any) -> _Solution:
    """Runs Lanczos on OP, and again if the precision is too low or sigma is an eigenvalue."""
    settings, is_shifted = operands.settings, operands.settings["sigma"] is not None
    inner = "A" if is_shifted and settings["mode"] == "buckling" else "M"
    pencil = Pencil(operands, "M", inner, settings["tol"])
    space, own_seeds = pencil.space, operator_seeds(seeds, pencil.norm_of_A)

    def attempt(step: float) -> _Solution:
        OP = SpectralTransformation(operands, pencil, step)
        room = room_for(settings["k"], settings["ncv"], space.dimension) + 1
        basis = Basis.of(space, room, OP.apply, pencil.inner is not None)
        search = Search(
            Decomposition([basis], own_seeds, pencil.inner, is_shifted, rows=pencil.rows_of_inner),
            partial(OP.check, basis),
            OP.selection,
            **{name: settings[name] for name in ("k", "ncv", "tol", "maxiter")},
            advice=ADVICE[is_shifted],
            bar=bar,
            noise=pencil.noise,
            median_row=OP.median_row,
        )
        if (found := search.run(operands.start(space))).failure:
            OP.inner_system.check_given_inverse()
        return _Solution(operands, found, pencil, basis, OP.selection)

    try:
        solution = attempt(0)
    except SolveError:
        if not is_shifted:
            raise
    else:
        may_widen = solution.found.lacks_precision and operands.in_double_precision()
        if not (may_widen or _has_failed_on_an_eigenvalue(solution)):
            return solution
        del solution  # first, so that its memory is free
    # In single precision, a step off an eigenvalue would be long enough to pass the next one.
    if wide := operands.in_double_precision():
        return _solve(wide, seeds, bar)
    return attempt(shift_step(pencil, settings))


def _has_failed_on_an_eigenvalue(solution: _Solution) -> bool:
    """On a repeated one, the errors of the solves can keep the other pairs from converging."""
    operands, found, pencil, *_ = solution
    sigma = operands.settings["sigma"]
    if not found.failure or sigma is None or "OPinv" in operands.operators:
        return False
    distances = abs(found.values - shifted(sigma, -pencil.value_exponent))
    return not distances.size or distances.min() < abs(shift_step(pencil, operands.settings))

"""`eigs`: a few eigenpairs of any square matrix or pencil."""

from __future__ import annotations

import cmath
import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.linalg import ArpackNoConvergence

from ..._base.arrays import is_sparse
from ..._base.checks import as_number, bad_value, listed
from ..._base.types import Array
from ..._interop import takes_tensors
from ..._matrix import SELLMatrix
from .._placement import common_type
from .._vector_space import seeds_from
from .arguments import allow_all_pairs, check_arguments
from .balancing import balanced
from .decomposition import Basis, Decomposition
from .general_dense import solve_dense_pencil
from .inverse import SolveError
from .krylov_schur import Eigenpairs, KrylovSchur
from .nonhermitian import GeneralTransformation, ShiftTooNear, split
from .operands import Operands
from .pencil import Pencil
from .restarts import room_for
from .starts import operator_seeds
from .transformation import shift_step

WHICH = ("LM", "SM", "LR", "SR", "LI", "SI")
MOST_MOVES = 3  # of the shift, each of which costs a new factorisation or preconditioner


@takes_tensors
def eigs(
    A: Any,
    k: int = 6,
    M: Any = None,
    sigma: complex | None = None,
    which: str = "LM",
    v0: Any = None,
    ncv: int | None = None,
    maxiter: int | None = None,
    tol: float = 0,
    return_eigenvectors: bool = True,
    Minv: Any = None,
    OPinv: Any = None,
    OPpart: str | None = None,
    rng: Any = None,
    *,
    progress: bool = False,
) -> Any:
    """Find `k` solutions of ``A x = w M x`` for any square matrices, as SciPy's `eigs` does.

    This is the Krylov-Schur method (Stewart, "A Krylov-Schur algorithm for large eigenproblems",
    2001), whose basis is real if `A` and `M` are. Each pair is checked by its true residual, and a
    second run from a random start looks for further copies of repeated eigenvalues.

    Parameters
    ----------
    A : SELLMatrix, sparse matrix, operator or DistributedMatrix
        Square, and real or complex.
    k : int, default 6
        How many eigenvalues; fewer than ``N - 1``.
    M : SELLMatrix, sparse matrix, operator or DistributedMatrix, optional
        The mass matrix. It need not be Hermitian, and with `sigma` it may be singular.
    sigma : float or complex, optional
        Find eigenvalues near it, or on it. `which` then refers to ``1 / (w - sigma)``.
    which : {"LM", "SM", "LR", "SR", "LI", "SI"}
        The largest or the smallest, in magnitude, real part or imaginary part. For real matrices,
        the imaginary part counts by its magnitude. With matrices and no `sigma`, "SM" finds the
        values nearest to a shift of 0.
    v0 : array_like, optional
        The start, a NumPy or CuPy vector; by default random. It gets a little noise, so that it
        hides no eigenvector. For real matrices, only its real part is used.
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
        default a `Solver` does the solves.
    OPpart : {"r", "i"}, optional
        For real matrices and a complex `sigma`, `which` refers to half the sum of
        ``1 / (w - sigma)`` and ``1 / (w - conj(sigma))`` or, with "i", to their difference over 2i.
    rng : numpy.random.Generator or seed, optional
        Gives the seed of the random vectors. By default that is fixed.
    progress : bool, default False
        Show a progress bar.

    Returns
    -------
    w : ndarray
        The `k` eigenvalues, always complex. The most wanted is first if `v` is returned, and
        otherwise last. Conjugates of real matrices are neighbours; only the least wanted value may
        lack its own.
    v : ndarray
        The eigenvectors as columns, with ``abs(x.H @ M @ x) = 1``. Both are CuPy arrays if `v0` is
        one or, with no `v0`, if `A` is CuPy's.

    Raises
    ------
    ArpackNoConvergence
        If not all pairs converge, or a value is lost in the rounding of far larger rows. It holds
        the pairs that have converged.
    ValueError
        If a matrix is not finite, `v0` is zero, or `OPinv` inverts another matrix.
    """

    def settings(operands: Operands) -> dict[str, Any]:
        if not isinstance(which, str) or which not in WHICH:
            raise bad_value("which", which, listed(WHICH))
        shift = None if sigma is None else _check_shift(sigma)
        part = _check_part(OPpart, shift, _is_real(operands))
        arguments = check_arguments(operands, k, sigma, ncv, maxiter, tol, is_hermitian=False)
        if which == "SM" and shift is None and _can_be_factorised(operands):
            # Arnoldi's method can miss interior values. For the inverse, these are the outermost.
            return arguments | {"which": "LM", "sigma": 0.0, "OPpart": part}
        return arguments | {"which": which, "sigma": shift, "OPpart": part}

    operators = {"A": A, "M": M, "Minv": Minv, "OPinv": OPinv}
    operands = Operands("eigs", operators, {"v0": v0}, settings)
    operands.result_dtype = np.result_type(operands.dtype, np.complex64)
    if _is_real(operands):  # even if the inverse is complex
        operands = operands.in_dtype(np.finfo(operands.dtype).dtype)
    with operands.backend.activate():
        if k >= operands.whole_shape[0] - 1:
            return _all_pairs(operands, A, return_eigenvectors)
        with operands.progress_bar(progress, desc="eigs", unit=" products") as bar:
            return _some_pairs(operands, rng, return_eigenvectors, bar)


def _can_be_factorised(operands: Operands) -> bool:
    return not (operands.distributed or "Minv" in operands.operators) and all(
        is_sparse(a) or isinstance(a, SELLMatrix | np.ndarray) for a in operands.operators.values()
    )


def _is_real(operands: Operands) -> bool:
    return common_type(*map(operands.operators.get, "AM")).kind == "f"


def _check_shift(sigma: Any) -> complex:
    if (number := as_number(sigma)) is None or not cmath.isfinite(shift := complex(number)):
        raise bad_value("sigma", sigma, "a finite number")
    return shift if shift.imag else shift.real


def _check_part(OPpart: Any, sigma: complex | None, is_real: bool) -> str:
    if OPpart is None:
        return "r"
    if sigma is None or not is_real:
        raise ValueError("OPpart is only for real matrices with a sigma")
    if not isinstance(OPpart, str) or OPpart.lower() not in ("r", "i"):
        raise bad_value("OPpart", OPpart, listed(("r", "i")))
    if OPpart.lower() == "i" and not sigma.imag:
        raise ValueError("OPpart cannot be 'i' if sigma is real")
    return OPpart.lower()


def _all_pairs(operands: Operands, A: Any, with_vectors: bool) -> Any:
    allow_all_pairs(operands, A, is_hermitian=False)
    values, vectors = map(operands.from_host, solve_dense_pencil(operands))
    return (values, vectors) if with_vectors else values


class _Solution(NamedTuple):
    """The pairs of the balanced and scaled problem, from the most wanted on."""

    pairs: Eigenpairs
    basis: Basis
    pencil: Pencil
    columns: Array | None  # the factors that undo the balancing of a vector


def _some_pairs(operands: Operands, rng: Any, with_vectors: bool, bar: Any) -> Any:
    with operands.ranks.all_or_none():
        seeds = seeds_from(rng)
    solution = _solve(operands, seeds, bar)
    if solution.pairs.lacks_precision and (wide := operands.in_double_precision()):
        del solution
        solution = _solve(operands := wide, seeds, bar)
    found, exponent = solution.pairs, solution.pencil.value_exponent
    values = (
        np.ldexp(found.values.view(float), exponent).view(complex).astype(operands.result_dtype)
    )
    if not (with_vectors or found.failure):
        return operands.from_host(values[::-1].copy())  # as ARPACK's mostly are
    pairs = operands.from_host(values), _eigenvectors(operands, solution)
    if found.failure:
        raise ArpackNoConvergence(found.failure, *pairs)
    return pairs


def _solve(operands: Operands, seeds: Iterator[int], bar: Any) -> _Solution:
    """Runs the Krylov-Schur method on OP, and again if its shift must move off an eigenvalue."""
    operands, columns = balanced(operands)
    pencil, settings = Pencil(operands, "M", None, is_hermitian=False), operands.settings
    space, seeds = pencil.space, operator_seeds(seeds, pencil.norm_of_A)
    is_movable = settings["sigma"] is not None and "OPinv" not in operands.operators

    def attempt(step: float, may_move_shift: bool) -> _Solution:
        OP = GeneralTransformation(operands, pencil, step)
        room = room_for(settings["k"] + 1, settings["ncv"], space.dimension) + 1
        basis = Basis.of(space, room, OP.apply)
        method = KrylovSchur(
            Decomposition([basis], seeds, inverts=OP.inverts, is_hermitian=False),
            partial(OP.check, basis),
            OP.selection,
            check_shift=OP.check_shift if may_move_shift else None,
            **{name: settings[name] for name in ("k", "ncv", "tol", "maxiter")},
            advice=OP.advice,
            bar=bar,
            noise=pencil.noise,
            median_row=OP.median_row,
        )
        if (start := operands.start(space)) is not None and columns is not None:
            space.multiply(space.backend.asarray((1 / columns).astype(space.dtype)), start, start)
        if (found := method.run(start)).failure:
            OP.inner_system.check_given_inverse()
        return _Solution(_most_wanted(found, OP, settings["k"]), basis, pencil, columns)

    step = 0.0
    for _ in range(MOST_MOVES if is_movable else 0):
        try:
            return attempt(step, may_move_shift=True)
        except ShiftTooNear as error:
            step += error.args[0]
        except SolveError:
            if step:
                raise
            step = shift_step(pencil, settings)
    return attempt(step, may_move_shift=False)


def _most_wanted(found: Eigenpairs, OP: GeneralTransformation, k: int) -> Eigenpairs:
    """Returns k pairs in order. Of two conjugates, the one on the side of sigma comes first."""
    if OP.selection.is_real:
        signs = np.sign(found.values.imag) * np.sign(found.ritz_values.imag)
        for array in (found.values, found.weights):
            np.conjugate(array, out=array, where=signs * (OP.sigma.imag or 1) < 0)
    return found.at(OP.selection.ranking(found.ritz_values)[:k])


def _eigenvectors(operands: Operands, solution: _Solution) -> Array:
    """Combines the vectors, undoes their balancing and normalises them."""
    weights, (space, vectors, *_) = solution.pairs.weights, solution.basis
    backend, dtype, columns = space.backend, operands.result_dtype, solution.columns
    M = operands.bind("M") if "M" in operands.operators else None
    factors = None if columns is None else backend.asarray(columns.astype(space.dtype))
    rows, work = (
        backend.xp.zeros((weights.shape[1], space.length), dtype),
        space.panel(4 if M else 2),
    )
    for row, column in zip(rows, weights.T, strict=True):
        parts = split(column, space.dtype)
        x = [space.vector(work, i) for i in range(parts.shape[1])]
        space.recombine(vectors[: len(parts)], parts, work[: len(x)])
        for part in x if factors is not None else ():
            space.multiply(factors, part, part)
        square = sum(space.norm(part) ** 2 for part in x)
        if M:
            for i, part in enumerate(x):
                M(part, space.vector(work, 2 + i))
            units = np.array([1, 1j])[: len(x)]
            forms = space.inner_products(work[: len(x)], work[2 : 2 + len(x)])
            square = abs(units.conj() @ forms @ units) or square
        for part, out in zip(
            x, (row,) if space.dtype.kind == "c" else (row.real, row.imag), strict=False
        ):
            space.sweeps.step("Scale", len(part), 1 / math.sqrt(square))(part, part)
            backend.assign(out, part)
    return operands.moved(rows, operands.device).T

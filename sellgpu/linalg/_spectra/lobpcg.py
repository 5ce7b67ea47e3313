"""`lobpcg`: a block of extreme eigenpairs, with a preconditioner."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from itertools import compress
from typing import Any

import numpy as np
import scipy.linalg

from ..._base.checks import check_count, check_real
from ..._base.types import Array
from ..._interop import takes_tensors
from .block_iteration import BlockIteration
from .operands import Operands
from .probes import check_dense, examine, not_definite

DENSE_BELOW = 5  # unknowns for each vector, as in SciPy


@takes_tensors
def lobpcg(
    A: Any,
    X: Any,
    B: Any = None,
    M: Any = None,
    Y: Any = None,
    tol: float | None = None,
    maxiter: int | None = None,
    largest: bool = True,
    verbosityLevel: int = 0,
    retLambdaHistory: bool = False,
    retResidualNormsHistory: bool = False,
    restartControl: int = 20,
    *,
    progress: bool = False,
) -> tuple[Any, ...]:
    """Find extreme solutions of ``A x = w B x`` for Hermitian matrices, as SciPy's `lobpcg` does.

    Each iteration takes the best vectors in the span of the current ones, their preconditioned
    residuals and their last steps (Knyazev, "Toward the optimal preconditioned eigensolver", 2001).
    That basis is kept orthonormal (Duersch, Shao, Yang and Gu, "A robust and efficient
    implementation of LOBPCG", 2018). A pair that has converged costs no more products.

    Parameters
    ----------
    A : SELLMatrix, sparse matrix, operator or callable
        Real symmetric or complex Hermitian. A callable takes a block of vectors.
    X : array_like
        The first guess: a NumPy or CuPy array of shape ``(N, k)``. It is not changed.
    B : SELLMatrix, sparse matrix, operator or callable, optional
        The mass matrix: Hermitian and positive definite.
    M : SELLMatrix, sparse matrix, operator or callable, optional
        A preconditioner: for the smallest eigenvalues, an approximate inverse of `A`.
    Y : array_like, optional
        Constraints: the eigenvectors are orthogonal to its columns, in the inner product of `B`.
    tol : float, optional
        The aim for ``norm(A @ x - w * B @ x)``, without its part along ``B @ Y``; by default
        ``N * sqrt(eps)``.
    maxiter : int, default 20
        As in SciPy, it makes at most ``maxiter + 1`` iterations.
    largest : bool, default True
        Find the largest eigenvalues, or else the smallest.
    verbosityLevel : int, default 0
        If not 0, print a line for each iteration.
    retLambdaHistory, retResidualNormsHistory : bool, default False
        Also return the eigenvalues, or the residuals' norms, of all iterations.
    restartControl : int, default 20
        Begin again from `X` if the residuals grow by ``2 ** restartControl``.
    progress : bool, default False
        Show a progress bar.

    Returns
    -------
    w : ndarray
        The eigenvalues, the most extreme first, as the same kind of array as `X`.
    v : ndarray
        The eigenvectors as columns, orthonormal in the inner product of `B`.
    lambda_history, residual_norms_history : list of numpy.ndarray
        If asked for: at the start, after each iteration, and from the final check.

    Warns
    -----
    UserWarning
        If a true residual is above `tol` at the end, or if it leaves a small problem to LAPACK.
    """

    def settings(operands: Operands) -> dict[str, Any]:
        if "X" not in operands.arrays:
            raise ValueError("X must be given: its columns are the first guess")
        operands.check_square()
        for name, block in operands.arrays.items():
            if (
                block.ndim != 2
                or len(block) != operands.shape[0]
                or (name == "X" and not block.size)
            ):
                shape = f"({operands.shape[0]}, k)"
                raise ValueError(f"{name} must have shape {shape}, not {block.shape}")
            operands.widen_to(name)
        (n, _), given = operands.shape, operands.arrays["X"].dtype
        aim = 0 if tol is None else check_real("tol", tol)
        eps = np.finfo(given if given.kind in "fc" else np.float32).eps
        return {
            "tol": aim if aim > 0 else n * math.sqrt(eps),
            "maxiter": 20 if maxiter is None else check_count("maxiter", maxiter, 0),
            "growth": 2.0 ** min(check_real("restartControl", restartControl), 1000),
        }

    order = next(iter(np.shape(X)), 0)
    operators = {name: _as_operator(a, order) for name, a in {"A": A, "B": B, "M": M}.items()}
    operands = Operands("lobpcg", operators, {"X": X, "Y": Y}, settings)
    (n, k), constraints = operands.arrays["X"].shape, np.shape(Y)[1] if Y is not None else 0
    with operands.backend.activate():
        if n < DENSE_BELOW * k and not constraints:
            return _solve_densely(operands, min(k, n), largest)
        limit = operands.settings["maxiter"] + 1
        with operands.progress(progress, total=limit) as bar:
            run = _Run(operands, k, constraints, largest)
            run.iterate(_printing if verbosityLevel else _updating(bar))
        asked = compress((run.values, run.residuals), (retLambdaHistory, retResidualNormsHistory))
        return *run.result(), *([*map(np.squeeze, history)] for history in asked)


class _Function:
    """A function of blocks, as an operator."""

    def __init__(self, function: Callable[[Array], Array], order: int) -> None:
        self.matmat, self.shape = function, (order, order)

    def matvec(self, x: Array) -> Array:
        return self.matmat(x[:, None])


def _as_operator(a: Any, order: int) -> Any:
    return _Function(a, order) if callable(a) and not hasattr(a, "shape") else a


def _solve_densely(operands: Operands, k: int, largest: bool) -> tuple[Array, Array]:
    n = operands.shape[0]
    message = f"The problem size {n} is too small for a block of {k}, so lobpcg uses a dense solver"
    warnings.warn(f"{message}, and returns no history", UserWarning, stacklevel=4)
    A, B = (check_dense(name, operands.dense(name)) for name in "AB")
    try:
        values, vectors = scipy.linalg.eigh(
            A, B, subset_by_index=(n - k, n - 1) if largest else (0, k - 1)
        )
    except np.linalg.LinAlgError as error:
        raise ValueError(not_definite("B")) from error
    step = -1 if largest else 1
    return operands.from_host(values[::step].copy()), operands.from_host(vectors[:, ::step].copy())


class _Run:
    """The loop, with the history of `values` and `residuals` in the user's units."""

    def __init__(self, operands: Operands, k: int, constraints: int, largest: bool) -> None:
        self._operands, self._space = operands, operands.space(operands.shape[0])
        A = operands.product("A")
        B, M = (operands.product(name) if name in operands.operators else None for name in "BM")
        examine(A, self._space)
        if B:
            examine(B, self._space, is_definite=True)
        of_B = B.exponent if B else 0
        self._value_unit, self._vector_unit = A.exponent - of_B, -of_B // 2
        self._residual_unit = A.exponent + self._vector_unit
        self._iteration = BlockIteration(self._space, (A, B, M), k, constraints, largest)
        X, Y = (operands.arrays.get(name) for name in "XY")
        on_backend = operands.backend.asarray
        self._iteration.start(on_backend(X), on_backend(Y) if constraints else None)
        self.values: list[Array] = []
        self.residuals: list[Array] = []

    def _measure(self) -> Array:
        real = np.finfo(self._space.dtype).dtype
        norms = np.ldexp(self._iteration.residual_norms(), self._residual_unit)
        self.values.append(np.ldexp(self._iteration.values, self._value_unit).astype(real))
        self.residuals.append(norms.astype(real))
        return norms

    def _check(self) -> Array:
        """Measures the true residuals."""
        self._iteration.refresh()
        return self._measure()

    def iterate(self, report: Callable[[int, Array, Array], None]) -> None:
        settings, done = self._operands.settings, 0
        tol, limit = settings["tol"], settings["maxiter"] + 1
        norms, least, is_true = self._measure(), math.inf, True
        while done < limit and norms.max() > tol:
            if not self._iteration.step(np.flatnonzero(norms > tol)):
                break
            done += 1
            norms, is_true = self._measure(), False
            report(done, self.values[-1], norms)
            least = min(least, norms.mean())
            if norms.max() <= tol or norms.mean() > settings["growth"] * least:
                norms, is_true = self._check(), True
                if norms.max() > tol:  # it goes on from there
                    del self.values[-2], self.residuals[-2]
                    least = norms.mean()
        while len(self.values) < done + 2:
            norms = self._measure() if is_true else self._check()
        if norms.max() > tol:
            warnings.warn(
                f"Exited at iteration {done} with the residuals {norms}, of which "
                f"{(norms > tol).sum()} are above the tolerance {tol:.3g}",
                UserWarning,
                stacklevel=4,
            )

    def result(self) -> tuple[Array, Array]:
        vectors = self._operands.result(self._iteration.X, self._space, self._vector_unit)
        return self._operands.from_host(self.values[-1].copy()), vectors.T


def _printing(done: int, values: Array, norms: Array) -> None:
    print(f"iteration {done}: eigenvalues {values}, residual norms {norms}")


def _updating(bar: Any) -> Callable[[int, Array, Array], None]:
    def report(done: int, values: Array, norms: Array) -> None:
        if bar is not None:
            bar.set_postfix_str(f"residual {norms.max():.1e}", refresh=False)
            bar.update()

    return report

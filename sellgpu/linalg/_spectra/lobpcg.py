"""`lobpcg`: a block of extreme eigenpairs, with a preconditioner."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from itertools import compress
from typing import Any

import numpy as np

from ..._base.arrays import is_sparse
from ..._base.checks import check_count, check_real
from ..._base.types import Array
from ..._interop import takes_tensors
from ..._operators.algebra import Algebra
from .._by_name import parse_name
from .._foreign import preferring_blocks
from .._hints import Hints
from .._preconditioners.diagonal import square_share
from .._sweeps import shifted
from .._vector_space import Panel, seeds_from
from .block_iteration import BlockIteration
from .dense import solve_densely
from .operands import Operands
from .pencil import Pencil
from .starts import operator_seeds, share_of_noise
from .stopping import AbsoluteTolerance, RelativeTolerance

DENSE_BELOW = 5  # unknowns for each vector, as in SciPy
SCIPYS_MAXITER = 20
MOST_ITERATIONS = 10  # for each unknown, with neither `tol` nor `maxiter`
ROOM_TO_RECOVER = 100  # iterations; with fewer left, noise must not set a good guess back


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
    M : SELLMatrix, sparse matrix, operator, callable or str, optional
        A preconditioner: for the smallest eigenvalues, an approximate inverse of `A`. A str is the
        name of one to make, as for `krylov`.
    Y : array_like, optional
        Constraints: the eigenvectors are orthogonal to its columns, in the inner product of `B`.
    tol : float, optional
        The aim for ``norm(A @ x - w * B @ x)``, without its part along ``B @ Y``. By default the
        aim is relative: each eigenvalue to ``sqrt(eps)`` of itself, or as near as rounding allows.
    maxiter : int, optional
        As in SciPy, it makes at most ``maxiter + 1`` iterations. The default is 20 if there is a
        `tol`. With neither, it goes on until it converges or stagnates, for at most
        ``10 * (N + 100)`` iterations.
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

    Raises
    ------
    numpy.linalg.LinAlgError
        If it does not converge, with neither `tol` nor `maxiter`.

    Warns
    -----
    UserWarning
        If a given `tol` or `maxiter` leaves a pair unconverged, or if it leaves a small problem to
        LAPACK.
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
        aim = 0 if tol is None else max(check_real("tol", tol), 0)
        most = check_count("maxiter", SCIPYS_MAXITER if maxiter is None and aim else maxiter, 0)
        return {
            "tol": aim,
            "limit": None if most is None else most + 1,
            "growth": 2.0 ** min(check_real("restartControl", restartControl), 1000),
        }

    if isinstance(M, str):
        builder, options = parse_name(M)
        (hints := Hints("cg")).check(M)
        A = square_share(A).own if is_sparse(A) else A
        if not isinstance(A, Algebra):
            raise TypeError(f"M={M!r} needs a sparse A, whose entries it is made of")
        M = builder.made_of(A, hints, **options)
    order = next(iter(np.shape(X)), 0)
    operators = {name: _as_operator(a, order) for name, a in {"A": A, "B": B, "M": M}.items()}
    operands = Operands("lobpcg", operators, {"X": X, "Y": Y}, settings)
    (n, k), constraints = operands.arrays["X"].shape, np.shape(Y)[1] if Y is not None else 0
    with operands.backend.activate():
        if n < DENSE_BELOW * k and not constraints:
            return _solve_densely(operands, min(k, n), largest)
        with operands.progress_bar(
            progress, desc="lobpcg", total=operands.settings["limit"]
        ) as bar:
            run = _Lobpcg(operands, k, constraints, largest)
            run.iterate(bar, bool(verbosityLevel))
        asked = compress((run.values, run.residuals), (retLambdaHistory, retResidualNormsHistory))
        return *run.result(), *([*map(np.squeeze, history)] for history in asked)


class _Function:
    """A function of blocks, as an operator."""

    def __init__(self, function: Callable[[Array], Array], order: int) -> None:
        self.matmat, self.shape = function, (order, order)

    def matvec(self, x: Array) -> Array:
        return self.matmat(x[:, None])


def _as_operator(a: Any, order: int) -> Any:
    """SciPy's `lobpcg` multiplies only blocks, so a user's function may take nothing else."""
    return _Function(a, order) if callable(a) and not hasattr(a, "shape") else preferring_blocks(a)


def _solve_densely(operands: Operands, k: int, largest: bool) -> tuple[Array, Array]:
    n = operands.shape[0]
    message = f"The problem size {n} is too small for a block of {k}, so lobpcg uses a dense solver"
    warnings.warn(f"{message}, and returns no history", UserWarning, stacklevel=4)
    values, vectors = solve_densely(operands, "B", (n - k, n - 1) if largest else (0, k - 1))
    step = -1 if largest else 1
    return operands.from_host(values[::step].copy()), operands.from_host(vectors[:, ::step].copy())


class _Lobpcg:
    """LOBPCG's outer loop, with the history of `values` and `residuals` in the user's units."""

    def __init__(self, operands: Operands, k: int, constraints: int, largest: bool) -> None:
        pencil = Pencil(operands, "B", "B")
        # Beside so large a row, the squares of the others' residuals would underflow.
        is_extreme = pencil.largest_value * pencil.space.eps**2 > pencil.typical_value
        if is_extreme and (wide := operands.in_double_precision()):
            pencil = Pencil(operands := wide, "B", "B")
        self._operands, self._pencil, self._space = operands, pencil, pencil.space
        self._residual_exponent = pencil.A.exponent + pencil.vector_exponent
        M = operands.bind("M") if "M" in operands.operators else None
        self._iteration = BlockIteration(pencil, M, k, constraints, largest)
        X, Y = (operands.arrays.get(name) for name in "XY")
        on_backend = operands.backend.asarray
        self._iteration.start(on_backend(X), on_backend(Y) if constraints else None)
        self._rule: AbsoluteTolerance | RelativeTolerance
        if tol := operands.settings["tol"]:
            self._rule = AbsoluteTolerance(shifted(tol, -self._residual_exponent), k)
        else:
            self._rule = RelativeTolerance(self._iteration, pencil)
        self._guess: tuple[Panel, Array, Array] | None = None  # with its values and their errors
        self.values: list[Array] = []
        self.residuals: list[Array] = []

    def _record_residuals(self, replaces: bool = False) -> Array:
        """Returns the scaled residual norms, and enters them in the history."""
        real, norms = np.finfo(self._operands.result_dtype).dtype, self._iteration.residual_norms()
        if replaces:
            del self.values[-1], self.residuals[-1]
        values = np.ldexp(self._iteration.values, self._pencil.value_exponent)
        self.values.append(values.astype(real))
        self.residuals.append(np.ldexp(norms, self._residual_exponent).astype(real))
        return norms

    def iterate(self, bar: Any, is_verbose: bool) -> None:
        """Takes steps until the true residuals pass, or a limit is reached."""
        settings, iteration, rule = self._operands.settings, self._iteration, self._rule
        limit, done = settings["limit"] or MOST_ITERATIONS * (self._space.dimension + 100), 0
        norms, least, is_recomputed, is_perturbed = self._record_residuals(), math.inf, True, False
        while True:
            if not is_perturbed and (share := self._noise_due(norms, limit - done)):
                self._perturb(share, norms)
                norms, least = self._record_residuals(replaces=True), math.inf
                is_recomputed = is_perturbed = True
            is_stalling = rule.is_stalling(done, norms)
            has_grown = norms.mean() > settings["growth"] * least
            is_last = done == limit or rule.has_stagnated(done)
            active = norms > rule.aims()
            if is_stalling or has_grown or is_last or not active.any():
                if not is_recomputed:
                    iteration.refresh()
                    norms, is_recomputed = self._record_residuals(replaces=True), True
                least, active = norms.mean(), ~rule.accepts(norms, is_stalling, is_last)
                if is_last or not active.any():
                    break
            if not iteration.step(np.flatnonzero(active)):
                limit = done  # There is no new direction.
                norms = self._record_residuals(replaces=True)
                continue
            done += 1
            norms, is_recomputed = self._record_residuals(), False
            values, residuals = self.values[-1], self.residuals[-1]
            if is_verbose:
                print(f"iteration {done}: eigenvalues {values}, residual norms {residuals}")
            elif bar is not None:
                bar.set_postfix_str(f"residual {residuals.max():.1e}", refresh=False)
                bar.update()
            least = min(least, norms.mean())
        if self._restores_guess():
            active = ~rule.accepts(
                self._record_residuals(replaces=True), is_stalling=True, is_last=True
            )
        self._record_residuals()
        if active.any():
            self._report_failure(done, int(active.sum()))

    def _perturb(self, share: float, norms: Array) -> None:
        iteration, aims = self._iteration, self._rule.aims()
        if (norms <= aims).all():
            self._guess = iteration.save(), iteration.values, aims * iteration.error_factors
        iteration.perturb(share, operator_seeds(seeds_from(None), self._pencil.norm_of_A))

    def _restores_guess(self) -> bool:
        """Restores an X that had converged before the noise, unless the noise led to better."""
        if self._guess is None:
            return False
        (saved, values, errors), iteration = self._guess, self._iteration
        if ((iteration.values - values) * (1 if iteration.largest else -1) > errors).any():
            return False
        iteration.restore(saved)
        return True

    def _noise_due(self, norms: Array, iterations_left: float) -> float:
        """Returns the share of noise that X should get now, or 0.

        A symmetry can keep X, and all that comes of it, orthogonal to a wanted eigenvector. Noise
        costs few iterations if it is added when the residuals have fallen to its own size.
        """
        sizes = self._iteration.error_factors / self._pencil.typical_value
        level, aims = float((norms * sizes).max()), self._rule.aims()
        share = share_of_noise(float((aims * sizes).min()), self._space)
        if level > share and (norms > aims).any():
            return 0
        if iterations_left >= ROOM_TO_RECOVER:
            return share
        return level / 100 if iterations_left and (norms > aims).any() else 0

    def _report_failure(self, done: int, count: int) -> None:
        tol, limit = (self._operands.settings[name] for name in ("tol", "limit"))
        state = f"at iteration {done} with the residuals {self.residuals[-1]}, of which {count} are"
        if limit is None:
            raise np.linalg.LinAlgError(
                f"lobpcg has given up {state} too large for their eigenvalues. Pass a better "
                "preconditioner as M, or use eigsh with a sigma"
            )
        aim = f"above the tolerance {tol:.3g}" if tol else "too large for their eigenvalues"
        warnings.warn(f"Exited {state} {aim}", UserWarning, stacklevel=5)

    def result(self) -> tuple[Array, Array]:
        operands, exponent = self._operands, self._pencil.vector_exponent
        vectors = operands.result_vectors(self._iteration.X, self._space, exponent)
        return operands.result_values(self.values[-1]), vectors.T

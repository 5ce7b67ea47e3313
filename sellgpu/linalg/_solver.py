"""`Solver`, and SciPy's `spsolve` and `factorized` on top of it."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
import scipy.sparse

from .._backends import Backend, backend_for
from .._base.arrays import device_of, is_sparse
from .._base.checks import bad_value, listed
from .._base.types import Array
from .._interop import takes_tensors
from .._matrix import converted
from .._operators.algebra import Algebra, converter_of
from .._operators.interface import ONE, ZERO, Launch, LinearMap, prepare_identity
from .._operators.orientations import Orientation
from .._operators.products import Operator, linear_map_of
from .._operators.ranks import Collective
from .._operators.workspace import Vectors, Workspace
from ._context import SolverContext
from ._foreign import gpu_of
from ._options import Options
from ._placement import as_operator, common_type
from ._result import KrylovResult, solution_of
from ._share import Distributed, share_of

DIRECT_RTOL = 1e-10  # the default of the calls that replace a direct solver
MANY_SOLVES = 100  # which `factorized` expects
DENSE_COLUMNS = 64  # of a sparse b
ORDERINGS = ("NATURAL", "MMD_ATA", "MMD_AT_PLUS_A", "COLAMD")


class Solver(Algebra):
    """`krylov` for one matrix, prepared once for any number of right-hand sides.

    It keeps the choice of method, the preconditioner, the work vectors and the CUDA graph. After
    `A.set_values`, it keeps a preconditioner of its own making while that serves, refreshes it when
    the iterations rise, and sets it up anew if that is not enough.

    It is also the operator ``inv(A)``, so it can be an inner solve or the `OPinv` of `eigsh`. A
    product ``solver @ b`` starts from 0, and raises if it fails. ``solver.T`` and ``solver.H``
    solve with the transpose and the adjoint, and share the preconditioner.

    Parameters
    ----------
    A : SELLMatrix, DistributedMatrix, sparse matrix or operator
        A sparse matrix is converted now, so later changes to it are not seen.
    **options
        The keyword arguments of `krylov`. `method` and `M` are "auto" by default. With that `M` and
        no tolerance, it treats an ill-conditioned matrix as `spsolve` does.

    Examples
    --------
    >>> import numpy as np, scipy.sparse, sellgpu
    >>> solver = sellgpu.linalg.Solver(scipy.sparse.diags_array([1.0, 2, 4]), rtol=1e-8)
    >>> solver(np.ones(3))
    array([1.  , 0.5 , 0.25])
    >>> solver.solve(np.arange(3)).outcome
    'converged'
    """

    __module__ = "sellgpu.linalg"

    @takes_tensors
    def __init__(self, A: Any, **options: Any) -> None:
        M = options.get("M", "auto")
        has_defaults = isinstance(M, str) and M == "auto" and not options.keys() & {"rtol", "atol"}
        self._attach(_context(A, options, 1, replaces_direct=has_defaults), Orientation())

    def _attach(self, context: SolverContext, orientation: Orientation) -> Solver:
        """Initialises it as one orientation of a context, which its transposes share."""
        self._context, self._orientation = context, orientation
        A = share_of(context.A).operator
        if isinstance(A, Algebra):
            backend, convert = linear_map_of(A).backend, converter_of(A)
        else:
            M = share_of(context.options.M).operator
            ours = [linear_map_of(M).backend] if isinstance(M, Operator) else []
            backend = backend_for(gpu_of(A), operators=ours)
            convert = converter_of(_empty_matrix(backend))
        super().__init__(_Inverse(context, orientation, backend), convert)
        return self

    @takes_tensors
    def solve(self, b: Any, x0: Any = None) -> KrylovResult:
        """Solve ``A x = b``, and report how that went.

        Parameters
        ----------
        b : array_like
            Of shape ``(n,)``, or ``(n, k)`` for k systems.
        x0 : array_like, optional
            The first guess. For a vector, the default is the combination of the last few solutions
            that leaves the least residual.

        Returns
        -------
        KrylovResult
            As `krylov` gives it.
        """
        return self._context.solve(b, x0, self._orientation, recycles=True)

    def __call__(self, b: Any, x0: Any = None) -> Array:
        """Solve ``A x = b`` as `solve` does, and return only the solution.

        Parameters
        ----------
        b, x0 : array_like
            As for `solve`.

        Returns
        -------
        ndarray
            The same kind of array as `b`, with as many dimensions.

        Raises
        ------
        numpy.linalg.LinAlgError
            If a solve fails. Its attribute `result` is the `KrylovResult`.
        """
        x = solution_of(self.solve(b, x0))
        return x[:, None] if np.ndim(b) > x.ndim else x

    def _flipped(self, conjugate: bool) -> Solver:
        orientation = Orientation(True, conjugate).relative_to(self._orientation)
        return Solver.__new__(Solver)._attach(self._context, orientation)

    def __repr__(self) -> str:
        successful = self._context.successful
        how = f"by {successful.default}" if successful else "with no solve yet"
        return f"<Solver for a {self.shape[1]}x{self.shape[0]} matrix, {how}>"

    def __reduce__(self) -> Any:
        raise TypeError("a Solver cannot be pickled; pickle its matrix")


class _Inverse(LinearMap):
    """The product that solves, from a start of 0."""

    def __init__(self, context: SolverContext, orientation: Orientation, backend: Backend) -> None:
        A = share_of(context.A).operator
        rows, columns = map(int, A.shape)
        dtype = common_type(A) if hasattr(A, "dtype") else np.dtype(float)
        super().__init__(
            backend, dtype, (rows, columns) if orientation.transposed else (columns, rows)
        )
        self._context, self._orientation = context, orientation
        self.reads = [linear_map_of(A)] if isinstance(A, Operator) else []
        if self.reads and (of_A := self.reads[0].collective):
            self.collective = Collective("a solver", of_A.ranks, (0, *of_A.identity, *orientation))

    def prepare(self, workspace: Workspace) -> Launch:
        backend, workspace.waits = self.backend, True
        copy_in, copy_out = (prepare_identity(workspace, length) for length in self.shape[::-1])

        def launch(x: Vectors, y: Vectors, out: Vectors, alpha: complex, beta: complex) -> None:
            if backend.capturing():
                raise RuntimeError("a solve waits for the device, so it cannot be captured")
            with backend.activate():
                b = backend.xp.empty((self.shape[1], workspace.count), workspace.dtype)
                copy_in(x, None, workspace.vectors_at(backend.address(b)), ONE, ZERO)
                found = solution_of(self._context.solve(b, None, self._orientation))
                found = backend.asarray(found, workspace.dtype)
                copy_out(workspace.vectors_at(backend.address(found)), y, out, alpha, beta)

        return launch


def _empty_matrix(backend: Backend) -> Algebra:
    where = {"backend": backend.name, "device": backend.device, "threads": backend.threads}
    return converted(scipy.sparse.csr_array((0, 0)), **where)


def _context(
    A: Any,
    options: dict[str, Any],
    solves: int,
    device: int | None = None,
    replaces_direct: bool = False,
) -> SolverContext:
    """Checks A and the options, and converts a sparse matrix."""
    with share_of(A).ranks.all_or_none():
        if not isinstance(A, Distributed):
            A = as_operator("A", A)
        context = SolverContext(A, Options.of(options), solves, replaces_direct)
        context.options.checked(context.is_least_squares)
    if is_sparse(A):
        context.A = converted(A, dtype=common_type(A), device=device)
    return context


@takes_tensors
def factorized(A: Any, **options: Any) -> Solver:
    """Return a function that solves ``A x = b``, as `scipy.sparse.linalg.factorized` does.

    It factorises only where that is the fastest way to do many solves, and not before the first.

    Parameters
    ----------
    A : SELLMatrix, DistributedMatrix, sparse matrix or operator
        Square.
    **options
        Those of `Solver`. `rtol` is 1e-10 by default.

    Returns
    -------
    Solver
        ``solve(b)`` gives `x`, or raises `numpy.linalg.LinAlgError`.
    """
    context = _like_a_direct_solver(A, options, MANY_SOLVES)
    return Solver.__new__(Solver)._attach(context, Orientation())


def spsolve(
    A: Any, b: Any, permc_spec: str | None = None, use_umfpack: bool = True, **options: Any
) -> Any:
    """Solve ``A x = b``, as `scipy.sparse.linalg.spsolve` does, by whichever method is fastest.

    It returns an `x` that passes `krylov`'s check of the true residual, or is as good as the
    precision allows. Otherwise it raises. If `A` is so ill-conditioned that a small residual
    could hide a large error, it goes on, as far as the rounding level, unless `rtol` is given.
    Fields that are not coupled each get the tolerance, however their sizes differ.

    Parameters
    ----------
    A : SELLMatrix, DistributedMatrix, sparse matrix or operator
        Square.
    b : array_like or sparse matrix
        Of shape ``(n,)``, or ``(n, k)`` for k systems.
    permc_spec, use_umfpack
        SciPy's options for its factorisation, which have no effect here.
    **options
        Those of `Solver`. `rtol` is 1e-10 by default.

    Returns
    -------
    ndarray or sparse matrix
        The same kind of array as `b`. As in SciPy, one column gives a dense vector.

    Raises
    ------
    numpy.linalg.LinAlgError
        If a solve fails, as for a singular `A` with no solution. Its attribute `result` is the
        `KrylovResult`.
    """
    with share_of(A).ranks.all_or_none():
        if str(permc_spec).upper() not in ("NONE", *ORDERINGS):
            raise bad_value("permc_spec", permc_spec, listed([None, *ORDERINGS]))
    if is_sparse(b) and b.ndim == 2 and b.shape[1] > 1:
        return _solve_sparse(A, b, options)
    return solution_of(_solve_once(A, b.toarray() if is_sparse(b) else b, **options))


@takes_tensors
def _solve_once(A: Any, b: Any, **options: Any) -> KrylovResult:
    return _like_a_direct_solver(A, options, 1, device_of(b)).solve(b)


def _solve_sparse(A: Any, b: Any, options: dict[str, Any]) -> Any:
    """Returns a sparse x, in the format of A. Only a few columns are dense at a time."""
    b = b.tocsc()
    context = _like_a_direct_solver(A, options, b.shape[1], device_of(b.data))
    parts = []
    for first in range(0, b.shape[1], DENSE_COLUMNS):
        columns = b[:, first : first + DENSE_COLUMNS].toarray()
        parts.append(type(b)(solution_of(context.solve(columns)).reshape(columns.shape)))
    hstack = sys.modules[type(b).__module__.rpartition(".")[0]].hstack  # SciPy's or CuPy's
    return hstack(parts, "csr" if getattr(A, "format", None) == "csr" else "csc")


def _like_a_direct_solver(
    A: Any, options: dict[str, Any], solves: int, device: int | None = None
) -> SolverContext:
    """Returns the context of `spsolve` or `factorized`."""
    context = _context(A, {"rtol": DIRECT_RTOL} | options, solves, device, "rtol" not in options)
    context.solves_each_part = True
    if len(set(shape := tuple(context.A.shape))) > 1:
        raise ValueError(f"A must be square, not of shape {shape}; krylov solves least squares")
    return context


def solve_to(rtol: float, solver: Solver, b: Array) -> Array:
    """Returns `solver @ b`, with that tolerance in place of its own."""
    return solution_of(solver._context.solve(b, None, solver._orientation, rtol=rtol))

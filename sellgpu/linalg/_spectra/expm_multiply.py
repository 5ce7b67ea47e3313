"""`expm_multiply`: the action of a matrix exponential."""

from __future__ import annotations

import cmath
from typing import Any

import numpy as np

from ..._base.arrays import empty_beside, is_sparse
from ..._base.checks import check_number
from ..._base.types import Array
from ..._interop import takes_tensors
from ..._operators.array_methods import ArrayMethods
from .generator import Generator
from .operands import Operands
from .propagator import Propagator
from .series import column_norms

BAR = "{l_bar}{bar}| {elapsed}<{remaining}"


@takes_tensors
def expm_multiply(
    A: Any,
    B: Any,
    start: complex | None = None,
    stop: complex | None = None,
    num: int | None = None,
    endpoint: bool | None = None,
    traceA: complex | None = None,
    *,
    progress: bool = False,
) -> Array:
    """Compute ``exp(A) @ B``, or ``exp(t * A) @ B`` for many `t`, as SciPy's `expm_multiply` does.

    A long step with a Hermitian or skew-Hermitian matrix is a Chebyshev series (Tal-Ezer and
    Kosloff, "An accurate and efficient scheme for propagating the time dependent Schroedinger
    equation", 1984). Any other is a Taylor series of the shifted matrix (Al-Mohy and Higham,
    "Computing the action of the matrix exponential, with an application to exponential
    integrators", 2011). Both need only products with `A`, so ``-1j * t * H`` makes no copy of `H`.

    Parameters
    ----------
    A : SELLMatrix, sparse matrix, operator or DistributedMatrix
        Any square matrix.
    B : array_like
        A NumPy or CuPy vector, or a block of shape ``(N, K)``.
    start, stop, num, endpoint : optional
        The times, as for `numpy.linspace`. They may be complex. With none of these, the time is 1.
    traceA : scalar, optional
        Not used: the shift that SciPy takes from it is estimated, at the cost of one product.
    progress : bool, default False
        Show a progress bar.

    Returns
    -------
    ndarray
        Of the same kind and shape as `B`; for a range of times, with one more axis in front.

    Raises
    ------
    ValueError
        If `A`, `B` or a time is not finite.
    """
    is_range = any(given is not None for given in (start, stop, num, endpoint))

    def settings(operands: Operands) -> dict[str, Any]:
        operands.check_square()
        shape: tuple[int, ...] = getattr(operands.arrays.get("B"), "shape", ())
        if len(shape) not in (1, 2) or shape[0] != operands.shape[1]:
            n = operands.shape[1]
            raise ValueError(f"B must have shape ({n},) or ({n}, K), not {shape}")
        times = _times(start, stop, num, endpoint) if is_range else np.ones(1)
        if is_range:  # as in SciPy, which makes these double
            operands.dtype = np.result_type(operands.dtype, times.dtype)
        if traceA is not None:
            _finite("traceA", traceA)
        return {"times": times.tolist(), "the columns of B": shape[1:]}

    arrays = {"B": B.toarray() if is_sparse(B) or isinstance(B, ArrayMethods) else B}
    operands = Operands("expm_multiply", {"A": A}, arrays, settings)
    given, times = operands.arrays["B"], np.array(operands.settings["times"])
    backend = operands.backend
    with backend.activate():
        result = empty_beside(given, (len(times), *given.shape), operands.dtype)
        if operands.whole_shape[0] and 0 not in given.shape[1:]:
            with operands.progress_bar(
                progress, desc="expm_multiply", total=1, bar_format=BAR
            ) as bar:
                B, generator = backend.asarray(given), Generator(operands)
                _fill(result, generator, B, times, operands, bar)
            for j in _underflowed_columns(result, B, operands):
                _fill(result[:, :, j], generator, backend.asarray(B[:, j]), times, operands, None)
    return result if is_range else result[0]


def _finite(name: str, value: Any) -> complex:
    is_long = isinstance(value, np.longdouble | np.clongdouble)
    number = complex(value if is_long else check_number(name, value))
    if not cmath.isfinite(number):
        raise ValueError(f"{name} must be finite, not {value!r}")
    return number if np.iscomplexobj(value) else number.real


def _times(start: Any, stop: Any, num: Any, endpoint: Any) -> Array:
    ends = _finite("start", start), _finite("stop", stop)
    times = np.linspace(*ends, 50 if num is None else num, endpoint is None or endpoint)
    if len(times) < 2:
        raise ValueError(f"num must be 2 or more, not {num}")
    return times


def _underflowed_columns(result: Array, B: Array, operands: Operands) -> list[int]:
    """Returns the columns that may have underflowed, since a block has a single scale."""
    if B.ndim == 1 or B.shape[1] == 1:
        return []
    limits, space = np.finfo(operands.dtype), operands.space(len(B))

    def exponents(block: Array) -> Array:
        norms = column_norms(block, space)
        return np.array([norm.exponent if norm.fraction else -np.inf for norm in norms])

    sizes = np.array([exponents(block) for block in (B, result[0], result[-1])])
    is_tiny = sizes <= sizes.max(axis=1, keepdims=True) + limits.minexp + 2 * limits.nmant
    return np.flatnonzero(is_tiny.any(axis=0) & (sizes[0] > -np.inf)).tolist()


def _fill(
    result: Array, A: Generator, B: Array, times: Array, operands: Operands, bar: Any
) -> None:
    """Fills the result, stepping both ways from where the line of times passes 0.

    To go on from a far time back towards 0 would have to recover what has decayed on the way there.
    """
    backend, heading = operands.backend, np.sign(times[-1] - times[0])
    ahead = int(((times * heading.conjugate()).real < 0).sum())
    branches = [b for b in (range(ahead, len(times)), range(ahead - 1, -1, -1)) if b]
    total_distance = sum(abs(times[b[0]]) + abs(times[b[-1]] - times[b[0]]) for b in branches)
    covered = 0.0
    for branch in branches:
        propagator = Propagator(A, operands.space(B.size), B, len(branch))
        for indices in filter(None, (branch[:1], branch[1:])):
            places, distance = iter(indices), abs(times[indices[-1]] - propagator.time)
            for share, solutions in propagator.advance(times[indices]):
                for solution in solutions:
                    backend.copy_out(solution, result[next(places)])
                if bar is not None:
                    bar.update(min((covered + share * distance) / (total_distance or 1), 1) - bar.n)
            covered += distance
        del propagator  # before the next one takes its memory

"""Tells an x that is as good as its precision allows from one that has grown along a null space.

Both have a residual that is mostly rounding error. But if A is singular and b is outside its range,
that is so only because x is huge, and then x is nearly a null vector. One rough step of inverse
iteration shows that: with x itself as the right side, there is no solution, or only a huge one.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .._base.types import Array
from ._correction import Correction, PreparedMethod
from ._equilibration import PLAIN
from ._residual_check import ResidualCheck
from ._scaling import Scaling
from ._state import States, Status
from ._tolerance import Residuals

HARMLESS = 64  # times the rounding error of b, within which that of x shows no growth
LARGE_PART = 0.25  # of x
# The relative residual that counts as a rough solution. A null vector of a Hermitian matrix is
# orthogonal to its range, while that of another matrix may be much closer to it.
HERMITIAN_RTOL, GENERAL_RTOL = 1 / 2, 1 / 8
AIMS = 0.75, 0.1, 0.01  # times that, one after another, since a method may test another norm


def is_well_conditioned(
    check: ResidualCheck,
    x: Array,
    found: list[Residuals],
    prepared: PreparedMethod,
    scaling: Scaling | None,
    limits: Array,
    should_abandon: Callable[[States], bool] | None,
) -> Array:
    """Flags the columns of x that errors as large as its rounding would change little.

    `found` are its residuals. The columns whose `limits` are 0 are not tested.
    """
    equations, sweeps = check.equations, check.equations.sweeps
    rounding, at_zero = (np.transpose([r.rounding for r in rs]) for rs in (found, check.at_zero))
    is_within_bounds = np.transpose([residuals.is_within_bounds for residuals in found])
    has_grown = ~is_within_bounds & (rounding > HARMLESS * at_zero)
    if has_grown.any():
        # Boundary values in rows of the identity may leave b tiny beside the other rows. An error
        # is harmless too if the system with those values eliminated would tolerate it.
        tolerance = max(check.rtol, HARMLESS * check.epsilon)
        has_grown &= ~(rounding <= tolerance * check.boundary_loads())
    is_tested = has_grown.any(axis=0) & (limits > 0)
    if equations.adjoint or not is_tested.any():  # A least-squares problem always has a solution.
        return np.ones(equations.columns, bool)

    # Make a right side of x: give it the units of b, and the size of the rounding error.
    error, kind = equations.backend.copy(x), scaling.weighting if scaling else PLAIN
    for weights in (scaling.rows, scaling.columns) if scaling else ():
        if weights is not None:
            sweeps.bind_weights(weights, divides=True)(error, error)
    (sizes,) = check.norms(error)
    shifts = np.frexp(rounding[kind])[1] - np.frexp(sizes[kind])[1]
    error, sizes = sweeps.shift(error, shifts.tolist()), np.ldexp(sizes, shifts)

    rtol = HERMITIAN_RTOL if prepared.method.needs_symmetry else GENERAL_RTOL
    correction = Correction(prepared, equations, None, error, sizes[PLAIN].tolist(), scaling)
    is_stable, limits = ~is_tested, np.where(is_tested, limits, 0)
    for aim in AIMS:
        states = correction.run(
            limits.tolist(), [aim * rtol] * len(limits), should_abandon=should_abandon
        )
        equations.A(change := correction.iterate(), rest := equations.empty(), -1, error)
        of_rest, of_change = check.norms(rest, check.gauge.rounding_error_of(equations, change))[
            :, kind
        ]
        is_small = (limits > 0) & (of_change <= LARGE_PART * rounding[kind])
        is_stable |= is_small & (of_rest <= rtol * sizes[kind])
        limits = np.where(is_small & ~is_stable & (states["status"] == Status.CONVERGED), limits, 0)
        if not limits.any():
            break
    return is_stable

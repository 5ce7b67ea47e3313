"""Estimates the condition number of a matrix, by a rough solve with a random right-hand side.

A penalty that acts all over the domain, as on the divergence of a flow, splits the spectrum in two.
If b lies almost wholly in the large half, a method meets its tolerance before it has touched the
small half. A random vector has a share in both. So the method fails on it, or else its solution is
large (Kenney and Laub, "Small-sample statistical condition estimates for general matrix functions",
SIAM J. Sci. Comput. 15, 1994).
"""

from __future__ import annotations

import math

from ._correction import PreparedMethod
from ._equations import Equations
from ._equilibration import BY_ROWS, PLAIN, SYMMETRIC
from ._refinement import SOLVED, refine
from ._residual_check import ResidualCheck

# The solve must resolve any group of small eigenvalues whose share is over the square of this.
RTOL = 1 / 16
LEAST_ITERATIONS = 50


def estimate_condition(check: ResidualCheck, method: PreparedMethod, iterations: int) -> float:
    """Returns the estimate, or infinity if about as many `iterations` as a solve took fail."""
    equations, sweeps = check.equations, check.equations.sweeps
    noise, kinds = sweeps.noise(equations.size, seed=0), [PLAIN]
    if check.can_scale:
        weights, kinds = check.equilibration.weightings[SYMMETRIC].weights, [BY_ROWS, SYMMETRIC]
        sweeps.bind_weights(weights, divides=True)(noise, noise)
    system = equations.system.changed(b=equations.to_user(noise), x0=None)
    (random := Equations.placed(system, equations.binding)).choose_units()
    limits = [max(iterations, LEAST_ITERATIONS)] + [0] * (system.columns - 1)
    course = refine(ResidualCheck(random, RTOL, 0), method, limits).courses[0]
    if course.outcome not in SOLVED:
        return math.inf
    # The rounding error of a residual is about eps * norm(A) * norm(x).
    return min(course.best.rounding[kind] / course.zero.rounding[kind] for kind in kinds)

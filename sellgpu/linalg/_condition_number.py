"""Estimates the condition number of a matrix, by a rough solve with a random right-hand side.

A penalty that acts all over the domain, as on the divergence of a flow, splits the spectrum into
large and small eigenvalues. If b lies almost wholly along the large ones, a method meets its
tolerance before it has touched the small ones. A random vector has a component along both. So the
method fails on it, or else its solution is large (Kenney and Laub, "Small-sample statistical
condition estimates for general matrix functions", SIAM J. Sci. Comput. 15, 1994).
"""

from __future__ import annotations

import math

from ._attempts import PreparedChoice
from ._equations import Equations
from ._equilibration import BY_ROWS, PLAIN, SYMMETRIC, equilibrate
from ._refinement import SOLVED, refine
from ._residual_check import ResidualCheck
from ._system import System

RTOL = 1 / 16  # It misses small eigenvalues if they number under RTOL ** 2 of all.
LEAST_ITERATIONS = 50


def estimate_condition(system: System, prepared: PreparedChoice, iterations: int) -> float:
    """Returns the condition number of the equilibrated matrix.

    It is infinite if the rough solve needs more than the `iterations` that the real one took.
    """
    binding, method = prepared.bound_for(system := system.changed(M=prepared.M, x0=None))
    (equations := Equations.placed(system, binding)).choose_units()
    noise, kinds = equations.sweeps.noise(equations.size, seed=0), [PLAIN]
    if len(weightings := equilibrate(equations).weightings) > 1:
        equations.sweeps.bind_weights(weightings[SYMMETRIC].weights, divides=True)(noise, noise)
        kinds = [BY_ROWS, SYMMETRIC]
    random = Equations.placed(system.changed(b=equations.to_user(noise)), binding)
    random.choose_units()
    limits = [max(iterations, LEAST_ITERATIONS)] + [0] * (system.columns - 1)
    course = refine(ResidualCheck(random, RTOL, 0), method, limits).courses[0]
    if course.outcome not in SOLVED:
        return math.inf
    # A residual's rounding error is about eps * norm(A) * norm(x), and eps * norm(b) at x = 0.
    return min(course.best.rounding[kind] / course.zero.rounding[kind] for kind in kinds)

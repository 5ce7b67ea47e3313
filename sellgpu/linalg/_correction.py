"""The equation `A d = r` for the correction d to an iterate, as a solve of its own."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from .._base.types import Array
from ._equations import Equations, Operators
from ._residual_check import ResidualCheck, Residuals
from ._scaling import Scaling
from ._solve import Solve, Watch
from ._state import States


class Method(NamedTuple):
    """A Krylov method, as the solvers' modules give it."""

    run: Callable[..., States]  # takes a solve, and by name `limit` and `atol` for each column
    needs_symmetry: bool = False
    tests_both_norms: bool = False  # whether it stops by the true residual r, and by M @ r
    counter: str = "iteration"  # the field of its state that `limit` bounds


class Correction:
    """The system `R A C y = R r`, whose solution corrects an iterate to `start + C y`."""

    def __init__(
        self,
        parent: Equations,
        start: Array | None,
        r: Array,
        norms: Array,
        scaling: Scaling | None,
    ) -> None:
        """`start` is None for zeros, and `norms` are those of r, of each kind."""
        self._norms, self._first_norms = norms, norms[0]
        sweeps, operators = parent.sweeps, Operators(parent.A, parent.M, parent.adjoint)
        if scaling:
            operators = Operators(
                scaling.of_matrix(parent), scaling.of_preconditioner(parent), None
            )
            r = sweeps.scaled_rows(scaling.rows, r)
        self._add = add = partial(_corrected, parent, start, scaling)
        self._solve = solve = Solve(
            parent.system, sweeps, parent.order, operators, r, lambda y: parent.users_x(add(y))
        )
        if scaling:
            solve.choose_units()
            (self._first_norms,) = sweeps.norm_table([solve.b])
            with np.errstate(all="ignore"):
                solve.norm_factors = np.where(
                    self._first_norms > 0, norms[0] / self._first_norms, 1
                )
        solve.has_safe_units, solve.norm_exponents = True, parent.norm_exponents
        solve.keep_history()

    @classmethod
    def to(
        cls,
        start: Array | None,
        residuals: Residuals,
        check: ResidualCheck,
        scaling: Scaling | None,
    ) -> Correction:
        """Returns the correction to an iterate, which has those `residuals`."""
        parent = check.equations
        if start is None:
            return cls(parent, None, parent.b, residuals.norms, scaling)
        # In a row with a penalty, mere rounding error would outweigh all other rows' residuals.
        r = check.residual_of(start)
        parent.sweeps.run("clear_rounding_errors", len(r), parent.b, float(2 * check.epsilon), r)
        return cls(parent, start, r, residuals.norms, scaling)

    def run(
        self,
        method: Method,
        limits: Array,
        targets: Array,
        watch: Watch | None = None,
        gives_up: Callable[[States], bool] | None = None,
    ) -> States:
        """Runs the method from `start`, in the columns whose limits are not 0.

        It lowers its own norm by the factor that would take each kind of norm to its target.
        """
        solve = self._solve
        solve.watch, solve.gives_up = watch, gives_up
        if not solve.x_is_zero:
            solve.x, solve.x_is_zero = solve.zeros(), True
        with np.errstate(all="ignore"):
            factors = np.fmin.reduce(targets / self._norms, initial=1)
        factors = np.maximum(factors, np.finfo(solve.x.dtype).eps / 2)
        return method.run(solve, limit=limits, atol=factors * self._first_norms)

    def iterate(self) -> Array:
        """Returns the corrected x."""
        return self._add(self._solve.unscaled(self._solve.x))

    def estimates(self) -> list[Array]:
        """Returns each column's residuals after each iteration, as the method estimates them."""
        pairs = zip(self._solve.estimates, self._solve.norm_factors, strict=True)
        with np.errstate(over="ignore"):
            return [factor * np.array(own) for own, factor in pairs]


def _corrected(parent: Equations, start: Array | None, scaling: Scaling | None, y: Array) -> Array:
    if scaling and scaling.columns is not None:
        parent.sweeps.bind_weights(scaling.columns)(y, x := parent.empty(), 1, start)
    elif start is not None:
        parent.sweeps.step("LinearSum", len(y), 1, 1)(start, y, x := parent.empty())
    else:
        x = y
    return x

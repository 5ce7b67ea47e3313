"""The equation `A d = r` for the correction d to an iterate, as a solve of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from .._base.types import Array
from ._equations import Equations, Operators
from ._residual_check import ResidualCheck
from ._scaling import Scaling
from ._solve import Method, Run, Solve, Watch
from ._state import States
from ._sweeps import Sweeps
from ._tolerance import Residuals


class PreparedMethod:
    """A Krylov method, with the work vectors and the graph of its latest run.

    Later corrections use them again, also in other solves, if they have the same operators.
    """

    def __init__(self, method: Method, M_is_exact: bool = False) -> None:
        """If `M_is_exact`, a run's first iteration is just `M @ r`, which is most often enough."""
        self.method, self.M_is_exact = method, M_is_exact
        self.scaling: Scaling | None = None  # of the latest run
        self._operators: Operators | None = None  # which that scaling was applied to
        self._latest: tuple[Solve, Run] | None = None

    def bound_for(self, parent: Equations, scaling: Scaling | None, r: Array) -> tuple[Solve, Run]:
        """Returns the equations `R A C y = R r`, and the method's run on them."""
        system, operators = parent.system, Operators(parent.A, parent.M, parent.adjoint)
        r = parent.sweeps.scaled_rows(scaling.rows, r) if scaling else r
        if (
            self._latest
            and operators == self._operators
            and _are_same(scaling, self.scaling)
            and (not scaling or all(map(parent.is_in_range, parent.sweeps.norm_table([r])[0])))
        ):
            self._latest[0].system, self._latest[0].b = system, r
            return self._latest

        self._latest = None  # first, so that its memory is free
        self._operators, self.scaling = operators, scaling
        if scaling:
            matrix, preconditioner = scaling.of_matrix(parent), scaling.of_preconditioner(parent)
            operators = Operators(matrix, preconditioner, None)
        sweeps = Sweeps(system.backend, system.ranks, system.dtype, system.columns)
        solve = Solve(system, parent.binding, sweeps, operators, r)
        solve.is_scaled_into_range = solve.keeps_estimates = True
        if scaling:
            solve.choose_units()
        if solve.b is not r:  # It has been scaled to suit this r alone.
            self._operators = None
        self._latest = solve, self.method.prepare(solve)
        return self._latest


def _are_same(one: Scaling | None, other: Scaling | None) -> bool:
    """Each kind of scaling has its own weights for the rows."""
    return (one and one.rows) is (other and other.rows)


class Correction:
    """The system `R A C y = R r`, whose solution corrects an iterate to `start + C y`."""

    def __init__(
        self,
        prepared: PreparedMethod,
        parent: Equations,
        start: Array | None,
        r: Array,
        norms: list[float],
        scaling: Scaling | None,
    ) -> None:
        """`start` is None for zeros. `norms` are the plain norms of the columns of r."""
        self._first_norms = norms
        self._solve, self._run = solve, _ = prepared.bound_for(parent, scaling, r)
        self._M_is_exact = prepared.M_is_exact
        self._add = add = partial(_corrected, parent, start, scaling)
        solve.to_user = lambda y: parent.users_x(add(y))
        solve.norm_exponents = parent.norm_exponents
        if scaling:
            (self._first_norms,) = parent.sweeps.norm_table([solve.b]).tolist()
            pairs = zip(norms, self._first_norms, strict=True)
            solve.norm_factors = [plain / own if own > 0 else 1.0 for plain, own in pairs]

    @classmethod
    def of_iterate(
        cls,
        prepared: PreparedMethod,
        start: Array | None,
        residuals: list[Residuals],
        check: ResidualCheck,
        scaling: Scaling | None,
    ) -> Correction:
        """Returns the correction to an iterate, which has those `residuals`."""
        parent, norms = check.equations, [column.plain for column in residuals]
        if start is None:
            return cls(prepared, parent, None, parent.b, norms, scaling)
        # In a row with a penalty, mere rounding error would outweigh all other rows' residuals.
        r = check.residual_of(start)
        parent.sweeps.run("clear_rounding_errors", len(r), parent.b, float(2 * check.epsilon), r)
        return cls(prepared, parent, start, r, norms, scaling)

    def run(
        self,
        limits: Sequence[int],
        factors: Sequence[float],
        watch: Watch | None = None,
        should_abandon: Callable[[States], bool] | None = None,
    ) -> States:
        """Runs the method from `start`, in the columns whose limits are not 0.

        It lowers each column's norm by that column's factor, as far as the precision goes.
        """
        solve = self._solve
        solve.watch, solve.should_abandon = watch, should_abandon
        done: int | list[int] = 0
        if self._M_is_exact and solve.M and 1 not in limits:
            solve.M(solve.b, solve.x)
            solve.x_is_zero, done = False, [min(limit, 1) for limit in limits]
        elif not solve.x_is_zero:
            solve.clear_x([True])
        pairs, least = zip(factors, self._first_norms, strict=True), solve.epsilon / 2
        aims = [max(factor, least) * norm for factor, norm in pairs]
        pairs = zip(limits, self._first_norms, strict=True)
        residuals = [norm if limit else 0 for limit, norm in pairs] if solve.x_is_zero else 0
        return self._run(iteration=done, limit=limits, atol=aims, residual=residuals)

    def iterate(self) -> Array:
        """Returns the corrected x."""
        return self._add(self._solve.unscaled(self._solve.x))

    def estimates(self) -> list[list[float]]:
        """Returns each column's residuals after each iteration, as the method estimates them."""
        pairs = zip(self._solve.estimates, self._solve.norm_factors, strict=True)
        return [[factor * estimate for estimate in own] for own, factor in pairs]


def _corrected(parent: Equations, start: Array | None, scaling: Scaling | None, y: Array) -> Array:
    if scaling and scaling.columns is not None:
        parent.sweeps.bind_weights(scaling.columns)(y, x := parent.empty(), 1, start)
    elif start is not None:
        parent.sweeps.kept_step("LinearSum", len(y), 1, 1)(start, y, x := parent.empty())
    else:
        x = parent.backend.copy(y)  # which the next run overwrites
    return x

"""The options that `krylov`, `Solver` and `spsolve` share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from .._base.checks import bad_value, check_count, check_tolerance, listed
from .._base.types import Array
from ._attempts import METHODS
from ._by_name import parse_name
from ._hints import Hints
from ._system import stopping_rule


class Options(NamedTuple):
    """The keyword arguments of `krylov`, with the defaults of `Solver`."""

    method: str = "auto"
    M: Any = "auto"
    rtol: float = 1e-5
    atol: float = 0.0
    maxiter: int | None = None
    restart: int | None = None
    callback: Callable[[Array], object] | None = None
    progress: bool = False
    coordinates: Any = None
    gradient: Any = None

    @classmethod
    def of(cls, given: dict[str, Any]) -> Options:
        for name in given.keys() - cls._fields:
            raise TypeError(f"a solver has no option {name!r}; it takes {listed(cls._fields)}")
        return cls(**given)

    @property
    def hints(self) -> Hints:
        return Hints(self.method, self.coordinates, self.gradient)

    def checked(self, is_least_squares: bool) -> dict[str, Any]:
        """Returns the settings of a `System`, or raises."""
        method, M = self.method, self.M
        if not isinstance(method, str) or method not in (*METHODS, "auto"):
            raise bad_value("method", method, f"one of {[*METHODS, 'auto']}")
        is_auto = isinstance(M, str) and M == "auto"
        if isinstance(M, str) and not is_auto:
            parse_name(M)
        if is_least_squares and M is not None and not is_auto:
            raise ValueError("M is not supported with method='lsmr'")
        self.hints.check(M)
        rule = stopping_rule(check_tolerance("rtol", self.rtol), self.atol, self.maxiter)
        return {"method": method, "restart": check_count("restart", self.restart)} | rule

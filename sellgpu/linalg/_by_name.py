"""The preconditioners that `krylov` and the command line know by name."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

from .._base.checks import bad_value, listed
from .._matrix import SELLMatrix
from .._operators.algebra import Expression
from .._operators.interface import NoEntries
from ._entries import readable_matrix
from ._hints import Hints
from ._preconditioners.auxiliary_space import auxiliary_space
from ._preconditioners.block_jacobi import block_jacobi
from ._preconditioners.chebyshev import chebyshev
from ._preconditioners.direct import direct
from ._preconditioners.field_split import field_split
from ._preconditioners.ilu import bounded_ilu, ilu
from ._preconditioners.jacobi import inverse_diagonal_matrix, jacobi
from ._preconditioners.multigrid import multigrid
from ._preconditioners.multigrid.modes import check_coordinates, rigid_body_modes
from ._preconditioners.preconditioner import Preconditioner
from ._share import Distributed, Share, share_of
from ._system import System

DIRECT, HOST_LU = "direct", "splu"
MOST_FILL = 20  # times the entries of A, which bounds the memory of an automatic `ilu`
LONGEST_ROWS = 400  # on average, which bounds its work for each entry


class Builder(NamedTuple):
    """A function that builds a preconditioner from a matrix."""

    build: Callable[..., Any]
    option: str | None = None  # an integer argument that a name may give, as in "ilu(fill=2)"
    # What the automatic choice calls instead. It refuses a matrix on which it would take long.
    build_bounded: Callable[..., Any] | None = None
    takes_hints: bool = False

    def made_of(self, A: Any, hints: Hints, is_bounded: bool = False, **options: Any) -> Any:
        build = (is_bounded and self.build_bounded) or self.build
        return build(A, hints, **options) if self.takes_hints else build(A, **options)


def _bounded_ilu(A: Any, fill: int = 0) -> Any:
    own = share_of(A).own
    return bounded_ilu(A, fill, min(MOST_FILL * own.nnz, LONGEST_ROWS * own.shape[0]))


def hinted_components(share: Share, hints: Hints) -> int | None:
    """As `Hints.count_components`, where each rank gives the coordinates of its own nodes."""
    with share.ranks.all_or_none() as must_match:
        count = hints.count_components(rows := share.operator.shape[0])
        must_match["whether there are coordinates"] = count is not None
    counts = {theirs for theirs, has_rows in share.ranks.gather((count, rows > 0)) if has_rows}
    if len(counts) > 1:
        raise ValueError("the ranks' coordinates give a node different numbers of unknowns")
    return counts.pop() if counts else count


def _multigrid(A: Any, hints: Hints, block_size: int | None = None) -> Any:
    if (components := hinted_components(share := share_of(A), hints) or 1) == 1:
        return multigrid(A, block_size=1 if block_size is None else block_size)
    points, centre = check_coordinates(hints.coordinates), None
    if share.ranks.size > 1:  # All rotate about the first node of the first rank that has one.
        centre = next(filter(None, share.ranks.gather(points[:1].tolist())))[0]
    with share.ranks.all_or_none():
        modes = rigid_body_modes(points, centre=centre)
    return multigrid(A, block_size=components if block_size is None else block_size, modes=modes)


def _field_split(A: Any, hints: Hints) -> Any:
    return field_split(A, form="diagonal" if hints.method == "minres" else "triangular")


def _auxiliary_space(A: Any, hints: Hints) -> Any:
    return auxiliary_space(A, hints.gradient, hints.coordinates)


PRECONDITIONERS = {
    "jacobi": Builder(jacobi, None, lambda A: inverse_diagonal_matrix(A, is_bounded=True)),
    "block_jacobi": Builder(block_jacobi, "block_size"),
    "chebyshev": Builder(lambda A, degree=4: chebyshev(A, degree), "degree"),
    "multigrid": Builder(_multigrid, "block_size", takes_hints=True),
    "ilu": Builder(ilu, "fill", _bounded_ilu),
    "field_split": Builder(_field_split, takes_hints=True),
    "auxiliary_space": Builder(_auxiliary_space, takes_hints=True),
    DIRECT: Builder(direct),
    HOST_LU: Builder(partial(direct, on_host=True)),
}


def parse_name(name: str) -> tuple[Builder, dict[str, Any]]:
    """Returns the builder for a name such as "ilu(fill=2)", and its arguments."""
    if found := re.fullmatch(r"(\w+)(?:\((\w+)=(\d+)\))?", name):
        kind, option, number = found.groups()
        if kind in PRECONDITIONERS and option in (None, PRECONDITIONERS[kind].option):
            return PRECONDITIONERS[kind], {option: int(number)} if option else {}
    wanted = f"an operator, {listed([*PRECONDITIONERS, 'auto'])}, or a name such as 'ilu(fill=2)'"
    raise bad_value("M", name, wanted)


def with_named_M(system: System, A: Any, method: str) -> System:
    """Returns the system with the preconditioner that its M was the name of, if it was one."""
    if system.M_name is None:
        return system
    if system.M_name == "auto":
        raise ValueError("only krylov, Solver and spsolve take M='auto'; give a name such as 'ilu'")
    (hints := Hints(method)).check(system.M_name)
    with system.backend.activate():
        cache = PreconditionerCache(system, A if isinstance(A, Distributed) else system.A, hints)
        return system.changed(M=cache.get(system.M_name))


class PreconditionerCache:
    """Builds a system's preconditioners by name. It keeps only the latest, as each may be large."""

    def __init__(self, system: System, A: Any, hints: Hints) -> None:
        """`A` is that of the system, or its transpose; under MPI, the whole distributed matrix."""
        self._A, self.hints = A, hints
        self._system = system.changed(b=None, x0=None)  # which it would keep alive
        self._latest: dict[str, Any] = {}

    @cached_property
    def matrix(self) -> Any:
        return readable_matrix(self._system, self._A)

    def get(self, name: str | None, is_bounded: bool = False) -> Any:
        """Returns the preconditioner of that name, or for None the user's own M, if any."""
        if name is None:
            return self._system.M
        if name not in self._latest:
            self._latest.clear()
            self._latest[name] = self._build(name, is_bounded)
        return self._latest[name]

    def refresh(self) -> bool:
        """Makes the latest preconditioner follow new values, and says whether it could."""
        for M in self._latest.values():
            if isinstance(M, Preconditioner) and isinstance(self._A, SELLMatrix | Distributed):
                with suppress(ValueError):  # The new values do not suit it.
                    M.refresh()
                    return True
        return False

    def clear(self) -> None:
        """Forgets all that was made of the values."""
        self._latest.clear()
        self.forget_matrix()

    def forget_matrix(self) -> None:
        """Forgets the matrix that a lazy A has been multiplied out to."""
        vars(self).pop("matrix", None)

    def _build(self, name: str, is_bounded: bool) -> Any:
        builder, options = parse_name(name)
        A = self._A
        if not isinstance(A, Expression) or name != "jacobi":  # which needs no sum to be formed
            A = self.matrix or A
        if not isinstance(A, SELLMatrix | Distributed | Expression):
            raise NoEntries(
                f"M={name!r} needs the entries of A, and this operator has none to read"
            )
        return builder.made_of(A, self.hints, is_bounded, **options)

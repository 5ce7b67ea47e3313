"""What a named preconditioner may need to know that the matrix does not show."""

from __future__ import annotations

from typing import Any, NamedTuple

from ._preconditioners.multigrid.modes import check_coordinates


class Hints(NamedTuple):
    """The arguments of `krylov` that have these names."""

    method: str
    coordinates: Any = None
    gradient: Any = None

    def check(self, M: Any) -> None:
        """Raises unless they are complete, and the preconditioner that is asked for uses them."""
        kind = M.partition("(")[0] if isinstance(M, str) else None
        if self.gradient is None and kind == "auxiliary_space":
            raise ValueError("M='auxiliary_space' needs gradient and coordinates")
        if self.gradient is not None and self.coordinates is None:
            raise ValueError("gradient needs the coordinates of its vertices too")
        if self.coordinates is not None:
            user = "multigrid" if self.gradient is None else "auxiliary_space"
            if kind not in ("auto", user):
                given = "coordinates" if self.gradient is None else "gradient"
                raise ValueError(f"only M='auto' and M={user!r} have a use for {given}")
            check_coordinates(self.coordinates)

    def count_components(self, unknowns: int) -> int | None:
        """Returns the unknowns of each node that has coordinates, or None if none has."""
        if self.coordinates is None:
            return None
        nodes, axes = check_coordinates(self.coordinates).shape
        if unknowns not in (nodes, nodes * axes):
            raise ValueError(
                f"coordinates has {nodes} nodes in {axes} dimensions, but A has {unknowns} "
                "unknowns. Give those of the nodes that have unknowns, with 1 or with "
                f"{axes} each; edge elements need gradient too"
            )
        return 1 if unknowns == nodes else axes

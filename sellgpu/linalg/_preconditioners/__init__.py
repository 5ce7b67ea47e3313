"""Preconditioners, as operators that stay on a matrix's back end. Each has a file or a folder."""

from .auxiliary_space import auxiliary_space
from .block_jacobi import block_jacobi
from .chebyshev import chebyshev
from .field_split import field_split
from .ilu import ilu
from .jacobi import jacobi
from .multigrid import multigrid
from .multigrid.modes import rigid_body_modes

__all__ = [
    "auxiliary_space",
    "block_jacobi",
    "chebyshev",
    "field_split",
    "ilu",
    "jacobi",
    "multigrid",
    "rigid_body_modes",
]

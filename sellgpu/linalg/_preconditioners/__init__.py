"""Preconditioners, as operators that stay on a matrix's back end. Each has a file or a folder."""

from .chebyshev import chebyshev
from .jacobi import jacobi
from .multigrid import multigrid
from .multigrid.modes import rigid_body_modes

__all__ = ["chebyshev", "jacobi", "multigrid", "rigid_body_modes"]

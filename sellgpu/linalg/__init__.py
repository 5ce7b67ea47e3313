"""Solvers, eigensolvers and preconditioners that run whole on the GPU, with SciPy's signatures.

`b` may be a NumPy or a CuPy array, and `x` comes back as the same kind. `A` and `M` may be a
`SELLMatrix`, a sparse matrix, which is converted, or any operator, which is given `b`'s kind of
array. `spsolve`, `Solver`, `krylov`, `cg`, `minres`, `bicgstab` and `gmres` report success only
after a check of the true residual, and so do `eigs`, `eigsh`, `lobpcg` and `svds`. `lsqr` and
`lsmr` stop by SciPy's rule.
"""

from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator

from ._advice import refuse_name as __getattr__  # noqa: F401
from ._bicgstab import bicgstab
from ._cg import cg
from ._conversion import aslinearoperator
from ._gmres import gmres
from ._krylov import krylov
from ._lsmr import lsmr
from ._lsqr import lsqr
from ._minres import minres
from ._norm import norm
from ._preconditioners import (
    auxiliary_space,
    block_jacobi,
    chebyshev,
    field_split,
    ilu,
    jacobi,
    multigrid,
    rigid_body_modes,
)
from ._result import KrylovResult
from ._solver import Solver, factorized, spsolve
from ._spectra import eigs, eigsh, expm_multiply, lobpcg, svds

__all__ = [
    "ArpackNoConvergence",
    "KrylovResult",
    "LinearOperator",
    "Solver",
    "aslinearoperator",
    "auxiliary_space",
    "bicgstab",
    "block_jacobi",
    "cg",
    "chebyshev",
    "eigs",
    "eigsh",
    "expm_multiply",
    "factorized",
    "field_split",
    "gmres",
    "ilu",
    "jacobi",
    "krylov",
    "lobpcg",
    "lsmr",
    "lsqr",
    "minres",
    "multigrid",
    "norm",
    "rigid_body_modes",
    "spsolve",
    "svds",
]

"""Eigenvalues, singular values and exponentials.

Each public function has a file of its name, and checks its input with `operands.py`. The Krylov
methods build their bases with `decomposition.py`. `search.py` restarts those of `eigsh` and `svds`,
and `krylov_schur.py` that of `eigs`.
"""

from .eigs import eigs
from .eigsh import eigsh
from .expm_multiply import expm_multiply
from .lobpcg import lobpcg
from .svds import svds

__all__ = ["eigs", "eigsh", "expm_multiply", "lobpcg", "svds"]

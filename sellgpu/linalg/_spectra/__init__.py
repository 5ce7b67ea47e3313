"""Eigenvalues, singular values and exponentials.

Each public function has a file of its name, and checks its input with `operands.py`. `eigsh` and
`svds` share `decomposition.py`, which builds a Krylov basis, and `search.py`, which restarts it.
"""

from .eigsh import eigsh
from .expm_multiply import expm_multiply
from .lobpcg import lobpcg
from .svds import svds

__all__ = ["eigsh", "expm_multiply", "lobpcg", "svds"]

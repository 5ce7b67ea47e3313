"""Eigenvalues, singular values and exponentials.

`space.py` has the products of tall, thin matrices, and `operands.py` those with the user's
operators. `eigsh` and `svds` share `decomposition.py`, which builds a Krylov basis, and
`search.py`, which restarts it.
"""

from .eigsh import eigsh
from .expm_multiply import expm_multiply
from .lobpcg import lobpcg
from .svds import svds

__all__ = ["eigsh", "expm_multiply", "lobpcg", "svds"]

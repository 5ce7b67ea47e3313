"""A matrix whose rows are spread over MPI ranks, each with a GPU or CPU of its own.

Every linear solver of `sellgpu.linalg` takes it, and so do `jacobi`, `block_jacobi`, `ilu` and
`chebyshev`.
"""

try:
    from mpi4py import MPI  # noqa: F401
except (ImportError, RuntimeError) as error:  # the second, if it finds no MPI library
    raise ImportError(
        f"sellgpu.mpi needs mpi4py and an MPI library ({error}); install sellgpu's extra mpi and, "
        "if this machine has no MPI, the package mpich"
    ) from error

from ._matrix import DistributedMatrix

__all__ = ["DistributedMatrix"]

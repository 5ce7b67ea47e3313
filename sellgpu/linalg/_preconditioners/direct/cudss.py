"""Factors on a GPU, by NVIDIA's cuDSS through `nvmath-python`."""

from __future__ import annotations

import importlib.util
from functools import cache, partial
from typing import Any

import numpy as np

from ...._backends import Backend
from ...._base.types import Array
from ...._csr.arrays import Csr
from ...._csr.pattern import have_same_pattern
from ...._csr.transposes import transpose
from ..factorisation.input_matrix import InputMatrix
from ..properties import Properties
from .fill import needs_matching
from .owner import OwnerThread

PEAK_DEVICE_MEMORY = 1  # its place among cuDSS's estimates of memory


def is_installed_for(backend: Backend) -> bool:
    """Whether cuDSS seems to be there for this back end. It imports nothing, which takes long."""
    return backend.device is not None and _is_installed()


def is_usable_on(backend: Backend) -> bool:
    return is_installed_for(backend) and _loads()


@cache
def _is_installed() -> bool:
    return importlib.util.find_spec("nvmath") is not None


@cache
def _loads() -> bool:
    try:
        from nvmath.bindings import cudss

        # Property 0 is cuDSS's major version. An older nvmath-python has no MatchingAlg.
        return cudss.get_property(0) == 1 and hasattr(cudss, "MatchingAlg")
    except (ImportError, RuntimeError):  # as if nvmath-python was installed without cuDSS
        return False


def device_bytes(backend: Backend) -> tuple[int, int]:
    """Returns the free and the total memory of the back end's GPU."""
    return backend.xp.cuda.Device(backend.device).mem_info


class Cudss:
    """The factors of a matrix. cuDSS cannot solve with their transpose, which gets its own."""

    name = "cuDSS"

    def __init__(self, A: InputMatrix) -> None:
        self._backend, self._kind = A.backend, _kind(A.properties)
        self._forward = _Solver(A.backend, A.csr, *self._kind)
        self._backward = self._forward if A.properties.is_symmetric else None
        self.entries = self._forward.entries

    def refreshed(self, A: InputMatrix) -> Cudss:
        """It factorises in place, since the analysis cannot be copied."""
        # New values can change the pattern of a lazy sum.
        is_same = have_same_pattern(A.backend, A.csr, self._forward.csr)
        if not is_same or _kind(A.properties) != self._kind:
            return Cudss(A)
        self._forward.refactorise(A.csr.data)
        if self._backward and self._backward is not self._forward:
            self._backward.refactorise(transpose(A.backend, A.csr).data)
        return self

    def solve(self, block: Array, transposed: bool) -> None:
        """Replaces the columns of a 2-D array of the back end by their solutions."""
        if transposed and not self._backward:
            csr = transpose(self._backend, self._forward.csr)
            self._backward = _Solver(self._backend, csr, *self._kind)
        solver = (transposed and self._backward) or self._forward
        for j in range(block.shape[1]):
            solver.solve(block[:, j])


def _kind(properties: Properties) -> tuple[str, bool]:
    """Returns cuDSS's name for the symmetry, and whether it should match the rows."""
    if properties.is_symmetric:
        return "SYMMETRIC", False
    return "HERMITIAN" if properties.is_hermitian else "GENERAL", needs_matching(properties)


def _query(solver: Any, name: str, count: int) -> list[int]:
    """Returns some of cuDSS's statistics.

    A `DirectSolver`'s own properties work only in the thread that has imported nvmath-python.
    """
    from nvmath.bindings import cudss

    found, written = np.zeros(count, np.int64), np.zeros(1, np.uint64)
    where = found.ctypes.data, found.nbytes, written.ctypes.data
    cudss.data_get(solver.handle, solver.data_ptr, cudss.DataParam[name], *where)
    return found.tolist()


class _Solver:
    """One `DirectSolver`. Its calls run in their own thread, and end before they return."""

    def __init__(self, backend: Backend, csr: Csr, symmetry: str, matches: bool) -> None:
        import cupyx.scipy.sparse
        from nvmath.bindings import cudss
        from nvmath.sparse.advanced import DirectSolver

        if len(csr.indices) >= 2**31:
            raise MemoryError("A has too many entries for cuDSS")
        self._backend, self.csr = backend, csr._replace(data=backend.copy(csr.data))
        # These attributes are set afterwards, since the constructor would compile kernels.
        a = cupyx.scipy.sparse.csr_matrix(csr.shape, dtype=csr.data.dtype)
        a.data, a.indices, a.indptr = self.csr.data, csr.indices, backend.copy(csr.indptr, np.int32)
        a.has_canonical_format = True
        self._b = b = backend.xp.zeros(csr.shape[0], csr.data.dtype)
        options = {
            "sparse_system_type": cudss.MatrixType[symmetry],
            "sparse_system_view": cudss.MatrixViewType[
                "FULL" if symmetry == "GENERAL" else "LOWER"
            ],
            "blocking": True,
        }

        def analyse(solver: Any) -> int:
            if matches:
                solver.plan_config.matching_algorithm = cudss.MatchingAlg.MAX_DIAG_PRODUCT
            solver.plan()
            return _query(solver, "MEMORY_ESTIMATES", 16)[PEAK_DEVICE_MEMORY]

        def factorise(solver: Any) -> int:
            solver.factorize()
            return _query(solver, "LU_NNZ", 1)[0]

        backend.synchronize()
        self._owner = OwnerThread(partial(DirectSolver, a, b, options=options), DirectSolver.free)
        if (needed := self._owner.call(analyse)) > device_bytes(backend)[0]:
            backend.xp.get_default_memory_pool().free_all_blocks()
        if needed > (free := device_bytes(backend)[0]):
            raise MemoryError(
                f"the factors of A would not fit: they need {needed / 1e9:,.1f} GB of the GPU's "
                f"memory, and {free / 1e9:,.1f} GB are free"
            )
        self.entries = self._owner.call(factorise)

    def refactorise(self, values: Array) -> None:
        def factorise(solver: Any) -> None:
            self._copy(self.csr.data, values)
            solver.factorize()

        self._backend.synchronize()
        self._owner.call(factorise)

    def solve(self, vector: Array) -> None:
        def solve(solver: Any) -> None:
            self._copy(self._b, vector)
            self._copy(vector, solver.solve())

        self._backend.synchronize()
        self._owner.call(solve)

    def _copy(self, target: Array, source: Array) -> None:
        """Copies in the solver's thread, so that the calls of two users cannot mix."""
        with self._backend.activate():
            self._backend.assign(target, source)
            self._backend.synchronize()

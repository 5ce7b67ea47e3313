"""The preconditioners that `krylov` makes when it is given their names."""

from __future__ import annotations

import math
import re
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from .._base.arrays import is_cupy
from .._base.checks import bad_value, listed
from .._matrix import SELLMatrix
from .._operators.algebra import Expression
from .._operators.interface import NoEntries
from ._preconditioners.block_jacobi import block_jacobi
from ._preconditioners.diagonal import sparse_square_share, square_share
from ._preconditioners.host_lu import host_lu
from ._preconditioners.ilu import bounded_ilu
from ._preconditioners.jacobi import bounded_jacobi
from ._preconditioners.multigrid import multigrid
from ._share import Distributed, share_of
from ._system import System

FILLS = {"ilu": 0, "ilu(fill=1)": 1, "ilu(fill=2)": 2}
FUNCTIONS: dict[str, Any] = {"block_jacobi": block_jacobi, "multigrid": multigrid}
HOST = "splu"
PRECONDITIONERS = ("jacobi", *FUNCTIONS, *FILLS, HOST)
IN_NODES = re.compile(r"multigrid\(block_size=(\d+)\)")
MOST_FILL = 20  # times the entries of A, which bounds the memory
LONGEST_ROWS = 400  # on average, which bounds the work for each entry


def check_name(name: str | None) -> None:
    if name not in (None, "auto", *PRECONDITIONERS) and not IN_NODES.fullmatch(str(name)):
        raise bad_value("M", name, f"an operator, {listed([*PRECONDITIONERS, 'auto'])}")


class Named:
    """It keeps only the last one that it made, since each may be larger than A."""

    def __init__(self, system: System, A: Any) -> None:
        """`A` is as the user gave it."""
        self._system, self._A = system, A if isinstance(A, Distributed) else system.A
        self._last: dict[str, Any] = {}

    @cached_property
    def matrix(self) -> Any:
        """A as a `SELLMatrix` or a `DistributedMatrix`.

        It is None if the entries cannot be read, or are those of a lazy product that is not sparse.
        """
        A = self._A
        if isinstance(A, np.ndarray) or is_cupy(A):
            return self._system.converted(scipy.sparse.csr_array(self._system.moved(A, None)))
        if isinstance(A, Expression):
            with suppress(NoEntries):
                A = sparse_square_share(A).own
        return A if isinstance(A, SELLMatrix | Distributed) else None

    def make(self, name: str | None, is_bounded: bool = False) -> Any:
        """None stands for the user's own M, if any. If it `is_bounded`, much fill is refused."""
        if name is None:
            return self._system.M
        if name not in self._last:
            self._last.clear()
            self._last[name] = self._make(name, is_bounded)
        return self._last[name]

    def _make(self, name: str, is_bounded: bool) -> Any:
        A = self._A if name == "jacobi" and isinstance(self._A, Expression) else self.matrix
        if A is None and not isinstance(A := self._A, Expression):
            raise NoEntries(
                f"M={name!r} needs the entries of A, and this operator has none to read"
            )
        if name == "jacobi":
            return bounded_jacobi(A, is_bounded)
        if name in FUNCTIONS:
            return FUNCTIONS[name](A)
        if nodes := IN_NODES.fullmatch(name):
            return multigrid(A, block_size=int(nodes[1]))
        if name in FILLS:
            own = share_of(A).own
            most = min(MOST_FILL * own.nnz, LONGEST_ROWS * own.shape[0]) if is_bounded else math.inf
            return bounded_ilu(A, FILLS[name], most)
        if isinstance(A, Distributed):
            raise ValueError(f"M={name!r} cannot factorise a DistributedMatrix")
        return host_lu(square_share(A).own, self._system.dtype)

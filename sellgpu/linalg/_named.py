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
from .._operators.algebra import Algebra
from ._preconditioners.block_jacobi import block_jacobi
from ._preconditioners.diagonal import square_share
from ._preconditioners.host_lu import host_lu
from ._preconditioners.ilu import bounded_ilu
from ._preconditioners.jacobi import jacobi
from ._preconditioners.multigrid import multigrid
from ._share import Distributed, share_of
from ._system import System

FILLS = {"ilu": 0, "ilu(fill=1)": 1, "ilu(fill=2)": 2}
FUNCTIONS: dict[str, Any] = {"jacobi": jacobi, "block_jacobi": block_jacobi, "multigrid": multigrid}
HOST = "splu"
PRECONDITIONERS = (*FUNCTIONS, *FILLS, HOST)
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
        """A as a `SELLMatrix` or a `DistributedMatrix`, or None if its entries cannot be read."""
        A = self._A
        if isinstance(A, np.ndarray) or is_cupy(A):
            return self._system.converted(scipy.sparse.csr_array(self._system.moved(A, None)))
        if isinstance(A, Algebra):
            with suppress(TypeError):  # which an expression raises if it has no entries
                return square_share(A).own
        return A if isinstance(A, Distributed) else None

    def make(self, name: str | None, is_bounded: bool = False) -> Any:
        """None stands for the user's own M, if any. If it `is_bounded`, much fill is refused."""
        if name is None:
            return self._system.M
        if name not in self._last:
            self._last.clear()
            self._last[name] = self._make(name, is_bounded)
        return self._last[name]

    def _make(self, name: str, is_bounded: bool) -> Any:
        if self.matrix is None:
            raise TypeError(
                f"M={name!r} needs the entries of A, and this operator has none to read"
            )
        if name in FUNCTIONS:
            return FUNCTIONS[name](self.matrix)
        if nodes := IN_NODES.fullmatch(name):
            return multigrid(self.matrix, block_size=int(nodes[1]))
        if name in FILLS:
            own = share_of(self.matrix).own
            most = min(MOST_FILL * own.nnz, LONGEST_ROWS * own.shape[0]) if is_bounded else math.inf
            return bounded_ilu(self.matrix, FILLS[name], most)
        if isinstance(self._A, Distributed):
            raise ValueError(f"M={name!r} cannot factorise a DistributedMatrix")
        return host_lu(self.matrix, self._system.dtype)

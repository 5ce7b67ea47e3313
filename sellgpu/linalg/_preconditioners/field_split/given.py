"""The user's own operators for the blocks, as operators on the matrix's back end."""

from __future__ import annotations

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from ...._base.arrays import is_sparse
from ...._matrix import SELLMatrix, stored_of
from ...._operators.algebra import Algebra, Explicit, converter_of
from ...._operators.interface import ONE, ZERO, Launch, LinearMap, prepare_identity
from ...._operators.orientations import Orientation
from ...._operators.products import linear_map_of
from ...._operators.ranks import Ranks
from ...._operators.workspace import Vectors, Workspace
from ..._foreign import foreign_product, oriented
from ..._placement import Placement, as_operator, common_type


def read_schur(A: SELLMatrix, schur: Any, size: int) -> Algebra | None:
    if schur is None:
        return None
    if not (is_sparse(schur) or isinstance(schur, Explicit)):
        raise TypeError(
            f"schur must be a sparse matrix, not a {type(schur).__name__}; give an operator that "
            "applies the Schur complement's inverse as the last of `inverses`"
        )
    return _read(A, "schur", schur, size)


def read_inverses(A: SELLMatrix, inverses: Any, sizes: list[int]) -> list[Algebra | None]:
    if inverses is None:
        return [None] * len(sizes)
    if not isinstance(inverses, Sequence):
        raise TypeError(f"inverses must be a list or a tuple, not a {type(inverses).__name__}")
    if len(inverses) != len(sizes):
        raise ValueError(
            f"inverses must have an operator or None for each of the {len(sizes)} fields, but has "
            f"{len(inverses)}"
        )
    return [
        None if operator is None else _read(A, f"inverses[{k}]", operator, size)
        for k, (operator, size) in enumerate(zip(inverses, sizes, strict=True))
    ]


def _read(A: SELLMatrix, name: str, given: Any, size: int) -> Algebra:
    if callable(given) and not hasattr(given, "shape"):
        given = SimpleNamespace(shape=(size, size), matvec=given)
    operator = as_operator(name, given)
    if tuple(operator.shape) != (size, size):
        raise ValueError(f"{name} has shape {operator.shape}, but its field has {size} unknowns")
    if common_type(operator).kind == "c" and A.dtype.kind != "c":
        raise TypeError(f"{name} is complex, but A is real")
    if is_sparse(operator):
        return converter_of(A)(operator)
    if not isinstance(operator, Algebra):
        return _Foreign(name, operator, A)
    if not linear_map_of(operator).backend.shares_memory_with(stored_of(A).backend):
        raise ValueError(f"{name} is on another device than A")
    return operator


class _Foreign(Algebra):
    """A dense array, a function or another library's operator, which lazy operators may contain."""

    def __init__(self, name: str, operator: Any, like: SELLMatrix) -> None:
        self._parts = name, operator, like
        super().__init__(_ForeignMap(name, operator, like), converter_of(like))

    def _flipped(self, conjugate: bool) -> Algebra:
        name, operator, like = self._parts
        return _Foreign(name, oriented(operator, Orientation(True, conjugate)), like)


class _ForeignMap(LinearMap):
    """The product with a foreign operator, which gets a copy of x as an array."""

    def __init__(self, name: str, operator: Any, like: SELLMatrix) -> None:
        super().__init__(stored_of(like).backend, like.dtype, tuple(operator.shape))
        self._name, self._operator, self._like = name, operator, like

    def prepare(self, workspace: Workspace) -> Launch:
        workspace.waits = True
        backend, rows, count = self.backend, self.shape[0], workspace.count
        placement = Placement(Ranks(), workspace.dtype, backend.device, self._like)
        product = foreign_product(self._name, self._operator, placement, False)
        identity = prepare_identity(workspace, rows)

        def launch(x: Vectors, y: Vectors, out: Vectors, alpha: complex, beta: complex) -> None:
            copy = backend.xp.empty((rows, count) if count > 1 else rows, workspace.dtype)
            identity(x, None, workspace.vectors_at(backend.address(copy)), ONE, ZERO)
            image = product(copy)
            identity(workspace.vectors_at(backend.address(image)), y, out, alpha, beta)

        return launch

"""The one interface behind every operator: matrices, expressions, preconditioners and MPI rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeAlias

from .._backends import Backend
from .._backends.protocol import Grain
from .._base.types import Array, DType
from .._csr import pattern
from .._csr.arrays import Csr
from .._csr.permutation import Order
from .ranks import Collective
from .workspace import Vectors, Workspace, Workspaces, as_block

# Takes x, y, out, alpha and beta, and queues out = alpha * A @ x + beta * y. If beta is 0, y is
# None. `out` may be y, and must not overlap x.
Launch: TypeAlias = Callable[[Vectors, Vectors, Vectors, complex, complex], None]

ONE, ZERO = 1 + 0j, 0j


class NoEntries(TypeError):
    """The error for reading the entries of an operator that has only products."""


class ProductWithDot(NamedTuple):
    """A launch that also leaves `parts`, whose sum is the dot product of x with A @ x."""

    launch: Launch
    parts: Array  # in double precision


class LinearMap(ABC):
    """The internal interface of an operator: its product works on addresses, with no checks."""

    collective: Collective | None = None
    order: Order | None = None  # the permutation that each product applies to vectors, and undoes

    def __init__(self, backend: Backend, dtype: DType, shape: tuple[int, int]) -> None:
        self.backend, self.dtype, self.shape = backend, dtype, shape
        self.cached_workspaces = Workspaces()
        # What `changes.cached` has computed from its values, each with the time of computation.
        self.derived: dict[Hashable, tuple[int, Any]] = {}

    @abstractmethod
    def prepare(self, workspace: Workspace) -> Launch:
        """Its product on the current stream, valid while `workspace` lives and has not expired.

        This must not wait for the device, since the caller may be capturing a graph.
        """

    def prepare_with_dot(self, workspace: Workspace) -> ProductWithDot | None:
        """As `prepare`, for one vector and a square operator, if fusing the dot product pays."""
        return None

    def in_order(self, order: Order) -> LinearMap | None:
        """This map for single vectors in that order, or None if it would have to permute them."""
        return None

    def infinity_norm(self, workspace: Workspace) -> float | None:
        """Its largest sum of magnitudes in a row, if that can be read. This may wait.

        `workspace` expires when the values change.
        """
        return None

    def entries(self) -> Csr:
        """Its matrix, in the memory of its back end, which must be active. Never write to it."""
        raise NoEntries(
            "this operator has no entries to read: only matrices, and their sums, multiples and "
            "products, have them"
        )

    def diagonal(self, k: int = 0, is_bounded: bool = False) -> Array:
        """The entries (i, i + k), under the same rules as `entries`.

        If it `is_bounded`, it raises `TooManyEntries` rather than take much longer than a product.
        """
        return pattern.diagonal(self.backend, self.entries(), k)

    @property
    def scratch_nbytes(self) -> int:
        derived = [result for _, result in list(self.derived.values())]
        return sum(part.nbytes for part in (*self.cached_workspaces, *derived))


class LazyMap(LinearMap):
    """A map that is made of others, and computes its entries from theirs."""

    @abstractmethod
    def entries(self, is_bounded: bool = False) -> Csr:
        """If it `is_bounded`, a product far denser than its factors raises `TooManyEntries`."""


def entries_of(linear_map: LinearMap, is_bounded: bool) -> Csr:
    """`LazyMap.entries` for any map."""
    if isinstance(linear_map, LazyMap):
        return linear_map.entries(is_bounded)
    return linear_map.entries()


def prepare_identity(
    workspace: Workspace, length: int, sources: int | None = None, targets: int | None = None
) -> Launch:
    """The identity on `length` rows.

    Row `sources[i]` of x goes with row `targets[i]` of y and `out`. Either is the address of an
    int32 array, or None for the rows in their order.
    """
    combine = workspace.backend.bind_arrays(
        "combine", (workspace.dtype,), length * workspace.count,
        workspace.count, sources, targets, grain=Grain(per_block=256),
    )  # fmt: skip
    return lambda x, y, out, alpha, beta: combine(
        *as_block(x), *as_block(y), *as_block(out), alpha, beta
    )

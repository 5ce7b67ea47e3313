"""What every stored matrix has and can do, whether it is in slices or in patches."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, Protocol, Self

import numpy as np

from .._backends import Backend
from .._backends.protocol import BoundKernel
from .._base.types import VALUE_TYPES, Array, DType
from .._csr.arrays import Csr
from .._csr.permutation import Order
from .._csr.triplets import Terms


class Access(Enum):
    """How a product reads x."""

    LOCAL = auto()  # mostly from L1
    REGIONAL = auto()  # neighbouring rows share a part of x that is somewhat larger than L1
    SCATTERED = auto()  # nearly always from L2
    PANELS = auto()  # it would be scattered, but the rows are cut into column panels
    HOT = auto()  # it would be scattered, but the most used columns are gathered first


class Sharing(Enum):
    """The way in which a layout lets one stored value stand for several entries."""

    NONE = auto()
    STENCILS = auto()
    BANDS = auto()  # it may have stencils too
    TABLES = auto()  # likewise
    COLUMNS = auto()  # the slices hold ones, and each column has one value
    PAIRS = auto()  # of entries that mirror each other inside a patch; see patch_layout.py


@dataclass(frozen=True)
class Profile:
    """The statistics of a layout. Widths are in slabs of 32 slots."""

    slices: int
    slabs: int  # the sum of the widths, counting at least one for every slice
    total_width: int
    widest: int
    width_variance: float = 0.0
    access: Access = Access.LOCAL
    sharing: Sharing = Sharing.NONE
    x_bytes: int = 0
    dtype: DType = VALUE_TYPES[1]  # of the vectors that it is planned for
    band_bytes: int = 0
    hot_columns: int = 0
    sigma: int = 1
    lane_scatter: float = 0.0  # the share of entries that read far from the lane before them

    @property
    def sorted(self) -> bool:
        return self.sigma > 1


class SliceSizes(NamedTuple):
    """The place, the width and the number of entries of each slice, in NumPy arrays."""

    starts: Array  # the first slab
    widths: Array  # in slabs
    entries: Array  # the slots that are not padding


class PlacedTerms(Protocol):
    """The terms of new values, arranged for the slots of one layout. `Terms` is the model."""

    @property
    def entries(self) -> int: ...

    @property
    def nbytes(self) -> int: ...

    def bind_sum(
        self, backend: Backend, given: Array, target: Array, conjugate: bool, add: bool
    ) -> BoundKernel: ...


@dataclass(frozen=True, kw_only=True)
class Layout(ABC):
    """A matrix in a back end's memory: a `SliceLayout` or a `PatchLayout`.

    With its `order` taken away, it stands for the matrix with its rows and columns in that order.
    What is read from it has values of the storage type. The back end must be active.
    """

    shape: tuple[int, int]
    nnz: int
    slice_height: int
    profile: Profile
    order: Order | None
    values: Array

    @property
    def sigma(self) -> int:
        """The number of rows that are sorted by length together."""
        return self.profile.sigma

    @property
    @abstractmethod
    def nbytes(self) -> int:
        """The size of all its arrays."""

    @property
    @abstractmethod
    def has_slot_for_each_entry(self) -> bool:
        """Whether each entry has an element of `values` to itself, which is its number."""

    @abstractmethod
    def to_csr(self, backend: Backend) -> Csr:
        """Returns the matrix in CSR form."""

    @abstractmethod
    def read_diagonal(self, backend: Backend) -> Array:
        """Returns the main diagonal."""

    @abstractmethod
    def measure_slices(self, backend: Backend) -> SliceSizes:
        """Counts the entries of each slice."""

    @abstractmethod
    def with_own_values(self, backend: Backend) -> Self:
        """Returns it with copies of the arrays that new values change. The others stay shared."""

    @abstractmethod
    def number_entries(self, backend: Backend) -> Csr:
        """Returns the pattern in CSR form. Each value is a number that says where it is stored."""

    @abstractmethod
    def place_terms(self, backend: Backend, terms: Terms, numbers: Array) -> PlacedTerms:
        """Returns the map that stores entry e of `terms` in the entry numbered `numbers[e]`."""


def summarise_widths(widths: Array) -> tuple[int, int, float]:
    """Returns their sum, their maximum and their variance."""
    if len(widths) == 0:
        return 0, 0, 0.0
    total, squares = int(widths.sum()), int(np.dot(wide := widths.astype(np.int64), wide))
    return total, int(widths.max()), (squares * len(widths) - total**2) / len(widths) ** 2

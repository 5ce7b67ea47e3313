"""The arrays of a stored matrix. `_kernels/sell/format.cuh` defines what is in them."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, IntEnum, auto

import numpy as np

from .._base.types import VALUE_TYPES, Array, DType
from .._csr.permutation import Order

STRETCH = 64  # slabs in one work item of fill.cuh
RUN_SEARCH = 256  # slices in one work item of mark_runs

# A `Slice` is seven whole words, and then these fields with their bits.
SLICE_WORDS = ("start", "width", "values", "indices", "base", "row", "leaders")
SLICE_BITS = {
    "encoding": 5, "height": 6, "listed": 1, "paired": 1, "run": 3, "code_bytes": 2, "codes": 14,
}  # fmt: skip
SLICE_BYTES = 32

MAX_SLABS = 2**30  # a slice's place in the index array stays a uint32


class Encoding(IntEnum):
    """The encodings of `_kernels/sell/encodings.cuh`, to which a test holds this list."""

    COLUMNS = 0
    HOT_COLUMNS = 1
    OFFSETS = 2
    DIAGONALS = 3
    STENCIL = 4
    MIRRORED = 5
    CODED_COLUMNS = 6
    CODED_HOT_COLUMNS = 7
    CODED_OFFSETS = 8
    CODED_DIAGONALS = 9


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
    PAIRS = auto()  # of entries that mirror each other inside a patch; see patches.py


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


@dataclass(frozen=True)
class Layout:
    """A matrix in SELL form, in a back end's memory.

    With several `panels`, stored row `p * shape[0] + r` is the part of row `r` in column panel `p`.
    With an `order`, all else describes the matrix with its rows and columns in that order.
    With `column_values`, each entry is its slot's value times that of its column.
    """

    shape: tuple[int, int]
    nnz: int
    slice_height: int
    panels: int
    profile: Profile
    slices: Array
    row_list: Array
    indices: Array
    values: Array
    hot_columns: Array
    order: Order | None = None
    column_values: Array | None = None

    @property
    def arrays(self) -> tuple[Array, Array, Array, Array]:
        """These are the first arguments of every kernel that reads the matrix."""
        return self.slices, self.row_list, self.indices, self.values

    @property
    def sigma(self) -> int:
        return self.profile.sigma

    @property
    def shares_values(self) -> bool:
        return self.profile.sharing is not Sharing.NONE

    @property
    def nbytes(self) -> int:
        parts = (*self.arrays, self.hot_columns, self.order, self.column_values)
        return sum(part.nbytes for part in parts if part is not None)


def summarise_widths(widths: Array) -> tuple[int, int, float]:
    """Returns their sum, their maximum and their variance."""
    if len(widths) == 0:
        return 0, 0, 0.0
    total, squares = int(widths.sum()), int(np.dot(wide := widths.astype(np.int64), wide))
    return total, int(widths.max()), (squares * len(widths) - total**2) / len(widths) ** 2


def unpack_slices(slices: Array) -> dict[str, Array]:
    """Returns each field of the slices, which are in a NumPy array."""
    *words, bits = slices.view(np.uint32).T.astype(np.int64)
    fields = dict(zip(SLICE_WORDS, words, strict=True))
    for name, size in SLICE_BITS.items():
        bits, fields[name] = np.divmod(bits, 1 << size)
    return fields

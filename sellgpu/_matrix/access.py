"""What the layers above may take from a `SELLMatrix`. As methods, these would reach users too."""

from __future__ import annotations

from typing import Any

from .._base.types import DType
from .._csr.arrays import Csr
from .._csr.given_order import GivenOrder
from .._csr.sampled import Coordinates
from .._csr.values import cast
from .._interop import takes_tensors
from .._operators.orientations import Orientation
from .._sell.family import Family
from .._sell.options import Options
from .._sell.slots import Slots
from .._sell.snapshot import Snapshot
from .._sell.stored import Stored
from .._sell.value_order import as_matrix
from .sell_matrix import SELLMatrix, blank, convert_on, from_csr


@takes_tensors
def converted(a: Any, **options: Any) -> SELLMatrix:
    """As `SELLMatrix`, for a matrix whose `data` no user has, so that its order is not kept.

    It is for one solve, and so gets no patches.
    """
    dtype = options.pop("dtype", None)
    return with_given_order(blank()._take(a, dtype, options, seeks_patches=False), None)


def with_given_order(A: SELLMatrix, given: GivenOrder | None) -> SELLMatrix:
    """Return a matrix that takes over the storage of the new matrix `A`, and has that order."""
    return blank()._join(Family(A._stored, A._family.options, given), Orientation())


def alias_of(A: SELLMatrix) -> SELLMatrix:
    """Return another object for the same matrix, which follows its values."""
    return blank()._join(A._family, A._orientation)


def stored_like(
    like: SELLMatrix, csr: Csr, dtype: DType | None = None, **options: Any
) -> SELLMatrix:
    """Convert a part of a preconditioner for the device of `like`, and by default its dtype."""
    backend, placement = like._backend, like._family.options.placement()
    data = cast(backend, csr.data, like.dtype if dtype is None else dtype, "dtype")
    return from_csr(csr._replace(data=data), Options(**options).over(placement, None), backend)


def to_csr_order(A: SELLMatrix, order: object, shape: tuple[int, ...]) -> SELLMatrix | None:
    """Return the matrix `P` for which ``P @ values.reshape(-1)`` is in the order of CSR entries.

    It is None if values of that shape and `order` are in that order already, and a `ValueError` if
    they do not fit or `order` is needed. `P` is a float32 permutation matrix that also sums
    duplicates, so its product is differentiable. It is made once, which waits for the device.
    """
    source = A._orders.choose(order, tuple(shape), A._stored.entries)
    if source is A._orders.csr:
        return None
    if A._reordering is None:
        with (backend := A._backend).activate():
            P = as_matrix(backend, source, A._stored.entries())
        A._reordering = convert_on(backend, A._family.options, P)
    return A._reordering


def csr_of(A: SELLMatrix) -> Csr:
    """Return a copy in the memory of its back end, which must be active."""
    return A._stored.entries()


def stored_of(A: SELLMatrix) -> Stored:
    return A._stored


def snapshot_of(A: SELLMatrix) -> Snapshot:
    """Return its product with the values that it has now. All writes to them must be done."""
    return Snapshot(A._family, A._orientation)


def given_options(A: SELLMatrix) -> Options:
    return A._family.options


def slots_of(A: SELLMatrix, adjoint: bool) -> Slots:
    """Return the pattern of `A` or of `A.H`, for values in A's order. Activate its back end."""
    return A._family.slots(A._orientation, adjoint)


def coordinates_of(A: SELLMatrix) -> Coordinates:
    return A._family.coordinates(A._orientation)

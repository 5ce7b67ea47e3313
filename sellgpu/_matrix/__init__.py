"""`SELLMatrix`, and the functions through which the layers above reach its storage."""

from .access import (
    alias_of,
    converted,
    coordinates_of,
    csr_of,
    given_options,
    slots_of,
    snapshot_of,
    stored_like,
    stored_of,
    to_csr_order,
    with_given_order,
)
from .sell_matrix import SELLMatrix, from_csr, refill

__all__ = [
    "SELLMatrix",
    "alias_of",
    "converted",
    "coordinates_of",
    "csr_of",
    "from_csr",
    "given_options",
    "refill",
    "slots_of",
    "snapshot_of",
    "stored_like",
    "stored_of",
    "to_csr_order",
    "with_given_order",
]

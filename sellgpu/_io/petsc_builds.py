"""Notices values that seem to come from a single-precision complex or a quadruple-precision PETSc.

They are as long as float64 and complex128, and the file does not name its type. But the bits of
one type make odd numbers of the other. A few round values may give no such hint.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

SAMPLE_SIZE = 4096
ENOUGH_VALUES = 8  # So many different values do not fit a pattern of bits by chance.


def doubt_about(values: NDArray[Any]) -> str | None:
    """Return what to tell the user if the values, as they were read, seem to be of another type."""
    sample = np.unique(values.ravel()[:: values.size // SAMPLE_SIZE | 1])
    if values.dtype == np.float64 and _seem_complex64(sample[sample != 0]):
        return (
            "its values are read as float64, but seem to be from a single-precision complex build "
            "of PETSc. If so, values.astype('>f8').view('>c8') gives the true ones"
        )
    if values.dtype == np.complex128 and _seem_float128(sample):
        return (
            "its values are read as complex128, but seem to be from a quadruple-precision build "
            "of PETSc. If so, they are wrong; save them in double precision"
        )
    return None


def _seem_complex64(values: NDArray[Any]) -> bool:
    """A real part would be the upper half of a double's bits, and an imaginary part the lower."""
    bits = values.view(np.uint64)
    upper, lower = (bits >> 32).astype(np.int64), (bits & 0x7FFFFFFF).astype(np.int64)
    if not lower.any():
        # Doubles of at most 21 bits are small round numbers, which seldom need all 21.
        exponents = np.frexp(values)[1]
        full = exponents[upper & 1 == 1]
        extreme = int(np.count_nonzero(abs(exponents) > 64))
        # A stencil of integers, such as 4 and -1, would look like 512 and -1/128.
        singles = abs(upper.astype(np.uint32).view(np.float32))
        is_stencil = 1 in singles and singles.max() > 1 and (singles == singles.round()).all()
        is_odd = extreme >= 2 or (3 * len(full) > len(values) and len(set(full)) > 3)
        return bool(is_stencil or is_odd)

    # A double that was widened from single precision has only the first 3 bits of its lower half.
    telling = lower & 0x1FFFFFFF != 0
    upper, lower = upper[telling], lower[telling]
    real_exponents, imaginary_exponents = upper >> 23 & 0xFF, lower >> 23
    are_alike = (abs(real_exponents - imaginary_exponents) <= 16) | (real_exponents == 0)
    if len(np.unique(imaginary_exponents)) > 1 and len(np.unique(lower)) >= ENOUGH_VALUES:
        return bool(are_alike.mean() > 0.9)
    are_round = (upper | lower) & 0xFFF == 0  # A double has no such gap amid its digits.
    return bool(telling.any() and (are_alike & are_round).all())


def _seem_float128(values: NDArray[Any]) -> bool:
    """The long exponent would keep each real part near 2, and the imaginary part would be noise."""
    values = values[values.imag != 0]
    real_exponents, imaginary_exponents = np.frexp(values.real)[1], np.frexp(values.imag)[1]
    is_noise = abs(imaginary_exponents) > 200
    return bool(len(values) and (abs(real_exponents) <= 8).all() and is_noise.mean() > 0.5)

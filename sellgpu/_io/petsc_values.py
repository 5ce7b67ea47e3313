"""Decodes the values of a PETSc file, and asks for their type where it is in doubt.

The file gives only their size. Values of 8 bytes are float64 or, from a rare build, complex64, and
those of 16 bytes are complex128 or float128. The usual type is taken unasked only if the bits make
more likely numbers in it than in the rare one. The rare type is never taken unasked.
"""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

SIZES = {"float32": 4, "float64": 8, "complex64": 8, "complex128": 16, "float128": 16}
USUAL_AND_RARE = {8: ("float64", "complex64"), 16: ("complex128", "float128")}
SAMPLE_SIZE = 4096
DISTINCT_VALUES = 64
BITS_FOR_A_LENGTH = 5
ROUNDING_BITS = 8  # Mantissas that differ only in so many last bits count as one.
BITS_FOR_A_SURPRISE = 12  # This is for noise, and for a size beyond the range of float32.
# An imaginary part that is this many powers of 2 away from the real parts is taken for noise.
NOISE_DISTANCE = {"complex64": 32, "complex128": 160}
CLUSTER_WIDTH = 24  # Imaginary parts within this many powers of 2 are small losses, and no noise.


@np.errstate(all="ignore")
def usual_type(arrays: list[NDArray[np.void]]) -> str:
    """Return the usual type for the arrays of one file, or raise if they leave it in doubt.

    The first array whose two readings differ decides, so a matrix can settle a constant vector.
    """
    if arrays[0].itemsize not in USUAL_AND_RARE:
        return "float32"
    usual, rare = USUAL_AND_RARE[arrays[0].itemsize]
    for raw in arrays:
        distinct = np.unique(raw[:: len(raw) // SAMPLE_SIZE | 1])
        sample = distinct[:: len(distinct) // DISTINCT_VALUES + 1].copy()
        as_usual, as_rare = _as_type(sample, usual), _as_type(sample, rare)
        if (differ := as_usual != as_rare).any():
            if not _is_in_doubt(as_usual, as_rare):
                break
            raise ValueError(
                "a PETSc file does not say what type its values have, and it reads either way: the "
                "bytes of one value mean "
                f"{as_usual[differ][0]:g} in {usual} and {as_rare[differ][0]:g} in {rare}. Pass "
                f"petsc_dtype={usual!r} or petsc_dtype={rare!r}, as PETSc was built "
                "(--petsc-dtype on the command line)"
            )
    return usual


@np.errstate(all="ignore")
def decode(raw: NDArray[np.void], dtype: str) -> NDArray[Any]:
    values = _as_type(raw, dtype)
    if dtype == "float128" and (np.isinf(values) & (_quadruple_exponents(raw) != 0x7FFF)).any():
        raise ValueError("a value, read as float128, is beyond the range of float64")
    return values


def _as_type(raw: NDArray[np.void], dtype: str) -> NDArray[Any]:
    if dtype != "float128":
        return raw.view(np.dtype(dtype).newbyteorder(">")).astype(dtype)
    # NumPy's float128 is not IEEE's binary128, so this rounds the first 64 bits to a double.
    high, low = raw.view(">u8").reshape(-1, 2).T
    exponents, fractions = _quadruple_exponents(raw), high << 16 >> 1 | low >> 49 | (low << 15 != 0)
    sizes = np.ldexp((fractions | 1 << 63).astype(np.float64), exponents - 16383 - 63)
    sizes[(exponents == 0x7FFF) & (fractions != 0)] = np.nan
    return np.where(high >> 63, -sizes, sizes)


def _quadruple_exponents(raw: NDArray[np.void]) -> NDArray[np.int32]:
    return raw.view(">u2")[::8].astype(np.int32) & 0x7FFF


def _is_in_doubt(usual: NDArray[Any], rare: NDArray[Any]) -> bool:
    """Return whether the `rare` reading of the same bits is as likely as the `usual` one."""
    if not np.isfinite(rare).all():
        return False
    if usual.dtype.kind == "f":
        noise = BITS_FOR_A_SURPRISE * _noisy_parts(rare)
        return _description_length(rare) + noise <= _description_length(usual)
    if np.count_nonzero(rare) < np.count_nonzero(usual):  # Some are purely imaginary.
        return False
    is_noisy = 4 * _noisy_parts(usual) > int(np.count_nonzero(usual.imag))
    return is_noisy or _description_length(rare) <= _description_length(usual.real)


def _noisy_parts(z: NDArray[Any]) -> int:
    """Count the imaginary parts that are far in size from every real part, and from each other.

    Read as an imaginary part, the second half of a real number has a random exponent.
    """
    real, imaginary = (np.log2(abs(part[part != 0])) for part in (z.real, z.imag))
    if len(real) == 0 or (len(set(imaginary.round(2))) > 2 and np.ptp(imaginary) < CLUSTER_WIDTH):
        return 0
    return int((abs(imaginary[:, None] - real) > NOISE_DISTANCE[z.dtype.name]).all(axis=1).sum())


def _description_length(values: NDArray[Any]) -> float:
    """Return about how many bits it takes to write the values down, singly or as multiples of one.

    True values are shorter than misread ones: this is Rissanen's minimum description length.
    """
    if values.dtype.kind == "c":
        return _description_length(values.real) + _description_length(values.imag)
    sizes = np.unique(abs(values[np.isfinite(values) & (values != 0)]))
    if len(sizes) == 0:
        return 0
    fractions = [Fraction(float(size)) for size in sizes]
    unit = Fraction(
        math.gcd(*(each.numerator for each in fractions)), max(f.denominator for f in fractions)
    )
    multiples = sum(2 * math.log2(each // unit) + 1 for each in fractions)
    return min(_bits(sizes), _bits(np.array([unit], sizes.dtype)) + multiples)


def _bits(sizes: NDArray[Any]) -> float:
    """Return the length of the mantissas, and of the exponents counted from the median one."""
    mantissas, exponents = np.frexp(sizes)
    steps = exponents - exponents[median := len(sizes) // 2]
    steps[median] = exponents[median] - 1
    bits = np.sum(2 * np.log2(2 + abs(steps)) + BITS_FOR_A_SURPRISE * (abs(exponents) > 128))
    precision = np.finfo(sizes.dtype).nmant + 1
    earlier: dict[int, float] = {}
    for size, mantissa, exponent in zip(sizes, mantissas.tolist(), exponents.tolist(), strict=True):
        binary = mantissa.as_integer_ratio()[0].bit_length()
        digits = np.format_float_scientific(size).partition("e")[0].replace(".", "")
        shortened = BITS_FOR_A_LENGTH + min(binary, math.log2(10) * len(digits))
        # A value that is an earlier one doubled a few times takes a bit for each doubling.
        alike = round(mantissa * 2 ** (precision - ROUNDING_BITS))
        bits += min(shortened, precision, exponent - earlier.get(alike, -math.inf))
        earlier[alike] = exponent
    return float(bits)

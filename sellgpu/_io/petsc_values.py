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
# An imaginary part that is this many powers of 2 away from the real parts is taken for noise.
NOISE_DISTANCE = {"complex64": 32, "complex128": 160}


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
                "a PETSc file does not say what type its values have, and one of these is "
                f"{as_usual[differ][0]:g} as {usual} and {as_rare[differ][0]:g} as {rare}. Pass "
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
    if usual.dtype.kind == "c":
        if np.count_nonzero(rare) < np.count_nonzero(usual):  # Some are purely imaginary.
            return False
        return _has_noise(usual) or _description_length(rare) <= _description_length(usual.real)
    return not _has_noise(rare) and _description_length(rare) <= _description_length(usual)


def _has_noise(z: NDArray[Any]) -> bool:
    """Read as an imaginary part, the second half of a real number has a random exponent."""
    parts = np.unique(z.imag[z.imag != 0])
    distances = abs(np.frexp(parts)[1] - np.frexp(abs(z.real).max())[1])
    return 4 * int(np.count_nonzero(distances > NOISE_DISTANCE[z.dtype.name])) > len(parts)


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
    return min(sum(map(_bits, sizes)), _bits(sizes.dtype.type(unit)) + multiples)


def _bits(size: np.floating[Any]) -> float:
    """Return the length of an exponent, and of a whole mantissa or its binary or decimal digits."""
    fraction, exponent = math.frexp(size)
    binary = fraction.as_integer_ratio()[0].bit_length()
    digits = np.format_float_scientific(size).partition("e")[0].replace(".", "")
    shortened = BITS_FOR_A_LENGTH + min(binary, math.log2(10) * len(digits))
    return min(shortened, np.finfo(size).nmant + 1) + 2 * math.log2(2 + abs(exponent - 1))

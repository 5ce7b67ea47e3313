"""What decides the choice of solver must not depend on one large entry, or on units."""

import numpy as np
import pytest
import scipy.sparse as sp

from sellgpu import SELLMatrix
from sellgpu._cli.properties import diagonal_signs, dominant_rows, symmetry
from sellgpu.linalg._preconditioners.properties import properties_of


def tridiagonal(lower, diagonal, upper, **changes):
    """A change such as `at_2_3=1` sets one entry."""
    a = sp.diags_array([lower, diagonal, upper], offsets=[-1, 0, 1], shape=(8, 8)).toarray()
    for place, value in changes.items():
        a[tuple(map(int, place.split("_")[1:]))] = value
    return a


HERMITIAN = {
    "exactly": tridiagonal(-1.0, 2.0, -1.0),
    "zero": np.zeros((8, 8)),
    "complex": tridiagonal(1j, 2.0, -1j),
    "a rounding apart": tridiagonal(-1.0, 2.0, -1 - 4e-16),
    "noise where an entry cancels": tridiagonal(-1.0, 2.0, -1.0, at_1_5=1e-17, at_5_1=-3e-17),
    "noise and a penalty": tridiagonal(-1.0, 2.0, -1.0, at_1_5=1e-17, at_1_1=1e30),
    "noise and weak couplings": tridiagonal(-1e-6, 2.0, -1e-6, at_1_5=1e-23),
    "noise in a saddle point": tridiagonal(-1.0, 2.0, -1.0, at_1_5=1e-17, at_1_1=0),
    "no diagonal": tridiagonal(1.0, 0.0, 1 + 4e-16),
    "only noise off the diagonal": tridiagonal(1e-17, 2.0, -3e-17),
    "noise beside multipliers": tridiagonal(
        0.0, 2.0, 0.0, at_0_0=0, at_0_1=1, at_1_0=1, at_0_2=1, at_2_0=1, at_1_2=1e-17
    ),
}
NOT_HERMITIAN = {
    "a penalty": tridiagonal(-1.9, 2.1, -0.1, at_3_3=1e30),
    "only beside a penalty": tridiagonal(-1.0, 2.0, -1.0, at_3_3=1e60, at_3_4=0),
    "only beside a large pair": tridiagonal(-1.0, 2.0, -1.0, at_3_4=1e30, at_4_3=1e30, at_3_2=-2),
    "a tiny diagonal": tridiagonal(-1.0, 1e-40, -1.001),
    "no diagonal": tridiagonal(1.0, 0.0, -1.0),
    "an entry above with no mirror": tridiagonal(-1.0, 2.0, -1.0, at_1_5=0.1),
    "an entry below with no mirror": tridiagonal(-1.0, 2.0, -1.0, at_5_1=0.1),
    "one of each": tridiagonal(-1.0, 2.0, -1.0, at_5_1=0.1, at_1_6=1e-17),
    "slightly": tridiagonal(-1.0, 2.0, -1 - 1e-10),
    "complex symmetric": tridiagonal(1j, 2.0, 1j),
    "a complex diagonal": tridiagonal(-1.0, 2 + 1e-3j, -1.0),
    "an infinity on one side": tridiagonal(-1.0, 2.0, -1.0, at_3_4=np.inf),
}


@pytest.mark.parametrize(
    ("a", "wanted"),
    [pytest.param(a, True, id=name) for name, a in HERMITIAN.items()]
    + [pytest.param(a, False, id=f"not, {name}") for name, a in NOT_HERMITIAN.items()],
)
def test_symmetry_in_any_units(backend, rng, a, wanted):
    for units in (np.ones(8), np.full(8, 1e-100), 10 ** rng.uniform(-40, 40, 8)):
        scaled = sp.csr_array(a * np.outer(units, units))
        assert properties_of(SELLMatrix(scaled, backend=backend)).is_hermitian == wanted


def test_symmetric_is_not_hermitian():
    assert properties_of(SELLMatrix(sp.csr_array(tridiagonal(1j, 2.0, 1j)))).is_symmetric
    assert not properties_of(SELLMatrix(sp.csr_array(tridiagonal(1j, 2.0, -1j)))).is_symmetric


@pytest.mark.parametrize(
    ("bands", "word"),
    [
        ((-1.0, 2.0, -1.0), "symmetric"),
        ((1j, 2.0, -1j), "Hermitian"),
        ((1j, 2.0, 1j), "complex symmetric"),
        ((1j, 2.0, 2j), "not symmetric"),
    ],
)
def test_the_word_for_symmetry(bands, word):
    assert symmetry(SELLMatrix(sp.csr_array(tridiagonal(*bands)))) == word


def test_signs_on_the_diagonal():
    diagonal = [1e30, 1e-300, np.inf, 2 + 1e-17j, -1e-300, 0, 1e-300j, 1 + 1j, np.nan]
    counts = diagonal_signs(sp.diags_array(diagonal, format="csr"))
    assert counts == {"positive": 4, "negative": 1, "zero": 1, "other": 3}


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
def test_dominance_in_any_units(rng, dtype):
    a = tridiagonal(-0.1, 0.3, -0.2, at_2_2=1e10, at_3_3=0, at_4_4=0.299, at_5_5=np.nan)
    scaled = sp.csr_array(a * 10 ** rng.uniform(-20, 20, (8, 1)), dtype=dtype)
    assert dominant_rows(scaled) == {"strictly": 3, "weakly": 2, "not": 3}

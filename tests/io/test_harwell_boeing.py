"""Harwell-Boeing and Rutherford-Boeing, as Fortran programs write them."""

import numpy as np
import pytest
import scipy.io
from samples import OTHER, loaded, tar
from support import power_law

from sellgpu._io.reading import read_vector

# Its numbers touch, as Fortran's fixed fields allow.
SYMMETRIC = """\
A lower triangle and a right-hand side                                  KEY
             5             1             1             2             1
RSA                        3             3             4             0
(4I1)           (4I1)           (1P,3D10.3)         (3E10.3)
F                          1             0
1345
1223
 4.000D+00-1.000D+00 5.000D 00
 6.000D+00
 0.100E+01-0.200E+01 0.300-100
"""
VALUES = [[4, -1, 0], [-1, 5, 0], [0, 0, 6]]


def file(kind, values):
    """Return a 2 x 2 Rutherford-Boeing file whose only entry is in row 2 and column 1."""
    header = f"title\n3 1 1 {int(bool(values))}\n{kind} 2 2 1 0\n(3I2) (1I2) (2E9.2)\n"
    return f"{header}1 2 2\n2\n{values}"


@pytest.mark.parametrize("ending", ["\n", "\r\n", "   \n"])
def test_a_symmetric_system(stored, ending):
    path = stored(SYMMETRIC.replace("\n", ending))
    assert loaded(path) == VALUES
    assert read_vector(path, 3).tolist() == [1, -2, 0.3e-100]


@pytest.mark.parametrize(
    ("kind", "values", "lower", "upper"),
    [
        ("rua", "1.5", 1.5, 0),
        ("rza", "1.5", 1.5, -1.5),
        ("psa", "", 1, 1),
        ("csa", "1.0 2.0", 1 + 2j, 1 + 2j),
        ("cha", "1.0 2.0", 1 + 2j, 1 - 2j),
    ],
)
def test_types(stored, kind, values, lower, upper):
    assert loaded(stored(file(kind, values))) == [[0, upper], [lower, 0]]


def three_by_three(form, values):
    """Return a file of a full 3 x 3 matrix, with leftovers after its pointers and its indices."""
    header = f"title\n4 1 1 2 unused\nRUA 3 3 9 0\n(6I2) (12I1) {form}\n"
    return f"{header} 1 4 710 3 3\n123123123777\n{values}\n"


NINE = [1.5, -2, -3, 4, -5, -6, 7, -8, -9]


@pytest.mark.parametrize("leftovers", [[], [-5]])
@pytest.mark.parametrize(
    ("form", "starts", "field"),
    [
        ("(5E16.8)", ("", ""), "{:16.8E}"),
        ("(5E16.8)  NOTE", ("", ""), " {:.1E}"),
        ("(5(1PE16.8))", ("", ""), "{:16.8E}"),
        ("(5(1X,E15.8))", ("", ""), " {:15.8E}"),
        ("(1X,5E16.8)", (" ", " "), "{:16.8E}"),
        ("(1X,1P5E15.8)", (" ", " "), "{:15.8E}"),
        ("(2X,5(ES15.8))", ("  ", ""), "{:15.8E}"),
        ("(T2,5E15.8)", (" ", " "), "{:15.8E}"),
        ("(TR3,TL1,5E15.8)", ("  ", "  "), "{:15.8E}"),
        ("(2(2F4.1),F4.1)", ("", ""), "{:4.1f}"),
    ],
)
def test_formats_and_leftovers(stored, form, starts, field, leftovers):
    rows = zip(starts, (NINE[:5], NINE[5:] + leftovers), strict=True)
    values = "\n".join(start + "".join(map(field.format, row)) for start, row in rows)
    assert loaded(stored(three_by_three(form, values))) == np.reshape(NINE, (3, 3)).T.tolist()


@pytest.mark.parametrize("last", [" 7.0 8.0 9.0", " 7.0 8.0 9.0 5.0", " 7.0 8.0 9.0 5.0 5.0"])
def test_a_leftover_does_not_fill_an_empty_field(stored, last):
    with pytest.raises(ValueError, match=r"expected 9 numbers, and there are [78]"):
        loaded(stored(three_by_three("(5F4.1)", f" 1.0     3.0 4.0 5.0\n{last} 6.0")))


def test_a_number_that_is_longer_than_the_last_field(stored):
    path = stored(three_by_three("(5F4.1)", " 1.0 2.0 3.0 4.0 5.0\n 6.0 7.0 8.0 9.25 5.0"))
    assert loaded(path)[2][2] == 9.25


@pytest.mark.parametrize("scale", [1, 2, -1])
def test_a_scale_factor_shifts_fixed_fields(stored, scale):
    values = "".join(f"{value * 10**scale:10.3f}" for value in NINE)
    path = stored(three_by_three(f"({scale}P,9F10.3)", values))
    assert loaded(path) == np.reshape(NINE, (3, 3)).T.tolist()


def test_what_scipy_writes(rng, tmp_path):
    scipy.io.hb_write(path := tmp_path / "a.rua", a := power_law(rng, 30, 20))
    np.testing.assert_allclose(loaded(path), a.toarray(), rtol=1e-15)


def test_the_archive_of_suitesparse(stored):
    coordinates = OTHER.replace(b"2 1", b"2 2") + b"9\n10\n"
    archive = tar({"m/m_coord.mtx": coordinates, "m/m.rb": SYMMETRIC.encode()})
    assert loaded(stored(archive)) == VALUES


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("RSA", "RSE", "line 3: only an assembled matrix"),
        ("(1P,3D10.3)", "(3A10)", r"line 4: '\(3A10\)' is not a Fortran format"),
        ("1345", "1435", "the columns' pointers do not rise from 1 to 5"),
        ("1223", "1224", "the row index 4 is outside 1 to 3"),
        ("1223", "1213", "line 3: .* one triangle is stored, and the file has both"),
        (" 6.000D+00", "", "lines 8 to 9: expected 4 numbers, and there are 3"),
        (" 6.000D+00", " 6,000D+00", "lines 8 to 9: a field is not a number"),
        (" 6.000D+00", " 6.00D+999", "lines 8 to 9: .* does not fit float64"),
        (" 6.000D+00", "      6000", "lines 8 to 9: '6000' is ambiguous"),
        (" 6.000D+00", "     6.000", "lines 8 to 9: '6.000' is ambiguous"),
    ],
)
def test_faults(stored, old, new, cause):
    with pytest.raises(ValueError, match=f"/input: {cause}"):
        loaded(stored(SYMMETRIC.replace(old, new)))

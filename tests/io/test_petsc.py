"""PETSc's files with several objects or any type of values. PETSc 3.26 saved those in `data`."""

from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from samples import DATA, DENSE, PETSC, band, loaded, petsc

from sellgpu._io.reading import read_vector

MATRIX, VECTOR = petsc(PETSC, [1.5, -2]), petsc([1211214, 2], [7, 8])


def test_a_matrix_and_a_vector_in_either_order():
    first, second = DATA / "petsc-mat-vec.dat", DATA / "petsc-vec-mat.dat"
    assert np.shape(loaded(second)) == (12, 12)
    assert loaded(first) == loaded(second)
    assert read_vector(first, 12).tolist() == read_vector(second, 12).tolist() == [*range(1, 13)]


@pytest.mark.parametrize("kind", [1211213, 1211215, 1211217, *range(1211219, 1211226)])
def test_objects_of_other_classes(stored, kind):
    other = petsc([kind, 3, 1, 4], [0.5])
    for data in (MATRIX + other + VECTOR, other + VECTOR + MATRIX + other):
        assert loaded(stored(data)) == DENSE
        assert read_vector(stored(data), 2).tolist() == [7, 8]


def test_the_first_vector_is_the_right_side_and_the_others_have_names(stored):
    index_set = petsc([1211218, 2, 1, 0])
    path = stored(MATRIX + index_set + VECTOR + petsc([1211214, 2], [5, 6]))
    assert read_vector(path, 2).tolist() == [7, 8]
    assert read_vector(f"{path}:Vec2", 2).tolist() == [5, 6]


def test_a_vector_after_a_mesh_may_be_its_coordinates(stored):
    with pytest.raises(ValueError, match="several vectors: Vec1, Vec2"):
        read_vector(stored(MATRIX + petsc([1211221, 1]) + VECTOR + VECTOR), 2)


def quadruple(value):
    """Return the bytes of IEEE's binary128."""
    size = abs(Fraction(value))
    exponent = int(np.floor(np.log2(float(size)))) if size else -16382
    bits = ((exponent + 16382) << 112) + round(size / Fraction(2) ** (exponent - 112))
    return (bits + (int(value < 0) << 127)).to_bytes(16)


def encoded(values, dtype):
    if dtype == "float128":
        return b"".join(map(quadruple, values))
    return np.array(values, np.dtype(dtype).newbyteorder(">")).tobytes()


def matrix_file(dense, dtype="float64"):
    a = sp.csr_array(dense)
    header = petsc([1211216, *a.shape, a.nnz, *np.diff(a.indptr), *a.indices])
    return header + encoded(a.data.tolist(), dtype)


def vector_file(values, dtype):
    return petsc([1211214, len(values)]) + encoded(values, dtype)


FACTORS = [*range(1, 65), *(n**2 for n in range(9, 130, 7)), 1e6, 2.1e11, 0.1, 1 / 3, 1e-9, 2**-10]


@pytest.mark.parametrize("dtype", ["complex64", "float128"])
def test_a_rare_type_is_asked_for(stored, dtype):
    for factor in FACTORS:
        path = stored(matrix_file(a := factor * band(6), dtype))
        with pytest.raises(ValueError, match=f"/input: .*petsc_dtype='{dtype}'.*--petsc-dtype"):
            loaded(path)
        wanted = a.astype(np.complex64) if dtype == "complex64" else a
        assert loaded(path, petsc_dtype=dtype) == wanted.tolist()


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
def test_a_usual_type_is_not(stored, dtype):
    for factor in FACTORS:
        path = stored(matrix_file(a := factor * band(6), dtype))
        assert loaded(path) == loaded(path, petsc_dtype=dtype) == a.astype(dtype).tolist()


@pytest.mark.parametrize("factor", [1, 1 + 0.1j, 0.73 - 1.9j, 1 + 1e-12j])
def test_penalties_and_scaled_rows_do_not_hide_complex64(stored, rng, factor):
    penalised = [np.diag([10.0**k, 0, 0, 0, 0, 10.0**k]) for k in range(6, 37, 2)]
    matrices = [factor * band(6) + each for each in penalised]
    matrices += [10 ** rng.uniform(-10, 10, (6, 1)) * factor * band(6) for _ in range(20)]
    for a in matrices:
        with pytest.raises(ValueError, match="petsc_dtype='complex64'"):
            loaded(stored(matrix_file(a, "complex64")))
        assert loaded(stored(matrix_file(a, a.dtype.name))) == a.tolist()


RANDOM = np.random.default_rng(0).normal(size=(2, 400))


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        *(
            ("complex64", z)
            for z in (RANDOM[0] + 1j * RANDOM[1], [4 + 0.5j, -1], [1, 1], [2j, -1j])
        ),
        *(("complex64", x) for x in (RANDOM[0], [2e6, -1e6], [4, -1, 0], [2.1, -1])),
        *(("float128", x) for x in (RANDOM[0], [Fraction(1, 3), Fraction(-1, 10), 0], [1, 1])),
    ],
)
def test_vectors_of_a_rare_type(stored, dtype, values):
    path = stored(vector_file(values, dtype))
    with pytest.raises(ValueError, match=f"petsc_dtype='{dtype}'"):
        read_vector(path, len(values))
    wanted = np.array(values, dtype.replace("128", "64"))
    np.testing.assert_array_equal(read_vector(path, len(values), dtype), wanted)


@pytest.mark.parametrize(
    "values",
    [
        *(RANDOM[0], RANDOM[0].round(2), RANDOM[0].astype(np.float32), RANDOM[0] + 1j * RANDOM[1]),
        *([4, -1, 1e30], [4, -1, 2.0**100], np.arange(40) / 1024, [0, np.inf, np.nan]),
        *([1, 1], [0, 0], [2, 2], [2j, -1j], [2, 1j]),
    ],
)
def test_vectors_of_a_usual_type(stored, values):
    for dtype in ("complex128", "float64")[: 1 + np.isrealobj(values)]:
        path = stored(vector_file(values, dtype))
        np.testing.assert_array_equal(read_vector(path, len(values)), values)


def test_the_matrix_settles_the_type_of_its_vector(stored):
    vector = vector_file([1 / 128] * 6, "float64")
    assert vector == vector_file([1] * 6, "complex64")
    path = stored(matrix_file(band(6), "float64") + vector)
    assert read_vector(path, 6).tolist() == [1 / 128] * 6


def test_the_ends_of_quadruple_precision(stored):
    infinity, nan, huge = (bytes.fromhex(start.ljust(32, "0")) for start in ("ffff", "7fff8", "5"))
    x = read_vector(stored(petsc([1211214, 2]) + infinity + nan), 2, "float128")
    np.testing.assert_array_equal(x, [-np.inf, np.nan])
    with pytest.raises(ValueError, match="beyond the range of float64"):
        read_vector(stored(petsc([1211214, 1]) + huge), 1, "float128")


def test_a_wrong_type(stored):
    with pytest.raises(ValueError, match="have 8 bytes, and petsc_dtype='float128' has 16"):
        loaded(stored(MATRIX), petsc_dtype="float128")
    with pytest.raises(ValueError, match=r"petsc_dtype must be 'float32', .* not 'double'"):
        loaded(stored(MATRIX), petsc_dtype="double")

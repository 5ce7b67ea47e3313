"""PETSc's files with several objects or half a matrix. PETSc 3.26 saved those in `data`."""

import re

import numpy as np
import pytest
import scipy
import scipy.sparse as sp
from samples import DATA, DENSE, PETSC, loaded, petsc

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


def test_the_advice_for_one_triangle_gives_the_whole_matrix():
    with pytest.warns(UserWarning, match=r"sbaij\.dat: .* only the upper triangle") as caught:
        a = sp.csr_array(loaded(DATA / "petsc-sbaij.dat"))
    recipe = re.search(r"and use (.*), or save", str(caught[0].message))[1]
    wanted = sp.diags_array([-1.5, 6.25, -1.5], offsets=[-1, 0, 1], shape=(12, 12))
    assert (eval(recipe, {"a": a, "scipy": scipy}) != wanted).nnz == 0


def saved(dense):
    a = sp.csr_array(dense)
    return petsc([1211216, *a.shape, a.nnz, *np.diff(a.indptr), *a.indices], a.data)


@pytest.mark.parametrize("block_size", [2, 3])
def test_a_triangle_of_blocks(stored, block_size):
    with pytest.warns(UserWarning, match="only the upper triangle"):
        loaded(stored(saved(np.kron(np.triu(np.ones((3, 3))), np.ones((block_size, block_size))))))


@pytest.mark.parametrize("offset", [None, -1])
@pytest.mark.parametrize("dense", [np.eye(6), np.tril(np.ones((6, 6))), np.ones((6, 6))])
def test_a_matrix_that_cannot_be_sbaij_gets_no_warning(stored, dense, offset):
    dense = dense if offset is None else np.triu(dense, offset)
    assert loaded(stored(saved(dense))) == dense.tolist()


RANDOM = np.random.default_rng(0).normal(size=(2, 40))


def vector_file(values, dtype):
    return petsc([1211214, len(values)], values, value=dtype)


@pytest.mark.parametrize(
    "values", [RANDOM[0] + 1j * RANDOM[1], RANDOM[0], [4 + 0.5j, -1], [2e6, -1e6], [4, -1, 0]]
)
def test_single_precision_complex_values_get_advice_that_works(stored, values):
    with pytest.warns(UserWarning, match="single-precision complex") as caught:
        misread = read_vector(stored(vector_file(values, ">c8")), len(values))
    recipe = re.search(r"If so, (.*) gives", str(caught[0].message))[1]
    np.testing.assert_array_equal(eval(recipe, {"values": misread}), np.complex64(values))


def test_a_matrix_in_quadruple_precision(stored):
    third, tenth = "3ffd" + "5" * 28, "3ffb" + "9" * 27 + "a"
    with pytest.warns(UserWarning, match="quadruple-precision"):
        loaded(stored(petsc(PETSC) + bytes.fromhex(third + tenth)))


@pytest.mark.parametrize(
    "values",
    [
        *(RANDOM[0], RANDOM[0].round(2), RANDOM[0].astype(np.float32), RANDOM[0] + 1j * RANDOM[1]),
        *([4, -1, 1e30], [4, -1, 2.0**100], np.arange(2**20, 2**20 + 40), np.arange(40) / 1024),
        *([0, np.inf, np.nan], [4 / 128, -1 / 128], [1 / 128], [512, -32]),
    ],
)
def test_true_doubles_get_no_warning(stored, values):
    path = stored(vector_file(values, ">c16" if np.iscomplexobj(values) else ">f8"))
    np.testing.assert_array_equal(read_vector(path, len(values)), values)

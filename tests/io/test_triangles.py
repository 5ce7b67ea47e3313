"""One triangle, in a format that cannot mark a symmetric matrix, needs the option `symmetry`."""

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from samples import DATA, TEXT, band, loaded, npz, tar, written
from test_petsc import matrix_file


def triplets(dense):
    a = sp.coo_array(dense)
    lines = (f"{i},{j},{value}\n" for i, j, value in zip(a.row, a.col, a.data, strict=True))
    return f"{a.shape[0]},{a.shape[1]}\n{''.join(lines)}".encode()


def test_what_petsc_saved_from_sbaij():
    path = DATA / "petsc-sbaij.dat"
    with pytest.raises(ValueError, match=r"sbaij\.dat: .* upper triangle.*symmetry=.*--symmetry"):
        loaded(path)
    wanted = 1.5 * band(12) + 3.25 * np.eye(12)
    assert loaded(path, symmetry="symmetric") == wanted.tolist()
    assert loaded(path, symmetry="general") == np.triu(wanted).tolist()


WHOLE = {
    "symmetric": band(4) * (1 + 2j),
    "hermitian": band(4) + 1j * (np.eye(4, k=1) - np.eye(4, k=-1)),
    "skew-symmetric": np.eye(4, k=1) - np.eye(4, k=-1),
}


@pytest.mark.parametrize("symmetry", WHOLE)
@pytest.mark.parametrize(
    ("save", "part"),
    [
        (triplets, np.triu),
        (triplets, np.tril),
        (lambda a: tar({"K.csv": triplets(a)}), np.tril),
        (lambda a: matrix_file(a, "complex128"), np.triu),
    ],
)
def test_one_triangle_loads_either_way(stored, save, part, symmetry):
    path = stored(save(half := part(WHOLE[symmetry])))
    with pytest.raises(ValueError, match=r"symmetry='symmetric'.*symmetry='general'"):
        loaded(path)
    assert loaded(path, symmetry=symmetry) == WHOLE[symmetry].tolist()
    assert loaded(path, symmetry="general") == half.tolist()


@pytest.mark.parametrize("diagonal", [[1, 1, 1], [1, 1, 0]])
@pytest.mark.parametrize("block_size", [2, 3])
def test_a_triangle_of_blocks(stored, block_size, diagonal):
    blocks, block = 1 - np.eye(3) + np.diag(diagonal), 1 + np.eye(block_size)
    path = stored(matrix_file(np.kron(np.triu(blocks), block)))
    with pytest.raises(ValueError, match="only the upper triangle"):
        loaded(path)
    assert loaded(path, symmetry="symmetric") == np.kron(blocks, block).tolist()


@pytest.mark.parametrize("offset", [None, -1])
@pytest.mark.parametrize("dense", [np.eye(6), np.tril(np.ones((6, 6))), np.ones((6, 6))])
def test_a_matrix_that_cannot_be_sbaij(stored, dense, offset):
    dense = dense if offset is None else np.triu(dense, offset)
    assert loaded(stored(matrix_file(dense))) == dense.tolist()


@pytest.mark.parametrize("write", [scipy.io.mmwrite, sp.save_npz])
def test_other_formats_say_what_they_hold_and_can_be_mirrored(stored, write):
    path = stored(written(write, sp.csr_array(np.triu(band(4)).astype(np.int8))))
    assert loaded(path) == np.triu(band(4)).tolist()
    assert loaded(path, symmetry="symmetric") == band(4).tolist()


def test_a_stored_zero_is_no_second_triangle(stored):
    path = stored(triplets(np.triu(band(3))) + b"1,0,0\n")
    with pytest.raises(ValueError, match="only the upper triangle"):
        loaded(path)
    assert loaded(path, symmetry="symmetric") == band(3).tolist()


def test_only_what_is_missing_is_added(stored):
    assert loaded(stored(triplets(band(4))), symmetry="symmetric") == band(4).tolist()
    assert loaded(stored("2 2\n1 2 3\n1 2 4\n"), symmetry="symmetric") == [[0, 7], [7, 0]]
    edges = stored("3 3 3\n0 1\n2 1\n0 2\n")
    assert loaded(edges, symmetry="symmetric") == (1 - np.eye(3)).tolist()
    assert loaded(stored(written(np.save, np.zeros((1, 1)))), symmetry="symmetric") == [[0]]


@pytest.mark.parametrize(
    ("data", "symmetry", "cause"),
    [
        (triplets([[1e30, 2], [3, 0]]), "symmetric", r"not symmetric: .* 2.0 at \(0, 1\) and 3.0"),
        (triplets(np.triu(band(4))), "skew-symmetric", "not skew-symmetric.* must be 0"),
        (triplets([[1 + 1j]]), "hermitian", "the diagonal must be real"),
        (TEXT, "symmetric", "must be square, not 2 x 3"),
        (npz(shape=[2, 2]), "symmetric", "index 2 in row 1"),
        (TEXT, True, "symmetry must be 'general', .* not True"),
    ],
    ids=range(6),
)
def test_a_symmetry_that_the_file_contradicts(stored, data, symmetry, cause):
    with pytest.raises(ValueError, match=cause):
        loaded(stored(data), symmetry=symmetry)

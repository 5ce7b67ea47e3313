"""A file with several arrays gives the one that is meant, or says how to name it."""

import bz2
import contextlib
import gzip
import io
import lzma
import tracemalloc

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from samples import DENSE, OTHER, TEXT, A, loaded, npz, tar, written, zipped

from sellgpu._io import unpacking
from sellgpu._io.reading import read_vector


def mat(**variables):
    return written(scipy.io.savemat, variables)


SOLUTION = OTHER.replace(b"7", b"5")
SYSTEMS = {
    "variables": mat(K=A, f=[7, 8], n=2),
    "beside the solution": mat(A=A, x=[5, 6], b=[7, 8]),
    "struct": mat(model={"title": "t", "parts": {"K": A}, "RHS": [7, 8], "u": [5, 6]}),
    "cell": mat(c=np.array([A, np.array([7, 8]), "t"], object)),
    "suitesparse's struct": mat(Problem={"A": A, "Zeros": A * 0, "b": [7, 8], "x": [5, 6]}),
    "suitesparse's archive": tar({"m/m_x.mtx": SOLUTION, "m/m.mtx": TEXT, "m/m_b.mtx": OTHER}),
    "zip": zipped({"README": b"Solve it.", "K.mtx": TEXT, "load.csv": b"7\n8\n"}),
    "zip with other numbers": zipped({"K.mtx": TEXT, "steps.txt": b"1 2 3", "f.txt": b"7 8"}),
    "a script in Ruby": tar({"m/m.rb": b"puts 'solve it'", "m/K.mtx": TEXT, "m/b.txt": b"7 8"}),
    "zip of two mtx": zipped({"K.mtx": TEXT, "f.mtx": OTHER}),
    "mat in a zip": zipped({"s.mat": mat(K=A, b=[7, 8])}),
    "npz in a tar": tar({"K.npz": npz(), "f.npy": written(np.save, [7, 8])}),
    "savez": written(np.savez, A=DENSE, b=[7, 8]),
    "save_npz with a vector": npz(b=[7, 8]),
}


@pytest.mark.parametrize("name", SYSTEMS)
def test_a_system_in_one_file(stored, name):
    path = stored(SYSTEMS[name])
    assert loaded(path) == DENSE
    assert read_vector(path, 2).tolist() == [7, 8]


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (mat(K=A, M=2 * A), "K"),
        (mat(s={"K": A, "M": 2 * A}), "s.K"),
        (mat(s=np.array([(A,), (2 * A,)], [("K", object)])), "s(1).K"),
        (
            zipped({"d/K.mtx": TEXT, "d/M.npz": npz(), "d/N.mtx": TEXT.replace(b"5", b"")}),
            "d/K.mtx",
        ),
        (tar({"s.mat": mat(K=A, M=2 * A)}), "s.mat:K"),
        (written(np.savez, K=DENSE, M=np.eye(2)), "K"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_name_that_the_message_offers_works(stored, data, name):
    path = stored(data)
    with pytest.raises(ValueError, match="several matrices") as caught:
        loaded(path)
    assert str(caught.value).endswith(f"'FILE:{name}'")
    assert loaded(f"{path}:{name}") == DENSE
    with pytest.raises(ValueError, match=r"named 'other'; it holds \w"):
        loaded(f"{path}:other")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (mat(K=A, f=[7, 8], g=[5, 6]), "several vectors: f, g"),
        (mat(K=A, f=[7, 8], u_b=[5, 6]), "several vectors: f, u_b"),
        (mat(K=A, f=[7, 8], options={"b": [5, 6]}), r"several vectors: f, options\.b"),
        (tar({"K.npz": npz(), "x.mtx": SOLUTION}), "seems to be the solution"),
        (tar({"f.mtx": OTHER, "b.txt": b"5 6"}), r"several vectors: f\.mtx, b\.txt"),
        (zipped({"K.mtx": TEXT, "b.txt": b"7 8 9", "weights.txt": b"5 6"}), "there are 3"),
        (mat(K=A, x=[5, 6]), "seems to be the solution; to take it, write 'FILE:x'"),
        (tar({"m/m.mtx": TEXT, "m/m_x.mtx": SOLUTION}), "seems to be the solution"),
        (mat(K=A, b=np.ones((2, 4)), x=[5, 6]), r"not the shape \(2, 4\)"),
        (mat(K=A, f=[7, 8, 9]), r"no vector of 2 numbers; it holds K \(2, 3\), f \(1, 3\)"),
        (mat(K=A, b=[7, 8, 9], weights=[5, 6]), r"not the shape \(1, 3\)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_right_side_in_doubt(stored, data, cause):
    with pytest.raises(ValueError, match=cause):
        read_vector(stored(data), 2)


def test_a_damaged_variable_is_not_in_the_way_of_a_named_one(stored):
    path = stored(mat(K=A, log=np.ones(100))[:-50])
    with pytest.raises(ValueError, match="not a readable MATLAB file"):
        loaded(path)
    assert loaded(f"{path}:K") == DENSE


def test_a_file_of_vectors_and_no_matrix(stored):
    assert read_vector(stored(mat(x=[7, 8], s={"b": [5, 6]})), 2).tolist() == [7, 8]
    assert read_vector(stored(mat(x=[5, 6], b=[7, 8])), 2).tolist() == [7, 8]
    assert read_vector(stored(mat(x=[7, 8], mesh={"nodes": DENSE})), 2).tolist() == [7, 8]


def test_a_struct_does_not_displace_the_only_variable(stored):
    assert read_vector(stored(mat(f=[7, 8], s={"K": A, "b": [5, 6]})), 2).tolist() == [7, 8]
    assert loaded(stored(mat(row=A[:1], s={"weights": np.eye(2)}))) == DENSE[:1]


@pytest.mark.parametrize("name", ["", ":m/m.mtx"])
def test_a_member_that_tar_has_updated(stored, name):
    stale = tar({"m/m.mtx": OTHER}, "w")[:1024]  # This leaves out the mark of the end.
    assert loaded(f"{stored(stale + tar({'m/m.mtx': TEXT}, 'w'))}{name}") == DENSE


def test_a_colon_in_the_name_of_a_file(stored):
    stored(OTHER, "run")
    assert loaded(stored(TEXT, "run:1")) == DENSE
    assert loaded(f"{stored(mat(K=A, M=2 * A), 'run:2')}:K") == DENSE


PACKERS = {
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "zip": lambda data: zipped({"m.mtx": data}),
    "gzip in a tar": lambda data: tar({"m.mtx.gz": gzip.compress(data)}),
    "before the matrix": lambda data: tar({"m/notes": data, "m/m.mtx": TEXT}),
}


@pytest.fixture
def small_allowance(monkeypatch):
    monkeypatch.setattr(unpacking, "BYTES_FOR_ANY_FILE", 140_000)  # Python 3.14 buffers 128 KiB.


@pytest.mark.parametrize("name", PACKERS)
def test_the_limit_on_unpacking(stored, small_allowance, name):
    assert loaded(stored(PACKERS[name](TEXT + b"\n" * 10**4))) == DENSE
    with pytest.raises(ValueError, match=r"/input: .*unpacks to over .* MB.*unpack it first"):
        loaded(stored(PACKERS[name](TEXT + b"\n" * 10**6)))


def packed_mat(**variables):
    return written(scipy.io.savemat, variables, do_compression=True)


ZEROS = np.zeros((2000, 1000))
INNER_COMPRESSION = {
    "sparse npz": lambda: written(sp.save_npz, sp.dia_array((ZEROS, range(2000)), (1000, 1000))),
    "dense npz": lambda: written(np.savez_compressed, K=ZEROS),
    "mat": lambda: packed_mat(K=ZEROS),
    "struct": lambda: packed_mat(s={"K": ZEROS}),
    "mat in a tar": lambda: tar({"K.mat": packed_mat(K=ZEROS)}),
    "octave's cell": lambda: b"# name: c\n# type: cell\n# rows: 9999\n# columns: 99\n",
}
RANGE = b"# name: r\n# type: double_range\n# base, limit, increment\n1 2e6 1\n"
OCTAVE = b"# name: K\n# type: matrix\n# rows: 2\n# columns: 3\n1.5 0 0\n0 0 -2\n"
WITH_AN_UNWANTED_ARRAY = {
    "npz": lambda: written(np.savez_compressed, log=ZEROS.ravel(), K=DENSE),
    "sparse npz": lambda: written(np.savez_compressed, log=ZEROS, **np.load(io.BytesIO(npz()))),
    "mat": lambda: packed_mat(log=ZEROS, K=A),
    "struct": lambda: packed_mat(s={"log": ZEROS, "K": A, "after": ZEROS}),
    "octave's range": lambda: RANGE + OCTAVE,
}


@contextlib.contextmanager
def in_less_memory_than(size):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < size
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", INNER_COMPRESSION)
def test_the_limit_holds_inside_a_format(stored, small_allowance, name):
    path = stored(INNER_COMPRESSION[name]())
    with in_less_memory_than(ZEROS.nbytes / 3), pytest.raises(ValueError, match="unpacks to over"):
        loaded(path)


@pytest.mark.parametrize("name", WITH_AN_UNWANTED_ARRAY)
def test_an_array_that_is_not_wanted_is_not_read(stored, small_allowance, name):
    path = stored(WITH_AN_UNWANTED_ARRAY[name]())
    with in_less_memory_than(ZEROS.nbytes / 3):
        assert loaded(path) == DENSE


def test_announced_entries_may_compress_to_almost_nothing(stored, small_allowance):
    text = b"%%MatrixMarket matrix array real general\n300 300\n" + b"0.0\n" * 300**2
    assert np.shape(loaded(stored(bz2.compress(text)))) == (300, 300)
    assert read_vector(stored(bz2.compress(b"1.0\n" * 10**5)), 10**5).sum() == 10**5

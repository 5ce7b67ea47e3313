"""The files of MATLAB and Octave. Octave 10.3 saved those in the folder `data`."""

import itertools
import sys
import zlib

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from samples import DATA, band, loaded, written

from sellgpu._io import hdf5, unpacking
from sellgpu._io.reading import read_matrix, read_vector

K = np.array([[2.5, 0, 0, 0.125], [0, -0.001, 0, 0], [4, 0, 7, 0]])


@pytest.mark.parametrize("name", ["octave-text.mat", "octave-v4.mat", "octave-struct.mat"])
def test_one_matrix(name):
    assert loaded(DATA / name) == K.tolist()


@pytest.mark.parametrize("ending", ["\r\n", " \n"])
def test_octaves_text_after_an_editor(stored, ending):
    text = (DATA / "octave-text.mat").read_text().replace("\n", ending)
    assert loaded(stored(text)) == K.tolist()


def test_a_system():
    assert loaded(DATA / "octave-system.mat") == [[4, -1, 0], [-1, 4, -1], [0, -1, 4]]
    assert read_vector(DATA / "octave-system.mat", 3).tolist() == [1, 2, 3]


@pytest.mark.parametrize("suffix", ["txt", "mat", "h5.xz"])
def test_each_kind_of_variable(suffix):
    if suffix == "h5.xz":
        pytest.importorskip("h5py")
    path = DATA / f"octave-kinds.{suffix}"
    matrices = {
        "system.inner.K": K,
        "cells{1}": K * (1 + 2j),
        "cells{2}{1}": K,
        "single_": K.astype(np.float32),
        "integers": [[1, 2, 3], [4, 5, 6]],
        "logical_": K > 1,
    }
    if suffix == "txt":
        matrices |= {"diagonal": np.diag([1, 2, 3j]), "permutation": np.eye(3)[:, [1, 2, 0]]}
    for name, wanted in matrices.items():
        np.testing.assert_array_equal(loaded(f"{path}:{name}"), wanted, name)
    assert read_vector(path, 3).tolist() == [1, 2, 3]
    assert read_vector(f"{path}:range", 3).tolist() == [5, 3, 1]
    with pytest.raises(ValueError, match="3 dimensions"):
        loaded(f"{path}:cube")
    with pytest.raises(ValueError, match="no array named 'note'"):
        loaded(f"{path}:note")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("1 4 0.125\n", "", "expected 15 numbers, not 12"),
        ("1 4 0.125", "1 5 0.125", "the index 5 is not one of 1 to 4"),
        ("0.125", "0,125", "line 11: it has 4 numbers"),
        ("0.125", "0.125j", "Octave writes a complex number as"),
        ("# rows: 3", "# rows: x", "expected a line like '# rows: 3'"),
    ],
)
def test_faults_in_octaves_text(stored, old, new, cause):
    with pytest.raises(ValueError, match=f"/input: 'A': .*{cause}"):
        loaded(stored((DATA / "octave-text.mat").read_text().replace(old, new)))


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("form", [sp.csc_array, np.array])
@pytest.mark.parametrize("dtype", [bool, "i1", "u2", "i8", "f4", "f8", "c8", "c16"])
def test_what_scipy_saves(stored, dtype, form, compressed):
    a = (abs(K) * (8 + 1j if "c" in str(dtype) else 8)).astype(dtype)
    variables = {"title": "x", "s": {"empty": {}, "c": np.array(["t", form(a), []], object)}}
    path = stored(written(scipy.io.savemat, variables, do_compression=compressed))
    assert loaded(path) == loaded(f"{path}:s.c{{2}}") == a.tolist()


def test_big_endian_doubles_that_matlab_has_narrowed(stored):
    def element(kind, content):
        tag = np.array([kind, len(content)], ">u4").tobytes()
        return tag + content + bytes(-len(content) % 8)

    numbers = [0x806, 0], [1, 2], [2**24 + 1, -3], [0, 4]
    flags, shape, real, imaginary = (element(5, np.array(x, ">i4").tobytes()) for x in numbers)
    array = element(14, flags + shape + b"\0\1\0\1b\0\0\0" + real + imaginary)
    path = stored(b"MATLAB".ljust(124) + b"\1\0MI" + array)
    assert read_vector(f"{path}:b", 2).tolist() == [2**24 + 1, -3 + 4j]


def test_a_type_that_crashes_scipys_reader(stored):
    data = bytearray(written(scipy.io.savemat, {"A": sp.csc_array(band(4))}))
    data[176] = 0
    with pytest.raises(ValueError, match=r"/input: not a readable MATLAB file .*unknown type 0"):
        loaded(stored(bytes(data)))


@pytest.mark.parametrize("compressed", [False, True])
def test_any_damaged_byte_gives_a_matrix_or_an_error(stored, compressed):
    data = written(scipy.io.savemat, {"s": {"A": sp.csc_array(band(2) * 1j)}})
    errors = []
    for place, value in itertools.product(range(128, len(data)), (0, 7, 255)):
        body = data[128:place] + bytes([value]) + data[place + 1 :]
        if compressed:
            body = np.array([15, len(packed := zlib.compress(body))], "u4").tobytes() + packed
        try:
            read_matrix(stored(data[:128] + body))
        except (ValueError, MemoryError) as error:
            errors.append(str(error))
    assert len(errors) > 100
    assert all("/input: " in message for message in errors)


@pytest.mark.parametrize("variable", [K, {"K": K}, {"K": K, "log": np.zeros(10**5)}])
def test_a_wrong_checksum(stored, variable):
    data = written(scipy.io.savemat, {"v": variable}, do_compression=True)
    with pytest.raises(ValueError, match="incorrect data check"):
        loaded(stored(data[:-4] + bytes(4)))


def save_version_7_3(path, variables):
    """Lay out arrays, and dicts as structs, as MATLAB does."""

    def numbers(array):
        if array.dtype.kind != "c":
            return array
        return np.rec.fromarrays([array.real, array.imag], names="real,imag")

    def add(group, name, value):
        if isinstance(value, dict):
            node = group.create_group(name)
            for field, child in value.items():
                add(node, field, child)
        elif sp.issparse(value):
            node = group.create_group(name)
            node.attrs["MATLAB_sparse"] = np.uint64(value.shape[0])
            node["jc"] = value.indptr.astype(np.uint64)
            if value.nnz:
                node["data"], node["ir"] = numbers(value.data), value.indices.astype(np.uint64)
        else:
            node = group.create_dataset(name, data=numbers(value.T), compression="gzip")
        node.attrs["MATLAB_class"] = np.bytes_("struct" if isinstance(value, dict) else "double")

    with pytest.importorskip("h5py").File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            add(file, name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


@pytest.mark.parametrize("form", [sp.csc_array, np.array])
@pytest.mark.parametrize("factor", [1, 1 + 2j, 0])
def test_version_7_3(tmp_path, form, factor):
    problem = {"A": form(K * factor), "Zeros": sp.csc_array(K), "b": np.array([[1.0], [2], [3]])}
    save_version_7_3(path := tmp_path / "a.mat", {"Problem": problem})
    assert loaded(path) == (K * factor).tolist()
    assert read_vector(path, 3).tolist() == [1, 2, 3]


def test_version_7_3_unpacks_only_what_is_wanted_and_within_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(unpacking, "BYTES_FOR_ANY_FILE", 10**5)
    save_version_7_3(
        path := tmp_path / "a.mat", {"log": np.zeros((2000, 999)), "K": sp.csc_array(K)}
    )
    assert loaded(path) == K.tolist()
    with pytest.raises(ValueError, match="unpacks to over"):
        loaded(f"{path}:log")


@pytest.mark.parametrize(
    ("mark", "offset", "value"),
    [(b"MATLAB_class", 17, 255), (b"GCOL", 24, 0)],
    ids=["crash", "endless loop"],
)
def test_damage_that_hdf5s_library_does_not_survive(tmp_path, monkeypatch, mark, offset, value):
    monkeypatch.setattr(hdf5, "SECONDS_FOR_ANY_FILE", 2)
    with pytest.importorskip("h5py").File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("A", data=K).attrs["MATLAB_class"] = "double"
    data = bytearray(path.read_bytes())
    data[data.index(mark) + offset] = value
    path.write_bytes(data)
    with pytest.raises(ValueError, match=r"a\.h5: not a readable MATLAB version 7\.3 or HDF5"):
        loaded(path)


def test_other_hdf5_files_do_not_say_which_axis_is_first(tmp_path):
    with pytest.importorskip("h5py").File(path := tmp_path / "a.h5", "w") as file:
        file["A"] = K
    with pytest.raises(ValueError, match="neither MATLAB nor Octave saved it"):
        loaded(path)


def test_without_h5py(monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ValueError, match="pip install h5py"):
        loaded(DATA / "octave-kinds.h5.xz")

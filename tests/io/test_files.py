"""What `load` and `save` do for every format. The files beside this one test single formats."""

import bz2
import gzip
import io
import json
import lzma
import os
import pickle
import resource
import threading
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from plain_reader import by_the_standard
from samples import DATA, DENSE, OTHER, PETSC, TEXT, A, npz, petsc, tar, written, zipped
from support import DTYPES, assert_same_csr, poisson, power_law

import sellgpu
from sellgpu import SELLMatrix
from sellgpu._io import memory
from sellgpu._io.reading import read_vector

pytestmark = pytest.mark.filterwarnings("ignore:sellgpu sees an NVIDIA driver")

READABLE = {
    "text": TEXT,
    "gzip": gzip.compress(TEXT),
    "gzip in two parts": gzip.compress(TEXT[:50]) + gzip.compress(TEXT[50:]),
    "gzip twice": gzip.compress(gzip.compress(TEXT)),
    "bzip2": bz2.compress(TEXT),
    "xz": lzma.compress(TEXT),
    "zip": zipped({"m/": b"", "m/README": b"Our matrix.", "__MACOSX/._m": b"\0", "m/K.mtx": TEXT}),
    "gzip in zip": zipped({"m.mtx.gz": gzip.compress(TEXT)}),
    "tar in xz": tar({"m.mtx": TEXT}, "w:xz"),
    "npy": written(np.save, np.array(DENSE, ">f8")),
    "npz of arrays": written(np.savez, K=DENSE, b=[7, 8]),
    "mat 4": written(scipy.io.savemat, {"K": A, "b": [7, 8]}, format="4"),
    "suitesparse": tar({"m/m_b.mtx": OTHER, "m/m.mtx": TEXT, "m/m_coord.mtx": OTHER}),
    "archive of one": tar({"../README": b"hello", "._m.mtx": b"\0", "../../m.mtx": TEXT}),
    **{
        f"npz of {form}": written(sp.save_npz, A.asformat(form))
        for form in ("csr", "csc", "coo", "bsr", "dia")
    },
    "npz of a csr_matrix, in gzip": gzip.compress(written(sp.save_npz, sp.csr_matrix(A))),
    "mat": written(scipy.io.savemat, {"K": A, "b": sp.csc_array([[1], [2]]), "n": 2, "s": "x"}),
    "mat, dense": written(scipy.io.savemat, {"K": DENSE, "b": [1, 2]}, do_compression=True),
    "mat of suitesparse": written(scipy.io.savemat, {"Problem": {"Zeros": A * 0, "A": A}}),
    **{
        f"petsc {index} {value}{name}": petsc(PETSC, [1.5, -2], index, value) + after
        for index in (">i4", ">i8")
        for value in (">f4", ">f8", ">c16")
        for name, after in (("", b""), (" and a vector", petsc([1211214, 2], [7, 8], index, value)))
    },
    "petsc, dense": petsc([1211216, 2, 3, -1], DENSE),
}


@pytest.mark.parametrize("name", READABLE)
def test_formats_are_told_by_content(stored, tmp_path, name):
    path = stored(READABLE[name], "misleading.gz")
    assert sellgpu.load(path, backend="cpu").toarray().tolist() == DENSE
    assert list(tmp_path.iterdir()) == [path]


class Trap:
    def __reduce__(self):
        return pytest.fail, ("the file was unpickled",)


def with_wrong_checksum(data):
    return data[:-8] + bytes(4) + data[-4:]


BROKEN = {
    "empty": (b"", "the file is empty"),
    "csv": (b"1,2,3\n", "line 1: it seems to be triplets"),
    "prose": (b"Dear reader,\n", "unknown format, starting with 'Dear reader,'"),
    "binary": (bytes(range(256)), "unknown format, a binary file; expected"),
    "spreadsheet": (zipped({"xl/workbook.xml": b""}), "spreadsheet; save it as CSV"),
    "zstandard": (b"\x28\xb5\x2f\xfd\0", "Zstandard; unpack it first"),
    "octave's binary": (b"Octave-1-L\0", "save it with -v7"),
    "xz, cut": (lzma.compress(TEXT)[:-12], "damaged or cut short"),
    "zip, damaged": (
        zipped({"m.mtx": TEXT}).replace(zlib.crc32(TEXT).to_bytes(4, "little"), bytes(4)),
        "CRC",
    ),
    "terminal codes": (b"\x1b[2K", r"'\\x1b\[2K'"),
    "pickle": (pickle.dumps(Trap()), "unknown format"),
    "gzip, cut": (gzip.compress(TEXT)[:-12], "damaged or cut short"),
    "bzip2, damaged": (b"BZh9" + bytes(40), "damaged or cut short"),
    "archive, damaged": (with_wrong_checksum(tar({"m/m.mtx": TEXT, "x": bytes(10**5)})), "CRC"),
    "archive of two": (tar({"a.mtx": TEXT, "b.mtx": TEXT}), r"several matrices.*a\.mtx.*b\.mtx"),
    "archive of none": (tar({"README": b"Hello."}), r"no matrix; it holds README"),
    "archive, bad line": (tar({"m/m.mtx": TEXT + b"1 1 1\n"}), r"'m/m\.mtx': line 5: too many"),
    "archives without end": (tar({"m.mtx": tar({"m.mtx": tar({"m.mtx": TEXT})})}), "many times"),
    "npz, cut": (npz()[:-30], r"not a readable \.npz"),
    "npz of arrays": (written(np.savez, x=[1]), r"no matrix; it holds x \(1,\)"),
    "npz, pickled values": (npz(data=np.array([Trap()] * 2)), "allow_pickle"),
    "npz, pickled version": (npz(sellgpu_format_version=np.array(Trap())), "allow_pickle"),
    "npz, fractions": (npz(indices=[0.5, 2.5]), "'indices' holds float64"),
    "npz, offset": (npz(format="dia", data=[[1, 2]], offsets=[2**32]), "wraps around"),
    "npz, blocks": (npz(format="bsr", data=np.ones((2, 1, 0))), "blocks are empty"),
    "npz, index": (npz(indices=[0, 3]), "index 3 in row 1"),
    "npz, order": (npz(sellgpu_given_entries=[0, 0]), "order of the values does not fit"),
    "npz, long double": (npz(data=np.ones(2, np.longdouble)), "at most double precision"),
    "npz, 1-d": (written(sp.save_npz, sp.csr_array([1.0, 2.0])), "1 dimensions"),
    "npz, newer": (npz(sellgpu_format_version=2), "format version 2.*upgrade sellgpu"),
    "npz, options": (npz(sellgpu_format_version=1, sellgpu_options='{"blocky": 3}'), "blocky"),
    "mat of two": (
        written(scipy.io.savemat, {"K": A, "M": A}),
        "several matrices: K, M; .* 'FILE:K'",
    ),
    "mat of none": (written(scipy.io.savemat, {"s": "x"}), "no matrix; it holds s"),
    "mat, cut": (READABLE["mat"][:200], "not a readable MATLAB"),
    "mat 7.3": (b"MATLAB 7.3".ljust(124) + b"\0\2IM" + bytes(500), "version 7.3"),
    "petsc, cut header": (petsc(PETSC[:3]), "cut short"),
    "petsc, cut indices": (petsc(PETSC[:-1]), "cut short"),
    "petsc, cut values": (petsc(PETSC, [1.5, -2])[:-1], "15 bytes are not 2 values"),
    "petsc, negative": (petsc([1211216, -2, 3, 0]), "negative size"),
    "petsc, lengths": (petsc([1211216, 2, 3, 2, 3, -1, 0, 2], [1, 2]), "do not add up"),
    "petsc, index": (petsc([*PETSC[:-1], 2**32], [1, 2], ">i8"), "index 4294967296 in row 1"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_an_error_names_the_file_and_the_cause(stored, name):
    data, cause = BROKEN[name]
    with pytest.raises(ValueError, match=f"/input: .*{cause}"):
        sellgpu.load(stored(data), backend="cpu")


BANNER = TEXT.splitlines(keepends=True)[0]
TOO_LARGE = {
    "rows": BANNER + b"2000000000 2000000000 1\n1 1 1\n",
    "entries, before unpacking": gzip.compress(BANNER + b"9 9 1000000000\n" + bytes(10**6))[:-20],
    "blank lines": gzip.compress(TEXT + b"\n" * 10**7),
    "npz, rows": written(sp.save_npz, sp.coo_array((2 * 10**9, 5))),
    "npz, arrays": written(
        np.savez_compressed, format="csr", shape=(9, 9), data=np.zeros(2 * 10**6)
    ),
    "npz of arrays": written(np.savez_compressed, data=np.zeros((2, 10**6))),
    "petsc": petsc([1211216, 9, 9, 10**9]),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_what_cannot_fit_is_refused(stored, monkeypatch, name):
    monkeypatch.setattr(memory, "limit", lambda: 10**7)
    with pytest.raises(MemoryError, match=r"/input: .*would take over .* GB of memory"):
        sellgpu.load(stored(TOO_LARGE[name]), backend="cpu")


def test_an_array_that_claims_more_than_it_holds(stored):
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**8,)}
    with zipfile.ZipFile(io.BytesIO(npz())) as old, zipfile.ZipFile(stored(b""), "w") as new:
        for name in set(old.namelist()) - {"data.npy"}:
            new.writestr(name, old.read(name))
        new.writestr("data.npy", written(np.lib.format.write_array_header_1_0, header))
    with pytest.raises(ValueError, match="not a readable"):
        sellgpu.load(new.filename)


def test_paths(stored, tmp_path):
    assert sellgpu.load(str(stored(TEXT, os.fsdecode(b"caf\xe9")))).nnz == 2
    with pytest.raises(FileNotFoundError, match="missing"):
        sellgpu.load(tmp_path / "missing")
    with pytest.raises(TypeError, match="did you mean 'blocky'"):
        sellgpu.load(tmp_path / "missing", bloky=4)


def test_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[READABLE["gzip"]], daemon=True).start()
    assert sellgpu.load(pipe).toarray().tolist() == DENSE


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("suffix", [".npz", ".mtx"])
def test_round_trip(real_backend, rng, tmp_path, suffix, dtype):
    a = power_law(rng, 40, 30, dtype)
    a.data[:6] = [0, -0.0, np.inf, np.nan, np.finfo(dtype).smallest_subnormal, np.finfo(dtype).max]
    sellgpu.save(path := tmp_path / f"a{suffix}", SELLMatrix(a, backend=real_backend))
    options = {"backend": real_backend, "dtype": dtype} if suffix == ".mtx" else {}
    restored = sellgpu.load(path, **options)
    assert restored.backend == real_backend
    assert_same_csr(restored.tocsr(), a)
    by_scipy = sp.load_npz(path) if suffix == ".npz" else scipy.io.mmread(path, spmatrix=False)
    np.testing.assert_array_equal(by_scipy.toarray(), a.toarray())


@pytest.mark.parametrize("shape", [(0, 0), (0, 5), (5, 0), (3, 3)])
@pytest.mark.parametrize("suffix", [".npz", ".MTX"])
def test_nothing_there(tmp_path, suffix, shape):
    sellgpu.save(path := tmp_path / f"a{suffix}", sp.csr_array(shape))
    assert_same_csr(sellgpu.load(path).tocsr(), sp.csr_array(shape))


def test_only_explicit_options_are_stored(tmp_path):
    path = tmp_path / "a.npz"
    sellgpu.save(path, SELLMatrix(poisson(3), backend="cpu", sigma=4, storage_dtype="float64").T)
    with np.load(path) as arrays:
        assert arrays["sellgpu_format_version"] == 1
        stored = json.loads(arrays["sellgpu_options"].item())
    assert stored == {"backend": "cpu", "sigma": 4, "storage_dtype": "float64"}
    options = sellgpu.load(path, dtype="float32", blocky=2).options
    assert (options["sigma"], options["blocky"], options["storage_dtype"]) == (4, 2, "float32")
    assert sellgpu.load(path, sigma=1).options["sigma"] == 1


def test_format_version_1_opens_on_any_machine(real_backend):
    # It was stored with backend="cuda" and device=99.
    for options in ({}, {"backend": real_backend}):
        B = sellgpu.load(DATA / "version1.npz", **options)
        assert (B.toarray().tolist(), B.nnz, B.dtype) == (DENSE, 3, np.float64)
        assert (B.options["blocky"], B.options["storage_dtype"]) == (4, "float32")
    assert B.backend == real_backend
    assert sp.load_npz(DATA / "version1.npz").toarray().tolist() == DENSE


def test_a_stored_back_end_is_a_preference_and_a_given_one_is_not(stored):
    path = stored(npz(sellgpu_format_version=1, sellgpu_options='{"backend": "later"}'))
    assert sellgpu.load(path).backend == sellgpu.backends()[0]
    with pytest.raises((RuntimeError, ValueError)):
        sellgpu.load(path, backend="cupy", device=99)


@pytest.mark.parametrize("suffix", [".npz", ".mtx"])
def test_a_failed_save_leaves_the_old_file(stored, tmp_path, suffix):
    path, B = stored(b"old", f"a{suffix}"), SELLMatrix(poisson(50), backend="cpu")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))  # This acts as a full disk.
    try:
        with pytest.raises(OSError, match=f"too large.*a{suffix}"):
            sellgpu.save(path, B)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [(file, file.read_bytes()) for file in tmp_path.iterdir()] == [(path, b"old")]


def test_saving_keeps_links_and_permissions(stored, tmp_path):
    (path := stored(b"old", "a.npz")).chmod(0o640)
    (link := tmp_path / "link.npz").symlink_to(path)
    sellgpu.save(link, A)
    assert link.is_symlink()
    assert (sellgpu.load(path).nnz, path.stat().st_mode & 0o777) == (2, 0o640)


def test_bad_arguments_of_save(tmp_path):
    with pytest.raises(ValueError, match=r"must end in \.npz or \.mtx"):
        sellgpu.save(tmp_path / "a.mat", A)
    with pytest.raises(TypeError, match="sparse matrix"):
        sellgpu.save(tmp_path / "a.npz", DENSE)
    with pytest.raises(FileNotFoundError, match=r"missing/a\.npz"):
        sellgpu.save(tmp_path / "missing" / "a.npz", A)
    assert not list(tmp_path.iterdir())


VECTORS = {
    "matrix market": OTHER,
    "sparse": BANNER + b"1 2 2\n1 1 7\n1 2 8\n",
    "npy": written(np.save, [7, 8]),
    "mat": written(scipy.io.savemat, {"b": [7, 8], "n": 2}),
    "petsc": petsc([1211214, 2], [7, 8]),
    "text": b"\xef\xbb\xbf# b\r\n7.0\r\n+8e0",
    "text in utf-16": "7\r\n8\r\n".encode("utf-16"),
    "text in gzip": gzip.compress(b"7 8"),
}


@pytest.mark.parametrize("name", VECTORS)
def test_vectors(stored, name):
    x = read_vector(stored(VECTORS[name]), 2)
    assert (x.tolist(), np.isrealobj(x)) == ([7, 8], True)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"7,5\n8,5\n", "'7,5'"),
        (b"7\n8\n9\n", "2 numbers, and from line 1 on there are 3"),
        (TEXT, r"not the shape \(2, 3\)"),
        (written(np.save, np.array([Trap()] * 2)), "allow_pickle"),
        (written(np.save, ["a", "b"]), "must be numbers"),
    ],
)
def test_bad_vectors(stored, data, cause):
    with pytest.raises(ValueError, match=f"/input: .*{cause}"):
        read_vector(stored(data), 2)


FOLDER = os.environ.get("SELLGPU_FILES")
OTHERS_FILES = sorted(set(Path(FOLDER).iterdir()) - {Path(FOLDER, "INDEX.tsv")}) if FOLDER else []


@pytest.mark.skipif(not FOLDER, reason="SELLGPU_FILES names no folder of other readers' test files")
@pytest.mark.parametrize("path", OTHERS_FILES, ids=lambda path: path.name)
def test_files_of_other_programs(path):
    data = path.read_bytes()
    if path.suffix == ".mat":
        wanted = scipy.io.loadmat(path, spmatrix=False)["Problem"][0, 0]["A"].toarray()
    elif path.suffix:
        unpack = {".gz": gzip.decompress, ".bz2": bz2.decompress}.get(path.suffix, bytes)
        wanted = by_the_standard(unpack(data).decode("latin-1"))
    else:
        index = ">i8" if "int64" in path.name else ">i4"
        _, rows, columns, count = np.frombuffer(data, index, 4)
        integers = np.frombuffer(data, index, 4 + rows + count)[4:]
        wanted = np.zeros((rows, columns))
        values = np.frombuffer(data, ">f8", count, (4 + rows + count) * integers.itemsize)
        wanted[np.arange(rows).repeat(integers[:rows]), integers[rows:]] = values
    np.testing.assert_array_equal(sellgpu.load(path).toarray(), wanted)

"""Small matrices, and ways to pack them as other programs do."""

import io
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import scipy.sparse as sp

import sellgpu

DATA = Path(__file__).parents[1] / "data"
DENSE = [[1.5, 0, 0], [0, 0, -2]]
A = sp.csr_array(DENSE)
TEXT = b"%%MatrixMarket matrix coordinate real general\n2 3 2\n1 1 1.5\n2 3 -2\n"
OTHER = b"%%MatrixMarket matrix array real general\n2 1\n7\n8\n"
PETSC = [1211216, 2, 3, 2, 1, 1, 0, 2]


def band(n):
    return 2 * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1)


def loaded(path, **options):
    return sellgpu.load(path, backend="cpu", **options).toarray().tolist()


def written(write, *arguments, **keywords):
    write(file := io.BytesIO(), *arguments, **keywords)
    return file.getvalue()


def tar(members, mode="w:gz"):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=mode) as archive:
        for name, data in members.items():
            (info := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return file.getvalue()


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def petsc(integers, values=(), index=">i4", value=">f8"):
    return np.array(integers, index).tobytes() + np.array(values, value).tobytes()


def npz(**changes):
    with np.load(io.BytesIO(written(sp.save_npz, A))) as arrays:
        return written(np.savez, **{**arrays, **changes})

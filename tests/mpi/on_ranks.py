"""What the tests share that every rank runs. `test_mpi.py` starts them."""

import numpy as np
import pytest
import scipy.sparse as sp
from mpi4py import MPI
from support import GPU_BACKENDS, assert_product, native, numbers

from sellgpu._backends.placement import launched_place
from sellgpu.mpi import DistributedMatrix

COMM = MPI.COMM_WORLD
RANK, SIZE = COMM.rank, COMM.size
LAST = RANK == SIZE - 1
several = pytest.mark.skipif(SIZE == 1, reason="needs a second rank")


@pytest.fixture(autouse=True, params=["cpu", *GPU_BACKENDS], ids="{}_ranks".format)
def backend(request, monkeypatch, no_backend_override):
    monkeypatch.setenv("SELLGPU_BACKEND", request.param)
    if request.param == "cpu":
        yield "cpu"
        return
    import cupy

    with cupy.cuda.Device(launched_place()[0] % cupy.cuda.runtime.getDeviceCount()):
        yield request.param


def cuts(kind, n):
    """The first index of each rank, and n."""
    if kind == "even":
        return np.linspace(0, n, SIZE + 1).astype(int)
    if kind == "uneven":
        return (np.linspace(0, 1, SIZE + 1) ** 2 * n).astype(int)
    if kind == "first has none" and SIZE > 1:
        return np.r_[0, np.linspace(0, n, SIZE).astype(int)]
    return np.r_[0, [n] * SIZE]


def spread(a, rows="uneven", columns=None, **options):
    first, end = cuts(rows, a.shape[0])[RANK : RANK + 2]
    if columns:
        options["local_columns"] = np.diff(cuts(columns, a.shape[1]))[RANK]
    return DistributedMatrix(a[first:end], **options)


def part(x, indices):
    return x[indices.start : indices.stop] if isinstance(indices, range) else x[indices]


def on_last(bad, good=None):
    return bad if LAST else good


def check_products(rng, A, a, shapes=((), (3,)), dtype=None):
    for D, d in ((A, a), (A.H, a.conj().T), (A.T, a.T)):
        assert (D.shape, D.dtype) == (d.shape, d.dtype)
        for shape in shapes:
            x = numbers(rng, (d.shape[1], *shape), dtype or d.dtype)
            given = native(A.backend, part(x, D.columns))
            y = D @ given
            assert type(y) is type(given)
            assert_product(y, part(sp.csr_array(d), D.rows), x)

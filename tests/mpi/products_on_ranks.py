"""Distributed products against serial ones. Every rank runs all of this."""

import os
import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from mpi4py import MPI
from numpy.testing import assert_allclose, assert_array_equal
from on_ranks import COMM, LAST, RANK, SIZE, check_products, cuts, part, several, spread
from on_ranks import backend as backend
from support import (
    DTYPES,
    REAL_FILES,
    assert_product,
    box_grid,
    host,
    load_real,
    native,
    numbers,
    poisson,
    power_law,
    reorder_at_any_size,
    shuffled,
    with_lengths,
    with_values,
)

from sellgpu import SELLMatrix, linalg
from sellgpu._backends.placement import launched_place
from sellgpu._base.indexing import running_starts
from sellgpu._sell.options import Options
from sellgpu.mpi import DistributedMatrix, _halo, _split
from sellgpu.mpi._device_buffers import ask_library
from sellgpu.mpi._ranks import MpiRanks


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rows", ["uneven", "first has none", "first has all"])
def test_square_products(rng, rows, dtype):
    a = power_law(rng, 150, 150, dtype)
    check_products(rng, spread(a, rows), a)


@pytest.mark.parametrize("shape", [(90, 7), (2, 90), (0, 5), (5, 0), (0, 0)])
@pytest.mark.parametrize(
    ("rows", "columns"),
    [("even", None), ("first has none", "first has all"), ("first has all", "even")],
)
def test_rectangular_products(rng, shape, rows, columns):
    a = with_lengths(rng, [min(shape[1], 4)] * shape[0], shape[1])
    A = spread(a, rows, columns)
    check_products(rng, A, a, ((), (1,), (2,), (0,)))
    check_products(rng, A, a, dtype="complex64")


def test_no_neighbours(rng):
    a = sp.csr_array(sp.block_diag([poisson(3)] * SIZE))
    A = spread(a, "even")
    check_products(rng, A, a)
    assert A.nbytes <= 2 * SELLMatrix(poisson(3)).nbytes


@pytest.mark.parametrize("matrix", REAL_FILES or ["*"])
def test_real_matrices(rng, matrix):
    a = load_real(matrix)
    A = DistributedMatrix.scatter(a if RANK == 0 else None)
    mine = part(a, A.rows)
    assert abs(mine.nnz - a.nnz / SIZE) <= 6 * np.diff(a.indptr).max()  # the largest node
    x, y = (numbers(rng, n, a.dtype) for n in a.shape[::-1])
    assert_product(A @ part(x, A.columns), mine, x)
    assert_product(A.rmatvec(part(y, A.rows)), part(sp.csr_array(a.conj().T), A.columns), y)


@pytest.mark.parametrize("shape", [(), (1,), (4,)])
def test_multadd_and_out(backend, rng, shape):
    a = power_law(rng, 60, 80)
    A, x, y = spread(a), numbers(rng, (80, *shape)), numbers(rng, (60, *shape))
    mine = native(backend, np.asfortranarray(part(x, A.columns)))
    out = native(backend, part(y, A.rows))
    assert A.multadd(mine, out, alpha=2, beta=-3, out=out) is out
    assert_allclose(host(out), part(2 * a @ x - 3 * y, A.rows), atol=1e-12)
    found = A.multadd(host(mine), np.nan * host(out), alpha=1j, beta=0)
    assert_allclose(found, part(1j * a @ x, A.rows), atol=1e-12)
    strided = native(backend, np.full((2 * len(A.rows), *shape), np.nan))[::2]
    (A.matmat if shape == (4,) else A.matvec)(mine, out=strided)
    assert_product(strided, part(a, A.rows), x)
    assert_product(A.H.H @ mine, part(a, A.rows), x)


def test_values_that_are_not_finite_reach_only_their_rows(rng):
    a, x = poisson(6), numbers(rng, 36)
    x[[8, 17, 18, 27]] = np.inf, np.nan, -np.inf, np.inf
    A = spread(a, "even")
    for D in (A, A.T):
        assert_product(D @ part(x, A.columns), part(a, A.rows), x)


@pytest.mark.parametrize("form", ["coo", "csc", "bsr", "dia", "lil", "sell", "integers", "device"])
def test_any_sparse_rows(backend, rng, form):
    a = poisson(6)
    mine = a[slice(*cuts("even", 36)[RANK : RANK + 2])]
    if form == "integers":  # with duplicates, whose sum int8 cannot hold
        entries = np.tile(30 * mine.data, 2).astype(np.int8), np.tile(mine.tocoo().coords, 2)
        a, mine = 60 * a, sp.coo_array(entries, mine.shape)
    elif form == "device":
        if backend == "cpu":
            pytest.skip("needs a GPU")
        mine = pytest.importorskip("cupyx.scipy.sparse").csr_matrix(mine)
    else:
        mine = SELLMatrix(mine) if form == "sell" else mine.asformat(form)
    check_products(rng, DistributedMatrix(mine), a, [()])


def test_badly_numbered_meshes(rng, monkeypatch):
    reorder_at_any_size(monkeypatch)
    a = with_values(rng, sp.block_diag([shuffled(rng, box_grid(14, 3)) for _ in range(SIZE)]))
    A = spread(a := a + sp.eye_array(a.shape[0], k=100), "even")
    assert A._share.own._stored.order
    check_products(rng, A, a)


def test_options_reach_every_entry(backend, rng):
    a = power_law(rng, 50, 50)
    A = spread(a, storage_dtype="float32", slice_height=8)
    assert (A.backend, A.options["slice_height"]) == (backend, 8)
    assert A.options["threads"] * SIZE <= max(SIZE, os.cpu_count())
    check_products(rng, A, a.astype("float32").astype("float64"), [()])
    check_products(rng, spread(a, dtype="complex64"), a.astype("complex64"), [()])


@several
def test_columns_past_32_bits_cost_no_memory():
    """A vector would take 16 GiB on each rank, so only the plan can be checked."""
    width = 2**31 - 32

    following = (RANK + 1) % SIZE
    columns = [RANK * width + 5, following * width + 7, following * width + width - 1]
    rows = sp.coo_array(([1.0, 2.0, 3.0], ([0, 0, 1], columns)), (2, SIZE * width))
    tracemalloc.start()
    split = _split.Split.of(_split.triplets("a", rows), range(RANK * width, (RANK + 1) * width))
    _, wanted = _halo.Halo.plan(COMM, split.ghosts, running_starts([width] * SIZE))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**6
    assert (split.own.col.tolist(), split.incoming.col.tolist()) == ([5], [0, 1])
    assert (wanted - RANK * width).tolist() == [7, width - 1]


def test_scatter_and_gather(backend, rng):
    a, root = power_law(rng, 70, 50), SIZE - 1
    A = DistributedMatrix.scatter(a if LAST else None, root)
    for shape, indices in (((50,), A.columns), ((70, 2), A.rows)):
        x = native(backend, numbers(rng, shape))
        mine = A.scatter_vector(x if LAST else None, root)
        assert type(mine) is type(x)
        assert_array_equal(host(mine), part(host(x), indices))
        whole = A.gather_vector(mine)
        assert type(whole) is (type(x) if RANK == 0 else type(None))
        assert RANK or (host(whole) == host(x)).all()
    assert len(DistributedMatrix.scatter(sp.csr_array((4 * SIZE, 3))).rows) == 4
    twice = DistributedMatrix.scatter(sp.coo_array((np.int8([100, 100]), ([0, 0], [0, 0]))))
    assert (twice @ np.ones(len(twice.columns)) == 200).all()


def test_other_communicators(rng):
    a, half = poisson(5), COMM.Split(RANK % 2)
    check_products(rng, DistributedMatrix.scatter(a, comm=half), a, [()])
    assert MpiRanks.of(half) is MpiRanks.of(half)
    half.Free()
    # The user's own messages are left alone.
    pending = COMM.Irecv(mine := np.zeros(1), MPI.ANY_SOURCE, MPI.ANY_TAG)
    check_products(rng, spread(a), a, [()])
    COMM.Send(np.ones(1), (RANK + 1) % SIZE)
    pending.Wait()
    assert mine == 1


@pytest.mark.parametrize("communicator", ["self", "halves", "reversed", "world"])
def test_a_node_is_shared_by_all_ranks_of_the_job(monkeypatch, communicator):
    runtime = SimpleNamespace(getDeviceCount=lambda: 4)
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=SimpleNamespace(runtime=runtime)))
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(24)))
    monkeypatch.setattr("sellgpu._backends.threads.cpu_quota", lambda: None)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    colour = {"self": RANK, "halves": RANK % 2}.get(communicator, 0)
    comm = COMM.Split(colour, -RANK if communicator == "reversed" else RANK)
    options = MpiRanks.of(comm).placed(Options(backend="cupy"))
    comm.Free()
    assert options.threads == 24 // SIZE
    assert options.device == launched_place()[0]
    assert sorted(COMM.allgather(options.device)) == list(range(SIZE))


@several
def test_mpi_gets_device_buffers_if_it_takes_them(backend, rng, monkeypatch, capsys):
    if backend == "cpu":
        pytest.skip("needs a GPU")
    from cupy.cuda import runtime

    A, messages, on_device = spread(a := poisson(6), "even"), _halo._messages, set()

    def noting_messages(neighbours, array, address):
        if array.dtype.kind == "f":
            on_device.add(runtime.pointerGetAttributes(address).type == 2)  # cudaMemoryTypeDevice
        return messages(neighbours, array, address)

    monkeypatch.setattr(_halo, "_messages", noting_messages)
    x = numbers(rng, 36)
    assert_product(A @ native(backend, part(x, A.columns)), part(a, A.rows), x)
    assert on_device == {ask_library().takes_device_buffers}
    with capsys.disabled():
        print(f"\nrank {RANK}: halos went {ask_library()}")


def test_the_callers_stream_stays_current(backend, rng):
    if backend == "cpu":
        pytest.skip("needs a GPU")
    import cupy

    A, stream = spread(poisson(6)), cupy.cuda.Stream()
    try:
        stream.use()
        linalg.cg(A, A @ cupy.ones(len(A.rows)))
        assert cupy.cuda.get_current_stream() is stream
    finally:
        cupy.cuda.Stream.null.use()


def test_products_on_a_stream_follow_each_other(backend, rng):
    if backend == "cpu":
        pytest.skip("needs a GPU")
    import cupy

    a, x = poisson(500) / 8, numbers(rng, 500**2)
    A = spread(a)
    with cupy.cuda.Stream(non_blocking=True):
        y = cupy.asarray(part(x, A.columns))
        for _ in range(20):
            x, y = a @ x, A @ y
        assert_allclose(y.get(), part(x, A.rows), atol=1e-12)

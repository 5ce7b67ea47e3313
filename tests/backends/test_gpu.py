"""What only a GPU has: device matrices, streams, graphs, staging and CuPy's solvers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from support import (
    assert_product,
    assert_same_csr,
    check_product,
    mixture,
    numbers,
    poisson,
    with_lengths,
    with_values,
)

from sellgpu import Assembler, SELLMatrix

cp = pytest.importorskip("cupy", reason="CuPy is not installed")

SLOW_COPY = """
extern "C" __global__ void slow_copy(const double* from, double* to, long long n) {
  for (const long long start = clock64(); clock64() - start < 400000000;) {}
  for (long long i = threadIdx.x; i < n; i += blockDim.x) to[i] = from[i];
}
"""


@pytest.mark.parametrize("order", "CF")
def test_blocks_replay_from_a_graph(with_scratch, rng, order):
    a, A = with_scratch
    with cp.cuda.Stream(non_blocking=True) as stream:
        X, out = (cp.zeros((n, 18), order=order) for n in a.shape[::-1])
        A.matmat(X, out=out)
        stream.begin_capture()
        A.matmat(X, out=out)
        graph = stream.end_capture()
        litter = [cp.full(n * 16, 7.0) for n in a.shape]  # would take what the graph let go
        X[...] = cp.asarray(numbers(rng, X.shape))
        graph.launch(stream)
        assert_product(out[:, [0, 17]], a, X[:, [0, 17]])
        assert all((array == 7).all() for array in litter)


def test_new_values_replay_from_a_graph_and_allocate_nothing(gpu_backend, rng):
    a = poisson(64)
    coo, A = a.tocoo(), SELLMatrix(a, backend=gpu_backend)
    assembler, transpose = Assembler(coo.row, coo.col, a.shape, backend=gpu_backend), A.T
    with cp.cuda.Stream(non_blocking=True) as stream:
        values = cp.zeros(a.nnz)

        def update():
            A.set_values(values)
            assembler.refill(A, values, add=True)

        update()
        stream.begin_capture()
        with cp.cuda.using_allocator(lambda size: pytest.fail(f"allocated {size} bytes")):
            update()
        graph = stream.end_capture()
        new = with_values(rng, a)
        values.set(new.data / 2)
        graph.launch(stream)
        assert_same_csr(A.tocsr(), new)
        assert_same_csr(transpose.tocsr(), sp.csr_array(new.T))


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "dia"])
def test_cupyx_matrices_stay_on_the_device(gpu_backend, rng, monkeypatch, form):
    import cupyx.scipy.sparse

    from sellgpu._backends import staging

    a = with_values(rng, poisson(64))
    given = getattr(cupyx.scipy.sparse, f"{form}_matrix")
    dia = a.todia()
    given = (
        given((cp.asarray(dia.data), cp.asarray(dia.offsets)), a.shape)
        if form == "dia"
        else given(a)
    )
    moved, download = [], staging.download
    with monkeypatch.context() as patch:
        patch.setattr(staging, "upload", None)
        patch.setattr(
            staging, "download", lambda *args: (moved.append(args[0].size), download(*args))
        )
        A = SELLMatrix(given, backend=gpu_backend)
    assert sum(moved) <= 10 * A.stats.slices  # a few counts for each 32 rows, and no entries
    assert_same_csr(A.tocsr(), a)
    assert_same_csr(SELLMatrix(given, backend="cpu").tocsr(), a)


def test_an_unsorted_cupyx_matrix_is_untouched(gpu_backend):
    from cupyx.scipy.sparse import csr_matrix

    parts = cp.array([1.0, 2, 4]), cp.array([1, 0, 1], "i4"), cp.array([0, 3], "i4")
    a = csr_matrix(parts, (1, 2))
    assert SELLMatrix(a, backend=gpu_backend).toarray().tolist() == [[2, 5]]
    assert (a.data.tolist(), a.indices.tolist()) == ([1, 2, 4], [1, 0, 1])


def test_matrices_and_vectors_move_between_back_ends(gpu_backend, rng):
    a = mixture(rng)
    on_cpu = SELLMatrix(SELLMatrix(a, backend=gpu_backend), backend="cpu")
    x = cp.asarray(numbers(rng, a.shape[1]))
    for A in (on_cpu, SELLMatrix(on_cpu, backend=gpu_backend)):
        y = A @ x
        assert isinstance(y, cp.ndarray)
        assert_product(y, a, x)


def test_devices_must_agree(gpu_backend):
    A = SELLMatrix(poisson(2), backend=gpu_backend)
    with pytest.raises(ValueError, match="out is in host memory, but x is on GPU 0"):
        A.matvec(cp.ones(4), out=np.ones(4))
    with pytest.raises(ValueError, match="y is on GPU 0, but x is in host memory"):
        A.multadd(np.ones(4), cp.ones(4))
    with pytest.raises(ValueError, match="device must be one of"):
        SELLMatrix(A, device=cp.cuda.runtime.getDeviceCount())
    A._backend.device, A._backend.gpu = 1, (1, *A._backend.gpu[1:])  # as if on a second GPU
    with pytest.raises(ValueError, match="x is on GPU 0, but the matrix is on GPU 1"):
        2 * A @ cp.ones(4)


def test_a_product_follows_its_stream_and_does_not_wait(with_scratch, rng):
    a, A = with_scratch
    source, x = cp.asarray(numbers(rng, a.shape[1])), cp.zeros(a.shape[1])
    y = cp.empty(a.shape[0])
    cp.cuda.Device().synchronize()
    with cp.cuda.Stream(non_blocking=True) as stream:
        A.matvec(x, out=y)
        cp.RawKernel(SLOW_COPY, "slow_copy")((1,), (1024,), (source, x, x.size))
        A.matvec(x, out=y)
        assert not stream.done
        assert_product(y, a, source)


@pytest.mark.parametrize("streams", ["own", "shared", "per thread"])
def test_threads_and_streams_share_a_matrix(with_scratch, rng, streams):
    a, A = with_scratch
    vectors = [cp.asarray(numbers(rng, a.shape[1])) for _ in range(4)]
    wanted = [(A @ x).get().tobytes() for x in vectors]
    shared = cp.cuda.Stream.ptds if streams == "per thread" else cp.cuda.Stream.null

    def work(x):
        with cp.cuda.Stream(non_blocking=True) if streams == "own" else shared:
            return {y.get().tobytes() for y in [A @ x for _ in range(30)]}

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, vectors)) == [{bits} for bits in wanted]


@pytest.mark.parametrize("warm_up_here", [True, False])
def test_graph_capture(with_scratch, rng, warm_up_here):
    a, A = with_scratch
    x, y = cp.zeros(a.shape[1]), cp.empty(a.shape[0])
    stream = cp.cuda.Stream()
    with stream if warm_up_here else cp.cuda.Stream.null:
        A.matvec(x, out=y)
    with stream:
        stream.begin_capture()
        A.matvec(x, out=y)
        graph = stream.end_capture()
        check_product(rng, A, a)
        for _ in range(2):
            x.set(numbers(rng, a.shape[1]))
            graph.launch(stream)
            assert_product(y, a, x)


def test_a_graph_keeps_its_temporaries(gpu_backend, rng):
    a = poisson(10)
    A = SELLMatrix(a, backend=gpu_backend)
    square = A @ A
    with cp.cuda.Stream() as stream:
        x, y = cp.ones(200, "f4")[::2], cp.empty(200)[::2]
        square.matvec(x, out=y)
        stream.begin_capture()
        square.matvec(x, out=y)
        graph = stream.end_capture()
        bystanders = [cp.full(100, 7, dtype) for dtype in ["f4", "f8"] * 8]
        x[:] = 2
        graph.launch(stream)
        assert_product(y, a @ a, x)
        assert all((bystander == 7).all() for bystander in bystanders)


@pytest.mark.parametrize("n", [16_383, 16_384, 2**20, 2**20 + 1, 6_000_001])
def test_numpy_vectors_of_every_staging_size(gpu_backend, rng, n):
    A, x = SELLMatrix(2 * sp.eye_array(n, format="csr"), backend=gpu_backend), numbers(rng, n)
    np.testing.assert_array_equal(A @ x, 2 * x)
    np.testing.assert_array_equal(A.matvec(x[::-1], out=np.empty(n)[::-1]), 2 * x[::-1])


def test_running_out_of_memory_leaves_everything_usable(gpu_backend, rng):
    a = with_values(rng, poisson(700))
    A, pool = SELLMatrix(a, backend=gpu_backend), cp.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(pool.total_bytes() + a.data.nbytes * 2)
    try:
        with pytest.raises(MemoryError):
            A.transpose()
    finally:
        pool.set_limit(0)
    check_product(rng, A, a)
    check_product(rng, A.T, a.T)


@pytest.mark.parametrize("name", ["cg", "cgs", "gmres", "minres", "lsmr"])
def test_cupyx_solvers(gpu_backend, rng, name):
    from cupyx.scipy.sparse import linalg

    a, b = poisson(12) + sp.eye_array(144), numbers(rng, 144)
    x = getattr(linalg, name)(SELLMatrix(a, backend=gpu_backend), cp.asarray(b))[0]
    assert np.linalg.norm(a @ x.get() - b) < 1e-3 * np.linalg.norm(b)


def test_cupyx_eigensolvers(gpu_backend, rng):
    from cupyx.scipy.sparse import linalg

    half = with_lengths(rng, [4] * 100, 100)
    a = half + half.T + 9 * sp.eye_array(100)
    A, wanted = SELLMatrix(a, backend=gpu_backend), np.linalg.eigvalsh(a.toarray())[-2:]
    for found in (
        linalg.eigsh(A, 2)[0],
        linalg.svds(A, 2)[1],
        linalg.lobpcg(A, cp.asarray(numbers(rng, (100, 2))), maxiter=300)[0],
    ):
        np.testing.assert_allclose(np.sort(found.get()), wanted, rtol=1e-6)


def needs_gigabytes(count):
    cp.get_default_memory_pool().free_all_blocks()
    if cp.cuda.Device().mem_info[0] < count << 30:
        pytest.skip(f"needs {count} GiB of free GPU memory")


@pytest.mark.huge
def test_more_than_two_billion_entries(gpu_backend):
    from cupyx.scipy.sparse import csr_matrix

    needs_gigabytes(48)
    rows, length, n = 2**25 + 2**20, 64, 2**20
    make = cp.ElementwiseKernel(
        "int64 row, int64 j",
        "int32 column, float32 value",
        "column = j * 16384 + (row * 7919 + j * row % 977) % 16384; value = (row + 3 * j) % 5 - 2",
    )
    indices, data = make(cp.arange(rows)[:, None], cp.arange(length))
    a = csr_matrix((rows, n), dtype=np.float32)
    a.data, a.indices, a.indptr = data.ravel(), indices.ravel(), cp.arange(rows + 1) * length
    A, x = SELLMatrix(a, backend=gpu_backend), (cp.arange(n) % 13).astype(np.float32)
    assert A.nnz == rows * length > 2**31
    y = A @ x
    for first in range(0, rows, 2**22):  # small integers, so every sum is exact
        part = slice(first, first + 2**22)
        assert cp.array_equal(y[part], (data[part] * x[indices[part]]).sum(axis=1))


@pytest.mark.huge
def test_a_block_of_more_than_two_billion_elements(gpu_backend):
    needs_gigabytes(30)
    rows, k = 2**22, 513
    tall = sp.csr_array((np.ones(rows, "f4"), np.arange(rows) % 3, np.arange(rows + 1)))
    X = cp.arange(3 * k, dtype="f4").reshape(3, k)
    Y = SELLMatrix(tall, backend=gpu_backend) @ X
    assert Y.size > 2**31
    assert all(bool((Y[r::3] == X[r]).all()) for r in range(3))

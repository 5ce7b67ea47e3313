"""The public products: shapes, dtypes, odd arrays, `out=`, and errors."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from support import GPU_BACKENDS, assert_product, host, native, numbers, power_law, with_lengths

from sellgpu import SELLMatrix


@pytest.fixture
def a(rng):
    return with_lengths(rng, rng.integers(0, 9, 12), 10)


@pytest.fixture
def A(a, backend):
    return SELLMatrix(a, backend=backend)


@pytest.fixture(params=["numpy", "native"])
def put(request, backend):
    """Makes the kind of array under test."""
    if request.param == "native" and backend not in GPU_BACKENDS:
        pytest.skip("NumPy arrays are this back end's own")
    return np.array if request.param == "numpy" else lambda array: native(backend, array)


@pytest.mark.parametrize("compress", [True, False])
@pytest.mark.parametrize("bad", [np.inf, np.nan])
@pytest.mark.parametrize("column", range(3))
def test_padding_never_touches_x(backend, compress, bad, column):
    a, x = sp.csr_array([[1.0, 1, 1], [0, 2, 0], [0, 0, 0]]), np.ones(3)
    x[column] = bad
    y = SELLMatrix(a, backend=backend, compress=compress) @ x
    np.testing.assert_array_equal(y, [bad, bad if column == 1 else 2, 0])


def test_a_stored_zero_is_not_padding(backend):
    A = SELLMatrix(sp.csr_array(([0.0], [0], [0, 1])), backend=backend)
    assert np.isnan(A @ np.array([np.inf])).all()
    assert A.nnz == A.tocsr().nnz == 1


def test_old_output_is_not_read(A, a, put, rng):
    x, y = put(numbers(rng, 10)), put(np.full(12, np.nan))
    assert_product(A.multadd(x, y, beta=0), a, x)
    assert_product(A.multadd(x, y, beta=0, out=y), a, x)


def test_results_are_fresh_writable_and_of_the_kind_given(A, a, put, rng):
    x = put(numbers(rng, 10))
    first, second = A @ x, A @ x
    assert type(first) is type(x)
    first[:] = 0
    assert_product(second, a, x)


def test_shapes(A, a, put, rng):
    dense = a.toarray()
    for product, wanted, shape in [
        (A.matvec, lambda x: dense @ x, (10, 1)),
        (A.matvec, lambda x: x @ dense.T, (2, 3, 10)),
        (A.rmatvec, lambda x: dense.T @ x, (12,)),
        (A.matmat, lambda x: dense @ x, (10, 3)),
        (A.matmat, lambda x: dense @ x, (2, 10, 3)),
        (A.rmatmat, lambda x: dense.T @ x, (12, 3)),
        (A.dot, lambda x: dense @ x, (10, 10)),
        (A, lambda x: dense @ x, (10, 1)),
        (lambda x: A * x, lambda x: dense @ x, (10,)),
        (lambda x: x @ A, lambda x: x @ dense, (12,)),
        (lambda x: x @ A, lambda x: x @ dense, (3, 12)),
    ]:
        x = numbers(rng, shape)
        np.testing.assert_allclose(host(product(put(x))), wanted(x), atol=1e-14, strict=True)


def test_lists_and_matrices(A, a):
    assert_product(A @ list(range(10)), a, np.arange(10))
    column = np.ones((10, 1)).view(np.matrix)
    assert isinstance(A.matvec(column), np.matrix)
    assert_product(A @ column, a, column)


@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "float16", "float64", "complex64"])
def test_vector_dtypes(backend, a, put, dtype):
    a, x = a.astype("float32"), put((np.arange(10) % 3).astype(dtype))
    y = SELLMatrix(a, backend=backend) @ x
    assert y.dtype == np.result_type("float32", dtype)
    assert_product(y, a, host(x).astype(y.dtype))


def test_strides(A, a, put, rng):
    long, block = put(numbers(rng, 21)), put(numbers(rng, (10, 10)))
    broadcast = A._backend.xp.broadcast_to if hasattr(long, "get") else np.broadcast_to
    for x in [
        long[:20:2],
        long[9::-1],
        long[1:11],
        block[:, 1],
        block.T,
        block[:, ::3],
        broadcast(long[:1], (10,)),
        broadcast(long[:10, None], (10, 2)),
    ]:
        assert_product(A @ x, a, x)
    spaced = put(np.full(24, 7.0))
    A.matvec(block[0], out=spaced[::2])
    assert_product(spaced[::2], a, block[0])
    assert (host(spaced)[1::2] == 7).all()


def test_complex_vectors_that_start_eight_bytes_off(A, a, put, rng):
    values = numbers(rng, 21)
    x, storage = put(values)[1:].view(complex), put(np.zeros(25))
    complex_matrix = SELLMatrix(A, dtype=complex)
    complex_matrix.matvec(x, out=storage[1:].view(complex))
    assert_product(host(storage)[1:].view(complex), a, values[1:].view(complex))


def test_big_endian_unaligned_and_read_only(A, a, rng):
    x = numbers(rng, 10)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), offset=1)
    for odd in (x.astype(">f8"), unaligned, np.frombuffer(x.tobytes())):
        assert_product(A @ odd, a, x)


@pytest.mark.parametrize("x_order", "CF")
@pytest.mark.parametrize("out_order", "CF")
def test_blocks_into_out(A, a, put, rng, x_order, out_order):
    X, out = put(numbers(rng, (10, 3))).copy(x_order), put(np.empty((12, 3))).copy(out_order)
    assert (A @ X).flags[f"{x_order}_CONTIGUOUS"]
    assert A.matmat(X, out=out) is out
    assert_product(out, a, X)
    assert_product(A.rmatmat(out, out=X), a.T, out)


def test_more_vectors_than_a_grid_has_rows(real_backend, a, rng):
    A, X = SELLMatrix(a, backend=real_backend), numbers(rng, (10, 70_000))
    assert_product(A @ X, a, X)
    assert_product(A.matvec(X.T).T, a, X)


def test_overlap(backend, put, rng):
    a = with_lengths(rng, [3] * 8, 8)
    A, x = SELLMatrix(a, backend=backend), put(numbers(rng, 16))
    before = host(x).copy()
    for source, out in [(x[:8], x[:8]), (x[:8], x[7:15]), (x[7:15], x[:8]), (x[::2], x[:8])]:
        with pytest.raises(ValueError, match="out must not overlap x"):
            A.matvec(source, out=out)
    np.testing.assert_array_equal(host(x), before)
    for source, out in [(x[:8], x[8:]), (x[::2], x[1::2])]:
        assert_product(A.matvec(source, out=out), a, source)


def test_multadd(A, a, put, rng):
    x, y = numbers(rng, 10), numbers(rng, 13)
    wanted = 2 * (a @ x) - y[:12]
    storage = put(y)
    np.testing.assert_allclose(host(A.multadd(put(x), storage[:12], alpha=2, beta=-1)), wanted)
    np.testing.assert_array_equal(host(storage), y)
    A.multadd(put(x), storage[:12], alpha=2, beta=-1, out=storage[1:])
    np.testing.assert_allclose(host(storage)[1:], wanted)

    X, Y = numbers(rng, (10, 2)), numbers(rng, (12, 2))
    np.testing.assert_allclose(host(A.multadd(put(X), put(Y), alpha=1j)), 1j * (a @ X) + Y)


def test_python_factors_do_not_widen(backend, a):
    A, x, y = SELLMatrix(a, dtype="f4", backend=backend), np.ones(10, "f4"), np.ones(12, "f4")
    assert A.multadd(x, y, alpha=0.5).dtype == (0.5 * A @ x).dtype == np.float32


class Foreign:
    def __dlpack__(self):
        raise NotImplementedError


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda A: A @ np.ones(12), ValueError, r"x must have shape \(..., 10\).*not \(12,\)"),
        (lambda A: A.matmat(np.ones(10)), ValueError, r"\(..., 10, K\)"),
        (lambda A: A.matvec(1.0), ValueError, "dimension mismatch"),
        (lambda A: np.ones(10) @ A, ValueError, "dimension mismatch"),
        (lambda A: A @ 2, ValueError, "Scalar operands"),
        (lambda A: A @ np.ones(10, np.longdouble), TypeError, "x must hold numbers"),
        (lambda A: A @ (["a"] * 10), TypeError, "x must hold numbers"),
        (lambda A: A @ Foreign(), TypeError, "x is a Foreign that DLPack cannot read"),
        (lambda A: A @ np.ma.masked_all(10), TypeError, "x is a masked array"),
        (lambda A: A.matmat(sp.eye_array(10)), TypeError, "X must be dense"),
        (lambda A: A.matvec(np.ones(10), out=[0] * 12), TypeError, "out must be a NumPy"),
        (lambda A: A.matvec(np.ones(10), out=np.ones(11)), ValueError, "out must have.*shape"),
        (lambda A: A.matvec(np.ones(10), out=np.ones(12, "f4")), ValueError, "out must.*dtype"),
        (lambda A: A.matvec(np.ones(10), out=np.frombuffer(bytes(96))), ValueError, "writable"),
        (lambda A: A.multadd(np.ones(10), np.ones(3)), ValueError, "y must have"),
        (lambda A: A.multadd(np.ones(10), np.ones(12), beta="2"), TypeError, "beta must be"),
    ],
)
def test_errors_name_the_argument(A, call, error, message):
    with pytest.raises(error, match=message):
        call(A)


def test_the_same_bits_every_time(backend, rng):
    a = power_law(rng, *((150, 3000) if backend == "simt" else (20_000, 50_000)))
    A = SELLMatrix(a, backend=backend, blocky=2, chunks_per_block=3)
    x = native(backend, numbers(rng, a.shape[1]))
    assert len({host(A @ x).tobytes() for _ in range(20)}) == 1


def test_the_bits_do_not_depend_on_cpu_threads(rng):
    a, x = power_law(rng, 20_000, 5000), numbers(rng, 5000)
    results = [SELLMatrix(a, backend="cpu", threads=threads) @ x for threads in (1, 2, 7)]
    assert len({y.tobytes() for y in results}) == 1
    assert_product(results[0], a, x)


def test_threads_share_a_matrix(real_backend, rng):
    a, vectors = power_law(rng, 3000, 3000), numbers(rng, (40, 3000))
    A = SELLMatrix(a, backend=real_backend)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: (A @ x, A.rmatvec(x)), vectors))
    for x, (forwards, backwards) in zip(vectors, results, strict=True):
        assert_product(forwards, a, x)
        assert_product(backwards, a.T, x)

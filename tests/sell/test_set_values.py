"""New values for a matrix and its transposes, and the storage that transposes share."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from support import (
    DTYPES,
    assert_product,
    assert_same_csr,
    check_block,
    check_product,
    mixture,
    native,
    numbers,
    poisson,
    with_lengths,
    with_values,
)

from sellgpu import Assembler, SELLMatrix, linalg
from sellgpu._csr import triplets


def adjoint(a):
    return sp.csr_array(a.conj().T)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_encoding_and_orientation_follows(backend, rng, dtype):
    a = mixture(rng, dtype)[:, :2000] if backend == "simt" else mixture(rng, dtype)
    A = SELLMatrix(a, backend=backend)
    transpose = A.T
    for _ in range(2):
        a = with_values(rng, a, dtype)
        A.set_values(native(backend, a.data))
        assert_same_csr(A.tocsr(), a)
        assert_same_csr(transpose.tocsr(), sp.csr_array(a.T))
        assert_same_csr(A.H.tocsr(), adjoint(a))  # built between the two calls
    check_product(rng, A, a)
    np.testing.assert_array_equal(A.diagonal(), a.diagonal())


def test_values_given_to_a_transpose_are_in_its_order(backend, rng):
    a = with_lengths(rng, rng.integers(0, 9, 50), 20, "complex128")
    A = SELLMatrix(a, backend=backend)
    for flipped, flip in [(A.T, lambda m: sp.csr_array(m.T)), (A.H, adjoint)]:
        new = with_values(rng, flip(a), "complex128")
        flipped.set_values(new.data, order="csr")
        assert_same_csr(A.tocsr(), flip(new))


def test_shared_values_end_and_everything_made_before_follows(backend, rng):
    a, x = poisson(32)[:256, :256], numbers(rng, 256)
    A = SELLMatrix(a, backend=backend)
    transpose, lazy = A.T, 2 * (A @ A.T) + A
    for operator in (A, transpose, lazy):
        operator @ x, operator @ np.ones((256, 2))
    a = with_values(rng, a)
    A.set_values(a.data)
    check_product(rng, A, a)
    check_block(rng, A, a, 2, "C")
    check_product(rng, transpose, a.T)
    np.testing.assert_allclose(lazy @ x, 2 * a @ (a.T @ x) + a @ x, atol=1e-13)
    assert_same_csr(pickle.loads(pickle.dumps(A)).tocsr(), a)


def test_a_preconditioner_survives_the_move(backend, rng):
    a, x = poisson(32)[:256, :256], numbers(rng, 256)
    A = SELLMatrix(a, backend=backend)
    M = linalg.chebyshev(A, 3)
    before = M @ x
    A.set_values(a.data)
    np.testing.assert_allclose(M @ x, before, atol=1e-13)


def test_copies_keep_their_own_values(real_backend, rng):
    a = with_lengths(rng, [3] * 10, 10)
    A = SELLMatrix(a, backend=real_backend, sigma=1, slice_height=32)
    copies = [A.tuned(), SELLMatrix(A), copy.copy(A)]
    A.set_values(2 * a.data)
    for other in copies:
        assert_same_csr(other.tocsr(), a)


def test_a_solve_survives_a_move_in_its_callback(real_backend):
    a, b, litter = poisson(64) + sp.eye_array(64**2), np.ones(64**2), []
    A = SELLMatrix(a, backend=real_backend)
    freed = [array.nbytes for array in A._stored.layout.arrays]

    def callback(x):
        A.set_values(a.data)
        litter.extend(native(real_backend, np.zeros(size, "u1")) for size in freed)

    x, info = linalg.cg(A, b, callback=callback, maxiter=100)
    assert info == 0
    np.testing.assert_allclose(a @ x, b, atol=1e-3)


def test_stored_bits_are_kept(backend):
    a = sp.csr_array(sp.eye_array(64, dtype="f4"))
    A = SELLMatrix(a, backend=backend)
    a.data[:4] = -0.0, np.nan, 1e-42, -np.inf
    A.set_values(a.data)
    assert_same_csr(A.tocsr(), a)


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "sell"])
def test_a_matrix_of_any_format(backend, rng, form):
    a = with_lengths(rng, rng.integers(0, 9, 40), 30)
    A, new = SELLMatrix(a, backend=backend), with_values(rng, a)
    A.set_values(SELLMatrix(new, backend="cpu") if form == "sell" else new.asformat(form))
    assert_same_csr(A.tocsr(), new)


def test_shuffled_duplicates_integers_and_strides(backend, rng):
    a = with_lengths(rng, [3] * 10, 10)
    A, coo, order = SELLMatrix(a, backend=backend), a.tocoo(), rng.permutation(60) % 30
    A.set_values(sp.coo_array((coo.data[order], (coo.row[order], coo.col[order])), a.shape))
    assert_same_csr(A.tocsr(), 2 * a)
    A.set_values(native(backend, np.arange(60))[::-2])
    np.testing.assert_array_equal(A.tocsr().data, np.arange(59, 0, -2))


@pytest.mark.parametrize(
    ("values", "error", "message"),
    [
        (np.ones(3), ValueError, r"shape \(2,\), one for each entry, not \(3,\)"),
        (np.ones((2, 1)), ValueError, r"shape \(2,\)"),
        (np.ones(2) * 1j, ValueError, "imaginary"),
        (np.array([1, 1e300]), ValueError, "1e.300 overflows the stored float32"),
        (None, TypeError, "values must be an array of numbers, not a NoneType"),
        (["a", "b"], TypeError, "values must hold numbers"),
        (sp.eye_array(3), ValueError, r"shape \(3, 3\), but the matrix has \(2, 2\)"),
        (sp.csr_array([[1, 0], [1, 0]]), ValueError, "an entry in row 1, column 0"),
    ],
)
def test_bad_values_change_nothing(backend, values, error, message):
    a = sp.csr_array([[1.0, 0], [0, 2]])
    A = SELLMatrix(a, backend=backend, storage_dtype="f4")
    before = A.nbytes
    with pytest.raises(error, match=message):
        A.set_values(values)
    assert_same_csr(A.tocsr(), a)
    assert A.nbytes == before


def test_single_precision_storage_rounds(backend, rng):
    a = with_lengths(rng, [3] * 10, 10)
    A, new = SELLMatrix(a, backend=backend, storage_dtype="f4"), with_values(rng, a)
    A.set_values(new.data)
    assert_same_csr(A.tocsr(), new.astype("f4").astype("f8"))


@pytest.mark.parametrize("shape", [(0, 0), (0, 5), (5, 0), (5, 5)])
def test_nothing_there(backend, shape):
    A = SELLMatrix(sp.csr_array(shape), backend=backend)
    A.T.set_values([])
    A.set_values(sp.csr_array(shape))
    np.testing.assert_array_equal(A @ np.ones((shape[1], 2)), np.zeros((shape[0], 2)))
    np.testing.assert_array_equal(A.diagonal(), np.zeros(min(shape)))


def test_column_panels(small_cache, rng):
    a = with_lengths(rng, rng.integers(300, 700, 12), 12_000)
    A, new = SELLMatrix(a, backend=small_cache), with_values(rng, a)
    assert A._stored.layout.panels > 10
    A.set_values(new.data)
    assert_same_csr(A.tocsr(), new)


def test_maps_are_small_however_much_padding_there_is(backend, rng):
    a = with_lengths(rng, [30, *[1] * 31] * 8, 100)
    A = SELLMatrix(a, backend=backend, sigma=1, slice_height=32)
    before = A.nbytes
    for _ in range(2):
        A.set_values(a.data)
        assert A.nbytes - before == 8 * a.nnz


def test_maps_of_64_bits(backend, rng, monkeypatch):
    monkeypatch.setattr(triplets, "NARROW_LIMIT", 10)
    a = with_lengths(rng, [3] * 10, 10)
    A, new = SELLMatrix(a, backend=backend), with_values(rng, a)
    A.T.set_values(sp.csr_array(new.T).data, order="csr")
    assert_same_csr(A.tocsr(), new)


@pytest.mark.parametrize("dtype", ["float64", "complex64"])
def test_a_symmetric_or_hermitian_matrix_shares_its_storage(backend, rng, dtype):
    half = with_lengths(rng, [4] * 50, 50, dtype)
    for a, how in [(half + half.T, "T"), (half + half.conj().T, "H")]:
        A = SELLMatrix(a, backend=backend)
        before, x = A.nbytes, numbers(rng, 50, dtype)
        assert_product(getattr(A, how) @ x, a, x)
        assert A.nbytes == before
        new = with_values(rng, a, dtype)
        A.set_values(new.data)
        assert_same_csr(A.tocsr(), new)
        assert_same_csr(A.T.tocsr(), sp.csr_array(new.T))
        assert_same_csr(A.H.tocsr(), adjoint(new))


def test_symmetry_is_in_the_bits(backend):
    a = sp.csr_array(([0.0, -0.0], [1, 0], [0, 1, 2]))
    assert_same_csr(SELLMatrix(a, backend=backend).T.tocsr(), sp.csr_array(a.T))


@pytest.mark.parametrize("k", [-100, -9, -3, 0, 2, 6, 7, 2**40])
def test_diagonals(backend, rng, k):
    a = with_lengths(rng, rng.integers(0, 7, 10), 7, "complex64")
    found = SELLMatrix(a, backend=backend).diagonal(k)
    np.testing.assert_array_equal(found, a.diagonal(k), strict=True)


def test_an_entry_that_scipy_drops_becomes_zero(backend):
    m, k = sp.csr_array([[2.0, 1], [1, 2]]), sp.csr_array([[2.0, -2], [1, 4]])
    A = SELLMatrix(m, backend=backend)
    transpose = A.T
    A.set_values(m + 0.5 * k)
    assert (A.nnz, transpose.toarray().tolist()) == (4, [[3, 1.5], [0, 4]])
    D = SELLMatrix(sp.eye_array(3), backend=backend)
    D.set_values(sp.diags_array([1.0, 0, 3]))
    assert D.tocsr().data.tolist() == [1, 0, 3]
    D.set_values(sp.csr_array((3, 3)))
    assert D.tocsr().data.tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    "entry", ["constructor", "flat", "device", "sparse", "matrix", "refill", "add"]
)
@pytest.mark.parametrize(
    ("value", "options", "error", "message"),
    [
        (np.int64(2**53 + 1), {}, ValueError, "9007199254740993, which float64 cannot"),
        (np.uint64(2**64 - 1), {}, ValueError, "which float64 cannot"),
        (1e300, {"dtype": "f4"}, ValueError, "1e.300 overflows"),
        (-1e300, {"storage_dtype": "f4"}, ValueError, "1e.300 overflows"),
        (1e300j, {"dtype": "c8"}, ValueError, "overflows"),
        (1j, {"dtype": "f8"}, ValueError, "imaginary"),
        (np.longdouble(1), {}, TypeError, "at most double precision"),
    ],
)
def test_every_entry_point_refuses_the_same(backend, entry, value, options, error, message):
    values, old = np.array([1, value], np.asarray(value).dtype), sp.eye_array(2, format="csr")
    new = sp.csr_array((values, old.indices, old.indptr))
    A = SELLMatrix(old, backend=backend, **options)
    assembler = Assembler([0, 1], [0, 1], (2, 2), backend=backend)
    call = {
        "constructor": lambda: SELLMatrix(new, backend=backend, **options),
        "flat": lambda: A.set_values(values),
        "device": lambda: A.set_values(values if error is TypeError else native(backend, values)),
        "sparse": lambda: A.set_values(new),
        "matrix": lambda: assembler.matrix(values, **options),
        "refill": lambda: assembler.refill(A, values),
        "add": lambda: assembler.refill(A, values, add=True),
    }[entry]
    with pytest.raises(error, match=message):
        call()
    assert A.toarray().tolist() == [[1, 0], [0, 1]]


def test_it_is_the_sum_that_must_fit(backend):
    assembler = Assembler([0, 0], [0, 0], (1, 1), backend=backend)
    A = assembler.matrix([1e300, -1e300], dtype="f4")
    assembler.refill(A, [1e300, -1e300])
    assembler.refill(A, [1e38, 1e38])
    for values, add in (([2e38, 2e38], False), ([1e38, 1e38], True)):
        with pytest.raises(ValueError, match="overflows the stored float32"):
            assembler.refill(A, values, add)
    assert A.diagonal() == np.float32(2e38)

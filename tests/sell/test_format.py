"""What is stored: each encoding where it pays, bounded padding, and nothing lost."""

import numpy as np
import pytest
import scipy.sparse as sp
from support import (
    DTYPES,
    assert_product,
    assert_same_csr,
    blocked,
    check_product,
    mixture,
    numbers,
    poisson,
    slices,
    with_lengths,
    with_values,
)

from sellgpu import SELLMatrix
from sellgpu._sell.slice_layout import Encoding

TALL = {"slice_height": 32, "sigma": 1}


def test_encodings_are_chosen_slice_by_slice(backend, rng):
    A = SELLMatrix(mixture(rng), backend=backend, **TALL)
    assert set(slices(A)["encoding"]) == {
        Encoding.COLUMNS,
        Encoding.OFFSETS,
        Encoding.DIAGONALS,
        Encoding.STENCIL,
    }


def test_compress_false_is_plain_sell(backend, rng):
    stored = slices(SELLMatrix(mixture(rng), backend=backend, compress=False, **TALL))
    assert set(stored["encoding"]) == {Encoding.COLUMNS}
    assert set(stored["leaders"]) == {0xFFFFFFFF}


@pytest.mark.parametrize(
    ("span", "encoding"), [(65_535, Encoding.OFFSETS), (65_536, Encoding.COLUMNS)]
)
def test_offsets_up_to_their_last_span(backend, rng, span, encoding):
    a = sp.csr_array(([2.0, 3.0, 4.0], [7, 7 + span - 1, 9], [0, 2, 3]), (2, 70_000))
    A = SELLMatrix(a, backend=backend)
    assert list(slices(A)["encoding"]) == [encoding]
    check_product(rng, A, a)
    assert_same_csr(A.tocsr(), a)
    np.testing.assert_array_equal(A.diagonal(), a.diagonal())


def test_bytes_of_each_structure(backend, rng):
    def stored_bytes(a):
        return SELLMatrix(a, backend=backend, **TALL).stats.bytes_per_nonzero

    assert stored_bytes(poisson(64)) < 0.4
    assert stored_bytes(with_values(rng, poisson(64))) < 8.4
    assert 10 < stored_bytes(with_lengths(rng, [20] * 64, 1000)) < 10.2
    shared = with_values(rng, sp.kron(with_lengths(rng, [10] * 16, 500), np.ones((4, 4)), "csr"))
    assert 8.5 < stored_bytes(shared) < 8.6


@pytest.mark.parametrize("slice_height", [4, 32])
def test_shared_columns(backend, rng, slice_height):
    a = blocked(rng, 50)
    A = SELLMatrix(a, backend=backend, slice_height=slice_height)
    assert np.bitwise_count(slices(A)["leaders"]).mean() < 20
    check_product(rng, A, a)
    assert_same_csr(A.tocsr(), a)
    np.testing.assert_array_equal(A.diagonal(), a.diagonal())


def test_an_odd_row_costs_only_its_own_slice(backend, rng):
    a = sp.lil_array(poisson(32))
    a[100, :] = 1.0
    A = SELLMatrix(a, backend=backend, slice_height=32)
    assert np.count_nonzero(slices(A)["encoding"] == Encoding.STENCIL) == 31
    check_product(rng, A, a)


def test_equal_hashes_do_not_merge_different_slices(backend, rng, monkeypatch):
    monkeypatch.setattr(
        "sellgpu._primitives.first_equal", lambda on, hashes: on.xp.zeros(len(hashes), np.int64)
    )
    shifted = sp.eye_array(32, k=1) + sp.eye_array(32, k=-2)
    a = sp.csr_array(sp.block_diag([shifted, 2 * shifted, shifted.T, shifted]))
    a.eliminate_zeros()
    A = SELLMatrix(a, backend=backend, **TALL)
    assert list(slices(A)["values"]) == [0, 1, 2, 0]
    assert_same_csr(A.tocsr(), a)
    np.testing.assert_array_equal(A.diagonal(), a.diagonal())


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("odd", [-0.0, np.nan, np.inf, "subnormal"])
@pytest.mark.parametrize("everywhere", [False, True])
def test_stored_bits_are_kept(backend, rng, dtype, odd, everywhere):
    a = sp.csr_array(sp.eye_array(128, k=1, dtype=dtype))
    a.data[:] = 0
    odd = np.finfo(dtype).smallest_subnormal if odd == "subnormal" else odd
    a.data[slice(None) if everywhere else 40] = odd
    A = SELLMatrix(a, backend=backend, **TALL)
    assert_same_csr(A.tocsr(), a)
    np.testing.assert_array_equal(A.diagonal(), a.diagonal())
    assert_same_csr(A.T.tocsr(), sp.csr_array(a.T))
    assert_same_csr(A.H.tocsr(), sp.csr_array(a.conj().T))
    x = np.ones(128, dtype)
    assert_product(A @ x, a, x)


def test_subnormals_survive_products_and_casts(backend):
    tiny = np.finfo(np.float32).smallest_subnormal
    a, x = sp.csr_array([[1, 0], [0, 3 * tiny]], dtype=np.float32), np.float32([tiny, 1])
    for options in ({}, {"dtype": "float64"}, {"dtype": "complex128", "storage_dtype": "float32"}):
        assert list(SELLMatrix(a, backend=backend, **options) @ x) == [tiny, 3 * tiny]


@pytest.mark.parametrize("sigma", [None, 1])
def test_a_full_row_and_column_do_not_blow_up_the_padding(real_backend, rng, sigma):
    n = 10**6
    rows = np.concatenate((np.arange(n), np.zeros(n, int), np.arange(n)))
    columns = np.concatenate((np.arange(n), np.arange(n), np.zeros(n, int)))
    a = with_values(rng, sp.coo_array((np.ones(3 * n), (rows, columns))))
    A = SELLMatrix(a, backend=real_backend, sigma=sigma)
    check_product(rng, A, a)
    assert A.nbytes < 1.1 * (12 * a.nnz + 4 * n)


@pytest.mark.parametrize("length", [32, 33, 200])
def test_slots_stay_linear_in_entries_and_rows(backend, rng, length):
    a = with_lengths(rng, ([length] + [0] * 31) * 8, 1000)
    stats = SELLMatrix(a, backend=backend, **TALL).stats
    assert 32 * stats.mean_slice_width * stats.slices <= 4 * a.nnz + 32 * a.shape[0]


def test_sorting_is_chosen_only_where_it_saves_padding(real_backend, rng):
    even = SELLMatrix(poisson(100), backend=real_backend, slice_height=32)
    assert even.options["sigma"] == 1
    lengths = rng.integers(0, 30, 300_000)
    indptr = np.concatenate(([0], np.cumsum(lengths)))
    indices = np.arange(indptr[-1]) - np.repeat(indptr[:-1], lengths)
    uneven = SELLMatrix(
        sp.csr_array((np.ones(len(indices)), indices, indptr)), backend=real_backend
    )
    assert uneven.options["sigma"] > 1
    assert uneven.stats.padding_fraction < 0.15


def test_stats(backend, rng):
    a = with_lengths(rng, [2] * 32 + [6] + [3] * 31 + [0] * 32, 100)
    A = SELLMatrix(a, backend=backend, blocky=2, chunks_per_block=2, compress=False, **TALL)
    stats = A.stats
    assert (stats.slices, stats.chunks, stats.blocks, stats.max_slice_width) == (3, 5, 3, 6)
    assert stats.mean_slice_width == pytest.approx(8 / 3)
    assert stats.slice_width_variance == pytest.approx(np.var([2, 6, 0]))
    assert stats.padding_fraction == pytest.approx(1 - 163 / 256)
    assert stats.bytes_per_nonzero == pytest.approx((256 * 12 + 3 * 32 + 3 * 4) / 163)


@pytest.mark.parametrize(("dtype", "narrow"), [("float64", "float32"), ("complex128", "complex64")])
def test_storage_dtype_rounds_values_but_not_sums(backend, rng, dtype, narrow):
    a = mixture(rng, dtype)
    rounded = a.astype(narrow).astype(dtype)
    A = SELLMatrix(a, backend=backend, storage_dtype="float32")
    assert (A.dtype, A.options["storage_dtype"]) == (dtype, narrow)
    assert A.nbytes < 0.7 * SELLMatrix(a, backend=backend).nbytes
    check_product(rng, A, rounded)
    assert_same_csr(A.tocsr(), rounded)


def test_a_transpose_keeps_the_storage_dtype(backend, rng):
    a = sp.csr_array(numbers(rng, (5, 7)))
    transpose = SELLMatrix(a, backend=backend, storage_dtype="float32").T
    assert transpose.options["storage_dtype"] == "float32"
    check_product(rng, transpose, a.T.astype("float32").astype("float64"))

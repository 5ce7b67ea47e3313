"""Which matrices go in, and what is said of those that cannot."""

import gc
import weakref

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator
from support import assert_same_csr, check_product, numbers, poisson, power_law, with_lengths

from sellgpu import SELLMatrix


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"])
@pytest.mark.parametrize("kind", ["array", "matrix"])
def test_every_scipy_format(backend, rng, form, kind):
    a = with_lengths(rng, rng.integers(0, 9, 21), 13)
    A = SELLMatrix(getattr(sp, f"{form}_{kind}")(a), backend=backend)
    np.testing.assert_array_equal(A.toarray(), a.toarray())
    np.testing.assert_array_equal(A.diagonal(), a.diagonal())
    check_product(rng, A, a)


@pytest.mark.parametrize("index", ["int32", "int64"])
def test_index_types(backend, rng, index):
    a = power_law(rng, 50, 70)
    a.indices, a.indptr = a.indices.astype(index), a.indptr.astype(index)
    check_product(rng, SELLMatrix(a, backend=backend), a)


@pytest.mark.parametrize("form", [sp.csr_array, sp.csc_array])
def test_unsorted_duplicates_are_summed_and_the_input_is_untouched(backend, form):
    parts = np.array([1.0, 2, 4, 8, -8]), np.int32([2, 0, 2, 1, 1]), np.int32([0, 3, 3, 5])
    a = form(tuple(part.copy() for part in parts), (3, 3))
    for array in (a.data, a.indices, a.indptr):
        array.flags.writeable = False
    wanted = form(([2.0, 5, 0], [0, 2, 1], [0, 2, 2, 3]), (3, 3)).tocsr()
    assert_same_csr(SELLMatrix(a, backend=backend).tocsr(), wanted)
    for after, before in zip((a.data, a.indices, a.indptr), parts, strict=True):
        np.testing.assert_array_equal(after, before)


def test_a_stale_canonical_flag_is_not_trusted(backend):
    a = sp.csr_array(([1.0, 2.0], [0, 1], [0, 2]), (1, 2))
    assert a.has_canonical_format
    a.indices[:] = [1, 0]
    assert SELLMatrix(a, backend=backend).toarray().tolist() == [[2, 1]]


def test_unused_and_strided_storage(backend):
    a = sp.csr_array((2, 2))
    a.data, a.indices = np.arange(1.0, 7)[::2], np.int32([1, 0, 99])
    a.indptr = np.int32([0, 1, 2])
    assert SELLMatrix(a, backend=backend).toarray().tolist() == [[0, 1], [3, 0]]


def test_no_reference_to_the_input(backend, rng):
    a = poisson(6)
    original, data = a.copy(), weakref.ref(a.data if a.data.base is None else a.data.base)
    A = SELLMatrix(a, backend=backend)
    a.data[:], a.indices[:], a.indptr[:] = 0, 0, 0
    del a
    gc.collect()
    assert data() is None
    check_product(rng, A, original)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int32", "int64", "uint64"])
def test_integers_become_float64(backend, dtype):
    A = SELLMatrix(sp.csr_array([[1, 0], [1, 1]], dtype=dtype), backend=backend)
    assert A.dtype == np.float64
    assert list(A @ np.array([0.5, 2])) == [0.5, 2.5]


def test_integer_duplicates_do_not_wrap(backend):
    a = sp.coo_array((np.int8([100, 100]), ([0, 0], [0, 0])))
    assert SELLMatrix(a, backend=backend).toarray() == 200


@pytest.mark.parametrize(
    "value",
    [np.int64(2**53 + 1), np.int64(-(2**53) - 1), np.int64(2**63 - 1), np.uint64(2**64 - 1)],
)
def test_integers_that_would_round(backend, value):
    a = sp.csr_array(np.array([[2**60, value]], value.dtype))
    with pytest.raises(ValueError, match=f"integer {value},"):
        SELLMatrix(a, backend=backend)
    assert SELLMatrix(a, backend=backend, dtype=float).toarray()[0, 1] == float(value)


@pytest.mark.parametrize("option", ["dtype", "storage_dtype"])
def test_a_value_that_overflows_the_narrow_type(backend, option):
    with pytest.raises(ValueError, match=rf"1e\+300 overflows {option}=float32"):
        SELLMatrix(sp.csr_array([[np.inf, 1e300]]), backend=backend, **{option: "float32"})
    with pytest.raises(ValueError, match="overflows"):
        SELLMatrix(
            sp.csr_array([[complex(np.inf, 1e300)]]), backend=backend, **{option: "complex64"}
        )


def test_dtype_converts(backend, rng):
    a = sp.csr_array(numbers(rng, (4, 5)))
    for dtype in ("float32", "complex64", "complex128"):
        assert_same_csr(SELLMatrix(a, dtype=dtype, backend=backend).tocsr(), a.astype(dtype))
    with pytest.raises(ValueError, match="imaginary"):
        SELLMatrix(1j * a, dtype=float, backend=backend)


@pytest.mark.parametrize(
    ("form", "line"), [("csr", "row"), ("csc", "column"), ("bsr", "block row")]
)
@pytest.mark.parametrize(
    ("part", "position", "value", "message"),
    [
        ("indices", 2, -1, "index -1 in {} 2"),
        ("indices", 1, 3, "index 3 in {} 1"),
        ("indices", 1, 2**32, "index 4294967296 in {} 1"),
        ("indptr", 2, 0, "falls in {} 1"),
        ("indptr", 3, 9, "passes the 3 stored entries in {} 2"),
        ("indptr", 0, 1, "must start {} 0 at 0"),
    ],
)
def test_broken_structure(backend, form, line, part, position, value, message):
    a = sp.eye_array(3, format=form)
    a.indices = a.indices.astype(np.int64)
    getattr(a, part)[position] = value
    with pytest.raises(ValueError, match=message.format(line)):
        SELLMatrix(a, backend=backend)


@pytest.mark.parametrize(
    ("form", "part"), [("csr", "data"), ("csr", "indices"), ("csc", "data"), ("coo", "data")]
)
def test_arrays_of_two_dimensions_are_refused(backend, form, part):
    a = sp.csr_array([[4.0, 1.0], [0.0, 5.0]]).asformat(form)
    setattr(a, part, np.c_[getattr(a, part), getattr(a, part)])
    with pytest.raises(ValueError, match=rf"a.{part} must have 1 dimension, not the shape \(3, 2"):
        SELLMatrix(a, backend=backend)


def test_broken_triplets(backend):
    a = sp.eye_array(3, format="coo")
    a.coords = (a.row.copy(), np.int32([0, 7, 2]))
    with pytest.raises(ValueError, match="row 1, column 7"):
        SELLMatrix(a, backend=backend)


@pytest.mark.parametrize(
    ("a", "error", "message"),
    [
        (np.eye(2), TypeError, "a must be a SciPy or cupyx sparse matrix"),
        (sp.eye_array(2, dtype=np.longdouble), TypeError, "at most double precision"),
        (sp.coo_array(np.ones(3)), ValueError, "2 dimensions"),
        (sp.coo_array((2**40, 3)), ValueError, "the limit is 2147483616"),
    ],
)
def test_refused_matrices(a, error, message):
    with pytest.raises(error, match=message):
        SELLMatrix(a, backend="cpu")


def test_the_last_column_allowed(backend):
    n = 2**31 - 32
    a = sp.csr_array((np.arange(1.0, 33), np.arange(n - 32, n), np.arange(33)), (32, n))
    assert_same_csr(SELLMatrix(a, backend=backend).tocsr(), a)


@pytest.mark.parametrize("shape", [(0, 0), (0, 5), (5, 0), (5, 7)])
@pytest.mark.parametrize("form", [sp.csr_array, sp.csc_array, sp.coo_array])
def test_nothing_there(backend, shape, form):
    A, (m, n) = SELLMatrix(form(shape), backend=backend), shape
    np.testing.assert_array_equal(A @ np.ones(n), np.zeros(m), strict=True)
    np.testing.assert_array_equal(A.rmatvec(np.ones(m)), np.zeros(n), strict=True)
    np.testing.assert_array_equal(A @ np.ones((n, 2)), np.zeros((m, 2)), strict=True)
    np.testing.assert_array_equal(A @ np.ones((n, 0)), np.zeros((m, 0)), strict=True)
    np.testing.assert_array_equal(A.multadd(np.ones(n), np.ones(m), beta=2), np.full(m, 2))
    assert (A.nnz, A.tocsr().shape, A.stats.padding_fraction) == (0, shape, 0)


@pytest.mark.parametrize("place", [0, 20, 40])
def test_a_long_run_of_empty_rows(real_backend, rng, place):
    a = power_law(rng, 40, 300)
    a = sp.csr_array(sp.vstack([a[:place], sp.csr_array((100_000, 300)), a[place:]]))
    check_product(rng, SELLMatrix(a, backend=real_backend), a)


@pytest.mark.parametrize("rows", [1, 31, 32, 33])
def test_around_a_full_slice(backend, rng, rows):
    for a in (sp.eye_array(rows), with_lengths(rng, [3] * rows, 9)):
        check_product(rng, SELLMatrix(a, backend=backend, slice_height=32), a)


def test_duplicates_are_summed_before_they_are_narrowed(backend):
    def summed(values):
        return SELLMatrix(sp.coo_array((values, ([0, 0], [0, 0]))), backend=backend, dtype="f4")

    assert summed([1e8 + 1, -1e8]).toarray() == 1
    with pytest.raises(ValueError, match="overflows"):
        summed([3e38, 3e38])


def test_empty_blocks_are_refused():
    a = sp.bsr_array(np.eye(2), blocksize=(1, 1))
    a.data = np.ones((2, 1, 0))
    with pytest.raises(ValueError, match="blocks are empty"):
        SELLMatrix(a, backend="cpu")


def test_an_operator_is_not_a_matrix():
    with pytest.raises(TypeError, match="not an operator"):
        SELLMatrix(aslinearoperator(sp.eye_array(2)))


@pytest.mark.parametrize("entry", [1, 7, 8, 9, 1023, 1024, 1025, 2999])
def test_one_duplicate_is_found_wherever_the_entries_are_shared_out(backend, entry):
    indices = np.arange(3000)
    indices[entry] -= 1
    a = sp.csr_array((np.ones(3000), indices, [0, 3000]))
    assert SELLMatrix(a, backend=backend).nnz == 2999


def test_the_edges_of_what_the_value_types_hold(backend):
    exact = sp.csr_array(np.array([[2**53, -(2**53) + 1, -(2**63), (2**53 - 1) << 10]]))
    assert_same_csr(SELLMatrix(exact, backend=backend).tocsr(), exact.astype(float))
    edge = 2.0**128 - 2.0**103
    A = SELLMatrix(sp.csr_array([[np.nextafter(edge, 0)]]), dtype="f4", backend=backend)
    assert A.toarray() == np.finfo("f4").max
    with pytest.raises(ValueError, match="overflows"):
        SELLMatrix(sp.csr_array([[-edge]]), dtype="f4", backend=backend)

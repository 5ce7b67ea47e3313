import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from support import DTYPES, assert_same_csr, native, numbers, poisson, with_lengths

from sellgpu import SELLMatrix, linalg

MASK = np.array([True, False, False, True, True])


@pytest.fixture
def a(rng):
    return with_lengths(rng, [3, 0, 7, 1, 4], 7)


def test_indexing_has_scipys_meaning(backend, a):
    A, s = SELLMatrix(a, backend=backend), np.s_
    for key in (
        s[1:4], s[::-2, 5:0:-1], s[..., 2:], s[-2:, ...], s[9:, :], s[[], :], s[MASK], s[MASK, 1:],
        s[[4, -1, 0], :], s[:, [6, 6, -7]], s[range(2)], s[:, np.array([3], np.uint8)],
        np.ix_(MASK, [5, 0]), s[[[2], [0]], [1, 2, 3]],
    ):  # fmt: skip
        found = A[key]
        assert found.backend == backend
        assert_same_csr(found.tocsr(), a[key].tocsr().sorted_indices())
    assert_same_csr(A[native(backend, MASK)].tocsr(), a[MASK])
    assert_same_csr((2 * A).T[1:, :3].tocsr(), 2 * a.T.tocsr()[1:, :3])


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (2, r"write \[2\]"),
        ((1, 2), "would not give a matrix"),
        (([0, 1], [1, 2]), "np.ix_"),
        ((MASK, [0, 1, 2]), "np.ix_"),
        (np.ones((5, 7), bool), "1 dimension"),
        (np.s_[:, MASK], "mask has length 5, but there are 7 columns"),
        ([5], "row index 5 is out of range"),
        (np.s_[:, [0, -8]], "column index -8"),
        (np.array([2**64 - 1], np.uint64), "out of range"),
        ([0.0], "not float64"),
        (None, "not NoneType"),
        (np.s_[..., ...], "not ellipsis"),
        (np.s_[:, :, :], "at most 2"),
    ],
)
def test_an_index_that_gives_no_matrix(a, key, message):
    with pytest.raises(IndexError, match=message):
        SELLMatrix(a)[key]


def test_indexing_does_not_make_it_a_sequence(a):
    A = SELLMatrix(a)
    assert not np.iterable(A)
    assert np.array([A, A], object).shape == (2,)
    with pytest.raises(TypeError, match="set_values"):
        A[0, 0] = 1


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_sums_and_means(backend, rng, dtype):
    a = with_lengths(rng, [3, 0, 7, 1, 4], 7, dtype)
    A, dense = SELLMatrix(a, backend=backend), a.toarray()
    for axis in (None, 0, 1, -1, (0,), (1, 0)):
        for reduce in (np.sum, np.mean):
            found, wanted = reduce(A, axis), reduce(dense, axis)
            assert type(found) is type(wanted)
            np.testing.assert_allclose(found, wanted, atol=1e-6, strict=True)
    for offset in (-9, -1, 0, 2):
        np.testing.assert_allclose(A.trace(offset), dense.trace(offset), atol=1e-6, strict=True)
    out = np.empty(5, complex)
    assert A.sum(1, out=out) is out
    np.testing.assert_allclose(out, dense.sum(1), atol=1e-6)


def test_a_sum_is_rounded_once():
    A = SELLMatrix(sp.csr_array(np.array([[2**24, 1, 1, 1]], "float32")))
    assert A.sum(dtype=float) == 2**24 + 3


@pytest.mark.parametrize(
    "options", [{"axis": 2}, {"axis": ()}, {"dtype": int}, {"out": np.ones(2)}]
)
def test_bad_sums(a, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        SELLMatrix(a).sum(**options)


@pytest.mark.parametrize("factor", [1, 1 + 2j])
def test_copies_have_values_of_their_own(backend, a, factor):
    a = (a * factor).tocsc()
    A = SELLMatrix(a, backend=backend, slice_height=8)
    copied, conjugate, view = A.copy(), A.conjugate(), A.conj(copy=False)
    lazy = (A / 2j + A).conj()
    A.set_values(2 * a.data, order="given")
    assert copied.options == conjugate.options == A.options
    assert_same_csr(copied.tocsr(), a.tocsr())
    assert_same_csr(conjugate.tocsr(), a.conj().tocsr())
    assert_same_csr(view.tocsr(), 2 * a.conj().tocsr())
    np.testing.assert_allclose(lazy.toarray(), (a / 2j + a).conj().toarray())
    copied.set_values(3 * a.data, order="given")
    assert_same_csr(copied.tocsr(), 3 * a.tocsr())
    assert_same_csr(A.tocsr(), 2 * a.tocsr())


def test_a_copy_of_shared_values_is_independent(backend):
    a, x = sp.csr_array(sp.triu(poisson(12))), np.arange(144.0)
    A = SELLMatrix(a, backend=backend)
    first, second = A.copy(), A.T.copy()
    first.set_values(2 * a.data)
    A.set_values(3 * a.data)
    second.set_values(a.data * 5, order="given")
    for found, wanted in ((first.T, 2 * a.T), (A, 3 * a), (second, 5 * a.T)):
        np.testing.assert_array_equal(found @ x, wanted @ x)


@pytest.mark.parametrize("dtype", DTYPES)
def test_multiply(backend, rng, a, dtype):
    A, dense = SELLMatrix(a := a.astype("float32"), backend=backend), a.toarray()
    arrays = [numbers(rng, shape, dtype) for shape in ((7,), (1, 7), (5, 1), (1,))]
    for other in (2, 0.5j, *arrays):
        found = A.multiply(other if np.isscalar(other) else native(backend, other))
        assert found.nnz == a.nnz
        np.testing.assert_allclose(found.toarray(), dense * other, atol=1e-6, strict=True)


def test_multiply_takes_no_matrix(a):
    A = SELLMatrix(a)
    for other in (A, a, a[:1], a.toarray(), np.ones(5)):
        with pytest.raises(ValueError, match=r"A.tocsr\(\).multiply"):
            A.multiply(other)


def test_a_missing_attribute_says_what_to_use(a):
    A = SELLMatrix(a)
    for name in dir(a):
        if not name.startswith("_") and not hasattr(A, name):
            with pytest.raises(AttributeError, match=f"no attribute '{name}'; "):
                getattr(A, name)
    for name in ("astype", "data", "format", "psolve", "setup", "__array_interface__"):
        assert not hasattr(A, name)
    with pytest.raises(AttributeError, match=r"'typo'$"):
        _ = A.typo


def test_a_missing_function_says_what_to_use():
    for name in sla.__all__:
        if not hasattr(linalg, name):
            with pytest.raises(AttributeError, match=f"no attribute '{name}'; "):
                getattr(linalg, name)
    with pytest.raises(ImportError, match="use ilu"):
        from sellgpu.linalg import spilu  # noqa: F401
    with pytest.raises(AttributeError, match=r"'typo'$"):
        _ = linalg.typo


def test_a_lazy_operator_can_be_multiplied_out(backend):
    A = SELLMatrix(a := poisson(3), backend=backend)
    B = SELLMatrix(A @ A + A, dtype="float32", slice_height=8)
    assert (B.backend, B.options["slice_height"]) == (backend, 8)
    assert_same_csr(B.tocsr(), (a @ a + a).astype("float32").sorted_indices())
    B.set_values(A @ A - A)
    assert_same_csr(B.tocsr(), (a @ a - a).astype("float32").sorted_indices())


def test_abs_says_what_to_use():
    with pytest.raises(TypeError, match=r"use abs\(A.tocsr\(\)\)"):
        abs(SELLMatrix(poisson(3)))

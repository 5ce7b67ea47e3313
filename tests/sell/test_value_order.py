"""Flat values are never guessed to be in CSR order when they may be in that of the user's data."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from support import assert_same_csr, native, numbers, poisson, with_lengths, with_values

from sellgpu import Assembler, SELLMatrix, load, save
from sellgpu._matrix import converted, to_csr_order

NAMES_BOTH = "order='given'.*order='csr'"


def shuffled_coo(rng, a, copies=1):
    coo, order = a.tocoo(), rng.permutation(copies * a.nnz) % a.nnz
    return sp.coo_array((coo.data[order], (coo.row[order], coo.col[order])), a.shape)


def unsorted_csr(rng, a, copies=1):
    coo = shuffled_coo(rng, a, copies)
    order = np.argsort(coo.row, kind="stable")
    return sp.csr_array((coo.data[order], coo.col[order], copies * a.indptr), a.shape)


def full_diagonals(rng, a):
    """It has no padding, so its data has as many values as the matrix has entries."""
    return sp.dia_array((numbers(rng, (2, 11), a.dtype), [0, -1]), (12, 11))


FORMS = {
    "csc": lambda rng, a: a.tocsc(),
    "coo": shuffled_coo,
    "coo with duplicates": lambda rng, a: shuffled_coo(rng, a, 2),
    "unsorted csr": unsorted_csr,
    "csr with duplicates": lambda rng, a: unsorted_csr(rng, a, 2),
    "unsorted csc": lambda rng, a: unsorted_csr(rng, a).T,
    "csc with duplicates": lambda rng, a: unsorted_csr(rng, a, 2).T,
    "bsr": lambda rng, a: a.tobsr((2, 3)),
    "dia": full_diagonals,
    "padded dia": lambda rng, a: sp.dia_array((numbers(rng, (3, 9), a.dtype), [2, -1, 0]), (7, 8)),
}


@pytest.fixture(params=FORMS)
def a(request, rng):
    return FORMS[request.param](rng, with_lengths(rng, rng.integers(0, 9, 20), 15, "complex128"))


def renewed(rng, a):
    """The same structure with other values, whose sums do not depend on their order."""
    new = a.copy()
    new.data = np.round(64 * numbers(rng, a.data.shape, a.dtype)) + 0.5
    return new


def check_both_orders(rng, A, a):
    before = A.tocsr()
    with pytest.raises(ValueError, match=NAMES_BOTH):
        A.set_values(a.data.ravel())
    assert_same_csr(A.tocsr(), before)
    for shape in (-1, a.data.shape):
        new = renewed(rng, a)
        A.set_values(native(A.backend, new.data.reshape(shape)), order="given")
        np.testing.assert_array_equal(A.toarray(), new.toarray())
    A.set_values(before.data, order="csr")
    assert_same_csr(A.tocsr(), before)


def test_another_order_is_asked_for_and_either_is_right(backend, rng, a):
    A = SELLMatrix(a, backend=backend)
    adjoint = A.H
    check_both_orders(rng, A, a)
    A.set_values((new := renewed(rng, a)).data, order="given")
    np.testing.assert_array_equal(adjoint.toarray(), new.toarray().conj().T)


@pytest.mark.parametrize(
    "clone",
    [
        SELLMatrix,
        lambda A: SELLMatrix(A, backend="cpu"),
        SELLMatrix.tuned,
        copy.copy,
        lambda A: pickle.loads(pickle.dumps(A)),
        lambda A: pickle.loads(pickle.dumps(A.T)).T,
    ],
)
def test_copies_know_the_given_order(real_backend, rng, a, clone):
    A = SELLMatrix(a, backend=real_backend, sigma=1, slice_height=32, blocky=2)
    assert b"sellgpu._" not in pickle.dumps(A)
    check_both_orders(rng, clone(A), a)


def test_a_transpose_takes_the_data_of_the_transpose(backend, rng, a):
    A = SELLMatrix(a, backend=backend)
    A.T.set_values((new := renewed(rng, a)).data, order="given")
    np.testing.assert_array_equal(A.toarray(), new.toarray())
    A.H.set_values(new.data, order="given")
    np.testing.assert_array_equal(A.toarray(), new.toarray().conj())


def test_the_transpose_of_csr_is_asked_and_that_of_csc_is_not(backend, rng):
    a = with_lengths(rng, [3] * 10, 8)
    check_both_orders(rng, SELLMatrix(a, backend=backend).T, a.T)
    A = SELLMatrix(a.T, backend=backend)
    A.T.set_values(2 * a.data)
    assert_same_csr(A.T.tocsr(), 2 * a)


def test_the_matrix_of_the_order(backend, rng, a):
    A, new = SELLMatrix(a, backend=backend), renewed(rng, a)
    for matrix, dense in ((A, new.toarray()), (A.T, new.toarray().T)):
        assert to_csr_order(matrix, "csr", (A.nnz,)) is None
        P, values = to_csr_order(matrix, "given", new.data.shape), new.data.ravel()
        wanted = dense[matrix.tocsr().tocoo().coords]
        np.testing.assert_array_equal(values if P is None else P @ values, wanted)


@pytest.mark.parametrize(
    "form",
    [
        lambda a: a,
        lambda a: a.tocoo(),
        lambda a: a.tolil(),
        lambda a: a.todok(),
        lambda a: a.todia(),
        lambda a: a.tobsr((1, 1)),
        lambda a: sp.triu(sp.tril(a, 1), format="csc"),  # Two diagonals are alike by columns.
        lambda a: sp.diags_array(a.diagonal()),
        lambda a: shuffled_coo(np.random.default_rng(0), a, 2),
    ],
)
def test_what_has_one_meaning_needs_no_order(backend, rng, form):
    A = SELLMatrix(form(poisson(4)), backend=backend)
    new = with_values(rng, A.tocsr())
    A.set_values(new.data)
    assert_same_csr(A.tocsr(), new)


def test_dok_is_in_the_order_of_its_values(backend):
    a = sp.dok_array((2, 2))
    a[1, 0], a[0, 1] = 3, 2
    A = SELLMatrix(a, backend=backend)
    with pytest.raises(ValueError, match=NAMES_BOTH):
        A.set_values(list(a.values()))
    A.set_values([2 * value for value in a.values()], order="given")
    assert A.toarray().tolist() == [[0, 4], [6, 0]]


@pytest.mark.parametrize("write", [save, sp.save_npz])
def test_npz_keeps_the_order(backend, rng, a, tmp_path, write):
    write(tmp_path / "a.npz", a)
    check_both_orders(rng, load(tmp_path / "a.npz", backend=backend), a)


@pytest.mark.parametrize(
    ("name", "write", "form"),
    [
        ("a.mat", lambda path, a: scipy.io.savemat(path, {"a": a}), "csc"),
        ("a.rua", scipy.io.hb_write, "csc"),
        *(("a.mtx", f, form) for f in (scipy.io.mmwrite, save) for form in ("csc", "coo")),
        ("a.mtx", save, "unsorted csc"),
    ],
)
def test_other_files_keep_the_order(rng, tmp_path, name, write, form):
    write(tmp_path / name, a := FORMS[form](rng, with_lengths(rng, [3] * 10, 8)))
    A = load(tmp_path / name, backend="cpu")
    with pytest.raises(ValueError, match=NAMES_BOTH):
        A.set_values(a.data)
    A.set_values(2 * a.data, order="given")
    np.testing.assert_array_equal(A.toarray(), 2 * a.toarray())


def test_a_file_keeps_the_order_of_an_assembler(tmp_path):
    A = Assembler([1, 1, 0], [0, 1, 1], (2, 2)).matrix([1.0, 2, 3], backend="cpu")
    for name in ("a.npz", "a.mtx"):
        for M, wanted in ((A, [[0, 6], [4, 5]]), (A.T, [[0, 4], [6, 5]])):
            save(tmp_path / name, M)
            (B := load(tmp_path / name, backend="cpu")).set_values([4.0, 5, 6], order="given")
            assert B.toarray().tolist() == wanted


def test_csc_is_asked_after_its_duplicates_are_summed(backend, rng):
    a = unsorted_csr(rng, with_lengths(rng, [3] * 10, 8), 2).T
    A = SELLMatrix(a, backend=backend)
    a.sum_duplicates()
    with pytest.raises(ValueError, match=NAMES_BOTH):
        A.set_values(a.data)


def test_the_order_outlives_changes_to_the_matrix(backend, rng):
    a = with_lengths(rng, [4] * 10, 10)
    product = a @ a
    A, kept = SELLMatrix(product, backend=backend), product.copy()
    product.sort_indices()
    check_both_orders(rng, A, kept)


def test_triplets_without_duplicates_are_asked(backend, rng):
    a = shuffled_coo(rng, with_lengths(rng, [3] * 10, 8))
    check_both_orders(rng, Assembler(*a.coords, a.shape, backend=backend).matrix(a.data), a)
    signed = Assembler.from_elements([[0, 1]], (2, 2), signs=[[1, -1]], backend=backend)
    A = signed.matrix(np.ones(4))
    with pytest.raises(ValueError, match=NAMES_BOTH):
        A.set_values(np.ones(4))
    assert (to_csr_order(A, "given", (4,)) @ np.ones(4)).tolist() == [1, -1, -1, 1]


def test_only_an_order_that_may_be_asked_for_takes_memory(backend, rng):
    a = with_lengths(rng, [3] * 10, 8)
    plain, coo = SELLMatrix(a, backend=backend).nbytes, shuffled_coo(rng, a)
    assert SELLMatrix(coo, backend=backend).nbytes == plain + 4 * a.nnz
    for A in (SELLMatrix(a.tocsc(), backend=backend), converted(coo, backend=backend)):
        assert A.nbytes == plain


def test_a_sparse_matrix_needs_no_order(backend, rng, a):
    A = SELLMatrix(a, backend=backend)
    A.set_values(new := renewed(rng, a))
    np.testing.assert_array_equal(A.toarray(), new.toarray())


def test_an_order_that_cannot_be_served_is_refused(backend):
    A = SELLMatrix(a := poisson(3).todia(), backend=backend)
    for values, order, message in [
        (a.data, "given", "DIA matrix with zeros"),
        (np.ones(A.nnz), "given", r"must have shape \(5, 9\)"),
        (np.ones(A.nnz), "C", "order must be 'csr' or 'given', not 'C'"),
        (a, "C", "order must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            A.set_values(values, order=order)
    assert_same_csr(A.tocsr(), poisson(3))
    summed = Assembler([0, 0], [0, 0], (1, 1), backend=backend).matrix([1.0, 2.0])
    with pytest.raises(ValueError, match="Assembler's refill"):
        summed.set_values([1.0, 2.0], order="given")


@pytest.mark.filterwarnings("ignore:sellgpu sees an NVIDIA driver")
def test_an_old_pickle_has_only_the_csr_order():
    A = pickle.loads((Path(__file__).parents[1] / "data" / "version1.pickle").read_bytes())
    with pytest.raises(ValueError, match="use order='csr'"):
        A.set_values(np.ones(3), order="given")
    A.T.set_values(np.ones(3))
    assert A.tocsr().data.tolist() == [1, 1, 1]


@pytest.mark.parametrize("form", ["csc", "coo", "dia"])
def test_a_matrix_on_a_gpu(gpu_backend, rng, form):
    import cupy
    import cupyx.scipy.sparse

    a = FORMS[form](rng, with_lengths(rng, [3] * 10, 8))
    if form == "dia":
        given = cupyx.scipy.sparse.dia_matrix((cupy.array(a.data), cupy.array(a.offsets)), a.shape)
    else:
        given = getattr(cupyx.scipy.sparse, f"{form}_matrix")(a)
    np.testing.assert_array_equal(given.data.get(), a.data)
    check_both_orders(rng, SELLMatrix(given, backend=gpu_backend), a)

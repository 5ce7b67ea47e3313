import copy
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from support import (
    assert_product,
    assert_same_csr,
    host,
    native,
    numbers,
    poisson,
    with_lengths,
)

from sellgpu import SELLMatrix, block_array, hstack, linalg, vstack
from sellgpu._csr import products
from sellgpu._operators import changes, entries
from sellgpu._operators.products import linear_map_of


def ragged(rng, backend, dtype="float64"):
    """Blocks of every kind, at odd offsets, as our operator and as SciPy's matrix."""
    a, b = with_lengths(rng, [2, 0, 5, 1, 3], 7, dtype), with_lengths(rng, [1, 3, 2], 5, "float32")
    A, B, c = SELLMatrix(a, backend=backend), SELLMatrix(b, backend=backend), numbers(rng, (3, 1))
    empty = sp.csr_array((2, 0))
    ours = [[A, None, None, 2 * B.T], [None, c, None, b @ b.T], [None, None, empty, None]]
    theirs = [[a, None, None, 2 * b.T], [None, c, None, b @ b.T], [None, None, empty, None]]
    return block_array(ours), sp.block_array(theirs, format="csr").sorted_indices()


@pytest.mark.parametrize("dtype", ["float64", "complex64"])
def test_products_of_blocks(backend, rng, dtype):
    K, k = ragged(rng, backend, dtype)
    assert (K.shape, K.dtype) == (k.shape, k.dtype)
    for A, a in ((K, k), (K.T, k.T), (K.H, k.conj().T)):
        x, out = numbers(rng, a.shape[1], a.dtype), np.full(a.shape[0], np.nan, a.dtype)
        assert_product(A.matvec(native(backend, x), out=native(backend, out)), a, x)
        for order in "CF":
            X, Y = (numbers(rng, (n, 3), "complex128").copy(order) for n in a.shape[::-1])
            out = native(backend, Y)
            A.multadd(native(backend, X), out, alpha=2j, beta=-3, out=out)
            np.testing.assert_allclose(host(out), 2j * (a @ X) - 3 * Y, atol=1e-12)


def test_a_block_of_zeros_never_reads_x(backend, rng):
    K, k = ragged(rng, backend)
    x = np.r_[np.nan, np.ones(k.shape[1] - 1)]
    assert_product(K @ x, k, x)


def test_entries_and_diagonals_of_blocks(backend, rng):
    K, k = ragged(rng, backend, "complex128")
    for found in (K, SELLMatrix(K), K.T.T, copy.copy(K)):
        assert_same_csr(found.tocsr(), k)
    assert SELLMatrix(K).backend == backend
    for offset in (-11, -6, -1, 0, 3, 8, 10, 12):
        np.testing.assert_array_equal(K.diagonal(offset), k.diagonal(offset))
    np.testing.assert_allclose((K @ K.H).diagonal(), (k @ k.conj().T).diagonal())


def test_stacks_nest_to_any_depth(real_backend, rng):
    a, x = poisson(2), numbers(rng, 4)
    V = H = A = SELLMatrix(a, backend=real_backend)
    for _ in range(400):
        V, H = vstack([V, A]), hstack((A, H), format="csr")
    assert_product(pickle.loads(pickle.dumps(V)) @ x, sp.vstack([a] * 401), x)
    assert_product(H.T @ x, sp.vstack([a] * 401), x)
    mixed = vstack([hstack([A, vstack([A[:1], -A[1:]])]), np.arange(8)])
    wanted = sp.vstack([sp.hstack([a, sp.vstack([a[:1], -a[1:]])]), [np.arange(8)]])
    assert (mixed.tocsr().nnz, mixed.toarray().tolist()) == (31, wanted.toarray().tolist())


def test_blocks_follow_new_values_and_copies_do_not(backend, rng):
    a, x = poisson(3) * (1 + 2j), numbers(rng, 18)
    A = SELLMatrix(a, backend=backend)
    K, k = block_array([[A, 1j * A.T], [None, A]]), sp.block_array([[a, 1j * a.T], [None, a]])
    followers = (K, k), (K.H, k.conj().T), (K.conj(copy=False), k.conj())
    copies = (K.copy(), k), (K.conj(), k.conj()), (copy.deepcopy(K), k)
    for operator, matrix in followers:
        assert_product(operator @ x, matrix, x)
    before = changes.now()
    A.set_values(2 * a.data)
    for operator, matrix in followers:
        assert_product(operator @ x, 2 * matrix, x)
        assert changes.has_changed(linear_map_of(operator), before)
    for operator, matrix in copies:
        assert_product(operator @ x, matrix, x)
        assert not changes.has_changed(linear_map_of(operator), before)


def test_a_pickle_of_blocks_has_only_public_names():
    K = 2 * vstack([poisson(2).astype("float32"), np.ones((1, 4), "float32")], dtype=complex)
    pickled = pickle.dumps(K)
    assert b"sellgpu._" not in pickled
    assert_same_csr(pickle.loads(pickled).tocsr(), K.tocsr())
    assert K.dtype == complex


def test_a_block_triangular_preconditioner(real_backend, rng):
    a, b = poisson(6), sp.eye_array(9, 36) + sp.eye_array(9, 36, k=20)
    A, B = (SELLMatrix(m, backend=real_backend) for m in (a, b))
    K, f = block_array([[A, B.T], [B, None]]), numbers(rng, 45)
    inverse = linalg.multigrid(A)  # which is exact at this size
    schur = np.linalg.inv(b @ np.linalg.solve(a.toarray(), b.T.toarray()))
    S = linalg.aslinearoperator(schur, backend=real_backend)
    M = block_array([[inverse, inverse @ B.T @ S], [None, -S]])
    result = linalg.krylov(K, f, method="gmres", M=M, rtol=1e-10)
    assert result.iterations == 2
    np.testing.assert_allclose(K.tocsr() @ result.x, f, atol=1e-9)
    A.set_values(2 * a.data)
    inverse.refresh()
    np.testing.assert_allclose(2 * a @ (M @ np.r_[f[:36], np.zeros(9)])[:36], f[:36])
    with pytest.raises(TypeError, match="no entries"):
        M.tocsr()
    with pytest.raises(TypeError, match="matrices alone"):
        M.copy()


def test_auto_reads_a_block_matrix(real_backend, rng):
    A, f = SELLMatrix(poisson(6), backend=real_backend), numbers(rng, 72)
    K = block_array([[A, 0.01 * A], [0.01 * A, 1e6 * A]])
    lazy, joined = (linalg.krylov(m, f, method="auto", M="auto") for m in (K, SELLMatrix(K)))
    assert lazy.outcome == "converged"
    assert (lazy.method, lazy.preconditioner) == (joined.method, joined.preconditioner)


def test_a_matrix_of_low_rank_is_never_multiplied_out(real_backend, rng, monkeypatch):
    def multiply(backend, a, b):
        assert a.shape[0] * b.shape[1] < 10_000
        return products.multiply(backend, a, b)

    monkeypatch.setattr(entries, "multiply", multiply)
    a, u, f = poisson(25), numbers(rng, (625, 2)), numbers(rng, 1250)
    U = linalg.aslinearoperator(u, backend=real_backend)
    B, dense = a + U @ U.T, a + u @ u.T
    K = 2 * block_array([[B, None], [None, B.conj()]])
    np.testing.assert_allclose(K.diagonal(), 2 * np.tile(dense.diagonal(), 2))
    np.testing.assert_allclose(B.sum(axis=0), dense.sum(axis=0), atol=1e-11)
    result = linalg.krylov(K, f, method="auto", M="auto", rtol=1e-9)
    np.testing.assert_allclose(2 * dense @ result.x[625:], f[625:], atol=1e-7)


@pytest.mark.parametrize("shape", [(5, 3), (1, 70), (4,), (0, 3), (3, 0)])
def test_a_dense_matrix_as_an_operator(backend, rng, shape):
    u = numbers(rng, shape, "complex64").copy("F")
    u[..., :1] = 0
    U, wanted = linalg.aslinearoperator(native(backend, u), backend=backend), np.atleast_2d(u)
    assert (U.backend, U.dtype, U.nnz) == (backend, u.dtype, u.size)
    np.testing.assert_array_equal(U.H.toarray(), wanted.conj().T)
    U.set_values((wanted + 1).ravel())
    np.testing.assert_array_equal(U.toarray(), wanted + 1)


def test_other_operators_stay_as_in_scipy():
    theirs, ours = sla.aslinearoperator(np.eye(2)), linalg.aslinearoperator(poisson(2))
    assert linalg.LinearOperator is sla.LinearOperator
    assert isinstance(ours, SELLMatrix)
    assert linalg.aslinearoperator(ours) is ours
    assert linalg.aslinearoperator(theirs) is theirs
    with pytest.raises(TypeError, match="only to a matrix"):
        linalg.aslinearoperator(theirs, backend="cpu")
    with pytest.raises(ValueError, match="at most 2 dimensions"):
        linalg.aslinearoperator(np.ones((2, 2, 2)))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda A: hstack([A, A[:3]]), ValueError, r"row 0 differ in their rows: \[4, 3\]"),
        (lambda A: vstack([A, None, A[:, 1:]]), ValueError, r"columns: \[4, None, 3\]"),
        (lambda A: block_array([[A, A], [A]]), ValueError, "one length"),
        (lambda A: block_array([A, A]), ValueError, "each row of blocks must be a list"),
        (lambda A: vstack(A.tocsr()), ValueError, "blocks must be a list"),
        (lambda A: vstack([None]), ValueError, "at least one block"),
        (lambda A: vstack([A], "sell"), ValueError, "format must be"),
        (lambda A: vstack([A], dtype="float32"), ValueError, "cannot round"),
        (lambda A: vstack([A, 1j * A.tocsr()], dtype=float), ValueError, "imaginary"),
        (lambda A: vstack([A, sla.aslinearoperator(np.eye(4))]), TypeError, "row 1, column 0"),
        (lambda A: hstack([A, "A"]), TypeError, "row 0, column 1 must hold numbers"),
    ],
)
def test_bad_blocks(call, error, message):
    with pytest.raises(error, match=message):
        call(SELLMatrix(poisson(2)))


@pytest.mark.parametrize("factor", [1e-15, 1e15])
def test_factors_of_nested_blocks_stay_in_range(real_backend, factor):
    a = poisson(2)
    nested = SELLMatrix(a / factor**2, dtype="float32", backend=real_backend)
    for _ in range(3):
        nested = np.float32(factor) * block_array([[nested]])
    nested = np.float32(factor) * nested
    x = np.arange(4, dtype="float32")
    np.testing.assert_allclose(nested @ x, factor**2 * (a @ x), rtol=1e-5)

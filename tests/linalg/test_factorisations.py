"""`block_jacobi` and `ilu`."""

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from general_systems import convection, in_odd_units, stokes, tridiagonal, with_rows_shuffled
from numpy.testing import assert_allclose, assert_array_equal
from support import box_grid, host, native, numbers, poisson, with_values

from sellgpu import SELLMatrix, linalg
from sellgpu._matrix import stored_of
from sellgpu.linalg._preconditioners.factorisation import pattern, stages
from sellgpu.linalg._preconditioners.factorisation.input_matrix import InputMatrix
from sellgpu.linalg._preconditioners.factorisation.matching import match_rows

MAKERS = [linalg.block_jacobi, linalg.ilu]


def dense(M):
    return M @ np.eye(M.shape[0], dtype=M.dtype)


def dominant(rng, like, dtype="float64"):
    a = with_values(rng, like, dtype)
    return sp.csr_array(a + sp.diags_array(abs(a).sum(axis=1) + 1), dtype=dtype)


def textbook_ilu(a, kept):
    lu = a.toarray()
    for k in range(len(lu)):
        lu[k + 1 :, k] /= lu[k, k]
        lu[k + 1 :, k + 1 :] -= np.outer(lu[k + 1 :, k], lu[k, k + 1 :]) * kept[k + 1 :, k + 1 :]
    return (np.tril(lu, -1) + np.eye(len(lu))) @ np.triu(lu)


def iterations(a, M, method="bicgstab"):
    b = a @ np.random.default_rng(0).standard_normal(a.shape[0])
    result = linalg.krylov(a, b, method=method, M=M, rtol=1e-8, maxiter=500)
    assert result.outcome == "converged"
    return result.iterations


@pytest.mark.parametrize(("dtype", "fill"), [("float32", 0), ("complex128", 0), ("float64", 1)])
def test_ilu_is_the_textbooks(backend, rng, dtype, fill):
    a = dominant(rng, sp.random_array((24, 24), density=0.15, rng=rng), dtype)
    kept = (abs(a) + abs(a.T)).toarray() > 0
    kept |= (np.tril(kept) @ np.triu(kept)) & bool(fill)
    M, x = linalg.ilu(SELLMatrix(a, backend=backend), fill=fill), numbers(rng, 24, dtype)
    product, tolerance = textbook_ilu(a, kept), 100 * np.finfo(dtype).eps
    assert M.dtype == dtype
    assert_allclose(product @ host(M @ native(backend, x)), x, atol=tolerance)
    assert_allclose(product.conj().T @ (M.H @ np.c_[x, 1j * x]), np.c_[x, 1j * x], atol=tolerance)


def test_folded_stages_give_the_factors_of_their_order(backend, rng, monkeypatch):
    """Here some stages are large, a chain is cut, and a row has more neighbours than colours."""
    for name, value in {"COLOURED_FROM": 0, "MOST_COLOURS": 3, "MOST_LEVELS": 10}.items():
        monkeypatch.setattr(pattern, name, value)
    monkeypatch.setattr(stages, "BLOCK", 32)
    a = dominant(rng, sp.block_diag([tridiagonal(300, 1, 1, 1), box_grid(4, 2)]))
    M, x = linalg.ilu(SELLMatrix(a, backend=backend)), numbers(rng, a.shape[0])
    found = M._set_ups.current(M._orientation).pattern
    order, starts = host(found.rows.rows), host(found.starts)
    ordered = a[order][:, order]
    assert len(starts) < 20
    assert_allclose(textbook_ilu(ordered, ordered.toarray() != 0) @ (M @ x)[order], x[order])


def test_enough_fill_is_the_inverse(real_backend, rng):
    a = dominant(rng, poisson(7))
    M = linalg.ilu(SELLMatrix(a, backend=real_backend), fill=99)
    assert_allclose(dense(M) @ a, np.eye(49), atol=1e-14)


def test_a_long_row_makes_no_fill(real_backend):
    a = sp.lil_array(4 * sp.eye_array(400))
    a[0, 1:] = a[1:, 0] = 0.01
    M = linalg.ilu(SELLMatrix(a, backend=real_backend), fill=1)
    assert f"{a.nnz} entries in 2 stages" in repr(M)
    assert_allclose(M @ (a @ np.ones(400)), 1)


@pytest.mark.parametrize("sign", [1, -1])
def test_cholesky_stays_definite_where_a_pivot_would_not(real_backend, sign):
    """The matrix is Kershaw's (J. Comput. Phys. 26, 1978), in complex units."""
    kershaw = np.array([[3, -2, 0, 2], [-2, 3, -2, 0], [0, -2, 3, -2], [2, 0, -2, 3]])
    units = np.exp(1j * np.arange(4))
    a = sp.csr_array(sign * kershaw * np.outer(units, units.conj()))
    M = linalg.ilu(SELLMatrix(a, backend=real_backend))
    assert "Cholesky" in repr(M)
    assert "diagonal times 1.2" in repr(M)
    assert_allclose(dense(M), dense(M).conj().T, atol=1e-14)
    assert (sign * np.linalg.eigvalsh(dense(M)) > 0).all()


def test_ilu_is_repaired_where_it_would_fail(real_backend, rng):
    for a, word, most in [
        (stokes(12), "LU", 40),
        (in_odd_units(rng, with_rows_shuffled(rng, convection(12, 1)), 4), "rows permuted", 15),
        (convection(30, 40), "diagonal times", 200),
        (sp.csr_array([[1.0, 1, 0], [1, 1, 1], [0, 2, 1]]), "diagonal times", 3),
    ]:
        M = linalg.ilu(A := SELLMatrix(a, backend=real_backend))
        assert word in repr(M)
        assert iterations(A, M) <= most


def test_the_auction_finds_a_large_diagonal(backend, rng):
    a = with_values(rng, sp.random_array((30, 30), density=0.15, rng=rng) + sp.eye_array(30))
    a = in_odd_units(rng, with_rows_shuffled(rng, a), 3)
    A = SELLMatrix(a, backend=backend)
    with stored_of(A).backend.activate():
        rows = host(match_rows(InputMatrix.of(A)).rows)
    with np.errstate(divide="ignore"):
        bits = np.log2(abs(a.toarray()))
    best = bits[scipy.optimize.linear_sum_assignment(bits, maximize=True)].sum()
    assert sorted(rows) == list(range(30))
    assert bits[rows].trace() > best - 3


def test_rows_that_cannot_all_have_a_column(real_backend):
    a = sp.csr_array([[1.0, 0, 0], [2, 0, 0], [0, 1, 1]])
    assert np.isfinite(dense(linalg.ilu(SELLMatrix(a, backend=real_backend)))).all()


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_blocks_are_found_and_pivoted(backend, rng, dtype):
    blocks = [numbers(rng, (size, size), dtype) + np.eye(size)[::-1] * 3 for size in (3, 1, 2, 7)]
    blocks[0][0, 0] = blocks[2][0, 0] = blocks[2][1, 1] = 0
    blocks[3] *= np.logspace(-9, 9, 7)[:, None]
    a = scipy.linalg.block_diag(*blocks).astype(dtype)
    inverse = np.linalg.inv(a.astype(complex))
    a[:3, 6:] = 1
    M = linalg.block_jacobi(SELLMatrix(sp.csr_array(a), backend=backend))
    scale = abs(inverse).max(axis=0)
    assert_allclose(dense(M) / scale, inverse / scale, atol=30 * np.finfo(dtype).eps)


@pytest.mark.parametrize("coupling", [np.ones((3, 3)), np.eye(3)])
def test_the_unknowns_of_a_node_are_a_block(backend, rng, coupling):
    nodes = sp.kron(sp.eye_array(9), np.ones((3, 3)), "csr")
    a = dominant(rng, sp.kron(poisson(3), sp.coo_array(coupling), "csr") + 9 * nodes)
    x = numbers(rng, 27)
    assert_allclose((a * nodes) @ (linalg.block_jacobi(SELLMatrix(a, backend=backend)) @ x), x)


@pytest.mark.parametrize(("size", "ends"), [(None, [32, 40]), (17, [17, 34, 40]), (99, [40])])
def test_block_sizes(real_backend, rng, size, ends):
    a = numbers(rng, (40, 40))
    M = linalg.block_jacobi(SELLMatrix(sp.csr_array(a), backend=real_backend), size)
    blocks = [a[i:j, i:j] for i, j in zip([0, *ends], ends, strict=False)]
    assert_allclose(dense(M) @ scipy.linalg.block_diag(*blocks), np.eye(40), atol=1e-11)


@pytest.mark.parametrize("make", MAKERS)
def test_refresh_gives_the_bits_of_a_new_one(real_backend, rng, make):
    a = dominant(rng, sp.kron(poisson(4), np.ones((2, 2))), "complex128")
    A = SELLMatrix(a, backend=real_backend)
    M, x = make(A), numbers(rng, 32, "complex128")
    adjoint, new = M.H, dominant(rng, a, "complex128")
    for diagonal in (new.diagonal(), 0 * x, x):
        new.setdiag(diagonal)
        A.set_values(new.data)
        M.refresh()
        assert_array_equal(M @ x, make(A) @ x)
        assert_allclose(dense(adjoint), dense(M).conj().T, atol=1e-11)
    before = M @ x
    A.set_values(0 * new.data)
    with pytest.raises(ValueError, match=r"rows? 0 "):
        M.refresh()
    assert_array_equal(M @ x, before)


@pytest.mark.parametrize("make", MAKERS)
def test_scipy_takes_them_and_threads_change_no_bit(rng, make):
    a = sp.csr_array(sp.kron(poisson(100), [[2, 1.9], [1.9, 2]]) + 0.01 * sp.eye_array(20_000))
    b = numbers(rng, 20_000)
    one, three = (make(SELLMatrix(a, backend="cpu", threads=count)) for count in (1, 3))
    assert_array_equal(one @ np.c_[b, b, b, b], three @ np.c_[b, b, b, b])
    assert sla.cg(a, b, M=one, rtol=1e-3, maxiter=100)[1] == 0


@pytest.mark.parametrize("make", MAKERS)
def test_bad_input(real_backend, make):
    def on_device(rows):
        return SELLMatrix(sp.csr_array(rows), backend=real_backend)

    for bad in (0, np.nan, np.inf):
        with pytest.raises(ValueError, match="row 2"):
            make(on_device(np.diag([1, 1, bad, 1.0])))
    with pytest.raises(ValueError, match=r"rows? [01] "):
        make(on_device(np.array([[1e-44, 0], [1e30, 1e30]], "float32")))
    with pytest.raises(ValueError, match="square"):
        make(on_device(np.ones((2, 3))))
    assert (make(on_device(np.ones((0, 0)))) @ np.ones(0)).shape == (0,)


def test_bad_options_and_a_singular_block():
    a = sp.csr_array(scipy.linalg.block_diag(np.eye(3), np.arange(1, 10).reshape(3, 3) / 7))
    with pytest.raises(ValueError, match="rows 3 to 5 is singular"):
        linalg.block_jacobi(a)
    with pytest.raises(ValueError, match="block_size must be"):
        linalg.block_jacobi(a, 0)
    with pytest.raises(ValueError, match="fill must be"):
        linalg.ilu(a, fill=0.5)


def test_fill_through_hubs_is_refused():
    # No row is long enough to go last, and each of the first 60 joins 500 others.
    hubs = sp.csr_array((np.ones(30_000), (np.arange(30_000) % 60, np.arange(60, 30_060))))
    hubs.resize(30_060, 30_060)
    A = SELLMatrix(600 * sp.eye_array(30_060) - hubs - hubs.T, backend="cpu")
    with pytest.raises(MemoryError, match="from 90,060 entries to over 2,097,152; use less fill"):
        linalg.ilu(A, fill=1)

"""The entries of lazy operators, and so the sum and the product of CSR matrices."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_same_csr, poisson, with_lengths, with_values

from sellgpu import SELLMatrix, linalg
from sellgpu._backends import open_named
from sellgpu._csr import blocks, products
from sellgpu._csr.reading import read_csr, to_scipy


def ones(a):
    return sp.csr_array((np.ones(a.nnz), a.indices, a.indptr), a.shape)


def assert_is(found, wanted, pattern):
    pattern.sort_indices()
    assert found.dtype == wanted.dtype
    assert_array_equal(found.indptr, pattern.indptr)
    assert_array_equal(found.indices, pattern.indices)
    assert abs(found - wanted).max() < 100 * np.finfo(wanted.dtype).eps


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_a_product_with_rows_for_every_size_of_table(backend, rng, dtype):
    a = with_lengths(rng, [0, 1, 2, 3, 40, 0, 5, 2, 1], 40, dtype)
    b = with_lengths(rng, [0, 1, 4, 47, 48, 49, 384, 385, 1600, 3500] + [3] * 30, 5000, dtype)
    a = sp.vstack([a, sp.eye_array(12, 40, dtype=dtype)], format="csr")
    product = SELLMatrix(a, backend=backend) @ SELLMatrix(b, backend=backend)
    assert_is(found := product.tocsr(), a @ b, ones(a) @ ones(b))
    assert_same_csr(product.tocsr(), found)


def test_short_rows_and_a_long_one_that_the_sample_misses(backend, rng, monkeypatch):
    monkeypatch.setattr(products, "SAMPLED_ROWS", 2)
    monkeypatch.setattr(products, "FEW_TERMS_PER_WARP", 0)
    a, b = with_lengths(rng, [1, 3, 2] * 13, 20), with_lengths(rng, [4, 0, 3, 2] * 5, 900)
    a = sp.block_diag([a, [[2.0]]], format="csr")
    b = sp.vstack([b, with_lengths(rng, [800], 900)], format="csr")
    product = SELLMatrix(a, backend=backend) @ SELLMatrix(b, backend=backend)
    assert_is(product.tocsr(), sp.csr_array(a @ b), ones(a) @ ones(b))


@pytest.mark.parametrize("length", [3, 20])
def test_small_teams_and_the_rows_that_overflow_their_tables(backend, rng, length):
    a = with_lengths(rng, [*rng.integers(0, 4, 300), 40, 90], 100)
    b = with_lengths(rng, rng.integers(0, length, 100), 700)
    product = SELLMatrix(a, backend=backend) @ SELLMatrix(b, backend=backend)
    assert_is(product.tocsr(), a @ b, ones(a) @ ones(b))


def test_the_threads_do_not_change_a_product(rng):
    a = sp.csr_array(sp.vstack([poisson(100)[:-2], with_lengths(rng, [9000, 4000], 10_000)]))
    one, three = ((SELLMatrix(a, backend="cpu", threads=n) ** 2).tocsr() for n in (1, 3))
    assert_same_csr(three, one)
    assert_is(one, a @ a, ones(a) @ ones(a))


def test_sums_keep_the_entries_that_cancel(backend, rng):
    a, b = (with_lengths(rng, rng.integers(0, 5, 30), 30, t) for t in ("float64", "complex64"))
    A, B = SELLMatrix(a, backend=backend), SELLMatrix(b, backend=backend)
    assert_is((A - 2j * B.T).tocsr(), a - 2j * b.T.astype(complex), ones(a) + ones(b).T)
    assert_is((A - A).tocsr(), 0 * a, a)
    assert_allclose((A + B).diagonal(1), (a + b).diagonal(1))
    assert_allclose((2 * A @ (A + B) - A).toarray(), (2 * a @ (a + b) - a).toarray(), atol=1e-14)


def test_depth_extreme_factors_and_empty_matrices(real_backend):
    B = A = SELLMatrix(a := poisson(3), backend=real_backend)
    for _ in range(2000):
        B = 0.5 * B + A
    assert_allclose(B.toarray(), 2 * a.toarray())
    tiny = SELLMatrix(1e-300 * a, backend=real_backend)
    assert_allclose((tiny * 1e200 * 1e200).toarray(), 1e100 * a.toarray())
    with pytest.raises(ValueError, match="overflows"):
        (SELLMatrix(1e30 * a, dtype="float32", backend=real_backend) ** 2).tocsr()
    for shape in [(0, 3), (3, 0), (3, 3)]:
        E = SELLMatrix(sp.csr_array(shape), backend=real_backend)
        assert (E @ E.T + E @ E.T).tocsr().nnz == 0


def test_a_preconditioner_has_no_entries(real_backend):
    A = SELLMatrix(poisson(3), backend=real_backend)
    with pytest.raises(TypeError, match="has no entries"):
        (A + linalg.chebyshev(A, 2)).tocsr()


@pytest.mark.parametrize(
    "sizes", [(2, 2, 3), (3, 3, 3), (6, 3, 6), (6, 6, 6), (1, 1, 4), (5, 2, 1)]
)
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_a_product_of_blocks(backend, rng, sizes, dtype):
    outlines = with_lengths(rng, [2, 0, 4], 4), with_lengths(rng, [1, 0, 25, 3], 30)
    a, b = (
        with_values(rng, sp.kron(outline, np.ones(shape), "csr"), dtype)
        for outline, shape in zip(outlines, (sizes[:2], sizes[1:]), strict=True)
    )
    opened = open_named(backend, None, None)
    found = blocks.multiply_blocks(opened, *(read_csr(opened, m, None) for m in (a, b)), sizes)
    assert_is(to_scipy(opened, found), a @ b, ones(a) @ ones(b))


def test_filling_blocks(backend, rng):
    opened, full = open_named(backend, None, None), sp.kron(poisson(2), np.ones((3, 3)), "csr")
    shifted = sp.kron(sp.eye_array(2, 3), np.ones((3, 3)), "csr")[:, 1:7]
    for a in (full, with_lengths(rng, [3] * 12, 12), sp.vstack([shifted[3:], shifted[3:]], "csr")):
        found = to_scipy(opened, blocks.fill_blocks(opened, read_csr(opened, a, None), 3))
        assert_is(found, a, a.tobsr((3, 3)).tocsr())

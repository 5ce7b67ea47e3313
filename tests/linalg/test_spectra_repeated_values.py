"""Eigenvalues with many copies, as the Laplacians of regular or disconnected graphs have."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from sellgpu import SELLMatrix, linalg


def laplacian(n, is_ring=False):
    offsets = [1, n - 1] if is_ring else [1]
    upper = sp.diags_array([1.0] * len(offsets), offsets=offsets, shape=(n, n))
    return sp.diags_array((upper + upper.T).sum(axis=0)) - upper - upper.T


@pytest.mark.parametrize("seed", range(4))
def test_more_copies_than_the_basis_has_room_for(real_backend, seed):
    scales = sp.diags_array((a := laplacian(12)).diagonal() ** -0.5)
    paths = sp.block_diag([scales @ a @ scales] * 9 + [sp.csr_array((7, 7))])
    w, v = linalg.eigsh(SELLMatrix(paths, backend=real_backend), 9, which="SA", rng=seed)
    assert_allclose(w, 0, atol=1e-13)
    assert_allclose(v.T @ v, np.eye(9), atol=1e-12)


@pytest.mark.parametrize("dtype", "fdD")
@pytest.mark.parametrize(
    ("side", "is_ring", "sigma", "unit", "k"),
    [(12, False, 1, 1, 6), (24, False, 1, 1, 1), (10, True, 0, 1e-3, 6), (30, True, 2, 1e-3, 6)],
)
def test_a_shift_on_a_repeated_value(real_backend, dtype, side, is_ring, sigma, unit, k):
    a = laplacian(side, is_ring)
    values = np.add.outer(*[np.linalg.eigvalsh(a.toarray())] * 2).ravel()
    A = SELLMatrix(unit * sp.kronsum(a, a), dtype=dtype, backend=real_backend)
    w = linalg.eigsh(A, k, sigma=sigma * unit)[0]
    assert w.dtype == np.finfo(dtype).dtype
    found, wanted = np.sort(abs(w / unit - sigma)), np.sort(abs(values - sigma))[:k]
    assert_allclose(found, wanted, atol=1e-5 if dtype == "f" else 1e-10)

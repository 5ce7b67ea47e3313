"""`cg`, whose dot products are fused into the products before them."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg
from support import numbers, poisson

from sellgpu import SELLMatrix, linalg
from sellgpu.linalg._sweeps import Sweeps


@pytest.fixture
def fused_steps(monkeypatch):
    names, original = [], Sweeps.from_parts

    def noting(self, name, parts):
        names.append(name)
        return original(self, name, parts)

    monkeypatch.setattr(Sweeps, "from_parts", noting)
    return names


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_the_iterates_are_scipys(small_cache, rng, fused_steps, dtype):
    a = (poisson(24) + sp.diags_array(rng.random(576))).astype(dtype)
    A, b = SELLMatrix(a, backend=small_cache), numbers(rng, 576, dtype)
    x, _ = linalg.cg(A, b, M=linalg.jacobi(A), maxiter=3)
    wanted, _ = scipy.sparse.linalg.cg(a, b, M=sp.diags_array(1 / a.diagonal()), maxiter=3)
    assert fused_steps == ["CgAlpha", "CgRho"]
    np.testing.assert_allclose(x, wanted, atol=200 * np.finfo(dtype).eps)


def test_a_callback_may_move_the_matrix(small_cache, rng, fused_steps):
    a, b = poisson(24), numbers(rng, 576)
    A = SELLMatrix(a, backend=small_cache)
    x, _ = linalg.cg(A, b, maxiter=3, callback=lambda x: A.set_values(3 * a.data))
    wanted, _ = scipy.sparse.linalg.cg(
        now := a.copy(), b, maxiter=3, callback=lambda x: np.copyto(now.data, 3 * a.data)
    )
    assert fused_steps == ["CgAlpha"]
    np.testing.assert_allclose(x, wanted, atol=1e-13)

"""A lazy product is not multiplied out to find its diagonal, a preconditioner or a method."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from general_systems import relative_residual, tridiagonal
from numpy.testing import assert_allclose
from support import numbers, with_lengths

from sellgpu import SELLMatrix, linalg
from sellgpu._operators import entries


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("few_terms", [0, 1 << 18])
def test_diagonals(backend, rng, monkeypatch, dtype, few_terms):
    monkeypatch.setattr(entries, "FEW_TERMS", few_terms)
    monkeypatch.setattr(entries, "MAX_FILL", 1)
    a, w = with_lengths(rng, [6] * 40, 21, dtype), sp.diags_array(numbers(rng, 40, dtype))

    def expressions(a, w):
        normal = a.T @ w @ a
        return a @ normal, 2 * normal - a.T @ a, normal @ normal, (a @ a.T + w) @ w @ (a @ a.T)

    lazy = expressions(*(SELLMatrix(m, backend=backend) for m in (a, w)))
    for found, wanted in zip(lazy, expressions(a, w), strict=True):
        for k in (0, 3, -25, 50):
            assert found.diagonal(k).dtype == dtype
            assert_allclose(found.diagonal(k), wanted.diagonal(k), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("inside", "outside"), [(1, 1e-200), (1e-200, 1), (1e200, 1e-200)])
def test_entries_do_not_leave_the_range_on_the_way(real_backend, inside, outside):
    a = tridiagonal(5, -1, 3, -1)
    cube = (outside * SELLMatrix(inside * a, backend=real_backend)) ** 3
    cube = cube * 1e300 * 1e300 if inside * outside < 1 else cube
    assert_allclose(cube.toarray(), (a @ a @ a).toarray())
    assert_allclose(cube.diagonal(), (a @ a @ a).diagonal())


def dense_products(rng, n=3000):
    """Yields lazy operators whose matrices have several million entries."""
    rays, eye = with_lengths(rng, [60] * n, n), sp.eye_array(n)
    A, W = SELLMatrix(rays, backend="cpu"), SELLMatrix(2 * eye, backend="cpu")
    yield A.T @ A + 9 * eye
    yield W @ (A.T @ W @ A + 9 * eye) @ W
    u = SELLMatrix(sp.csr_array(rng.random((n, 1))), backend="cpu")
    yield tridiagonal(n, -1, 3, -1) + u @ u.T


@pytest.mark.parametrize(
    "options",
    [
        lambda A: {"method": "auto"},
        lambda A: {"method": "auto", "M": "auto"},
        lambda A: {"method": "cg", "M": "jacobi"},
        lambda A: {"method": "cg", "M": linalg.jacobi(A)},
        lambda A: {"method": "cg", "M": linalg.chebyshev(A, 2)},
    ],
)
def test_memory_follows_the_factors(rng, options):
    for A in dense_products(rng):
        b = numbers(rng, A.shape[0])
        tracemalloc.start()
        result = linalg.krylov(A, b, **options(A))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert (result.method, result.outcome) == ("cg", "converged")
        assert relative_residual(A, result.x, b) <= 1e-5
        assert peak < 30e6  # The entries would take 75 MB or more.


def test_a_sparse_product_still_gets_multigrid(costly_factors, real_backend, rng):
    step = sp.diags_array([1.0, -1], offsets=[0, -1], shape=(2001, 2000))
    G = SELLMatrix(step, backend=real_backend)
    result = linalg.krylov(G.T @ G, numbers(rng, 2000), method="auto", M="auto")
    assert (result.outcome, result.preconditioner) == ("converged", "multigrid")


def test_chebyshev_of_a_dense_product_is_wholly_old_until_it_is_refreshed(real_backend, rng):
    u, x = sp.csr_array(rng.random((600, 1))), numbers(rng, 600)
    A, U = (SELLMatrix(m, backend=real_backend) for m in (tridiagonal(600, -1, 3, -1), u))
    M = linalg.chebyshev(total := A + U @ U.T, 3)
    before = M @ x
    U.set_values(2 * u)
    assert_allclose(M @ x, before)
    M.refresh()
    assert_allclose(M @ x, linalg.chebyshev(total, 3) @ x)
    assert not np.allclose(M @ x, before)

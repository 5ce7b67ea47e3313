"""`lsqr`, beside SciPy's. `test_scipy_suite.py` runs SciPy's own tests of it."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from numpy.testing import assert_allclose, assert_array_equal
from support import box_grid, host, native, numbers, reorder_at_any_size, shuffled

from sellgpu import SELLMatrix, linalg
from sellgpu._matrix import stored_of

EXACT = {"atol": 1e-13, "btol": 1e-13}


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize(("shape", "damp"), [((30, 12), 0), ((12, 30), 0.7)])
def test_every_result_is_scipys(backend, rng, shape, damp, dtype):
    a, b = sp.csr_array(numbers(rng, shape, dtype)), numbers(rng, shape[0], dtype)
    options = {"damp": damp, "iter_lim": 5, "x0": numbers(rng, shape[1], dtype)}
    A = SELLMatrix(a, backend=backend)
    x, *found, variances = linalg.lsqr(A, native(backend, b), **options)
    wanted_x, *wanted, _ = sla.lsqr(a, b, **options)
    assert_allclose(host(x), wanted_x, rtol=1e-9)
    assert_allclose(found[:2] + found[3:], wanted[:2] + wanted[3:], rtol=1e-9)
    assert found[2] == pytest.approx(np.linalg.norm(b - a @ host(x)))
    assert_array_equal(host(variances), np.zeros(shape[1]), strict=True)


@pytest.mark.parametrize("options", [{}, {"conlim": 30}, {"atol": 0, "btol": 0}, {"iter_lim": 0}])
@pytest.mark.parametrize("shape", [(60, 20), (20, 60)])
def test_it_stops_where_scipys_does(real_backend, rng, shape, options):
    a, b = sp.csr_array(numbers(rng, shape)), numbers(rng, shape[0])
    _, reason, steps, *_ = linalg.lsqr(SELLMatrix(a, backend=real_backend), b, **options)
    _, wanted_reason, wanted_steps, *_ = sla.lsqr(a, b, **options)
    assert reason == wanted_reason
    assert abs(steps - wanted_steps) <= 2


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_the_variances_are_the_diagonal_of_the_inverse(backend, rng, dtype):
    a, b = numbers(rng, (9, 4), dtype), numbers(rng, 9, dtype)
    A = SELLMatrix(sp.csr_array(a), backend=backend)
    variances = linalg.lsqr(A, b, damp=2, calc_var=True, iter_lim=4, **EXACT)[-1]
    wanted = np.linalg.inv(a.T.conj() @ a + 4 * np.eye(4)).diagonal().real
    assert_allclose(variances, wanted, strict=True)


def test_the_variances_of_a_renumbered_matrix_are_in_the_users_order(rng, monkeypatch):
    reorder_at_any_size(monkeypatch)
    A = SELLMatrix(a := shuffled(rng, box_grid(56, 2)), backend="cpu")
    assert stored_of(A).order
    b, options = numbers(rng, 56**2), {"iter_lim": 5, "calc_var": True}
    assert_allclose(linalg.lsqr(A, b, **options)[-1], sla.lsqr(a, b, **options)[-1])


@pytest.mark.parametrize(("of_a", "of_b"), [(-40, -40), (-300, 0), (300, 700), (0, -900)])
def test_units_change_nothing(real_backend, rng, of_a, of_b):
    a, b = sp.csr_array(numbers(rng, (30, 12))), numbers(rng, 30)

    def solve(of_a, of_b):
        A = SELLMatrix(a * 2.0**of_a, backend=real_backend)
        return linalg.lsqr(A, b * 2.0**of_b, damp=2.0**of_a, calc_var=True)

    of_x = of_b - of_a
    exponents = of_x, 0, 0, of_b, of_b, of_a, 0, of_a + of_b, of_x, -2 * of_a
    for found, plain, exponent in zip(solve(of_a, of_b), solve(0, 0), exponents, strict=True):
        assert_allclose(found, plain * 2.0**exponent, rtol=1e-12)


def test_a_right_side_of_zeros(rng):
    a, zeros = numbers(rng, (9, 4)), np.zeros(9)
    x, reason, steps, *_ = linalg.lsqr(a, zeros)
    assert (x.any(), reason, steps) == (False, 0, 0)
    x, reason, *_ = linalg.lsqr(a, zeros, x0=np.ones(4), **EXACT)
    assert reason == 1
    assert_allclose(x, 0, atol=1e-11)


def test_bad_input(rng):
    a, b = numbers(rng, (9, 4)), numbers(rng, 9)
    with pytest.raises(ValueError, match="iter_lim"):
        linalg.lsqr(a, b, iter_lim=-1)
    b[3] = np.nan
    assert linalg.lsqr(a, b)[1:3] == (7, 0)

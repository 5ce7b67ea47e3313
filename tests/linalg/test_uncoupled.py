"""`spsolve` gives each uncoupled field its digits, as a direct solver does."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
import systems
from general_systems import convection, error
from numpy.testing import assert_allclose
from support import DTYPES, host, native, numbers, poisson
from test_hard_systems import neumann

from sellgpu import SELLMatrix, linalg

pytestmark = pytest.mark.usefixtures("costly_factors")


def fields(rng, *blocks):
    """Returns the blocks as one matrix with its unknowns shuffled, and each unknown's field."""
    field = np.repeat(np.arange(len(blocks)), [block.shape[0] for block in blocks])
    order = rng.permutation(len(field))
    return sp.block_diag(blocks, format="csr")[order][:, order], field[order]


def assert_each_is_right(a, b, x, field, most=1e-6):
    wanted = sla.spsolve(a.astype(complex).tocsc(), b.astype(complex))
    for own in np.unique(field):
        assert error(x[field == own], wanted[field == own]) < most, own


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_small_field_on_the_device_code(backend, rng, dtype):
    a, field = fields(rng, sp.eye_array(9) + 0.01 * poisson(3), poisson(4))
    b = (numbers(rng, 25, dtype) * np.where(field, 1e-12, 1)).astype(dtype)
    x = linalg.spsolve(SELLMatrix(a := a.astype(dtype), backend=backend), b, M="jacobi")
    assert_each_is_right(a, b, x, field, 1e-4 if dtype in ("float32", "complex64") else 1e-8)


@pytest.mark.parametrize("seed", range(6))
def test_fields_in_any_units_with_penalties(real_backend, seed):
    rng, held = np.random.default_rng(seed), np.arange(144) < 12
    blocks = [
        sp.eye_array(50),
        poisson(12),
        convection(12, 1),
        poisson(12) + sp.diags_array(1e12 * held),
    ]
    a, field = fields(rng, *(10 ** rng.uniform(-20, 20) * block for block in blocks))
    b = a @ (numbers(rng, len(field)) * 10 ** rng.uniform(-20, 20, 4)[field])
    x = linalg.spsolve(SELLMatrix(a, backend=real_backend), native(real_backend, b))
    assert_each_is_right(a, b, host(x), field)


def test_columns_transposes_new_values_and_earlier_solutions(real_backend, rng):
    a, field = fields(rng, sp.eye_array(144) + 0.01 * poisson(12), convection(12, 1))
    solve = linalg.factorized(A := SELLMatrix(a, backend=real_backend))
    B = numbers(rng, (288, 4)) * np.array([[1, 1, 1e-100, 1], [1, 1e-14, 1, 1e-40]])[field]
    for b, x in zip(B.T, solve(B).T, strict=True):
        assert_each_is_right(a, b, x, field)
        assert_each_is_right(a.T, b, solve.T(b), field)
    A.set_values(a := a + sp.eye_array(288))
    for b in B.T:
        result = solve.solve(b)
        assert_each_is_right(a, b, result.x, field)
        assert_allclose(result.residual, np.linalg.norm(b - a @ result.x), atol=1e-14)
        assert len(result.history) == result.iterations + 1


@pytest.mark.parametrize("coupling", [0.0, 1.0])
@pytest.mark.parametrize("place", [(3, 200), (200, 3)])
def test_one_entry_couples_two_fields_unless_it_is_zero(real_backend, rng, place, coupling):
    a = sp.block_diag([sp.eye_array(144) + 0.01 * poisson(12), poisson(12)], format="coo")
    field = np.arange(288) >= 144
    triplets = np.r_[a.data, coupling], (np.r_[a.row, place[0]], np.r_[a.col, place[1]])
    a, b = sp.csr_array(triplets), numbers(rng, 288) * np.where(field, 1e-12, 1)
    result = linalg.factorized(SELLMatrix(a, backend=real_backend)).solve(b)
    assert len(result.attempts) == (1 if coupling else 2)
    assert_each_is_right(a, b, result.x, 0 * field if coupling else field)


@pytest.mark.parametrize("rtol", [0, 1e-8])
def test_a_given_tolerance_holds_for_each_field(real_backend, rng, rtol):
    a, field = fields(rng, sp.eye_array(50), poisson(12))
    b = numbers(rng, len(field)) * np.where(field, 1e-20, 1)
    x = linalg.spsolve(SELLMatrix(a, backend=real_backend), b, rtol=rtol)
    assert_each_is_right(a, b, x, field)


def test_two_flows_at_the_rounding_limit(real_backend, rng):
    flow = systems.cavity(400, rng).a.astype("f")
    a, field = sp.block_diag([flow, flow]), np.repeat([0, 1], flow.shape[0])
    b = (rng.random(len(field)) * np.where(field, 1e-5, 1)).astype("f")
    assert_each_is_right(a, b, linalg.spsolve(SELLMatrix(a, backend=real_backend), b), field, 1e-3)


def test_a_small_field_with_no_solution_is_an_error(real_backend, rng):
    a, field = fields(rng, poisson(5), neumann(10))
    with pytest.raises(np.linalg.LinAlgError, match="may be singular"):
        linalg.spsolve(SELLMatrix(a, backend=real_backend), np.where(field, 1e-8, 1))


def test_a_singular_field_whose_b_is_rounding_error(real_backend, rng):
    a, field = fields(rng, poisson(12), convection(8, 1), neumann(40))
    b = np.choose(field, [1, 1e-8, 1e-17]) * rng.random(len(field))
    x = linalg.spsolve(SELLMatrix(a, backend=real_backend), b)
    regular = field < 2
    assert_each_is_right(a[regular][:, regular], b[regular], x[regular], field[regular])

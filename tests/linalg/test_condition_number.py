"""A solve that replaces a direct one goes beyond its tolerance if the matrix calls for that."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from general_systems import error, tied_fields
from support import host, native, numbers, poisson
from test_hard_systems import neumann

from sellgpu import SELLMatrix, linalg

pytestmark = pytest.mark.usefixtures("costly_factors")


def penalised_divergence(side, penalty):
    """A flow on a staggered grid, with a source that the penalty enforces and a small force."""
    difference = sp.eye_array(side, k=1) - sp.eye_array(side)
    divergence = sp.hstack(
        [sp.kron(sp.eye_array(side), difference), sp.kron(difference, sp.eye_array(side))]
    )
    a = sp.block_diag([poisson(side)] * 2) + penalty * divergence.T @ divergence
    return sp.csr_array(a), penalty * divergence.T @ np.sin(np.arange(side**2)) + 0.01


@pytest.mark.parametrize("system", [tied_fields, penalised_divergence])
@pytest.mark.parametrize("solver", [linalg.Solver, linalg.factorized])
def test_a_penalty_all_over_the_domain(real_backend, system, solver):
    a, b = system(16, 1e5)
    solve = solver(SELLMatrix(a, backend=real_backend))
    most = 1e-2 if solver is linalg.Solver else 1e-6
    assert error(host(solve(native(real_backend, b))), sla.spsolve(a, b)) < most
    assert error(solve(B := np.c_[b, b + 0.01]), sla.spsolve(a, B)) < most


def test_new_values_get_a_new_estimate(real_backend):
    (mild, easy), (a, b) = tied_fields(16, 1), tied_fields(16, 1e5)
    solve = linalg.Solver(A := SELLMatrix(mild, backend=real_backend))
    solve(easy)
    A.set_values(a)
    assert error(solve(b), sla.spsolve(a, b)) < 1e-2


def test_an_ordinary_matrix_stops_at_the_tolerance(real_backend, rng):
    A, b = SELLMatrix(poisson(30), backend=real_backend), numbers(rng, 900)
    found, plain = linalg.Solver(A).solve(b), linalg.Solver(A, rtol=1e-5).solve(b)
    assert (found.x == plain.x).all()


def test_a_large_null_space_does_no_harm(real_backend, rng):
    a = sp.kron(sp.diags_array(rng.uniform(1, 2, 100)), neumann(5), "csr")
    result = linalg.factorized(SELLMatrix(a, backend=real_backend)).solve(b := a @ rng.random(500))
    assert error(a @ result.x, b) < 1e-10
    # This b is outside the range, but by less than the tolerance.
    solve = linalg.Solver(SELLMatrix(a, backend=real_backend))
    first, second = (solve.solve(b + 1e-8, 0 * b) for _ in range(2))
    assert (first.outcome, abs(first.x).max() < 10) == ("converged", True)
    assert (len(first.attempts) <= 5, len(second.attempts)) == (True, 1)


def test_single_precision(real_backend):
    a, b = (array.astype("f") for array in tied_fields(16, 1e3))
    x = linalg.Solver(SELLMatrix(a, backend=real_backend))(b)
    assert error(x, sla.spsolve(a.astype(float), b.astype(float))) < 2e-2


@pytest.mark.parametrize("penalty", [1e7, 1e8, 1e9, 1e10])
def test_ties_with_a_jump_end_at_the_rounding_level(real_backend, rng, penalty):
    ties = sp.eye_array(20, 400) - sp.eye_array(20, 400, k=380)
    a = sp.csr_array(
        sp.kronsum(neumann(20), neumann(20)) + 1e-3 * sp.eye_array(400) + penalty * ties.T @ ties
    )
    b = 1e-3 * rng.random(400) + penalty * ties.T @ np.ones(20)
    x = linalg.spsolve(SELLMatrix(a, backend=real_backend), b)
    assert error(x, sla.spsolve(a, b)) < 1e-12 * penalty

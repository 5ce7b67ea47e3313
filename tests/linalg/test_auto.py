"""The ladder of `method="auto"` and `M="auto"`. test_spsolve.py has its choice to factorise."""

import itertools
import pickle
from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from general_systems import (
    convection,
    in_odd_units,
    relative_residual,
    stokes,
    tridiagonal,
    with_rows_shuffled,
)
from numpy.testing import assert_allclose, assert_array_equal
from support import load_real, numbers, poisson, with_values
from test_hard_systems import neumann

from sellgpu import SELLMatrix, linalg

pytestmark = pytest.mark.usefixtures("costly_factors")

REAL = [
    "add32",
    "bcsstk16",
    "bcsstk17",
    "cage11",
    "ex40",
    "mhd1280b",
    "qc324",
    "sherman3",
    "wang4",
    "young1c",
]
auto = partial(linalg.krylov, method="auto", M="auto", rtol=1e-8, maxiter=3000)


def hopeless(rng):
    """Its eigenvalues lie all around 0, and no incomplete factorisation is stable."""
    return with_values(rng, sp.random_array((600, 600), density=0.02, rng=rng) + sp.eye_array(600))


KINDS = {
    "easy": (lambda rng: poisson(10) + sp.eye_array(100), "cg", "jacobi"),
    "negative": (lambda rng: -poisson(10), "cg", "jacobi"),
    "rod": (lambda rng: tridiagonal(2000, -1, 2, -1), "cg", "multigrid"),
    "nodes": (
        lambda rng: sp.kron(tridiagonal(1000, -1, 2, -1), [[2, 1], [1, 2]], "csr"),
        *("cg", "multigrid(block_size=2)"),
    ),
    "chain": (lambda rng: tridiagonal(900, -1.1, 2, -0.9), "bicgstab", "ilu"),
    "saddle": (lambda rng: stokes(16), "bicgstab", "field_split"),
    "complex": (lambda rng: poisson(24) - (1 + 0.1j) * sp.eye_array(576), "bicgstab", "ilu"),
    "shuffled": (
        lambda rng: in_odd_units(rng, with_rows_shuffled(rng, convection(20, 1)), 5),
        *("bicgstab", "ilu"),
    ),
    "hopeless": (hopeless, "fgmres", "direct"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_it_solves_and_says_how(real_backend, rng, kind):
    make, *choice = KINDS[kind]
    A = SELLMatrix(a := make(rng), backend=real_backend)
    result = auto(A, b := a @ numbers(rng, a.shape[0]))
    assert (result.outcome, result.method, result.preconditioner) == ("converged", *choice)
    assert relative_residual(a, result.x, b) <= 1e-8
    assert sum(attempt.iterations for attempt in result.attempts) == result.iterations
    assert len(result.history) == result.iterations + 1
    residuals = [attempt.residual for attempt in result.attempts]
    assert residuals == sorted(residuals, reverse=True)
    assert_array_equal(auto(A, b).x, result.x)
    again = auto(A, b, method=result.method, M=result.preconditioner, restart=result.restart)
    assert (again.outcome, len(again.attempts)) == ("converged", 1)


@pytest.mark.parametrize("name", REAL)
def test_real_systems_need_no_factorisation_on_the_host(real_backend, rng, name):
    b = (a := load_real(name)) @ rng.random(a.shape[0])
    result = auto(SELLMatrix(a, backend=real_backend), b)
    assert relative_residual(a, result.x, b) <= 1e-8
    assert "direct" not in [attempt.preconditioner for attempt in result.attempts]


def test_only_the_hard_columns_go_on(real_backend, rng):
    a = sp.block_diag([sp.eye_array(5), tridiagonal(900, -1.1, 2, -0.9)], "csr")
    B = numbers(rng, (905, 2))
    B[5:, 0] = 0
    result = auto(SELLMatrix(a, backend=real_backend), B)
    assert (relative_residual(a, result.x, B) <= 1e-8).all()
    assert (result.iterations[0], result.preconditioner) == (1, "ilu")


@pytest.mark.parametrize("a", [neumann(12), sp.diags_array([1.0, 0, 2]), sp.csr_array((3, 3))])
def test_a_system_with_no_solution(real_backend, rng, a):
    b = 1 + numbers(rng, a.shape[0])
    result = auto(SELLMatrix(a, backend=real_backend), b, maxiter=10**9)
    least = np.linalg.norm(b - a @ np.linalg.lstsq(a.toarray(), b, rcond=1e-10)[0])
    assert result.outcome in ("stagnated", "breakdown")
    assert result.iterations < 10_000
    assert_allclose([result.residual, np.linalg.norm(b - a @ result.x)], least, rtol=0.05)


def test_nothing_more_is_tried_where_nothing_can_help(real_backend, rng):
    a, b = poisson(8), numbers(rng, 64)
    for result, outcome in [
        (auto(SELLMatrix(a, backend=real_backend), b, rtol=1e-30), "rounding limit"),
        (auto(SELLMatrix(a, backend=real_backend), b * np.nan), "not finite"),
        (auto(SELLMatrix(a * np.nan, backend=real_backend), b), "not finite"),
    ]:
        assert result.outcome == outcome
        assert sum(not a.outcome.startswith("refused") for a in result.attempts) == 1
    for limit in (1, 2, 7):
        result = auto(hopeless(rng), np.ones(600), maxiter=limit, M=None)
        assert (result.outcome, result.iterations) == ("iteration limit", limit)


def test_what_is_given_is_kept(rng):
    a, b = poisson(12), numbers(rng, 144)
    skewed = sp.eye_array(144) + 0.3 * sp.eye_array(144, k=1)
    for A, options, choice in [
        (a, {"method": "gmres", "restart": 9}, ("gmres", "jacobi", 9)),
        (a, {"M": None}, ("cg", None, None)),
        (a, {"M": "block_jacobi"}, ("cg", "block_jacobi", None)),
        (a, {"M": skewed}, ("bicgstab", None, None)),
        (stokes(4)[:48, :48], {"method": "minres"}, ("minres", "field_split", None)),
        (a - 3.5 * sp.eye_array(144), {"method": "minres"}, ("minres", None, None)),
        (a.toarray(), {}, ("cg", "jacobi", None)),
        (SELLMatrix(a) + sp.eye_array(144), {}, ("cg", "jacobi", None)),
        (sla.aslinearoperator(a), {}, ("cg", None, None)),
        (sla.aslinearoperator(1e-9 * convection(12, 1)), {}, ("bicgstab", None, None)),
        (a[:, :50], {}, ("lsmr", None, None)),
    ]:
        result = auto(A, b[: A.shape[0]], **options)
        first = result.attempts[0]
        assert (result.outcome, first.method, first.preconditioner, first.restart) == (
            "converged",
            *choice,
        )


def test_a_pickled_result_names_nothing_private():
    result = auto(poisson(2), np.ones(4))
    assert b"sellgpu.linalg._" not in (stored := pickle.dumps(result))
    assert pickle.loads(stored).attempts == result.attempts


def test_bad_names():
    with pytest.raises(ValueError, match="M must be an operator, 'jacobi'"):
        auto(poisson(2), np.ones(4), M="ilut")
    with pytest.raises(TypeError, match="needs the entries of A"):
        auto(sla.aslinearoperator(poisson(2)), np.ones(4), M="ilu")
    with pytest.raises(ValueError, match="not supported with method='lsmr'"):
        auto(poisson(2), np.ones(4), method="lsmr", M="ilu")


@pytest.mark.parametrize(
    "how", [("auto", "auto"), ("cg", None), ("gmres", None), ("gmres", "splu"), ("auto", "direct")]
)
def test_a_residual_that_rounds_to_zero_is_not_convergence(real_backend, how):
    """An x near 1 / eps along the null vector can make the computed residual exactly 0."""
    for p, q, r in itertools.product((1, 2, 3), repeat=3):
        a = sp.csr_array([[p + q, -p, -q], [-p, p + r, -r], [-q, -r, q + r]], dtype=float)
        A, b = SELLMatrix(a, backend=real_backend), np.array([1.0, 0, 0])
        result = linalg.krylov(A, b, method=how[0], M=how[1], rtol=1e-8)
        assert result.outcome != "converged"
        assert np.linalg.norm(b - a @ result.x) <= 1


def test_cg_may_use_all_of_maxiter(real_backend, rng):
    A, b = SELLMatrix(poisson(20), backend=real_backend), numbers(rng, 400)
    needed = linalg.krylov(A, b, method="cg").iterations
    result = linalg.krylov(A, b, method="auto", maxiter=needed)
    assert (result.outcome, len(result.attempts)) == ("converged", 1)

"""`spsolve` and `factorized`, and when "auto" factorises or uses what it is told of the mesh."""

from functools import partial
from importlib.util import find_spec

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
import skfem
import systems
from general_systems import convection, relative_residual, tridiagonal
from insulated_systems import insulated
from numpy.testing import assert_allclose
from skfem.models.poisson import laplace, unit_load
from support import numbers, poisson
from test_hard_systems import neumann

from sellgpu import SELLMatrix, linalg
from sellgpu._sell.stored import Stored
from sellgpu.linalg import _budget
from sellgpu.linalg._preconditioners.direct import costs

auto = partial(linalg.krylov, method="auto", M="auto", rtol=1e-8)


def names(result):
    return [attempt.preconditioner for attempt in result.attempts]


def cube(side):
    line = tridiagonal(side, -1, 2, -1)
    return sp.kronsum(sp.kronsum(line, line), line, "csr")


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128", "int64"])
@pytest.mark.parametrize("shape", [(36,), (36, 1), (36, 20)])
def test_it_gives_what_scipy_does(rng, shape, dtype):
    a, b = (10 * convection(6, 1)).astype(dtype).tocsc(), (9 * numbers(rng, shape)).astype(dtype)
    for ours, theirs in [
        (linalg.spsolve(a, b), sla.spsolve(a, b)),
        (linalg.factorized(a)(b), sla.factorized(a)(b)),
    ]:
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        # cuDSS is so slow to start that iterations take its place, and they stop at 1e-10.
        error = max(1e3 * np.finfo(ours.dtype).eps, 1e-9 if find_spec("nvmath") else 0)
        assert_allclose(ours, theirs, atol=error * abs(theirs).max())


@pytest.mark.parametrize("kind", [sp.csc_array, sp.csc_matrix])
def test_a_sparse_right_side(kind):
    a, b = kind(poisson(3)), kind(sp.eye_array(9, 65))
    ours, theirs = linalg.spsolve(a, b, "colamd", False), sla.spsolve(a, b)
    assert type(ours) is type(theirs)
    assert_allclose(ours.toarray(), theirs.toarray())
    assert_allclose(linalg.spsolve(a, b.todok()).toarray(), theirs.toarray())
    assert linalg.spsolve(a.tocsr(), b).format == "csr"
    assert_allclose(linalg.spsolve(a, b[:, [0]]), theirs.toarray()[:, 0])


def test_the_default_tolerance(real_backend, rng, costly_factors):
    A, b = SELLMatrix(a := poisson(12), backend=real_backend), numbers(rng, 144)
    assert relative_residual(a, linalg.spsolve(A, b), b) <= 1e-10
    assert relative_residual(a, linalg.factorized(A)(b), b) <= 1e-10
    assert 1e-8 < relative_residual(a, linalg.spsolve(A, b, rtol=1e-3), b) <= 1e-3


def test_no_answer_is_an_error(real_backend, rng):
    A, b = SELLMatrix(a := neumann(30), backend=real_backend), 1 + numbers(rng, 30)
    for solve in (partial(linalg.spsolve, A), linalg.factorized(A)):
        with pytest.raises(np.linalg.LinAlgError, match="may be singular") as caught:
            solve(b)
        assert len(caught.value.result.attempts) > 1
        assert relative_residual(a, solve(b - b.mean()), b - b.mean()) <= 1e-10
    for call in (linalg.factorized, partial(linalg.spsolve, b=b)):
        with pytest.raises(ValueError, match="must be square"):
            call(a.tocsr()[:, :5])


def test_a_system_beyond_its_precision_fails_soon_and_says_so(real_backend):
    line = sp.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(15_000, 15_000))
    with pytest.raises(np.linalg.LinAlgError, match="so ill-conditioned for float64") as caught:
        linalg.spsolve(SELLMatrix(line @ line, backend=real_backend), np.ones(15_000))
    assert caught.value.result.iterations < 2000


@pytest.mark.parametrize("contrast", [1e-7, 1e-11])
def test_a_region_that_is_nearly_insulated(real_backend, costly_factors, contrast):
    """The solution is 1 everywhere, but 0 inside would leave a residual under the tolerance."""
    a, is_inside = cube(12).tocoo(), (abs(np.indices((12,) * 3) - 5.5) < 3).all(axis=0).ravel()
    b = a.sum(axis=1)
    a.data[is_inside[a.row] != is_inside[a.col]] *= contrast
    A = SELLMatrix(a + sp.diags_array(b - a.sum(axis=1)), backend=real_backend)
    found = linalg.spsolve(A, b), linalg.factorized(A)(b), linalg.Solver(A)(b)
    assert_allclose(found, 1, rtol=1e-13 / contrast)


def test_an_insulated_region_whose_unknowns_have_any_signs(real_backend, costly_factors, rng):
    """No constant is nearly a null vector there, so only the rounding level is safe."""
    a, b = insulated("thin", 1e-11, rng)
    signs = sp.diags_array(rng.choice([-1.0, 1.0], len(b)))
    x = linalg.spsolve(SELLMatrix(signs @ a @ signs, backend=real_backend), signs @ b)
    assert_allclose(signs @ x, np.linalg.solve(a.toarray(), b), rtol=0.01)


def test_the_matrix_is_decoded_once(real_backend, costly_factors, monkeypatch):
    decoded, entries = [], Stored.entries
    monkeypatch.setattr(Stored, "entries", lambda A: decoded.append(1) or entries(A))
    linalg.spsolve(SELLMatrix(cube(6), backend=real_backend), np.ones(216))
    assert len(decoded) == 1


def test_columns_in_any_units_at_the_rounding_limit(rng):
    n = 50_000
    units = 10 ** rng.uniform(-8, 8, n)
    a, steps = tridiagonal(n, -1, 2, -1) @ sp.diags_array(units), np.arange(1, n + 1)
    result = auto(SELLMatrix(a, backend="cpu"), np.ones(n), rtol=1e-10)
    assert (result.outcome, result.iterations < 50) == ("rounding limit", True)
    assert_allclose(result.x * units, steps * (n + 1 - steps) / 2, rtol=1e-6)


def test_no_unknowns(real_backend):
    A = SELLMatrix(sp.csr_array((0, 0)), backend=real_backend)
    assert linalg.spsolve(A, np.zeros(0)).shape == linalg.factorized(A)(np.zeros(0)).shape == (0,)


def test_in_scikit_fem():
    basis = skfem.Basis(skfem.MeshTri().refined(4), skfem.ElementTriP1())
    system = skfem.penalize(laplace.assemble(basis), unit_load.assemble(basis), D=basis.get_dofs())
    assert_allclose(skfem.solve(*system, solver=linalg.spsolve), skfem.solve(*system), atol=1e-9)


def test_it_factorises_at_once_only_where_that_is_cheap(rng):
    for a, wanted in [
        (poisson(10), ["direct"]),
        (tridiagonal(5000, -1, 1.9, -1), ["direct"]),
        (cube(24), ["jacobi"]),
    ]:
        result = auto(SELLMatrix(a, backend="cpu"), numbers(rng, a.shape[0]))
        assert (result.outcome, names(result)[-1:]) == ("converged", wanted)
        assert result.iterations < 200
        assert len(result.history) == result.iterations + 1


def test_iterations_that_fail_cost_no_more_than_the_factors(rng):
    a, b, *_ = systems.helmholtz(8000, rng)
    result = auto(SELLMatrix(a, backend="cpu"), b)
    assert (result.outcome, result.preconditioner) == ("converged", "direct")
    assert result.iterations < 150


def test_an_easy_system_costs_no_estimate(rng, monkeypatch):
    monkeypatch.setattr(_budget, "direct_costs", pytest.fail)
    a = cube(20) + 30 * sp.eye_array(8000)
    assert names(auto(SELLMatrix(a, backend="cpu"), numbers(rng, 8000))) == ["jacobi"]


def test_what_will_not_fit_is_not_started(rng, monkeypatch):
    monkeypatch.setattr(costs, "host_bytes", lambda: 1000)
    result = auto(SELLMatrix(poisson(10), backend="cpu"), numbers(rng, 100))
    assert (result.outcome, names(result)) == ("converged", ["jacobi"])


def test_many_solves_repay_the_factors(rng):
    A, B = SELLMatrix(cube(16), backend="cpu"), numbers(rng, (70, 16**3))
    solver = linalg.Solver(A, rtol=1e-10)
    used = [solver.solve(b).preconditioner for b in B]
    assert (used[0], used[-1]) == ("jacobi", "direct")
    assert names(linalg.factorized(A).solve(B[0])) == ["direct"]


@pytest.mark.parametrize(
    ("name", "wanted", "most"),
    [
        ("cavity", ["field_split"], 30),
        ("darcy", ["field_split"], 40),
        ("eddy_currents", ["auxiliary_space"], 30),
        ("cantilever", ["multigrid(block_size=3)"], 35),
        ("jacobian", ["jacobi", "multigrid"], 50),
        ("replaced_rows", ["jacobi", "multigrid"], 50),
    ],
)
def test_auto_knows_the_kind_of_system(real_backend, rng, costly_factors, name, wanted, most):
    a, b, _, coordinates, gradient, _ = getattr(systems, name)(3000 * len(wanted) ** 3, rng)
    solve = partial(auto, SELLMatrix(a, backend=real_backend), b)
    solve = partial(solve, coordinates=coordinates, gradient=gradient)
    result = solve()
    assert (result.outcome, names(result)) == ("converged", wanted)
    assert result.iterations <= most
    assert solve(method=result.method, M=result.preconditioner).iterations <= most


def test_convection_gets_ilu_before_multigrid(rng, costly_factors):
    a = sp.kronsum(*[tridiagonal(150, -4, 5, -1)] * 2, "csr")
    assert names(auto(a, np.ones(150**2)))[:2] == ["jacobi", "ilu"]


def test_a_wrong_hint_is_an_error(rng):
    a, b, _, p, G, _ = systems.eddy_currents(400, rng)
    for options, words in [
        ({"gradient": G}, "needs the coordinates"),
        ({"coordinates": p}, "edge elements need gradient"),
        ({"coordinates": p[:-1], "gradient": G}, "coordinates"),
        ({"coordinates": p, "gradient": G[rng.permutation(len(b))]}, "annihilate"),
        ({"coordinates": p, "gradient": G, "M": "ilu"}, "have a use for gradient"),
        ({"M": "auxiliary_space"}, "needs gradient"),
    ]:
        with pytest.raises(ValueError, match=words):
            auto(a, b, **options)


@pytest.mark.parametrize("method", ["cg", "minres", "bicgstab", "gmres"])
def test_M_may_be_a_name_or_a_function(real_backend, rng, method):
    A, b = SELLMatrix(poisson(9), backend=real_backend), numbers(rng, 81)
    solve, M = partial(getattr(linalg, method), A, b, rtol=1e-9), linalg.ilu(A)
    for given in ("ilu", lambda r: M @ r, lambda r: M.matvec(r.copy(), out=r)):
        assert_allclose(solve(M=given)[0], solve(M=M)[0], rtol=1e-12)
    with pytest.raises(ValueError, match="only krylov"):
        solve(M="auto")

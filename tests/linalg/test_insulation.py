"""A small residual must not hide a large error in a nearly insulated region."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from insulated_systems import diffusion, insulated
from numpy.testing import assert_allclose
from support import box_grid, poisson, reorder_at_any_size

from sellgpu import SELLMatrix, linalg
from sellgpu._sell.stored import Stored
from sellgpu.linalg import _insulation
from sellgpu.linalg._preconditioners.properties import (
    WEAK_COUPLING,
    properties_of,
    weakest_coupling_of,
)

KINDS = ["thin", "two cells", "layer", "nested", "graded", "thick", "source", "rough"]


def error(a, x, b):
    wanted = sla.spsolve(sp.csc_array(a), b)
    return abs(x - wanted).max(axis=0) / abs(wanted).max(axis=0)


@pytest.fixture
def searches(monkeypatch):
    seen, find = [], _insulation._find_regions
    monkeypatch.setattr(_insulation, "_find_regions", lambda e: seen.append(1) or find(e))
    return seen


@pytest.mark.parametrize("contrast", [1e-7, 1e-12])
@pytest.mark.parametrize("kind", KINDS)
def test_success_means_a_small_error(real_backend, rng, kind, contrast):
    a, b = insulated(kind, contrast, rng)
    A = SELLMatrix(a, backend=real_backend)
    x, info = sla.cg(a, b, M=sp.diags_array(1 / a.diagonal()))
    assert (info, error(a, x, b) > 0.1) == (0, True)
    for solve, M in [(linalg.cg, None), (linalg.minres, "jacobi"), (linalg.bicgstab, "ilu")]:
        x, info = solve(A, b, M=M)
        assert (info, error(a, x, b) < 0.01) == (0, True), solve
    assert (
        error(a, linalg.krylov(A, b, method="cg", M="jacobi", rtol=1e-8).x, b)
        < 1e-5 + 1e-15 / contrast
    )


def test_gmres_succeeds_only_with_a_small_error(real_backend, rng):
    a, b = insulated("thick", 1e-10, rng, side=12)
    A = SELLMatrix(a, backend=real_backend)
    x, info = linalg.gmres(A, b, restart=144, M="jacobi")
    assert (info, error(a, x, b) < 0.01) == (0, True)
    x, info = linalg.gmres(A, b, maxiter=20, M="ilu")
    assert (info == 0) == (error(a, x, b) < 0.01)


def test_a_solve_that_cannot_go_on_fails(real_backend, rng):
    a, b = insulated("thin", 1e-10, rng)
    A, iterates = SELLMatrix(a, backend=real_backend), []
    sla.cg(a, b, callback=iterates.append)
    assert linalg.cg(A, b, maxiter=len(iterates) + 5)[1] > 0
    assert linalg.krylov(A, b, method="cg", maxiter=len(iterates) + 5).outcome == "iteration limit"


@pytest.mark.parametrize("case", ["multigrid", "zero inside", "stiff"])
def test_a_right_answer_keeps_scipys_iterates(real_backend, rng, searches, case):
    a, b = insulated("thin", 1e-9, rng)
    A, M = SELLMatrix(a, backend=real_backend), None
    if case == "multigrid":
        M = linalg.multigrid(A)
    elif case == "zero inside":
        b = a @ (rng.random(len(b)) * (np.arange(len(b)) < 48))
    else:
        a, b = diffusion(np.where(np.pad(np.ones((8, 8)), 8), 1e6, rng.uniform(1, 2, (24, 24))))
        A, b, M = SELLMatrix(a, backend=real_backend), rng.random(len(b)), "jacobi"
    theirs, ours = [], []
    of_scipy = sp.diags_array(1 / a.diagonal()) if M == "jacobi" else M
    wanted, _ = sla.cg(a, b, M=of_scipy, callback=theirs.append)
    x, info = linalg.cg(A, b, M=M, callback=ours.append)
    assert (info, len(searches), error(a, wanted, b) < 1e-3) == (0, 1, True)
    assert abs(len(ours) - len(theirs)) <= 1
    assert_allclose(x, wanted, atol=1e-4 * abs(wanted).max())


def test_a_start_that_is_wrong_only_there(backend, rng):
    a, b = insulated("layer", 1e-9, rng, side=4)
    wanted = sla.spsolve(a.tocsc(), b)
    solver = linalg.Solver(SELLMatrix(a, backend=backend), method="cg", M=None)
    assert solver.solve(b, wanted).iterations == 0
    assert_allclose(solver(b, wanted + 0.1 * (np.arange(16) >= 8)), wanted, rtol=1e-4)


def test_each_column_is_judged_alone(real_backend, rng):
    a, b = insulated("thin", 1e-10, rng)
    near_wall = a @ (rng.random(len(b)) * (np.arange(len(b)) < 48))
    B = np.column_stack([near_wall, b, 0 * b, 1e200 * b])
    result = linalg.krylov(SELLMatrix(a, backend=real_backend), B, method="cg")
    assert (result.outcome == "converged").all()
    assert (error(a, result.x[:, [0, 1, 3]], B[:, [0, 1, 3]]) < 1e-3).all()
    assert 1.5 * result.iterations[0] < result.iterations[1]


@pytest.mark.parametrize("factor", [1e-200, -1e200, 1j])
def test_units_do_not_matter(real_backend, rng, factor):
    a, b = insulated("thick", 1e-9, rng, side=16)
    result = linalg.krylov(
        SELLMatrix(factor * a, backend=real_backend), b, method="bicgstab", M="ilu"
    )
    assert (result.outcome, error(a, factor * result.x, b) < 0.03) == ("converged", True)


def test_other_forms_of_the_matrix(real_backend, rng):
    a, b = insulated("thin", 1e-9, rng, side=12)
    A, identity = SELLMatrix(a, backend=real_backend), sp.eye_array(len(b))
    for operator in (a, a.toarray(), sla.aslinearoperator(a), 0.5 * A + 0.5 * A.T):
        assert error(a, linalg.cg(operator, b)[0], b) < 1e-3
    shifted = SELLMatrix(a + 1e-5 * identity, backend=real_backend)
    assert error(a, linalg.minres(shifted, b, shift=1e-5)[0], b) < 1e-2
    a, b = insulated("scaled rows", 1e-8, rng, side=12)
    assert (
        error(a, linalg.bicgstab(SELLMatrix(a, backend=real_backend), b, M="jacobi")[0], b) < 0.03
    )
    a, b = insulated("thin", 3e-5, rng, side=12)
    single = SELLMatrix(a, dtype="float32", backend=real_backend)
    assert error(a, linalg.cg(single, b.astype("float32"), rtol=1e-4)[0], b) < 0.1


def test_in_the_order_that_a_mesh_is_stored_in(real_backend, rng, monkeypatch):
    reorder_at_any_size(monkeypatch)
    links, places = sp.coo_array(box_grid(70, 2)), rng.permutation(70**2)
    sizes = np.where((links.row < 2450) == (links.col < 2450), 1, 1e-9)
    links = sp.csr_array((sizes, (places[links.row], places[links.col])))
    b = np.isin(np.arange(70**2), places[:70]).astype(float)
    a = sp.diags_array(links.sum(axis=1) + b) - links
    A = SELLMatrix(a, backend=real_backend)
    assert A._stored.order
    assert_allclose(linalg.cg(A, b)[0], 1, rtol=1e-3)


def test_new_values_are_searched_anew(real_backend, rng):
    a, b = insulated("thin", 1, rng, side=12)
    solver = linalg.Solver(A := SELLMatrix(a, backend=real_backend), method="cg", M=None)
    solver(b)
    a, b = insulated("thin", 1e-9, rng, side=12)
    A.set_values(a.data)
    assert error(a, solver(b), b) < 1e-3


def test_a_singular_region_has_any_constant(real_backend, rng, searches):
    a, b = insulated("thin", 1e-30, rng)
    a = a + sp.diags_array(1e10 * (np.arange(len(b)) == 0))
    result = linalg.krylov(SELLMatrix(a, backend=real_backend), a @ rng.random(len(b)), method="cg")
    assert (result.outcome, result.iterations < 300, len(searches)) == ("converged", True, 1)


def test_ordinary_matrices_are_not_searched(real_backend, rng, searches, monkeypatch):
    decoded, entries = [], Stored.entries
    monkeypatch.setattr(Stored, "entries", lambda A: decoded.append(1) or entries(A))
    a, b = poisson(12), np.ones(144)
    linalg.cg(SELLMatrix(a + sp.eye_array(144), backend=real_backend), b)
    assert not decoded
    linalg.cg(SELLMatrix(a, backend=real_backend), b)
    assert (len(decoded), len(searches)) == (1, 0)


def test_a_link_that_is_weak_by_chance_is_bridged(backend):
    triangle = sp.csr_array([[1, -1, -1e-9], [-1, 2, -1], [-1e-9, -1, 1]])
    assert weakest_coupling_of(SELLMatrix(triangle, backend=backend)) == WEAK_COUPLING
    chain = sp.block_diag([triangle, triangle], "lil")
    chain[2, 3] = chain[3, 2] = -1e-7
    assert properties_of(SELLMatrix(chain, backend=backend)).weakest_coupling == 1e-7


def unit_square(refinements):
    skfem = pytest.importorskip("skfem")
    return skfem, skfem.Basis(skfem.MeshTri().refined(refinements), skfem.ElementTriP1())


@pytest.mark.parametrize("depth", [8, 11])
def test_a_gradual_barrier_with_boundary_values_in_rows_of_the_identity(real_backend, depth):
    skfem, basis = unit_square(5)

    @skfem.BilinearForm
    def conduction(u, v, w):
        distance = abs(w.x - 0.5).max(axis=0) - 0.25
        return 10 ** (-depth * np.exp(-((distance / 0.12) ** 2))) * (u.grad * v.grad).sum(axis=0)

    values, ends = 1.0 * (basis.doflocs[0] == 1), basis.get_dofs(lambda x: x[0] % 1 == 0)
    a, b = skfem.enforce(conduction.assemble(basis), 0 * values, x=values, D=ends)
    for M in ("jacobi", "ilu", "multigrid"):
        x, info = linalg.bicgstab(SELLMatrix(a, backend=real_backend), b, M=M)
        assert (info, error(a, x, b) < 0.01) == (0, True), M


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("transfer", [1e-6, 1e-9])
def test_a_whole_domain_that_is_nearly_insulated(real_backend, transfer, sign):
    _, basis = unit_square(4)
    from skfem.models.poisson import laplace, mass, unit_load

    a = laplace.assemble(basis) + transfer * mass.assemble(basis.boundary())
    b = mass.assemble(basis) @ (basis.doflocs[0] - 0.5)
    b += transfer * unit_load.assemble(basis.boundary())
    assert error(a, sla.cg(a, b, rtol=1e-3)[0], b) > 0.5
    A = SELLMatrix(sign * a, backend=real_backend)
    for solve in (linalg.cg, linalg.minres):
        x, info = solve(A, sign * b, rtol=1e-3)
        assert (info, error(a, x, b) < 0.05) == (0, True), solve
    B = np.c_[b, -2 * b]
    assert (error(a, linalg.krylov(A, sign * B, method="cg").x, B) < 0.01).all()

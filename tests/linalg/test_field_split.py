"""field_split: its formula, and that its iterations stay few on many kinds of system."""

import runpy

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg
from numpy.testing import assert_allclose, assert_array_equal
from simt.graphs import GraphBackend
from support import host, native, numbers, poisson

from sellgpu import SELLMatrix, _backends, linalg
from sellgpu.linalg._preconditioners.field_split.fields import is_saddle_point

D = sp.diags_array


def staggered(across, up=None, friction=0.0):
    """Returns F and B of Stokes flow on a staggered grid with walls, and cells of size 1."""
    sides = across, up or across
    dx, dy = (D([1.0, -1.0], offsets=[0, -1], shape=(n, n - 1)) for n in sides)
    wx, wy = (d @ d.T + D(np.r_[2.0, np.zeros(d.shape[0] - 2), 2]) for d in (dx, dy))
    F = sp.block_diag([sp.kronsum(dx.T @ dx, wy), sp.kronsum(wx, dy.T @ dy)], "csr")
    B = sp.hstack([sp.kron(sp.eye_array(sides[1]), dx), sp.kron(dy, sp.eye_array(across))], "csr")
    B.eliminate_zeros()
    F.eliminate_zeros()
    return F + D(friction * np.ones(F.shape[0])), B


def saddle(F, B, C=None):
    return sp.block_array([[F, B.T], [B, C]], format="csr")


def stokes(*sides, **options):
    """Returns the matrix with its first pressure pinned, and flags for the pressures."""
    F, B = staggered(*sides, **options)
    a = saddle(F, B[1:])
    return a, np.arange(a.shape[0]) >= F.shape[0]


def solve(backend, a, b=None, method="gmres", rtol=1e-8, **options):
    """Returns the iterations and M. The default b is in the range of `a`."""
    b = a @ np.random.default_rng(0).random(a.shape[0]).astype(a.dtype) if b is None else b
    A, form = SELLMatrix(a, backend=backend), "diagonal" if method == "minres" else "triangular"
    M = linalg.field_split(A, form=form, **options)
    result = linalg.krylov(A, b, method=method, M=M, rtol=rtol, restart=50, maxiter=150)
    assert result.outcome == "converged"
    assert np.linalg.norm(b - a @ result.x) <= 2 * rtol * np.linalg.norm(b)
    return result.iterations, M


def treatments(M):
    return [line.split(maxsplit=2)[2] for line in str(M).splitlines()[2:-1]]


@pytest.mark.parametrize("form", ["triangular", "diagonal"])
def test_with_exact_inverses_it_is_the_formula(backend, rng, form):
    F, B = poisson(3).toarray() + 0j, numbers(rng, (4, 9), complex)
    G, zero = B.conj().T, np.zeros((4, 9))
    F += (form == "triangular") * np.triu(numbers(rng, (9, 9), complex)) / 9
    S, order = -B @ np.linalg.solve(F, G), rng.permutation(13)
    blocks = [[F, G], [zero, S]] if form == "triangular" else [[F, zero.T], [zero, -S]]
    wanted = np.linalg.inv(np.block(blocks))[order][:, order]
    a = np.block([[F, G], [B, np.zeros((4, 4))]])[order][:, order]
    own = (order[order < 9], order[order >= 9] - 9)
    inverses = [np.linalg.inv(m)[i][:, i] for m, i in zip((F, -S), own, strict=True)]
    A = SELLMatrix(sp.csr_array(a), backend=backend)
    M = linalg.field_split(A, form=form, inverses=[sp.csr_array(inverses[0]), inverses[1]])
    X, Y = numbers(rng, (13, 3), complex), numbers(rng, (13, 3), complex)
    for operator, matrix in ((M, wanted), (M.T, wanted.T), (M.H, wanted.conj().T)):
        assert_allclose(operator @ X[:, 0], matrix @ X[:, 0], atol=1e-11)
        assert_allclose(operator @ np.asfortranarray(X), matrix @ X, atol=1e-11)
    expected = 2 * wanted @ X - Y
    assert_allclose(M.multadd(X, Y, alpha=2, beta=-1, out=Y), expected, atol=1e-11)


def test_every_back_end_sets_up_the_same(backend, rng):
    a, x = with_slivers(rng, 8, 1), numbers(rng, 175)
    M, on_cpu = (linalg.field_split(SELLMatrix(a, backend=name)) for name in (backend, "cpu"))
    assert treatments(M) == treatments(on_cpu)
    assert "exact solves on slivers" in str(M)
    assert_allclose(M @ x, on_cpu @ x, atol=1e-9)


def test_a_solver_replays_it_in_a_graph(monkeypatch):
    monkeypatch.setitem(_backends.FACTORIES, "graphs", GraphBackend)
    monkeypatch.setattr(GraphBackend, "made", 0)
    solve("graphs", stokes(3)[0], method="bicgstab", rtol=1e-4)
    assert GraphBackend.made


def test_transposes_blocks_and_bits(real_backend, rng):
    F, B = staggered(16)
    a = saddle(F + 0.2 * (sp.triu(F) - sp.tril(F)), B[1:])
    M, again = (linalg.field_split(SELLMatrix(a, backend=real_backend, threads=n)) for n in (1, 2))
    X, y = numbers(rng, (a.shape[0], 3)), numbers(rng, a.shape[0])
    assert_array_equal(M @ y, again @ y)
    assert_allclose((M @ X)[:, 1], M @ X[:, 1], atol=1e-10)
    assert_allclose(y @ (M @ X), (M.T @ y) @ X)
    assert_allclose(host(M @ native(real_backend, 1j * y)), 1j * (M @ y), atol=1e-10)
    assert scipy.sparse.linalg.gmres(a, y, M=M, restart=80, maxiter=2)[1] == 0


@pytest.mark.parametrize("sign", [1, -1])
def test_the_diagonal_form_is_positive_definite(real_backend, sign):
    a = sp.block_diag([sign * stokes(12)[0], [[1.0]]], "csr")  # with one row of the identity
    m = linalg.field_split(SELLMatrix(a, backend=real_backend), form="diagonal") @ np.eye(408)
    assert_allclose(m, m.T, atol=1e-5 * abs(m).max())
    assert np.linalg.eigvalsh(m).min() > 0
    assert solve(real_backend, a, method="minres")[0] < 50


@pytest.mark.parametrize("change", ["order", "negative", "skew", "units", "tiny", "complex"])
def test_orders_signs_and_units_do_not_matter(real_backend, rng, change):
    a, is_pressure = stokes(24)
    order, units = rng.permutation(len(is_pressure)), D(np.where(is_pressure, 1e-7, 1e4))
    changed = {
        "order": a[order][:, order],
        "negative": -a,
        "skew": D(1.0 - 2 * is_pressure) @ a,
        "units": units @ a @ units,
        "tiny": 1e-100 * a,
        "complex": (1 + 2j) * a,
    }[change]
    b = numbers(rng, len(order)) * (units.diagonal() if change == "units" else 1)
    assert solve(real_backend, changed, b)[0] < 35


def test_single_precision(real_backend):
    iterations, M = solve(real_backend, stokes(24)[0].astype(np.float32), rtol=1e-4)
    assert (M.dtype, iterations < 20) == (np.float32, True)


@pytest.mark.parametrize("friction", [0, 0.01, 0.3, 100])
def test_from_stokes_to_darcy(real_backend, friction):
    iterations, M = solve(real_backend, stokes(40, friction=friction)[0])
    assert iterations < 30
    assert treatments(M)[0] == ("diagonal" if friction == 100 else "multigrid")


@pytest.mark.parametrize("method", ["gmres", "minres"])
def test_a_mass_matrix_gets_a_polynomial(real_backend, rng, method):
    F, B = staggered(24)
    iterations, M = solve(real_backend, saddle(abs(F) + D(np.full(1104, 0.8)), B), method=method)
    assert treatments(M) == ["polynomial", "multigrid"]
    assert iterations < (35 if method == "gmres" else 65)
    X = numbers(rng, (M.shape[0], 2))
    assert_allclose(X[:, 0] @ (M @ X), (M.T @ X[:, 0]) @ X, rtol=1e-5)


def with_slivers(rng, side, count):
    """Ties the velocities at the corners of some cells together, as a nearly flat element does."""
    F, B = staggered(side)
    places = rng.choice((side - 4) // 4, (2, count)) * 4 + 2
    corners = np.unique(places[0] * (side - 1) + places[1])[:, None] + [0, 1, side - 1, side]
    rows = np.repeat(np.arange(len(corners)), 4)
    values = np.outer(rng.uniform(5, 30, len(corners)), [1, -1, -1, 1]).ravel()
    ties = sp.csr_array((values, (rows, corners.ravel())), (len(corners), F.shape[0]))
    return saddle(F + ties.T @ ties, B[1:])


@pytest.mark.parametrize(("method", "most"), [("gmres", 32), ("minres", 55)])
def test_slivers_cost_no_iterations(real_backend, rng, method, most):
    iterations, M = solve(real_backend, with_slivers(rng, 40, 30), method=method)
    assert (treatments(M)[0], iterations < most) == ("multigrid with exact solves on slivers", True)


def test_a_long_channel_and_a_porous_half(real_backend, rng):
    assert solve(real_backend, stokes(400, 5)[0])[0] < 35
    half = np.tile(np.arange(32 * 31) < 500, 2)
    assert solve(real_backend, stokes(32, friction=1e4 * half)[0])[0] < 42


@pytest.mark.parametrize("friction", [0, 100])
@pytest.mark.parametrize("method", ["gmres", "minres"])
def test_a_free_pressure_or_one_with_a_given_mean(real_backend, friction, method):
    F, B = staggered(24, friction=friction)
    a, most = saddle(F, B), 32 if method == "gmres" else 55
    assert solve(real_backend, a, method=method)[0] < most
    a = saddle(a, sp.csr_array([np.r_[np.zeros(F.shape[0]), np.ones(B.shape[0])]]))
    iterations, M = solve(real_backend, a, method=method)
    assert (len(treatments(M)), iterations < most) == (3, True)


def test_given_fields(real_backend):
    F, B = staggered(24)
    fields = np.repeat([0, 1, 2], [552, 552, 576])
    stabilised = saddle(F, B, -0.1 * B @ B.T)
    assert solve(real_backend, stabilised, fields=native(real_backend, fields == 2))[0] < 30
    assert solve(real_backend, stabilised, fields=list(fields))[0] < 30
    K, one = poisson(24), sp.eye_array(576)
    reacting = sp.block_array([[K, -one, None], [one, 0.1 * K, one], [None, -one, 5 * K]])
    definite = sp.block_array([[K, K / 2, None], [K / 2, K, K / 2], [None, K / 2, K]])
    assert solve(real_backend, reacting, fields=np.arange(1728) // 576)[0] < 60
    assert solve(real_backend, definite, fields=np.arange(1728) // 576, method="minres")[0] < 30


def test_a_quadratic_programme(real_backend, rng):
    B = sp.random_array((200, 600), density=0.01, rng=rng) + sp.eye_array(200, 600)
    assert solve(real_backend, saddle(D(10 ** rng.uniform(-1, 1, 600)), B))[0] < 50


def test_given_operators(real_backend):
    (F, B), mass = staggered(24), 1e6 * sp.eye_array(575)
    a, lu = saddle(F, B[1:]), scipy.sparse.linalg.splu(F.tocsc())
    foreign = scipy.sparse.linalg.LinearOperator(F.shape, lu.solve, dtype=float)
    assert solve(real_backend, a, inverses=[foreign, lambda r: r])[0] < 40
    ours = linalg.multigrid(SELLMatrix(F, backend=real_backend))
    for options in (
        {"schur": mass},
        {"inverses": [foreign, None]},
        {"inverses": (ours, mass / 1e6)},
    ):
        iterations, M = solve(real_backend, a, **options)
        assert (iterations < 40, "given" in str(M)) == (True, True)
        assert solve(real_backend, a, method="minres", **options)[0] < 70


def test_auto_goes_straight_to_it(costly_factors, real_backend):
    A = SELLMatrix(a := stokes(24)[0], backend=real_backend)
    for method in ("auto", "minres"):
        (only,) = linalg.krylov(A, np.ones(a.shape[0]), method=method, M="auto").attempts
        assert (only.preconditioner, only.outcome) == ("field_split", "converged")


def test_refresh(real_backend, rng):
    (a, _), (new, _) = stokes(16), stokes(16, friction=100)
    A, x = SELLMatrix(a, backend=real_backend), numbers(rng, a.shape[0])
    M = linalg.field_split(A)
    before = M @ x, M.T @ x
    broken = new.copy()
    broken[5, 5] = 0
    A.set_values(broken)
    with pytest.raises(ValueError, match="unknown 5 has a zero"):
        M.refresh()
    A.set_values(new)
    assert_array_equal((M @ x, M.T @ x), before)
    M.refresh()
    fresh = linalg.field_split(A)
    assert_array_equal((M @ x, M.T @ x), (fresh @ x, fresh.T @ x))
    assert treatments(M) == ["diagonal", "multigrid"]


def test_is_saddle_point(backend):
    F, B = staggered(4)
    for a, wanted in [
        (saddle(F, B), True),
        (F, False),
        (sp.block_diag([F, [[0.0]]]), False),
        (sp.eye_array(20, k=1) + sp.eye_array(20, k=-19), False),
        (saddle(sp.eye_array(16), B.T), False),  # more constraints than unknowns
    ]:
        assert is_saddle_point(SELLMatrix(a, backend=backend)) == wanted


def test_errors_name_the_cause(real_backend):
    a, is_pressure = stokes(4)
    A, one = SELLMatrix(a, backend=real_backend), sp.eye_array(15)
    for error, match, options in [
        (ValueError, r"shape \(39,\)", {"fields": [0, 1]}),
        (TypeError, "integers, not float64", {"fields": 1.0 * is_pressure}),
        (ValueError, "unknown 24 is -1", {"fields": -1 * is_pressure}),
        (ValueError, "field 1 is empty", {"fields": 2 * is_pressure}),
        (ValueError, "at least two", {"fields": 0 * is_pressure}),
        (ValueError, "field 0 is singular.*unknown 24", {"fields": ~is_pressure}),
        (ValueError, "form must", {"form": "lower"}),
        (ValueError, "schur has shape .* 15 unknowns", {"schur": sp.eye_array(16)}),
        (TypeError, "last of `inverses`", {"schur": linalg.multigrid(one)}),
        (TypeError, "schur is complex", {"schur": 1j * one}),
        (ValueError, "gives zeros", {"schur": 0 * one}),
        (ValueError, "not finite", {"schur": np.nan * one}),
        (ValueError, "each of the 2 fields", {"inverses": [one]}),
        (TypeError, "a list or a tuple", {"inverses": one}),
        (ValueError, r"inverses\[0\] has shape", {"inverses": [one, None]}),
        (ValueError, "give one", {"schur": one, "inverses": [None, one]}),
    ]:
        with pytest.raises(error, match=match):
            linalg.field_split(A, **options)
    for match, matrix in [
        ("give the field of each unknown", poisson(4)),
        ("no saddle point", sp.csr_array([[0, 1.0], [1, 0]])),
        ("square", a[1:]),
        ("row 0 of A .* not finite", a + D(np.r_[np.inf, np.zeros(38)])),
    ]:
        with pytest.raises(ValueError, match=match):
            linalg.field_split(SELLMatrix(matrix, backend=real_backend))


@pytest.mark.parametrize(
    ("name", "most"), [("cavity", 32), ("cavity3d", 32), ("darcy", 42), ("oseen", 150)]
)
def test_finite_element_systems(real_backend, rng, name, most):
    systems = pytest.importorskip("systems", reason="scikit-fem is not installed")
    system = getattr(systems, name)(12_000 if name == "oseen" else 6000, rng)
    assert (
        solve(real_backend, system.a, system.b, "bicgstab" if name == "oseen" else "gmres")[0]
        < most
    )


@pytest.mark.parametrize("numbering", ["interleaved", "consecutive"])
@pytest.mark.parametrize("impose", ["condense", "enforce", "penalize"])
def test_a_viscous_stress_and_boundary_conditions(real_backend, numbering, impose):
    skfem = pytest.importorskip("skfem", reason="scikit-fem is not installed")
    from skfem.models.elasticity import linear_elasticity
    from skfem.models.general import divergence

    basis = skfem.Basis(skfem.MeshTri().refined(4), skfem.ElementVector(skfem.ElementTriP2()))
    order = np.argsort(np.arange(basis.N) % 2 * (numbering == "consecutive"), kind="stable")
    F = linear_elasticity(0, 1e-3).assemble(basis)[order][:, order]
    B = divergence.assemble(basis, basis.with_element(skfem.ElementTriP1()))[:, order]
    a = sp.csr_matrix(saddle(F, B))
    held = np.r_[np.isin(order, basis.get_dofs().all()).nonzero()[0], basis.N + 7]
    b = np.r_[basis.doflocs[1, order], np.zeros(B.shape[0])]
    iterations, M = solve(real_backend, *getattr(skfem, impose)(a, b, D=held)[:2])
    assert treatments(M)[0] == f"multigrid on 2 {numbering} components"
    assert iterations < 42


def test_the_lid_driven_cavity(real_backend, monkeypatch, tmp_path):
    example = pytest.importorskip("lid_driven_cavity", reason="it needs scikit-fem and matplotlib")
    monkeypatch.setenv("SELLGPU_BACKEND", real_backend)
    monkeypatch.chdir(tmp_path)
    found = runpy.run_path(example.__file__, run_name="__main__")
    assert (found["result"].outcome, found["result"].iterations < 25) == ("converged", True)
    # Half way across, the flow turns back at the centre of the eddy.
    lines, (sideways, _) = found["lines"], found["field"]
    assert sideways[:, 64].min() == pytest.approx(-0.2077, abs=1e-3)
    assert lines[sideways[:, 64] < 0].max() == pytest.approx(0.765, abs=0.01)
    assert (tmp_path / "cavity.png").stat().st_size > 10_000


def driven_cavity(viscosity, inflow=0.0):
    """Returns a and b, with every twelfth velocity fixed by a row of the identity.

    The pressure is free up to a constant, so there is a solution only with no `inflow`.
    """
    F, B = staggered(12)
    is_fixed = np.r_[np.arange(F.shape[0]) % 12 == 5, np.zeros(B.shape[0], bool)]
    a = D(1.0 * ~is_fixed) @ saddle(viscosity * F, B) + D(1.0 * is_fixed)
    b = is_fixed * np.cos(np.arange(len(is_fixed)))
    b[-1] = inflow
    return a.tocsr(), b, F.shape[0]


@pytest.mark.parametrize("viscosity", [1e9, 1e18])
def test_boundary_values_that_are_tiny_beside_the_other_rows(real_backend, viscosity):
    a, b, velocities = driven_cavity(1.0)
    wanted = scipy.sparse.linalg.spsolve(a[:-1, :-1], b[:-1])[:velocities]
    A = SELLMatrix(driven_cavity(viscosity)[0], backend=real_backend)
    for M in ("field_split", "splu"):
        result = linalg.krylov(A, b, method="auto", M=M, rtol=1e-8, maxiter=100)
        assert result.outcome in ("converged", "rounding limit")
        assert_allclose(result.x[:velocities], wanted, atol=1e-8)
        leaking = driven_cavity(viscosity, inflow=1e-4)[1]
        result = linalg.krylov(A, leaking, method="auto", M=M, rtol=1e-8, maxiter=100)
        assert result.outcome not in ("converged", "rounding limit")
    assert_allclose(linalg.spsolve(A, b)[:velocities], wanted, atol=1e-8)

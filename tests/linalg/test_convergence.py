"""Success means that x is right, whatever the units and penalties, and the precision."""

import itertools

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from general_systems import convection, darcy, error, penalised, tridiagonal
from numpy.linalg import norm
from numpy.testing import assert_allclose
from support import host, native, numbers, poisson
from test_hard_systems import neumann
from test_linalg import SQUARE, counted

from sellgpu import SELLMatrix, linalg

SOLVED = ("converged", "rounding limit")


def solutions(A, b, names, **options):
    """Yields a label, x and whether it was called a success, for SciPy's calls and for krylov."""
    for name in names:
        if name != "auto":
            limit = {"maxiter": 100} if name == "gmres" else {}  # which counts cycles
            x, info = getattr(linalg, name)(A, b, **options | limit)
            yield name, host(x), info == 0
        choice = {"method": name} | ({"M": "auto"} if name == "auto" else {})
        result = linalg.krylov(A, b, **choice | options)
        yield f"krylov with {name}", host(result.x), result.outcome in SOLVED


@pytest.mark.parametrize("kind", ["sparse", "lazy", "dense", "operator", "with jacobi", "with ilu"])
def test_a_penalised_boundary(real_backend, kind):
    a, b = penalised(3)
    A, wanted = SELLMatrix(a, backend=real_backend), sla.spsolve(a, b)
    options = {"M": getattr(linalg, kind[5:])(A)} if kind.startswith("with") else {}
    A = {
        "lazy": A / 2 + A / 2,
        "dense": a.toarray(),
        "operator": sla.LinearOperator(a.shape, a.dot, dtype=float),
    }.get(kind, A)
    names = [*SQUARE, "auto"]
    for label, x, is_success in solutions(A, native(real_backend, b), names, rtol=1e-8, **options):
        assert is_success, label
        assert error(x, wanted) < 1e-5, label


def test_a_penalised_boundary_on_the_device_code(backend):
    a, b = penalised(1)
    result = linalg.krylov(SELLMatrix(a, backend=backend), b, method="cg", rtol=1e-8)
    assert error(result.x, sla.spsolve(a, b)) < 1e-6


def test_many_columns_with_a_penalty(real_backend, rng):
    a, b = penalised(3)
    B = np.c_[b, numbers(rng, len(b)), 0 * b, -1e30 * b]
    result = linalg.krylov(SELLMatrix(a, backend=real_backend), B, method="cg", rtol=1e-8)
    assert (result.outcome == "converged").all()
    wanted = sla.spsolve(a, B)
    assert (norm(result.x - wanted, axis=0) <= 1e-5 * norm(wanted, axis=0)).all()


@pytest.mark.parametrize(("penalty", "dtype"), [(1e30, "d"), (1e20, "d"), (1e20, "f")])
def test_a_start_that_already_has_the_penalised_values(real_backend, rng, penalty, dtype):
    """Its residual is the rounding error of those rows, so an unscaled run ends at once."""
    held = penalty * (np.arange(144) < 12)
    a, values = sp.csr_array(poisson(12) + sp.diags_array(held)).astype(dtype), rng.random(144)
    before, b = ((rng.random(144) + held * values).astype(dtype) for _ in range(2))
    x0, wanted = (sla.spsolve(a.astype(float), side.astype(float)) for side in (before, b))
    x0[:12] *= 1 + np.finfo(dtype).eps
    A = SELLMatrix(a, backend=real_backend)
    for label, x, is_success in solutions(A, b, SQUARE, x0=x0.astype(dtype), M="jacobi", rtol=1e-7):
        assert is_success, label
        assert error(x, wanted) < 1e-4, label


def test_an_attribute_named_A_is_not_taken_for_the_matrix():
    a, b = penalised(3)
    A = sla.LinearOperator(a.shape, a.dot, dtype=float)
    A.A = 1e30 * sp.eye_array(len(b))
    assert error(linalg.cg(A, b, rtol=1e-8)[0], sla.spsolve(a, b)) < 1e-5


def test_a_function_with_a_weak_preconditioner(real_backend):
    a, b = penalised(3)
    A = sla.LinearOperator(a.shape, a.dot, dtype=float)
    M = SELLMatrix(sp.eye_array(len(b)) / 4, backend=real_backend)
    for name in SQUARE:
        x, info = getattr(linalg, name)(A, b, M=M, rtol=1e-8)
        assert info == 0
        assert error(x, sla.spsolve(a, b)) < 1e-5


@pytest.mark.parametrize(("penalty", "rtol"), [(1e10, 1e-5), (1e8, 1e-8)])
def test_penalties_that_tie_unknowns_together(real_backend, rng, penalty, rtol):
    pairs = rng.permutation(144)[:10]
    ties = sp.csr_array((np.tile([1.0, -1], 5), (np.arange(10) // 2, pairs)), (5, 144))
    a = sp.csr_array(poisson(12) + penalty * ties.T @ ties)
    b = np.full(144, 0.01) + penalty * ties.T @ np.full(5, 0.1)
    A = SELLMatrix(a, backend=real_backend)
    for label, x, is_success in solutions(A, b, SQUARE, M=linalg.jacobi(A), rtol=rtol):
        assert is_success or label.endswith(("bicgstab", "gmres")), label
        assert not is_success or error(x, sla.spsolve(a, b)) < 1000 * rtol, label


@pytest.mark.parametrize("viscosity", [1e-5, 1e-9])
def test_a_stabilised_saddle_point_with_penalties(real_backend, rng, viscosity):
    a, n, _ = two_fields("saddle")
    is_velocity, x = np.arange(a.shape[0]) < n, numbers(rng, a.shape[0])
    units = np.where(is_velocity, viscosity**0.5, viscosity**-0.5)
    diagonal = np.where(is_velocity, 1e30 * (np.arange(len(x)) % 9 == 0), -1e-14)
    a = sp.csr_array(sp.diags_array(units) @ a @ sp.diags_array(units) + sp.diags_array(diagonal))
    A = SELLMatrix(a, backend=real_backend)
    for label, found, is_success in solutions(A, a @ (x / units), ["minres", "gmres"], rtol=1e-8):
        assert is_success, label
        assert error(units * found, x) < 1e-4, label


def test_a_run_that_diverges_keeps_its_best_iterate(real_backend):
    a = sp.csr_array(sp.kronsum(neumann(24), neumann(24)), dtype="float32")
    b = np.resize(np.arange(24.0) ** 2, 24**2)
    b = (b - b.mean()).astype("float32")
    result = linalg.krylov(
        SELLMatrix(a, backend=real_backend), b, method="cg", M="jacobi", rtol=1e-9
    )
    assert norm(b - a @ result.x) < 1e-3 * norm(b)


def test_least_squares_with_heavy_rows_is_right_or_fails(real_backend, rng):
    a, b = penalised(2)
    result = linalg.krylov(SELLMatrix(a, backend=real_backend), b, method="lsmr", rtol=1e-8)
    assert result.outcome not in SOLVED or error(result.x, sla.spsolve(a, b)) < 1e-4
    light, b = numbers(rng, (60, 20)), numbers(rng, 61)
    for weight in (1e3, 1e5, 1e9, 1e20):
        weights = np.r_[weight, np.ones(60)]
        a = np.r_[np.ones((1, 20)), light]
        conditions = np.block([[light.T @ light, a[:1].T], [a[:1], -(weight**-2)]])
        wanted = np.linalg.solve(conditions, np.r_[light.T @ b[1:], b[0]])[:-1]
        A = SELLMatrix(sp.csr_array(weights[:, None] * a), backend=real_backend)
        result = linalg.krylov(A, weights * b, method="auto", rtol=1e-8)
        assert result.outcome in SOLVED or weight > 1e5
        assert result.outcome not in SOLVED or error(result.x, wanted) < 1e-3


def test_a_penalty_that_new_values_or_a_shift_bring(real_backend, rng):
    a, x = poisson(10), 1 + numbers(rng, 100) / 4
    held = sp.csr_array(a + sp.diags_array(1e12 * (np.arange(100) < 10)))
    A = SELLMatrix(a, backend=real_backend)
    for operator in (A, 2 * A - A):
        for values in (a, held):
            A.set_values(values)
            assert error(linalg.cg(operator, values @ x, rtol=1e-8)[0], x) < 1e-6
    shifted = SELLMatrix(held + 1e6 * sp.eye_array(100), backend=real_backend)
    assert error(linalg.minres(shifted, held @ x, shift=1e6, rtol=1e-8)[0], x) < 1e-6


def test_a_penalty_that_a_graph_brings(gpu_backend, rng):
    import cupy

    a, x = poisson(10), 1 + numbers(rng, 100) / 4
    held = sp.csr_array(a + sp.diags_array(1e12 * (np.arange(100) < 10)))
    A, values = SELLMatrix(a, backend=gpu_backend), cupy.asarray(a.data)
    with cupy.cuda.Stream() as stream:
        A.set_values(values, order="csr")
        stream.begin_capture()
        A.set_values(values, order="csr")
        graph = stream.end_capture()
        linalg.cg(A, a @ x)
        values.set(held.data)
        graph.launch()
        assert error(linalg.cg(A, held @ x, rtol=1e-8)[0], x) < 1e-6


@pytest.mark.parametrize("mobility", [1e-10, 1e10])
def test_darcy_flow_in_any_units(real_backend, mobility):
    a, b, fluxes = darcy(3, mobility)
    units = np.where(np.arange(len(b)) < fluxes, mobility, 1)
    wanted = units * sla.spsolve(*darcy(3, 1)[:2])
    A = SELLMatrix(a, backend=real_backend)
    for label, x, is_success in solutions(A, b, ["minres", "auto"], rtol=1e-8):
        assert is_success, label
        assert error(x[:fluxes], wanted[:fluxes]) < 1e-2, label
        assert error(x[fluxes:], wanted[fluxes:]) < 1e-5, label
    x, info = linalg.minres(sla.aslinearoperator(a), b, rtol=1e-8)
    assert (info, error(x[:fluxes], wanted[:fluxes]) < 1e-2) == (0, True)


def two_fields(kind, side=7):
    """A well-scaled matrix, the size of its first field, and the methods that suit it."""
    k, eye = poisson(side), sp.eye_array(side**2)
    if kind == "definite":
        return sp.block_array([[k, eye / 50], [eye / 50, k + eye]]), side**2, SQUARE
    if kind == "general":
        a = sp.block_array([[convection(side, 1), eye / 20], [-eye / 30, k]])
        return a, side**2, ["bicgstab", "gmres"]
    step = sp.diags_array([-1.0, 1], offsets=[0, 1], shape=(side, side + 1))
    links = sp.hstack([sp.kron(sp.eye_array(side), step), sp.kron(step, sp.eye_array(side))])
    a = sp.block_array([[tridiagonal(n := links.shape[1], -0.5, 2, -0.5), links.T], [links, None]])
    return a, n, ["minres", "gmres"]


@pytest.mark.parametrize(
    ("dtype", "decades", "rtol"), [("float64", 20, 1e-9), ("complex64", 6, 1e-5)]
)
@pytest.mark.parametrize("scaled", ["rows", "rows and columns"])
@pytest.mark.parametrize("kind", ["definite", "general", "saddle"])
def test_success_means_that_each_field_is_right(
    real_backend, rng, kind, scaled, dtype, decades, rtol
):
    for has_penalties, of_single_rows in itertools.product((False, True), repeat=2):
        a, n, names = two_fields(kind)
        size = a.shape[0]
        b = numbers(rng, size, dtype).astype(np.result_type(dtype, float))
        if has_penalties:
            penalties = np.zeros(size)
            penalties[rng.choice(n, 8)] = 10 ** rng.uniform(6, decades + 6)
            a, b = a + sp.diags_array(penalties), b * (1 + penalties)
        sizes = abs(a).max(axis=1).toarray()
        wanted = np.linalg.solve(a.toarray() / sizes[:, None], b / sizes)
        rows = np.ones(size)
        changed = rng.choice(size, 3) if of_single_rows else slice(n, None)
        rows[changed] = 10 ** rng.uniform(-decades, decades, 3 if of_single_rows else 1)
        columns = rows if scaled == "rows and columns" else np.ones(size)
        A = SELLMatrix(
            sp.diags_array(rows) @ a @ sp.diags_array(columns), dtype=dtype, backend=real_backend
        )
        names = [m for m in names if columns is rows or m in ("bicgstab", "gmres")]
        for label, x, is_success in solutions(
            A, (rows * b).astype(dtype), [*names, "auto"], rtol=rtol
        ):
            case = label, has_penalties, of_single_rows
            # With no preconditioner, the two methods for general matrices may stall.
            assert is_success or label.endswith(("bicgstab", "gmres")), case
            for field in (slice(n), slice(n, None)) if is_success else ():
                assert error((columns * x)[field], wanted[field]) < 2000 * rtol, case


def test_a_recurrence_alone_gives_no_success(real_backend):
    for name, a, b in [
        ("bicgstab", tridiagonal(100, -1, 1, 0), np.ones(100)),
        ("minres", tridiagonal(100, -1, 2, -1), np.full(100, 1e10)),
    ]:
        x, info = getattr(linalg, name)(SELLMatrix(a, backend=real_backend), b)
        assert (info == 0) == (norm(b - a @ x) <= 1e-5 * norm(b))
        assert name == "bicgstab" or info == 0


@pytest.mark.parametrize("name", ["cg", "bicgstab", "gmres"])
def test_scipys_iterates_are_kept_where_they_are_right(real_backend, rng, name):
    scales = sp.diags_array(10 ** rng.uniform(0, 2, 144))
    a = sp.csr_array(scales @ poisson(12) @ scales)
    b, M = a @ numbers(rng, 144), sp.diags_array(1 / a.diagonal())
    wanted, _, wanted_count = counted(sla, name, a, b, M=M, rtol=1e-8)
    x, info, count = counted(linalg, name, SELLMatrix(a, backend=real_backend), b, M=M, rtol=1e-8)
    assert info == 0
    assert abs(count - wanted_count) <= 2
    assert_allclose(x, wanted, atol=1e-4)


@pytest.mark.parametrize("name", SQUARE)
def test_callbacks_and_limits_span_the_corrections(real_backend, name):
    a, b = penalised(3)
    A, seen = SELLMatrix(a, backend=real_backend), []
    options = {"callback_type": "x"} if name == "gmres" else {}
    x, info = getattr(linalg, name)(A, b, rtol=1e-8, callback=seen.append, **options)
    assert info == 0
    assert_allclose(seen[-1], x, rtol=1e-12)
    limit, seen = len(seen) // 2, []
    _, info = getattr(linalg, name)(A, b, rtol=1e-8, callback=seen.append, maxiter=limit, **options)
    assert info == len(seen) == limit


@pytest.mark.parametrize("M", [None, "multigrid", "splu"])
@pytest.mark.parametrize("name", SQUARE)
def test_the_rounding_limit(real_backend, name, M):
    a, b = poisson(48), np.ones(48**2, "float32")
    A, wanted = (
        SELLMatrix(a, dtype="float32", backend=real_backend),
        sla.spsolve(a, b.astype(float)),
    )
    result = linalg.krylov(A, b, method=name, M=M)
    assert result.outcome == "rounding limit"
    assert error(result.x, wanted) < 5e-6
    assert linalg.krylov(A, b, result.x, method=name, M=M).outcome == "rounding limit"
    if M is None:
        x, info = getattr(linalg, name)(A, b)
        assert info == 0
        assert error(x, wanted) < 5e-6


def test_each_column_has_its_own_outcome(real_backend, rng):
    A = SELLMatrix(poisson(48), dtype="float32", backend=real_backend)
    B = np.c_[np.ones(48**2), numbers(rng, 48**2), np.full(48**2, np.nan)].astype("float32")
    result = linalg.krylov(A, B, method="cg")
    assert result.outcome.tolist() == ["rounding limit", "converged", "not finite"]


@pytest.mark.parametrize("M", [None, "multigrid"])
def test_a_singular_system_with_a_solution_reaches_the_rounding_limit(real_backend, M):
    A = SELLMatrix(sp.kronsum(neumann(48), neumann(48)), dtype="float32", backend=real_backend)
    b = np.resize(np.cos(np.pi * (np.arange(48) + 0.5) / 48), 48**2).astype("float32")
    result = linalg.krylov(A, b, method="cg", M=M)
    assert result.outcome == "rounding limit"
    assert error(result.x - result.x.mean(), b / (2 - 2 * np.cos(np.pi / 48))) < 1e-5


@pytest.mark.parametrize(
    ("dtype", "outside"), [("float64", 1e-10), ("float64", 1e-3), ("float32", 1e-3)]
)
def test_a_system_with_no_solution_never_does(real_backend, rng, dtype, outside):
    links = sp.csr_array(rng.random((6, 6)))
    for a in (
        neumann(3),
        neumann(20),
        sp.csgraph.laplacian(links + links.T),
        sp.csgraph.laplacian(links),
    ):
        A, b = SELLMatrix(a, dtype=dtype, backend=real_backend), numbers(rng, a.shape[0])
        b = (b - b.mean() + outside).astype(dtype)
        names = SQUARE if not (a - a.T).count_nonzero() else ["bicgstab", "gmres"]
        for name, M in [*itertools.product(names, (None, "ilu", "splu")), ("auto", "auto")]:
            assert linalg.krylov(A, b, method=name, M=M, rtol=0).outcome not in SOLVED, (name, M)
        for name in names:
            assert getattr(linalg, name)(A, b, rtol=outside / 100)[1] != 0, name


def test_minres_keeps_a_least_squares_solution(real_backend, rng):
    a, b = sp.csr_array(sp.kronsum(neumann(8), neumann(8))), 0.1 + numbers(rng, 64)
    x, info = linalg.minres(SELLMatrix(a, backend=real_backend), b)
    assert info > 0
    assert error(x - x.mean(), np.linalg.lstsq(a.toarray(), b, rcond=1e-10)[0]) < 1e-2


@pytest.mark.parametrize("penalty", [1e4, 1e5, 1e6])
def test_moderate_ties_with_a_prescribed_gap(real_backend, penalty):
    ties = sp.eye_array(12, 400, k=0) - 0.7 * sp.eye_array(12, 400, k=200)
    a = sp.csr_array(poisson(20) + penalty * ties.T @ ties)
    b = penalty * ties.T @ np.ones(12)
    x, info = linalg.cg(SELLMatrix(a, backend=real_backend), b, M="jacobi")
    wanted = np.linalg.solve(a.toarray(), b)
    assert (info, abs(x - wanted).max() < 0.01 * abs(wanted).max()) == (0, True)


@pytest.mark.parametrize("coefficient", [30, 100])
def test_a_moderate_penalty_at_the_default_tolerance(real_backend, coefficient):
    walls = poisson(48) @ np.ones(48**2)
    a = sp.csr_array(poisson(48) + sp.diags_array(coefficient * walls))
    b, A = coefficient * walls + 1e-3, SELLMatrix(a, backend=real_backend)
    for label, x, is_success in solutions(A, b, SQUARE):
        assert (is_success, error(x, sla.spsolve(a, b)) < 3e-3) == (True, True), label

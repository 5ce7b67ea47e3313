"""`Solver`: what it keeps between solves, how it follows new values, and its use as an operator."""

import gc
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
import systems
from general_systems import convection, relative_residual
from numpy.testing import assert_allclose, assert_array_equal
from simt.graphs import GraphBackend
from support import numbers, poisson

from sellgpu import SELLMatrix, _backends, linalg
from sellgpu._backends.mirror import Mapped, Mirror
from sellgpu.linalg import _earlier_solutions, _loop
from sellgpu.linalg._by_name import PreconditionerCache
from sellgpu.linalg._preconditioners.preconditioner import Preconditioner

METHODS = ["cg", "minres", "bicgstab", "gmres", "fgmres"]


@pytest.fixture
def renewals(monkeypatch):
    """The set-ups and refreshes of named preconditioners, in their order."""
    seen, build, refresh = [], PreconditionerCache._build, Preconditioner.refresh
    monkeypatch.setattr(
        PreconditionerCache, "_build", lambda *given: seen.append("set-up") or build(*given)
    )
    monkeypatch.setattr(Preconditioner, "refresh", lambda M: seen.append("refresh") or refresh(M))
    return seen


@pytest.mark.parametrize("M", [None, "jacobi", "multigrid"])
@pytest.mark.parametrize("method", METHODS)
def test_a_solve_from_zero_has_the_bits_of_krylov(real_backend, rng, method, M):
    A = SELLMatrix(poisson(14), backend=real_backend)
    solver = linalg.Solver(A, method=method, M=M)
    for b in (numbers(rng, 196), 1e200 * numbers(rng, 196), np.zeros(196), numbers(rng, (196, 3))):
        for _ in range(2):
            assert_array_equal(solver @ b, linalg.krylov(A, b, method=method, M=M).x)


@pytest.mark.parametrize("M", [None, "jacobi", "chebyshev"])
@pytest.mark.parametrize("method", METHODS)
def test_the_graphs_serve_every_solve(rng, monkeypatch, method, M):
    monkeypatch.setitem(_backends.FACTORIES, "graphs", GraphBackend)
    a = poisson(3)
    solver = linalg.Solver(SELLMatrix(a, backend="graphs"), method=method, M=M, restart=4)
    monkeypatch.setattr(GraphBackend, "made", 0)
    for b in numbers(rng, (3, 9)):
        assert relative_residual(a, solver(b), b) <= 1e-5
    assert GraphBackend.made == 1


def test_a_kept_solve_binds_nothing_and_seldom_waits(rng, monkeypatch):
    monkeypatch.setitem(_backends.FACTORIES, "graphs", GraphBackend)
    solver = linalg.Solver(
        SELLMatrix(poisson(4), backend="graphs"), method="cg", M="chebyshev", rtol=1e-9
    )
    b, waits = numbers(rng, 16), []
    x = [solver(b, 0 * b) for _ in range(2)][-1]
    monkeypatch.setattr(_loop, "LONGEST_WAIT", 1e9)  # since the shim is slow
    monkeypatch.setattr(Mirror, "download", lambda *_, **__: waits.append(1))
    monkeypatch.setattr(Mapped, "wait", lambda sums: waits.append(1) or sums.host)
    for name in ("to_host", "bind_sweep", "record"):
        monkeypatch.setattr(GraphBackend, name, None)
    assert (solver.solve(b, x).iterations, len(waits)) == (0, 1)
    assert (solver.solve(b, 0 * b).iterations > 2, len(waits)) == (True, 1 + 3)


def test_later_input_is_checked_too(real_backend, rng):
    solver = linalg.Solver(SELLMatrix(poisson(4), backend=real_backend), M=None, rtol=1e-9)
    x = solver(b := numbers(rng, 16))
    for given, error in [
        ((b[1:],), ValueError),
        ((b, x[1:]), ValueError),
        ((b, 1j * x), TypeError),
    ]:
        with pytest.raises(error):
            solver(*given)
    assert_allclose(
        [solver(1j * b) / 1j, solver(np.repeat(b, 2)[::2]), solver(list(b))], [x] * 3, 1e-6
    )


def test_results_and_inputs_stay_the_users(real_backend, rng):
    solver = linalg.Solver(SELLMatrix(poisson(8), backend=real_backend), M=None)
    B = numbers(rng, (15, 64))
    given, found, copies = B.copy(), [], []
    for b in (*B, B[-1]):
        found.append(x := solver(b))
        copies.append(x.copy())
        solver(b, x0=x)[:] = np.nan
    assert_array_equal(found, copies)
    assert_array_equal(B, given)


@pytest.mark.parametrize("penalty", [0.0, 1e12])
def test_time_steps_start_from_earlier_solutions(real_backend, rng, penalty):
    a, source, *_, mass = systems.heat_step(1500, rng)
    a = a + sp.diags_array(penalty * (np.arange(len(source)) % 97 == 0))
    solver = linalg.Solver(SELLMatrix(a, backend=real_backend), M="multigrid", rtol=1e-8)
    x, steps = 0 * source, []
    for _ in range(60):
        result = solver.solve(b := mass @ x + source)
        x = result.x
        steps.append(result.iterations)
    assert sum(steps) <= 0.5 * 60 * solver.solve(b, 0 * b).iterations
    assert_allclose(x, sla.spsolve(a.tocsc(), b), atol=1e-6 * abs(x).max())


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_a_combination_of_earlier_right_sides_needs_no_iteration(
    real_backend, rng, monkeypatch, dtype
):
    monkeypatch.setattr(_earlier_solutions, "MISSES", 30)
    a = convection(8, 1).astype(dtype)
    A, B = SELLMatrix(a, backend=real_backend), numbers(rng, (25, 64), dtype)
    solver = linalg.Solver(A, method="gmres", M=None, atol=1e-3, rtol=0)
    for b in B:
        solver(b)
    b = numbers(rng, 4, dtype) @ B[-4:] / 20
    assert solver.solve(b).iterations == 0
    A.set_values(2 * a.data)
    result = solver.solve(b)
    assert result.iterations == 0
    assert np.linalg.norm(b - 2 * a @ result.x) <= 1.01e-3


def test_unrelated_right_sides_pause_the_search_for_a_start(rng, monkeypatch):
    monkeypatch.setattr(_earlier_solutions, "MISSES", 4)
    monkeypatch.setattr(_earlier_solutions, "REST", 3)
    solver, B = linalg.Solver(poisson(8), method="cg", M=None, rtol=1e-3), numbers(rng, (4, 64))
    needs_iterations = [solver.solve(b).iterations > 0 for b in (*B, *[B[0]] * 5)]
    assert needs_iterations == [True] * 7 + [False] * 2


def weighted(side, weights):
    """A Laplacian with a coefficient on each edge, and always the same pattern."""
    step, eye = (
        sp.eye_array(side + 1, side) - sp.eye_array(side + 1, side, k=-1),
        sp.eye_array(side),
    )
    gradient = sp.vstack([sp.kron(step, eye, "csr"), sp.kron(eye, step, "csr")])
    return sp.csr_array(gradient.T @ sp.diags_array(weights) @ gradient).sorted_indices()


def test_a_preconditioner_is_kept_then_refreshed_then_set_up_anew(real_backend, rng, renewals):
    side, edges = 40, 2 * 40 * 41
    A = SELLMatrix(weighted(side, np.ones(edges)), backend=real_backend)
    solver = linalg.Solver(A, method="cg", M="multigrid", rtol=1e-8)

    def solve(weights):
        A.set_values((a := weighted(side, weights)).data)
        result = solver.solve(b := numbers(rng, side * side))
        assert relative_residual(a, result.x, b) <= 1e-8
        return result.iterations

    usual = solve(np.ones(edges))
    assert max(solve(rng.uniform(1, 1.1, edges)) for _ in range(5)) <= usual + 1
    assert renewals == ["set-up"]
    smooth = np.tile(np.geomspace(1, 100, edges // 2), 2)
    assert solve(smooth) <= 2 * usual + 15
    assert solve(smooth) <= usual + 2
    assert renewals == ["set-up", "refresh"]
    anisotropic = np.repeat([1, 1e-4], edges // 2)
    assert min(solve(anisotropic) for _ in range(3)) <= usual + 5
    assert renewals == ["set-up", "refresh", "refresh", "set-up"]


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("M", ["auto", "jacobi", "ilu", "splu"])
def test_any_new_values_give_their_own_solution(real_backend, rng, M, lazy):
    a = poisson(7)
    A = SELLMatrix(a, backend=real_backend)
    solver, b = linalg.Solver(1.0 * A if lazy else A, M=M, rtol=1e-10), numbers(rng, 49)
    for factors in (1, -1e150, 1e-150, rng.uniform(0.5, 1, a.nnz), 1):
        new = sp.csr_array((a.data * factors, a.indices, a.indptr))
        A.set_values(new.data)
        assert_allclose(solver(b), np.linalg.solve(new.toarray(), b), rtol=1e-5)


def test_a_failure_raises_with_its_result_and_spoils_nothing(real_backend, rng):
    a = sp.diags_array([1.0, 2, 0])
    solver = linalg.Solver(SELLMatrix(a, backend=real_backend))
    for b, outcome in [([1, 1, 1], "stagnated|breakdown"), ([1, np.nan, 0], "not finite")]:
        with pytest.raises(np.linalg.LinAlgError, match=outcome) as caught:
            solver(b)
        assert caught.value.result.outcome in outcome
        assert_allclose(a @ solver([1, 4, 0]), [1, 4, 0], atol=1e-4)
    with pytest.raises(np.linalg.LinAlgError, match="of column 1"):
        solver @ np.array([[1, 1], [1, 1], [0, 1]])


def test_an_interrupted_solve_spoils_nothing(rng):
    calls, a = [], poisson(6)

    def callback(x):
        calls.append(x)
        if len(calls) == 20:
            raise KeyboardInterrupt

    solver = linalg.Solver(a, method="cg", M=None, callback=callback)
    with pytest.raises(KeyboardInterrupt):
        list(map(solver, numbers(rng, (3, 36))))
    assert relative_residual(a, solver(b := numbers(rng, 36)), b) <= 1e-5


@pytest.mark.parametrize("M", ["auto", "ilu", None])
def test_transposes_share_the_preconditioner(real_backend, rng, renewals, M):
    a = convection(6, 1) + 1j * sp.diags_array(rng.random(36))
    solver = linalg.Solver(SELLMatrix(a, backend=real_backend), M=M, rtol=1e-10)
    b, dense = numbers(rng, 36, "complex128"), a.toarray()
    for inverse, matrix in [
        (solver.H, dense.conj().T),
        (solver, dense),
        (solver.T, dense.T),
        (solver.T.H, dense.conj()),
    ]:
        assert_allclose([inverse(b), inverse @ b], [np.linalg.solve(matrix, b)] * 2, rtol=1e-7)
    assert len(renewals) == (M is not None)


def test_real_factors_serve_any_right_side(real_backend, rng, renewals):
    solver = linalg.Solver(SELLMatrix(a := poisson(5), backend=real_backend), M="direct")
    for dtype in ("float64", "complex128", "float32", "complex128"):
        assert relative_residual(a, solver(b := numbers(rng, 25, dtype)), b) <= 1e-14
    assert renewals == ["set-up"]


def test_it_is_an_inner_solve(real_backend, rng):
    a, b = convection(12, 1), numbers(rng, 144)
    A = SELLMatrix(a, backend=real_backend)
    rough = linalg.Solver(A, method="bicgstab", M=None, rtol=0.05)
    for M in (rough, 0.5 * rough + 0.5 * rough, lambda r: rough @ r):
        result = linalg.krylov(A, b, method="fgmres", M=M, rtol=1e-10)
        assert (result.outcome, result.iterations <= 8) == ("converged", True)


def test_it_is_the_inverse_for_eigsh(real_backend):
    A = SELLMatrix(a := poisson(9), backend=real_backend)
    values = linalg.eigsh(A, 2, sigma=0, OPinv=linalg.Solver(A, M="jacobi"))[0]
    assert_allclose(values, np.linalg.eigvalsh(a.toarray())[:2])


def test_other_kinds_of_matrix(rng):
    a, b = convection(5, 1), numbers(rng, 25)
    dense = a.toarray()
    for A in (a.tocoo(), dense, sla.aslinearoperator(a)):
        solver = linalg.Solver(A, rtol=1e-10)
        assert_allclose(solver(b), np.linalg.solve(dense, b), rtol=1e-7)
        assert_allclose(solver.T @ b, np.linalg.solve(dense.T, b), rtol=1e-7)
        assert_allclose(solver(1j * b[:, None]), np.linalg.solve(dense, 1j * b[:, None]), rtol=1e-7)
    tall = linalg.Solver(a[:, :9], rtol=1e-12)
    assert_allclose([tall(b), tall @ b], [np.linalg.lstsq(dense[:, :9], b)[0]] * 2, rtol=1e-7)


def test_bad_options_are_refused_at_once():
    for options, error, words in [
        ({"tol": 1e-8}, TypeError, "no option 'tol'"),
        ({"M": "amg"}, ValueError, "M must be"),
        ({"rtol": -1}, ValueError, "rtol must be"),
    ]:
        with pytest.raises(error, match=words):
            linalg.Solver(poisson(2), **options)


def test_threads_may_share_one(real_backend, rng):
    a, B = poisson(10), numbers(rng, (12, 100))
    solver = linalg.Solver(SELLMatrix(a, backend=real_backend), M="jacobi")
    with ThreadPoolExecutor(3) as pool:
        X = np.array(list(pool.map(solver, B)))
    assert (relative_residual(a, X.T, B.T) <= 1e-5).all()


@pytest.mark.parametrize("method", ["cg", "gmres"])
def test_memory_does_not_grow_and_needs_no_collection(rng, method):
    a = poisson(4) + sp.diags_array([1e12] + [0] * 15)
    A = SELLMatrix(a, backend="cpu")
    solver, B = linalg.Solver(A, method=method, M="jacobi"), numbers(rng, (40, 16))
    B[::4] *= 1e200

    def used_after_solves():
        for b in B:
            solver(b)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    used_after_solves()
    tracemalloc.start()
    try:
        first, second = used_after_solves(), used_after_solves()
        assert second - first < 40 * 100
        gc.disable()
        kept = weakref.ref(solver._context._prepared[False, False])
        solver = None
        assert kept() is None
    finally:
        gc.enable()
        tracemalloc.stop()

"""`krylov` with many right-hand sides, a `restart` and a `callback`."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from general_systems import convection, relative_residual
from numpy.testing import assert_allclose, assert_array_equal
from support import host, native, numbers, poisson
from test_hard_systems import neumann

from sellgpu import SELLMatrix, linalg
from sellgpu._backends import Backend, Scratch, open_named
from sellgpu._backends.cpu import CpuBackend
from sellgpu._sell import launch_plan
from sellgpu._steps.policies import BlockReduce
from sellgpu._steps.sweep import Sweeper
from sellgpu.linalg._cg import STATE
from sellgpu.linalg._solve import Solve
from sellgpu.linalg._state import Status, layout

METHODS = ["cg", "minres", "bicgstab", "gmres", "lsmr"]
FLOAT = np.dtype(np.float64)


@pytest.mark.parametrize("columns", [3, 8, 13])
def test_a_sweep_keeps_columns_apart(backend, rng, columns):
    """The step takes alpha v from r and records the norm, unless that column has stopped."""
    opened, v = open_named(backend, None, None), rng.integers(1, 9, (1501, columns)) * 1.0
    states = np.zeros(columns, layout(STATE, FLOAT))
    states["alpha"], states["limit"] = np.arange(columns) + 1, 9
    states["status"][1] = Status.CONVERGED
    wanted = -v * states["alpha"] * (states["status"] == Status.RUNNING)
    with opened.activate():
        scratch, stored = Scratch(opened), opened.asarray(states.view(np.uint8))
        r, policy = opened.xp.zeros(v.shape), BlockReduce(grid=3)
        sweeper = Sweeper(opened, scratch, FLOAT, v.size, policy, columns=columns)
        step = sweeper.bind("CgResidual", opened.address(stored), state_stride=states.itemsize)
        step(opened.address(r), scratch.keep(opened.asarray(v)), opened.address(r))
        states, r = opened.to_host(stored).view(states.dtype), opened.to_host(r)
    assert_array_equal(r, wanted)
    assert_array_equal(states["residual"], np.sqrt((wanted**2).sum(axis=0)))


@pytest.mark.parametrize("method", METHODS)
def test_the_iterates_are_those_of_single_solves(backend, rng, method):
    a, B = poisson(4) + sp.diags_array(rng.random(16)), numbers(rng, (16, 3), "complex128")
    options = {"method": method, "maxiter": 5, "M": None if method == "lsmr" else "jacobi"}
    result = linalg.krylov(SELLMatrix(a, backend=backend), native(backend, B), **options)
    for j, b in enumerate(B.T):
        alone = linalg.krylov(SELLMatrix(a, backend="cpu"), b, **options)
        assert_allclose(host(result.x)[:, j], alone.x, atol=1e-12)
        assert_allclose(result.history[j], alone.history, rtol=1e-9)


@pytest.mark.parametrize(("dtype", "huge"), [("float32", 1e18), ("float64", 1e250)])
@pytest.mark.parametrize("method", [*METHODS, "auto"])
def test_no_column_disturbs_another(real_backend, rng, method, dtype, huge):
    a = sp.csr_array(poisson(7) + sp.eye_array(49), dtype=dtype)
    A, b = SELLMatrix(a, backend=real_backend), numbers(rng, 49, dtype)
    mode = np.outer(*[np.sin(np.arange(1, 8) * np.pi / 8)] * 2).ravel()
    B = np.array([b, 0 * b, huge * b, np.nan * b, b / huge, mode], dtype).T
    result, alone = (linalg.krylov(A, given, method=method, rtol=1e-4) for given in (B, b))
    assert result.outcome.tolist() == [*["converged"] * 3, "not finite", *["converged"] * 2]
    assert result.iterations.tolist() == [alone.iterations * n for n in (1, 0, 1, 0, 1)] + [1]
    assert result.x.dtype == alone.x.dtype
    for j, factor in enumerate([1, 0, huge, 0, 1 / huge]):
        assert_allclose(result.x[:, j], factor * alone.x, rtol=0, atol=factor * 1e-5)
    assert_allclose(result.residual[[0, 2, 4]] / [1, huge, 1 / huge], alone.residual, rtol=0.05)


@pytest.mark.parametrize("method", ["minres", "gmres", "bicgstab"])
def test_each_column_keeps_its_best_iterate(real_backend, rng, method):
    a, B = sp.kronsum(neumann(7), neumann(7)), numbers(rng, (49, 4))
    B[:, ::2] -= B[:, ::2].mean(axis=0)
    result = linalg.krylov(SELLMatrix(a, backend=real_backend), B, method=method, rtol=1e-8)
    assert ((result.outcome == "converged") == [True, False, True, False]).all()
    assert_allclose(result.residual, np.linalg.norm(B - a @ result.x, axis=0), rtol=1e-2)
    assert (relative_residual(a, result.x, B) < 0.5).all()


@pytest.mark.parametrize("method", METHODS)
def test_steps_after_a_stop_change_nothing(rng, monkeypatch, method):
    """A graph replays whole cycles and several iterations, with no look at the states."""
    A, B = SELLMatrix(poisson(6), backend="cpu"), numbers(rng, (36, 3))
    B[:, 1] = 1
    wanted = linalg.krylov(A, B, method=method, restart=7)
    monkeypatch.setattr(CpuBackend, "record", lambda backend, work: work)
    monkeypatch.setattr(Solve, "peek", lambda solve: None)
    found = linalg.krylov(A, B, method=method, restart=7)
    assert len(set(wanted.iterations)) > 1
    assert_array_equal(found.x, wanted.x)
    assert_array_equal(np.concatenate(found.history), np.concatenate(wanted.history))


def test_a_graph_gets_no_memory_that_goes_back_to_the_pool(tiled_backend, rng, monkeypatch):
    """Rows of three vectors are first copied into scratch, if they are read sparsely."""
    monkeypatch.setattr(launch_plan, "interleaving_pays", lambda profile: True)
    A, B, taken = SELLMatrix(a := poisson(2), backend=tiled_backend), numbers(rng, (4, 3)), []
    temporary = Backend.temporary
    monkeypatch.setattr(Backend, "temporary", lambda *given: taken.append(1) or temporary(*given))
    result = linalg.krylov(A, B, method="bicgstab")
    assert (relative_residual(a, result.x, B) <= 1e-5).all()
    assert not taken
    A @ B
    assert taken


def test_more_columns_than_a_sweep_takes(real_backend, rng):
    a, X = convection(6, 1), numbers(rng, (36, 35))
    x0, seen = np.where(np.arange(35) % 2, X, 0), []
    A, B = SELLMatrix(a, backend=real_backend), np.asfortranarray(a @ X)
    options = {"method": "bicgstab", "M": linalg.ilu(A), "rtol": 1e-10, "callback": seen.append}
    result = linalg.krylov(A, B, x0, **options)
    assert_allclose(result.x, X, atol=1e-8)
    assert ((result.iterations == 0) == np.arange(35) % 2).all()
    assert_array_equal(seen[0][:, 12:], x0[:, 12:])
    assert_array_equal(seen[-1], result.x)


def test_a_users_operator_gets_blocks_if_it_takes_them(rng):
    a, B, shapes = poisson(5), numbers(rng, (25, 5)), []
    A = sla.LinearOperator(
        a.shape, None, matmat=lambda X: shapes.append(X.shape) or a @ X, dtype=FLOAT
    )
    M = sla.LinearOperator(a.shape, lambda x: x / a.diagonal())  # which is wrong for a column
    result = linalg.krylov(A, B, method="cg", M=M)
    assert (relative_residual(a, result.x, B) <= 1e-5).all()
    assert set(shapes) == {(25, 5)}
    assert len(shapes) <= result.iterations.max() + 5  # with one that estimates the rows' norms


def test_shapes(rng):
    a, b = poisson(3), numbers(rng, (9, 1))
    one, none = linalg.krylov(a, b), linalg.krylov(a, b[:, :0], method="auto", M="auto")
    assert (one.x.shape, one.outcome, type(one.iterations)) == ((9,), "converged", int)
    assert (none.x.shape, none.outcome.shape, none.history) == ((9, 0), (0,), ())
    assert linalg.krylov(a[:, :4], np.c_[b, b], method="lsmr").x.shape == (4, 2)
    with pytest.raises(ValueError, match=r"x0 must have shape \(9, 2\)"):
        linalg.krylov(a, np.c_[b, b], b)
    with pytest.raises(ValueError, match=r"b must have shape \(9,\) or \(9, k\)"):
        linalg.krylov(a, np.c_[b, b].T)
    with pytest.raises(ValueError, match=r"b must have shape \(9,\) for"):
        linalg.cg(a, np.c_[b, b])


def test_restart_and_callback(real_backend, rng):
    A, b, seen = SELLMatrix(poisson(8), backend=real_backend), numbers(rng, 64), []
    result = linalg.krylov(A, b, restart=3, maxiter=12, callback=seen.append)
    assert_allclose(result.x, sla.gmres(poisson(8), b, restart=3, maxiter=4)[0])
    assert (len(seen), result.restart) == (4, 3)
    seen.clear()
    result = linalg.krylov(A, 1e200 * b, method="cg", callback=seen.append)
    assert len({x.tobytes() for x in seen}) == result.iterations
    assert_array_equal(seen[-1], result.x)
    with pytest.raises(ValueError, match="restart must be"):
        linalg.krylov(A, b, restart=0)

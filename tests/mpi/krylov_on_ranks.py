"""Distributed solves against serial ones. Every rank runs all of this."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg
from insulated_systems import insulated
from numpy.testing import assert_allclose
from on_ranks import LAST, RANK, SIZE, part, several, spread
from on_ranks import backend as backend
from simt import SimtBackend
from support import (
    host,
    load_real,
    native,
    numbers,
    poisson,
)
from test_linalg import METHODS, SQUARE, counted, system

from sellgpu import SELLMatrix, _backends, linalg
from sellgpu.linalg._solve import Solve
from sellgpu.linalg._sweeps import Sweeps
from sellgpu.mpi._ranks import MpiRanks


def assert_like_serial(name, a, b, rows="uneven", precondition=None, x0=None, **options):
    A, S = spread(a, rows), SELLMatrix(a)
    theirs, ours = ({"M": precondition(m)} if precondition else {} for m in (S, A))
    wanted, wanted_info, wanted_count = counted(linalg, name, S, b, x0=x0, **theirs, **options)
    ours["x0"] = None if x0 is None else part(x0, A.columns)
    given = native(A.backend, part(b, A.rows))
    x, info, count = counted(linalg, name, A, given, **ours, **options)
    assert (type(x), info) == (type(given), wanted_info)
    assert abs(count - wanted_count) <= max(2, 0.05 * wanted_count)
    assert_allclose(host(x), part(wanted, A.columns), atol=1e-3)
    # With no callback, some sums travel later. That, and a new matrix, must change no bit.
    again = getattr(linalg, name)(spread(a, rows), given, **ours, **options)[0]
    assert host(again).tobytes() == host(x).tobytes()


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize(
    ("dtype", "rows"),
    [("float32", "uneven"), ("complex128", "first has none"), ("float64", "first has all")],
)
def test_solvers(rng, name, dtype, rows):
    a, b = system(rng, name, dtype, side=7)
    options = {"restart": 9} if name == "gmres" else {}
    assert_like_serial(name, a, b, rows, **options)
    assert_like_serial(name, a, b, rows, x0=numbers(rng, len(b), dtype), maxiter=2, **options)


@pytest.mark.parametrize("name", SQUARE)
@pytest.mark.parametrize("precondition", [linalg.jacobi, lambda A: linalg.chebyshev(A, 3)])
def test_preconditioned_solvers(rng, name, precondition):
    a, b = system(rng, "cg", side=7)
    assert_like_serial(name, a, b, "first has none", precondition)


@pytest.mark.parametrize("rows", ["uneven", "first has none"])
@pytest.mark.parametrize("kind", ["layer", "nested", "thick", "scaled rows"])
def test_a_region_that_is_nearly_insulated(rng, kind, rows):
    a, b = insulated(kind, 1e-9, rng, side=10)
    if kind != "layer":  # so that each rank has many parts of each region
        order = rng.permutation(len(b))
        a, b = a[order][:, order], b[order]
    A, solve = spread(a, rows), linalg.bicgstab if kind == "scaled rows" else linalg.cg
    x, info = solve(A, part(b, A.rows), M="jacobi")
    assert info == 0
    assert_allclose(x, part(np.linalg.solve(a.toarray(), b), A.rows), rtol=0.02)


@pytest.mark.parametrize("name", SQUARE)
def test_penalties_on_one_rank_do_not_decide(rng, name):
    x, penalties = 1 + numbers(rng, 49) / 4, 1e12 * (np.arange(49) < 3)
    a = sp.csr_array(poisson(7) + sp.diags_array(penalties))
    A, b = spread(a), a @ x
    found, info = getattr(linalg, name)(A, part(b, A.rows), rtol=1e-8)
    result = linalg.krylov(A, part(b, A.rows), method=name, rtol=0)
    assert (info, result.outcome in ("converged", "rounding limit")) == (0, True)
    assert_allclose(found, part(x, A.rows), rtol=1e-5)
    assert_allclose(result.x, part(x, A.rows), rtol=1e-12)


def test_the_rounding_limit():
    A = spread(poisson(48).astype("float32"))
    result = linalg.krylov(A, np.ones(len(A.rows), "float32"), method="cg")
    assert result.outcome == "rounding limit"


def test_chebyshev_is_the_serial_operator(rng):
    a, x = poisson(6), numbers(rng, 36)  # where Gershgorin's bound is the one taken
    A = spread(a)
    for D in (A, A.H):
        M = linalg.chebyshev(D, 3)
        for found in (M @ part(x, A.rows), M.H @ part(x, A.rows)):
            assert_allclose(found, part(linalg.chebyshev(a, 3) @ x, A.rows), atol=1e-12)


def test_any_local_or_distributed_preconditioner(rng):
    a, b = system(rng, "cg", side=6)
    A, inverse = spread(a), np.linalg.inv(a.toarray())
    block = np.linalg.inv(part(part(a.toarray(), A.rows).T, A.rows))
    for M, most in ((block, 15), (spread(sp.csr_array(inverse)), 1)):
        result = linalg.krylov(A, part(b, A.rows), method="cg", M=M)
        assert (result.outcome, result.iterations <= most) == ("converged", True)
        assert_allclose(result.x, part(inverse @ b, A.rows), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "matrix"),
    [("cg", "bcsstk16"), ("minres", "bcsstk16"), ("bicgstab", "cage11"), ("gmres", "cage11"),
     ("lsmr", "lp_maros_r7")],
)  # fmt: skip
def test_solvers_on_real_matrices(rng, name, matrix):
    a = load_real(matrix)
    precondition = linalg.jacobi if matrix == "bcsstk16" else None
    assert_like_serial(name, a, a @ numbers(rng, a.shape[1]), "even", precondition)


@pytest.mark.parametrize("method", METHODS)
def test_krylov(rng, capsys, method):
    a, b = system(rng, method, side=5)
    b[:12] = 0  # so a rank's own part of b is zero
    A, wanted = spread(a, "even"), linalg.krylov(a, b, method=method)
    result = linalg.krylov(A, part(b, A.rows), method=method, progress=True)
    assert (result.outcome, result.iterations) == ("converged", wanted.iterations)
    assert result.residual == pytest.approx(wanted.residual, rel=1e-3)
    assert_allclose(result.history, wanted.history, rtol=1e-3)
    assert (method in capsys.readouterr().err) == (RANK == 0)
    assert not linalg.krylov(A, 0 * result.x, result.x, method=method).x.any()
    b[-1] = np.nan
    assert linalg.krylov(A, part(b, A.rows), method=method).outcome == "not finite"
    assert getattr(linalg, method)(A, part(b, A.rows))[1] > 0


def test_a_callback_on_one_rank_sees_each_iterate(rng):
    a, b = system(rng, "minres", side=5)
    A, found, wanted = spread(a), [], []
    linalg.minres(a, b, callback=lambda x: wanted.append(part(x, A.rows).copy()))
    callback = (lambda x: found.append(x.copy())) if LAST else None
    linalg.minres(A, part(b, A.rows), callback=callback, check=True)
    assert_allclose(found, wanted if LAST else [], atol=1e-9)


@several
@pytest.mark.parametrize(
    ("name", "each"), [("cg", 2), ("minres", 2), ("bicgstab", 3), ("gmres", 1), ("lsmr", 2)]
)
def test_reductions_per_iteration(rng, monkeypatch, name, each):
    A, calls, add_up = spread(poisson(8)), [], MpiRanks.add_up
    monkeypatch.setattr(MpiRanks, "add_up", lambda *given: calls.append(add_up(*given)))
    b = part(numbers(rng, 64), A.rows)
    for options in [{}] if name == "lsmr" else [{}, {"M": linalg.jacobi(A)}]:
        counts = []
        for iterations in (3, 5):
            limit = (
                {"restart": iterations, "maxiter": 1}
                if name == "gmres"
                else {"maxiter": iterations}
            )
            calls.clear()
            getattr(linalg, name)(A, b, **limit, **options)
            counts.append(len(calls))
        assert counts[1] - counts[0] == 2 * each


@several
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_a_fused_dot_product_includes_the_halo(backend, rng, monkeypatch, dtype):
    if backend == "cpu" and SIZE != 3:
        pytest.skip("the shim runs once, on 3 ranks")
    monkeypatch.setitem(_backends.FACTORIES, "simt", SimtBackend)
    monkeypatch.setattr("sellgpu._sell.launch_plan.fused_dot_pays", lambda rows, _: RANK > 0)
    fused, from_parts = [], Sweeps.from_parts
    monkeypatch.setattr(Sweeps, "from_parts", lambda *given: fused.append(1) or from_parts(*given))
    upper = sp.diags_array([numbers(rng, 90 - k, dtype) for k in (1, 9)], offsets=[1, 9])
    a = sp.csr_array(upper + upper.conj().T + 9 * sp.eye_array(90), dtype=dtype)
    A, b = spread(a, backend="simt" if backend == "cpu" else backend), numbers(rng, 90, dtype)
    x, _ = linalg.cg(A, part(b, A.rows), maxiter=3)
    wanted, _ = scipy.sparse.linalg.cg(a, b, maxiter=3)
    assert len(fused) == (RANK > 0)  # Ranks need not agree on it.
    assert_allclose(x, part(wanted, A.rows), atol=200 * np.finfo(dtype).eps)


@several
def test_the_host_seldom_reads_the_states(rng, monkeypatch):
    polls, poll = [], Solve.poll
    monkeypatch.setattr(Solve, "poll", lambda self: polls.append(1) or poll(self))
    A = spread(sp.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(150, 150), format="csr"))
    b = part(numbers(rng, 150), A.rows)
    x, seldom = linalg.cg(A, b)[0], len(polls)
    polls.clear()
    monkeypatch.setattr("sellgpu.linalg._loop.MOST_CALLS", 1)
    assert linalg.cg(A, b)[0].tobytes() == x.tobytes()
    assert seldom < len(polls) / 2

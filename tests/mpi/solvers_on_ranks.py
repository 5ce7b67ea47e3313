"""Hard solves on several ranks. Every rank runs all of this; `test_solvers.py` starts them."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from general_systems import convection, tied_fields, tridiagonal
from numpy.testing import assert_allclose
from on_ranks import COMM, LAST, SIZE, backend, on_last, part, spread  # noqa: F401
from support import numbers, poisson
from test_hard_systems import neumann
from test_linalg import METHODS, SQUARE
from test_uncoupled import assert_each_is_right, fields

from sellgpu import linalg


class Mine(Exception):
    pass


def failing_at(call, error, work=lambda x: x):
    """A function that does `work`, except that on the last rank its `call`-th call raises."""
    calls = []

    def function(x):
        calls.append(x)
        if LAST and len(calls) == call:
            raise error("the user's own")
        return work(x)

    return function


@pytest.fixture
def system():
    """Afterwards, the ranks must still be in step."""
    A = spread(poisson(6), "even")
    b = np.ones(len(A.rows))
    yield A, b
    assert_allclose(A @ linalg.cg(A, b, rtol=1e-10)[0], b)


def test_mb_for_a_matrix_that_is_square_on_one_rank():
    a = sp.eye_array(2 * SIZE + 1, format="csr")[:, :-1]
    A = spread(a, "even", "even")
    for solve in (linalg.lsmr, lambda *given, x0: linalg.krylov(*given, x0, method="lsmr")):
        with pytest.raises(ValueError, match="x0='Mb' needs a square A"):
            solve(A, np.ones(len(A.rows)), x0="Mb")


@pytest.mark.parametrize(
    ("name", "option", "bad", "good"),
    [("cg", "atol", "legacy", 0), ("cg", "callback", 3, None), ("bicgstab", "maxiter", "9", 9),
     ("minres", "shift", 1j, 0), ("gmres", "callback_type", "y", "x"), ("gmres", "restart", 0, 1),
     ("lsmr", "damp", None, 0), ("lsmr", "x0", "b", None), ("krylov", "method", [], "cg")],
)  # fmt: skip
def test_a_bad_setting(system, name, option, bad, good):
    with pytest.raises((ValueError, TypeError), match=f"{option} must be"):
        getattr(linalg, name)(*system, **{option: on_last(bad, good)})


def test_ranks_that_name_different_operators(system):
    A, b = system
    other, M = spread(2 * poisson(6), "even"), linalg.chebyshev(A, 2)
    for name, call in [
        ("A", lambda: linalg.cg(on_last(other, A), b)),
        ("A", lambda: linalg.krylov(on_last(A.T, A), b)),
        ("A", lambda: linalg.chebyshev(on_last(other, A), 2)),
        ("M", lambda: linalg.gmres(A, b, M=on_last(other, A))),
        ("M", lambda: linalg.cg(A, b, M=on_last(M @ M, M))),
    ]:
        with pytest.raises(ValueError, match=f"{name} must be the same on every rank"):
            call()
    with pytest.raises(ValueError, match="multiply by different operators"):
        on_last(M @ M, M) @ b


def test_a_factor_that_no_float_holds(system):
    A, b = system
    with pytest.raises(ValueError, match="alpha is too large"):
        A.multadd(b, b, alpha=on_last(10**400, 1))


@pytest.mark.parametrize("error", [Mine, StopIteration, KeyboardInterrupt])
@pytest.mark.parametrize("others", ["have none", "do nothing", "multiply"])
def test_a_callback_that_raises(system, error, others):
    A, b = system
    kinds = [{"callback_type": kind, "restart": 2} for kind in ("x", "pr_norm")]
    for name, options in [*((name, {}) for name in SQUARE[:3]), *(("gmres", k) for k in kinds)]:
        callback = failing_at(2, error, lambda x: A @ b if others == "multiply" else None)
        callback = on_last(callback) if others == "have none" else callback
        with pytest.raises(on_last(error, RuntimeError), match="the user's own"):
            getattr(linalg, name)(A, b, callback=callback, **options)


@pytest.mark.parametrize("name", SQUARE)
@pytest.mark.parametrize("call", [1, 2, 4])
def test_a_preconditioner_that_raises(system, name, call):
    A, b = system
    for solve in (getattr(linalg, name), lambda *given, M: linalg.krylov(*given, method=name, M=M)):
        for work in (np.copy, A.matvec):
            M = sla.LinearOperator((len(b),) * 2, failing_at(call, Mine, work), dtype=float)
            with pytest.raises(on_last(Mine, RuntimeError), match="the user's own"):
                solve(A, b, "Mb", M=M)


def test_a_preconditioner_that_gives_the_wrong_type(system):
    A, b = system
    M = sla.LinearOperator((len(b),) * 2, lambda x: on_last(1j, 1) * x, dtype=float)
    with pytest.raises(TypeError, match="the product with M is complex"):
        linalg.cg(A, b, M=on_last(M, sp.eye_array(len(b))))


@pytest.mark.parametrize("method", METHODS)
def test_units_do_not_matter(rng, method):
    a, b = poisson(5), numbers(rng, 25)
    b[:13] = 0  # so a rank's own part says nothing of the units
    for of_A, of_b in ((1e-170, 1e-170), (1e250, 1), (1, 1e300)):
        A = spread(of_A * a, "first has none")
        given, wanted = of_b * part(b, A.rows), part(sla.spsolve(a, b), A.rows)
        result = linalg.krylov(A, given, method=method, rtol=1e-8)
        assert result.outcome == "converged"
        for x in (result.x, getattr(linalg, method)(A, given)[0]):
            assert_allclose(x * (of_A / of_b), wanted, atol=1e-3)


@pytest.mark.parametrize("method", SQUARE)
def test_all_ranks_go_back_to_the_same_iterate(rng, method):
    A, b = spread(sp.csr_array(neumann(12))), 0.3 + numbers(rng, 12)
    result = linalg.krylov(A, part(b, A.rows), method=method)
    r = np.concatenate(COMM.allgather(part(b, A.rows) - A @ result.x))
    assert result.residual == pytest.approx(np.linalg.norm(r), rel=0.05)
    assert result.residual <= np.linalg.norm(b) * (1 + 1e-12)


def test_all_ranks_begin_again_after_a_breakdown():
    a, b = sp.csr_array(2 * np.eye(10) - np.eye(10, k=-1)), np.eye(10)[0]
    A = spread(a)
    x, info = linalg.bicgstab(A, part(b, A.rows), rtol=1e-9)
    assert info == 0
    assert_allclose(A @ x, part(b, A.rows), atol=1e-8)


@pytest.mark.parametrize("make", [linalg.ilu, lambda A: linalg.block_jacobi(A, 99)])
def test_each_rank_factorises_its_own_block(rng, make):
    a = tridiagonal(24, -1.5, 3, -0.5)
    A, x = spread(a, "even"), numbers(rng, 24)
    rows = slice(A.rows.start, A.rows.stop)
    assert_allclose(a[rows, rows] @ (make(A) @ x[rows]), x[rows])
    with pytest.raises(ValueError, match="23"):
        make(spread(sp.diags_array(np.arange(24.0)[::-1], format="csr"), "even"))


@pytest.mark.parametrize("method", [*METHODS, "auto"])
def test_many_columns(rng, method):
    a = convection(20, 8) if method == "auto" else poisson(6)
    A, X = spread(a, "even"), numbers(rng, (a.shape[0], 3)) * [1, 0, 1e200]
    rows = slice(A.rows.start, A.rows.stop)
    result = linalg.krylov(A, (a @ X)[rows], method=method, M="auto", rtol=1e-10)
    assert (result.outcome == "converged").all()
    assert_allclose(result.x / [1, 1, 1e200], X[rows] / [1, 1, 1e200], atol=1e-6)
    assert len(set(COMM.allgather(result.attempts))) == 1
    with pytest.raises(ValueError, match="the columns of b must be the same on every rank"):
        linalg.krylov(A, X[rows, : on_last(2, 3)])


def test_spsolve_under_a_penalty_all_over_the_domain():
    a, b = tied_fields(12, 1e7)
    A = spread(a, "even")
    x = linalg.spsolve(A, part(b, A.rows))
    assert_allclose(x, part(sla.spsolve(a, b), A.rows), atol=1e-6)


@pytest.mark.parametrize("split", ["even", "first has none", "all on the first"])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_spsolve_gives_uncoupled_fields_their_digits(rng, split, is_shuffled):
    blocks = sp.eye_array(30) + 0.01 * neumann(30), poisson(9), convection(8, 1)
    a, field = fields(rng, *blocks)
    if not is_shuffled:
        a, field = sp.block_diag(blocks, format="csr"), np.sort(field)
    B = numbers(rng, (len(field), 2)) * np.array([[1, 1e-40], [1e-12, 1], [1e-25, 1e-9]])[field]
    A = spread(a, split)
    X = np.concatenate(COMM.allgather(linalg.spsolve(A, part(B, A.rows))))
    for b, x in zip(B.T, X.T, strict=True):
        assert_each_is_right(a, b, x, field)

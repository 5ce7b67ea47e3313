"""eigs, eigsh and expm_multiply on several ranks, which `test_spectra.py` starts."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from eigs_support import assert_eigenpairs, chain, drift, drift_eigenvalues, spectrum
from numpy.testing import assert_allclose
from on_ranks import COMM, LAST, backend, part, spread  # noqa: F401
from spectra_support import (
    assert_pairs,
    line,
    line_eigenvalues,
    path,
    penalised,
    poisson_eigenvalues,
)
from support import numbers, poisson

from sellgpu import linalg
from sellgpu.linalg._context import SolverContext


def whole(x):
    return np.concatenate(COMM.allgather(x))


@pytest.mark.parametrize("rows", ["uneven", "first has none"])
def test_eigsh(rows):
    w, v = linalg.eigsh(spread(poisson(6), rows), 4, which="SA")
    assert_pairs(poisson(6), w, whole(v), poisson_eigenvalues(6)[:4])
    assert len({w.tobytes() for w in COMM.allgather(w)}) == 1


@pytest.mark.parametrize("rows", ["uneven", "first has none"])
def test_eigs(rng, rows):
    p = chain(rng, 30)
    exact = spectrum(p, lambda w: -abs(w))[:3]
    w, v = linalg.eigs(spread(p, rows), 3)
    assert_eigenpairs(p, w, whole(v), exact)
    assert len({w.tobytes() for w in COMM.allgather(w)}) == 1
    units = 1e9 ** (np.arange(30) % 2)
    w, _ = linalg.eigs(spread(sp.csr_array(sp.diags_array(units) @ p / units), rows), 3)
    assert_allclose(abs(w), abs(exact))


def test_eigs_with_a_mass_matrix_and_a_shift():
    a, m = drift(8), 2 * sp.eye_array(8, format="csr")
    for sigma in (None, 0, 0.05 + 0.01j):
        w, v = linalg.eigs(spread(a), 1, spread(m), sigma)
        assert_eigenpairs(a, w, whole(v), drift_eigenvalues(8)[[-(sigma is None)]] / 2, m)


def test_a_mass_matrix_and_a_shift():
    a, m = poisson(3), sp.diags_array(np.linspace(1, 2, 9)).tocsr()
    exact = scipy.linalg.eigvalsh(a.toarray(), m.toarray())
    w, v = linalg.eigsh(spread(a), 2, spread(m))
    assert_pairs(a, w, whole(v), exact[-2:], m)
    w, v = linalg.eigsh(spread(a), 1, sigma=0.5)
    assert_pairs(a, w, whole(v), poisson_eigenvalues(3)[:1])


@pytest.mark.parametrize("rows", ["uneven", "first has none"])
def test_the_solves_with_a_shift_are_preconditioned(monkeypatch, rows):
    used, solve = set(), SolverContext.solve

    def noting_solve(*arguments):
        used.add((result := solve(*arguments)).preconditioner)
        return result

    monkeypatch.setattr(SolverContext, "solve", noting_solve)
    w, _ = linalg.eigsh(spread(line(140), rows), 2, sigma=-1e-4)
    assert_allclose(w, line_eigenvalues(140)[:2])
    assert used == {"multigrid"}


@pytest.mark.parametrize("rows", ["uneven", "first has none"])
def test_a_penalty(rows):
    a = penalised(line(12), 1e20)
    assert_allclose(linalg.eigsh(spread(a, rows), 2, sigma=0)[0], line_eigenvalues(10)[:2])
    with pytest.raises(sla.ArpackNoConvergence, match="far larger"):
        linalg.eigsh(spread(penalised(line(30), 1e20), rows), 2, which="SA", maxiter=5)
    with pytest.raises(ValueError, match="must be symmetric or Hermitian"):
        linalg.eigsh(spread(sp.triu(a, format="csr"), rows), 2, sigma=0)


def test_a_start_or_a_field_in_other_units_hides_nothing():
    A = spread(line(60))
    w, _ = linalg.eigsh(A, 1, which="LA", v0=np.ones(len(A.rows)))
    assert_allclose(w, line_eigenvalues(60)[-1:])
    a, m = (sp.block_diag([x, 1e-24 * x], "csr") for x in (line(6), sp.eye_array(6)))
    w, _ = linalg.eigsh(spread(a), 2, spread(m))
    assert_allclose(w, [line_eigenvalues(6)[-1]] * 2)


def test_a_singular_mass_matrix():
    a, m = line(40), sp.diags_array(np.arange(40.0) % 2).tocsr()
    w, v = linalg.eigsh(spread(a), 1, spread(m), sigma=-3)
    assert_pairs(a, w, whole(v), 1 / scipy.linalg.eigvalsh(m.toarray(), a.toarray())[-1:], m)


def test_a_shift_on_an_eigenvalue_or_far_below():
    w, v = linalg.eigsh(spread(path(8)), 2, sigma=0)
    assert_pairs(path(8), w, whole(v), [0, 2 - 2 * np.cos(np.pi / 8)])
    w, _ = linalg.eigsh(spread(1e9 * line(8)), 1, sigma=1, mode="buckling")
    assert_allclose(w, 1e9 * line_eigenvalues(8)[:1])


def test_an_inverse_of_another_matrix():
    A = spread(line(30))
    with pytest.raises(ValueError, match="OPinv is not the inverse"):
        linalg.eigsh(A, 1, sigma=0, OPinv=spread(sp.diags_array(np.arange(30.0)).tocsr()))


@pytest.mark.parametrize("rows", ["uneven", "first has none"])
@pytest.mark.parametrize("shape", [(25,), (25, 2)])
def test_expm_multiply(rng, rows, shape):
    A, B = spread(poisson(5), rows), numbers(rng, shape)
    found = linalg.expm_multiply(A, part(B, A.rows), 0, -3j, 3)
    assert_allclose(whole(found[2]), scipy.linalg.expm(-3j * poisson(5).toarray()) @ B, atol=1e-12)


@pytest.mark.parametrize("rows", ["uneven", "first has none"])
@pytest.mark.parametrize("t", [-30, -30j])
def test_a_chebyshev_series(rng, rows, t):
    A, B = spread(poisson(5), rows), numbers(rng, (25, 2))
    wanted = scipy.linalg.expm(t * poisson(5).toarray()) @ B
    for _ in range(2):  # the second time with the analysis of the first
        found = linalg.expm_multiply(A, part(B, A.rows), 0, t, 2)
        assert_allclose(whole(found[1]), wanted, atol=1e-12 * abs(wanted).max())


def test_the_others_refuse():
    A = spread(poisson(4))
    with pytest.raises(TypeError, match="DistributedMatrix, which svds does not take"):
        linalg.svds(A)
    with pytest.raises(TypeError, match="DistributedMatrix, which lobpcg does not take"):
        linalg.lobpcg(A, np.ones((len(A.rows), 1)))


def test_what_goes_wrong_on_one_rank_raises_on_all():
    A = spread(poisson(4), "even")
    ones = np.ones(len(A.rows))

    def solve(x):
        if LAST:
            raise ValueError("the user's own")
        return x

    failing = sla.LinearOperator((len(ones),) * 2, solve, dtype=float)
    for call, message in [
        (lambda: linalg.eigsh(A, 2 + LAST), "k must be the same on every rank"),
        (lambda: linalg.eigsh(A, v0=ones[LAST:]), "v0 must have shape"),
        (lambda: linalg.eigsh(A, v0=ones if LAST else None), "must be the same on every rank"),
        (lambda: linalg.eigsh(A, v0=ones * (np.nan if LAST else 1)), "v0 holds a NaN"),
        (lambda: linalg.eigsh(A, sigma=0, OPinv=failing), "the user's own"),
        (lambda: linalg.expm_multiply(A, ones * (1j if LAST else 1)), "the dtype must be the same"),
        (lambda: linalg.expm_multiply(A, ones, 0, 1 + LAST), "times must be the same"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert_allclose(linalg.eigsh(A, 1)[0], poisson_eigenvalues(4)[-1:])

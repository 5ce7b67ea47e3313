"""The record of a matrix's properties: all its users agree, and it follows new values."""

import numpy as np
import pytest
import scipy.sparse as sp
from support import box_grid, poisson, reorder_at_any_size, shuffled

from sellgpu import SELLMatrix, linalg
from sellgpu._operators import changes
from sellgpu._operators.products import linear_map_of
from sellgpu._sell.stored import Stored
from sellgpu.linalg._preconditioners.properties import properties_of


def verdicts(A):
    """Whether auto, ilu and multigrid each take A to be Hermitian."""
    method = linalg.krylov(A, np.ones(A.shape[0]), method="auto", rtol=1e-3).method
    return [
        method == "cg",
        "Cholesky" in str(linalg.ilu(A)),
        "chebyshev" in str(linalg.multigrid(A)),
    ]


@pytest.mark.parametrize(("roundings", "wanted"), [(30, True), (300, False)])
def test_one_stray_entry_gets_one_verdict(real_backend, roundings, wanted):
    a = sp.csr_array(poisson(20))
    a[7, 8] *= 1 + roundings * np.finfo(float).eps
    assert verdicts(SELLMatrix(a, backend=real_backend)) == [wanted] * 3


def test_it_follows_new_values(real_backend):
    a = sp.csr_array(poisson(20))
    A = SELLMatrix(a, backend=real_backend)
    assert verdicts(A) == verdicts(A.T) == [True] * 3
    a[7, 8] /= 2
    A.set_values(a)
    assert verdicts(A) == verdicts(A.T) == [False] * 3


@pytest.mark.parametrize("M", ["auto", "ilu"])
def test_auto_decodes_the_matrix_once(costly_factors, real_backend, monkeypatch, M):
    A, decoded, entries = SELLMatrix(poisson(6), backend=real_backend), [], Stored.entries
    monkeypatch.setattr(Stored, "entries", lambda self: decoded.append(self) or entries(self))
    linalg.krylov(A, np.ones(36), method="auto", M=M)
    assert decoded.count(A._stored) == 1
    linalg.krylov(A, np.ones(36), method="auto")
    assert decoded.count(A._stored) == 1


def test_rows_have_the_users_numbers_whoever_asks_first(real_backend, rng, monkeypatch):
    reorder_at_any_size(monkeypatch)
    a = sp.csr_array(shuffled(rng, box_grid(56, 2)), dtype=float)
    a.setdiag(np.where(np.isin(np.arange(56**2), [900, 2000, 3000]), 0, 10))
    A = SELLMatrix(a, backend=real_backend)
    assert A._stored.order
    with pytest.raises(ValueError, match=r"holds 0\.0 in row 900,"):
        linalg.multigrid(A)
    assert properties_of(A) == properties_of(SELLMatrix(a, backend=real_backend))


def test_symmetry_of_patterns_and_values_against_scipy(backend, rng):
    for _ in range(8):
        upper = sp.triu(sp.random_array((12, 12), density=0.3, rng=rng))
        a = sp.kron(upper + upper.T, np.ones((3, 3))).toarray()
        a[tuple(rng.integers(36, size=(2, rng.integers(3))))] = 7
        found = properties_of(SELLMatrix(sp.csr_array(a), backend=backend))
        assert found.is_hermitian == found.is_symmetric == (a == a.T).all()
        assert found.has_symmetric_pattern == ((a != 0) == (a.T != 0)).all()


def test_a_refresh_is_a_change_of_every_transpose():
    M = linalg.ilu(SELLMatrix(poisson(4), backend="cpu"))
    maps, before = [linear_map_of(M), linear_map_of(M.T)], changes.now()
    assert not any(changes.has_changed(each, before) for each in maps)
    M.T.refresh()
    assert all(changes.has_changed(each, before) for each in maps)

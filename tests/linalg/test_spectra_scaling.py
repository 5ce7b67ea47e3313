"""Seeded problems with rows in other units, or with penalties, against a direct method."""

from contextlib import nullcontext, suppress

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from numpy.testing import assert_allclose
from spectra_support import line, path

from sellgpu import SELLMatrix, linalg

N, K = 30, 3
DECADES = {"f8": 20, "f4": 4}  # by which a row and its column are each scaled
RTOL = {"f8": 1e-7, "f4": 2e-3}
FAILURES = sla.ArpackNoConvergence, np.linalg.LinAlgError

cases = pytest.mark.parametrize(("seed", "dtype"), [(0, "f8"), (1, "f8"), (2, "f8"), (3, "f4")])


def scaling(rng, kind, dtype):
    exponents, most = np.zeros(N), DECADES[dtype]
    if kind == "rows":
        exponents[rng.choice(N, 3)] = rng.uniform(-most, most, 3)
    elif kind == "field":
        exponents[rng.integers(5, N - 5) :] = rng.uniform(-most, most)
    return sp.diags_array(10**exponents)


def definite(rng):
    return sp.kronsum(line(5), line(6)) + sp.diags_array(rng.random(N))


def exact_eigenvalues(a, m):
    """One-sided Jacobi on a Cholesky factor is accurate in any scaling. `m` is diagonal."""
    factor = np.linalg.cholesky(a.toarray().astype(float)).T / np.sqrt(m.diagonal().astype(float))
    values, _, _, work, _, info = scipy.linalg.lapack.dgejsv(factor, 2, 3, 3, 0)
    assert info == 0
    return np.sort(values * work[0] / work[1]) ** 2


@cases
@pytest.mark.parametrize(
    ("kind", "scaled"),
    [*((kind, part) for kind in ("rows", "field") for part in ("A", "M", "AM")), ("penalty", "")],
)
def test_values_are_right_or_refused(real_backend, kind, scaled, seed, dtype):
    rng = np.random.default_rng([seed, len(kind)])
    a, m, S = definite(rng), sp.eye_array(N), scaling(rng, kind, dtype)
    if kind == "penalty":
        a += sp.diags_array((rng.random(N) < 0.2) * 10 ** rng.uniform(3, 20))
    a, m = (
        sp.csr_array(S @ x @ S if name in scaled else x).astype(dtype)
        for name, x in (("A", a), ("M", m))
    )
    exact, X = exact_eigenvalues(a, m), rng.standard_normal((N, K)).astype(dtype)
    A = SELLMatrix(a, backend=real_backend)
    M = SELLMatrix(m, backend=real_backend) if "M" in scaled else None

    def check(found, wanted):
        assert found.dtype == dtype
        assert_allclose(np.sort(found), wanted, RTOL[dtype])

    check(linalg.eigsh(A, K, M, sigma=0)[0], exact[:K])
    check(linalg.eigsh(A, K, M, sigma=0, v0=np.ones(N), tol=1e-8)[0], exact[:K])
    # The same scaling of both matrices leaves the eigenvalues as they were, and excuses nothing.
    may_fail = nullcontext() if scaled == "AM" else suppress(*FAILURES)
    for which, wanted in (("SA", exact[:K]), ("LA", exact[-K:])):
        with may_fail:
            check(linalg.eigsh(A, K, M, which=which, maxiter=30)[0], wanted)
    with may_fail:
        check(linalg.lobpcg(A, X, M, linalg.jacobi(A), largest=False)[0], exact[:K])
    for which, wanted in (("SM", exact[:K]), ("LM", exact[-K:])) if M is None else ():
        with may_fail:
            check(linalg.svds(A, K, which=which, maxiter=30)[1], wanted)


@cases
@pytest.mark.parametrize("kind", ["rows", "field"])
def test_a_singular_matrix_keeps_its_zero(real_backend, kind, seed, dtype):
    rng = np.random.default_rng(seed)
    a, S = sp.kronsum(path(5), path(6)), scaling(rng, kind, dtype)
    A, M = (SELLMatrix((S @ x).astype(dtype), backend=real_backend) for x in (a @ S, S))
    X, wanted = rng.standard_normal((N, K)).astype(dtype), np.linalg.eigvalsh(a.toarray())[:K]
    for found, _ in (
        linalg.eigsh(A, K, M, sigma=0),
        linalg.eigsh(A, K, M, which="SA"),
        linalg.lobpcg(A, X, M, largest=False),
    ):
        assert_allclose(found, wanted, rtol=RTOL[dtype], atol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["rows", "field"])
def test_the_exponential_in_each_rows_own_units(real_backend, kind, seed):
    rng = np.random.default_rng(seed)
    a, units, b = -definite(rng), scaling(rng, kind, "f8").diagonal(), rng.standard_normal(N)
    A = SELLMatrix(sp.diags_array(units) @ a @ sp.diags_array(1 / units), backend=real_backend)
    wanted = scipy.linalg.expm(a.toarray()) @ b
    assert_allclose(linalg.expm_multiply(A, units * b) / units, wanted, rtol=0, atol=1e-11)

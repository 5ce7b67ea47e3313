"""Inputs on which eigensolvers are known to return wrong values, or to fail without need."""

from contextlib import suppress
from unittest import mock

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from numpy.testing import assert_allclose
from spectra_support import (
    Counted,
    assert_pairs,
    line,
    line_eigenvalues,
    path,
    penalised,
    poisson_eigenvalues,
)
from support import numbers, poisson

from sellgpu import SELLMatrix, linalg
from sellgpu.linalg._preconditioners.direct import set_up

UNRESOLVED = "cannot be told from the rounding errors of far larger rows"


@pytest.fixture(autouse=True)
def default_backend(real_backend, monkeypatch, no_backend_override):
    monkeypatch.setenv("SELLGPU_BACKEND", real_backend)


def beam(elements):
    """The stiffness and mass matrices of a free Euler-Bernoulli beam of unit length."""
    h = 1 / elements
    units = np.outer(*[[1, h, 1, h]] * 2)
    stiffness = [[12, 6, -12, 6], [6, 4, -6, 2], [-12, -6, 12, -6], [6, 2, -6, 4]] * units / h**3
    mass = [[156, 22, 54, -13], [22, 4, 13, -3], [54, 13, 156, -22], [-13, -3, -22, 4]] * units
    k, m = np.zeros((2, 2 * elements + 2, 2 * elements + 2))
    for i in range(0, 2 * elements, 2):
        k[i : i + 4, i : i + 4] += stiffness
        m[i : i + 4, i : i + 4] += mass * h / 420
    return sp.csr_array(k), sp.csr_array(m)


@pytest.mark.parametrize("mode", ["normal", "cayley"])
@pytest.mark.parametrize("sigma", [-1e-3, -1, -30])
@pytest.mark.parametrize("null_space", ["unknowns", "differences"])
@pytest.mark.parametrize("k", [1, 3])
def test_a_singular_mass_matrix(k, null_space, sigma, mode):
    block = np.diag([1.0, 0]) if null_space == "unknowns" else np.outer(*[[0.3, 0.7]] * 2)
    a, m = line(200), sp.csr_array(sp.kron(sp.eye_array(100), block))
    exact = 1 / scipy.linalg.eigvalsh(m.toarray(), a.toarray())[:99:-1]
    which = "LM" if mode == "normal" else "SA"
    assert_pairs(a, *linalg.eigsh(a, k, m, sigma, which, mode=mode), exact[:k], m, errors=3e4)


def test_a_singular_mass_matrix_needs_a_shift():
    with pytest.raises(RuntimeError, match="M is exactly singular"):
        linalg.eigsh(line(20), 1, sp.diags_array(np.arange(20.0) % 2))


def test_values_far_below_a_penalty():
    wanted = line_eigenvalues(398)[:3]
    assert_allclose(linalg.eigsh(penalised(line(400), 1e6), 3, which="SA")[0], wanted)
    with suppress(sla.ArpackNoConvergence):  # Here rounding decides whether they can be resolved.
        assert_allclose(linalg.eigsh(penalised(line(400), 1e8), 3, which="SA")[0], wanted)
    a = penalised(line(400), 1e12)
    with pytest.raises(sla.ArpackNoConvergence, match=r"far larger.*Pass a sigma"):
        linalg.eigsh(a, 3, which="SA")
    with pytest.raises(sla.ArpackNoConvergence, match=r"far larger.*Scale those rows"):
        linalg.svds(a, 3, which="SM", maxiter=200)
    with pytest.raises(sla.ArpackNoConvergence, match=UNRESOLVED):
        linalg.svds(penalised(line(40), 1e16), 3, which="SM")
    assert_allclose(linalg.eigsh(a, 3, sigma=0)[0], wanted, rtol=1e-10)


def test_many_values_beside_a_huge_one():
    values = np.r_[np.linspace(0, 1, 199), 1e13]
    assert_allclose(linalg.eigsh(sp.diags_array(values), 34)[0], values[-34:], rtol=1e-6)


def test_small_problems_hide_nothing_behind_a_penalty(rng):
    a = poisson(4).toarray()
    a[5, 5] = a[10, 10] = 1e20
    refusal = pytest.raises(np.linalg.LinAlgError, match=UNRESOLVED)
    with pytest.warns(RuntimeWarning, match="k >= N"), refusal:
        linalg.eigsh(a, 16)
    with pytest.warns(UserWarning, match="The problem size"), refusal:
        linalg.lobpcg(a, numbers(rng, (16, 5)))


def test_single_precision_is_doubled_where_a_penalty_needs_it():
    a, wanted = penalised(line(40), 1e7).astype("f4"), line_eigenvalues(38)[:2]
    u, s, vh = linalg.svds(a, 2, which="SM")
    w, v = linalg.eigsh(a, 2, which="SA")
    assert {x.dtype for x in (u, s, vh, w, v)} == {a.dtype}
    assert_allclose([s, w], [wanted] * 2, rtol=1e-6)
    assert_allclose(abs(vh @ v), np.eye(2), atol=1e-3)
    w, _ = linalg.eigsh(penalised(line(40), 1e25).astype("f4"), 2, sigma=0)
    assert_allclose(w, wanted, rtol=1e-4)


def test_copies_below_a_penalty():
    a = sp.diags_array(np.r_[np.linspace(0, 2, 100), 3, 3, 3, 1e20])
    assert_allclose(linalg.eigsh(a, 4)[0], [3, 3, 3, 1e20])


@pytest.mark.parametrize("penalty", [1e8, 1e20])
def test_a_penalty_hides_no_asymmetry(rng, penalty):
    a = sp.triu(penalised(line(100), penalty))
    for call in (
        lambda: linalg.eigsh(a, 3, sigma=0),
        lambda: linalg.eigsh(sla.aslinearoperator(a), 3),
        lambda: linalg.eigsh(line(100), 3, a),
        lambda: linalg.lobpcg(a, numbers(rng, (100, 2))),
    ):
        with pytest.raises(ValueError, match="must be symmetric or Hermitian"):
            call()
    with pytest.warns(RuntimeWarning), pytest.raises(ValueError, match="must be symmetric"):
        linalg.eigsh(a.toarray(), 100)


@pytest.mark.parametrize(
    ("side", "dtype", "unit", "rtol"), [(100, "f4", 1, 1e-4), (30, "f8", 1e-6, 1e-10)]
)
@pytest.mark.parametrize("k", [1, 3])
def test_lobpcgs_default_tolerance_has_no_units(rng, side, dtype, unit, rtol, k):
    A, X = SELLMatrix(unit * poisson(side), dtype=dtype), numbers(rng, (side**2, k), dtype)
    w, _ = linalg.lobpcg(A, X, M=linalg.multigrid(A), largest=False)
    assert_allclose(w, unit * poisson_eigenvalues(side)[:k], rtol)


def test_lobpcg_converges_or_says_that_it_has_not(rng):
    X = numbers(rng, (100, 2))
    assert_allclose(linalg.lobpcg(line(100), X, largest=False)[0], line_eigenvalues(100)[:2])
    with pytest.warns(UserWarning, match="2 are too large for their eigenvalues"):
        linalg.lobpcg(line(100), X, largest=False, maxiter=20)
    with pytest.raises(np.linalg.LinAlgError, match="given up"):
        linalg.lobpcg(penalised(line(100), 1e20), X, largest=False)


@pytest.mark.parametrize("make", [linalg.jacobi, linalg.multigrid])
@pytest.mark.parametrize(
    ("penalty", "dtype"), [(1e20, "f8"), (1e30, "f8"), (1e8, "f4"), (1e30, "f4")]
)
def test_a_preconditioner_takes_lobpcg_past_a_penalty(rng, penalty, dtype, make):
    a = sp.csr_array(sp.kronsum(*[penalised(line(14), penalty)] * 2)).astype(dtype)
    X, B = numbers(rng, (196, 3), dtype), 0.5 * sp.eye_array(196, dtype=dtype)
    for maxiter in (None, 200):
        w, v = linalg.lobpcg(a, X, B, make(a), largest=False, maxiter=maxiter)
        assert w.dtype == v.dtype == dtype
        assert_allclose(w, 2 * poisson_eigenvalues(12)[:3], rtol=1e-4 if dtype == "f4" else 1e-10)


def test_a_penalty_that_ties_unknowns():
    ties = (
        sp.eye_array(225, format="csr")[[3, 7, 11]] - sp.eye_array(225, format="csr")[[50, 90, 130]]
    )
    free = scipy.linalg.null_space(ties.toarray())
    wanted = np.linalg.eigvalsh(free.T @ poisson(15) @ free)[:4]
    w, _ = linalg.eigsh(poisson(15) + 1e12 * ties.T @ ties, 4, sigma=0)
    assert_allclose(w, wanted, rtol=2e-4)
    with pytest.raises(
        sla.ArpackNoConvergence, match=UNRESOLVED
    ):  # Its entries have no digit left.
        linalg.eigsh(poisson(15) + 3e15 * ties.T @ ties, 4, sigma=0)


def test_fields_in_other_units_cost_an_operator_no_more_products():
    units, counts = np.where(np.arange(64) % 2, 1e-8, 1), []
    for S in (sp.eye_array(64), sp.diags_array(units)):
        A = Counted(S @ poisson(8) @ S)
        assert_allclose(linalg.eigsh(A, 1, S @ S, sigma=0)[0], poisson_eigenvalues(8)[:1])
        counts.append(A.products)
    assert counts[1] < 3 * counts[0]


@pytest.mark.parametrize("tol", [0, 1e-8])
def test_a_symmetric_start_hides_nothing(tol):
    a, ones, wanted = line(100), np.ones(100), line_eigenvalues(100)[-1:]
    assert_allclose(linalg.eigsh(a, 1, which="LA", v0=ones, tol=tol)[0], wanted)
    assert_allclose(linalg.eigsh(a, 1, sigma=4, v0=ones, tol=tol)[0], wanted)
    assert_allclose(linalg.svds(a, 1, v0=ones, tol=tol**0.5)[1], wanted)
    options = {"tol": tol, "maxiter": 2000} if tol else {}
    assert_allclose(linalg.lobpcg(a, ones[:, None], **options)[0], wanted)


def test_an_eigenvector_as_the_guess_hides_no_better_one():
    second = np.linalg.eigh(line(50).toarray())[1][:, -2:-1]
    assert_allclose(linalg.lobpcg(line(50), second)[0], line_eigenvalues(50)[-1:])


@pytest.mark.parametrize("unit", [1e-12, 1e-40, 1e20])
def test_a_field_in_other_units_has_its_copies_found(rng, unit):
    a, m = (sp.block_diag([x, unit * x], "csr") for x in (line(50), sp.eye_array(50)))
    wanted = np.repeat(line_eigenvalues(50), 2)
    assert_allclose(linalg.eigsh(a, 4, m, sigma=0)[0], wanted[:4])
    assert_allclose(linalg.eigsh(a, 4, m, which="SA")[0], wanted[:4])
    assert_allclose(linalg.eigsh(a, 4, m, v0=np.ones(100))[0], wanted[-4:])
    assert_allclose(linalg.lobpcg(a, numbers(rng, (100, 4)), m, largest=False)[0], wanted[:4])


@pytest.mark.parametrize("mode", ["buckling", "cayley"])
@pytest.mark.parametrize("stiffness", [1e4, 1e9, 1e18])
def test_a_column_under_a_unit_load(mode, stiffness):
    geometric = line(60)
    w, _ = linalg.eigsh(stiffness * geometric @ geometric, 3, geometric, sigma=1, mode=mode)
    assert_allclose(w, stiffness * line_eigenvalues(60)[:3], rtol=1e-8)


@pytest.mark.parametrize("form", [sp.csr_array, sp.csr_array.toarray, sla.aslinearoperator])
@pytest.mark.parametrize("dtype", ["f4", "c16"])
def test_a_shift_on_an_eigenvalue(form, dtype):
    a, wanted = path(40).astype(dtype), 2 - 2 * np.cos(np.pi * np.arange(3) / 40)
    assert_pairs(a, *linalg.eigsh(form(a), 3, sigma=0), wanted)


@pytest.mark.parametrize(
    ("which", "wanted"), [("LM", [2, 3, 4]), ("LA", [3, 4, 5]), ("SA", [1, 2, 3])]
)
def test_a_value_on_the_shift_counts_for_either_side(which, wanted):
    a = sp.diags_array(np.arange(30.0)).tocsr()
    assert_pairs(a, *linalg.eigsh(a, 3, sigma=3, which=which), wanted)


def test_a_shift_that_is_no_eigenvalue_leaves_the_matrix_as_it_is(rng):
    a, m = (sp.csr_array(x @ x.T) for x in rng.random((2, 6, 6)))
    w, v = linalg.eigsh(a, 2, m, sigma=0.5, which="LA", mode="buckling")
    assert abs(a @ v - w * (m @ v)).max() < 2e-13  # A regularisation would leave 7e-13.


@pytest.mark.parametrize("elements", [16, 50])
def test_a_free_beam(elements):
    k, m = beam(elements)
    wanted = scipy.linalg.eigvalsh(k.toarray(), m.toarray())[2:4]
    for which in ("LM", "LA"):
        w, _ = linalg.eigsh(k, 4, m, sigma=0, which=which)
        assert_allclose(w, [0, 0, *wanted], rtol=1e-7, atol=1e-6)


def test_an_isolated_node_whose_zero_is_stored():
    a = sp.csr_array(1e-30 * sp.block_diag([line(20), sp.eye_array(1)]))
    a.data[-1] = 0
    assert_allclose(linalg.eigsh(a, 2, sigma=0)[0] * 1e30, [0, line_eigenvalues(20)[0]], atol=1e-14)


def test_lobpcg_takes_the_asymmetry_of_single_precision_for_rounding(rng):
    a = path(60)
    a.data *= 1 + 3e-8 * rng.standard_normal(a.nnz)
    w, _ = linalg.lobpcg(a, numbers(rng, (60, 2)), largest=False)
    assert_allclose(w, np.linalg.eigvalsh((a + a.T).toarray() / 2)[:2], atol=1e-9)


@pytest.mark.parametrize("factors_fit", [True, False])
def test_a_shift_on_an_eigenvalue_of_a_large_matrix(costly_factors, monkeypatch, factors_fit):
    if not factors_fit:
        monkeypatch.setattr(set_up, "SuperLU", mock.Mock(side_effect=MemoryError))
    a = sp.csr_array(sp.kronsum(path(8), path(9)))
    assert_pairs(a, *linalg.eigsh(a, 3, sigma=0), np.linalg.eigvalsh(a.toarray())[:3])


def test_a_graph_with_isolated_nodes(rng):
    a = sp.block_diag([path(20), sp.csr_array((2, 2)), path(30)], "csr")
    wanted = np.linalg.eigvalsh(a.toarray())[:6]
    for options in ({"sigma": 0}, {"sigma": -1}, {"which": "SA"}):
        assert_pairs(a, *linalg.eigsh(a, 6, **options), wanted)
    assert_allclose(linalg.svds(a, 6, which="SM")[1], wanted, atol=1e-13)
    w, _ = linalg.lobpcg(a, numbers(rng, (52, 6)), largest=False)
    assert_allclose(w, wanted, atol=1e-13)


@pytest.mark.parametrize("given", ["unconstrained", "identity", "zero", "doubled"])
def test_an_inverse_of_another_matrix_is_named(given):
    a, OPinv = line(300), np.zeros((300, 300))
    if given == "doubled":
        OPinv = np.linalg.inv(2 * a.toarray())
    else:
        OPinv[1:-1, 1:-1] = np.linalg.inv(line(298).toarray())
    a = {"identity": sp.eye_array(300), "zero": 0 * a}.get(given, a)
    with pytest.raises(ValueError, match="OPinv is not the inverse of A - sigma \\* M"):
        linalg.eigsh(a, 3, sigma=0, OPinv=OPinv)

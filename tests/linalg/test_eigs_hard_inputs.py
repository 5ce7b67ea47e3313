"""Inputs on which Arnoldi's method is known to return wrong values, or to fail without need."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from eigs_support import assert_eigenpairs, chain, drift, drift_eigenvalues, spectrum
from numpy.testing import assert_allclose
from spectra_support import line, line_eigenvalues, penalised

from sellgpu import linalg


@pytest.fixture(autouse=True)
def default_backend(real_backend, monkeypatch, no_backend_override):
    monkeypatch.setenv("SELLGPU_BACKEND", real_backend)


@pytest.mark.parametrize("block", [np.diag([1.0, 0]), np.outer(*[[0.3, 0.7]] * 2)])
def test_a_singular_mass_matrix(block):
    a, m = drift(100), sp.csr_array(sp.kron(sp.eye_array(50), block))
    assert_eigenpairs(a, *linalg.eigs(a, 3, m, sigma=-1), spectrum(a, abs, m)[:3], m)


def test_a_sum_whose_terms_cancel():
    a = sp.diags_array([np.arange(40.0), np.ones(39)], offsets=[0, 1])
    large = linalg.aslinearoperator(np.full((40, 40), 1e6))
    A = linalg.aslinearoperator(a + np.full((40, 40), 1e6)) - large
    assert_allclose(linalg.eigs(A, 3)[0], [39, 38, 37], rtol=1e-8)


def test_too_few_finite_values():
    a, m = drift(30), sp.diags_array((np.arange(30) < 3) * 1.0)
    with pytest.raises(linalg.ArpackNoConvergence, match="no more finite eigenvalues") as caught:
        linalg.eigs(a, 5, m, sigma=0)
    assert_allclose(caught.value.eigenvalues, spectrum(a, abs, m))


def test_values_far_below_a_penalty():
    wanted = drift_eigenvalues(58)[:2]
    assert_allclose(linalg.eigs(penalised(drift(60), 1e7), 2, which="SR")[0], wanted, 1e-5)
    with pytest.raises(linalg.ArpackNoConvergence, match=r"far larger.*Pass a sigma"):
        linalg.eigs(penalised(drift(60), 1e16), 2, which="SR", maxiter=30)
    assert_allclose(linalg.eigs(penalised(drift(60), 1e30), 2, sigma=0)[0], wanted, 1e-11)


def test_single_precision_is_doubled_where_a_penalty_needs_it():
    wanted = line_eigenvalues(38)[:2]
    for sign, which in ((1, "SM"), (-1, "LR")):  # Only the second is solved with no shift.
        w, v = linalg.eigs(sign * penalised(line(40), 1e7).astype("f4"), 2, which=which)
        assert w.dtype == v.dtype == np.complex64
        assert_allclose(sign * w, wanted, 1e-5)
    assert_allclose(
        linalg.eigs(penalised(line(40), 1e25).astype("f4"), 2, sigma=0)[0], wanted, 1e-4
    )


def test_copies_below_a_penalty():
    a = sp.diags_array(np.r_[np.linspace(0, 2, 100), 3, 3, 3, 1e20])
    assert_allclose(linalg.eigs(a, 4)[0], [1e20, 3, 3, 3])


def test_a_symmetric_start_hides_nothing():
    w, _ = linalg.eigs(line(100), 1, which="LR", v0=np.ones(100))
    assert_allclose(w, line_eigenvalues(100)[-1:])


@pytest.mark.parametrize("unit", [1e-170, 1e150])
def test_units_do_not_matter(unit):
    a, wanted = drift(20), drift_eigenvalues(20)[:2]
    assert_allclose(linalg.eigs(a * unit, 2, which="SR")[0], wanted * unit)
    w, v = linalg.eigs(a, 2, unit * sp.eye_array(20), sigma=0.01 / unit)
    assert_allclose(w, wanted / unit)
    assert_allclose(np.linalg.norm(v * unit**0.5, axis=0), 1)


@pytest.mark.parametrize("unit", [1e-12, 1e-40, 1e20])
def test_a_field_in_other_units_has_its_copies_found(unit):
    a, m = (sp.block_diag([x, unit * x], "csr") for x in (drift(30), sp.eye_array(30)))
    wanted = np.repeat(drift_eigenvalues(30), 2)
    assert_allclose(linalg.eigs(a, 4, m, sigma=0)[0], wanted[:4])
    assert_allclose(linalg.eigs(a, 4, m, v0=np.ones(60))[0], wanted[:-5:-1])


@pytest.mark.parametrize("scaled", [slice(0, None, 2), slice(7, 8)], ids=["a field", "one unknown"])
def test_coupled_fields_in_other_units(rng, scaled):
    p, units = chain(rng, 60), np.ones(60)
    units[scaled] = 1e9
    D, exact = sp.diags_array(units), spectrum(p, lambda w: -abs(w))[:3]
    similar = sp.csr_array(D @ p / units)
    for A, M in [
        (similar, None),
        (sla.LinearOperator(p.shape, similar.dot, dtype=float), None),
        (D @ p @ D, D @ D),
        (D @ p, D),
        (p @ D, D),
    ]:
        w, v = linalg.eigs(A, 3, M)
        assert_allclose(abs(w), abs(exact), 1e-10)
        assert_allclose((A @ v[:, 0].real) / (v if M is None else M @ v)[:, 0], 1, 1e-9)


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
@pytest.mark.parametrize("distance", [0, 1e-10])
def test_a_shift_on_an_eigenvalue(rng, dtype, distance):
    q = (chain(rng, 60) - sp.eye_array(60)).astype(dtype)
    assert_eigenpairs(q, *linalg.eigs(q, 4, sigma=distance), spectrum(q, abs)[:4], errors=1e4)


@pytest.mark.parametrize(("which", "wanted"), [("LR", [3, 4, 5]), ("SR", [3, 2, 1])])
def test_a_value_on_the_shift_counts_for_either_side(which, wanted):
    a = sp.diags_array([np.arange(30.0), np.ones(29)], offsets=[0, 1]).tocsr()
    assert_eigenpairs(a, *linalg.eigs(a, 3, sigma=3, which=which), wanted, errors=1e4)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_moving_the_shift_changes_no_choice(dtype):
    a = sp.diags_array([[0, 1, -1.001, *range(2, 20)], np.full(20, 0.1)], offsets=[0, 1])
    for sign in (1, -1):
        assert_allclose(linalg.eigs(sign * a.astype(dtype), 2, sigma=0)[0], [0, sign], atol=1e-4)


@pytest.mark.parametrize("k", [2, 4])
def test_a_complex_shift_on_a_mode_of_a_stiff_structure(k):
    stiffness = 1e8 * line(30)
    a = sp.block_array([[None, sp.eye_array(30)], [-stiffness, -1e-6 * stiffness]], format="csr")
    squares = 1e8 * line_eigenvalues(30)[2]
    mode = np.roots([1, 1e-6 * squares, squares])[0]
    assert_allclose(linalg.eigs(a, k, sigma=mode)[0][:2], [mode, mode.conjugate()], 1e-9)


def test_a_part_that_cannot_tell_two_values_apart_is_named():
    a = sp.block_array([[None, sp.eye_array(20)], [-line(20), None]], format="csr")
    with pytest.raises(linalg.ArpackNoConvergence, match="pass the other, or make A complex"):
        linalg.eigs(a, 4, sigma=1.02j, OPpart="i")
    assert_eigenpairs(a, *linalg.eigs(a, 4, sigma=1.02j))


@pytest.mark.parametrize("a", [sp.eye_array(50), drift(50)], ids=["identity", "halved"])
def test_an_inverse_of_another_matrix_is_named(a):
    with pytest.raises(ValueError, match="OPinv is not the inverse of A - sigma \\* M"):
        linalg.eigs(a, 3, sigma=0, OPinv=np.linalg.inv(2 * drift(50).toarray()))


@pytest.mark.parametrize("k", [1, 4])
def test_values_that_rounding_decides_are_refused(k):
    w, _ = linalg.eigs(drift(200, 0.1), k, sigma=0)
    assert_allclose(w, drift_eigenvalues(200, 0.1)[:k])
    # Its pairs get residuals of 1e-15, and yet their values are wrong by 20%.
    with pytest.raises(linalg.ArpackNoConvergence, match="too ill-conditioned"):
        linalg.eigs(drift(200, 0.3), k, sigma=0)


@pytest.mark.parametrize("seed", range(4))
def test_the_smallest_values_when_others_surround_them(seed):
    rng = np.random.default_rng(seed)
    a = sp.random_array((120, 120), density=0.05, rng=rng) + sp.diags_array(rng.normal(size=120))
    wanted = np.sort(abs(np.linalg.eigvals(a.toarray())))[:5]
    assert_allclose(abs(linalg.eigs(a, 5, which="SM")[0]), wanted, 1e-9)

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from numpy.testing import assert_allclose, assert_array_equal
from spectra_support import Counted, assert_pairs, poisson_eigenvalues, with_eigenvalues
from support import DTYPES, host, load_real, native, numbers, poisson

from sellgpu import SELLMatrix, linalg


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("largest", [False, True])
def test_to_the_last_digits_with_B_M_and_Y(rng, real_backend, dtype, largest):
    a, b = (with_eigenvalues(rng, np.linspace(1, end, 40), dtype) for end in (9, 2))
    exact, vectors = scipy.linalg.eigh(a.toarray(), b.toarray())
    exact, vectors = (exact[::-1], vectors[:, ::-1]) if largest else (exact, vectors)
    A, B = (SELLMatrix(x, backend=real_backend) for x in (a, b))
    X, Y = numbers(rng, (40, 3), dtype), vectors[:, :2] @ numbers(rng, (2, 2), dtype)
    given, tol = native(real_backend, X), 100 * np.finfo(dtype).eps
    w, v = linalg.lobpcg(A, given, B, linalg.jacobi(A), native(real_backend, Y), tol, 300, largest)
    assert (type(w), type(v), v.dtype) == (type(given), type(given), dtype)
    assert_pairs(a, w, v, exact[2:5], b)
    assert_allclose(Y.conj().T @ b @ host(v), 0, atol=tol)
    assert_array_equal(host(given), X)


def test_constraints_need_not_be_eigenvectors(rng):
    a, Y = poisson(6), numbers(rng, (36, 3))
    free = scipy.linalg.null_space(Y.T)
    w, _ = linalg.lobpcg(a, numbers(rng, (36, 2)), M=a, Y=Y, tol=1e-10, maxiter=200)
    assert_allclose(w, scipy.linalg.eigvalsh(free.T @ a @ free)[:-3:-1])


def test_its_iterates_are_scipys(rng):
    a, X = poisson(12), numbers(rng, (144, 4))
    with pytest.warns(UserWarning, match="Exited"):
        ours, theirs = (
            module.lobpcg(a, X.copy(), tol=1e-12, maxiter=8, retLambdaHistory=True)[2]
            for module in (linalg, sla)
        )
    assert_allclose(ours[:9], theirs[:9], rtol=1e-10)


def test_a_preconditioner_takes_whole_blocks_and_converged_pairs_drop_out(rng):
    a, widths = poisson(12), []
    solve = sla.splu(a.tocsc()).solve

    def precondition(block):
        widths.append(block.shape[1])
        return solve(block)

    w, v = linalg.lobpcg(
        a, numbers(rng, (144, 4)), M=precondition, tol=1e-13, maxiter=40, largest=False
    )
    assert_pairs(a, w, v, poisson_eigenvalues(12)[:4])
    assert (max(widths), widths[-1]) == (4, 1)


def test_the_basis_survives_residuals_that_depend_on_each_other(rng):
    """With three distinct eigenvalues, the space of X, P and W is soon used up."""
    a = with_eigenvalues(rng, [1.0] * 30 + [2, 2, 5])
    assert_pairs(a, *linalg.lobpcg(a, numbers(rng, (33, 5)), tol=1e-13), [5, 2, 2, 1, 1])


def test_an_aim_below_rounding_warns_and_spoils_nothing(rng):
    a = poisson(6)
    with pytest.warns(UserWarning, match="3 are above the tolerance 1e-30"):
        w, v, residuals = linalg.lobpcg(
            a, numbers(rng, (36, 3)), tol=1e-30, maxiter=150, retResidualNormsHistory=True
        )
    assert_pairs(a, w, v, poisson_eigenvalues(6)[:-4:-1], errors=30)
    assert_allclose(residuals[-1], np.linalg.norm(a @ v - v * w, axis=0), atol=3e-15)


def test_units_do_not_matter(rng):
    a, b, m = poisson(6) * 1e-170, sp.eye_array(36) * 1e100, sp.eye_array(36) * 1e200
    X = numbers(rng, (36, 2)) * [1e-200, 1e200]
    w, v = linalg.lobpcg(a, X, b, m, tol=1e-230, maxiter=99, largest=False)
    assert_allclose(w * 1e270, poisson_eigenvalues(6)[:2])
    assert_allclose(np.linalg.norm(v, axis=0), 1e-50)


def test_operators_with_only_matvec_and_small_problems(rng):
    a, wanted = poisson(4), poisson_eigenvalues(4)[::-1]
    assert_pairs(
        a, *linalg.lobpcg(Counted(a), numbers(rng, (16, 3)), tol=1e-13, maxiter=99), wanted[:3]
    )
    with pytest.warns(UserWarning, match="The problem size 16 is too small"):
        assert_pairs(a, *linalg.lobpcg(Counted(a), numbers(rng, (16, 4))), wanted[:4])
    Y = np.linalg.eigh(a.toarray())[1][:, 4:]
    assert_pairs(a, *linalg.lobpcg(a, numbers(rng, (16, 3)), Y=Y, tol=1e-13), wanted[12:15])


def test_what_it_shows(rng, capsys):
    linalg.lobpcg(poisson(5), numbers(rng, (25, 2)), tol=1e-2, verbosityLevel=1)
    assert capsys.readouterr().out.startswith("iteration 1: eigenvalues [")
    linalg.lobpcg(poisson(5), numbers(rng, (25, 2)), tol=1e-2, progress=True)
    assert "residual" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"X": None}, "X must be given"),
        ({"X": np.ones(25)}, r"X must have shape \(25, k\)"),
        ({"X": np.ones((25, 2))}, "Linearly dependent initial"),
        ({"X": np.eye(25, 2) * [1, 0]}, "Linearly dependent initial"),
        ({"X": np.sin(np.arange(25.0))[:, None] * [1, 0.3]}, "Linearly dependent initial"),
        ({"Y": np.eye(25, 1) / 3}, "Linearly dependent initial"),
        ({"Y": np.sin(np.arange(25.0))[:, None] * [1, 0.3]}, "Linearly dependent constraints"),
        ({"X": np.full((25, 2), np.nan)}, "X holds a NaN"),
        ({"A": sp.triu(poisson(5))}, "A must be symmetric or Hermitian"),
        ({"B": -poisson(5)}, "B must be positive definite"),
        ({"M": lambda X: X * np.nan}, "M holds a NaN"),
        ({"M": lambda X: X[1:]}, "the product with M must have shape"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        linalg.lobpcg(**{"A": poisson(5), "X": np.eye(25, 2)} | options)


def test_a_real_matrix(rng, real_backend):
    a = load_real("mhd1280b")
    A = SELLMatrix(a, backend=real_backend)
    w, v = linalg.lobpcg(A, numbers(rng, (1280, 4)), tol=1e-11, maxiter=200)
    assert_pairs(a, w, v, np.sort(sla.eigsh(a, 4)[0])[::-1], errors=3000)


def test_a_function_that_takes_only_blocks(rng):
    values = np.arange(1.0, 41)

    def multiply(X):
        return values[:, None] * X

    A = sla.LinearOperator((40, 40), multiply, matmat=multiply, dtype=float)
    assert_allclose(linalg.lobpcg(A, rng.random((40, 2)))[0], [40, 39])


def test_M_may_be_a_name(rng):
    a, X = poisson(12), rng.random((144, 2))
    found = linalg.lobpcg(a, X, M="multigrid", largest=False)[0]
    assert_allclose(found, np.linalg.eigvalsh(a.toarray())[:2])
    with pytest.raises(TypeError, match="needs a sparse A"):
        linalg.lobpcg(a.toarray(), X, M="ilu")

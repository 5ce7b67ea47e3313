import inspect
from contextlib import nullcontext

import numpy as np
import pytest
import scipy.sparse as sp
from support import DTYPES, poisson, with_lengths

from sellgpu import SELLMatrix, linalg

theirs = pytest.importorskip("scipy.sparse.linalg.tests.test_norm")  # Some builds leave it out.

VECTOR_ORDERS = (None, 0, 1, 3, 0.5, -1.5, np.inf, -np.inf)


def scipys_tests():
    for name, value in vars(theirs).items():
        if name.startswith("test_"):
            yield pytest.param(None, value, id=name)
        elif name.startswith("Test"):
            for method_name, method in inspect.getmembers(value, inspect.isfunction):
                if method_name.startswith("test_"):
                    yield pytest.param(value, method, id=method_name)


@pytest.mark.parametrize(("owner", "test"), list(scipys_tests()))
@pytest.mark.parametrize("converts", [False, True])
def test_scipys_own_tests_of_norm(real_backend, monkeypatch, owner, test, converts):
    seen = {}  # Each matrix is converted once, and is kept so that its id stays its own.

    def norm(x, *arguments, **options):
        if id(x) not in seen:
            seen[id(x)] = x, SELLMatrix(x, backend=real_backend) if converts and x.ndim == 2 else x
        return linalg.norm(seen[id(x)][1], *arguments, **options)

    monkeypatch.setattr(theirs, "spnorm", norm)
    # SciPy 1.16 expects a warning from the lobpcg inside its own norm, and ours has none.
    monkeypatch.setattr(pytest, "warns", lambda *given, **options: nullcontext())
    if owner is None:
        test()
    else:
        getattr(instance := owner(), "setup_method", lambda: None)()
        test(instance)
    assert seen


@pytest.mark.parametrize("dtype", DTYPES)
def test_norms_are_numpys(backend, rng, dtype):
    a = with_lengths(rng, [300, 0, 7, 300, 1], 300, dtype)
    A, dense = SELLMatrix(a, backend=backend), a.toarray()
    cases = [(order, axis) for order in VECTOR_ORDERS for axis in (0, 1)]
    for order, axis in (*cases, (None, None), (1, None), (-np.inf, (1, 0))):
        with np.errstate(divide="ignore"):
            wanted = np.linalg.norm(dense, order, axis)
        found = linalg.norm(A, order, axis)
        assert found.dtype == (np.intp if order == 0 else wanted.dtype)
        np.testing.assert_allclose(found, wanted, rtol=300 * np.finfo(dtype).eps)


@pytest.mark.parametrize("unit", [1e-310, 1e-170, 1e170, 3e307])
def test_norms_do_not_depend_on_units(backend, unit):
    A = SELLMatrix(sp.csr_array([[3 * unit, -4 * unit]]), backend=backend)
    for order in (2, 40, -3):
        wanted = unit * np.linalg.norm([3, 4], order)
        np.testing.assert_allclose(linalg.norm(A, order, axis=1), wanted)
    np.testing.assert_allclose([linalg.norm(A), linalg.norm(A, 2)], 5 * unit)


def test_norms_of_values_that_are_not_finite(backend):
    dense = np.array([[1, np.nan, 2], [np.inf, 1, 2], [np.nan, 0, np.inf], [np.inf] * 3])
    A = SELLMatrix(sp.csr_array(dense), backend=backend)
    for order in VECTOR_ORDERS:
        with np.errstate(divide="ignore"):
            wanted = np.linalg.norm(dense, order, 1)
        np.testing.assert_allclose(linalg.norm(A, order, 1), wanted)


def test_norms_of_lazy_and_empty_operators(real_backend):
    A = SELLMatrix(a := poisson(3), backend=real_backend)
    for order in (None, 1, 2):
        wanted = np.linalg.norm((a @ a - a).toarray(), order)
        np.testing.assert_allclose(linalg.norm(A @ A - A, order), wanted)
        assert linalg.norm(A[:0], order) == linalg.norm(sp.csr_array((3, 3)), order) == 0
    with pytest.raises(TypeError, match=r"numpy\.linalg\.norm"):
        linalg.norm(np.eye(2))

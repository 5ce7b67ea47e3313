"""Transposes and lazy operators."""

import gc
import pickle
import weakref

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, aslinearoperator
from support import assert_same_csr, host, native, numbers, with_lengths

from sellgpu import SELLMatrix


@pytest.fixture
def a(rng):
    return with_lengths(rng, [3] * 9, 9, "complex128")


def test_transposes(backend, a):
    A = SELLMatrix(a, backend=backend)
    for found, wanted in [(A.T, a.T), (A.H, a.conj().T), (A.T.H, a.conj()), (A.H.H, a)]:
        assert isinstance(found, SELLMatrix)
        assert_same_csr(found.tocsr(), sp.csr_array(wanted))


def test_transposes_are_built_once_and_counted(backend, a):
    A = SELLMatrix(a.real, backend=backend)
    alone = A.nbytes
    assert A.T is A.T is A.H
    assert A.T.T is A
    lazy = A @ A
    assert lazy.T is lazy.transpose()
    assert lazy.H is lazy.adjoint()
    assert alone < A.nbytes == A.T.nbytes == A.T.T.T.nbytes


def test_a_transpose_outlives_its_matrix(backend, a):
    transpose = SELLMatrix(a, backend=backend).T
    before = transpose.nbytes
    assert_same_csr(transpose.T.tocsr(), a)
    assert transpose.nbytes == before


def test_no_reference_cycle(backend, a):
    gc.disable()
    try:
        A = SELLMatrix(a, backend=backend)
        A.T.T.H @ np.ones(9)
        (2 * A @ A + A).rmatvec(np.ones(9))
        stored = weakref.ref(A._stored.layout)
        del A
        assert stored() is None
    finally:
        gc.enable()


def test_only_explicit_options_are_inherited(real_backend, rng):
    a = with_lengths(rng, [200] * 8, 5000)
    A = SELLMatrix(a, backend=real_backend, blocky=4)
    assert A.T.options == SELLMatrix(a.T, backend=real_backend, blocky=4).options
    assert A.T.options["slice_height"] != A.options["slice_height"]
    assert (
        SELLMatrix(A, sigma=7).options
        == SELLMatrix(a, backend=real_backend, blocky=4, sigma=7).options
    )


EXPRESSIONS = [
    lambda A, B: 2 * A,
    lambda A, B: np.float64(2) * A,
    lambda A, B: A * (1 - 2j),
    lambda A, B: A / 4,
    lambda A, B: -A,
    lambda A, B: A + B,
    lambda A, B: B + A,
    lambda A, B: A - B,
    lambda A, B: B - A,
    lambda A, B: A @ B,
    lambda A, B: B @ A,
    lambda A, B: (3j * A @ B - A).T @ (A + 2 * B),
]


@pytest.mark.parametrize("expression", EXPRESSIONS)
@pytest.mark.parametrize("convert", [True, False])
def test_lazy_operators(backend, rng, a, expression, convert):
    b = with_lengths(rng, [2] * 9, 9, "float32")
    lazy = expression(
        SELLMatrix(a, backend=backend), SELLMatrix(b, backend=backend) if convert else b
    )
    dense = expression(a.toarray(), b.toarray())
    assert isinstance(lazy, LinearOperator)
    for x in (native(backend, numbers(rng, 9)), numbers(rng, (9, 2), complex)):
        for found, wanted in [(lazy, dense), (lazy.T, dense.T), (lazy.H, dense.conj().T)]:
            y = found @ x
            assert type(y) is type(x)
            np.testing.assert_allclose(host(y), wanted @ host(x), atol=1e-13)


@pytest.mark.parametrize("exponent", [0, 1, 2, 5])
def test_powers(backend, a, exponent):
    found = SELLMatrix(a, backend=backend) ** exponent @ np.ones(9)
    np.testing.assert_allclose(found, np.linalg.matrix_power(a.toarray(), exponent).sum(axis=1))


def test_a_long_sum(real_backend, a):
    total = A = SELLMatrix(a, backend=real_backend)
    for _ in range(399):
        total = total + A
    np.testing.assert_allclose(total @ np.ones(9), 400 * (a @ np.ones(9)))


def test_foreign_operators(backend, a):
    A, B, x = SELLMatrix(a, backend=backend), aslinearoperator(2 * a), np.ones(9)
    for found, wanted in [
        (A + B, 3 * a),
        (B - A, a),
        (A - B, -a),
        (A @ B, 2 * a @ a),
        (B @ A, 2 * a @ a),
    ]:
        np.testing.assert_allclose(found @ x, wanted @ x)
        np.testing.assert_allclose(found.rmatvec(x), wanted.conj().T @ x)


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "dia", "lil", "dok", "bsr"])
def test_a_star_that_may_be_elementwise_is_refused(backend, a, form):
    A, mask = SELLMatrix(a, backend=backend), sp.eye_array(9, k=1).asformat(form)
    for B in (A, A + A):
        for left, right in ((mask, B), (B, mask), (mask.toarray(), B)):
            with pytest.raises(TypeError, match=r"elementwise.*@"):
                left * right
    # For a sparse matrix it is the product, as it is for an operator.
    matrix, x = sp.csr_matrix(mask), np.arange(9)
    for found, wanted in ((matrix * A, mask @ a), (A * matrix, a @ mask), (mask @ A, mask @ a)):
        np.testing.assert_allclose(found * x, wanted @ x)
    np.testing.assert_allclose(mask.toarray() @ A, (mask @ a).toarray())
    np.testing.assert_allclose(x * A, x @ a)


def test_shapes_must_fit(a):
    A = SELLMatrix(a[:4], backend="cpu")
    with pytest.raises(ValueError, match=r"cannot add .* \(4, 9\) and \(9, 9\)"):
        A + a
    with pytest.raises(ValueError, match="cannot multiply"):
        A @ A
    with pytest.raises(ValueError, match="square"):
        A**2


def test_lazy_operators_pickle_without_private_names(backend, a):
    A = SELLMatrix(a, backend=backend)
    stored = pickle.dumps(2 * A @ A + A)
    assert b"sellgpu._" not in stored
    np.testing.assert_allclose(pickle.loads(stored) @ np.ones(9), (2 * a @ a + a) @ np.ones(9))

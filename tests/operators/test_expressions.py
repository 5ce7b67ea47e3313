"""Lazy expressions of any depth, with any factors, at a cost in proportion to their size."""

import copy
import pickle
import sys
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from support import host, native, numbers, with_lengths

from sellgpu import SELLMatrix, linalg
from sellgpu._operators.products import linear_map_of


@pytest.fixture
def a(rng):
    return with_lengths(rng, [3] * 9, 9) / 4


@pytest.mark.parametrize(
    "twice",
    [
        lambda A: np.array(2.0) * A,
        lambda A: A * np.array(2),
        lambda A: A / np.array(0.5),
        lambda A: A.dot(np.array(2.0)),
        lambda A: Fraction(2) * A,
        lambda A: sum([A, A]),
        lambda A: (A + 0) - (0 - A) - 0,
        lambda A: 2 * A ** np.array(1),
    ],
)
def test_what_scipy_takes_as_a_number(backend, a, twice):
    assert_allclose(twice(SELLMatrix(a, backend=backend)) @ np.ones(9), 2 * a @ np.ones(9))


def test_a_number_on_the_device(gpu_backend, a):
    A, x = SELLMatrix(a, backend=gpu_backend), native(gpu_backend, np.ones(9))
    assert_allclose(host(x.sum() * A @ x), 9 * a @ host(x))
    assert_allclose(host(A.multadd(x, x, alpha=x.sum(), beta=np.array(0))), 9 * a @ host(x))


def test_other_numbers_cannot_be_added(a):
    A = SELLMatrix(a, backend="cpu")
    with pytest.raises(TypeError, match="unsupported operand"):
        A + 1
    with pytest.raises(ValueError, match="Scalar operands"):
        A @ np.array(2.0)


# Each is applied 1,000 times.
RECURRENCES = {
    "running sum": lambda B, A: 0.9 * B + A,
    "doubling": lambda B, A: (B + B) / 2,
    "Horner": lambda B, A: A + A @ B,
    "Horner from the right": lambda B, A: B @ A + A,
    "time steps": lambda B, A: B - 0.001 * A @ B,
    "two branches": lambda B, A: (A @ B) / 1000 + (B + A.T @ B / 1000),
    "time steps from the right": lambda B, A: B - 0.001 * B @ A,
    "symmetric part": lambda B, A: (B + B.T) / 2 + A / 1000,
}


@pytest.mark.parametrize("name", RECURRENCES)
def test_any_depth(real_backend, rng, a, name):
    A, dense = SELLMatrix(a, backend=real_backend), a.toarray()
    B, b = A, dense
    for _ in range(1000):
        B, b = RECURRENCES[name](B, A), RECURRENCES[name](b, dense)
    x, X = numbers(rng, 9), numbers(rng, (9, 2))
    assert_allclose(B @ x, b @ x, atol=1e-10)
    assert_allclose(B @ X, b @ X, atol=1e-10)
    assert linear_map_of(B).scratch_nbytes <= (5 if name == "symmetric part" else 4) * x.nbytes
    for clone in (pickle.loads(pickle.dumps(B)), copy.copy(B), copy.deepcopy(B)):
        assert_allclose(clone @ x, b @ x, atol=1e-10)
    assert_allclose(B.T @ x, b.T @ x, atol=1e-10)
    assert linear_map_of(B.T).scratch_nbytes <= 5 * x.nbytes


def test_a_shared_recurrence_from_either_side(real_backend, rng):
    """Chebyshev's recurrence, on a complex block that is not square."""
    a, c = with_lengths(rng, [3] * 9, 9, "complex128") / 8, with_lengths(rng, [3] * 9, 5)

    def polynomial(A, C):
        older, last = C, A @ C
        for _ in range(80):
            older, last = last, 2j * A @ last - older
        return last

    B = polynomial(*(SELLMatrix(m, backend=real_backend) for m in (a, c)))
    b, X = polynomial(a.toarray(), c.toarray()), numbers(rng, (9, 2))
    assert_allclose(B.H @ X, b.T.conj() @ X, atol=1e-12 * abs(b).max())
    assert_allclose(B.T.H @ X[:5], b.conj() @ X[:5], atol=1e-12 * abs(b).max())


@pytest.mark.parametrize("name", [*RECURRENCES, "sum"])
def test_the_work_is_linear(a, name):
    A = SELLMatrix(a, backend="cpu")

    def calls(size):
        events, B = [], A
        sys.setprofile(lambda *event: events.append(None))
        try:
            for _ in range(size):
                B = RECURRENCES.get(name, lambda B, A: B + A @ A)(B, A)
            B @ np.ones(9)
            B.T @ np.ones(9)
        finally:
            sys.setprofile(None)
        return len(events)

    assert calls(400) < 4.2 * calls(100)


def test_a_sum_of_thousands(real_backend, rng, a):
    parts = [SELLMatrix(a * k, backend=real_backend) for k in range(30)]
    x = numbers(rng, 9)
    assert_allclose(sum(parts * 100) @ x, 100 * sum(range(30)) * a @ x)


def test_random_expressions(backend, rng):
    for _ in range(20 if backend == "simt" else 100):
        a = [with_lengths(rng, [3] * 5, 5, dtype) for dtype in ("float64", "complex128")]
        pool = [(SELLMatrix(m, backend=backend), m.toarray()) for m in a]
        for _ in range(7):
            (B, b), (C, c) = (pool[i] for i in rng.integers(len(pool), size=2))
            choices = [
                (B + C, b + c),
                (B @ C, b @ c),
                (0.5j * B - C, 0.5j * b - c),
                (B.H, b.T.conj()),
            ]
            pool.append(choices[rng.integers(4)])
        (B, b), shape = pool[-1], [(5,), (5, 3)][rng.integers(2)]
        x, y = numbers(rng, shape), numbers(rng, shape, "complex128")
        wanted, out = 2 * b @ x - 3 * y, native(backend, y)
        B.multadd(native(backend, x), out, alpha=2, beta=-3, out=out)
        assert_allclose(host(out), wanted, atol=1e-12 * abs(wanted).max())


@pytest.mark.parametrize(("dtype", "big"), [("float64", 1e200), ("complex64", 1e25)])
@pytest.mark.parametrize("inverted", [False, True])
@pytest.mark.parametrize(
    ("entries", "expression", "result"),
    [  # as powers of `big`
        (-1, lambda A, s: s * (s * A), 1),
        (0, lambda A, s: (s * (s * A)) / s / s, 0),
        (0, lambda A, s: s * (s * (A / s / s + A / s / s)) / 2, 0),
        (0, lambda A, s: (A / s / s) @ (s * (s * A)), 0),
        (-1, lambda A, s: (s * A) @ (s * A), 0),
        (0, lambda A, s: s * (s * ((C := A / s / s) + C)) / 2, 0),
        (-1, lambda A, s: (s * (s * A)).H, 1),
        (0, lambda A, s: (A / s) ** 3 * s * s * s, 0),
        (0, lambda A, s: (s * A) ** 2 @ (A / s) ** 3, -1),
        (1, lambda A, s: (A / s) ** 3, 0),
        (1, lambda A, s: A**3 / s / s, 1),
        (1, lambda A, s: ((A @ A + A @ A).T @ A) / s / s / 2, 1),
    ],
)
def test_factors_neither_overflow_nor_vanish(
    backend, dtype, big, inverted, entries, expression, result
):
    s = 1 / big if inverted else big
    A = SELLMatrix(sp.eye_array(3, dtype=dtype) * s**entries, backend=backend)
    for x in (np.ones(3, dtype), np.ones((3, 2), dtype)):
        y = expression(A, s) @ x
        assert y.dtype == dtype
        assert_allclose(y, s**result, rtol=1e-5)


def test_the_scaling_of_a_product_follows_new_values(backend):
    A, x = SELLMatrix(sp.eye_array(3), backend=backend), np.ones(3)
    B = (1e-200 * A) ** 3 * 1e300 * 1e300
    assert_allclose(B @ x, 1)
    A.set_values(np.full(3, 1e-100))
    assert_allclose(B @ x, 1e-300)
    A.set_values(np.full(3, 1e100))
    assert_allclose(B @ x, 1e300)
    A.set_values(np.zeros(3))
    assert (B @ x == 0).all()


def test_a_long_product_that_stays_in_range_is_left_alone(real_backend):
    """The norm of a star's matrix is 20 times its spectral radius."""
    star = sp.coo_array((np.ones(400), (np.zeros(400, int), np.arange(1, 401))), (401, 401))
    A, x = SELLMatrix(star + star.T, backend=real_backend), np.r_[20, np.ones(400)]
    assert_allclose((A / 20) ** 600 @ x, x)


def test_rows_of_very_different_sizes_survive_a_product(backend):
    A, B = (SELLMatrix(sp.diags_array(d), backend=backend) for d in ([1.0, 0], [0, 1.0]))
    assert_allclose((A + B) @ (1e200 * A + 1e-200 * B) @ np.ones(2), [1e200, 1e-200])


def test_extreme_alphas_and_divisors(backend):
    A, x = SELLMatrix(sp.eye_array(3) * 1e-300, backend=backend), np.ones(3)
    assert_allclose((1e200 * A).multadd(x, x, alpha=1e200, beta=1e100), 2e100)
    assert_allclose(A / 1e-310 @ x, 1e10)
    single, x = SELLMatrix(sp.eye_array(3, dtype="f4") * 1e-30, backend=backend), np.ones(3, "f4")
    assert_allclose(single.multadd(x, x, alpha=1e50, beta=0), 1e20, rtol=1e-5)
    assert np.isinf(1e300 * (1e300 * (1e300 * (1e300 * A))) @ x).all()
    with pytest.raises(ZeroDivisionError):
        A / 0


@pytest.mark.parametrize("order", "CF")
def test_a_preconditioner_takes_a_whole_block(backend, rng, order):
    a = sp.diags_array([-1.0, 3.0, -1.0], offsets=[-1, 0, 1], shape=(40, 40))
    M = linalg.chebyshev(SELLMatrix(a, backend=backend), 3)
    X, Y = numbers(rng, (40, 3)).copy(order), numbers(rng, (40, 3))
    wanted = np.column_stack([M @ x for x in X.T])
    assert_allclose(M.multadd(X, Y, alpha=2), 2 * wanted + Y, atol=1e-13)


@pytest.mark.parametrize("flip", ["T", "H"])
def test_flipping_to_and_fro_makes_no_more_operators(flip):
    A = SELLMatrix(sp.eye_array(4, dtype=complex), backend="cpu")
    for B in (A @ A, linalg.chebyshev(A, 2)):
        assert getattr(getattr(B, flip), flip) is B

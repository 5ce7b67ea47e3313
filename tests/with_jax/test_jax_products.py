"""Products with JAX's arrays, under its transforms. Dense matrices give the right answers."""

import gc
import weakref

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from support import numbers, poisson, with_values

from sellgpu import SELLMatrix, linalg
from sellgpu._operators.multiplier import Multiplier
from sellgpu.jax import matmul

jax = pytest.importorskip("jax", "0.11.2", reason="JAX 0.11.2 or later is not installed")
jnp = jax.numpy
check_grads = pytest.importorskip("jax.test_util").check_grads
sparse = pytest.importorskip("jax.experimental.sparse")


def dense(a, values):
    return jnp.zeros(a.shape, values.dtype).at[a.tocoo().coords].add(values)


def test_every_form_of_product(a, A, rng, device):
    x, X, stack, y = (numbers(rng, shape) for shape in (6, (6, 3), (2, 6, 3), 7))

    def products(x, X, stack, y):
        scaled = A.multadd(x, y, alpha=2, beta=-1j)
        return A @ x, A @ X, A @ stack, A.matvec(X.T), y @ A, A.rmatvec(y), scaled, A @ X[:, :0]

    given, wanted = jax.device_put((x, X, stack, y)), products(x, X, stack, y)
    for function in (products, jax.jit(products), jax.jit(products)):
        for found, expected in zip(function(*given), wanted, strict=True):
            assert (found.dtype, found.devices()) == (expected.dtype, {device})
            assert_allclose(found, expected, rtol=1e-13)


def test_every_kind_of_operator(real_backend, rng):
    A, x = SELLMatrix(poisson(5), backend=real_backend), numbers(rng, 25)
    operators = [(2j * A + A.T) @ A, linalg.ilu(A), linalg.multigrid(A), linalg.chebyshev(A, 2)]

    def both(M, x):
        y, backward = jax.vjp(M.matvec, x)
        return y, *backward(y)

    found = jax.jit(lambda x: [both(M, x.astype(M.dtype)) for M in operators])(x)
    for M, (y, gradient) in zip(operators, found, strict=True):
        assert_allclose(y, M @ x)
        assert_allclose(gradient, M.T @ (M @ x))


@pytest.mark.parametrize(
    ("of_A", "of_x"),
    [("f8", "f8"), ("c16", "c16"), ("f8", "c16")],
    ids=["real", "complex", "mixed"],
)
def test_derivatives_to_second_order(a, real_backend, rng, of_A, of_x):
    A = SELLMatrix(a := with_values(rng, a, of_A), backend=real_backend)
    x, values = jnp.asarray(numbers(rng, (6, 2), of_x)), jnp.asarray(numbers(rng, a.nnz, of_A))
    assert_allclose(matmul(A, x, values), dense(a, values) @ x)
    check_grads(lambda x, values: matmul(A, x, values) + A @ x, (x, values), order=2)


def test_transforms_together(a, A, rng):
    def results(product, X, V):
        def loss(x, values):
            return jnp.sum(jnp.sin(product(x, values) + product(x, None)))

        def step(x, values):
            return product(x, values)[:6], None

        gradient = jax.grad(loss, (0, 1))
        return (
            jax.vmap(gradient, (1, None))(X, V[0]),
            jax.vmap(gradient, (None, 0))(X[:, 0], V),
            jax.vmap(jax.vmap(product, (1, None), 1), (None, 0))(X, V),
            jax.hessian(loss, (0, 1))(X[:, 0], V[0]),
            jax.grad(lambda V: jax.lax.scan(jax.checkpoint(step), X, V)[0].sum())(V),
        )

    compiled = jax.jit(results, static_argnums=0)
    given = numbers(rng, (6, 3)), numbers(rng, (2, a.nnz))
    found = compiled(lambda x, values: matmul(A, x, values), *given)
    wanted = compiled(lambda x, v: (a.toarray() if v is None else dense(a, v)) @ x, *given)
    jax.tree.map(lambda x, y: assert_allclose(x, y, atol=1e-12), found, wanted)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_map_over_vectors_is_one_product_with_a_block(a, A, rng, monkeypatch, axis):
    blocks, original = [], Multiplier._run_block

    def run_block(self, x, *rest):
        blocks.append(x.shape)
        original(self, x, *rest)

    monkeypatch.setattr(Multiplier, "_run_block", run_block)
    X = numbers(rng, (6, 4))
    mapped = jax.jit(jax.vmap(A.matvec, axis, 1))
    assert_allclose(mapped(np.moveaxis(X, 1, axis)), a @ X)
    assert blocks == [(6, 4)]


def test_values_in_the_given_order(real_backend):
    edges = sp.coo_array(([1.0, 1.0, 1.0], ([1, 0, 1], [0, 1, 0])), shape=(2, 2))
    G, x = SELLMatrix(edges, backend=real_backend), jnp.array([10.0, 100.0])
    y, backward = jax.vjp(lambda v: matmul(G, x, v, order="given"), jnp.array([3.0, 5.0, 4.0]))
    assert y.tolist() == [500, 70]
    assert backward(jnp.array([1.0, 2.0]))[0].tolist() == [20, 100, 20]
    with pytest.raises(ValueError, match="two orders"):
        matmul(G, x, jnp.ones(3))


def test_inside_the_solvers_of_jax(real_backend, rng):
    A, b = SELLMatrix(a := poisson(4), backend=real_backend), numbers(rng, 16)

    def energy(b):
        return b @ jax.scipy.sparse.linalg.cg(A, b, M=linalg.jacobi(A), tol=1e-12)[0] / 2

    assert_allclose(a @ np.asarray(jax.jit(jax.grad(energy))(b)), b)


def test_inside_lineax(real_backend, rng):
    lineax = pytest.importorskip("lineax", reason="Lineax is not installed")
    A, b = SELLMatrix(a := poisson(4), backend=real_backend), jnp.asarray(numbers(rng, 16))

    def energy(values):
        operator = lineax.FunctionLinearOperator(
            lambda x: matmul(A, x, values),
            jax.eval_shape(lambda: b),
            lineax.positive_semidefinite_tag,
        )
        return b @ lineax.linear_solve(operator, b, lineax.CG(1e-12, 1e-12)).value

    x, (rows, columns) = np.linalg.solve(a.toarray(), b), a.tocoo().coords
    assert_allclose(jax.jit(jax.grad(energy))(a.data), -x[rows] * x[columns])


@pytest.mark.parametrize(
    ("x64", "of_A", "of_x", "wanted"),
    [
        (True, "float32", "int32", "float32"),
        (True, "float32", "bfloat16", "float32"),
        (True, "float32", "float64", "float64"),
        (True, "complex64", "float64", "complex128"),
        (False, "float64", "float32", "float32"),
        (False, "complex128", "int32", "complex64"),
    ],
)
def test_precision_follows_jax(real_backend, x64, of_A, of_x, wanted):
    A = SELLMatrix(a := poisson(2), dtype=of_A, backend=real_backend)

    def products(x):
        return A @ x, matmul(A, x, a.data.astype("float32"))

    with jax.enable_x64(x64):
        x = jnp.asarray(np.arange(4).astype(jnp.dtype(of_x)))
        for found in (*products(x), *jax.jit(products)(x)):
            assert found.dtype == wanted
            assert_array_equal(found, a @ np.arange(4))


def test_old_values_never_meet_new_ones(real_backend):
    A, B = (SELLMatrix(a := poisson(3), backend=real_backend) for _ in range(2))
    M, x = linalg.ilu(A), jnp.ones(9)
    product, applied = jax.jit(lambda x: 2 * A @ x), jax.jit(lambda x: M.T @ x)
    with_values = jax.jit(lambda x: matmul(A, x, a.data))
    y, backward = jax.vjp(A.matvec, x)
    before = jax.block_until_ready((product(x), applied(x), with_values(x)))

    B.set_values(3 * a.data)
    assert_array_equal(product(x), before[0])
    A.set_values(3 * a.data)
    assert_array_equal(applied(x), before[1])
    assert_array_equal(with_values(x), before[2])
    M.refresh()
    for stale in (product, applied, backward):
        # JAX passes the error on as a ValueError from a function's second call on.
        with pytest.raises((RuntimeError, ValueError), match="got new values after JAX traced"):
            jax.block_until_ready(stale(x))
    assert_array_equal(A @ x, 3 * y)
    product.clear_cache()
    assert_array_equal(product(x), 6 * y)


@pytest.mark.parametrize("kind", ["BCOO", "BCSR"])
def test_sparse_matrices_of_jax(a, real_backend, kind):
    convert = getattr(sparse, kind)
    padded = convert.fromdense(a.toarray(), nse=a.nnz + 2)
    A = SELLMatrix(padded, backend=real_backend)
    assert A.nnz == a.nnz
    assert_array_equal(A.toarray(), a.toarray())
    A.set_values(convert.from_scipy_sparse(2 * a))
    assert_array_equal(A.toarray(), 2 * a.toarray())
    batched = convert(
        (padded.data[None], *(x[None] for x in jax.tree.leaves(padded)[1:])), shape=(1, 7, 6)
    )
    with pytest.raises(ValueError, match="must have 2 dimensions, both sparse, not 3"):
        SELLMatrix(batched)
    with pytest.raises(TypeError, match="a is traced"):
        jax.jit(SELLMatrix)(padded)


def test_other_calls_take_concrete_arrays_only(real_backend):
    A, b = SELLMatrix(a := poisson(3), backend=real_backend), jnp.ones(9)
    x, _ = linalg.cg(A, b, rtol=1e-12)
    assert isinstance(x, jax.Array)
    assert_allclose(A.matvec(x, out=np.empty(9)) if x.device.platform == "cpu" else A @ x, b)
    assert_allclose(jax.jit(lambda x: jax.pure_callback(A.matvec, x, x))(b), a @ np.ones(9))
    with pytest.raises(TypeError, match=r"b is traced.*sellgpu\.jax\.solve"):
        jax.jit(lambda b: linalg.cg(A, b))(b)


def test_bad_arguments_are_refused_while_tracing(a, A):
    x, values = jnp.ones(6), jnp.ones(a.nnz)
    for error, message, call in [
        (ValueError, "dimension mismatch", lambda: A @ jnp.ones(7)),
        (ValueError, "must be a Python or NumPy number", lambda: x.sum() * A),
        (ValueError, "dimension mismatch", lambda: matmul(A, jnp.ones((7, 2)), values)),
        (ValueError, "y must have the result's shape", lambda: A.multadd(x, x)),
        (ValueError, "one for each entry", lambda: matmul(A, x, values[1:])),
        (ValueError, "values is complex", lambda: matmul(A, x, 1j * values)),
        (TypeError, "convert it once", lambda: matmul(a, x)),
        (TypeError, "with values, A must be a SELLMatrix", lambda: matmul(2 * A, x, values)),
    ]:
        with pytest.raises(error, match=message):
            jax.eval_shape(call)


def test_a_compiled_function_keeps_its_matrix(a, real_backend):
    A, x = SELLMatrix(a, backend=real_backend), jnp.ones(6)
    compiled, matrix = jax.jit(lambda x, A=A: A.T @ (A @ x)).lower(x).compile(), weakref.ref(A)
    del A
    jax.clear_caches()
    gc.collect()
    assert_allclose(compiled(x), a.T @ (a @ np.ones(6)))
    del compiled
    jax.jit(jnp.sin)(x)  # XLA drops its callbacks at a later call.
    gc.collect()
    assert matrix() is None

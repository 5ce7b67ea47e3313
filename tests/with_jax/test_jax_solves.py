"""`sellgpu.jax.solve`, under JAX's transforms. Dense solves give the right answers."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from support import numbers, poisson, with_values

from sellgpu import SELLMatrix, linalg
from sellgpu.jax import matmul, solve
from sellgpu.linalg._by_name import PreconditionerCache

jax = pytest.importorskip("jax", "0.11.2", reason="JAX 0.11.2 or later is not installed")
jnp = jax.numpy
check_grads = pytest.importorskip("jax.test_util").check_grads

# JAX passes an error from compiled code on as one of these, by the way that it was called.
FROM_XLA = (jax.errors.JaxRuntimeError, ValueError)


@pytest.fixture
def a():
    return (poisson(2) + sp.diags_array([0.5], offsets=[1], shape=(4, 4))).tocsr()


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_derivatives_to_second_order(a, real_backend, rng, dtype):
    A, b = SELLMatrix(a, dtype=dtype, backend=real_backend), numbers(rng, (4, 2), dtype)
    other = a + 0.2 * with_values(rng, a, dtype)
    assert_allclose(other @ np.asarray(solve(A, b, other.data, rtol=1e-13)), b)
    check_grads(lambda *given: solve(A, *given, rtol=1e-13), jax.device_put((b, other.data)), 2)


def test_hints_may_be_jax_arrays():
    sparse = pytest.importorskip("jax.experimental.sparse")
    step, one = sp.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(3, 4)), sp.eye_array
    G = sp.vstack([sp.kron(step, one(4)), sp.kron(one(4), step)], "csr")
    G.eliminate_zeros()
    curl = sp.hstack([-sp.kron(one(3), step), sp.kron(step, one(3))])
    a, points = curl.T @ curl + one(24), jnp.indices((4, 4)).reshape(2, -1).T
    A, hints = SELLMatrix(a), {"gradient": sparse.BCOO.from_scipy_sparse(G), "coordinates": points}
    x = jax.jit(lambda b: solve(A, b, M="auxiliary_space", rtol=1e-10, **hints))(jnp.ones(24))
    assert_allclose(a @ np.asarray(x), 1)


def test_transforms_together(a, A, rng):
    B, V = numbers(rng, (3, 4)), a.data + 0.2 * numbers(rng, (2, a.nnz))

    def loss(b, values):
        return solve(A, solve(A, b, values, x0=b, rtol=1e-13), rtol=1e-13).sum()

    @jax.jit
    def results(B, V):
        both = jax.vmap(jax.vmap(jax.grad(loss, (0, 1)), (0, None)), (None, 0))
        return both(B, V), jax.hessian(loss, 1)(B[0], V[0])

    (to_b, to_values), hessian = results(B, V)
    rows, columns = a.tocoo().coords
    for k in (1, 0):
        inverse = np.linalg.inv(sp.coo_array((V[k], (rows, columns))).toarray())
        X, y = B @ inverse.T, np.linalg.inv(a.toarray()).sum(0) @ inverse
        assert_allclose(np.asarray(to_b)[k], np.tile(y, (3, 1)))
        assert_allclose(np.asarray(to_values)[k], -y[rows] * X[:, columns])
    half = y[rows, None] * inverse[np.ix_(columns, rows)] * X[0, columns]
    assert_allclose(hessian, half + half.T, atol=1e-12)


def test_devices_add_up_their_gradients_to_the_values(a, rng, device):
    if device.platform != "cpu" or len(devices := jax.devices("cpu")) != 2:
        pytest.skip("this needs JAX to have two CPU devices")
    A, B, by_columns = SELLMatrix(a, backend="cpu"), numbers(rng, (4, 2)), jax.P(None, "columns")

    def columns(B, values):
        return matmul(A, B, values) + solve(A, B, values, rtol=1e-13)

    def gradient(function):
        return jax.jit(jax.grad(lambda values: function(B, values).sum()))(a.data)

    mesh = jax.sharding.Mesh(devices, ("columns",))
    sharded = jax.shard_map(
        columns, mesh=mesh, in_specs=(by_columns, jax.P()), out_specs=by_columns
    )
    assert_allclose(gradient(sharded), gradient(columns))
    assert_allclose(A @ jax.device_put(B, jax.NamedSharding(mesh, by_columns)), a @ B)


def test_one_preconditioner_serves_many_calls(real_backend, monkeypatch):
    A, b = SELLMatrix(a := poisson(30), backend=real_backend), jnp.ones(900)
    made, make = [], PreconditionerCache._build
    monkeypatch.setattr(
        PreconditionerCache, "_build", lambda *given: made.append(1) or make(*given)
    )

    def energy(values):
        return b @ solve(A, b, values, method="cg", M="multigrid", rtol=1e-10)

    x, (rows, columns) = sp.linalg.spsolve(a, np.ones(900)), a.tocoo().coords
    compiled = jax.jit(jax.grad(energy))
    for scale in (1, 1.01, 1.02):
        assert_allclose(compiled(scale * a.data), -x[rows] * x[columns] / scale**2, rtol=1e-7)
    assert_allclose(energy(a.data), x.sum())
    assert len(made) == 1
    assert_array_equal(A.tocsr().data, a.data)


@pytest.mark.parametrize("rtol", [0, 1e-9])
def test_a_small_derivative_is_not_lost_to_atol_or_x0(a, A, rtol):
    b, inverse = jnp.ones(4), np.linalg.inv(a.toarray())
    _, derivative = jax.linearize(lambda b: solve(A, b, rtol=rtol, atol=1e-9, x0=b), b)
    assert_allclose(derivative(1e-20 * b), 1e-20 * inverse.sum(1))
    assert_allclose(jax.linear_transpose(derivative, b)(1e-20 * b)[0], 1e-20 * inverse.sum(0))


def test_a_preconditioner_may_be_an_array_of_jax(a, A):
    """With the exact inverse, one iteration is enough only if it is the right way round."""
    M = jnp.asarray(inverse := np.linalg.inv(a.toarray()))
    found = jax.jit(jax.grad(lambda b: solve(A, b, M=M, maxiter=1).sum()))(jnp.ones(4))
    assert_allclose(found, inverse.sum(0))


def test_a_solver_is_an_operator_too(a, A):
    solver = linalg.Solver(A, rtol=1e-12)
    found = jax.jit(jax.grad(lambda b: (solver @ b).sum()))(jnp.ones(4))
    assert_allclose(found, np.linalg.inv(a.toarray()).sum(0))


def test_a_failed_solve_gives_no_gradient(a, A):
    b, x = jnp.ones(4), np.linalg.solve(a.toarray(), np.ones(4))
    with pytest.raises(np.linalg.LinAlgError, match=r"the solve failed.*'iteration limit'"):
        solve(A, b, maxiter=1)
    with pytest.raises(np.linalg.LinAlgError, match="for a derivative failed"):
        jax.grad(lambda b: solve(A, b, maxiter=1, x0=x).sum())(b)
    gradient = jax.jit(jax.grad(lambda b: solve(A, b, rtol=1e-12).sum()))  # which does not need x
    with pytest.raises(FROM_XLA, match=r"the solve failed.*'not finite'"):
        gradient(np.full(4, np.nan)).block_until_ready()
    assert_allclose(gradient(b), np.linalg.inv(a.toarray()).sum(0))


def test_a_backward_pass_refuses_new_values(a, A):
    x, backward = jax.vjp(lambda b: solve(A, b), jnp.ones(4))
    A.set_values(2 * a.data)
    with pytest.raises(RuntimeError, match="got new values"):
        backward(x)
    assert_allclose(solve(A, jnp.ones(4)), x / 2, rtol=1e-4)


def test_double_precision_needs_the_64_bit_types(a, A):
    with jax.enable_x64(False):
        with pytest.raises(ValueError, match=r"'jax_enable_x64', True.*dtype='float32'"):
            solve(A, np.ones(4))
        x = solve(SELLMatrix(A, dtype="float32"), np.ones(4))
    assert x.dtype == "float32"
    assert_allclose(a @ np.asarray(x), 1, rtol=1e-4)


def test_bad_arguments_are_refused_while_tracing(A):
    for error, message, call in [
        (ValueError, r"b must have shape \(4,\) or \(4, K\)", lambda b: solve(A, b[1:])),
        (ValueError, "A must be square", lambda b: solve(A @ sp.eye_array(4, 3), b)),
        (ValueError, "x0 must have the shape of b", lambda b: solve(A, b, x0=b[1:])),
        (ValueError, "x0 is complex", lambda b: solve(A, b, x0=1j * b)),
        (ValueError, "must not be 'lsmr'", lambda b: solve(A, b, method="lsmr")),
        (ValueError, "M must be", lambda b: solve(A, b, M="amg")),
        (TypeError, "M is traced", lambda b: solve(A, b, M=jnp.diag(b))),
        (TypeError, "no option 'tol'", lambda b: solve(A, b, tol=1)),
    ]:
        with pytest.raises(error, match=message):
            jax.eval_shape(call, jnp.ones(4))


@pytest.mark.filterwarnings("ignore:sellgpu sees an NVIDIA driver")
def test_a_conductivity_is_recovered():
    import conductivity_jax

    before, after = conductivity_jax.recover(side=8, steps=25)
    assert after < before / 4

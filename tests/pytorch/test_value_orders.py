"""The order of the values that `sellgpu.torch` takes, and of their gradient."""

import numpy as np
import pytest
import scipy.sparse as sp
from support import numbers, with_values

from sellgpu import SELLMatrix
from sellgpu.torch import matmul, solve

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script")  # PyTorch's own call


def backwards(a):
    coo = a.tocoo()
    return sp.coo_array((coo.data[::-1].copy(), (coo.row[::-1], coo.col[::-1])), a.shape)


def unsorted(a):
    coo = backwards(a[::-1])
    return sp.csr_array((coo.data, coo.col, a.indptr), a.shape)


def with_duplicates(a):
    coo = backwards(a)
    return sp.coo_array((np.tile(coo.data, 2), np.tile(coo.coords, 2)), a.shape)


FORMS = {
    "csc": sp.csc_array,
    "coo": backwards,
    "unsorted csr": unsorted,
    "duplicates": with_duplicates,
    "bsr": lambda a: sp.bsr_array(a, blocksize=(2, 2)),
}
# Each has ours, and the same with a dense matrix.
CALLS = {
    "matmul": (matmul, torch.matmul),
    "solve": (lambda *given, **more: solve(*given, rtol=1e-13, **more), torch.linalg.solve),
}


@pytest.fixture(params=[float, complex])
def a(rng, request):
    pattern = np.tri(4, k=1) - np.tri(4, k=-3)
    return sp.csr_array(with_values(rng, pattern, request.param) + 4 * sp.eye_array(4))


def densifier(given, put):
    """Returns the dense matrix as a function of `given.data`, by SciPy's reading of that."""
    units = []
    for unit in np.eye(given.data.size):
        (copy := given.copy()).data[...] = unit.reshape(given.data.shape)
        units.append(copy.toarray())
    return lambda values: torch.tensordot(values.flatten(), put(np.array(units)), 1)


def with_gradients(f, *arrays):
    y = f(*(inputs := [array.clone().requires_grad_() for array in arrays]))
    return y, torch.autograd.grad(y.sin().sum().real, inputs)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("call", CALLS)
def test_either_order_gives_the_matrix_and_a_gradient_in_that_order(
    a, real_backend, put, rng, form, call
):
    given, (ours, dense) = FORMS[form](a), CALLS[call]
    A, x = SELLMatrix(given, backend=real_backend), put(numbers(rng, (4, 2), a.dtype))
    with pytest.raises(ValueError, match=r"order='given'.*order='csr'"):
        ours(A, x, put(given.data))
    for order, source in [("given", given), ("csr", A.tocsr())]:
        matrix, inputs = densifier(source, put), (x, put(2 * source.data))
        torch.testing.assert_close(
            with_gradients(lambda x, v, order=order: ours(A, x, v, order=order), *inputs),
            with_gradients(lambda x, v, matrix=matrix: dense(matrix(v), x), *inputs),
        )


@pytest.mark.parametrize("call", CALLS)
def test_higher_derivatives_in_the_given_order(a, real_backend, put, rng, call):
    A = SELLMatrix(given := with_duplicates(a), backend=real_backend)
    inputs = [put(array, requires_grad=True) for array in (numbers(rng, 4, a.dtype), given.data)]

    def f(x, values):
        return CALLS[call][0](A, x, values, order="given")

    options = {"check_batched_grad": True, "fast_mode": True}
    assert torch.autograd.gradcheck(f, inputs, check_forward_ad=True, **options)
    assert torch.autograd.gradgradcheck(f, inputs, check_fwd_over_rev=True, **options)


def test_a_compiled_transpose_takes_the_given_order_and_asks_for_it(a, real_backend, put, rng):
    torch.compiler.reset()
    A, matrix = SELLMatrix(a, backend=real_backend), densifier(a, put)
    inputs = put(numbers(rng, 4, a.dtype)), put(2 * a.data)
    f = torch.compile(
        lambda x, v, order="given": matmul(A.T, x, v, order=order),
        fullgraph=True,
        backend="aot_eager",
    )
    wanted = with_gradients(lambda x, v: matrix(v).T @ x, *inputs)
    torch.testing.assert_close(with_gradients(f, *inputs), wanted)
    with pytest.raises(ValueError, match=r"order='given'.*order='csr'"):
        f(*inputs, None)


@pytest.mark.parametrize("call", [matmul, solve])
def test_errors(real_backend, put, call):
    A, x = SELLMatrix(sp.eye_array(2, format="csc"), backend=real_backend), put(np.ones(2))
    with pytest.raises(ValueError, match="order must be 'csr' or 'given', not 'csc'"):
        call(A, x, x, order="csc")
    with pytest.raises(ValueError, match=r"with order='given', values must have shape \(2,\)"):
        call(A, x, x[:1], order="given")

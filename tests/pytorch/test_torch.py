"""PyTorch tensors through the products."""

import subprocess
import sys

import numpy as np
import pytest
from support import GPU_BACKENDS, assert_product, numbers, with_lengths

from sellgpu import SELLMatrix
from sellgpu._operators.multiplier import Multiplier

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no GPU")
# PyTorch's forward mode calls its own deprecated functions.
scripts_on_first_use = pytest.mark.filterwarnings("ignore:.*torch.jit.script")


def array(tensor):
    return tensor.numpy(force=True)


def test_tensors_come_out_where_they_went_in(A, a, put, rng):
    X = put(numbers(rng, (6, 12), "complex64"))
    for x in [X[:, 0], X.real[:, ::3], X.T.contiguous().T, X.conj(), X.conj().imag, X[:, :0]]:
        for y in (A @ x, A.dot(x), (A + 0 * A) @ x):
            assert (type(y), y.device) == (torch.Tensor, x.device)
            assert_product(array(y), a, array(x))
    assert_product(array(A @ put(np.arange(6))), a, np.arange(6))
    y = put(numbers(rng, (3, 7)))
    assert_product(array(y @ A).T, a.T, array(y).T)
    assert_product(array(A.rmatvec(y)).T, a.T, array(y).T)


def test_a_loop_of_products(A, a, put, rng):
    """From the second on, a plain vector takes a shortcut, and no other must."""
    x = put(numbers(rng, 12))
    for operand in [x[:6], x[6:], x[::2], x[:1].expand(6), x[:6].float(), (1j * x).conj().imag[:6]]:
        assert_product(array(A @ operand), a, array(operand))
        assert_product(array(torch.matmul(A, operand)), a, array(operand))
    with torch.inference_mode():
        assert_product(array(A @ (x[:6] + 0)), a, array(x[:6]))
    torch.testing.assert_close(put(np.ones(7)) * A, put(a.sum(axis=0)))


def test_the_power_zero_returns_tensors_too(A, put):
    x = put(np.arange(6.0))
    assert torch.equal((A.T @ A) ** 0 @ x, x)


def test_nothing_is_copied(A, a, rng, monkeypatch):
    if (on_gpu := A.backend in GPU_BACKENDS) and not torch.cuda.is_available():
        pytest.skip("PyTorch sees no GPU")
    x, seen = torch.tensor(numbers(rng, 6), device="cuda" if on_gpu else "cpu"), []

    def spy(self, x, y, out, *factors):
        seen.extend(map(self.linear_map.backend.address, (x, out)))

    monkeypatch.setattr(Multiplier, "_run_block", spy)
    y = A @ x
    assert seen == [x.data_ptr(), y.data_ptr()]


def test_out_and_multadd(A, a, put, rng):
    x, y = numbers(rng, 6), numbers(rng, 7)
    out, weight = put(y), put(y, requires_grad=True)
    loss = (weight * out).sum()
    assert A.multadd(put(x), out, alpha=2, beta=-1, out=out) is out
    np.testing.assert_allclose(array(out), 2 * a @ x - y)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@scripts_on_first_use
@pytest.mark.parametrize("types", [(float, float), (complex, complex), (complex, float)])
def test_gradients(real_backend, put, rng, types):
    A = SELLMatrix(with_lengths(rng, [2, 0, 3], 4, types[0]), backend=real_backend)
    x, X, Y = (put(numbers(rng, s, types[1]), requires_grad=True) for s in [4, (4, 2), (3, 2)])
    factor = 2 - 1j if types[1] is complex else np.float64(2)
    for product, inputs in [
        (lambda x: A @ x, [x]),
        (lambda Y: Y.T @ A, [Y]),
        (lambda X, Y: (2 * A).multadd(X, Y, alpha=factor, beta=-factor), [X, Y]),
    ]:
        assert torch.autograd.gradcheck(product, inputs, check_forward_ad=True)
        assert torch.autograd.gradgradcheck(product, inputs)


@scripts_on_first_use
def test_function_transforms(A, a, put, rng):
    x, X, y = (put(numbers(rng, shape)) for shape in (6, (6, 3), 7))
    for jacobian in (torch.func.jacrev, torch.func.jacfwd):
        np.testing.assert_allclose(array(jacobian(lambda x: A @ x)(x)), a.toarray())
    found = torch.func.vmap(lambda x: A.multadd(x, y), in_dims=1)(X)
    np.testing.assert_allclose(array(found), (a @ array(X)).T + array(y))
    with torch.autograd.forward_ad.dual_level(), pytest.raises(ValueError, match="gradients"):
        A.matvec(torch.autograd.forward_ad.make_dual(x, x.clone()), out=y)


def test_the_gradient_of_a_sum_in_single_precision(A, a, put):
    x = put(np.ones((6, 3), "f4"), requires_grad=True)
    (A @ x).sum().backward()
    np.testing.assert_allclose(array(x.grad), a.T @ np.ones((7, 3)), rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda A, x: A @ x[:2], ValueError, "dimension mismatch"),
        (lambda A, x: A @ x.to(torch.float8_e5m2), TypeError, "e5m2, which NumPy lacks"),
        (lambda A, x: A @ x.to_sparse(), TypeError, "x must be a dense tensor"),
        (lambda A, x: A @ x.to("meta"), TypeError, "on meta"),
        (lambda A, x: A.matvec(x, out=np.ones(7)), TypeError, "out must be a tensor"),
        (lambda A, x: A.matvec(x, out=x.new_ones(3)), ValueError, "out must have"),
        (lambda A, x: A.multadd(x, np.ones(7)), TypeError, "y must be a tensor"),
        (lambda A, x: A.multadd(np.ones(6), x), TypeError, "y must be a NumPy or CuPy array"),
        (lambda A, x: A.matvec(x.requires_grad_(), out=x.new_ones(7)), ValueError, "gradients"),
    ],
)
def test_errors(A, put, call, error, message):
    with pytest.raises(error, match=message):
        call(A, put(np.ones(6)))


@needs_cuda
def test_a_product_follows_the_stream_of_pytorch_and_replays_from_its_graph(gpu_backend, a, rng):
    A, wanted = SELLMatrix(a, backend=gpu_backend), torch.tensor(numbers(rng, 6), device="cuda")
    x, stream, graph = torch.zeros_like(wanted), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        A @ x
        torch.cuda._sleep(400_000_000)
        y = A @ x.copy_(wanted)
        assert not stream.query()
        assert_product(array(y), a, array(wanted))
    with torch.cuda.graph(graph, stream=stream):
        y = A @ x
    x *= 2
    graph.replay()
    assert_product(array(y), a, array(x))


@needs_cuda
def test_a_block_with_scratch_replays_from_the_graph_of_pytorch(with_scratch, rng):
    (a, A), stream, graph = with_scratch, torch.cuda.Stream(), torch.cuda.CUDAGraph()
    X = torch.tensor(numbers(rng, (40, a.shape[1])), device="cuda").T
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        A @ X
    with torch.cuda.graph(graph, stream=stream):  # which forbids cudaMalloc
        Y = A @ X
    graph.replay()
    assert_product(array(Y[:, -1]), a, array(X[:, -1]))


def test_pytorch_is_not_imported_unasked():
    code = (
        "import sys, scipy.sparse, sellgpu;"
        "sellgpu.SELLMatrix(scipy.sparse.eye_array(2), backend='cpu').T @ [[1, 2], [3, 4]];"
        "import sellgpu.torch;"
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)

"""`sellgpu.torch`: gradients to a matrix's values, and through a solve."""

from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, aslinearoperator
from support import assert_product, numbers, poisson, with_lengths, with_values

from sellgpu import SELLMatrix, linalg
from sellgpu.linalg._by_name import PreconditionerCache
from sellgpu.torch import matmul, solve

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script")  # PyTorch's own call
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no GPU")

# Those of the matrix, the vectors and the values.
TYPES = [(float,) * 3, (complex,) * 3, (float, complex, float), (complex, float, float)]


def check_derivatives(f, inputs):
    options = {"check_batched_grad": True, "fast_mode": True}
    assert torch.autograd.gradcheck(f, inputs, check_forward_ad=True, **options)
    assert torch.autograd.gradgradcheck(f, inputs, check_fwd_over_rev=True, **options)


@pytest.mark.parametrize("types", TYPES)
@pytest.mark.parametrize("shape", [(4,), (4, 3), (2, 4, 2)])
def test_matmul(real_backend, put, rng, types, shape):
    A = SELLMatrix(a := with_lengths(rng, [2, 0, 3], 4, types[0]), backend=real_backend)
    new, x = with_values(rng, a, types[2]), numbers(rng, shape, types[1])
    inputs = put(x, requires_grad=True), put(new.data, requires_grad=True)
    np.testing.assert_allclose(matmul(A, *inputs).numpy(force=True), new.toarray() @ x)
    np.testing.assert_allclose(matmul(A, inputs[0]).numpy(force=True), a.toarray() @ x)
    check_derivatives(lambda x, values: matmul(A, x, values), inputs)


@pytest.mark.parametrize("types", TYPES)
@pytest.mark.parametrize("shape", [(3,), (3, 2)])
def test_solve(real_backend, put, rng, types, shape):
    new = with_values(rng, np.tri(3, k=1), types[2]) + 3 * sp.eye_array(3)
    A, b = SELLMatrix(new, dtype=types[0], backend=real_backend), numbers(rng, shape, types[1])
    inputs = put(b, requires_grad=True), put(2 * new.data, requires_grad=True)
    x = solve(A, *inputs, rtol=1e-13)
    np.testing.assert_allclose(2 * new @ x.numpy(force=True), b)
    check_derivatives(lambda b, values: solve(A, b, values, rtol=1e-13), inputs)
    assert torch.autograd.gradcheck(
        lambda b: solve(2 * A, b, rtol=1e-13), inputs[0], fast_mode=True
    )


def test_values_serve_one_call(A, a, put):
    """Each product keeps its own until the backward pass, whatever happens to the matrix."""
    x, values = put(np.ones(6), requires_grad=True), put(a.data)
    y = matmul(A.T, matmul(A, x, 2 * values), 3 * put(a.data), order="given")
    np.testing.assert_array_equal(A.tocsr().data, a.data)
    A.set_values(0 * a.data)
    y.sum().backward()
    torch.testing.assert_close(x.grad, put(6 * a.T @ a @ np.ones(6)))
    y = matmul(A, x, values)
    values += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_autocast(a, real_backend, put, device):
    A, layer = SELLMatrix(a, dtype="f4", backend=real_backend), torch.nn.Linear(2, 3, device=device)
    values = put(a.data, dtype=torch.bfloat16, requires_grad=True)
    with torch.autocast(device, torch.bfloat16):
        x = layer(put(np.ones((6, 2), "f4")))
        y, z = A @ x, matmul(A, x, values)
    assert (x.dtype, y.dtype, z.dtype) == (torch.bfloat16, torch.float32, torch.float32)
    assert_product(y.numpy(force=True), a.astype("f4"), x.float().numpy(force=True))
    (y + z).sum().backward()
    torch.testing.assert_close(values.grad, x.float().sum(1)[a.indices].bfloat16())
    wanted = torch.full_like(layer.bias, 2 * a.sum())
    torch.testing.assert_close(layer.bias.grad, wanted, atol=0.05, rtol=0.05)


@pytest.mark.parametrize(("shape", "columns"), [((0, 0), 2), ((2, 2), 0), ((2, 2), 1)])
def test_nothing_to_multiply(real_backend, put, shape, columns):
    A = SELLMatrix(sp.csr_array(shape), backend=real_backend)
    x, values = (put(np.ones(size), requires_grad=True) for size in ((shape[1], columns), 0))
    matmul(A, x, values).sum().backward()
    assert (x.grad.count_nonzero(), values.grad.shape) == (0, (0,))
    assert solve(A, 0 * x, values).shape == x.shape


@pytest.fixture
def system(real_backend, put):
    a = poisson(6) + sp.diags_array([0.5], offsets=[1], shape=(36, 36))
    return a, SELLMatrix(a, backend=real_backend), put(np.ones(36), requires_grad=True)


def test_the_adjoint_solve_has_the_adjoint_of_the_preconditioner(system, put):
    """With the exact inverse, one iteration is enough only if it is the right way round."""
    a, A, b = system
    inverse = np.linalg.inv(a.toarray())
    dense = put(inverse)
    adjoint = SimpleNamespace(shape=a.shape, matvec=dense.T.mv)
    for M in [
        SELLMatrix(sp.csr_array(inverse), backend=A.backend),
        *(sp.csr_array(inverse), inverse, aslinearoperator(inverse), dense, dense.to_sparse()),
        SimpleNamespace(shape=a.shape, matvec=dense.mv, rmatvec=dense.T.mv),
        SimpleNamespace(shape=a.shape, matvec=dense.mv, rmatvec=dense.T.mv, H=adjoint),
    ]:
        found = torch.autograd.grad(solve(A, b, M=M, maxiter=1).sum(), b)[0]
        torch.testing.assert_close(found, dense.sum(0))
    M = LinearOperator(a.shape, lambda r: r / 4)  # which has no adjoint
    found = torch.autograd.grad(solve(A, b, M=M, rtol=1e-10).sum(), b)[0]
    torch.testing.assert_close(found, dense.sum(0))


@pytest.mark.parametrize("options", [{"M": "jacobi"}, {"method": "auto", "M": "auto"}])
def test_a_named_preconditioner_is_made_once(system, put, monkeypatch, options):
    (a, A, b), made, make = system, [], PreconditionerCache._build
    monkeypatch.setattr(
        PreconditionerCache, "_build", lambda *arguments: made.append(1) or make(*arguments)
    )
    solve(A, b, put(a.data), rtol=1e-10, **options).sum().backward()
    torch.testing.assert_close(b.grad, put(np.linalg.inv(a.toarray()).sum(0)))
    solve(A, b, put(1.01 * a.data), rtol=1e-9, **options)
    assert len(made) == 1


def test_a_solve_may_precondition_another_with_the_same_pattern(system, put):
    a, A, b = system

    def inner(r):
        return solve(A, r, put(2 * a.data), rtol=1e-12)

    x = solve(A, b, put(a.data), M=SimpleNamespace(shape=a.shape, matvec=inner), rtol=1e-10)
    torch.testing.assert_close(x, put(np.linalg.inv(a.toarray()).sum(1)))


def test_cg_does_not_take_the_matrix_for_its_adjoint(real_backend, put):
    a = poisson(3) + sp.diags_array([0.01], offsets=[1], shape=(9, 9))
    b = put(np.ones(9), requires_grad=True)
    solve(SELLMatrix(a, backend=real_backend), b, method="cg", rtol=1e-10).sum().backward()
    torch.testing.assert_close(b.grad, put(np.linalg.inv(a.toarray()).sum(0)))


@pytest.mark.parametrize("rtol", [0, 1e-9])
def test_a_small_gradient_is_not_lost_to_atol_or_x0(system, put, rtol):
    a, A, b = system
    x = solve(A, b, rtol=rtol, atol=1e-9, x0=b)
    (1e-20 * x.sum()).backward()
    torch.testing.assert_close(1e20 * b.grad, put(np.linalg.inv(a.toarray()).sum(0)))


def test_a_failed_solve_gives_no_gradient(system, put):
    a, A, b = system
    with pytest.raises(torch.linalg.LinAlgError, match=r"the solve failed.*'iteration limit'"):
        solve(A, b, maxiter=2)
    x = solve(A, b, maxiter=2, x0=np.linalg.solve(a.toarray(), np.ones(36)))
    with pytest.raises(torch.linalg.LinAlgError, match="for a derivative failed"):
        x.sum().backward()
    with pytest.raises(torch.linalg.LinAlgError, match="not finite"):
        solve(A, b).backward(put(np.full(36, np.nan)))
    assert b.grad is None


def test_a_solve_saves_only_its_solution_and_the_values(system, put):
    (a, A, b), saved = system, []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.numel()) or t, id):
        solve(A, b, put(a.data, requires_grad=True), M=linalg.jacobi(A), rtol=1e-12)
    assert saved == [36, a.nnz]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda A, x: matmul(A, x.tolist()), TypeError, "x must be a tensor, not a list"),
        (lambda A, x: matmul(A.tocsr(), x), TypeError, "convert it once"),
        (lambda A, x: matmul(A, x, np.ones(2)), TypeError, "values must be a tensor, since x is"),
        (lambda A, x: matmul(A, x, x[:1]), ValueError, r"values must have shape \(2,\)"),
        (lambda A, x: matmul(A, x[:1], x), ValueError, "dimension mismatch"),
        (lambda A, x: matmul(A, x, 1j * x), ValueError, "values is complex"),
        (lambda A, x: matmul(A, x, 1e300 * x), ValueError, "overflows the stored float32"),
        (lambda A, x: matmul(2 * A, x, x), TypeError, "with values, A must be a SELLMatrix"),
        (lambda A, x: solve(A, x[:1]), ValueError, r"b must have shape \(2,\) or \(2, K\)"),
        (lambda A, x: solve(A @ sp.eye_array(2, 3), x), ValueError, "A must be square"),
        (lambda A, x: solve(A, x, method="lsmr"), ValueError, "must not be 'lsmr'"),
        (lambda A, x: solve(A, x, tol=1), TypeError, "tol"),
        (lambda A, x: solve(A, x, rtol=-1), ValueError, "rtol must be"),
    ],
)
def test_errors(real_backend, put, call, error, message):
    with pytest.raises(error, match=message):
        call(SELLMatrix(sp.eye_array(2), dtype="f4", backend=real_backend), put(np.ones(2)))


@needs_cuda
def test_a_training_step_replays_from_a_graph(gpu_backend, a, rng):
    """This is PyTorch's recipe: a warm-up on a side stream, and then a capture on another."""
    A, graph = SELLMatrix(a, backend=gpu_backend), torch.cuda.CUDAGraph()
    x, values = (
        torch.tensor(numbers(rng, size), device="cuda", requires_grad=True)
        for size in ((6, 8), a.nnz)
    )
    square = A.T @ A

    def step():
        y = matmul(A, square @ x, values).sin().sum() + (A @ x[:, 0].contiguous()).sum()
        return torch.autograd.grad(y, (x, values))

    (side := torch.cuda.Stream()).wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        found = step()
    for _ in range(2):
        values.detach().mul_(2)
        graph.replay()
        torch.testing.assert_close(found, step())


@pytest.mark.filterwarnings("ignore:sellgpu sees an NVIDIA driver")
def test_a_conductivity_is_recovered(device):
    import conductivity

    before, after = conductivity.recover(side=8, steps=25, device=device)
    assert after < before / 4


@pytest.mark.filterwarnings("ignore:sellgpu sees an NVIDIA driver")
def test_a_graph_network_learns_which_edges_mislead(device):
    import graph_network

    fixed, learned = (graph_network.train(400, learns, device=device) for learns in (False, True))
    assert learned > max(fixed + 0.1, 0.9)


def test_a_solve_in_single_precision_succeeds_at_its_rounding_limit():
    a = poisson(48)
    A, b = SELLMatrix(a, dtype="float32", backend="cpu"), torch.ones(48**2, requires_grad=True)
    x = solve(A, b)
    x.mean().backward()
    wanted = sp.linalg.spsolve(a, np.ones(48**2))
    np.testing.assert_allclose(x.detach(), wanted, rtol=1e-5)
    np.testing.assert_allclose(b.grad, wanted / 48**2, rtol=1e-5)

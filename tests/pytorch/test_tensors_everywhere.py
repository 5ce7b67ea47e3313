"""Tensors in the calls that carry no gradient."""

import numpy as np
import pytest
import scipy.sparse as sp
from support import assert_same_csr, numbers, poisson

import sellgpu
from sellgpu import SELLMatrix, linalg, vector
from sellgpu._matrix import sell_matrix

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no GPU")
pytestmark = [
    pytest.mark.filterwarnings("ignore:Sparse (.* tensor support|invariant checks)"),
    pytest.mark.filterwarnings("ignore:.*torch.jit.script"),
    pytest.mark.filterwarnings("ignore:sellgpu sees an NVIDIA driver"),
]


@pytest.mark.parametrize("layout", ["sparse_coo", "sparse_csr", "sparse_csc"])
def test_sparse_tensors(a, real_backend, put, layout):
    def convert(dense, **options):
        tensor = dense.to_sparse(layout=getattr(torch, layout))
        return SELLMatrix(tensor, backend=real_backend, **options)

    dense = put(a.toarray())
    assert_same_csr((A := convert(dense)).tocsr(), a)
    assert_same_csr(convert(dense, dtype=torch.complex64).tocsr(), a.astype("complex64"))
    for other in (dense.bfloat16(), dense.half(), dense > 0, 0 * dense, dense[:0]):
        np.testing.assert_array_equal(convert(other).toarray(), other.double().cpu())
    A.set_values(dense.triu().to_sparse(layout=getattr(torch, layout)))
    np.testing.assert_array_equal(A.toarray(), np.triu(a.toarray()))


def test_duplicates_are_summed_and_broken_indices_named(real_backend, put):
    def convert(columns):
        indices, values = put([[1, 0, 1], columns]), put([1j, 2, 4]).conj()
        return SELLMatrix(torch.sparse_coo_tensor(indices, values, (2, 2)), backend=real_backend)

    assert convert([0, 1, 0]).toarray().tolist() == [[0, 2], [4 - 1j, 0]]
    with pytest.raises(ValueError, match="row 0, column 5, outside its shape"):
        convert([0, 5, 0])


def test_the_hints_for_other_tensors_work(put):
    dense = put(np.eye(2))
    for tensor in (dense, dense.to_sparse_bsr((2, 2))):
        with pytest.raises(TypeError, match=r"a\.to_sparse\(\)"):
            SELLMatrix(tensor)
        assert SELLMatrix(tensor.to_sparse()).toarray().tolist() == dense.tolist()
    for tensor in (dense.to_sparse(1), dense[None].to_sparse_csr()):
        with pytest.raises(ValueError, match="2 dimensions, both sparse"):
            SELLMatrix(tensor)


def test_a_sparse_tensor_is_read_where_it_lies(a, real_backend, put, monkeypatch):
    tensor, seen, read = put(a.toarray()).to_sparse_csr(), [], sell_matrix.read_with_order

    def spy(backend, given, dtype):
        for array in (given.indptr, given.indices, given.data):
            seen.append(array.data.ptr if tensor.is_cuda else array.ctypes.data)
        return read(backend, given, dtype)

    monkeypatch.setattr(sell_matrix, "read_with_order", spy)
    SELLMatrix(tensor, backend=real_backend)
    parts = tensor.crow_indices(), tensor.col_indices(), tensor.values()
    assert seen == [part.data_ptr() for part in parts]


@pytest.mark.parametrize("name", ["cg", "minres", "bicgstab", "gmres", "lsmr", "krylov"])
def test_solvers(real_backend, put, rng, name):
    a, b = poisson(3), put(numbers(rng, 9))
    dense = put(a.toarray())
    for A in (SELLMatrix(a, backend=real_backend), dense.to_sparse_csr(), dense):
        result = getattr(linalg, name)(A, b, x0=b)
        x = result.x if name == "krylov" else result[0]
        torch.testing.assert_close(dense @ x, b, atol=1e-3, rtol=0)


def test_callbacks_get_tensors(real_backend, put):
    A, b, seen = SELLMatrix(poisson(3), backend=real_backend), put(np.ones(9)), []
    x, _ = linalg.cg(A, b, M=linalg.jacobi(put(A.toarray()).to_sparse()), callback=seen.append)
    assert len(seen) > 1
    assert torch.equal(seen[-1], x)


def test_vector_operations(put, rng):
    x, y, z = put(numbers(rng, (3, 5)))
    weight = x.clone().requires_grad_()
    loss, outs, wanted = (weight * z).sum(), [y.clone(), z.clone()], x @ y
    assert vector.linear_sum(2, x, put(-1.0), y, out=z) is z
    torch.testing.assert_close(z, 2 * x - y)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    assert vector.scale([1, 2], x, out=outs) is outs
    torch.testing.assert_close(outs, [x, 2 * x])
    torch.testing.assert_close(vector.vdot(x, y), wanted)
    torch.testing.assert_close(vector.inv_test(x), (1 / x, put(True)))
    torch.testing.assert_close(vector.abs((1j * x).conj().imag), abs(x))
    torch.testing.assert_close(vector.scale(1, x.bfloat16()), x.bfloat16().float())
    with pytest.raises(ValueError, match="lazily conjugated"):
        vector.fill(1j, (1j * x).conj())


def test_assembly(real_backend, put):
    dofs, signs = put([[0, 1], [1, 2], [2, -1]]), put([[1, -1], [1, 1], [1, 1]])
    assembler = sellgpu.Assembler.from_elements(dofs, (3, 3), signs=signs, backend=real_backend)
    values = sellgpu.element_matrices([[[-1.0, 1.0]]], put(np.ones((3, 1))))
    assert (type(values), values.device) == (torch.Tensor, dofs.device)
    assembler.refill(A := assembler.matrix(values), values, add=True)
    assert A.toarray().tolist() == [[2, 2, 0], [2, 4, -2], [0, -2, 4]]
    assert sellgpu.Assembler(*dofs.T, (3, 3), backend=real_backend).nnz == 2


CALLS = {
    "values": lambda A, x: A.set_values(x),
    "b": lambda A, x: linalg.cg(A, x),
    "x0": lambda A, x: linalg.krylov(A, x.detach(), x),
    "X": lambda A, x: vector.linear_combination([1, 1], [x.detach(), x]),
    "c": lambda A, x: vector.scale(x[0], x.detach()),
    "qdata": lambda A, x: sellgpu.element_matrices([[1.0]], x[:, None]),
}


@pytest.mark.parametrize("name", CALLS)
def test_no_gradient_is_dropped(real_backend, put, name):
    A, x = SELLMatrix(sp.eye_array(2), backend=real_backend), put(np.ones(2), requires_grad=True)
    with pytest.raises(ValueError, match=f"{name} is due a gradient"):
        CALLS[name](A, x)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(ValueError, match="due a gradient"):
        CALLS[name](A, torch.autograd.forward_ad.make_dual(x.detach(), x.detach()))
    with torch.no_grad():
        CALLS[name](A, x)


def test_calls_without_gradients_refuse_to_be_traced(put):
    x = put(np.ones((2, 3)))
    with pytest.raises(RuntimeError, match="would take x for a constant"):
        torch.fx.experimental.proxy_tensor.make_fx(lambda x: vector.abs(x))(x)
    with pytest.raises(TypeError, match="x has no memory of its own"):
        torch.func.vmap(vector.abs)(x)
    with pytest.raises(ValueError, match="a is due a gradient"):
        SELLMatrix(x.to_sparse().requires_grad_())


def test_an_operand_can_still_be_resized(A):
    x, X = torch.ones(6, dtype=torch.float64), torch.ones(6, 2)
    for tensor in (x, X, A @ x, A @ X):
        vector.abs(tensor)
        assert tensor.resize_(1000).numel() == 1000


@needs_cuda
def test_a_result_is_kept_for_a_stream_that_it_was_recorded_on(gpu_backend):
    x, side = torch.ones(10**5, device="cuda"), torch.cuda.Stream()
    y, found = vector.scale(2, x, backend=gpu_backend), torch.empty_like(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(200_000_000)
        found.copy_(y)
    y.record_stream(side)
    del y
    vector.scale(3, x, backend=gpu_backend)  # which would take the same memory
    torch.cuda.synchronize()
    assert (found == 2).all()


@needs_cuda
def test_calls_follow_the_stream_of_pytorch(gpu_backend):
    A = SELLMatrix(sp.eye_array(1000), backend=gpu_backend)
    x = torch.zeros(1000, dtype=torch.float64, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for value in (2.0, 4.0):  # The first round waits, as it builds what the second uses.
            torch.cuda._sleep(200_000_000)
            A.set_values(vector.scale(2, x.fill_(value)))
            assert (linalg.cg(A, x)[0] == 0.5).all()

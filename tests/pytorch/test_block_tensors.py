import numpy as np
import pytest
from support import numbers, poisson

from sellgpu import SELLMatrix, block_array, linalg

torch = pytest.importorskip("torch")


@pytest.fixture
def saddle(rng):
    """A block operator with a dense tensor in it, its first block, and its matrix."""
    A, u = SELLMatrix(a := poisson(3), backend="cpu"), numbers(rng, (9, 2))
    U = linalg.aslinearoperator(torch.tensor(u), backend="cpu")
    K = block_array([[A + U @ U.T, torch.tensor(u)], [2 * U.T, None]])
    return K, A, torch.tensor(np.block([[a + u @ u.T, u], [2 * u.T, np.zeros((2, 2))]]))


def test_blocks_have_gradients_and_compile(saddle, rng):
    K, _, k = saddle
    x = torch.tensor(numbers(rng, (11, 2)), requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: K @ x, x)
    compiled = torch.compile(lambda x: (2 * K.T) @ (K @ x), backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(compiled(x), 2 * k.T @ k @ x)


def test_a_backward_pass_sees_new_values_in_a_block(saddle):
    K, A, _ = saddle
    y = K @ torch.ones(11, dtype=torch.float64, requires_grad=True)
    A.set_values(np.ones(A.nnz))
    with pytest.raises(RuntimeError, match="values"):
        y.sum().backward()


def test_tensors_index_and_scale(saddle):
    K, _, k = saddle
    rows, factors = torch.tensor([3, 0]), torch.arange(11.0, dtype=torch.float64)
    np.testing.assert_allclose(K[rows[:, None], rows].toarray(), k[rows[:, None], rows].numpy())
    np.testing.assert_allclose(K[:, factors > 4].toarray(), k[:, 5:].numpy())
    np.testing.assert_allclose(K.multiply(factors).toarray(), (k * factors).numpy())

import pytest
from support import with_lengths

from sellgpu import SELLMatrix


@pytest.fixture(params=["cpu", "cuda"], ids=["host", "device"])
def device(request):
    import torch

    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch sees no GPU")
    return request.param


@pytest.fixture
def put(device):
    import torch

    return lambda array, **more: torch.tensor(array, device=device, **more)


@pytest.fixture
def a(rng):
    return with_lengths(rng, rng.integers(0, 5, 7), 6)


@pytest.fixture
def A(a, real_backend):
    return SELLMatrix(a, backend=real_backend)

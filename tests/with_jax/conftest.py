import os

import pytest
from support import with_lengths

from sellgpu import SELLMatrix

# JAX would otherwise take three quarters of a GPU's memory, in each of pytest's processes.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")


@pytest.fixture(autouse=True, params=["cpu", "gpu"], ids=["host", "device"])
def device(request):
    """Each test runs with JAX's arrays on this device, and with its 64-bit types on."""
    import jax

    try:
        device = jax.devices(request.param)[0]
    except RuntimeError:
        pytest.skip("JAX sees no GPU")
    with jax.default_device(device), jax.enable_x64():
        yield device


@pytest.fixture
def a(rng):
    return with_lengths(rng, rng.integers(1, 5, 7), 6)


@pytest.fixture
def A(a, real_backend):
    return SELLMatrix(a, backend=real_backend)

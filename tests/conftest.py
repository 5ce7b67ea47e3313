import numpy as np
import pytest
from simt import SimtBackend
from support import GPU_BACKENDS, require

from sellgpu import _backends
from sellgpu._plan import DeviceLimits


def pytest_addoption(parser):
    parser.addoption("--no-memory-pool", action="store_true", help="for compute-sanitizer")


def pytest_configure(config):
    if config.getoption("--no-memory-pool"):
        import cupy

        cupy.cuda.set_allocator(None)


@pytest.fixture(autouse=True)
def no_backend_override(monkeypatch):
    monkeypatch.delenv("SELLGPU_BACKEND", raising=False)


@pytest.fixture
def rng():
    return np.random.default_rng(2024)


def _backend_fixture(*names):
    @pytest.fixture(params=names)
    def fixture(request, monkeypatch):
        if request.param == "simt":
            monkeypatch.setitem(_backends.FACTORIES, "simt", SimtBackend)
        require(request.param)
        return request.param

    return fixture


backend = _backend_fixture("cpu", "simt", *GPU_BACKENDS)
# The shim is too slow for large matrices and whole solves.
real_backend = _backend_fixture("cpu", *GPU_BACKENDS)
tiled_backend = _backend_fixture("simt", *GPU_BACKENDS)
gpu_backend = _backend_fixture(*GPU_BACKENDS)


@pytest.fixture
def small_cache(tiled_backend, monkeypatch):
    """A device so small that a test's matrix needs column panels or hot columns."""
    factory = _backends.FACTORIES[tiled_backend]

    def shrunk(device, threads):
        opened = factory(device, threads)
        opened.limits = DeviceLimits(1, 128, 4, 1 << 16, l1_bytes=4096, l2_bytes=1 << 16)
        return opened

    monkeypatch.setitem(_backends.FACTORIES, tiled_backend, shrunk)
    return tiled_backend

import gc
import os
import signal
import threading

import numpy as np
import pytest
import scipy.sparse as sp
from simt import SimtBackend
from support import GPU_BACKENDS, mixture, require, shrink, with_values

from sellgpu import SELLMatrix, _backends
from sellgpu._backends.limits import DeviceLimits
from sellgpu.linalg._budget import Budget


def pytest_addoption(parser):
    parser.addoption("--no-memory-pool", action="store_true", help="for compute-sanitizer")


def pytest_configure(config):
    # Some tests press Ctrl-C, which a shell's background job would ignore.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if config.getoption("--no-memory-pool"):
        import cupy

        cupy.cuda.set_allocator(None)


@pytest.fixture
def press_ctrl_c():
    """Gives a function that presses it once, after so many seconds. An unheard one fails the test.

    The garbage collector rests meanwhile, since JAX gives it a callback that swallows exceptions.
    """

    def press(seconds):
        threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGINT)).start()
        signal.alarm(120)

    handler = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("Ctrl-C was not heard"))
    gc.disable()
    yield press
    gc.enable()
    signal.alarm(0)
    signal.signal(signal.SIGALRM, handler)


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
def costly_factors(monkeypatch):
    """Makes "auto" treat a test's small matrix as one that is too large to factorise at once."""
    monkeypatch.setattr(Budget, "_is_within", lambda budget, seconds: True)


@pytest.fixture
def small_cache(tiled_backend, monkeypatch):
    """A device so small that a test's matrix needs column panels or hot columns."""
    limits = DeviceLimits(1, 128, 4, 1 << 16, l1_bytes=4096, l2_bytes=1 << 16)
    shrink(monkeypatch, tiled_backend, limits)
    return tiled_backend


@pytest.fixture(params=["carries", "panels", "hot columns"])
def with_scratch(request, gpu_backend, rng):
    """A matrix and its SELLMatrix, whose product needs that kind of scratch."""
    if request.param == "carries":
        a = mixture(rng)
        A = SELLMatrix(a, backend=gpu_backend, blocky=2, chunks_per_block=1)
        return a, A
    rows, entries, n = 600 if request.param == "panels" else 300_000, 6_000_000, 10**6
    columns = rng.integers(0, n, entries)
    if request.param == "hot columns":
        columns[::2] -= columns[::2] % 500
    pattern = sp.coo_array(
        (np.ones(entries), (np.arange(entries) * rows // entries, columns)), (rows, n)
    )
    a = with_values(rng, pattern)
    A = SELLMatrix(a, backend=gpu_backend)
    layout = A._stored.layout
    assert layout.panels > 1 if request.param == "panels" else len(layout.hot_columns) > 0
    return a, A

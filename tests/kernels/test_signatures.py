"""Every back end checks a kernel's arguments in the same way, before it launches anything."""

import numpy as np
import pytest
import simt

from sellgpu import _cpu, _kernels
from sellgpu._backends import open_named
from sellgpu._csr.arrays import Csr
from sellgpu._kernels.signatures import signature


@pytest.fixture
def opened(backend):
    opened = open_named(backend, None, None)
    with opened.activate():
        yield opened


def identity(opened):
    arrays = np.arange(3, dtype=np.int64), np.arange(2, dtype=np.int32), np.ones(2)
    return Csr((2, 2), *map(opened.asarray, arrays))


def run(opened, kernel, types, *arguments):
    opened.run(kernel, types, 2, *arguments)


def bind_and_call(opened, kernel, types, *arguments):
    opened.bind_arrays(kernel, types, 2, *arguments[:1])(*arguments[1:])


launches = pytest.mark.parametrize("launch", [run, bind_and_call])


@launches
def test_a_matrix_an_array_an_address_and_none(opened, launch):
    a, x, sums = identity(opened), opened.asarray(np.array([2.0, 3.0])), opened.xp.zeros(2)
    launch(opened, "add_row_magnitudes", ["float64"], 2, a, x, None, None, opened.address(sums))
    assert opened.to_host(sums).tolist() == [2, 3]


@launches
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a, x: (a, x, None), "add_row_magnitudes<float64> takes 7 arguments, not 6"),
        (lambda a, x: (a, x, None, x, x), "takes 7 arguments, not 8"),
        (lambda a, x: (x, x, None, x), "argument 3 of .* must be a matrix with indptr"),
        (lambda a, x: (a, 1.0, None, x), "argument 4 of .* must be an array .*, not float"),
        (lambda a, x: (a, a, None, x), "argument 4 of .* must be an array .*, not Csr"),
        (lambda a, x: (a, a.indptr, None, x), "argument 4 of .* must hold float64, not int64"),
        (lambda a, x: (a._replace(indices=a.indptr), x, None, x), "32-bit integers, not int64"),
        (lambda a, x: (a._replace(data=x.view("f4")), x, None, x), "float64, not float32"),
    ],
)
def test_wrong_arrays(opened, launch, change, message):
    x = opened.xp.zeros(2)
    with pytest.raises(TypeError, match=message):
        launch(opened, "add_row_magnitudes", ["float64"], 2, *change(identity(opened), x), x)
    assert not opened.to_host(x).any()


@launches
def test_wrong_numbers(opened, launch):
    x, integers = opened.xp.zeros(2), opened.xp.zeros(2, np.int32)
    for limit in (1j, 1, None):
        with pytest.raises(TypeError, match="argument 3 of find_large<void> must be a float"):
            launch(opened, "find_large", (), x, limit, None)
    for size in (1.0, None, integers[:1]):
        with pytest.raises(TypeError, match="argument 2 of number_blocks<void> must be an integer"):
            launch(opened, "number_blocks", (), size, integers)


def test_declarations_give_the_signatures_that_the_compiler_does():
    compiled = simt.module().kernels
    assert {name: signature(name) for name in compiled} == compiled


def test_cpu_threads_take_what_a_gpu_does():
    """Sweeps differ only in the types of scratch that the CPU does not use."""
    shared = _cpu.kernels.keys() & simt.module().kernels.keys()
    assert len(shared) > 100
    assert all(_cpu.kernels[name][::2] == signature(name)[::2] for name in shared)


def test_no_two_kernels_have_one_name():
    """`cupy` finds a kernel's file by its name."""
    declared = sum(text.count("__global__ void") for text in _kernels.texts().values())
    assert declared == len({name.partition("<")[0] for name in simt.module().kernels})

"""DLPack arrays as arguments, with no other library than NumPy."""

import dataclasses
import inspect
from types import SimpleNamespace

import numpy as np
import pytest
from support import poisson

from sellgpu import SELLMatrix, linalg, vector
from sellgpu._interop import takes_tensors


class Bare:
    """It has DLPack, and nothing else."""

    def __init__(self, array):
        self.array = np.asarray(array)

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class Standard(Bare):
    """It follows the array API standard."""

    shape, ndim = property(lambda x: x.array.shape), property(lambda x: x.array.ndim)

    def __array_namespace__(self):
        return SimpleNamespace(from_dlpack=Standard)


@dataclasses.dataclass(frozen=True)
class Result:
    x: object
    names: object
    count: int


def test_the_function_sees_the_memory_and_the_user_gets_their_kind():
    given = Standard(np.ones((3, 2)))

    @takes_tensors
    def function(x, more):
        """Its docstring."""
        assert np.shares_memory(x, given.array)
        assert [type(part) for part in more] == [np.ndarray, int]
        return x, [more[0], np.float64(2)], Result(x, np.array(["a"]), 3)

    x, (part, number), result = function(given, more=[Bare([1]), 2])
    found = [x, part, number, *dataclasses.astuple(result)]
    assert list(map(type, found)) == [Standard, Standard, np.float64, Standard, np.ndarray, int]
    assert (function.__doc__, str(inspect.signature(function))) == ("Its docstring.", "(x, more)")
    with pytest.raises(TypeError, match="takes 2 positional arguments"):
        function(given, 1, 2)


@pytest.mark.parametrize(("kind", "returned"), [(Standard, Standard), (Bare, np.ndarray)])
def test_products_and_vectors(backend, kind, returned):
    A, x = SELLMatrix(a := poisson(2), backend=backend), np.arange(4.0)
    A.set_values(kind(2 * a.data))
    for found, wanted in [
        (A @ kind(x), 2 * a @ x),
        (A.rmatmat(kind(x[:, None])), 2 * a @ x[:, None]),
        (A.multadd(kind(x), kind(x), beta=3), 2 * a @ x + 3 * x),
        (vector.linear_combination([1, 2], [kind(x), x], backend=backend), 3 * x),
    ]:
        assert type(found) is returned
        np.testing.assert_array_equal(np.from_dlpack(found), wanted)


def test_callbacks_and_operators_get_the_kind_of_b():
    a, b, seen = poisson(3), np.ones(9), []
    M = SimpleNamespace(shape=a.shape, matvec=lambda r: Standard(r.array / 4))
    x, info = linalg.cg(a, Standard(b), M=M, callback=seen.append, rtol=1e-10)
    assert (info, {type(iterate) for iterate in seen}) == (0, {Standard})
    np.testing.assert_allclose(a @ x.array, b)
    assert type(linalg.cg(Standard(a.toarray()), b)[0]) is np.ndarray


def test_numpy_scalars_are_numbers_though_they_have_dlpack(backend):
    A, b = SELLMatrix(a := poisson(5), backend=backend), np.ones(25)
    values = linalg.eigsh(A, k=np.int64(3), return_eigenvectors=False)
    np.testing.assert_allclose(np.sort(values), np.linalg.eigvalsh(a.toarray())[-3:])
    x, info = linalg.cg(A, b, rtol=np.float64(1e-10), maxiter=np.int32(99))
    assert (type(x), info) == (np.ndarray, 0)
    found = vector.linear_combination([np.float64(2), np.int8(1)], [b, b], backend=backend)
    np.testing.assert_array_equal(found, 3 * b)
    np.testing.assert_array_equal((np.float32(2) * A) @ b, 2 * a @ b)
    with pytest.raises(ValueError, match="dimension mismatch"):
        A.matvec(np.float64(1))


def test_a_numpy_scalar_does_not_decide_what_comes_back():
    function = takes_tensors(lambda A, rtol: (A, rtol))
    A, rtol = function(Standard(np.eye(2)), np.float64(0.5))
    assert (type(A), type(rtol)) == (Standard, np.float64)


def test_what_cannot_be_read_or_written():
    with pytest.raises(TypeError, match="out must be a NumPy, CuPy or PyTorch array"):
        vector.fill(1, Standard(np.zeros(2)))
    elsewhere = type("Elsewhere", (Bare,), {"__dlpack_device__": lambda x: (8, 0)})
    with pytest.raises(TypeError, match="x is a Elsewhere that DLPack cannot read"):
        vector.abs(elsewhere([1.0]))

"""The export of plain Sliced ELLPACK arrays."""

import numpy as np
import pytest
import scipy.sparse as sp
from support import DTYPES, assert_product, numbers, with_lengths

from sellgpu import SELLMatrix


def test_the_convention(backend):
    a = sp.csr_array(([1.0, 2, 0, 4], [0, 2, 1, 2], [0, 2, 3, 3, 3, 4]))
    offsets, columns, values = SELLMatrix(a, backend=backend, sigma=8).tosell(2)
    np.testing.assert_array_equal(offsets, np.int32([0, 4, 4, 6]), strict=True)
    np.testing.assert_array_equal(columns, np.int32([0, 1, 2, -1, 2, -1]), strict=True)
    np.testing.assert_array_equal(values, [1.0, 0, 2, 0, 4, 0], strict=True)


@pytest.mark.parametrize(("shape", "slices"), [((0, 0), 0), ((0, 5), 0), ((33, 0), 2)])
def test_nothing_there(shape, slices):
    offsets, columns, values = SELLMatrix(sp.csr_array(shape), backend="cpu").tosell()
    assert (offsets.tolist(), len(columns), len(values)) == ([0] * (slices + 1), 0, 0)


@pytest.mark.parametrize("height", [0, 2.0, True, 2**31])
def test_a_bad_height(height):
    with pytest.raises(ValueError, match="slice_height must be"):
        SELLMatrix(sp.eye_array(2), backend="cpu").tosell(height)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("height", [1, 7, 32, 256])
def test_cusparse_multiplies_it(gpu_backend, rng, dtype, height):
    import cupy
    from peers import SELL_ALG1, Cusparse

    a = with_lengths(rng, rng.integers(0, 40, 333), 500, dtype)
    arrays = list(map(cupy.asarray, SELLMatrix(a, backend=gpu_backend).tosell(height)))
    x, y = cupy.asarray(numbers(rng, 500, dtype)), cupy.full(333, np.nan, dtype)
    sizes = (*a.shape, a.nnz, arrays[2].size, height)
    Cusparse("cusparseCreateSlicedEll", sizes, arrays, SELL_ALG1, x, y)()
    assert_product(y, a, x)

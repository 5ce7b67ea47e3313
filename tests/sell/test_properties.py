"""Random patterns under random options, against SciPy."""

import numpy as np
import pytest
import scipy.sparse as sp
from support import (
    BLOCKYS,
    DTYPES,
    assert_product,
    assert_same_csr,
    blocked,
    check_product,
    numbers,
    power_law,
    with_lengths,
    with_values,
)

from sellgpu import SELLMatrix


def banded(rng, dtype):
    shape = rng.integers(10, 150, 2)
    offsets = rng.choice(np.arange(-9, 10), rng.integers(1, 12), replace=False)
    a = sp.csr_array(
        sp.diags_array(list(numbers(rng, len(offsets), dtype)), offsets=offsets, shape=shape)
    )
    a.data[rng.random(a.nnz) < rng.choice([0, 0.1])] = 0
    a.eliminate_zeros()
    return with_values(rng, a, dtype) if rng.random() < 0.5 else a


def random_matrix(rng):
    dtype = rng.choice(DTYPES)
    makers = [
        lambda: banded(rng, dtype),
        lambda: blocked(rng, rng.integers(6, 30), rng.integers(2, 7), dtype),
        lambda: power_law(rng, rng.integers(1, 150), rng.integers(1, 1500), dtype),
        lambda: with_lengths(rng, [rng.integers(0, 70)] * rng.integers(1, 70), 80, dtype),
        lambda: sp.csr_array(tuple(rng.integers(1, 80, 2)), dtype=dtype),
    ]
    a = sp.csr_array(sp.block_diag([rng.choice(makers)() for _ in range(rng.integers(1, 4))]))
    if rng.random() < 0.3:  # too far apart for 16 bits
        a = sp.csr_array((a.data, a.indices * 997, a.indptr), (a.shape[0], a.shape[1] * 997))
    return a


def random_options(rng):
    choices = {
        "blocky": BLOCKYS,
        "chunks_per_block": (1, 2, 5, 40),
        "slice_height": (4, 8, 16, 32, 32),
        "sigma": (1, 1, 3, 64, 1000),
        "compress": (True, True, False),
    }
    return {name: rng.choice(values) for name, values in choices.items() if rng.random() < 0.7}


@pytest.mark.parametrize("seed", range(60))
def test_against_scipy(backend, seed):
    rng = np.random.default_rng(seed)
    a = random_matrix(rng)
    A = SELLMatrix(a, backend=backend, **random_options(rng))
    assert_same_csr(A.tocsr(), a)
    np.testing.assert_array_equal(A.diagonal(), a.diagonal())
    check_product(rng, A, a)

    x = numbers(rng, a.shape[1], a.dtype)
    x[rng.choice(a.indices, 2) if a.nnz else []] = rng.choice([np.inf, np.nan])
    x[0] = np.nan
    y = A @ x
    assert_product(y, a, x)
    assert (SELLMatrix(a, **A.options) @ x).tobytes() == y.tobytes()
    if a.shape[1] < 3000:
        check_product(rng, A.H, a.conj().T)

"""A matrix's pattern with the values of one call."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from support import (
    assert_product,
    assert_same_csr,
    box_grid,
    mixture,
    native,
    numbers,
    poisson,
    reorder_at_any_size,
    shuffled,
    with_values,
)

from sellgpu import SELLMatrix
from sellgpu._matrix import slots_of


def multiply(A, values, x, adjoint=False):
    with A._backend.activate(), slots_of(A, adjoint).lend(values) as multiplier:
        return multiplier.multiply(x, -x.ndim)


def check(rng, A, a):
    for adjoint in (False, True, False):
        new = with_values(rng, a, a.dtype)
        wanted, values = sp.csr_array(new.conj().T) if adjoint else new, native(A.backend, new.data)
        x = numbers(rng, (wanted.shape[1], 2) if adjoint else wanted.shape[1], a.dtype)
        assert_product(multiply(A, values, x, adjoint), wanted, x)
    assert_same_csr(A.tocsr(), a)


def test_every_encoding(real_backend, rng):
    a = mixture(rng, "complex64")
    A = SELLMatrix(a, backend=real_backend)
    check(rng, A, a)
    check(rng, A.H, sp.csr_array(a.conj().T))


def test_a_matrix_that_shares_values_and_its_transpose_goes_on_doing_so(backend, rng):
    A = SELLMatrix(a := poisson(8), backend=backend, slice_height=32)
    check(rng, A, a)
    assert A._stored.layout.shares_values
    assert A.T._stored.tiled is A._stored.tiled
    A.set_values(2 * a.data)  # which moves both
    check(rng, A, 2 * a)


def test_a_renumbered_mesh(real_backend, rng, monkeypatch):
    reorder_at_any_size(monkeypatch)
    A = SELLMatrix(a := shuffled(rng, box_grid(56, 2)), backend=real_backend)
    assert A._stored.order is not None
    check(rng, A, a)


def test_values_are_rounded_as_they_are_stored(backend):
    A = SELLMatrix(sp.eye_array(2), backend=backend, storage_dtype="float32")
    assert multiply(A, np.array([0.1, 2]), np.ones(2)).tolist() == [float(np.float32(0.1)), 2]
    with pytest.raises(ValueError, match="overflows the stored float32"):
        multiply(A, np.array([1e300, 2]), np.ones(2))


def test_memory_is_counted_and_does_not_grow(real_backend):
    A, x = SELLMatrix(a := poisson(30), backend=real_backend), np.ones(900)
    sizes = [A.nbytes]
    for _ in range(3):
        multiply(A, a.data, x)
        sizes.append(A.nbytes)
    assert sizes[0] + 12 * a.nnz <= sizes[1] == sizes[3]


def test_threads_do_not_see_each_others_values(real_backend):
    A, x = SELLMatrix(sp.eye_array(20_000), backend=real_backend), np.ones(20_000)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda k: set(multiply(A, k * x, x).tolist()), range(60))
    assert list(results) == [{k} for k in range(60)]

"""The product of two blocks at a pattern's entries, which is the gradient to a matrix's values."""

import numpy as np
import pytest
import scipy.sparse as sp
from support import DTYPES, host, native, numbers, with_lengths

from sellgpu import _backends
from sellgpu._csr.reading import read_csr
from sellgpu._csr.sampled import Coordinates


def sample(backend, a, left, right):
    """The result is followed by an element that must stay as it is."""
    opened = _backends.open_named(backend, None, None)
    room = native(backend, np.full(a.nnz + 1, np.nan, left.dtype))
    with opened.activate():
        Coordinates.of(opened, read_csr(opened, a, None)).sample(opened, left, right, room[:-1])
    assert np.isnan(host(room)[-1])
    return host(room)[:-1]


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_width(backend, rng, dtype):
    for entries, width in enumerate([0, 1, 2, 3, 4, 12, 32, 37, 160]):
        a = with_lengths(rng, [0, 30, 0, 0, 1 + entries, 2], 40)
        left, right = numbers(rng, (6, width), dtype), numbers(rng, (40, width), dtype)
        found = sample(backend, a, native(backend, left), native(backend, right))
        wanted = (left.astype(complex) @ right.conj().T)[a.tocoo().coords]
        np.testing.assert_allclose(found, wanted, atol=4 * width * np.finfo(dtype).eps)


def test_blocks_that_start_within_a_packet(backend, rng):
    a, flat = with_lengths(rng, [3, 2], 4), numbers(rng, 25, "float32")
    left, right = (part.reshape(-1, 4) for part in np.split(flat[1:], [8]))
    there = native(backend, flat)[1:].reshape(6, 4)
    found = sample(backend, a, there[:2], there[2:])
    np.testing.assert_allclose(found, (left @ right.T)[a.tocoo().coords], atol=1e-6)


def test_only_the_rows_of_an_entry_reach_it(backend):
    a, block = sp.csr_array([[0.0, 0.0], [0.0, 1.0]]), np.array([[np.nan, np.inf], [2.0, 3.0]])
    assert sample(backend, a, block, block).tolist() == [13]


def test_no_entries(backend):
    assert sample(backend, sp.csr_array((0, 3)), np.ones((0, 2)), np.ones((3, 2))).size == 0

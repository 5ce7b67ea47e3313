import numpy as np
import pytest
from support import assert_same_csr, with_lengths

from sellgpu import _backends
from sellgpu._csr.reading import read_csr, to_scipy
from sellgpu._csr.submatrix import submatrix

PICKS = {
    "all": lambda rng, n: np.arange(n),
    "none": lambda rng, n: np.arange(0),
    "sorted repeats": lambda rng, n: np.sort(rng.integers(0, n, n)),
    "repeats": lambda rng, n: rng.integers(0, n, n + 9),
}


@pytest.mark.parametrize("pick_rows", PICKS.values(), ids=PICKS)
def test_a_submatrix_has_scipys_bits(backend, rng, pick_rows):
    a = with_lengths(rng, [0, 3, 0, 0, 390, 1, 20, 0], 400, "complex64")
    with (opened := _backends.open_named(backend, None, None)).activate():
        csr = read_csr(opened, a, None)
        for pick_columns in PICKS.values():
            rows, columns = pick_rows(rng, 8), pick_columns(rng, 400)
            found = to_scipy(opened, submatrix(opened, csr, rows, columns))
            assert_same_csr(found, a[rows][:, columns].sorted_indices())

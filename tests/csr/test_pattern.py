import numpy as np
import pytest
import scipy.sparse as sp

from sellgpu import SELLMatrix
from sellgpu._csr.pattern import entry_rows


@pytest.mark.parametrize(
    "lengths", [[], [0, 0], [1] * 50, [37] * 90, [0, 0, 3, 0, 1, 0, 0, 40, 7, 8, 1, 0]]
)
def test_entries_find_their_rows_past_empty_ones(backend, lengths):
    a = sp.csr_array(np.arange(40) < np.array(lengths)[:, None], dtype=float)
    stored = SELLMatrix(a, backend=backend)._stored
    with stored.backend.activate():
        csr = stored.layout.to_csr(stored.backend)
        rows = stored.backend.to_host(entry_rows(stored.backend, csr))
    np.testing.assert_array_equal(rows, a.tocoo().row)

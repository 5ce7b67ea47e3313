"""Between `set_values` and `refresh()`, a preconditioner is wholly the old one."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg
from numpy.testing import assert_allclose, assert_array_equal
from support import box_grid, numbers, poisson, reorder_at_any_size, shuffled

from sellgpu import Assembler, SELLMatrix, linalg

MAKERS = {
    "jacobi": linalg.jacobi,
    "block_jacobi": linalg.block_jacobi,
    "ilu": linalg.ilu,
    "chebyshev": lambda A: linalg.chebyshev(A, 3),
    "multigrid": linalg.multigrid,
    "aggregation": lambda A: linalg.multigrid(A, block_size=2),
}
SOURCES = {"matrix": lambda A: A, "transpose": lambda A: A.T, "lazy sum": lambda A: A + 0.5 * A}


def iterations(solve, A, M):
    seen = []
    assert solve(A, np.ones(A.shape[0]), M=M, rtol=1e-8, callback=seen.append)[1] == 0
    return len(seen)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("kind", MAKERS)
def test_it_keeps_its_bits_until_it_is_refreshed(real_backend, rng, kind, source):
    a = sp.csr_array((1 + 0.5j) * poisson(16) + 0.1 * sp.eye_array(256, k=1))
    A, x = SELLMatrix(a, backend=real_backend), numbers(rng, 256, complex)
    M, untouched = (MAKERS[kind](SOURCES[source](A)) for _ in range(2))
    for scale in (2, 8):  # The first change moves the matrix, and the second writes in place.
        users = [M, M.T, 2 * M]
        before = [(user @ x, user @ np.c_[x, x]) for user in users]
        A.set_values(scale * a.data)
        for user, (vector, block) in zip(users, before, strict=True):
            assert_array_equal(user @ x, vector)
            assert_array_equal(user @ np.c_[x, x], block)
        if kind == "jacobi":
            continue
        if scale == 2:  # A transpose that is made only now is the old one too.
            assert_allclose(untouched.H @ x, (M.T @ x.conj()).conj(), atol=1e-5)
        M.refresh()
        assert_allclose(M @ x, untouched @ x / scale, atol=1e-5)


@pytest.mark.parametrize("solve", [linalg.cg, scipy.sparse.linalg.cg], ids=["ours", "scipy"])
@pytest.mark.parametrize("kind", ["chebyshev", "multigrid"])
def test_a_multiple_of_the_matrix_takes_as_many_iterations(real_backend, kind, solve):
    A = SELLMatrix(a := poisson(30), backend=real_backend)
    before = iterations(solve, A, M := MAKERS[kind](A))
    A.set_values(2 * a.data)
    assert iterations(solve, A, M) == before


@pytest.mark.parametrize("kind", ["chebyshev", "multigrid"])
def test_a_renumbered_mesh(real_backend, rng, monkeypatch, kind):
    reorder_at_any_size(monkeypatch)
    A = SELLMatrix(a := shuffled(rng, box_grid(56, 2)), backend=real_backend)
    assert A._stored.order
    before = iterations(linalg.cg, A, M := MAKERS[kind](A))
    A.set_values(4 * a.data)
    assert iterations(linalg.cg, A, M) == before


def test_an_assembler_and_a_transpose_change_it_no_more(backend, rng):
    coo, x = poisson(4).tocoo(), numbers(rng, 16)
    assembler = Assembler(*coo.coords, coo.shape, backend=backend)
    A = assembler.matrix(coo.data)
    for change in (lambda: assembler.refill(A, coo.data, add=True), lambda: A.T.set_values(coo)):
        before = (M := linalg.chebyshev(A, 2)) @ x
        change()
        assert_array_equal(M @ x, before)


def test_the_values_are_copied_only_while_they_are_old(real_backend):
    A = SELLMatrix(a := poisson(20), backend=real_backend)
    M = linalg.chebyshev(A, 2)

    def shares_storage():
        return M._set_ups.current(M._orientation).levels[0].A._source[0] is A._family

    assert shares_storage()
    A.set_values(2 * a.data)
    assert not shares_storage()
    M.refresh()
    assert shares_storage()

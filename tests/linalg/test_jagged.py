"""The product of a cycle's levels in jagged slices, with a smoother's step on its result."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from support import assert_same_csr, numbers, poisson, with_lengths

from sellgpu import SELLMatrix, linalg
from sellgpu._backends import open_named
from sellgpu._csr.reading import read_csr, to_scipy
from sellgpu._operators.products import linear_map_of
from sellgpu._operators.workspace import Workspace
from sellgpu.linalg._preconditioners.jagged import Jagged, JaggedMap


@pytest.mark.parametrize(("longest", "count"), [(4, 1), (30, 1), (200, 1), (30, 2), (9, 5)])
@pytest.mark.parametrize("types", [("float32", "float64"), ("complex64", "complex64")])
def test_a_product_and_its_step(backend, rng, types, longest, count):
    stored, dtype = map(np.dtype, types)
    a = with_lengths(rng, [0, longest, *rng.integers(0, longest, 39)], 210, stored)
    x, (y, diagonal, start) = numbers(rng, (210, count), dtype), numbers(rng, (3, 41, count), dtype)
    x[np.setdiff1d(np.arange(210), a.indices)] = np.inf  # which no lane may read
    with (opened := open_named(backend, None, None)).activate():
        workspace = Workspace(opened, dtype, count)
        jagged = JaggedMap(opened, read_csr(opened, a, dtype), dtype, stored)
        assert_same_csr(to_scipy(opened, jagged.entries()), a.astype(dtype))
        product = jagged.prepare_with_step(workspace)
        given = [opened.asarray(array.copy()) for array in (x, y, diagonal, start)]
        out, stepped = (opened.xp.empty(y.shape, dtype) for _ in range(2))
        opened.synchronize()
        product(*given[:2], out, -2 + 0j, 3 + 0j, given[2], 0.5 + 0j, given[3], stepped)
        wanted, tolerance = 3 * y - 2 * (a @ x), 1000 * np.finfo(dtype).eps
        assert_allclose(opened.to_host(out), wanted, atol=tolerance)
        assert_allclose(opened.to_host(stepped), start + 0.5 * diagonal * wanted, atol=tolerance)


def test_only_a_level_with_a_dense_row_is_converted(backend, rng):
    links = sp.lil_array(sp.eye_array(1100, k=1))
    links[0, 2:] = 1e-3
    star = sp.csr_array(sp.csgraph.laplacian((links + links.T).tocsr()) + 1e3 * sp.eye_array(1100))
    for a, is_converted in [
        (star, backend != "cpu"),
        (1e3 * sp.eye_array(700, format="csr"), False),
    ]:
        M = linalg.multigrid(SELLMatrix(a, backend=backend))
        assert isinstance(linear_map_of(M).reads[0].levels[0].A, Jagged) != is_converted
        x = numbers(rng, a.shape[0])
        assert_allclose(M.T @ (a @ x), x, atol=0.5 * abs(x).max())


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_a_cycle_is_the_one_of_the_textbook(real_backend, rng, degree):
    M, b = (
        linalg.multigrid(a := poisson(30), degree=degree, backend=real_backend),
        numbers(rng, 900),
    )
    cycle = linear_map_of(M).reads[0]

    def plainly(levels, b):
        if not levels:
            return cycle.coarse.tocsr() @ b
        (A, smoother, R, P, _), x = levels[0], 0 * b
        A, inverse = A.tocsr(), cycle.backend.to_host(smoother.inverse_diagonal)
        for weight in [*smoother.weights, None, *smoother.weights]:
            r = b - A @ x
            x += weight * inverse * r if weight else P.tocsr() @ plainly(levels[1:], R.tocsr() @ r)
        return x

    assert len(cycle.levels) == 2
    assert (cycle.levels[0].A.tocsr() != a).nnz == 0
    assert_allclose(M @ b, wanted := plainly(cycle.levels, b), atol=1e-12)
    assert_allclose(M @ np.c_[b, 2 * b, b], np.c_[wanted, 2 * wanted, wanted], atol=1e-12)

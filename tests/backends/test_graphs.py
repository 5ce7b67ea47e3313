"""A captured graph has all of a change, or the change is refused before it happens."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_product, assert_same_csr, numbers, poisson, with_values

from sellgpu import Assembler, SELLMatrix, linalg, vector

cp = pytest.importorskip("cupy", reason="CuPy is not installed")

MAKERS = {
    "block_jacobi": linalg.block_jacobi,
    "ilu": linalg.ilu,
    "chebyshev": lambda A: linalg.chebyshev(A, 3),
    "multigrid": linalg.multigrid,
}


@pytest.fixture
def stream(gpu_backend):
    with cp.cuda.Stream(non_blocking=True) as stream:
        yield stream


def capture(stream, work):
    stream.begin_capture()
    try:
        result = work()
    finally:
        graph = stream.end_capture()
    return graph, result


@pytest.mark.parametrize("values", ["stencil", "varying"])
@pytest.mark.parametrize("with_matrix", [False, True])
def test_a_transpose_that_shared_its_storage_follows(gpu_backend, stream, rng, values, with_matrix):
    a = poisson(64)
    if values == "varying":
        a = sp.csr_array((half := with_values(rng, a)) + half.T)
    A, x = SELLMatrix(a, backend=gpu_backend), cp.asarray(numbers(rng, 64**2))
    transpose = A.T
    assert transpose._stored.tiled is A._stored.tiled
    transpose @ x
    graph, (y, z) = capture(stream, lambda: (transpose @ x, A @ x if with_matrix else None))
    for new in (a, with_values(rng, a), with_values(rng, a)):
        if new is not a:
            A.set_values(new.data)
        graph.launch(stream)
        assert_product(y, new.T, x)
        assert_product(transpose @ x, new.T, x)
        assert_product(z if with_matrix else A @ x, new, x)


@pytest.mark.parametrize(
    ("options", "good", "bad"),
    [
        ({"dtype": "f4"}, "f4", "f8"),
        ({"storage_dtype": "f4"}, "f4", "f8"),
        ({"dtype": "c8"}, "c8", "c16"),
        ({}, "i4", "i8"),
    ],
)
def test_values_that_need_a_check_cannot_be_captured(gpu_backend, stream, options, good, bad):
    a = poisson(4)
    A = SELLMatrix(a, backend=gpu_backend, **options)
    assembler = Assembler(*a.tocoo().coords, a.shape, backend=gpu_backend)
    narrow, wide = (cp.asarray((2 * a.data).astype(dtype)) for dtype in (good, bad))
    for change in (A.set_values, lambda values: assembler.refill(A, values)):
        change(a.data)
        with pytest.raises(RuntimeError, match="captured call cannot wait"):
            capture(stream, lambda: change(wide))  # noqa: B023
        graph, _ = capture(stream, lambda: change(narrow))  # noqa: B023
        assert_array_equal(A.toarray(), a.toarray())
        graph.launch(stream)
        assert_array_equal(A.toarray(), 2 * a.toarray())


def test_what_must_wait_is_refused_in_a_capture(gpu_backend, stream):
    A = SELLMatrix(a := poisson(4), backend=gpu_backend)
    values = cp.ones(a.nnz)
    for work in (lambda: A.T, lambda: A.set_values(values)):
        with pytest.raises(RuntimeError, match="must come before the capture"):
            capture(stream, work)
    assert_same_csr(A.T.tocsr(), a)


def test_no_transpose_is_built_that_a_graph_would_leave_behind(gpu_backend, stream, rng):
    A = SELLMatrix(a := with_values(rng, poisson(4)), backend=gpu_backend)
    A.set_values(values := cp.asarray(a.data))
    graph, _ = capture(stream, lambda: A.set_values(values))
    with pytest.raises(RuntimeError, match="delete the graph"):
        A.transpose()
    graph.launch(stream)
    del graph
    assert_same_csr(A.T.tocsr(), sp.csr_array(a.T))


@pytest.mark.parametrize("kind", MAKERS)
def test_a_captured_preconditioner_stays_old_and_refuses_a_refresh(gpu_backend, stream, rng, kind):
    A, x = SELLMatrix(a := poisson(20), backend=gpu_backend), cp.asarray(numbers(rng, 400))
    M = MAKERS[kind](A)
    transpose, wanted = M.T, (M @ x).get()
    graph, (y, z, product) = capture(stream, lambda: (M @ x, transpose @ x, A @ x))
    A.set_values(2 * a.data)
    with pytest.raises(RuntimeError, match="delete the graph"):
        M.refresh()
    graph.launch(stream)
    assert_product(product, 2 * a, x)
    for found in (y, z, M @ x):
        assert_allclose(found.get(), wanted, atol=1e-5)
    del graph
    M.refresh()
    assert_allclose((M @ x).get(), wanted / 2, atol=1e-5)


@pytest.mark.parametrize("kind", MAKERS)
def test_a_graph_that_sets_values_leaves_preconditioners_old(gpu_backend, stream, rng, kind):
    A, x = SELLMatrix(a := poisson(20), backend=gpu_backend), cp.asarray(numbers(rng, 400))
    A.set_values(a.data)
    doubled, earlier = cp.asarray(2 * a.data), MAKERS[kind](A)
    graph, _ = capture(stream, lambda: A.set_values(doubled))
    later = MAKERS[kind](A)
    wanted = (later @ x).get()
    graph.launch(stream)
    for M in (earlier, later):
        assert_array_equal((M @ x).get(), wanted)
        assert_allclose((M.T @ x).get(), wanted, atol=1e-5)
        M.refresh()
        assert_allclose((M @ x).get(), wanted / 2, atol=1e-5)


def test_extreme_sizes_in_a_graph(gpu_backend, stream):
    A, x = SELLMatrix(sp.eye_array(4), backend=gpu_backend), cp.ones(4)
    B, small, out = (1e-200 * A) ** 3 * 1e300 * 1e300, cp.full(4, 1e-170), cp.empty(4)
    stream.synchronize()
    graph, (_, norm) = capture(
        stream, lambda: (B.matvec(x, out=out), vector.wl2_norm(small, x, backend=gpu_backend))
    )
    graph.launch(stream)
    assert_allclose(out.get(), np.ones(4))
    assert_allclose(norm.get(), 2e-170)

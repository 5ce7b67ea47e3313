"""The direct solver, and the estimate of its factors."""

import gc
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from general_systems import stokes, with_rows_shuffled
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree
from support import host, native, numbers, poisson, shuffled, with_values

from sellgpu import SELLMatrix, linalg
from sellgpu._matrix import stored_of
from sellgpu.linalg._preconditioners.direct import (
    costs,
    cudss,
    direct,
    direct_costs,
    fill,
    least_direct_costs,
    superlu,
)


@pytest.fixture(params=["SuperLU", "cuDSS"])
def factorise(request, backend):
    """Returns A on the back end, and its inverse by that library."""
    on_host = request.param == "SuperLU"
    if not (
        on_host or cudss.is_usable_on(stored_of(SELLMatrix(poisson(2), backend=backend)).backend)
    ):
        pytest.skip("cuDSS needs a GPU and the extra `direct`")

    def factorise(a):
        M = direct(A := SELLMatrix(a, backend=backend), on_host)
        assert request.param in repr(M)
        return A, M

    return factorise


@pytest.fixture
def orderings(monkeypatch):
    """The ordering that each call of SuperLU has asked for."""
    asked = []
    monkeypatch.setattr(
        superlu, "splu", lambda a, **rest: asked.append(rest["permc_spec"]) or sla.splu(a, **rest)
    )
    return asked


def grid(*sides):
    lines = [sp.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(n, n)) for n in sides]
    while len(lines) > 1:
        lines.append(sp.kronsum(lines.pop(), lines.pop()))
    return sp.csr_array(lines[0])


def laplacian(rows, columns):
    n = max(rows.max(), columns.max()) + 1
    links = sp.csr_array((np.ones(len(rows)), (rows, columns)), (n, n))
    return sp.csr_array(sp.diags_array((links + links.T).sum(axis=1) + 1) - links - links.T)


def bordered(a):
    edge = sp.csr_array(np.full((1, a.shape[0]), 1e-3))
    return sp.block_array([[a, edge.T], [edge, [[1.0]]]], format="csr")


def general(rng, dtype="float64"):
    return sp.csr_array(with_values(rng, poisson(6), dtype) + 4 * sp.eye_array(36), dtype=dtype)


def assert_solves(a, x, b, tolerance=1e-10):
    assert np.all(abs(a @ x - b) <= tolerance * (abs(a) @ abs(x) + abs(b)))


@pytest.mark.parametrize(
    ("dtype", "vectors"),
    [("float64", "float64"), ("float32", "complex64"), ("complex128", "complex128")],
)
def test_every_orientation_solves_vectors_and_blocks(rng, backend, factorise, dtype, vectors):
    a = with_rows_shuffled(rng, general(rng, dtype))
    _, M = factorise(a)
    for inverse, matrix in [(M, a), (M.T, a.T), (M.H, a.T.conj()), (M.H.T, a.conj())]:
        for shape in [36, (36, 3)]:
            b = numbers(rng, shape, vectors)
            assert_solves(matrix, host(inverse @ native(backend, b)), b, 1e3 * np.finfo(dtype).eps)


def test_definite_hermitian_and_saddle_point_matrices_in_any_units(rng, factorise):
    hermitian = (z := general(rng, "complex128")) + z.T.conj()
    saddle = sp.block_array([[poisson(6), (c := general(rng)[:9]).T], [c, None]])
    for a in (1e-200 * poisson(6), 1e200 * general(rng), hermitian, z + z.T, saddle):
        x = numbers(rng, a.shape[0], a.dtype)
        assert_allclose(factorise(a)[1] @ (a @ x), x, atol=1e-8)


def test_refresh_follows_new_values_also_in_the_transpose(rng, factorise):
    order, b = rng.permutation(36), numbers(rng, 36)
    A, M = factorise(general(rng)[order])
    transposed = M.T
    transposed @ b
    for a in (general(rng)[order], with_values(rng, poisson(6))[order], general(rng)[order]):
        A.set_values(a)
        M.refresh()
        assert_solves(a, M @ b, b)
        assert_solves(a.T, transposed @ b, b)


def test_a_krylov_method_needs_one_iteration(rng, factorise):
    A, M = factorise(general(rng))
    result = linalg.krylov(A, numbers(rng, 36), method="gmres", M=M, rtol=1e-10)
    assert (result.outcome, result.iterations) == ("converged", 1)


def test_new_values_keep_the_order_while_the_diagonal_stays_strong(rng, orderings):
    M = direct(A := SELLMatrix(a := shuffled(rng, poisson(20)), backend="cpu"))
    first, b = repr(M), numbers(rng, 400)
    for new in (2 * a, 3 * a, a - 3.99 * sp.eye_array(400)):
        assert repr(M) == first  # with the number of entries
        A.set_values(new)
        M.refresh()
        assert_solves(new, M @ b, b, 1e-8)
    assert orderings == ["MMD_AT_PLUS_A", "NATURAL", "NATURAL", "COLAMD"]


def test_the_ordering_suits_the_matrix(rng, orderings):
    by_columns = poisson(9) @ sp.diags_array(10 ** rng.uniform(-6, 6, 81))
    for a in (by_columns, by_columns.T, with_rows_shuffled(rng, poisson(9))):
        direct(SELLMatrix(a, backend="cpu"))
    assert set(orderings) == {"MMD_AT_PLUS_A"}
    for a in (stokes(6), bordered(grid(5000))):
        direct(SELLMatrix(a, backend="cpu"))
        assert orderings[-1] == "COLAMD"


def test_units_change_no_pivot_of_a_definite_matrix(rng):
    units = sp.diags_array(2.0 ** rng.integers(-40, 40, 81))
    plain, scaled = (
        direct(SELLMatrix(a, backend="cpu")) for a in (poisson(9), units @ poisson(9) @ units)
    )
    b = numbers(rng, 81)
    assert_array_equal(units @ (scaled @ (units @ b)), plain @ b)


def test_a_singular_pattern_gets_the_inverse_of_a_nearby_matrix(rng):
    for _ in range(8):
        a = sp.random_array((40, 40), density=0.04, rng=rng, format="csr")
        for singular in (a, a + a.T, 0 * a):
            assert np.isfinite(direct(SELLMatrix(singular, backend="cpu")) @ np.ones(40)).all()


def test_what_would_not_fit_is_not_started(monkeypatch, orderings):
    A = SELLMatrix(grid(12, 12, 12), backend="cpu")
    monkeypatch.setattr(costs, "host_bytes", lambda: 100 * A.nnz)
    assert least_direct_costs(A).fits
    assert not direct_costs(A).fits
    with pytest.raises(MemoryError, match="would not fit"):
        direct(A)
    assert not orderings


def neighbours(rng):
    points = rng.random((6000, 2))
    return laplacian(np.repeat(np.arange(6000), 7), KDTree(points).query(points, 7)[1].ravel())


GRAPHS = {
    "line": lambda rng: shuffled(rng, grid(9000)),
    "square": lambda rng: shuffled(rng, grid(100, 100)),
    "cube": lambda rng: grid(18, 18, 18),
    "beam": lambda rng: grid(5, 5, 400),
    "neighbours": neighbours,
    "random": lambda rng: laplacian(*rng.integers(3000, size=(2, 4500))),
    "tree": lambda rng: laplacian(k := np.arange(1, 9000), rng.integers(k)),
    "components": lambda rng: sp.block_diag([grid(3, 3)] * 500 + [grid(70, 70)], format="csr"),
    "dense row": lambda rng: bordered(grid(70, 70)),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_the_estimate_is_near_the_factors_of_minimum_degree(rng, name):
    a = GRAPHS[name](rng)
    lu = sla.splu(a.tocsc(), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
    counts = np.diff(lu.L.indptr) - 1.0
    entries, flops = fill.estimate_fill(SELLMatrix(a, backend="cpu"))
    assert 1 / 2 < entries / (2 * counts.sum() + a.shape[0]) < 2
    assert 1 / 5 < flops / (2 * counts @ counts) < 5


def test_the_estimate_sees_through_shuffled_rows(rng):
    a = grid(80, 80)
    plain, other = (fill.estimate_fill(SELLMatrix(m)) for m in (a, with_rows_shuffled(rng, a)))
    assert 1 / 3 < other.entries / plain.entries < 3


def test_the_estimate_outlives_the_values(backend, monkeypatch):
    A = SELLMatrix(a := poisson(12), backend=backend)
    least, found = least_direct_costs(A), direct_costs(A)
    assert least.set_up < found.set_up > found.refresh > found.solve > least.solve > 1
    monkeypatch.delattr(fill, "_estimate")
    A.set_values(2 * a)
    assert direct_costs(A) == found


@pytest.mark.parametrize("a", [poisson(5), sp.csr_array(np.ones((3, 3)))])
def test_the_threads_free_the_factors_with_no_garbage_collection(a, request):
    gc.disable()
    request.addfinalizer(gc.enable)
    before = set(threading.enumerate())
    M = direct(SELLMatrix(a, backend="cpu"))
    M.T @ (M @ np.ones(a.shape[0]))
    threads = set(threading.enumerate()) - before
    assert threads
    del M
    for thread in threads:
        thread.join(20)
        assert not thread.is_alive()


INTERRUPTED = """
import os, signal, sys, threading
import numpy as np
from sellgpu import SELLMatrix
from sellgpu.linalg._preconditioners.direct import direct, superlu
from test_direct import grid

kept = direct(SELLMatrix(a := grid(9, 9), backend="cpu"))
if not os.fork():
    os._exit(not np.allclose(a @ (kept @ np.ones(81)), 1))
assert os.wait()[1] == 0

def endless(*matrix, splu=superlu.splu, **options):
    os.kill(os.getpid(), signal.SIGINT)
    while True:
        splu(*matrix, **options)

superlu.splu = endless
try:
    direct(SELLMatrix(grid(20, 20, 20), backend="cpu"))
except KeyboardInterrupt:
    print("heard")
sys.exit(7)
"""


def test_ctrl_c_a_fork_and_the_exit_leave_the_process_sound():
    folder = Path(__file__).parent
    script = f"import sys; sys.path += {[str(folder), str(folder.parent)]}\n{INTERRUPTED}"
    command = [sys.executable, "-Wignore::DeprecationWarning", "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (7, "heard\n", "")

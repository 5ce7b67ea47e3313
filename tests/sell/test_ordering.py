"""Badly numbered meshes: which are renumbered, and that nobody can tell."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from numpy.testing import assert_allclose, assert_array_equal
from support import (
    DTYPES,
    assert_product,
    assert_same_csr,
    box_grid,
    check_block,
    check_product,
    host,
    native,
    numbers,
    power_law,
    reorder_at_any_size,
    shuffled,
    slices,
    with_lengths,
    with_values,
)

from sellgpu import Assembler, SELLMatrix, linalg
from sellgpu._backends import open_named
from sellgpu._backends.cpu import CpuBackend
from sellgpu._backends.limits import DeviceLimits
from sellgpu._csr.permutation import permute
from sellgpu._csr.reading import read_csr, to_scipy
from sellgpu._operators.interface import ONE, ZERO
from sellgpu._operators.workspace import Workspace
from sellgpu._sell import ordering, plan, tiled
from sellgpu._sell.plan import may_reorder


@pytest.fixture(autouse=True)
def at_any_size(monkeypatch):
    reorder_at_any_size(monkeypatch)


@pytest.fixture
def mesh(rng):
    """It is positive definite, and no two entries of its diagonal are alike."""
    a = shuffled(rng, box_grid(56, 2))
    return sp.csr_array(a + sp.diags_array(rng.uniform(0.2, 2, a.shape[0])))


def renumbered(a, **options):
    A = SELLMatrix(a, **options)
    assert A._stored.order
    return A


def with_dense_lines(rng, a):
    n = a.shape[0]
    lines = with_lengths(rng, [n, n // 2, 257, 100] + [0] * (n - 4), n)
    return a + lines + lines.T


MESHES = {
    "2-D": lambda rng: box_grid(70, 2),
    "3-D": lambda rng: box_grid(17, 3),
    "long and thin": lambda rng: sp.kron(
        sp.eye_array(1000) + sp.eye_array(1000, k=1), box_grid(3, 2)
    ),
    "3 unknowns": lambda rng: sp.kron(box_grid(40, 2), np.ones((3, 3)), "csr"),
    "components": lambda rng: sp.block_diag([box_grid(3, 3)] * 150 + [sp.eye_array(500)]),
    "empty rows": lambda rng: sp.block_diag([box_grid(16, 3), sp.csr_array((2000, 2000))]),
    "dense lines": lambda rng: with_dense_lines(rng, box_grid(17, 3)),
    "one-way links": lambda rng: sp.tril(box_grid(17, 3)),
}


@pytest.mark.parametrize("name", MESHES)
def test_meshes_get_an_order_that_keeps_neighbours_together(real_backend, rng, name):
    a = with_values(rng, shuffled(rng, MESHES[name](rng)))
    A = renumbered(a, backend=real_backend)
    rows, places = host(A._stored.order.rows), host(A._stored.order.places)
    assert_array_equal(rows[places], np.arange(len(rows)))
    assert np.median(abs(np.subtract(*places[np.array(a.nonzero())]))) < len(rows) / 20
    assert_same_csr(A.tocsr(), a)
    np.testing.assert_array_equal(A.diagonal(), a.diagonal())
    check_product(rng, A, a)
    if name == "3 unknowns":
        leaders = [mask.bit_count() for mask in slices(A)["leaders"].tolist()]
        assert np.mean(leaders) < 14


def test_what_gains_nothing_keeps_its_order(real_backend, rng, mesh, monkeypatch):
    monkeypatch.setattr(ordering, "_order", None)  # and does not pay for one
    graph, chain = power_law(rng, 6000, 6000), sp.eye_array(6000) + sp.eye_array(6000, k=1)
    random = with_lengths(rng, [12] * 6000, 6000)
    for a in (random, graph + graph.T, shuffled(rng, chain), box_grid(17, 3), mesh[1:]):
        assert not SELLMatrix(a, backend=real_backend)._stored.order
    assert not SELLMatrix(mesh, backend=real_backend, compress=False)._stored.order


def test_an_order_that_did_not_help_is_dropped(real_backend, rng, monkeypatch):
    monkeypatch.setattr(plan, "is_mesh_like", lambda growth: True)
    a = with_lengths(rng, [12] * 6000, 6000)
    A = SELLMatrix(a, backend=real_backend)
    assert not A._stored.order
    check_product(rng, A, a)


@pytest.mark.parametrize(
    "limits", [CpuBackend.limits, DeviceLimits(40, 1024, 16, 1 << 16, 1 << 16, 1 << 22)]
)
def test_only_large_matrices_with_long_enough_rows_are_examined(limits):
    assert may_reorder(10**6, 15 * 10**6, 8, limits)
    for rows, nnz in [(0, 0), (10**7, 0), (10**4, 10**5), (10**7, 3 * 10**7)]:
        assert not may_reorder(rows, nnz, 8, limits)


def test_permuted_rows_are_sorted_at_any_length(backend, rng):
    a = with_lengths(rng, [0, 255, 256, 257, 1, 400, 0, 258] + [2] * 392, 400, "complex128")
    opened, rows = open_named(backend, None, None), rng.permutation(400)
    with opened.activate():
        places = opened.asarray(np.argsort(rows).astype(np.int32))
        found = to_scipy(opened, permute(opened, read_csr(opened, a, None), places))
    assert_same_csr(found, a[rows][:, rows].sorted_indices())


def test_every_back_end_finds_the_same_order(backend, rng, mesh):
    A, wanted = renumbered(mesh, backend=backend), renumbered(mesh, backend="cpu", threads=1)
    assert_array_equal(host(A._stored.order.rows), wanted._stored.order.rows)
    check_product(rng, A, mesh)
    check_block(rng, A, mesh, 3, "F")


@pytest.mark.parametrize("dtype", DTYPES)
def test_products_and_copies(real_backend, rng, dtype):
    a = with_values(rng, shuffled(rng, box_grid(16, 3)), dtype)
    a.data[:3] = -0.0, np.inf, np.finfo(dtype).smallest_subnormal
    a.data.view("u4")[40:42] = 0x7FF81234
    assert_same_csr(renumbered(a, backend=real_backend).tocsr(), a)

    A = renumbered(a := with_values(rng, a, dtype), backend=real_backend)
    for B, b in [(A, a), (A.T, a.T), (A.H, a.conj().T)]:
        assert B._stored.order
        check_product(rng, B, b)
    for count, order in [(4, "C"), (3, "C"), (9, "F")]:
        check_block(rng, A, a, count, order, "complex128" if count == 3 else None)
    assert_array_equal(A.diagonal(), a.diagonal())
    x, y = numbers(rng, (2, a.shape[0]), dtype)
    out = native(real_backend, y)
    A.multadd(native(real_backend, x), out, alpha=2, beta=-3, out=out)
    assert_allclose(host(out), 2 * (a @ x) - 3 * y, atol=1e-4)
    assert_allclose((A @ A - 2 * A) @ x, a @ (a @ x) - 2 * (a @ x), atol=1e-4)
    for twin in (SELLMatrix(a, **A.options), SELLMatrix(A), pickle.loads(pickle.dumps(A))):
        assert (twin @ x).tobytes() == (A @ x).tobytes()


@pytest.mark.parametrize("sigma", [1, 256])
def test_a_grid_multiplies_every_kind_of_slice_in_the_users_order(tiled_backend, rng, sigma):
    a = with_values(rng, shuffled(rng, with_dense_lines(rng, box_grid(56, 2))))
    A = renumbered(
        a, backend=tiled_backend, sigma=sigma, slice_height=32, blocky=2, chunks_per_block=4
    )
    assert set(slices(A)["height"]) == {1, 32}
    x, y = numbers(rng, (2, a.shape[0]))
    out = native(tiled_backend, y)
    A.multadd(native(tiled_backend, x), out, alpha=2, beta=-3, out=out)
    assert_allclose(host(out), 2 * (a @ x) - 3 * y, atol=1e-11)
    check_block(rng, A, a, 3, "F")
    assert_same_csr(A.tocsr(), a)
    np.testing.assert_array_equal(A.diagonal(), a.diagonal())


def test_a_tuned_matrix_keeps_the_order(real_backend, rng, mesh):
    A = renumbered(mesh, backend=real_backend).tuned()
    x = numbers(rng, mesh.shape[0])
    assert_product(A @ x, mesh, x)
    assert_array_equal(renumbered(mesh, **A.options) @ x, A @ x)


@pytest.fixture
def with_tables(monkeypatch):
    monkeypatch.setattr(plan, "may_share_values", lambda value_bytes, limits: True)
    monkeypatch.setattr(plan, "table_limit", lambda *arguments: 4096)


def test_new_values(real_backend, rng, with_tables):
    a = shuffled(rng, box_grid(56, 2)).astype("f4").astype(float)
    A = renumbered(a, backend=real_backend, storage_dtype="f4")
    transpose, coo = A.T, a.tocoo()
    assert A._stored.layout.shares_values
    assembler = Assembler(coo.row[::2], coo.col[::2], a.shape, backend=real_backend)
    assembler.refill(A, np.ones(len(coo.row[::2])), add=True)
    assert_allclose(A.tocsr().data, a.data + (np.arange(a.nnz) % 2 == 0), atol=1e-6)
    new = with_values(rng, a, "f4").astype(float)
    A.set_values(new.data)
    for B, b in [(A, new), (transpose, sp.csr_array(new.T))]:
        assert B._stored.layout.order
        assert_same_csr(B.tocsr(), b)
        check_product(rng, B, b)


def test_a_captured_launch_follows_the_first_new_values(
    tiled_backend, rng, monkeypatch, with_tables
):
    A = renumbered(a := shuffled(rng, box_grid(56, 2)), backend=tiled_backend)
    backend, new = A._backend, with_values(rng, a)
    with monkeypatch.context() as patch:
        patch.setattr(backend, "capturing", lambda: True)
        launch = A._stored.prepare(workspace := Workspace(backend, A.dtype))
    assert A._stored.layout.shares_values
    x, out = (native(tiled_backend, numbers(rng, n)) for n in a.shape)
    A.set_values(new.data)
    launch(workspace.keep(x), 0, workspace.keep(out), ONE, ZERO)
    assert_product(host(out), new, x)
    assert_same_csr(A.tocsr(), new)


def test_a_graph_replays_products_and_new_values(gpu_backend, rng, with_tables):
    import cupy

    A = renumbered(a := shuffled(rng, box_grid(56, 2)), backend=gpu_backend)
    x, out = (cupy.asarray(numbers(rng, n)) for n in a.shape)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        A.matvec(x, out=out)
        graph = stream.end_capture()
        for _ in range(2):
            A.set_values((new := with_values(rng, a)).data)
            graph.launch(stream)
            assert_product(out, new, x)


PRECONDITIONERS = {
    "none": (lambda A, a: None, True),
    "jacobi": (lambda A, a: linalg.jacobi(A), True),
    "sparse diagonal": (lambda A, a: sp.diags_array(1 / a.diagonal(), dtype="f4"), True),
    "chebyshev": (lambda A, a: linalg.chebyshev(A, 3), True),
    "matrix": (
        lambda A, a: sp.diags_array([0.1, 1, 0.1], offsets=[-1, 0, 1], shape=a.shape),
        False,
    ),
    "foreign": (lambda A, a: sla.aslinearoperator(sp.diags_array(1 / a.diagonal())), False),
}


@pytest.fixture
def gathers(monkeypatch):
    """Lists the products that are prepared to take their vectors into the order and back."""
    found, original = [], tiled.in_users_order
    monkeypatch.setattr(tiled, "in_users_order", lambda *given: found.append(1) or original(*given))
    return found


@pytest.mark.parametrize("kind", PRECONDITIONERS)
@pytest.mark.parametrize("name", ["cg", "minres", "bicgstab", "gmres"])
def test_solvers_take_the_same_steps_in_the_users_order(
    real_backend, rng, mesh, gathers, name, kind
):
    precondition, stays_inside = PRECONDITIONERS[kind]
    b, x0 = numbers(rng, (2, mesh.shape[0]))
    options = {"callback_type": "x", "restart": 3} if name == "gmres" else {}

    def iterates(A):
        seen, solver, M = [], getattr(linalg, name), precondition(A, mesh)
        gathers.clear()
        x, _ = solver(A, b, x0, rtol=0, maxiter=3, M=M, callback=seen.append, **options)
        assert_array_equal(solver(A, b, x0, rtol=0, maxiter=3, M=M, **options)[0], x)
        return [*seen, x]

    wanted = iterates(SELLMatrix(mesh, backend=real_backend, compress=False))
    assert_allclose(iterates(renumbered(mesh, backend=real_backend)), wanted, atol=1e-10)
    assert bool(gathers) != stays_inside


@pytest.mark.parametrize("is_symmetric", [True, False])
def test_least_squares(real_backend, rng, mesh, gathers, is_symmetric):
    a = mesh if is_symmetric else mesh + 0.1 * with_values(rng, mesh)
    b = numbers(rng, a.shape[0])
    result = linalg.krylov(renumbered(a, backend=real_backend), b, method="lsmr", rtol=1e-9)
    assert_allclose(a @ result.x, b, atol=1e-6)
    assert bool(gathers) != is_symmetric


def test_a_callback_may_change_the_values_of_both_operators(real_backend, rng, mesh):
    b, scale = numbers(rng, (2, mesh.shape[0]))

    def solve(A):
        M = linalg.jacobi(A)

        def change(x):
            A.set_values(1.1 * A.tocsr().data)
            M.set_values(M.tocsr().data * (2 + scale))

        return linalg.cg(A, b, rtol=0, maxiter=4, M=M, callback=change)[0]

    wanted = solve(SELLMatrix(mesh, backend=real_backend, compress=False))
    assert_allclose(solve(renumbered(mesh, backend=real_backend)), wanted, atol=1e-10)

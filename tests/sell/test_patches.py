"""Meshes that are stored in patches: which are, how well, and that nobody can tell."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from numpy.testing import assert_allclose, assert_array_equal
from simt import SimtBackend
from support import (
    BLOCKYS,
    assert_product,
    assert_same_csr,
    box_grid,
    check_block,
    check_product,
    host,
    native,
    numbers,
    poisson,
    roughly_numbered,
    shrink,
    shuffled,
    with_lengths,
    with_values,
)

from sellgpu import Assembler, SELLMatrix, _backends, linalg
from sellgpu._matrix import converted, slots_of
from sellgpu._operators.interface import ONE, ZERO
from sellgpu._operators.workspace import Block, Workspace
from sellgpu._sell import locality, occupancy, partition, plan
from sellgpu._sell.ordering import Graph
from sellgpu._sell.patch_layout import PatchLayout
from sellgpu._sell.plan import halos_pay

SMALL_CARD = replace(SimtBackend.limits, l2_bytes=1 << 20)  # with 64 KB of shared memory
LARGE_CARD = replace(SMALL_CARD, l1_bytes=228 << 10)


def seek_patches_at_any_size(monkeypatch):
    for rule in ("may_use_patches", "is_irregular", "patches_pay", "halos_pay"):
        monkeypatch.setattr(plan, rule, lambda *arguments: True)
    monkeypatch.setattr(partition, "HOST_NODES", 200)


@pytest.fixture
def device(tiled_backend, monkeypatch):
    shrink(monkeypatch, tiled_backend, SMALL_CARD)
    seek_patches_at_any_size(monkeypatch)
    return tiled_backend


@pytest.fixture
def pattern(rng):
    return shuffled(rng, box_grid(37, 2))


def mirrored(rng, pattern, dtype="float64", hermitian=False, ulps=0):
    """Values that mirror each other, up to that many ulps."""
    a = with_values(rng, pattern, dtype)
    a = sp.csr_array(a + (a.conj().T if hermitian else a.T)).sorted_indices()
    words = a.data.view("i4")[:: a.dtype.itemsize // 4]
    words += rng.integers(0, ulps + 1, a.nnz, "i4")
    return a


def in_patches(a, **options):
    A = SELLMatrix(a, **options)
    assert isinstance(A._stored.layout, PatchLayout)
    return A


def paired_share(A):
    return 2 * A._stored.layout.pairs / A.nnz


def check_all(rng, A, a):
    check_product(rng, A, a)
    assert_same_csr(A.tocsr(), a)
    assert_array_equal(host(A.diagonal()), a.diagonal())


MESHES = {
    "3-D": lambda rng: box_grid(10, 3),
    "nodes": lambda rng: sp.kron(box_grid(20, 2), np.ones((3, 3))),
    "components": lambda rng: sp.block_diag([box_grid(5, 2)] * 30 + [box_grid(20, 2)]),
    "empty rows": lambda rng: sp.block_diag([box_grid(30, 2), sp.csr_array((700, 700))]),
    "long rows": lambda rng: box_grid(40, 2) + with_lengths(rng, [70, 33] + [0] * 1598, 1600),
    "one patch": lambda rng: box_grid(9, 2),
}


@pytest.mark.parametrize("name", MESHES)
def test_meshes(device, rng, name):
    a = mirrored(rng, roughly_numbered(rng, MESHES[name](rng), 300), ulps=5)
    check_all(rng, A := in_patches(a, backend=device), a)
    assert paired_share(A) > 0.2


def test_entries_without_a_mirror_image(device, rng, pattern):
    a = mirrored(rng, pattern)
    a.data[::7] = 0
    a.eliminate_zeros()
    for b in (a, sp.csr_array(sp.tril(a)), with_values(rng, a)):
        check_all(rng, A := in_patches(b, backend=device), b)
        assert (paired_share(A) > 0) == (b is a)
        check_product(rng, A.T, b.T)


@pytest.mark.parametrize(
    ("dtype", "hermitian"),
    [("float32", False), ("float64", False), ("complex64", True), ("complex128", False)],
)
@pytest.mark.parametrize("card", [SMALL_CARD, LARGE_CARD], ids=["small", "large"])
def test_types_and_cards(device, rng, pattern, dtype, hermitian, card, monkeypatch):
    shrink(monkeypatch, device, card)
    A = in_patches(a := mirrored(rng, pattern, dtype, hermitian, ulps=1), backend=device)
    assert paired_share(A) > 0.35
    assert A._stored.layout.room * 16 <= card.most_shared_bytes
    check_all(rng, A, a)
    x, y = numbers(rng, (2, a.shape[0]), "complex128")
    out = native(device, y)
    A.multadd(native(device, x), out, alpha=2, beta=-3, out=out)
    assert_allclose(host(out), 2 * (a @ x) - 3 * y, atol=1e-12)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
def test_every_bit_comes_back(device, rng, pattern, dtype):
    a, tiny = mirrored(rng, pattern, dtype), np.finfo(dtype).smallest_subnormal
    odd = rng.random(a.nnz) < 0.4
    a.data[odd] = rng.choice([0.0, -0.0, tiny, -tiny, np.inf, np.nan, 1, 1 - 2.0**-53], odd.sum())
    assert_same_csr((A := in_patches(a, backend=device)).tocsr(), a)
    a.data = rng.permutation(a.data)
    A.set_values(a.data)
    assert_same_csr(A.tocsr(), a)


def test_only_entries_read_x(device, rng, pattern):
    A, x = in_patches(a := mirrored(rng, pattern), backend=device), numbers(rng, pattern.shape[0])
    x[::50] = np.nan
    assert_product(A @ x, a, x)


@pytest.mark.parametrize("blocky", BLOCKYS)
def test_any_geometry_gives_the_same_bits(device, rng, pattern, blocky):
    A, x = in_patches(a := mirrored(rng, pattern), backend=device), numbers(rng, pattern.shape[0])
    B = in_patches(a, backend=device, blocky=blocky, chunks_per_block=400 // blocky**2)
    assert B.stats.blocks == -(-B.stats.chunks // B.options["chunks_per_block"])
    assert (B @ x).tobytes() == (A @ x).tobytes()
    by_slice, by_block = occupancy.measure(B._stored)
    assert by_block.entries.sum() == a.nnz - B._stored.layout.pairs
    assert B.stats.padding_fraction == 1 - by_slice.entries.sum() / by_slice.slots.sum()


def test_options_pickles_and_copies_give_the_same_bits(device, rng, pattern):
    A, x = in_patches(a := mirrored(rng, pattern), backend=device), numbers(rng, pattern.shape[0])
    for twin in (in_patches(a, **A.options), pickle.loads(pickle.dumps(A)), copy.deepcopy(A)):
        assert (twin @ x).tobytes() == (A @ x).tobytes()


def test_a_tuned_matrix_has_values_of_its_own(device, rng, pattern):
    A = in_patches(a := mirrored(rng, pattern), backend=device, blocky=4, chunks_per_block=50)
    tuned = A.tuned()
    A.set_values(numbers(rng, a.nnz))
    check_all(rng, tuned, a)


def test_what_gains_nothing_has_no_patches(tiled_backend, rng, monkeypatch):
    shrink(monkeypatch, tiled_backend, SMALL_CARD)
    grid = mirrored(rng, box_grid(95, 2))
    mesh, n = roughly_numbered(rng, grid, 2000), grid.shape[0]
    assert in_patches(mesh, backend=tiled_backend).stats.bytes_per_nonzero < 8.5
    hub = mesh + with_lengths(rng, [n // 2] + [0] * (n - 1), n)
    for a in (grid, mesh[1:], hub, mirrored(rng, with_lengths(rng, [3] * n, n))):
        assert not isinstance(SELLMatrix(a, backend=tiled_backend)._stored.layout, PatchLayout)
    for options in ({"compress": False}, {"sigma": 64}, {"slice_height": 8}):
        A = SELLMatrix(mesh, backend=tiled_backend, **options)
        assert not isinstance(A._stored.layout, PatchLayout)
    assert not isinstance(converted(mesh, backend=tiled_backend)._stored.layout, PatchLayout)


@pytest.mark.parametrize(
    ("miss_rate", "mirrored", "row_length", "x_share_of_l2", "variety", "pays"),
    [
        (0.25, 0.0, 15, 3.0, 0.01, True),
        (0.25, 0.85, 7, 0.5, 0.6, True),
        (0.25, 0.0, 7, 0.5, 0.6, False),
        (0.25, 0.85, 7, 3.0, 0.6, False),
        (0.07, 0.9, 15, 0.5, 0.6, True),
        (0.07, 0.0, 15, 0.5, 0.6, False),
        (0.07, 0.9, 60, 0.5, 0.6, False),
        (0.07, 0.9, 15, 0.5, 0.01, False),
    ],
)
def test_when_patches_pay(miss_rate, mirrored, row_length, x_share_of_l2, variety, pays):
    assert plan.patches_pay(miss_rate, mirrored, row_length, x_share_of_l2, lambda: variety) == pays


def test_the_variety_of_values(real_backend, rng):
    with (backend := _backends.open_named(real_backend, None, None)).activate():
        for distinct, is_varied in ((2000, False), (20_000, True)):
            values = backend.asarray(rng.choice(rng.random(distinct), 50_000))
            assert (locality.value_variety(backend, values) > 0.15) == is_varied


def test_a_graph_of_many_dimensions_has_too_large_a_halo(device, rng, monkeypatch):
    monkeypatch.setattr(plan, "halos_pay", halos_pay)
    nodes = np.arange(1 << 11)
    ends = np.tile(nodes, 11), np.concatenate([nodes ^ 1 << bit for bit in range(11)])
    cube = mirrored(rng, sp.csr_array((np.ones(len(ends[0])), ends)))
    A = SELLMatrix(cube, backend=device)
    assert not isinstance(A._stored.layout, PatchLayout)
    check_product(rng, A, cube)


@pytest.mark.parametrize(
    ("side", "dimensions", "copies"), [(200, 2, 1), (32, 3, 1), (70, 2, 5), (20, 3, 40)]
)
def test_patches_are_nearly_as_compact_as_boxes(real_backend, rng, side, dimensions, copies):
    a = shuffled(rng, sp.block_diag([box_grid(side, dimensions)] * copies)).tocoo()
    backend, csr = _backends.open_named(real_backend, None, None), a.tocsr()
    with backend.activate():
        graph = Graph(backend.asarray(csr.indptr, "i8"), backend.asarray(csr.indices, "i4"), 64)
        rows = host(partition.bisect(backend, graph, 512).rows)
    patches = np.argsort(rows) // 512
    read = len(np.unique(patches[a.row] * a.shape[0] + a.col)) / a.shape[0]
    assert read < 1.15 * (1 + 2 / 512 ** (1 / dimensions)) ** dimensions


def test_new_values(device, rng, pattern):
    A = in_patches(mirrored(rng, pattern), backend=device)
    twin, before = A.T, copy.deepcopy(A)
    old = A.tocsr()
    for new in (mirrored(rng, pattern, ulps=9), with_values(rng, pattern), mirrored(rng, pattern)):
        A.set_values(new.data)
        check_all(rng, A, new)
        check_product(rng, twin, new.T)
        check_product(rng, copy.deepcopy(A), new)
    assert 1 not in host(A._stored.layout.words) >> 13  # No mirror image is apart any more.
    check_all(rng, before, old)


def test_new_values_reach_an_adjoint_and_a_narrower_type(device, rng, pattern):
    a = mirrored(rng, pattern, "complex128", hermitian=True)
    A = in_patches(a, backend=device, storage_dtype="float32")
    adjoint, new = A.H, with_values(rng, pattern, "complex128")
    A.set_values(new.data)
    assert_same_csr(adjoint.tocsr(), new.conj().T.tocsr().astype("complex64").astype(a.dtype))


@pytest.mark.parametrize("repeats", [1, 2])
def test_assembly_replaces_and_adds(device, rng, pattern, repeats):
    a = mirrored(rng, pattern).tocoo()
    rows, columns = np.tile(a.row, repeats), np.tile(a.col, repeats)
    whole = Assembler(rows, columns, a.shape, backend=device)
    A = whole.matrix(np.tile(a.data, repeats))
    assert paired_share(A) > 0.35
    whole.refill(A, values := rng.integers(1, 9, len(rows)).astype(float))
    wanted = sp.csr_array((values, (rows, columns)))
    assert_same_csr(A.tocsr(), wanted)
    some = rng.choice(a.nnz, 900, replace=repeats > 1)
    part = Assembler(a.row[some], a.col[some], a.shape, backend=device)
    part.refill(A, np.ones(900), add=True)
    check_all(rng, A, wanted + sp.csr_array((np.ones(900), (a.row[some], a.col[some])), a.shape))
    with pytest.raises(ValueError, match="has no entry"):
        part.refill(A, np.ones(900))


@pytest.mark.parametrize("count", [1, 3])
def test_prepared_launches_follow_new_values(device, rng, pattern, count):
    A, new = in_patches(mirrored(rng, pattern), backend=device), with_values(rng, pattern)
    launch = A._stored.prepare(workspace := Workspace(A._backend, A.dtype, count))
    x, out = (native(device, numbers(rng, (n, count))) for n in new.shape)
    vectors = [
        workspace.keep(v) if count == 1 else Block(workspace.keep(v), 3, 1) for v in (x, out)
    ]
    for factor in (1, 2):
        A.set_values(factor * new.data)
        launch(vectors[0], None, vectors[1], ONE, ZERO)
        assert_product(host(out), factor * new, x)


def test_a_graph_has_new_values_and_the_first_block(gpu_backend, rng, pattern, monkeypatch):
    import cupy as cp

    seek_patches_at_any_size(monkeypatch)
    A = in_patches(a := mirrored(rng, pattern), backend=gpu_backend)
    with cp.cuda.Stream(non_blocking=True) as stream:
        values, X = cp.asarray(a.data), cp.asarray(numbers(rng, (a.shape[0], 4)))
        x = cp.asarray(numbers(rng, a.shape[0]))
        A.set_values(values)
        stream.begin_capture()
        A.set_values(values)
        y, Y = A @ x, A @ X
        graph = stream.end_capture()
        for new in (with_values(rng, a), mirrored(rng, a)):
            values.set(new.data)
            graph.launch(stream)
            assert_product(y, new, x)
            assert_product(Y, new, X)


def test_the_first_block_of_vectors_makes_a_copy(device, rng, pattern):
    A = in_patches(a := mirrored(rng, pattern, ulps=3), backend=device)
    before = A.nbytes
    for count, order in [(4, "C"), (3, "F")]:
        check_block(rng, A, a, count, order)
    assert before < a.data.nbytes + a.indices.nbytes < A.nbytes - before


def test_a_transpose_with_the_same_pattern_takes_the_same_patches(device, rng, pattern):
    A = in_patches(a := with_values(rng, pattern), backend=device)
    assert A.T._stored.order is A._stored.order
    x = numbers(rng, a.shape[0])
    assert (A.T @ x).tobytes() == (in_patches(a.T, backend=device) @ x).tobytes()
    assert isinstance(A[5:, 5:]._stored.layout, PatchLayout)


def test_the_values_of_one_call(device, rng, pattern):
    A, new = in_patches(mirrored(rng, pattern), backend=device), with_values(rng, pattern)
    x = native(device, numbers(rng, new.shape[0]))
    with A._backend.activate(), slots_of(A, True).lend(native(device, new.data)) as multiplier:
        assert_product(multiplier.multiply(x, -1), new.T, x)


def test_solvers_work_in_the_stored_order(device, rng, pattern, monkeypatch):
    monkeypatch.setattr("sellgpu._sell.launch_plan.fused_dot_pays", lambda *arguments: True)
    A, b = in_patches(pattern, backend=device), numbers(rng, pattern.shape[0])
    assert_allclose(linalg.cg(A, b, maxiter=3)[0], sla.cg(pattern, b, maxiter=3)[0], atol=1e-12)
    B = numbers(rng, (len(b), 2))
    ours, plain = (linalg.chebyshev(C, 2) for C in (A, converted(pattern, backend=device)))
    assert_allclose(ours @ B, plain @ B, rtol=1e-6)


@pytest.mark.parametrize("keeps_patches", [True, False])
def test_multigrid_follows_a_lazy_sum_that_changes_its_order(
    device, rng, keeps_patches, monkeypatch
):
    a = shuffled(rng, poisson(24))
    A = in_patches(a, backend=device)
    M, b = linalg.multigrid(A + A), numbers(rng, a.shape[0])
    before = M @ b
    # The sum is converted anew, and its values have a say in whether it gets patches.
    monkeypatch.setattr(plan, "patches_pay", lambda *arguments: keeps_patches)
    A.set_values(2 * a.data)
    M.refresh()
    for refreshed in (M, M.T):
        assert_allclose(2 * (refreshed @ b), before, atol=1e-5 * abs(before).max())


def test_adding_no_triplets_reads_no_value(device, rng, pattern):
    """On a GPU an empty array has the address 0, so no kernel may run."""
    A, none = in_patches(a := mirrored(rng, pattern), backend=device), np.zeros(0, int)
    Assembler(none, none, a.shape, backend=device).refill(A, np.zeros(0), add=True)
    assert host(A._stored.layout.changes.record)[1] == 0  # which that kernel counts up
    check_all(rng, A, a)


def test_no_block_is_launched_without_a_patch(device, rng, pattern, monkeypatch):
    """From 2^23 blocks on, the number of a block's first row would overflow."""
    A = in_patches(a := mirrored(rng, pattern), backend=device, blocky=2, chunks_per_block=1)
    bind, blocks = A._backend.bind, []

    def watched(name, geometry, *arguments):
        if "patch_product" in name:
            blocks.append(geometry.blocks)
        return bind(name, geometry, *arguments)

    monkeypatch.setattr(A._backend, "bind", watched)
    check_product(rng, A, a)
    assert set(blocks) == {-(-a.shape[0] // A.options["sigma"])}

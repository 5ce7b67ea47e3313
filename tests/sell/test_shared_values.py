"""Shared values: where they are used, that they lose nothing, and that new values end them."""

import numpy as np
import pytest
import scipy.sparse as sp
from support import (
    DTYPES,
    assert_product,
    assert_same_csr,
    check_block,
    check_product,
    host,
    mixture,
    native,
    numbers,
    poisson,
    shrink,
    slices,
    with_lengths,
    with_values,
)

from sellgpu import Assembler, SELLMatrix
from sellgpu._backends.limits import DeviceLimits
from sellgpu._operators.interface import ONE, ZERO
from sellgpu._operators.workspace import Workspace
from sellgpu._sell import column_values, plan
from sellgpu._sell.layout import Sharing
from sellgpu._sell.slice_layout import Encoding

TALL = {"slice_height": 32, "sigma": 1}


@pytest.fixture(autouse=True)
def at_any_size(monkeypatch):
    monkeypatch.setattr(plan, "may_share_values", lambda value_bytes, limits: True)
    monkeypatch.setattr(plan, "table_limit", lambda *arguments: 4096)


def drawn_from(rng, a, choices):
    """The pattern of `a`, with each of the `choices` as a value."""
    a = sp.csr_array(a)
    return sp.csr_array((rng.permutation(np.resize(choices, a.nnz)), a.indices, a.indptr), a.shape)


def symmetric(rng, pattern, dtype="float64", conjugate=False):
    upper = with_values(rng, sp.triu(pattern), dtype)
    return sp.csr_array(upper + (upper.conj() if conjugate else upper).T)


def check_everything(rng, A, a):
    assert_same_csr(A.tocsr(), a)
    np.testing.assert_array_equal(A.diagonal(), a.diagonal())
    check_product(rng, A, a)
    check_block(rng, A, a, 4, "C")
    check_block(rng, A, a, 3, "F")


def sharing(A):
    return A._stored.layout.profile.sharing


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("distinct", "code_bytes"), [(1, 0), (2, 1), (255, 1), (256, 2)])
def test_tables(backend, rng, dtype, distinct, code_bytes):
    a = drawn_from(rng, mixture(rng), numbers(rng, distinct, dtype))
    A = SELLMatrix(a, backend=backend, blocky=16, **TALL)  # real types have readers of their own
    stored = slices(A)
    is_coded = stored["encoding"] >= Encoding.CODED_COLUMNS
    if (dtype, code_bytes) != ("float32", 2):  # which saves too little
        assert set(stored["code_bytes"][is_coded]) == {code_bytes}
        assert {Encoding.CODED_COLUMNS, Encoding.CODED_OFFSETS} <= set(stored["encoding"])
        assert (Encoding.CODED_DIAGONALS if distinct > 1 else Encoding.STENCIL) in stored[
            "encoding"
        ]
    check_everything(rng, A, a)


@pytest.mark.parametrize("width", [*range(1, 18), 25, 31, 33])
@pytest.mark.parametrize("distinct", [1, 3, 300])
def test_every_remainder_of_a_batch(backend, rng, width, distinct):
    a = drawn_from(
        rng, with_lengths(rng, [width] * (64 + 2000 // width), 500), rng.random(distinct)
    )
    A = SELLMatrix(a, backend=backend, blocky=2, chunks_per_block=4, **TALL)
    assert sharing(A) is Sharing.TABLES
    check_product(rng, A, a)


def test_a_graph_stores_no_values(real_backend, rng):
    a = with_lengths(rng, [20] * 4000, 4000)
    a.data[:] = 1
    assert SELLMatrix(a, backend=real_backend, **TALL).stats.bytes_per_nonzero < 2.1
    assert SELLMatrix(a, backend=real_backend, compress=False).stats.bytes_per_nonzero > 12


def test_rare_values_cost_only_their_own_bytes(real_backend, rng):
    a = drawn_from(rng, with_lengths(rng, [20] * 8000, 8000), [1.0, 2.0])
    a.data[::20] = rng.random(8000)
    A = SELLMatrix(a, backend=real_backend, **TALL)
    assert A.stats.bytes_per_nonzero < 4.6
    check_everything(rng, A, a)


def test_each_group_decides_for_itself(real_backend, rng):
    def part(lengths, distinct):
        return drawn_from(rng, with_lengths(rng, lengths, 200_000), rng.random(distinct))

    short = [30] * 2400
    parts = [part(short, 9), part([150_000, 0, 3], 500), part(short, 72_000), part([0] * 99, 1)]
    a = sp.csr_array(sp.block_diag([poisson(64), *parts, poisson(32), part(short, 1)]))
    A = SELLMatrix(a, backend=real_backend, **TALL)
    assert set(slices(A)["code_bytes"]) == {0, 1, 2}
    assert {Encoding.STENCIL, Encoding.COLUMNS} <= set(slices(A)["encoding"])
    check_everything(rng, A, a)


@pytest.mark.parametrize(("distinct", "found"), [(4095, Sharing.TABLES), (4096, Sharing.NONE)])
def test_the_largest_table(real_backend, rng, distinct, found):
    a = drawn_from(rng, with_lengths(rng, [32] * 1024, 999), numbers(rng, distinct, "c16"))
    A = SELLMatrix(a, backend=real_backend, **TALL)
    assert sharing(A) is found
    check_everything(rng, A, a)


NAN_WITH_PAYLOAD = np.uint64(0xFFF8_0000_0000_0123).view(float)


@pytest.mark.parametrize(
    "choices",
    [
        *([[value] for value in (0.0, -0.0, np.inf, NAN_WITH_PAYLOAD, 5e-324)]),
        [0.0, 3.0],
        [0.0, -0.0, 1.0, -np.inf, np.nan, NAN_WITH_PAYLOAD, *[2.0] * 200],
    ],
)
def test_tables_keep_every_bit_and_padding_stays_harmless(backend, rng, choices):
    a = drawn_from(rng, with_lengths(rng, rng.integers(0, 12, 128), 500), choices)
    A = SELLMatrix(a, backend=backend, **TALL)
    assert sharing(A) is Sharing.TABLES
    assert_same_csr(A.tocsr(), a)
    np.testing.assert_array_equal(A.diagonal(), a.diagonal())
    x = rng.integers(1, 9, 500).astype(float)
    x[::50] = np.inf
    assert_product(A @ x, a, x)


def test_tables_with_panels_and_hot_columns(small_cache, rng):
    panels = with_lengths(rng, rng.integers(300, 700, 20), 12_000)
    rows, columns = np.arange(7000) // 10, rng.choice(200_000, 7000)
    columns[::2] = rng.choice(columns[:60], 3500)
    hot = sp.coo_array((np.ones(7000), (rows, columns)), (700, 200_000))
    for pattern in (panels, hot):
        a = drawn_from(rng, pattern, [1.0, -2.0, 3.0])
        A = SELLMatrix(a, backend=small_cache)
        assert sharing(A) is Sharing.TABLES
        assert A._stored.layout.panels > 1 or Encoding.CODED_HOT_COLUMNS in slices(A)["encoding"]
        check_everything(rng, A, a)


@pytest.mark.parametrize(
    ("dtype", "conjugate"), [*((dtype, False) for dtype in DTYPES), ("c8", True), ("c16", True)]
)
def test_bands(backend, rng, dtype, conjugate):
    a = symmetric(rng, poisson(35), dtype, conjugate)
    A = SELLMatrix(a, backend=backend, blocky=4)
    assert list(slices(A)["encoding"][:-1]) == [Encoding.MIRRORED] * 38
    assert A._stored.layout.values.size < 0.7 * a.nnz
    check_everything(rng, A, a)
    x = numbers(rng, 35**2, "complex128")
    assert (A @ x).tobytes() == (SELLMatrix(a, **A.options | {"compress": False}) @ x).tobytes()


def test_a_hermitian_matrix_with_real_entries_among_the_others(backend, rng):
    upper = with_values(rng, sp.triu(poisson(32)), "c16")
    upper.data[::2].imag = 0
    a = sp.csr_array(upper + upper.conj().T)
    A = SELLMatrix(a, backend=backend)
    assert set(slices(A)["encoding"]) == {Encoding.MIRRORED}
    assert_same_csr(A.tocsr(), a)
    np.testing.assert_array_equal(A.diagonal(), a.diagonal())


def test_blocks_become_bands(backend, rng):
    line = sp.diags_array([1.0] * 3, offsets=[-1, 0, 1], shape=(24, 24))
    a = symmetric(rng, sp.kron(sp.kron(line, line, "csr"), np.ones((3, 3)), "csr"))
    A = SELLMatrix(a, backend=backend, blocky=2, chunks_per_block=1, slice_height=32)
    assert set(slices(A)["encoding"]) == {Encoding.MIRRORED}
    assert A.stats.bytes_per_nonzero < 5.8
    check_everything(rng, A, a)


@pytest.mark.parametrize(
    "changes",
    [
        {(500, 499): 7.0},
        {(499, 500): 7.0},
        {(500, 3): 7.0},
        {(500, 499): None},
        {(499, 500): None},
        {(500, 499): -0.0, (499, 500): 0.0},
        {(500, 499): np.inf, (499, 500): np.inf},
        {(500, 468): None, (468, 500): np.nan},
    ],
    ids=str,
)
def test_a_few_entries_that_do_not_mirror(backend, rng, changes):
    entries = dict(symmetric(rng, poisson(32)).todok().items()) | changes
    entries = {where: value for where, value in entries.items() if value is not None}
    a = sp.csr_array((list(entries.values()), np.transpose(list(entries))))
    A = SELLMatrix(a, backend=backend)
    assert np.count_nonzero(slices(A)["encoding"] == Encoding.MIRRORED) >= 30
    check_everything(rng, A, a)
    x = numbers(rng, 1024)
    x[[3, 468, 499]] = np.inf
    assert_product(A @ x, a, x)


def test_what_bands_would_not_help_keeps_its_layout(backend, rng):
    scattered = symmetric(rng, with_lengths(rng, [8] * 500, 500))
    nearly = symmetric(rng, poisson(32))
    nearly.data[nearly.indptr[1:-1:20]] += 1
    for a in (with_values(rng, poisson(32)), scattered, nearly):
        assert sharing(SELLMatrix(a, backend=backend)) is Sharing.NONE
    assert sharing(SELLMatrix(poisson(32), backend=backend)) is Sharing.STENCILS
    plain = SELLMatrix(symmetric(rng, poisson(32)), backend=backend, compress=False)
    assert sharing(plain) is Sharing.NONE


@pytest.fixture
def by_columns(monkeypatch):
    monkeypatch.setattr(plan, "column_values_pay", lambda *arguments: True)


def with_column_values(a, values):
    a = sp.csr_array(a)
    return sp.csr_array((values[a.indices], a.indices, a.indptr), a.shape)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_values_that_belong_to_their_columns(backend, rng, by_columns, dtype):
    pattern = mixture(rng)
    values = numbers(rng, pattern.shape[1], dtype)
    values[pattern.indices[[0, 50, -1]]] = 0.0, -0.0, 1e-30
    a = with_column_values(pattern, values)
    A = SELLMatrix(a, backend=backend, blocky=4, **TALL)
    assert sharing(A) is Sharing.COLUMNS
    assert A._stored.layout.values.size < a.nnz / 10
    check_everything(rng, A, a)
    check_everything(rng, A.T, sp.csr_array(a.T))
    x = numbers(rng, a.shape[1], "complex128")
    assert_product(A @ x, a, x)
    x = numbers(rng, a.shape[1], dtype)
    x[np.bincount(a.indices, minlength=len(x)) == 0] = np.nan
    x[a.indices[[0, 7]]] = np.inf
    assert_product(A @ x, a, x)


@pytest.mark.parametrize(("dtype", "length"), [("f4", 8), ("f8", 8), ("f8", 5), ("c16", 8)])
def test_a_random_walk_has_column_values_unless_they_are_complex_or_many(
    backend, rng, monkeypatch, dtype, length
):
    if backend != "cpu":
        shrink(monkeypatch, backend, DeviceLimits(1, 128, 4, 1 << 16, 1024, 1 << 16))
    pattern = with_lengths(rng, [length] * 1500, 1500)
    a = with_column_values(pattern, numbers(rng, 1500, dtype))
    A = SELLMatrix(a, backend=backend)
    assert (sharing(A) is Sharing.COLUMNS) == (dtype != "c16" and length == 8)
    check_product(rng, A, a)


def test_columns_whose_values_differ_or_are_all_equal(backend, rng, by_columns, monkeypatch):
    monkeypatch.setattr(column_values, "SAMPLE", 100)
    a = with_column_values(with_lengths(rng, [40] * 100, 200), numbers(rng, 200))
    a.data[-1] *= -1
    for other in (a, abs(a.sign())):
        A = SELLMatrix(other, backend=backend)
        assert sharing(A) is not Sharing.COLUMNS
        check_product(rng, A, other)


@pytest.fixture(params=list(Sharing)[1:-1], ids=lambda s: s.name)
def shared(request, rng):
    """A way of sharing, and a matrix that gets it. test_patches.py has pairs."""
    if request.param is Sharing.COLUMNS:
        request.getfixturevalue("by_columns")
    return request.param, {
        Sharing.STENCILS: lambda: poisson(32),
        Sharing.BANDS: lambda: symmetric(rng, poisson(30)),
        Sharing.TABLES: lambda: drawn_from(rng, mixture(rng)[:, :2000], [1.0, 2.0, 0.0]),
        Sharing.COLUMNS: lambda: with_column_values(mixture(rng)[:, :2000], rng.random(2000)),
    }[request.param]()


def test_new_values_need_not_repeat_or_mirror(backend, rng, shared):
    how, a = shared
    A = SELLMatrix(a, backend=backend, storage_dtype="f4", slice_height=32)
    transpose, coo = A.T, a.tocoo()
    assert sharing(A) is how
    Assembler(coo.row, coo.col, a.shape, backend=backend).refill(A, np.ones(a.nnz), add=True)
    np.testing.assert_allclose(A.tocsr().data, a.data + 1, atol=1e-6)
    new = with_values(rng, a, "f4").astype(float)
    A.set_values(new.data)
    check_everything(rng, A, new)
    check_everything(rng, transpose, sp.csr_array(new.T))


def test_a_captured_launch_follows_the_first_new_values(tiled_backend, rng, monkeypatch, shared):
    how, a = shared
    A = SELLMatrix(a, backend=tiled_backend, slice_height=32)
    backend, new = A._backend, with_values(rng, a)
    copy = A.tuned() if tiled_backend != "simt" else SELLMatrix(A)
    with monkeypatch.context() as patch:
        patch.setattr(backend, "capturing", lambda: True)
        launch = A._stored.prepare(workspace := Workspace(backend, A.dtype))
    assert sharing(A) is how
    x, out = (native(tiled_backend, numbers(rng, n)) for n in a.shape[::-1])
    A.set_values(new.data)
    launch(workspace.keep(x), 0, workspace.keep(out), ONE, ZERO)
    assert_product(host(out), new, x)
    check_everything(rng, A, new)
    check_everything(rng, copy, a)

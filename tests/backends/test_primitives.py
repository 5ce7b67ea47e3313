"""The array primitives, against NumPy."""

import itertools

import numpy as np
import pytest
from support import DTYPES, host, numbers

from sellgpu import _primitives as primitives
from sellgpu._backends import open_named

INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")


@pytest.fixture
def opened(backend):
    return open_named(backend, None, None)


def assert_same(found, wanted):
    np.testing.assert_array_equal(host(found), wanted, strict=True)


def test_casts_are_numpys(opened):
    pairs = [
        *itertools.product(("bool", "float16", *INTEGERS, *DTYPES), ("complex64", "complex128")),
        *itertools.product((*INTEGERS, "float32", "float64"), ("float32", "float64", "int64")),
        *itertools.product(("int64",), INTEGERS),
    ]
    for given, wanted in pairs:
        source = np.array([0, 1, -1, 100, -77, 2**11]).astype(given)
        assert_same(opened.copy(opened.asarray(source), wanted), source.astype(wanted))


def test_copies_keep_subnormals_and_every_bit(opened):
    tiny = np.array([1e-42, -1e-45, 1e-42j], np.complex64)
    assert_same(opened.copy(opened.copy(opened.asarray(tiny), complex), tiny.dtype), tiny)
    bits = np.array([0x7F800001, 0xFFC12345, 1], np.uint32)
    assert_same(opened.copy(opened.asarray(bits.view(np.float32))).view(np.uint32), bits)


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a,
        lambda a: a.T,
        lambda a: a[::-1, 1::2, :, ::2],
        lambda a: a[1, :, 2],
        lambda a: a[:, :0],
        lambda a: a[1:2, 1:2, 1:2, 1:2],
    ],
)
def test_any_strides_are_read_and_written(opened, rng, view):
    source, wanted = numbers(rng, (2, 4, 3, 5)), np.zeros((2, 4, 3, 5))
    copy, target = opened.copy(view(opened.asarray(source))), opened.asarray(wanted.copy())
    assert_same(copy, view(source))
    opened.assign(view(target), copy)
    view(wanted)[...] = view(source)
    assert_same(target, wanted)


def test_a_source_is_broadcast(opened):
    target, column = opened.xp.empty((4, 3), float), np.arange(4.0)[:, None]
    opened.assign(target, opened.asarray(column))
    assert_same(target, column.repeat(3, 1))


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", *DTYPES])
def test_fill_gather_and_scatter(opened, rng, dtype):
    source = (abs(numbers(rng, 50)) * 99).astype(dtype)
    for index in ("int32", "int64"):
        positions = (rng.permutation(50)[:30] - 5).astype(index)
        on_device = opened.asarray(positions)
        gathered = primitives.gather(opened, opened.asarray(source), on_device)
        assert_same(gathered, np.where(positions < 0, 0, source[positions]))
        target = primitives.full(opened, 50, 7, dtype)
        wanted = np.where(np.isin(np.arange(50), positions), source, 7)
        assert_same(primitives.scatter(opened, target, on_device, gathered), wanted)


@pytest.mark.parametrize("count", [0, 1, 1000])
def test_counting(opened, rng, count):
    assert_same(primitives.arange(opened, count, np.int32), np.arange(count, dtype=np.int32))
    assert_same(primitives.full(opened, count, -1, np.int64), np.full(count, -1))
    sizes = rng.integers(0, 2**31, count, np.int32)
    assert_same(
        primitives.starts_of(opened, opened.asarray(sizes)), np.append(np.int64(0), sizes).cumsum()
    )
    assert_same(
        primitives.flagged(opened, opened.asarray(sizes % 2 == 1)), np.flatnonzero(sizes % 2)
    )


def test_a_long_scan_is_done_in_pieces(gpu_backend, monkeypatch):
    monkeypatch.setattr("sellgpu._backends.gpu.LONGEST_SCAN", 7)
    opened = open_named(gpu_backend, None, None)
    for count in (7, 8, 14, 30):
        starts = primitives.starts_of(opened, opened.asarray(np.ones(count, int)))
        assert_same(starts, np.arange(count + 1))


@pytest.mark.parametrize("count", [0, 1, 3000])
@pytest.mark.parametrize(("bound", "dtype"), [(1, "i4"), (2**31, "i4"), (2**63, "i8")])
def test_the_sort_is_stable(opened, rng, count, bound, dtype):
    few = rng.integers(0, bound, 20, dtype)
    keys = rng.choice(few, count) ^ rng.integers(0, min(bound, 4), count, dtype)
    order = primitives.sort_order(opened, opened.asarray(keys), bound)
    assert_same(order, np.argsort(keys, kind="stable"))


@pytest.mark.parametrize("keys", [[], [4], [0, 0, 1, 3, 3, 3, 9]])
def test_sorted_keys_are_cut_into_runs_and_counted(opened, keys):
    keys = np.array(keys, np.int32)
    on_device, firsts = opened.asarray(keys), np.unique(keys, return_index=True)[1]
    assert_same(primitives.run_starts(opened, on_device), np.append(firsts, len(keys)))
    assert_same(
        primitives.count_below(opened, on_device, 5, 3), keys.searchsorted(np.arange(5) * 3)
    )


def test_the_first_of_many_faults_is_found(opened):
    indices = np.zeros(100_000, int)
    assert primitives.first_outside(opened, opened.asarray(indices), 0, 1) is None
    indices[700::3], indices[701::3] = 1, -1
    assert primitives.first_outside(opened, opened.asarray(indices), 0, 1) == 700
    assert primitives.first_outside(opened, opened.asarray(indices), 0, 2) == 701


def test_equal_hashes_find_the_first_of_them(opened, rng):
    # These few all start in one cell of the table.
    hashes = rng.choice([-1, *range(9), *rng.integers(0, 2**63, 300)], 2000)
    _, firsts, kinds = np.unique(hashes, return_index=True, return_inverse=True)
    wanted = np.where(hashes < 0, np.arange(2000), firsts[kinds])
    assert_same(primitives.first_equal(opened, opened.asarray(hashes)), wanted)


def test_a_long_stack_of_transposed_matrices_is_copied_in_few_launches(
    tiled_backend, rng, monkeypatch
):
    opened, stack = open_named(tiled_backend, None, None), rng.random((500, 3, 4))
    source, launches, run = opened.asarray(stack).transpose(0, 2, 1), [], opened.run
    monkeypatch.setattr(opened, "run", lambda *a, **k: launches.append(run(*a, **k)))
    opened.assign(target := opened.xp.empty(source.shape), source)
    assert len(launches) == 3
    np.testing.assert_array_equal(opened.to_host(target), stack.transpose(0, 2, 1))

"""Matrices with the structures that sellgpu treats specially, and the check of a product."""

import os
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

from sellgpu import _backends
from sellgpu._sell import ordering, plan
from sellgpu._sell.slice_layout import unpack_slices

GPU_BACKENDS = ("cuda", "cupy")
DTYPES = ("float32", "float64", "complex64", "complex128")
BLOCKYS = (2, 4, 8, 16)


FOLDER = os.environ.get("SELLGPU_MATRICES")
REAL_FILES = {path.stem: path for path in sorted(Path(FOLDER).glob("*.npz"))} if FOLDER else {}


def load_real(name):
    if name not in REAL_FILES:
        pytest.skip(f"SELLGPU_MATRICES names no folder with {name}.npz")
    return sp.csr_array(sp.load_npz(REAL_FILES[name]))


def require(backend):
    try:
        _backends.open_named(backend, None, None)
    except _backends.Unavailable as reason:
        pytest.skip(str(reason))


def shrink(monkeypatch, backend, limits):
    """Makes the back end of that name plan for a device with these limits."""
    factory = _backends.FACTORIES[backend]

    def shrunk(device, threads):
        opened = factory(device, threads)
        opened.limits = limits
        return opened

    monkeypatch.setitem(_backends.FACTORIES, backend, shrunk)


def host(array):
    return array.get() if hasattr(array, "get") else np.asarray(array)


def native(backend, array):
    """`array` where that back end works on it without a copy."""
    if backend not in GPU_BACKENDS:
        return np.array(array)
    import cupy

    return cupy.asarray(array)


def slices(A):
    return unpack_slices(host(A._stored.layout.slices))


def numbers(rng, shape, dtype="float64"):
    values = rng.uniform(-1, 1, shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.uniform(-1, 1, shape)
    return values.astype(dtype)


def with_values(rng, pattern, dtype="float64"):
    a = sp.csr_array(pattern)
    a.sum_duplicates()
    return sp.csr_array((numbers(rng, a.nnz, dtype), a.indices, a.indptr), a.shape)


def with_lengths(rng, lengths, columns, dtype="float64"):
    """Rows of exactly these lengths, in random columns."""
    indices = [np.sort(rng.choice(columns, n, replace=False)) for n in lengths]
    indptr = np.concatenate(([0], np.cumsum(lengths))).astype(int)
    indices = np.concatenate([np.empty(0, int), *indices])
    return sp.csr_array(
        (numbers(rng, len(indices), dtype), indices, indptr), (len(lengths), columns)
    )


def poisson(side):
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return sp.csr_array(sp.kronsum(line, line))


def box_grid(side, dimensions):
    """A positive definite matrix that links each node to all those around it."""
    a = line = sp.diags_array([0.4, 1.0, 0.4], offsets=[-1, 0, 1], shape=(side, side))
    for _ in range(dimensions - 1):
        a = sp.kron(a, line, "csr")
    return a


def shuffled(rng, a):
    order = rng.permutation(a.shape[0])
    return sp.csr_array(a)[order][:, order].sorted_indices()


def roughly_numbered(rng, a, band):
    """Shuffles the unknowns within each `band` of them, much as a mesh generator leaves them."""
    order = np.argsort(np.arange(a.shape[0]) // band + rng.random(a.shape[0]))
    return sp.csr_array(a)[order][:, order].sorted_indices()


def reorder_at_any_size(monkeypatch):
    """The rules stay, for a cache that a few thousand unknowns outgrow."""
    monkeypatch.setattr(plan, "may_reorder", lambda rows, nnz, itemsize, limits: nnz > rows > 1000)
    monkeypatch.setattr(ordering, "WINDOW_BYTES", 4096)


def blocked(rng, nodes, size=3, dtype="float64"):
    """Rows that have their columns in common, as from several unknowns per node."""
    graph = with_lengths(rng, rng.integers(3, 6, nodes), nodes)
    return with_values(rng, sp.kron(graph, np.ones((size, size)), "csr"), dtype)


def power_law(rng, rows, columns, dtype="float64"):
    lengths = np.minimum(rng.pareto(0.9, rows) * 2, columns).astype(int)
    return with_lengths(rng, lengths, columns, dtype)


def mixture(rng, dtype="float64"):
    """Every encoding but hot columns, with narrow, wide and cut slices."""
    parts = [
        poisson(8).astype(dtype),
        with_values(rng, poisson(8), dtype),
        blocked(rng, 32, dtype=dtype),
        with_lengths(rng, [0] * 40 + [3, 2500, 1, 700] + [5] * 20 + [40] * 32, 70_000, dtype),
        power_law(rng, 75, 300, dtype),
    ]
    return sp.csr_array(sp.block_diag(parts))


def assert_product(y, a, x):
    """`y` is `a @ x` within the promised bound, and not finite in the same places."""
    a, x, y = sp.csr_array(a), host(x), host(y)
    assert y.dtype == np.result_type(a.dtype, x.dtype)
    wide = np.clongdouble if y.dtype.kind == "c" else np.longdouble
    with np.errstate(invalid="ignore"):
        exact = a.astype(wide) @ x.astype(wide)
        scale = abs(a.astype(wide)) @ abs(x.astype(wide))
    assert y.shape == exact.shape
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(np.isfinite(y), finite)
    lengths = np.diff(a.indptr).reshape(-1, *[1] * (y.ndim - 1))
    bound = (lengths + 2) * np.finfo(y.dtype).eps * scale
    wrong = np.flatnonzero(abs(y[finite] - exact[finite]) > bound[finite])
    assert wrong.size == 0, f"{wrong.size} wrong, first {y[finite][wrong[0]]} at {wrong[0]}"


def check_product(rng, A, a):
    """Multiplies into a poisoned `out`, so that a row left unwritten shows."""
    x = native(A.backend, numbers(rng, a.shape[1], A.dtype))
    out = native(A.backend, np.full(a.shape[0], np.nan, A.dtype))
    assert_product(A.matvec(x, out=out), a, x)


def check_block(rng, A, a, count, order, dtype=None):
    dtype = np.result_type(dtype or A.dtype, A.dtype)
    X = native(A.backend, numbers(rng, (a.shape[1], count), dtype)).copy(order)
    out = native(A.backend, np.full((a.shape[0], count), np.nan, dtype)).copy(order)
    assert_product(A.matmat(X, out=out), a, X)


def assert_same_csr(found, wanted):
    """The same structure and the same bits."""
    assert isinstance(found, sp.csr_array)
    assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
    np.testing.assert_array_equal(found.indptr, wanted.indptr)
    np.testing.assert_array_equal(found.indices, wanted.indices)
    assert found.data.tobytes() == wanted.data.tobytes()

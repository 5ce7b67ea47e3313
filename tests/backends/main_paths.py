"""What users mostly do, on small matrices. None of it may make CuPy compile a kernel.

As a script, it runs on a GPU back end and prints what was compiled.
"""

import json
import sys
from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np
import scipy.sparse as sp
from support import (
    assert_product,
    assert_same_csr,
    box_grid,
    host,
    mixture,
    numbers,
    poisson,
    shuffled,
    with_values,
)

import sellgpu
from sellgpu import _backends, linalg, vector
from sellgpu._backends.limits import DeviceLimits
from sellgpu._matrix import coordinates_of, slots_of
from sellgpu._sell import partition, plan
from sellgpu._sell.layout import Access, Sharing
from sellgpu.linalg import _earlier_solutions
from sellgpu.linalg._preconditioners.direct import direct

# So small that these matrices get every pass of the conversion.
TINY = DeviceLimits(1, 64, 1, 1 << 16, l1_bytes=1024, l2_bytes=1 << 12)


def reading(convert, put, rng):
    a = with_values(rng, poisson(5), "complex128")
    twice = sp.csr_array((np.repeat(a.data / 2, 2), np.repeat(a.indices, 2), 2 * a.indptr))
    wide = a.copy()
    wide.indices, wide.indptr = a.indices.astype(np.int64), a.indptr.astype(np.int64)
    for given in (a, a.tocsc(), a.tocoo(), twice, twice.tocoo()):
        assert_same_csr(convert(put(given)).tocsr(), a)
    assert_same_csr(convert(wide, dtype="complex64").tocsr(), a.astype("complex64"))
    assert_same_csr(convert(poisson(5).astype(np.int64)).tocsr(), poisson(5))
    np.testing.assert_array_equal(convert(convert(a)).diagonal(1), a.diagonal(1))


def layouts(convert, put, rng):
    rows, columns = np.repeat(np.arange(1000), 4), rng.integers(0, 9000, 4000)
    hot = np.where(np.arange(4000) % 2, columns % 20 * 400, columns)
    varying, ones = with_values(rng, poisson(24)), np.ones(4000)
    found = set()
    for a in (
        mixture(rng),
        sp.csr_array(varying + varying.T),
        sp.csr_array((ones, (rows, columns))),
        with_values(rng, sp.coo_array((ones, (rows, hot)))),
        with_values(rng, sp.coo_array((ones, (rows // 100, columns % 2700)))),
    ):
        A, x = convert(put(a)), numbers(rng, a.shape[1])
        assert_product(A @ put(x), a, x)
        assert_same_csr(A.tocsr(), a)
        found |= {A._stored.layout.profile.access, A._stored.layout.profile.sharing}
    assert found >= {Access.HOT, Access.PANELS, Sharing.BANDS, Sharing.TABLES}, found


def new_order(convert, put, rng):
    a = shuffled(rng, box_grid(56, 2))
    A, x = convert(put(a)), numbers(rng, a.shape[1])
    assert A._stored.order
    assert_product(A @ put(x), a, x)
    assert linalg.cg(A, put(x), maxiter=1, M=linalg.jacobi(A))[1] == 1


def patches(convert, put, rng):
    a = shuffled(rng, box_grid(30, 2))
    with (
        mock.patch.dict(globals(), TINY=replace(TINY, l1_bytes=1 << 16)),  # A patch must fit.
        mock.patch.multiple(plan, may_use_patches=lambda *_: True, patches_pay=lambda *_: True),
        mock.patch.object(partition, "HOST_NODES", 200),
    ):
        A, X = convert(put(a)), numbers(rng, (a.shape[1], 2))
    assert A._stored.layout.profile.sharing is Sharing.PAIRS
    A.set_values(put((a := with_values(rng, a)).data))
    assert_product(A @ put(X), a, X)
    assert_same_csr(A.tocsr(), a)
    assert linalg.cg(A, put(X[:, 0].copy()), maxiter=1, M=linalg.jacobi(A))[1] == 1


def products(convert, put, rng):
    a = with_values(rng, poisson(5), "complex128")
    A, x, X = convert(a), numbers(rng, 25, "float32"), numbers(rng, (25, 3))
    for operator, matrix in ((A, a), (A.T, a.T), (A.H, a.conj().T), (A + A, 2 * a)):
        assert_product(operator @ put(x), matrix, x)
    assert_product(A @ put(X), a, X)
    assert_product(A @ put(X)[:, 1], a, X[:, 1])
    assert float(host(vector.vdot(put(x), put(x), backend=A.backend))) > 0


def new_values(convert, put, rng):
    a = poisson(8)
    A = convert(a, storage_dtype="float32")
    transpose = A.T
    A.set_values(put(2 * a.data))
    A.set_values(put(sp.triu(a, format="csr")))
    np.testing.assert_array_equal(transpose.toarray(), np.tril(a.toarray()))
    for given in (a.tocsc(), a.tocsc().tocoo()):
        A = convert(put(given))
        A.set_values(put(2 * given.data), order="given")
        assert_same_csr(A.tocsr(), 2 * a)


def given_values(convert, put, rng):
    a = with_values(rng, poisson(5), "complex128")
    A, X = convert(poisson(5), dtype=a.dtype), numbers(rng, (25, 2), a.dtype)
    with A._backend.activate():
        with slots_of(A, adjoint=True).lend(put(a.data)) as multiplier:
            assert_product(multiplier.multiply(put(X), -2), a.conj().T, X)
        coordinates_of(A).sample(A._backend, put(X), put(X), found := put(a.data.copy()))
    np.testing.assert_allclose(host(found), (X @ X.conj().T)[a.tocoo().coords])


def assembly(convert, put, rng):
    backend, dofs = convert(poisson(2)).backend, np.array([[0, 1], [1, 2], [2, -1]])
    signs = put(np.array([[1, -1], [1, 1], [1, 1]]))
    assembler = sellgpu.Assembler.from_elements(put(dofs), (3, 3), signs=signs, backend=backend)
    values = sellgpu.element_matrices([[[-1.0, 1.0]]], put(np.ones((3, 1))), backend=backend)
    assembler.refill(A := assembler.matrix(values), values, add=True)
    assert A.toarray().tolist() == [[2, 2, 0], [2, 4, -2], [0, -2, 4]]


def solvers(convert, put, rng):
    a = poisson(2)
    A, b = convert(a), numbers(rng, 4)
    solves = [
        partial(linalg.cg, x0=put(b), M=linalg.jacobi(A), callback=lambda x: None),
        partial(linalg.bicgstab, M=(chebyshev := linalg.chebyshev(A, 2))),
        *(linalg.minres, linalg.gmres, linalg.lsmr),
        partial(linalg.lsqr, calc_var=True),
        lambda A, b: [direct(A, on_host=True).H @ b],
        lambda A, b: [linalg.krylov(A, b).x],
    ]
    for solve in solves:
        np.testing.assert_allclose(a @ host(solve(A, put(b))[0]), b, atol=1e-4)
    assert (chebyshev @ put(np.ones((4, 2)))).shape == (4, 2)
    penalised = a + sp.diags_array([1e12, 0, 0, 0])
    result = linalg.krylov(convert(penalised), put(penalised @ b), rtol=0)
    np.testing.assert_allclose(host(result.x), b)
    links = sp.diags_array([-1, -1e-9, -1], offsets=1)
    insulated = links + links.T + sp.diags_array([2, 1 + 1e-9, 1 + 1e-9, 1])
    np.testing.assert_allclose(host(linalg.cg(convert(insulated), put(np.eye(4)[0]))[0]), 1, 1e-4)
    np.testing.assert_allclose((A @ A + A).diagonal(), (a @ a + a).diagonal())


def multigrid(convert, put, rng):
    A, x = convert(a := poisson(4)), numbers(rng, 16)
    modes = linalg.rigid_body_modes(put(rng.random((8, 2))))
    with mock.patch.object(sys.modules[f"{linalg.multigrid.__module__}.set_up"], "SMALL", 8):
        for options in ({}, {"block_size": 2}, {"block_size": 2, "modes": modes}):
            (M := linalg.multigrid(A + 0.1 * A, **options)).refresh()
            assert np.linalg.norm(x - a @ host(M @ put(x))) < 0.6 * np.linalg.norm(x)
        scales = sp.diags_array(2 + x)
        assert x @ host(linalg.multigrid(convert(scales @ a @ scales)) @ put(x)) > 0


def edge_elements(convert, put, rng):
    gradient = sp.csr_array([[-1.0, 1, 0], [0, -1, 1], [-1, 0, 1]])
    a = sp.csr_array(np.outer([1, 1, -1], [1, 1, -1]) + 10j * np.eye(3))
    M = linalg.auxiliary_space(convert(a), put(gradient), put(np.eye(3, 2)))
    assert (np.linalg.eigvalsh(host(M @ put(np.eye(3)))) > 0).all()


def general_systems(convert, put, rng):
    a = sp.csr_array(np.array([[0, 0, 2, 1], [1, 0, 0, 0], [0, 3, 0, 0], [0, 1, 1, 0.0]]))
    A, B = convert(a), numbers(rng, (4, 2)) * [1, 1e200]
    for M in (linalg.block_jacobi(A, 4), linalg.ilu(A, fill=1)):
        M.refresh()
        assert (M.T @ put(B)).shape == (4, 2)
    assert (linalg.krylov(A, put(B), method="auto", M="auto").outcome == "converged").all()
    assert linalg.krylov(convert(poisson(2)), put(B[:, 0]), method="auto", M="ilu").method == "cg"


def many_solves(convert, put, rng):
    A = convert(a := poisson(2) + sp.diags_array([1e9, 0, 0, 0]))
    solver = linalg.Solver(A, method="fgmres", M="chebyshev(degree=1)", rtol=1e-3)
    with mock.patch.multiple(_earlier_solutions, MOST=2, KEPT=1):
        for b in rng.random((3, 4)):
            assert np.linalg.norm(b - a @ host(solver(put(b)))) <= 1e-3 * np.linalg.norm(b)
    A.set_values(put(2 * A.tocsr().data))
    assert np.allclose(2 * a @ host(solver.T @ put(b)), b, atol=1e-2)
    two_fields, b = convert(sp.block_diag([[[1.0]], poisson(2)])), np.r_[1, 1e-20 * b]
    x = host(linalg.spsolve(two_fields, put(b), method="cg", M="jacobi"))
    assert np.allclose(poisson(2) @ x[1:], b[1:], atol=0)


def saddle_points(convert, put, rng):
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(12, 12))
    F, B = sp.kron(line, [[2, 1], [1, 2]]), sp.eye_array(5, 24) - sp.eye_array(5, 24, k=2)
    A, x = convert(sp.block_array([[F, B.T], [B, None]])), numbers(rng, 29)
    (M := linalg.field_split(A)).refresh()
    assert "interleaved" in str(M)
    assert (M.T @ put(np.c_[x, x])).shape == (29, 2)
    options = {"form": "diagonal", "schur": put(sp.eye_array(5, format="csr"))}
    assert x @ host(linalg.field_split(A, put(np.arange(29) >= 24), **options) @ put(x)) > 0


def spectra(convert, put, rng):
    a = poisson(3)[:5, :5]
    A, (w, v) = convert(a), np.linalg.eigh(a.toarray())
    for found in (
        linalg.eigsh(A, 1, v0=put(np.ones(5) + v[:, -1]))[0],
        linalg.lobpcg(A, put(v[:, -1:] + 1e-3), M=linalg.jacobi(A), tol=1e-3)[0],
        linalg.svds(1j * A, 1)[1],
    ):
        np.testing.assert_allclose(host(found), w[-1:], rtol=1e-5)
    turn = sp.diags_array([[2.0, 1, 0], [-2.0, -1, 0]], offsets=[1, -1], format="csr")
    found, vectors = map(host, linalg.eigs(convert(turn), 1, v0=put(np.ones(4, complex))))
    np.testing.assert_allclose(turn @ vectors, vectors * 5**0.5 * 1j, atol=1e-12)
    masses = convert(sp.diags_array([1.0, 1, 1, 1e6]).tocsr())
    found = linalg.eigs(convert(turn), 1, masses, sigma=2j, return_eigenvectors=False)
    np.testing.assert_allclose(host(found), [5**0.5 * 1j])
    found = linalg.expm_multiply(A, put(v[:, :2]), 0, 0.01, 2)
    np.testing.assert_allclose(host(found)[1], v[:, :2] * np.exp(0.01 * w[:2]), atol=1e-12)
    found = linalg.expm_multiply(-5 * A, put(v[:, :2]))  # by a Chebyshev series
    np.testing.assert_allclose(host(found), v[:, :2] * np.exp(-5 * w[:2]), atol=1e-12)
    values = np.r_[np.linspace(0, 1, 232), 2:10]  # by the block method
    tall = convert(sp.diags_array(values, shape=(720, 240)).tocsr())
    np.testing.assert_allclose(host(linalg.svds(tall, 8, tol=1e-2)[1]), values[-8:])


def array_methods(convert, put, rng):
    a, u = with_values(rng, poisson(3), "complex128"), numbers(rng, (9, 2))
    A, x, dense = convert(a), numbers(rng, 11), a.toarray()
    U = linalg.aslinearoperator(put(u), backend=A.backend)
    K = sellgpu.block_array([[A + U @ U.T, put(u)], [U.T, None]])
    k = np.block([[dense + u @ u.T, u], [u.T, np.zeros((2, 2))]])
    rows = np.array([4, 0, 4])
    for found, wanted in (
        (K @ put(x), k @ x),
        (K.diagonal(1), k.diagonal(1)),
        (K[put(rows), ::-1].toarray(), k[rows, ::-1]),
        (A.conj().multiply(put(u[:, :1])).sum(0), (dense.conj() * u[:, :1]).sum(0)),
        (linalg.norm(A), np.linalg.norm(dense)),
        (linalg.norm(A, 1), np.linalg.norm(dense, 1)),
    ):
        np.testing.assert_allclose(host(found), wanted)


PATHS = (
    reading, layouts, new_order, patches, products, new_values, assembly, solvers, multigrid,
    given_values, edge_elements, general_systems, many_solves,
    saddle_points, spectra, array_methods,
)  # fmt: skip


def run(path, backend, put=lambda array: array):
    """`put` moves an array or a sparse matrix to where the user has it."""
    factory = _backends.FACTORIES[backend]

    def shrunk(device, threads):
        opened = factory(device, threads)
        opened.limits = TINY
        return opened

    _backends.FACTORIES[backend] = shrunk
    try:
        path(partial(sellgpu.SELLMatrix, backend=backend), put, np.random.default_rng(0))
    finally:
        _backends.FACTORIES[backend] = factory


def to_gpu(given):
    """`cupyx`'s own constructors compile, so this fills an empty matrix."""
    import cupy
    import cupyx.scipy.sparse

    if not sp.issparse(given):
        return cupy.asarray(given)
    kind = getattr(cupyx.scipy.sparse, f"{given.format}_matrix")
    result = kind.__new__(kind)
    result._shape = given.shape
    for name in ("data", "row", "col") if given.format == "coo" else ("data", "indices", "indptr"):
        setattr(result, name, cupy.asarray(getattr(given, name)))
    return result


if __name__ == "__main__":
    import traceback

    from cupy.cuda import compiler

    # Every kernel passes here once in a process, whether or not CuPy's cache on disk has it.
    compiled, original = [], compiler._compile_with_cache_cuda

    def counting(*arguments, **options):
        compiled.append("".join(traceback.format_stack(limit=7)[:-1]))
        return original(*arguments, **options)

    compiler._compile_with_cache_cuda = counting
    for path in PATHS:
        run(path, sys.argv[1])
        run(path, sys.argv[1], to_gpu)
    ours = compiled.copy()
    to_gpu(np.ones(2)) + 1
    assert len(compiled) > len(ours), "compilations are not being counted"
    print(json.dumps(ours))

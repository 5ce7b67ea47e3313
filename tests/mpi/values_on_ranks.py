"""New values, lazy sums and `Solver` against serial ones. Every rank runs all of this."""

import numpy as np
import pytest
import scipy.sparse as sp
from general_systems import convection
from numpy.testing import assert_allclose, assert_array_equal
from on_ranks import COMM, LAST, RANK, SIZE, check_products, cuts, on_last, part, several, spread
from on_ranks import backend as backend
from scipy.linalg import expm
from simt.strict import StrictBackend
from support import host, native, numbers, poisson, power_law

from sellgpu import _backends, linalg
from sellgpu.linalg import _equilibration
from sellgpu.mpi import DistributedMatrix


def rows_of(a, kind="uneven"):
    return a[slice(*cuts(kind, a.shape[0])[RANK : RANK + 2])]


def stacked(mine):
    return sp.csr_array(sp.vstack(COMM.allgather(mine)))


def with_data(a, data):
    (a := a.copy()).data = data
    return a


@pytest.mark.parametrize("rows", ["uneven", "first has none"])
def test_transposes_follow_new_values(backend, rng, rows):
    a = power_law(rng, 40, 50, "complex128")
    A = spread(a, rows)
    check_products(rng, A, a, [()])
    conjugate = A.H.T
    a.data = numbers(rng, a.nnz, a.dtype)
    A.set_values(native(backend, rows_of(a, rows).data))
    check_products(rng, A, a, [()])
    check_products(rng, conjugate, a.conj(), [()])
    a.data = numbers(rng, a.nnz, a.dtype)
    A.H.set_values(rows_of(a, rows).conj().T.tocsr().data, order="csr")
    check_products(rng, A, a, [()])
    conjugate.set_values(rows_of(a, rows))
    check_products(rng, A, a.conj(), [()])


@pytest.mark.parametrize("form", ["csc", "bsr", "unsorted", "duplicates", "csc duplicates"])
def test_the_order_of_flat_values(backend, rng, form):
    mine = rows_of(sp.csr_array(sp.kron(poisson(3), np.ones((SIZE * 2, 2)))), "even")
    own_rng = rng.spawn(SIZE)[RANK]  # since ranks draw different amounts
    if form in ("csc", "bsr"):
        mine = mine.tocsc() if form == "csc" else mine.tobsr((2, 2))
    else:
        picks = own_rng.permutation(mine.nnz * (1 + ("duplicates" in form))) % mine.nnz
        row, col = (axis[picks] for axis in mine.tocoo().coords)
        mine = sp.coo_array((np.ones(len(row)), (row, col)), mine.shape)
        if form == "csc duplicates":
            starts = np.searchsorted(np.sort(col), np.arange(mine.shape[1] + 1))
            mine = sp.csc_array((mine.data, row[np.argsort(col)], starts), mine.shape)
    A, new = DistributedMatrix(mine), with_data(mine, numbers(own_rng, mine.data.shape))
    with pytest.raises(ValueError, match="values can be in two orders"):
        A.set_values(new.data.ravel())
    A.set_values(native(backend, new.data), order="given")
    check_products(rng, A, stacked(new), [()])
    canonical = sp.coo_array(new).tocsr()
    if form != "duplicates":  # whose `data` is in the order of CSR once they are summed
        with pytest.raises(ValueError, match="values can be in two orders"):
            A.set_values(canonical.data)
    A.set_values(native(backend, 2 * canonical.data), order="csr")
    check_products(rng, A, 2 * stacked(new), [()])
    A.set_values(with_data(new, 3 * new.data))
    check_products(rng, A, 3 * stacked(new), [()])
    A.set_values(some := sp.triu(new, 3).tocsc())
    check_products(rng, A, stacked(some), [()])


@pytest.mark.parametrize("make", [DistributedMatrix, DistributedMatrix.assemble])
def test_a_rank_with_no_entries_need_not_know_the_dtype(rng, make):
    a = power_law(rng, 20, 20, "complex64")
    nothing = sp.coo_array((0 if make is DistributedMatrix else 20, 20))
    A = make(on_last(a, nothing))
    check_products(rng, A, a, [()])
    A.set_values(on_last(2 * a, nothing))
    check_products(rng, A, 2 * a, [()])


def test_bad_values_change_no_rank(rng):
    a = sp.csr_array(poisson(5), dtype="float32")
    A, mine = spread(a, "even"), rows_of(a, "even")
    good, far = 2.0 * mine.data.astype(float), sp.eye_array(*mine.shape, k=2)
    for bad, error, message in [
        (good[1:], ValueError, "values must have shape"),
        (1j * good, ValueError, "values is complex"),
        (np.r_[1e300, good[1:]], ValueError, "overflows the stored float32"),
        (far, ValueError, "entry in row 0, column 2"),
        (mine[:, 1:], ValueError, "values has shape"),
        (None, TypeError, "values must be an array"),
        (A, TypeError, "a flat array or a sparse matrix"),
    ]:
        with pytest.raises(error, match=message):
            A.set_values(on_last(bad, good))
    check_products(rng, A, a, [()])


@pytest.mark.parametrize("local_rows", [None, 30 * LAST])
def test_triplets_for_any_rows(backend, rng, local_rows):
    given = [
        sp.coo_array((numbers(rng, count), rng.integers(30, size=(2, count))), (30, 30))
        for count in 200 * np.arange(1 if SIZE < 3 else 0, SIZE + 1)[:SIZE]
    ]
    A = DistributedMatrix.assemble(given[RANK], local_rows=local_rows)
    assert len(A.rows) == (30 // SIZE + (RANK < 30 % SIZE) if local_rows is None else local_rows)

    def check():
        assert_allclose(A.diagonal(), part(sum(given).diagonal(), A.rows), atol=1e-14)
        x = numbers(rng, 30)
        for D, d in ((A, sum(given)), (A.T, sum(given).T)):
            assert_allclose(D @ part(x, A.rows), part(d @ x, A.rows), atol=1e-13)

    check()
    # The ranks' values need not have one precision.
    given = [with_data(a, numbers(rng, len(a.data), "float32").astype(float)) for a in given]
    data = given[RANK].data.astype(on_last("float32", float))
    A.set_values(native(backend, data), order="given")
    check()
    given = [3 * a.tocsr() for a in given]
    A.set_values(given[RANK])
    check()


def test_device_code_with_no_array_expression(backend, rng, monkeypatch):
    if (SIZE, backend) != (3, "cpu"):
        pytest.skip("runs once, on 3 ranks")
    monkeypatch.setitem(_backends.FACTORIES, "strict", StrictBackend)
    a, x = sp.csc_array(power_law(rng, 30, 30)), numbers(rng, (30, 2))
    A = DistributedMatrix.assemble(a, backend="strict", storage_dtype="float32")
    S, on_device = A - 2 * A.T, StrictBackend(None, None).asarray
    for put in (on_device, np.asarray):
        a.data = numbers(rng, a.nnz)
        A.set_values(put(a.tocsr().data), order="csr")
        s = SIZE * (a - 2 * a.T)
        assert_allclose(S @ part(x, A.rows), part(s @ x, A.rows), atol=1e-4)
        assert_allclose(S.diagonal(), part(s.diagonal(), A.rows), atol=1e-4)


def test_lazy_sums_follow_new_values(rng):
    a, b = power_law(rng, 40, 40), sp.eye_array(40, k=-9, format="csr", dtype="complex64")
    A, B = spread(a), spread(b)
    S, x = sum([np.float64(2) * A, -B.H / 4]) - 1j * A.T, numbers(rng, (40, 2))
    for _ in range(2):
        s = 2 * a - b.conj().T / 4 - 1j * a.T
        for D, d in ((S, s), (S.H, s.conj().T)):
            for given in (x, x[:, 0]):
                assert_allclose(D @ part(given, S.rows), part(d @ given, S.rows), atol=1e-12)
        assert_allclose(S.diagonal(), part(s.diagonal(), S.rows))
        a.data = numbers(rng, a.nnz)
        A.set_values(rows_of(a))


@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.parametrize(
    "make", [lambda A: linalg.chebyshev(A, 3), linalg.ilu, lambda A: linalg.block_jacobi(A, 3)]
)
def test_refresh(rng, make, is_lazy):
    a, identity = poisson(5), sp.eye_array(25, format="csr")
    new = sp.csr_array(3 * a + sp.diags_array(rng.random(25)))
    K = spread(a)
    A = K + 0.5 * spread(identity) if is_lazy else K
    M, x = make(A), part(numbers(rng, 25), A.rows)
    before = M @ x
    K.set_values(rows_of(new))
    assert_array_equal(M @ x, before)
    assert_allclose(M.H @ x, before, atol=1e-12)
    M.refresh()
    wanted = make(spread(new + 0.5 * identity if is_lazy else new)) @ x
    for found in (M @ x, M.H @ x):
        assert_allclose(found, wanted, atol=1e-12)
    K.set_values(on_last(np.nan, 1) * rows_of(new).data)
    with pytest.raises(ValueError, match=r"row|finite"):
        M.refresh()
    assert_allclose(M @ x, wanted, atol=1e-12)


@pytest.mark.parametrize(
    "options", [{}, {"method": "fgmres", "M": "ilu"}, {"method": "bicgstab", "M": "jacobi"}]
)
def test_a_solver_follows_new_values(backend, rng, options):
    a = sp.csr_array(convection(6, 8) * (1 + 0.1j))
    A, n = spread(a, "first has none"), a.shape[0]
    solver = linalg.Solver(A, rtol=1e-10, **options)
    for _ in range(2):
        x = numbers(rng, n, complex)
        for solve, d in ((solver, a), (solver.T, a.T), (solver.H.matvec, a.conj().T)):
            found = solve(native(backend, part(d @ x, A.rows)))
            assert_allclose(host(found), part(x, A.rows), atol=1e-7)
        a = sp.csr_array(sp.diags_array(10 ** rng.uniform(-1, 1, n)) @ a)
        A.set_values(rows_of(a, "first has none"))


def test_a_solver_renews_its_preconditioner(rng):
    a, b = poisson(8), np.ones(64)
    A = spread(a)
    solver = linalg.Solver(A, method="cg", M="ilu", rtol=1e-8)
    solver(part(b, A.rows))
    scales = sp.diags_array(10 ** rng.uniform(-2, 2, 64))
    A.set_values(rows_of(sp.csr_array(scales @ a @ scales)))
    results = [solver.solve(part(numbers(rng, 64), A.rows)) for _ in range(2)]
    assert [result.outcome for result in results] == ["converged"] * 2
    assert results[1].iterations < 30


def test_a_solver_starts_from_earlier_solutions(rng):
    A, (b, c) = spread(poisson(7), "first has none"), numbers(rng, (2, 49))
    solver = linalg.factorized(A)
    counts = [solver.solve(part(given, A.rows)).iterations for given in (b, c, 2 * b - c)]
    assert counts[2] < counts[0] / 3


def test_spsolve(rng):
    a, X = poisson(6), numbers(rng, (36, 2))
    A, identity = spread(a), spread(sp.eye_array(36, format="csr"))
    for D, d in ((A, a), (A - 3.3 * identity, a - 3.3 * sp.eye_array(36))):
        assert_allclose(linalg.spsolve(D, part(d @ X, A.rows)), part(X, A.rows), atol=1e-7)
    with pytest.raises(np.linalg.LinAlgError):
        linalg.spsolve(A, part(X[:, 0], A.rows), maxiter=1, M=None)
    for call in (linalg.spsolve, lambda A, b, **options: linalg.Solver(A, **options)(b)):
        with pytest.raises(TypeError, match="rtoll"):
            call(A, part(X, A.rows), **on_last({"rtoll": 1}, {}))
    with pytest.raises(ValueError, match="permc_spec"):
        linalg.spsolve(A, part(X, A.rows), on_last("best"))
    with pytest.raises(ValueError, match="DistributedMatrix"):
        linalg.spsolve(A, part(X, A.rows), M="direct")


def test_an_analysis_of_the_spectrum_follows_new_values(rng):
    A, x = spread(a := poisson(4)), numbers(rng, 16)
    for scale in (0.01, -3):
        A.set_values(rows_of(scale * a))
        found = linalg.expm_multiply(A, part(x, A.rows))
        assert_allclose(found, part(expm(scale * a.toarray()) @ x, A.rows), atol=1e-10)


@several
def test_equilibration_is_kept_until_the_values_change(monkeypatch):
    calls, compute = [], _equilibration._of_square_matrix
    monkeypatch.setattr(
        _equilibration, "_of_square_matrix", lambda given: calls.append(1) or compute(given)
    )
    A = spread(a := poisson(4))
    for expected in (1, 2):
        for _ in range(2):
            linalg.cg(A, np.ones(len(A.rows)))
        assert len(calls) == expected
        A.set_values(rows_of(2 * a))

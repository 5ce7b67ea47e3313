"""`sellgpu.mpi` against serial results. Every rank runs all of this; `test_mpi.py` starts them."""

import os
import pickle
import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from mpi4py import MPI
from numpy.testing import assert_allclose, assert_array_equal
from support import (
    DTYPES,
    GPU_BACKENDS,
    REAL_FILES,
    assert_product,
    box_grid,
    host,
    load_real,
    native,
    numbers,
    poisson,
    power_law,
    reorder_at_any_size,
    shuffled,
    with_lengths,
    with_values,
)
from test_linalg import METHODS, SQUARE, counted, system

from sellgpu import SELLMatrix, linalg
from sellgpu._backends.placement import launched_place
from sellgpu._base.indexing import running_starts
from sellgpu._sell.options import Options
from sellgpu.mpi import DistributedMatrix, _halo, _split
from sellgpu.mpi._ranks import MpiRanks

COMM = MPI.COMM_WORLD
RANK, SIZE = COMM.rank, COMM.size
LAST = RANK == SIZE - 1
several = pytest.mark.skipif(SIZE == 1, reason="needs a second rank")


@pytest.fixture(autouse=True, params=["cpu", *GPU_BACKENDS], ids="{}_ranks".format)
def backend(request, monkeypatch, no_backend_override):
    monkeypatch.setenv("SELLGPU_BACKEND", request.param)
    if request.param == "cpu":
        yield "cpu"
        return
    import cupy

    with cupy.cuda.Device(launched_place()[0] % cupy.cuda.runtime.getDeviceCount()):
        yield request.param


def cuts(kind, n):
    """The first index of each rank, and n."""
    if kind == "even":
        return np.linspace(0, n, SIZE + 1).astype(int)
    if kind == "uneven":
        return (np.linspace(0, 1, SIZE + 1) ** 2 * n).astype(int)
    if kind == "first has none" and SIZE > 1:
        return np.r_[0, np.linspace(0, n, SIZE).astype(int)]
    return np.r_[0, [n] * SIZE]


def spread(a, rows="uneven", columns=None, **options):
    first, end = cuts(rows, a.shape[0])[RANK : RANK + 2]
    if columns:
        options["local_columns"] = np.diff(cuts(columns, a.shape[1]))[RANK]
    return DistributedMatrix(a[first:end], **options)


def part(x, indices):
    return x[indices.start : indices.stop]


def check_products(rng, A, a, shapes=((), (3,)), dtype=None):
    for D, d in ((A, a), (A.H, a.conj().T), (A.T, a.T)):
        assert (D.shape, D.dtype) == (d.shape, d.dtype)
        for shape in shapes:
            x = numbers(rng, (d.shape[1], *shape), dtype or d.dtype)
            given = native(A.backend, part(x, D.columns))
            y = D @ given
            assert type(y) is type(given)
            assert_product(y, part(sp.csr_array(d), D.rows), x)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rows", ["uneven", "first has none", "first has all"])
def test_square_products(rng, rows, dtype):
    a = power_law(rng, 150, 150, dtype)
    check_products(rng, spread(a, rows), a)


@pytest.mark.parametrize("shape", [(90, 7), (2, 90), (0, 5), (5, 0), (0, 0)])
@pytest.mark.parametrize(
    ("rows", "columns"),
    [("even", None), ("first has none", "first has all"), ("first has all", "even")],
)
def test_rectangular_products(rng, shape, rows, columns):
    a = with_lengths(rng, [min(shape[1], 4)] * shape[0], shape[1])
    A = spread(a, rows, columns)
    check_products(rng, A, a, ((), (1,), (2,), (0,)))
    check_products(rng, A, a, dtype="complex64")


def test_no_neighbours(rng):
    a = sp.csr_array(sp.block_diag([poisson(3)] * SIZE))
    A = spread(a, "even")
    check_products(rng, A, a)
    assert A.nbytes <= 2 * SELLMatrix(poisson(3)).nbytes


@pytest.mark.parametrize("matrix", REAL_FILES or ["*"])
def test_real_matrices(rng, matrix):
    a = load_real(matrix)
    A = DistributedMatrix.scatter(a if RANK == 0 else None)
    mine = part(a, A.rows)
    assert abs(mine.nnz - a.nnz / SIZE) <= np.diff(a.indptr).max()
    x, y = (numbers(rng, n, a.dtype) for n in a.shape[::-1])
    assert_product(A @ part(x, A.columns), mine, x)
    assert_product(A.rmatvec(part(y, A.rows)), part(sp.csr_array(a.conj().T), A.columns), y)


@pytest.mark.parametrize("shape", [(), (1,), (4,)])
def test_multadd_and_out(backend, rng, shape):
    a = power_law(rng, 60, 80)
    A, x, y = spread(a), numbers(rng, (80, *shape)), numbers(rng, (60, *shape))
    mine = native(backend, np.asfortranarray(part(x, A.columns)))
    out = native(backend, part(y, A.rows))
    assert A.multadd(mine, out, alpha=2, beta=-3, out=out) is out
    assert_allclose(host(out), part(2 * a @ x - 3 * y, A.rows), atol=1e-12)
    found = A.multadd(host(mine), np.nan * host(out), alpha=1j, beta=0)
    assert_allclose(found, part(1j * a @ x, A.rows), atol=1e-12)
    strided = native(backend, np.full((2 * len(A.rows), *shape), np.nan))[::2]
    (A.matmat if shape == (4,) else A.matvec)(mine, out=strided)
    assert_product(strided, part(a, A.rows), x)
    assert_product(A.H.H @ mine, part(a, A.rows), x)


def test_values_that_are_not_finite_reach_only_their_rows(rng):
    a, x = poisson(6), numbers(rng, 36)
    x[[8, 17, 18, 27]] = np.inf, np.nan, -np.inf, np.inf
    A = spread(a, "even")
    for D in (A, A.T):
        assert_product(D @ part(x, A.columns), part(a, A.rows), x)


@pytest.mark.parametrize("form", ["coo", "csc", "bsr", "dia", "lil", "sell", "integers", "device"])
def test_any_sparse_rows(backend, rng, form):
    a = poisson(6)
    mine = a[slice(*cuts("even", 36)[RANK : RANK + 2])]
    if form == "integers":  # with duplicates, whose sum int8 cannot hold
        entries = np.tile(30 * mine.data, 2).astype(np.int8), np.tile(mine.tocoo().coords, 2)
        a, mine = 60 * a, sp.coo_array(entries, mine.shape)
    elif form == "device":
        if backend == "cpu":
            pytest.skip("needs a GPU")
        mine = pytest.importorskip("cupyx.scipy.sparse").csr_matrix(mine)
    else:
        mine = SELLMatrix(mine) if form == "sell" else mine.asformat(form)
    check_products(rng, DistributedMatrix(mine), a, [()])


def test_badly_numbered_meshes(rng, monkeypatch):
    reorder_at_any_size(monkeypatch)
    a = with_values(rng, sp.block_diag([shuffled(rng, box_grid(14, 3)) for _ in range(SIZE)]))
    A = spread(a := a + sp.eye_array(a.shape[0], k=100), "even")
    assert A._share.own._stored.order
    check_products(rng, A, a)


def test_options_reach_every_entry(backend, rng):
    a = power_law(rng, 50, 50)
    A = spread(a, storage_dtype="float32", slice_height=8)
    assert (A.backend, A.options["slice_height"]) == (backend, 8)
    assert A.options["threads"] * SIZE <= max(SIZE, os.cpu_count())
    check_products(rng, A, a.astype("float32").astype("float64"), [()])
    check_products(rng, spread(a, dtype="complex64"), a.astype("complex64"), [()])


@several
def test_columns_past_32_bits_cost_no_memory():
    """A vector would take 16 GiB on each rank, so only the plan can be checked."""
    width = 2**31 - 32

    following = (RANK + 1) % SIZE
    columns = [RANK * width + 5, following * width + 7, following * width + width - 1]
    rows = sp.coo_array(([1.0, 2.0, 3.0], ([0, 0, 1], columns)), (2, SIZE * width))
    tracemalloc.start()
    split = _split.Split.of(_split.triplets("a", rows), range(RANK * width, (RANK + 1) * width))
    _, wanted = _halo.Halo.plan(COMM, split.ghosts, running_starts([width] * SIZE))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**6
    assert (split.own.col.tolist(), split.incoming.col.tolist()) == ([5], [0, 1])
    assert (wanted - RANK * width).tolist() == [7, width - 1]


def test_scatter_and_gather(backend, rng):
    a, root = power_law(rng, 70, 50), SIZE - 1
    A = DistributedMatrix.scatter(a if LAST else None, root)
    for shape, indices in (((50,), A.columns), ((70, 2), A.rows)):
        x = native(backend, numbers(rng, shape))
        mine = A.scatter_vector(x if LAST else None, root)
        assert type(mine) is type(x)
        assert_array_equal(host(mine), part(host(x), indices))
        whole = A.gather_vector(mine)
        assert type(whole) is (type(x) if RANK == 0 else type(None))
        assert RANK or (host(whole) == host(x)).all()
    assert len(DistributedMatrix.scatter(sp.csr_array((4 * SIZE, 3))).rows) == 4
    twice = DistributedMatrix.scatter(sp.coo_array((np.int8([100, 100]), ([0, 0], [0, 0]))))
    assert (twice @ np.ones(len(twice.columns)) == 200).all()


def test_other_communicators(rng):
    a, half = poisson(5), COMM.Split(RANK % 2)
    check_products(rng, DistributedMatrix.scatter(a, comm=half), a, [()])
    assert MpiRanks.of(half) is MpiRanks.of(half)
    half.Free()
    # The user's own messages are left alone.
    pending = COMM.Irecv(mine := np.zeros(1), MPI.ANY_SOURCE, MPI.ANY_TAG)
    check_products(rng, spread(a), a, [()])
    COMM.Send(np.ones(1), (RANK + 1) % SIZE)
    pending.Wait()
    assert mine == 1


def assert_like_serial(name, a, b, rows="uneven", precondition=None, x0=None, **options):
    A, S = spread(a, rows), SELLMatrix(a)
    theirs, ours = ({"M": precondition(m)} if precondition else {} for m in (S, A))
    wanted, wanted_info, wanted_count = counted(linalg, name, S, b, x0=x0, **theirs, **options)
    ours["x0"] = None if x0 is None else part(x0, A.columns)
    given = native(A.backend, part(b, A.rows))
    x, info, count = counted(linalg, name, A, given, **ours, **options)
    assert (type(x), info) == (type(given), wanted_info)
    assert abs(count - wanted_count) <= max(2, 0.05 * wanted_count)
    assert_allclose(host(x), part(wanted, A.columns), atol=1e-3)
    # With no callback, some sums travel later. That, and a new matrix, must change no bit.
    again = getattr(linalg, name)(spread(a, rows), given, **ours, **options)[0]
    assert host(again).tobytes() == host(x).tobytes()


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize(
    ("dtype", "rows"),
    [("float32", "uneven"), ("complex128", "first has none"), ("float64", "first has all")],
)
def test_solvers(rng, name, dtype, rows):
    a, b = system(rng, name, dtype, side=7)
    options = {"restart": 9} if name == "gmres" else {}
    assert_like_serial(name, a, b, rows, **options)
    assert_like_serial(name, a, b, rows, x0=numbers(rng, len(b), dtype), maxiter=2, **options)


@pytest.mark.parametrize("name", SQUARE)
@pytest.mark.parametrize("precondition", [linalg.jacobi, lambda A: linalg.chebyshev(A, 3)])
def test_preconditioned_solvers(rng, name, precondition):
    a, b = system(rng, "cg", side=7)
    assert_like_serial(name, a, b, "first has none", precondition)


def test_chebyshev_is_the_serial_operator(rng):
    a, x = poisson(6), numbers(rng, 36)  # where Gershgorin's bound is the one taken
    A = spread(a)
    for D in (A, A.H):
        M = linalg.chebyshev(D, 3)
        for found in (M @ part(x, A.rows), M.H @ part(x, A.rows)):
            assert_allclose(found, part(linalg.chebyshev(a, 3) @ x, A.rows), atol=1e-12)


def test_any_local_or_distributed_preconditioner(rng):
    a, b = system(rng, "cg", side=6)
    A, inverse = spread(a), np.linalg.inv(a.toarray())
    block = np.linalg.inv(part(part(a.toarray(), A.rows).T, A.rows))
    for M, most in ((block, 15), (spread(sp.csr_array(inverse)), 1)):
        result = linalg.krylov(A, part(b, A.rows), method="cg", M=M)
        assert (result.outcome, result.iterations <= most) == ("converged", True)
        assert_allclose(result.x, part(inverse @ b, A.rows), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "matrix"),
    [("cg", "bcsstk16"), ("minres", "bcsstk16"), ("bicgstab", "cage11"), ("gmres", "cage11"),
     ("lsmr", "lp_maros_r7")],
)  # fmt: skip
def test_solvers_on_real_matrices(rng, name, matrix):
    a = load_real(matrix)
    precondition = linalg.jacobi if matrix == "bcsstk16" else None
    assert_like_serial(name, a, a @ numbers(rng, a.shape[1]), "even", precondition)


@pytest.mark.parametrize("method", METHODS)
def test_krylov(rng, capsys, method):
    a, b = system(rng, method, side=5)
    b[:12] = 0  # so a rank's own part of b is zero
    A, wanted = spread(a, "even"), linalg.krylov(a, b, method=method)
    result = linalg.krylov(A, part(b, A.rows), method=method, progress=True)
    assert (result.outcome, result.iterations) == ("converged", wanted.iterations)
    assert result.residual == pytest.approx(wanted.residual, rel=1e-3)
    assert_allclose(result.history, wanted.history, rtol=1e-3)
    assert (method in capsys.readouterr().err) == (RANK == 0)
    assert not linalg.krylov(A, 0 * result.x, result.x, method=method).x.any()
    b[-1] = np.nan
    assert linalg.krylov(A, part(b, A.rows), method=method).outcome == "not finite"
    assert getattr(linalg, method)(A, part(b, A.rows))[1] > 0


def test_a_callback_on_one_rank_sees_each_iterate(rng):
    a, b = system(rng, "minres", side=5)
    A, found, wanted = spread(a), [], []
    linalg.minres(a, b, callback=lambda x: wanted.append(part(x, A.rows).copy()))
    callback = (lambda x: found.append(x.copy())) if LAST else None
    linalg.minres(A, part(b, A.rows), callback=callback, check=True)
    assert_allclose(found, wanted if LAST else [], atol=1e-9)


@several
@pytest.mark.parametrize(
    ("name", "each"), [("cg", 2), ("minres", 2), ("bicgstab", 3), ("gmres", 1), ("lsmr", 2)]
)
def test_reductions_per_iteration(rng, monkeypatch, name, each):
    A, calls, add_up = spread(poisson(8)), [], MpiRanks.add_up
    monkeypatch.setattr(MpiRanks, "add_up", lambda *given: calls.append(add_up(*given)))
    b = part(numbers(rng, 64), A.rows)
    for options in [{}] if name == "lsmr" else [{}, {"M": linalg.jacobi(A)}]:
        counts = []
        for iterations in (3, 5):
            limit = (
                {"restart": iterations, "maxiter": 1}
                if name == "gmres"
                else {"maxiter": iterations}
            )
            calls.clear()
            getattr(linalg, name)(A, b, **limit, **options)
            counts.append(len(calls))
        assert counts[1] - counts[0] == 2 * each


def rows(dtype=float, index=0, value=1, columns=2 * SIZE):
    """Two rows of the identity, with the last rank's changed as asked."""
    if not LAST:
        return sp.eye_array(2, 2 * SIZE, k=2 * RANK, format="csr")
    a = sp.csr_array(
        (np.array([1, value], dtype), [2 * RANK, 2 * RANK + 1], [0, 1, 2]), (2, columns)
    )
    a.indices[1] += index
    return a


def on_last(bad, good=None):
    return bad if LAST else good


def vector(length=2, dtype=float):
    return np.ones(on_last(length, 2), on_last(dtype, float))


D = DistributedMatrix


# fmt: off
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda A: D(on_last(np.eye(2), rows())), TypeError, "local_rows must be a sparse"),
        (lambda A: D(rows(index=1)), ValueError, f"index {2 * SIZE} in row 1"),
        (lambda A: D(rows(np.int64, 1 - 2 * SIZE, 2**53 + 1)), ValueError, "which float64 cannot"),
        (lambda A: D(rows(value=1e300), dtype="float32"), ValueError, "overflows"),
        (lambda A: D(rows(), **on_last({"blocks": 2}, {})), TypeError, "unknown option"),
        (lambda A: D(rows(), local_columns=on_last(-1, 2)), ValueError, "local_columns must be"),
        (lambda A: D(rows(), local_columns=3), ValueError, "local_columns add up to"),
        (lambda A: D(rows(), "world"), TypeError, "comm must be"),
        (lambda A: D.scatter(None), TypeError, "a must be a sparse"),
        (lambda A: D.scatter(rows(), SIZE), ValueError, "root must be a rank"),
        (lambda A: A.scatter_vector(np.ones(99)), ValueError, "x has length 99"),
        (lambda A: A.gather_vector(vector(3)), ValueError, "fit neither"),
        (lambda A: A @ np.ones(3), ValueError, "dimension mismatch"),
        (lambda A: A @ vector(3), ValueError, "dimension mismatch"),
        (lambda A: A.rmatvec(on_last("x", vector())), TypeError, "x must hold numbers"),
        (lambda A: A.matvec(np.ones((2, on_last(2, 1)))), ValueError, "x must be one vector"),
        (lambda A: A.matvec(vector(), out=vector(3)), ValueError, "out must have"),
        (lambda A: A.matmat(on_last(None, np.eye(2))), TypeError, "X must be an array"),
        (lambda A: A.multadd(vector(), vector(3)), ValueError, "y must have"),
        (lambda A: A.multadd(vector(), vector(), alpha=on_last("2", 2)), TypeError, "alpha must"),
        (lambda A: np.ones(2) @ A, TypeError, "unsupported operand"),
        (pickle.dumps, TypeError, "cannot be pickled"),
        (lambda A: linalg.cg(A, vector(3)), ValueError, r"b must have shape \(2,\)"),
        (lambda A: linalg.lsmr(A, vector(), x0=vector(3)), ValueError, "x0 must have shape"),
        (lambda A: linalg.gmres(A, vector(), M=np.diag(vector(3))), ValueError, "M must have"),
        (lambda A: linalg.cg(sp.eye_array(2), vector(), M=A), TypeError, "M is distributed"),
        (lambda A: linalg.cg(D(rows()[:1]), np.ones(1)), ValueError, "A must be square"),
        (lambda A: linalg.minres(A, vector(), rtol=on_last(np.nan, 1)), ValueError, "rtol must"),
        (lambda A: linalg.jacobi(D(rows(value=0))), ValueError, f"0.0 in row {2 * SIZE - 1},"),
        (lambda A: linalg.chebyshev(D(rows(index=-1)), 2), ValueError, f"in row {2 * SIZE - 1},"),
        (lambda A: linalg.chebyshev(A, on_last(0, 1)), ValueError, "degree must be"),
    ],
)
def test_one_ranks_error_is_raised_on_all(call, error, message):
    A = D(rows())
    with pytest.raises(error, match=message):
        call(A)
    assert_allclose(linalg.cg(A, vector())[0], 1)


@several
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda A: D(rows("float32")), "dtype must be the same.* float32 on rank"),
        (lambda A: D(rows(columns=99)), "columns of local_rows must be the same"),
        (lambda A: D(rows(), local_columns=on_last(2)), "on every rank or on none"),
        (lambda A: D.scatter(rows(), on_last(1, 0)), "root must be the same"),
        (lambda A: A.gather_vector(vector(2, complex)), "dtype of x must be the same"),
        (lambda A: A @ vector(2, complex), "x differs in dtype"),
        (lambda A: A @ np.ones((2, on_last(0, 2))), "number of vectors"),
        (lambda A: on_last(A.T, A) @ vector(), "different operators"),
        (lambda A: on_last(D(rows()), A) @ vector(), "different operators"),
        (lambda A: linalg.chebyshev(A, 2) @ vector(3), "dimension mismatch"),
        (lambda A: linalg.cg(A, vector(2, complex)), "dtype must be the same"),
        (lambda A: linalg.cg(A, vector(), on_last(vector())), "x0 must be the same"),
        (lambda A: linalg.cg(A, vector(), M=on_last(np.eye(2))), "M must be the same"),
        (lambda A: linalg.gmres(A, vector(), restart=1 + RANK), "restart must be the same"),
        (lambda A: on_last(linalg.cg, linalg.bicgstab)(A, vector()), "solver must be the same"),
        (lambda A: linalg.cg(D(rows(), local_columns=on_last(2 * SIZE, 0)), vector()), "spread"),
        (lambda A: linalg.cg(A, vector(), M=on_last(linalg.chebyshev(A, 2), linalg.jacobi(A))),
         "a local operator on rank 0 and chebyshev of degree 2"),
    ],
)
def test_ranks_that_differ_all_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call(D(rows()))
# fmt: on


@several
def test_neighbours_notice_another_dtype(rng):
    a = sp.csr_array(np.ones((SIZE, SIZE), "float32"))
    A = spread(a, "even")
    for odd in ("complex64", "complex128"):  # as long as float64, and longer
        with pytest.raises(ValueError, match="x differs in dtype"):
            A @ np.ones(1, on_last(odd, "float64"))
    check_products(rng, A, a)


@several
def test_a_long_halo_of_another_dtype_is_an_error_on_all(rng):
    a = sp.csr_array(sp.kron(np.eye(SIZE)[::-1] + np.eye(SIZE), sp.eye_array(3000)))
    A = spread(a, "even")
    with pytest.raises(ValueError, match="x differs in dtype"):
        A @ np.ones(3000, on_last(complex, float))
    check_products(rng, A, a)


@several
def test_no_message_is_written_past_its_buffer():
    """Even if ranks are out of step, which the check before a product cannot see."""
    following, previous = (np.eye(SIZE, dtype=int)[(RANK + k) % SIZE] for k in (1, -1))
    halo = _halo.Halo(COMM, *map(_halo.Neighbours.of, (20_000 * following, 10_000 * previous)))
    memory = np.zeros(20_000)
    with (
        pytest.raises(ValueError, match="different sizes"),
        halo.exchange(np.ones(20_000), memory[:10_000]),
    ):
        pass
    assert not memory.any()


@pytest.mark.parametrize("communicator", ["self", "halves", "reversed", "world"])
def test_a_node_is_shared_by_all_ranks_of_the_job(monkeypatch, communicator):
    runtime = SimpleNamespace(getDeviceCount=lambda: 4)
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=SimpleNamespace(runtime=runtime)))
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(24)))
    monkeypatch.setattr("sellgpu._backends.threads.cpu_quota", lambda: None)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    colour = {"self": RANK, "halves": RANK % 2}.get(communicator, 0)
    comm = COMM.Split(colour, -RANK if communicator == "reversed" else RANK)
    options = MpiRanks.of(comm).placed(Options(backend="cupy"))
    comm.Free()
    assert options.threads == 24 // SIZE
    assert options.device == launched_place()[0]
    assert sorted(COMM.allgather(options.device)) == list(range(SIZE))


def test_the_callers_stream_stays_current(backend, rng):
    if backend == "cpu":
        pytest.skip("needs a GPU")
    import cupy

    A, stream = spread(poisson(6)), cupy.cuda.Stream()
    try:
        stream.use()
        linalg.cg(A, A @ cupy.ones(len(A.rows)))
        assert cupy.cuda.get_current_stream() is stream
    finally:
        cupy.cuda.Stream.null.use()


def test_products_on_a_stream_follow_each_other(backend, rng):
    if backend == "cpu":
        pytest.skip("needs a GPU")
    import cupy

    a, x = poisson(500) / 8, numbers(rng, 500**2)
    A = spread(a)
    with cupy.cuda.Stream(non_blocking=True):
        y = cupy.asarray(part(x, A.columns))
        for _ in range(20):
            x, y = a @ x, A @ y
        assert_allclose(y.get(), part(x, A.rows), atol=1e-12)

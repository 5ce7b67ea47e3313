"""How `scatter` deals out the rows, and how halos travel. Every rank runs all of this."""

import ctypes
import re
import runpy
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from on_ranks import COMM, LAST, SIZE, check_products, on_last, part, several, spread
from on_ranks import backend as backend
from support import host, native, numbers, poisson, shuffled, with_values

from sellgpu import linalg
from sellgpu.mpi import DistributedMatrix, _local, _partition
from sellgpu.mpi._device_buffers import Answer, ask_library

ROOT = SIZE - 1


def compact(a):
    return DistributedMatrix.scatter(on_last(a), ROOT, split="compact")


def test_a_compact_split_keeps_the_users_order(backend, rng):
    a = with_values(rng, shuffled(rng, poisson(12)))
    A, x = compact(a), numbers(rng, (144, 2))
    assert sorted(np.concatenate(COMM.allgather(A.rows))) == list(range(144))
    assert len(np.setdiff1d(a[A.rows].indices, A.rows)) <= 24
    check_products(rng, A, a)
    assert_array_equal(A.diagonal(), a.diagonal()[A.rows])
    mine = A.scatter_vector(native(backend, x))
    assert_array_equal(host(mine), x[A.rows])
    whole = A.gather_vector(A @ mine, ROOT)
    assert_allclose(host(whole) if LAST else a @ x, a @ x, atol=1e-13)
    a.data = numbers(rng, a.nnz)
    A.set_values(on_last(a.data))
    check_products(rng, A, a, [()])


@pytest.mark.parametrize("split", ["blocks", "compact"])
@pytest.mark.parametrize("node", [np.ones((3, 3)), np.eye(2)])
def test_the_rows_of_a_node_stay_together(rng, split, node):
    a = sp.kron(shuffled(rng, poisson(7)), sp.csr_array(node), "csr")
    rows = np.reshape(DistributedMatrix.scatter(a, split=split).rows, (-1, len(node)))
    assert_array_equal(rows % len(node), np.indices(rows.shape)[1])
    assert (np.diff(rows) == 1).all()
    assert abs(len(rows) - 49 / SIZE) < 3


def test_a_good_numbering_is_kept():
    line = sp.diags_array([1.0, 1, 1], offsets=[-1, 0, 1], shape=(14, 14))
    a = sp.kron(line, line, "csr").tocoo()  # whose straight cut is shorter than a diagonal one
    assert_array_equal(np.concatenate(_partition.compact_parts(a, 2)), range(14 * 14))


def test_a_dense_row_and_loose_parts_do_not_spoil_a_compact_split(rng):
    mesh = sp.block_diag([poisson(14), poisson(4), sp.eye_array(9)], "csr")
    row = sp.csr_array(np.ones((1, mesh.shape[0])))
    a = shuffled(rng, sp.block_array([[mesh, row.T], [row, None]], format="csr"))
    mine = compact(a).rows
    of_mesh = mine[np.diff(a.indptr)[mine] < 9]
    assert len(np.setdiff1d(a[of_mesh].indices, mine)) <= 2 * 14 + 1


@pytest.mark.parametrize("n", [0, 1, 5])
def test_a_compact_split_of_next_to_nothing(rng, n):
    check_products(rng, compact(a := sp.csr_array((n, n))), a, [()])


def test_matrices_share_a_split(rng):
    a, d = shuffled(rng, poisson(6)), sp.diags_array(1 + rng.random(36), format="csr")
    A, x = compact(a), numbers(rng, 36)
    for D in (
        DistributedMatrix.scatter(d, split=A),
        DistributedMatrix.assemble(d / SIZE, split=A),
    ):
        b = ((a + d) @ x)[A.rows]
        assert_allclose(linalg.spsolve(A + D, b), x[A.rows], atol=1e-8)
    if SIZE > 1:
        other = DistributedMatrix(d[A._layouts[0].part])  # as many rows on each rank, but others
        with pytest.raises(ValueError, match="spread over the ranks alike"):
            A + other
        with pytest.raises(ValueError, match="M must be spread over the ranks like A"):
            linalg.eigsh(A, 1, M=other)


@pytest.mark.parametrize(
    ("reply", "setting", "answer"),
    [
        (1, "", "from device to device: .* says that it takes device buffers"),
        (0, "auto", "through the host: .* says that it takes no device buffers"),
        (None, "", "through the host: .* cannot be asked"),
        (1, "host", "through the host: SELLGPU_HALOS says so"),
    ],
)
def test_only_the_librarys_yes_counts(monkeypatch, reply, setting, answer):
    symbols = {} if reply is None else {"MPIX_Query_cuda_support": lambda: reply}
    monkeypatch.setattr(ctypes, "CDLL", lambda path: SimpleNamespace(**symbols))
    monkeypatch.setenv("SELLGPU_HALOS", setting)
    assert re.match(answer, str(ask_library.__wrapped__()))
    monkeypatch.setenv("SELLGPU_HALOS", "device")
    with pytest.raises(ValueError, match="SELLGPU_HALOS must be 'auto' or 'host'"):
        ask_library.__wrapped__()


def test_the_nonlinear_example(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["distributed_bratu.py", "24"])
    runpy.run_path("examples/distributed_bratu.py")
    last = COMM.bcast(capsys.readouterr().out).splitlines()[-1]
    peak, steps = re.fullmatch(r"the peak is (.*) after (.*) steps", last).groups()
    # The continuous problem has 0.7971, and only the right Jacobian converges so quickly.
    assert (float(peak), int(steps) <= 5) == (pytest.approx(0.7971, abs=0.005), True)


@several
def test_halos_from_device_to_device_give_the_same_bits(backend, rng, monkeypatch):
    if backend == "cpu":
        pytest.skip("needs a GPU")
    if not all(COMM.allgather(ask_library().takes_device_buffers)):
        pytest.skip(f"halos go {ask_library()}")
    a, x, results = with_values(rng, poisson(300)) / 4, numbers(rng, (300**2, 3)), []
    for is_direct in (True, False):
        monkeypatch.setattr(_local, "ask_library", lambda answer=is_direct: Answer(answer, ""))
        A = spread(a)
        Y = native(backend, part(x, A.rows))
        y = Y[:, 0].copy()
        for _ in range(10):  # with no wait in between
            y, Y = A.H @ (A @ y), (A + A) @ Y
        results.append(host(y).tobytes() + host(Y).tobytes())
    assert results[0] == results[1]
    check_products(rng, A, a)

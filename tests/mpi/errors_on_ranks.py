"""One rank's mistake is an error on all. Every rank runs all of this."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from on_ranks import COMM, LAST, RANK, SIZE, check_products, on_last, several, spread
from on_ranks import backend as backend

from sellgpu import linalg
from sellgpu.mpi import DistributedMatrix, _halo


def rows(dtype=float, index=0, value=1, columns=2 * SIZE):
    """Two rows of the identity, with the last rank's changed as asked."""
    if not LAST:
        return sp.eye_array(2, 2 * SIZE, k=2 * RANK, format="csr")
    a = sp.csr_array(
        (np.array([1, value], dtype), [2 * RANK, 2 * RANK + 1], [0, 1, 2]), (2, columns)
    )
    a.indices[1] += index
    return a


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
        (linalg.field_split, TypeError, "cannot take a DistributedMatrix"),
        (lambda A: D.scatter(rows(), split=on_last("metis", "blocks")), ValueError, "split must"),
        (lambda A: D.scatter(sp.eye_array(2, 3), split="compact"), ValueError, "needs a square"),
        (lambda A: D.scatter(sp.eye_array(99), split=A), ValueError, "split has shape"),
        (lambda A: D.assemble(sp.eye_array(1), local_rows=2), ValueError, "local_rows add up"),
        (lambda A: A * on_last(vector(), 2), TypeError, "factor of a DistributedMatrix must be"),
        (lambda A: A + on_last(rows(), A), TypeError, "only a DistributedMatrix can be added"),
        (lambda A: A + D(rows()[:1]), ValueError, "cannot add matrices of shapes"),
        (lambda A: (2 * A).set_values(vector()), TypeError, "a lazy sum has no values"),
        (lambda A: D(rows()[:1]).diagonal(), ValueError, "diagonal needs a square"),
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
        (lambda A: D.assemble(sp.eye_array(on_last(3, 2))), "shape of a must be the same"),
        (lambda A: on_last(2, 3) * A, "factor must be the same"),
        (lambda A: linalg.spsolve(A, np.ones(2 * SIZE)), f"rank's part of the {2 * SIZE} rows"),
        (lambda A: on_last(linalg.Solver(A), A) @ vector(), "different operators"),
        (lambda A: on_last(2 * A, A) @ vector(), "different operators"),
        (lambda A: on_last(A.T, A).set_values(vector()), "matrix must be the same"),
        (lambda A: A + D(rows(), local_columns=on_last(2 * SIZE, 0)), "over the ranks alike"),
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
@pytest.mark.parametrize("largest_tag", [2**20, 100])
def test_no_message_is_written_past_its_buffer(monkeypatch, largest_tag):
    """Even if ranks are out of step, which the check before a product cannot see."""
    monkeypatch.setattr(_halo, "_largest_tag", lambda: largest_tag)
    following, previous = (np.eye(SIZE, dtype=int)[(RANK + k) % SIZE] for k in (1, -1))
    halo = _halo.Halo(COMM, *map(_halo.Neighbours.of, (20_000 * following, 10_000 * previous)))
    memory = np.zeros(20_000)
    with (
        pytest.raises(ValueError, match="different sizes"),
        halo.exchange(np.ones(20_000), memory[:10_000]),
    ):
        pass
    assert not memory.any()
    halo = halo._replace(targets=_halo.Neighbours.of(10_000 * following))
    with (
        pytest.raises(ValueError, match="different sizes or dtypes"),
        halo.exchange(np.ones(10_000, "complex64"), memory[:10_000]),
    ):
        pass
    with halo.exchange(np.full(10_000, 2.0), memory[:10_000]):  # Nothing was left under way.
        pass
    assert (memory == np.repeat([2, 0], 10_000)).all()

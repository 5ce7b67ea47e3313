"""Matrices with known spectra, for the tests of eigsh, lobpcg, svds and expm_multiply."""

import numpy as np
import scipy.sparse as sp
from numpy.testing import assert_allclose
from support import host, numbers


def orthonormal(rng, rows, columns, dtype="float64"):
    return np.linalg.qr(numbers(rng, (rows, columns), np.result_type(dtype, float)))[0]


def with_eigenvalues(rng, values, dtype="float64"):
    Q = orthonormal(rng, len(values), len(values), dtype)
    a = (Q * values) @ Q.conj().T
    return sp.csr_array(((a + a.conj().T) / 2).astype(dtype))


def line(n):
    """The Laplacian of a line whose ends are held."""
    return sp.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(n, n), format="csr")


def line_eigenvalues(n):
    return 4 * np.sin(np.pi * np.arange(1, n + 1) / (2 * n + 2)) ** 2


def penalised(a, penalty):
    """Adds to the first and the last entry of the diagonal."""
    return sp.csr_array(a + sp.diags_array(np.r_[penalty, np.zeros(a.shape[0] - 2), penalty]))


def path(n):
    """The Laplacian of a line whose ends are free, which is singular."""
    return penalised(line(n), -1)


def poisson_eigenvalues(side):
    """Those of `support.poisson`, in order. Most come twice."""
    return np.sort(np.add.outer(*[line_eigenvalues(side)] * 2), axis=None)


def assert_pairs(a, w, v, wanted, m=None, errors=300):
    """The values are those, in that order, and the vectors are theirs and orthonormal."""
    w, v = host(w), host(v)
    assert w.dtype == np.finfo(v.dtype).dtype
    accuracy, mv = errors * np.finfo(v.dtype).eps, v if m is None else m @ v
    norm = max(abs(a).sum(axis=1).max(), abs(w).max())
    assert_allclose(w, wanted, rtol=0, atol=accuracy * norm)
    assert_allclose(a @ v, mv * w, rtol=0, atol=accuracy * norm * abs(v).max() * 10)
    assert_allclose(v.conj().T @ mv, np.eye(len(w)), atol=accuracy)


class Counted:
    """An operator with nothing but a shape, a dtype and `matvec`."""

    def __init__(self, a):
        self.a, self.shape, self.dtype, self.products = a, a.shape, a.dtype, 0

    def matvec(self, x):
        self.products += 1
        return self.a @ x

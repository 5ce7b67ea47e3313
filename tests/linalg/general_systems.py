"""Kinds of square system that no single method solves."""

import numpy as np
import scipy.sparse as sp
from support import poisson


def tridiagonal(n, *bands):
    return sp.csr_array(sp.diags_array([1.0 * b for b in bands], offsets=[-1, 0, 1], shape=(n, n)))


def convection(side, peclet):
    """Central differences, which are not diagonally dominant from a Peclet number of 2 on."""
    line = tridiagonal(side, -1 - peclet / 2, 2, -1 + peclet / 2)
    return sp.csr_array(sp.kronsum(line, line))


def stokes(side):
    """A saddle point, whose zeros on the diagonal come first."""
    difference, eye = tridiagonal(side, -1, 1, 0), sp.eye_array(side)
    divergence = sp.hstack([sp.kron(eye, difference), sp.kron(difference, eye)])
    viscosity = sp.block_diag([poisson(side)] * 2)
    return sp.csr_array(sp.block_array([[None, divergence], [divergence.T, viscosity]]))


def with_rows_shuffled(rng, a):
    return sp.csr_array(a[rng.permutation(a.shape[0])])


def in_odd_units(rng, a, decades):
    rows, columns = 10 ** rng.uniform(-decades, decades, (2, a.shape[0]))
    return sp.csr_array(sp.diags_array(rows) @ a @ sp.diags_array(columns))


def relative_residual(a, x, b):
    return np.linalg.norm(b - a @ x, axis=0) / np.linalg.norm(b, axis=0)

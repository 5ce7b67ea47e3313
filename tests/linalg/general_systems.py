"""Kinds of square system that no single method solves."""

import numpy as np
import scipy.sparse as sp
import skfem
from skfem.helpers import div, dot
from skfem.models.poisson import laplace, unit_load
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


def penalised(refinements):
    """Poisson's equation and its right side, with the boundary values held by a huge diagonal."""
    basis = skfem.Basis(skfem.MeshTri.init_circle(refinements), skfem.ElementTriP1())
    a, b = laplace.assemble(basis), 10 * unit_load.assemble(basis)
    a, b = skfem.penalize(a, b, x=1 + basis.doflocs[0], D=basis.get_dofs())
    return sp.csr_array(a), b


def darcy(refinements, mobility):
    """Mixed Darcy flow at 200 bar with a drop of 1 bar: a, b and the number of fluxes."""
    mesh = skfem.MeshTri.init_circle(refinements)
    flux = skfem.Basis(mesh, skfem.ElementTriRT0())
    resistance = skfem.BilinearForm(lambda u, v, w: dot(u, v) / mobility * 10 ** np.sin(5 * w.x[0]))
    divergence = skfem.BilinearForm(lambda u, q, _: -div(u) * q)
    divergence = divergence.assemble(flux, flux.with_element(skfem.ElementTriP0()))
    push = skfem.LinearForm(lambda v, w: -(2e7 - 1e5 * w.x[0]) * dot(v, w.n))
    well = 1e6 * mobility * (np.arange(divergence.shape[0]) == 0)
    a = sp.block_array([[resistance.assemble(flux), divergence.T], [divergence, None]])
    return sp.csr_array(a), np.r_[push.assemble(skfem.FacetBasis(mesh, flux.elem)), well], flux.N


def error(x, wanted):
    return np.linalg.norm(x - wanted) / np.linalg.norm(wanted)


def with_rows_shuffled(rng, a):
    return sp.csr_array(a[rng.permutation(a.shape[0])])


def in_odd_units(rng, a, decades):
    rows, columns = 10 ** rng.uniform(-decades, decades, (2, a.shape[0]))
    return sp.csr_array(sp.diags_array(rows) @ a @ sp.diags_array(columns))


def relative_residual(a, x, b):
    return np.linalg.norm(b - a @ x, axis=0) / np.linalg.norm(b, axis=0)


def tied_fields(side, penalty):
    """Two diffusing fields, which a penalty holds 0.1 apart at every node."""
    a, tie = poisson(side), penalty * sp.eye_array(side**2)
    b = np.repeat([1e-3 + 0.1 * penalty, 5e-3 - 0.1 * penalty], side**2)
    return sp.block_array([[a + tie, -tie], [-tie, a + tie]], format="csr"), b

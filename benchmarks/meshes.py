"""Matrices as a finite-element code leaves them: scikit-fem on unstructured meshes.

Most of applied.py's matrices lie on grids. These have the numbering of a mesh generator followed by
refinement, unknowns on vertices and edges, and values that mirror only up to rounding.
"""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp
import skfem
from scipy.spatial import Delaunay
from skfem.helpers import curl, ddot, div, dot, grad
from skfem.models.elasticity import lame_parameters, linear_elasticity
from skfem.models.poisson import laplace, mass
from suite import Rng, side_for


def simplices(vertices: float, dim: int, rng: Rng, refinements: int = 1) -> skfem.Mesh:
    """A Delaunay mesh of the unit box with about that many vertices, after refinement."""
    side = side_for(vertices / 2 ** (dim * refinements + 1), dim) + 1
    corners = np.indices((side,) * dim).reshape(dim, -1).T
    centres = np.indices((side - 1,) * dim).reshape(dim, -1).T + 0.5
    points = np.concatenate((corners, centres)) / (side - 1)
    points += rng.uniform(-0.17, 0.17, points.shape) / (side - 1) * ((points > 0) & (points < 1))
    points = points[
        np.argsort(np.abs(points - 0.5).max(1) + rng.uniform(0, 0.05, len(points)))[::-1]
    ]
    cells = Delaunay(points).simplices
    volumes = abs(np.linalg.det(points[cells[:, 1:]] - points[cells[:, :1]]))
    kind = skfem.MeshTri if dim == 2 else skfem.MeshTet
    return kind(points.T.copy(), cells[volumes > 1e-3 * volumes.mean()].T.copy()).refined(
        refinements
    )


def held(a: sp.csr_matrix, fixed: np.ndarray) -> sp.csr_array:
    """Removes the fixed unknowns."""
    free = np.setdiff1d(np.arange(a.shape[0]), fixed)
    return sp.csr_array(a[free][:, free]).sorted_indices()


def on_wall(basis: skfem.Basis) -> np.ndarray:
    return np.flatnonzero(basis.doflocs[0] < 1e-9)


def tri_p2(scale: float, rng: Rng) -> sp.csr_array:
    """Poisson's equation with quadratic triangles."""
    basis = skfem.Basis(simplices(7e5 * scale, 2, rng), skfem.ElementTriP2(), intorder=2)
    return held(laplace.assemble(basis), on_wall(basis))


def tet_p1(scale: float, rng: Rng) -> sp.csr_array:
    """The same with linear tetrahedra."""
    basis = skfem.Basis(simplices(1.2e6 * scale, 3, rng), skfem.ElementTetP1(), intorder=1)
    return held(laplace.assemble(basis), on_wall(basis))


def tet_p2(scale: float, rng: Rng) -> sp.csr_array:
    """The same with quadratic tetrahedra."""
    basis = skfem.Basis(simplices(1.4e5 * scale, 3, rng, 0), skfem.ElementTetP2(), intorder=2)
    return held(laplace.assemble(basis), on_wall(basis))


def tet_solid(scale: float, rng: Rng) -> sp.csr_array:
    """Elasticity with linear tetrahedra, numbered node by node."""
    element = skfem.ElementVector(skfem.ElementTetP1())
    basis = skfem.Basis(simplices(2.2e5 * scale, 3, rng, 0), element, intorder=1)
    return held(linear_elasticity(*lame_parameters(1.0, 0.3)).assemble(basis), on_wall(basis))


def maxwell(scale: float, rng: Rng) -> sp.csr_array:
    """curl curl plus the identity, with edge elements."""
    basis = skfem.Basis(simplices(2.2e5 * scale, 3, rng, 0), skfem.ElementTetN0(), intorder=2)
    form = skfem.BilinearForm(lambda u, v, _: dot(curl(u), curl(v)) + dot(u, v))
    return sp.csr_array(form.assemble(basis)).sorted_indices()


def stokes(scale: float, rng: Rng) -> sp.csr_array:
    """A channel with Taylor-Hood triangles: the velocities, and then the pressures."""
    mesh = simplices(2e5 * scale, 2, rng)
    velocity = skfem.Basis(mesh, skfem.ElementVector(skfem.ElementTriP2()), intorder=2)
    pressure = velocity.with_element(skfem.ElementTriP1())
    viscous = skfem.BilinearForm(lambda u, v, _: ddot(grad(u), grad(v))).assemble(velocity)
    b = skfem.BilinearForm(lambda u, q, _: -div(u) * q).assemble(velocity, pressure)
    x, y = velocity.doflocs
    return held(
        sp.bmat([[viscous, b.T], [b, None]], "csr"),
        np.flatnonzero((x < 1e-9) | (abs(y - 0.5) > 0.5 - 1e-9)),
    )


def transport(scale: float, rng: Rng) -> sp.csr_array:
    """One implicit step of convection and diffusion, with linear tetrahedra: not symmetric."""
    mesh = simplices(1.2e6 * scale, 3, rng)
    basis, h = skfem.Basis(mesh, skfem.ElementTetP1(), intorder=1), mesh.nvertices ** (-1 / 3)

    @skfem.BilinearForm
    def step(u, v, w):
        drift = (0.5 - w.x[1]) * u.grad[0] + (w.x[0] - 0.5) * u.grad[1] + 0.3 * u.grad[2]
        return (0.1 * u + drift) * v + 0.3 * h * dot(grad(u), grad(v))

    return held(step.assemble(basis), on_wall(basis))


def acoustics(scale: float, rng: Rng) -> sp.csr_array:
    """Helmholtz's equation with damping, at about 20 vertices a wavelength: complex symmetric."""
    mesh = simplices(2e6 * scale, 2, rng)
    basis, k = skfem.Basis(mesh, skfem.ElementTriP1()), 2 * np.pi * mesh.nvertices**0.5 / 20
    return sp.csr_array(
        laplace.assemble(basis) - k**2 * (1 + 0.05j) * mass.assemble(basis)
    ).sorted_indices()

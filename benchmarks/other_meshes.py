"""Finite-element matrices with other elements, domains and numberings than those of meshes.py.

They show whether rules that were tuned on those hold elsewhere, so do not tune on these.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
import skfem
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.spatial import Delaunay
from skfem.helpers import div, dot
from skfem.models.elasticity import linear_elasticity
from skfem.models.poisson import laplace
from suite import Rng

Domain = Callable[[np.ndarray], np.ndarray]  # tells which points lie inside


def ring(points: np.ndarray) -> np.ndarray:
    return abs(np.linalg.norm(points[:, :2] - 0.5, axis=1) - 0.35) < 0.15


def ball(points: np.ndarray) -> np.ndarray:
    return np.linalg.norm(points - 0.5, axis=1) < 0.5


def ell(points: np.ndarray) -> np.ndarray:
    return (points[:, 0] < 0.5) | (points[:, 1] < 0.5)


def simplices_in(domain: Domain, box: tuple[int, ...], count: float, rng: Rng) -> skfem.Mesh:
    """Fills the box with `count` points, and meshes those in the domain, from a corner outwards."""
    dim = len(box)
    h = (np.prod(box) / count) ** (1 / dim)
    grid = np.indices(np.ceil(np.divide(box, h)).astype(int)).reshape(dim, -1).T
    points = (grid + rng.uniform(0.2, 0.8, (1, dim))) * h
    points += rng.uniform(-0.3, 0.3, points.shape) * h
    points = points[domain(points)]
    distances = np.linalg.norm(points - 0.1, axis=1) + rng.uniform(0, 3 * h, len(points))
    points = points[np.argsort(distances)]
    cells = Delaunay(points).simplices
    edges = points[cells[:, 1:]] - points[cells[:, :1]]
    is_sound = (abs(edges).max((1, 2)) < 3 * h) & (abs(np.linalg.det(edges)) > 1e-3 * h**dim)
    used, cells = np.unique(cells[is_sound], return_inverse=True)
    kind = skfem.MeshTri if dim == 2 else skfem.MeshTet
    return kind(points[used].T.copy(), cells.reshape(-1, dim + 1).T.copy())


def warped(kind: type[skfem.Mesh], dim: int, side: int, rng: Rng) -> skfem.Mesh:
    """A grid whose vertices are moved at random, and which is then refined twice."""
    grid = kind.init_tensor(*[np.linspace(0, 1, side)] * dim)
    return kind(grid.p + rng.uniform(-0.2, 0.2, grid.p.shape) * (1 / side), grid.t).refined(2)


def poisson(mesh: skfem.Mesh, element: skfem.Element, intorder: int) -> sp.csr_array:
    return sp.csr_array(laplace.assemble(skfem.Basis(mesh, element, intorder=intorder)))


def renumbered(a: sp.csr_array, order: np.ndarray) -> sp.csr_array:
    return sp.csr_array(a)[order][:, order].sorted_indices()


def morton_order(points: np.ndarray) -> np.ndarray:
    grid = (points - points.min(1)[:, None]) / np.ptp(points, axis=1).max() * 65535
    bits = [axis >> bit & 1 for bit in range(16) for axis in grid.astype(np.int64)]
    return np.argsort(sum(bit << place for place, bit in enumerate(bits)), kind="stable")


def quad_q2(scale: float, rng: Rng) -> sp.csr_array:
    return poisson(warped(skfem.MeshQuad, 2, int(150 * scale**0.5), rng), skfem.ElementQuad2(), 4)


def hex_q1(scale: float, rng: Rng) -> sp.csr_array:
    mesh = warped(skfem.MeshHex, 3, int(22 * scale ** (1 / 3)) + 1, rng)
    return poisson(mesh, skfem.ElementHex1(), 2)


def ell_p1(scale: float, rng: Rng) -> sp.csr_array:
    return poisson(simplices_in(ell, (1, 1), 2e5 * scale, rng).refined(2), skfem.ElementTriP1(), 1)


def ring_p3_rcm(scale: float, rng: Rng) -> sp.csr_array:
    a = poisson(simplices_in(ring, (1, 1), 2.2e5 * scale, rng), skfem.ElementTriP3(), 4)
    return renumbered(a, reverse_cuthill_mckee(a, True))


def ball_cr(scale: float, rng: Rng) -> sp.csr_array:
    """Crouzeix and Raviart's nonconforming elements."""
    return poisson(simplices_in(ball, (1, 1, 1), 3.5e5 * scale, rng), skfem.ElementTetCR(), 1)


def ball_p1_random(scale: float, rng: Rng) -> sp.csr_array:
    mesh = simplices_in(ball, (1, 1, 1), 2.5e5 * scale, rng).refined(1)
    return renumbered(poisson(mesh, skfem.ElementTetP1(), 1), rng.permutation(mesh.nvertices))


def plate_p2_morton(scale: float, rng: Rng) -> sp.csr_array:
    element = skfem.ElementVector(skfem.ElementTriP2())
    basis = skfem.Basis(simplices_in(ell, (1, 1), 1.5e5 * scale, rng), element, intorder=2)
    return renumbered(linear_elasticity(1.0, 0.7).assemble(basis), morton_order(basis.doflocs))


def pipe_solid_rcm(scale: float, rng: Rng) -> sp.csr_array:
    element = skfem.ElementVector(skfem.ElementTetP1())
    basis = skfem.Basis(simplices_in(ring, (1, 1, 3), 2.6e5 * scale, rng), element, intorder=1)
    a = linear_elasticity(1.0, 0.7).assemble(basis)
    nodes = reverse_cuthill_mckee(a[::3][:, ::3], True)
    return renumbered(a, (3 * nodes[:, None] + np.arange(3)).ravel())


def darcy_rt(scale: float, rng: Rng) -> sp.csr_array:
    """Raviart and Thomas's mixed elements: the fluxes, and then the pressures."""
    mesh = simplices_in(ell, (1, 1, 1), 2.5e5 * scale, rng)
    flux = skfem.Basis(mesh, skfem.ElementTetRT0(), intorder=2)
    pressure = flux.with_element(skfem.ElementTetP0())
    mass = skfem.BilinearForm(lambda u, v, _: dot(u, v)).assemble(flux)
    b = skfem.BilinearForm(lambda u, q, _: div(u) * q).assemble(flux, pressure)
    return sp.csr_array(sp.bmat([[mass, b.T], [b, None]], "csr")).sorted_indices()

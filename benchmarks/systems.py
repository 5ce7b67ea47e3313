"""Whole linear systems from scikit-fem, with physical loads, units and boundary conditions.

Each function takes about how many unknowns to make. The meshes are those of meshes.py.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import skfem
from meshes import simplices
from skfem import Basis, BilinearForm, LinearForm
from skfem.helpers import curl, div, dot, grad, jump, mul
from skfem.models.elasticity import lame_parameters, linear_elasticity
from skfem.models.poisson import laplace, mass, unit_load, vector_laplace
from suite import Rng


class System(NamedTuple):
    a: sp.csr_array
    b: np.ndarray
    first_field: int | None = None  # how many unknowns come before the pressures
    coordinates: np.ndarray | None = None  # (vertices, dimensions)
    gradient: sp.csr_array | None = None  # from vertices to edges
    mass: sp.csr_array | None = None


def system(a: sp.spmatrix, b: np.ndarray, *_: object, **more: object) -> System:
    a = sp.csr_array(a).sorted_indices()
    a.indices, a.indptr = a.indices.astype(np.int32), a.indptr.astype(np.int32)
    return System(a, b, **more)


def _poisson(unknowns: float, rng: Rng, impose: Callable[..., tuple]) -> System:
    basis = Basis(simplices(unknowns, 2, rng), skfem.ElementTriP1())
    values = 1 + basis.doflocs[0]
    return system(
        *impose(
            laplace.assemble(basis), 10 * unit_load.assemble(basis), x=values, D=basis.get_dofs()
        )
    )


def penalised(unknowns: float, rng: Rng) -> System:
    """Poisson's equation, with its boundary values held by a huge diagonal."""
    return _poisson(unknowns, rng, skfem.penalize)


def replaced_rows(unknowns: float, rng: Rng) -> System:
    """The same with rows of the identity on the boundary, so that it is not symmetric."""
    return _poisson(unknowns, rng, skfem.enforce)


def jacobian(unknowns: float, rng: Rng) -> System:
    """A Newton step for -div((1 + u^2) grad u) = 50."""
    basis = Basis(simplices(unknowns, 2, rng), skfem.ElementTriP1())
    form = BilinearForm(
        lambda d, v, w: dot((1 + w.u**2) * grad(d) + 2 * w.u * d * grad(w.u), grad(v))
    )
    a = form.assemble(basis, u=2 * np.sin(np.pi * basis.doflocs).prod(0))
    return system(*skfem.condense(a, 50 * unit_load.assemble(basis), D=basis.get_dofs()))


def discontinuous(unknowns: float, rng: Rng) -> System:
    """Poisson's equation by the symmetric interior penalty method."""
    mesh, element = simplices(unknowns / 6, 2, rng), skfem.ElementDG(skfem.ElementTriP1())

    @BilinearForm
    def inner(u, v, w):
        ju, jv = jump(w, u, v)
        return 20 / w.h * ju * jv - (dot(grad(u), w.n) * jv + dot(grad(v), w.n) * ju) / 2

    outer = BilinearForm(
        lambda u, v, w: 20 / w.h * u * v - dot(grad(u), w.n) * v - dot(grad(v), w.n) * u
    )
    basis, sides = (
        Basis(mesh, element),
        [skfem.InteriorFacetBasis(mesh, element, side=i) for i in (0, 1)],
    )
    a = (
        laplace.assemble(basis)
        + skfem.asm(inner, sides, sides)
        + outer.assemble(skfem.FacetBasis(mesh, element))
    )
    return system(a, unit_load.assemble(basis))


def cantilever(unknowns: float, rng: Rng) -> System:
    """A steel block under its own weight, in SI units."""
    mesh = simplices(unknowns / 3, 3, rng, 0)
    element, a, weight = skfem.ElementVector(skfem.ElementTetP1()), 0, 0
    # All at once, the elements of 1.6 million unknowns would take over 20 GB.
    for cells in np.array_split(np.arange(mesh.nelements), 1 + mesh.nelements // 100_000):
        basis = Basis(mesh, element, intorder=1, elements=cells)
        a = a + linear_elasticity(*lame_parameters(2e11, 0.3)).assemble(basis)
        weight = weight + LinearForm(lambda v, _: -7.7e4 * v[2]).assemble(basis)
    is_free = mesh.p[0] > 1e-9
    return system(
        *skfem.condense(a, weight, I=np.flatnonzero(np.repeat(is_free, 3))),
        coordinates=mesh.p.T[is_free],
    )


def cavity(unknowns: float, rng: Rng, dim: int = 2, reynolds: float = 0) -> System:
    """Stokes flow under a moving lid, with Taylor-Hood elements. One pressure is pinned."""
    mesh = simplices(unknowns / (9 if dim == 2 else 25), dim, rng, 3 - dim)
    linear, quadratic = {
        2: (skfem.ElementTriP1, skfem.ElementTriP2),
        3: (skfem.ElementTetP1, skfem.ElementTetP2),
    }[dim]
    velocity = Basis(mesh, skfem.ElementVector(quadratic()), intorder=4 if reynolds else 2)
    f = vector_laplace.assemble(velocity)
    if reynolds:

        @BilinearForm
        def convection(u, v, w):
            x, y = 2 * w.x[0] - 1, 2 * w.x[1] - 1
            return dot(mul(grad(u), np.array([y * (1 - x * x), -x * (1 - y * y)])), v)

        f = f / reynolds + convection.assemble(velocity)
    b = BilinearForm(lambda u, q, _: -div(u) * q).assemble(
        velocity, velocity.with_element(linear())
    )
    a, places = sp.bmat([[f, b.T], [b, None]], "csr"), velocity.doflocs
    values, walls = np.zeros(a.shape[0]), np.flatnonzero(abs(places - 0.5).max(0) > 0.5 - 1e-9)
    lid = walls[(places[-1, walls] > 1 - 1e-9) & (walls % dim == 0)]
    values[lid] = np.prod(4 * places[:-1, lid] * (1 - places[:-1, lid]), axis=0)
    condensed = skfem.condense(a, 0 * values, x=values, D=np.append(walls, velocity.N))
    return system(*condensed, first_field=velocity.N - len(walls))


def cavity3d(unknowns: float, rng: Rng) -> System:
    return cavity(unknowns, rng, dim=3)


def oseen(unknowns: float, rng: Rng) -> System:
    """A Picard step of the Navier-Stokes equations at Re = 200."""
    return cavity(unknowns, rng, reynolds=200)


def darcy(unknowns: float, rng: Rng, mobility: float = 1e-10) -> System:
    """Mixed Darcy flow in SI units: 200 bar with a drop of 1 bar, and one well."""
    mesh = simplices(unknowns / 5, 2, rng)
    flux = Basis(mesh, skfem.ElementTriRT0())
    resistance = BilinearForm(
        lambda u, v, w: dot(u, v) / mobility / 10 ** (np.sin(9 * w.x[0]) * np.cos(13 * w.x[1]))
    )
    b = BilinearForm(lambda u, q, _: -div(u) * q).assemble(
        flux, flux.with_element(skfem.ElementTriP0())
    )
    push = LinearForm(lambda v, w: -(2e7 - 1e5 * w.x[0]) * dot(v, w.n)).assemble(
        skfem.FacetBasis(mesh, flux.elem)
    )
    well = np.zeros(b.shape[0])
    well[np.hypot(*(mesh.p[:, mesh.t].mean(1) - 0.4)).argmin()] = 1e6 * mobility
    return system(
        sp.bmat([[resistance.assemble(flux), b.T], [b, None]]),
        np.r_[push, well],
        first_field=flux.N,
    )


def eddy_currents(unknowns: float, rng: Rng) -> System:
    """curl curl plus the identity with edge elements, inside a perfect conductor."""
    mesh = simplices(unknowns / 7, 3, rng, 0)
    basis = Basis(mesh, skfem.ElementTetN0(), intorder=2)
    a = BilinearForm(lambda u, v, _: dot(curl(u), curl(v)) + dot(u, v)).assemble(basis)
    source = LinearForm(
        lambda v, w: (1 + w.x[1]) * v[0] + np.sin(3 * w.x[0]) * v[1] + w.x[0] * w.x[2] * v[2]
    )
    edges = mesh.edges.shape[1]
    gradient = sp.csr_array(
        (np.tile([-1.0, 1.0], edges), (np.repeat(np.arange(edges), 2), mesh.edges.T.ravel()))
    )
    free = np.flatnonzero(abs(mesh.p[:, mesh.edges].mean(1) - 0.5).max(0) < 0.5 - 1e-9)
    return system(
        *skfem.condense(a, source.assemble(basis), I=free),
        gradient=gradient[free],
        coordinates=mesh.p.T,
    )


def helmholtz(unknowns: float, rng: Rng) -> System:
    """A point source, absorbing walls and 15 vertices to a wavelength."""
    mesh, element = simplices(unknowns, 2, rng), skfem.ElementTriP1()
    basis, k = Basis(mesh, element), 2 * np.pi * mesh.nvertices**0.5 / 15
    a = (
        laplace.assemble(basis)
        - k * k * mass.assemble(basis)
        - 1j * k * mass.assemble(skfem.FacetBasis(mesh, element))
    )
    return system(a, (np.arange(basis.N) == np.hypot(*(mesh.p - 0.4)).argmin()) + 0j)


def heat_step(unknowns: float, rng: Rng) -> System:
    """Backward Euler: each step solves `a @ new = mass @ old + b`."""
    basis = Basis(simplices(unknowns, 2, rng), skfem.ElementTriP1())
    free, m = basis.complement_dofs(basis.get_dofs()), sp.csr_array(mass.assemble(basis))
    source = LinearForm(
        lambda v, w: 1e-3 * np.exp(-50 * ((w.x[0] - 0.3) ** 2 + (w.x[1] - 0.6) ** 2)) * v
    )
    return system(
        *skfem.condense(m + 1e-3 * laplace.assemble(basis), source.assemble(basis), I=free),
        mass=m[free][:, free],
    )

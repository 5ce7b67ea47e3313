"""The lowest tones of a steel bar that is clamped at one end, by `lobpcg` with `multigrid`."""

import numpy as np
import skfem
from skfem.helpers import dot
from skfem.models.elasticity import lame_parameters, linear_elasticity

import sellgpu
from sellgpu.linalg import lobpcg, multigrid, rigid_body_modes

YOUNG, POISSON, DENSITY = 210e9, 0.3, 7850.0
LENGTH, WIDTH, HEIGHT = 1.0, 0.15, 0.1


def bar(cells):
    """Its stiffness and mass, and its free nodes, with so many cells through the height."""
    axes = (np.linspace(0, s, round(cells * s / HEIGHT) + 1) for s in (LENGTH, WIDTH, HEIGHT))
    mesh = skfem.MeshHex.init_tensor(*axes)
    basis = skfem.Basis(mesh, skfem.ElementVector(skfem.ElementHex1()), intorder=2)
    stiffness = linear_elasticity(*lame_parameters(YOUNG, POISSON)).assemble(basis)
    mass = skfem.BilinearForm(lambda u, v, _: DENSITY * dot(u, v)).assemble(basis)
    is_free = mesh.p[0] > 0
    free = basis.nodal_dofs.T[is_free].ravel()
    return stiffness[free][:, free], mass[free][:, free], mesh.p.T[is_free]


def frequencies(stiffness, mass, nodes, count):
    """In hertz."""
    K = sellgpu.SELLMatrix(stiffness)
    M = multigrid(K, block_size=3, modes=rigid_body_modes(nodes))
    guess = np.random.default_rng(0).standard_normal((K.shape[0], count))
    squares, _ = lobpcg(K, guess, B=mass, M=M, tol=1.0, maxiter=200, largest=False)
    return np.sqrt(squares) / (2 * np.pi)


if __name__ == "__main__":
    print("frequencies in Hz:", frequencies(*bar(4), 6).round(1))
    slender = 1.875**2 / (2 * np.pi * LENGTH**2) * np.sqrt(YOUNG * HEIGHT**2 / 12 / DENSITY)
    print(f"the first, by the theory of slender beams: {slender:.1f}")

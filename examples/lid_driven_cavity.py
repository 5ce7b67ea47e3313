"""Stokes flow in a square whose lid moves: a saddle point, solved with `field_split`."""

import matplotlib.pyplot as plt
import numpy as np
import skfem
from skfem.models.general import divergence
from skfem.models.poisson import vector_laplace

import sellgpu
from sellgpu import linalg


def solve(cells):
    """Returns the grid's lines, the velocity as (component, y, x), and the solver's result."""
    mesh = skfem.MeshTri.init_tensor(*[np.linspace(0, 1, cells + 1)] * 2)
    velocity = skfem.Basis(mesh, skfem.ElementVector(skfem.ElementTriP2()))
    B = -divergence.assemble(velocity, velocity.with_element(skfem.ElementTriP1()))
    a = skfem.utils.bmat([[vector_laplace.assemble(velocity), B.T], [B, None]], "csr")

    # The walls rest, and the lid slides to the right. No pressure has to be pinned.
    x, (across, up), walls = np.zeros(a.shape[0]), velocity.doflocs, velocity.get_dofs()
    sideways = walls.all("u^1")
    x[sideways] = np.isclose(up[sideways], 1) & (abs(across[sideways] - 0.5) < 0.5)
    a, b, x, free = skfem.condense(a, np.zeros_like(x), x=x, D=walls.all())

    A = sellgpu.SELLMatrix(a)
    result = linalg.krylov(A, b, method="bicgstab", M=linalg.field_split(A), rtol=1e-8)
    x[free] = result.x

    # The nodes of the quadratic elements form a grid with twice as many cells.
    field = np.empty((2, 2 * cells + 1, 2 * cells + 1))
    columns, rows = np.rint(2 * cells * velocity.doflocs).astype(int)
    field[np.arange(velocity.N) % 2, rows, columns] = x[: velocity.N]
    return np.linspace(0, 1, 2 * cells + 1), field, result


def draw(lines, field, path):
    figure, axes = plt.subplots(figsize=(5, 4))
    speed = axes.pcolormesh(lines, lines, np.hypot(*field), shading="gouraud")
    axes.streamplot(lines, lines, *field, color="white", linewidth=0.6, density=0.9)
    axes.set(xlim=(0, 1), ylim=(0, 1), aspect=1)
    figure.colorbar(speed, label="speed / speed of the lid")
    figure.savefig(path, bbox_inches="tight")
    plt.close(figure)


if __name__ == "__main__":
    lines, field, result = solve(64)
    print(result.outcome, "after", result.iterations, "iterations")
    draw(lines, field, "cavity.png")

"""Poisson's equation on a square: scikit-fem assembles it, and sellgpu solves it."""

import numpy as np
import skfem
from skfem.models.poisson import laplace

import sellgpu


def exact(x, y):
    return np.sin(np.pi * x) * np.sin(np.pi * y)


@skfem.LinearForm
def source(v, w):
    return 2 * np.pi**2 * exact(*w.x) * v


def largest_error(refinements):
    """At the nodes of a mesh of linear triangles."""
    basis = skfem.Basis(skfem.MeshTri().refined(refinements), skfem.ElementTriP1())
    a, b, u, inner = skfem.condense(
        laplace.assemble(basis), source.assemble(basis), D=basis.get_dofs()
    )

    A = sellgpu.SELLMatrix(a)
    u[inner], info = sellgpu.linalg.cg(A, b, rtol=1e-10, M=sellgpu.linalg.multigrid(A))
    if info:
        raise RuntimeError("cg did not converge")
    return abs(u - exact(*basis.doflocs)).max()


if __name__ == "__main__":
    for refinements in range(4, 8):  # each takes the error to a quarter
        print(f"{2**refinements:4} elements per edge: error {largest_error(refinements):.2e}")

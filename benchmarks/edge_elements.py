"""The iterations of `auxiliary_space` for hard coefficients. whole_systems.py has the times.

The matrix is curl(alpha curl u) + beta u on Delaunay tetrahedra, inside a perfect conductor. The
*core* is the elements in the middle half of each axis, so its surface is jagged.
"""

import argparse

import numpy as np
import scipy.sparse as sp
import skfem
from meshes import simplices
from skfem.helpers import curl, dot

import sellgpu

# Alpha and beta, outside the core and in it.
CASES = {
    "alpha = beta = 1": ((1, 1), (1, 1)),
    "beta = 1e-8": ((1, 1), (1e-8, 1e-8)),
    "beta = 0": ((1, 1), (0, 0)),
    "beta = 0, and 1 in the core": ((1, 1), (0, 1)),
    "beta = 0.01, and 1e4 in the core": ((1, 1), (1e-2, 1e4)),
    "beta = 0, and 1000i in the core": ((1, 1), (0, 1e3j)),
    "alpha = 1000 in the core": ((1, 1e3), (1, 1)),
    "alpha = 0.001 in the core": ((1, 1e-3), (1, 1)),
}


def report(unknowns: float) -> None:
    mesh = simplices(unknowns / 7, 3, np.random.default_rng(0), 0)
    basis = skfem.Basis(mesh, skfem.ElementTetN0(), intorder=2)
    free = basis.complement_dofs(basis.get_dofs())
    in_core = abs(mesh.p[:, mesh.t].mean(axis=1) - 0.5).max(axis=0) < 0.25
    stiffness, mass = (
        skfem.BilinearForm(form).elemental(basis)
        for form in (lambda u, v, _: dot(curl(u), curl(v)), lambda u, v, _: dot(u, v))
    )
    vertex = sp.eye_array(mesh.nvertices, format="csr")
    gradient = (vertex[mesh.edges[1]] - vertex[mesh.edges[0]])[free]
    # The source is a curl, so that it has a solution for any beta.
    b = skfem.LinearForm(lambda v, w: dot(np.sin(3 * w.x[[1, 2, 0]]), curl(v))).assemble(basis)

    print(f"{len(free):,} unknowns")
    for name, coefficients in CASES.items():
        values = sum(
            part.data.reshape(-1, len(in_core)) * np.where(in_core, inside, outside)
            for part, (outside, inside) in zip((stiffness, mass), coefficients, strict=True)
        )
        A = sellgpu.SELLMatrix(sp.csr_array((values.ravel(), tuple(mass.indices)))[free][:, free])
        M = sellgpu.linalg.auxiliary_space(A, gradient, mesh.p.T)
        method = "bicgstab" if A.dtype.kind == "c" else "cg"
        result = sellgpu.linalg.krylov(A, b[free], method=method, M=M, rtol=1e-8, maxiter=500)
        print(f"  {name:34} {method:9} {result.iterations:4} {result.outcome}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("unknowns", nargs="*", type=float, default=[16_000, 160_000])
    for unknowns in parser.parse_args().unknowns:
        report(unknowns)

"""Eddy currents in a long aluminium bar with a crack, inside a coil that carries 1 kHz.

In the cross-section, the vector potential u obeys curl(curl u) / mu + i omega sigma u = 0, and the
coil sets the field H = curl(u) / mu on the boundary. The matrix is complex, and is singular in the
air, where sigma is 0. It needs scikit-fem and matplotlib, and writes eddy-currents.png.
"""

import matplotlib.pyplot as plt
import numpy as np
import scipy.sparse as sp
import skfem
from skfem.helpers import curl, dot

import sellgpu

MU, SIGMA, OMEGA, COIL = 4e-7 * np.pi, 3.5e7, 2e3 * np.pi, 1000.0  # in SI units; COIL is in A/m
WIDTH, BAR = 0.04, 0.03  # of the coil and of the bar, in m


def conductivity(x):
    is_crack = (x[0] > BAR / 12) & (abs(x[1]) < WIDTH / 32)
    return SIGMA * ((abs(x).max(axis=0) < BAR / 2) & ~is_crack)


@skfem.BilinearForm(dtype=complex)
def maxwell(u, v, w):
    return curl(u) * curl(v) / MU + 1j * OMEGA * conductivity(w.x) * dot(u, v)


def solve(cells):
    """Returns the basis and the solver's result, for that many cells along a side."""
    ticks = np.linspace(-WIDTH / 2, WIDTH / 2, cells + 1)
    mesh = skfem.MeshTri.init_tensor(ticks, ticks)
    basis = skfem.Basis(mesh, skfem.ElementTriN1(), intorder=2)
    A = sellgpu.SELLMatrix(maxwell.assemble(basis))
    b = skfem.LinearForm(lambda v, _: COIL * curl(v)).assemble(basis)

    # An edge runs from its lower vertex to its higher. In three dimensions, take `mesh.edges`.
    vertex = sp.eye_array(mesh.nvertices, format="csr")
    gradient = vertex[mesh.facets[1]] - vertex[mesh.facets[0]]

    M = sellgpu.linalg.auxiliary_space(A, gradient, mesh.p.T)
    return basis, sellgpu.linalg.krylov(A, b, method="bicgstab", M=M, rtol=1e-8)


def fields(basis, x):
    """Returns each triangle's centre, current density and magnetic field."""
    u, centres = basis.interpolate(x), basis.global_coordinates().mean(axis=-1)
    current = -1j * OMEGA * conductivity(centres) * u.mean(axis=-1)
    return centres, current, u.curl.mean(axis=-1) / MU


def draw(basis, x, path):
    centres, current, field = fields(basis, x)
    figure, axes = plt.subplots(figsize=(5.2, 4.2))
    sizes = np.linalg.norm(current, axis=0) / 1e6
    colours = axes.tripcolor(*1e3 * basis.mesh.p, basis.mesh.t.T, sizes, cmap="magma", vmax=0.8)
    # The current is the curl of H, so it flows along the contours of H.
    axes.tricontour(*1e3 * centres, field.real / COIL, [0, 0.3, 0.6], colors="w", linewidths=0.6)
    axes.set(aspect=1, xlabel="x (mm)", ylabel="y (mm)")
    figure.colorbar(colours, label="current density (A/mm²)")
    figure.savefig(path, bbox_inches="tight")
    plt.close(figure)


if __name__ == "__main__":
    basis, result = solve(cells=160)
    print(basis.N, "edges:", result.outcome, "after", result.iterations, "iterations")
    draw(basis, result.x, "eddy-currents.png")

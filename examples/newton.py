"""Solves -div((1 + u^2) grad u) = f on the unit square by Newton's method, with bilinear elements.

The pattern is analysed and coarsened once. Each step then computes the element matrices, refills
the matrix, refreshes multigrid and solves, all on the GPU if there is one.
"""

from __future__ import annotations

from typing import Any

import numpy as np

import sellgpu


def exact(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A solution that is 0 on the boundary, and the f that gives it."""
    sin_x, sin_y, cos_x, cos_y = (g(np.pi * t) for g in (np.sin, np.cos) for t in (x, y))
    u, slope_squared = sin_x * sin_y, np.pi**2 * ((cos_x * sin_y) ** 2 + (sin_x * cos_y) ** 2)
    return u, 2 * np.pi**2 * (1 + u**2) * u - 2 * u * slope_squared


def bilinear_basis(h: float) -> np.ndarray:
    """Values, x derivatives and y derivatives of 4 functions at 4 Gauss points."""
    points = (1 + np.array([-1, 1]) / np.sqrt(3)) / 2
    line, slope = np.stack([1 - points, points], 1), np.array([[-1, 1]] * 2) / h
    return np.stack([np.kron(line, line), np.kron(slope, line), np.kron(line, slope)])


def solve(cells: int = 64, backend: str | None = None) -> tuple[list[float], float]:
    """Returns the residual before each step, and the largest error in u."""
    backend = backend or sellgpu.backends()[0]
    xp: Any = np
    if backend != "cpu":
        import cupy as xp

    h, n = 1 / cells, (cells - 1) ** 2
    wanted, f = (xp.asarray(v.ravel()) for v in exact(*np.mgrid[1:cells, 1:cells] * h))
    nodes = np.pad(np.arange(n).reshape(cells - 1, -1), 1, constant_values=-1)  # -1 is dropped
    corners = [nodes[i : cells + i, j : cells + j].ravel() for i in (0, 1) for j in (0, 1)]
    dofs, basis = xp.asarray(np.stack(corners, 1)), xp.asarray(bilinear_basis(h))
    weights = xp.full(dofs.shape, h * h / 4)

    assembler = sellgpu.Assembler.from_elements(dofs, (n, n), backend=backend)
    A = assembler.matrix(sellgpu.element_matrices(basis[0], weights))
    load, u, residuals, M = A @ f, xp.zeros(n), [], None
    for _ in range(20):
        value, *gradient = xp.append(u, 0)[dofs] @ basis.transpose(0, 2, 1)
        assembler.refill(A, sellgpu.element_matrices(basis[1:], weights * (1 + value**2)))
        r = A @ u - load
        residuals.append(float(xp.linalg.norm(r) / xp.linalg.norm(load)))
        if residuals[-1] < 1e-10:
            break
        # The Jacobian also has the change of the coefficient with u.
        coupling = xp.zeros((*weights.shape, 3, 3))
        coupling[:, :, 1:, 0] = xp.stack(gradient, -1) * (2 * value * weights)[..., None]
        assembler.refill(A, sellgpu.element_matrices(basis, coupling), add=True)
        if M is None:
            M = sellgpu.linalg.multigrid(A)
        else:
            M.refresh()
        u -= sellgpu.linalg.krylov(A, r, method="bicgstab", M=M, rtol=1e-8).x
    return residuals, float(abs(u - wanted).max())


if __name__ == "__main__":
    residuals, error = solve()
    print("residuals:", *(f"{residual:.1e}" for residual in residuals))
    print(f"largest error: {error:.1e}")

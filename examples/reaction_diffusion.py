"""A stiff reaction-diffusion problem, integrated by SUNDIALS' CVODE with sellgpu's products.

A front of Allen and Cahn's equation, u' = L u + (u - u^3) / WIDTH^2, closes in on a disc. Needs
scikit-sundae.
"""

import numpy as np
import scipy.sparse as sp
from sksundae.cvode import CVODE, CVODEJacTimes

import sellgpu

WIDTH = 0.04


def laplacian(side):
    """On the unit square, with no flux through its edges."""
    gradient = sp.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(side - 1, side)) * side
    line = -gradient.T @ gradient
    return sp.csr_array(sp.kronsum(line, line))


def disc(side, radius=0.35):
    x = (np.arange(side) + 0.5) / side - 0.5
    return np.tanh((radius - np.hypot(x[:, None], x)) / (WIDTH * 2**0.5)).ravel()


def integrate(L, start, end):
    def right_side(t, u, rate):
        L.multadd(u, u - u**3, beta=WIDTH**-2, out=rate)

    def jacobian_times(t, u, rate, v, Jv):
        L.multadd(v, (1 - 3 * u**2) * v, beta=WIDTH**-2, out=Jv)

    products = CVODEJacTimes(None, jacobian_times)
    solver = CVODE(
        right_side, linsolver="gmres", jactimes=products, rtol=1e-6, atol=1e-8, max_num_steps=5000
    )
    solution = solver.solve(np.linspace(0, end, 3), start)
    if not solution.success:
        raise RuntimeError(solution.message)
    return solution.y[-1]


if __name__ == "__main__":
    side, end = 128, 0.02
    u = integrate(sellgpu.SELLMatrix(laplacian(side)), disc(side), end)
    # A sharp front moves by its curvature, so the area falls at the rate 2 pi.
    print(f"area {np.mean(u > 0):.3f}; a sharp front would leave {np.pi * (0.35**2 - 2 * end):.3f}")

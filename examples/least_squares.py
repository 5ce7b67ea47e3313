"""A cubic spline fitted to noisy samples, by `lsmr` on the rectangular matrix of its basis."""

import numpy as np
from scipy.interpolate import BSpline

import sellgpu


def signal(x):
    return np.sin(20 * x) * np.exp(-2 * x)


def noisy_samples(count):
    rng = np.random.default_rng(0)
    x = rng.random(count)
    return x, signal(x) + rng.normal(0, 0.1, count)


def fit(x, y, pieces):
    knots = np.pad(np.linspace(0, 1, pieces + 1), 3, "edge")
    A = sellgpu.SELLMatrix(BSpline.design_matrix(x, knots, 3))  # four entries in each row
    result = sellgpu.linalg.krylov(A, y, method="lsmr", rtol=1e-10)
    if result.outcome != "converged":
        raise RuntimeError(result.outcome)
    return BSpline(knots, result.x, 3)


if __name__ == "__main__":
    x, y = noisy_samples(200_000)
    error = fit(x, y, pieces=50)(x) - signal(x)
    print(f"noise {np.std(y - signal(x)):.4f}, error of the fit {np.std(error):.4f}")

"""Diffusion problems with a nearly insulated region, where a wrong x has a tiny residual."""

import numpy as np
import scipy.sparse as sp


def diffusion(conductivities, cut=None):
    """Finite volumes on a square that is held on its left side. Returns A, and b for values there.

    `cut` gives a factor for each face, from the indices of its two cells.
    """
    side, k = len(conductivities), conductivities.ravel()
    cells = np.arange(side**2).reshape(side, side)
    i, j = (
        np.r_[cells[1:].ravel(), cells[:, 1:].ravel()],
        np.r_[cells[:-1].ravel(), cells[:, :-1].ravel()],
    )
    faces = 2 / (1 / k[i] + 1 / k[j]) * (cut(i, j) if cut else 1)
    links, held = sp.coo_array((faces, (i, j)), (side**2,) * 2), 2 * k * (cells.ravel() < side)
    links = links + links.T
    a = sp.diags_array(links.sum(axis=1) + held) - links
    return sp.csr_array(a), held * (1 + np.sin(np.arange(side**2) / side))


def insulated(kind, contrast, rng, side=24):
    """Returns A and b. The ring is in the middle, and the materials vary by a factor of 2."""
    k = rng.uniform(1, 2, (side, side))
    radius = np.hypot(*(np.indices(k.shape) - side / 2 + 0.3)) / side
    inside, ring = (radius < 0.25).ravel(), abs(radius - 0.3) < 0.07

    def across(region, factor):
        return lambda i, j: np.where(region[i] != region[j], factor, 1)

    if kind == "thin":
        return diffusion(k, across(inside, contrast))
    if kind == "two cells":
        return diffusion(
            k, across(np.isin(np.arange(side**2), side**2 // 2 + np.r_[5, 6]), contrast)
        )
    if kind == "layer":
        return diffusion(k, across(np.arange(side**2) >= side**2 // 2, contrast))
    if kind == "nested":  # Each half alone leaks far more than both together.
        halves = across(np.arange(side**2) >= side**2 // 2, contrast ** (1 / 3))
        return diffusion(
            k,
            lambda i, j: np.where(
                inside[i] & inside[j], halves(i, j), across(inside, contrast)(i, j)
            ),
        )
    if kind == "graded":
        return diffusion(k * contrast ** np.maximum(1 - abs(radius - 0.27) / 0.22, 0))
    a, b = diffusion(np.where(ring, contrast * k, k))
    if kind == "source":  # Only the inside has any, and that is tiny.
        return a, b + contrast * inside
    if kind == "rough":
        return a, a @ rng.uniform(0, 2, side**2)
    if kind == "scaled rows":
        scales = 10 ** rng.uniform(-3, 3, side**2) / a.diagonal()
        return sp.csr_array(sp.diags_array(scales) @ a), scales * b
    assert kind == "thick"
    return a, b

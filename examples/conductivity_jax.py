"""Recovers a plate's conductivity from its temperatures, with JAX's gradients through a solve.

The plate is a grid of cells, and its edge is held at 0. It is heated in a few ways, and each time
the temperature is measured in half of the cells. conductivity.py does the same with PyTorch.
"""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
import scipy.sparse as sp

import sellgpu

HEATINGS = 4


class Plate:
    """Finite volumes: heat flows through each face by the mean conductivity of its two cells."""

    def __init__(self, side: int) -> None:
        line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
        self.A = sellgpu.SELLMatrix(sp.kronsum(line, line))
        entries = self.A.tocsr().tocoo()  # in the order that `values` must have
        self.rows, self.columns = entries.coords
        self.outer_faces = entries.sum(axis=1)

    def temperatures(self, conductivity: jax.Array, heat: jax.Array) -> jax.Array:
        is_face = self.rows != self.columns
        flows = is_face * (conductivity[self.rows] + conductivity[self.columns]) / 2
        diagonal = (self.outer_faces * conductivity).at[self.rows].add(flows)
        values = jnp.where(is_face, -flows, diagonal[self.rows])
        # The multigrid hierarchy is set up once, and renewed only when the iterations rise.
        return sellgpu.jax.solve(self.A, heat, values, method="cg", M="multigrid", rtol=1e-9)


def recover(side: int = 32, steps: int = 100) -> tuple[float, float]:
    """Returns the error in the logarithm of the conductivity, before and after."""
    plate, rng = Plate(side), np.random.default_rng(0)
    x, y = (np.mgrid[:side, :side] + 0.5) / side
    hidden = np.exp(-20 * ((x - 0.4) ** 2 + (y - 0.6) ** 2)).ravel()
    heat = jnp.asarray(rng.normal(size=(side**2, HEATINGS)))
    sensors = rng.permutation(side**2)[: side**2 // 2]

    @jax.jit
    def readings(logarithm: jax.Array) -> jax.Array:
        return plate.temperatures(jnp.exp(logarithm), heat)[sensors]

    measured = readings(hidden)

    @jax.jit
    @jax.value_and_grad
    def misfit(guess: jax.Array) -> jax.Array:
        roughness = jnp.sum((guess[plate.rows] - guess[plate.columns]) ** 2)
        return jnp.sum((readings(guess) - measured) ** 2) + 1e-3 * roughness

    found = scipy.optimize.minimize(
        misfit, np.zeros_like(hidden), jac=True, method="L-BFGS-B", options={"maxiter": steps}
    )
    return np.linalg.norm(hidden), np.linalg.norm(found.x - hidden)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    before, after = recover()
    print(f"error in the conductivity: {before:.2f} at first, {after:.2f} at the end")

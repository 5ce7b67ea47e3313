"""Recovers a plate's conductivity from its temperatures, by gradient descent through a solve.

The plate is a grid of cells, and its edge is held at 0. It is heated in a few ways, and each time
the temperature is measured in half of the cells.
"""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp
import torch

import sellgpu

HEATINGS = 4


class Plate:
    """Finite volumes: heat flows through each face by the mean conductivity of its two cells."""

    def __init__(self, side: int, device: str) -> None:
        line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
        self.A = sellgpu.SELLMatrix(sp.kronsum(line, line))
        self.M = sellgpu.linalg.jacobi(self.A)
        entries = self.A.tocsr().tocoo()  # in the order that `values` must have
        self.rows, self.columns = (torch.tensor(i, device=device).long() for i in entries.coords)
        self.outer_faces = torch.tensor(entries.sum(axis=1), device=device)

    def temperatures(self, conductivity: torch.Tensor, heat: torch.Tensor) -> torch.Tensor:
        is_face = self.rows != self.columns
        flows = is_face * (conductivity[self.rows] + conductivity[self.columns]) / 2
        diagonal = (self.outer_faces * conductivity).index_add(0, self.rows, flows)
        values = torch.where(is_face, -flows, diagonal[self.rows])
        return sellgpu.torch.solve(self.A, heat, values, method="cg", M=self.M, rtol=1e-9)


def recover(side: int = 32, steps: int = 100, device: str = "cpu") -> tuple[float, float]:
    """Returns the error in the logarithm of the conductivity, before and after."""
    plate, rng = Plate(side, device), np.random.default_rng(0)
    x, y = (np.mgrid[:side, :side] + 0.5) / side
    hidden = torch.tensor(np.exp(-20 * ((x - 0.4) ** 2 + (y - 0.6) ** 2)).ravel(), device=device)
    heat = torch.tensor(rng.normal(size=(side**2, HEATINGS)), device=device)
    sensors = torch.tensor(rng.permutation(side**2)[: side**2 // 2], device=device)
    measured = plate.temperatures(hidden.exp(), heat)[sensors]

    guess = torch.zeros_like(hidden, requires_grad=True)
    optimiser = torch.optim.LBFGS([guess], max_iter=steps, line_search_fn="strong_wolfe")

    def misfit() -> torch.Tensor:
        optimiser.zero_grad()
        found = plate.temperatures(guess.exp(), heat)[sensors]
        roughness = (guess[plate.rows] - guess[plate.columns]).square().sum()
        loss = (found - measured).square().sum() + 1e-3 * roughness
        loss.backward()
        return loss

    optimiser.step(misfit)
    return hidden.norm().item(), (guess - hidden).norm().item()


if __name__ == "__main__":
    before, after = recover(device="cuda" if torch.cuda.is_available() else "cpu")
    print(f"error in the conductivity: {before:.2f} at first, {after:.2f} at the end")

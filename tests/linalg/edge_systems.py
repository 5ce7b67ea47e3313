"""Maxwell's equations on Yee's grid, for the tests of `auxiliary_space`."""

from functools import reduce
from itertools import combinations
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp


class Grid(NamedTuple):
    """A grid on the unit box, whose unknowns are the integrals along all its edges."""

    curl: sp.csr_array
    gradient: sp.csr_array
    points: np.ndarray

    @classmethod
    def of(cls, cells, axes):
        step = sp.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(cells, cells + 1))

        def derivative(along, edge=None):
            parts = (step if i == along else sp.eye_array(cells + (i != edge)) for i in range(axes))
            return reduce(lambda a, b: sp.kron(a, b, "csr"), parts)

        faces = [
            [{i: derivative(j, i), j: -derivative(i, j)}.get(edge) for edge in range(axes)]
            for i, j in combinations(range(axes), 2)
        ]
        gradient = sp.vstack([derivative(axis) for axis in range(axes)], "csr")
        points = np.indices((cells + 1,) * axes).reshape(axes, -1).T / cells
        return cls(cells * sp.block_array(faces, format="csr"), gradient, points)

    @property
    def depths(self):
        """Returns each edge's distance from the boundary."""
        return 0.5 - abs(abs(self.gradient) @ self.points / 2 - 0.5).max(axis=1)

    def matrix(self, beta=1.0, core_beta=None, core_alpha=1.0):
        """The core is the middle half of each axis."""
        in_core = self.depths > 0.25 - 1e-9
        alpha = np.where(abs(self.curl) @ ~in_core, 1, core_alpha)
        beta = 1.0 * np.where(in_core, beta if core_beta is None else core_beta, beta)
        return sp.csr_array(self.curl.T @ sp.diags_array(alpha) @ self.curl + sp.diags_array(beta))

    def in_conductor(self, *coefficients, **named):
        """Returns the arguments of `auxiliary_space`, without the boundary's edges."""
        free = np.flatnonzero(self.depths > 1e-9)
        return self.matrix(*coefficients, **named)[free][:, free], self.gradient[free], self.points

"""The diagonal scaling under which a method runs on an equilibrated system."""

from __future__ import annotations

from typing import NamedTuple

from .._base.types import Array
from ._equations import Equations
from ._equilibration import BY_ROWS, SYMMETRIC, Equilibration
from ._products import Apply

BALANCED = 64  # A scaled matrix is balanced if it changes the norm of noise by less than this.


class Scaling(NamedTuple):
    """The diagonals of R and C, for the system `R A C y = R b` with `x = C y`."""

    rows: Array
    columns: Array | None  # None is the identity
    weighting: int  # the place of the one that has R as its weights

    @classmethod
    def choose(cls, equations: Equations, weights: Equilibration, keeps_symmetry: bool) -> Scaling:
        """Returns the symmetric scaling if it is needed or balances A, and else that by rows."""
        by_rows, scales = (weights.weightings[kind].weights for kind in (BY_ROWS, SYMMETRIC))
        symmetric, sweeps = cls(scales, scales, SYMMETRIC), equations.sweeps
        if keeps_symmetry:
            return symmetric
        product, probes = symmetric.of_matrix(equations), [sweeps.noise(len(equations.x), seed=0)]
        # If only the constraints' rows were large, this scaling leaves their columns tiny.
        if weights.constraints is not None:
            probes.append(sweeps.scaled_rows(weights.constraints, probes[0]))
        for probe in probes:
            product(probe, image := equations.empty())
            before, after = sweeps.norm_table([probe, image]).max(axis=1)
            if not before / BALANCED <= after <= before * BALANCED:
                return cls(by_rows, None, BY_ROWS)
        return symmetric

    def of_matrix(self, equations: Equations) -> Apply:
        """Returns the product with `R A C`."""
        return _between(equations, self.rows, equations.A, self.columns, divides=False)

    def of_preconditioner(self, equations: Equations) -> Apply | None:
        """Returns the product with `inv(C) M inv(R)`, which approximates the inverse of that."""
        return equations.M and _between(
            equations, self.columns, equations.M, self.rows, divides=True
        )


def _between(
    equations: Equations, left: Array | None, product: Apply, right: Array | None, divides: bool
) -> Apply:
    first, last = (
        None if weights is None else equations.sweeps.bind_weights(weights, divides)
        for weights in (right, left)
    )
    source, image = equations.empty(), equations.empty()

    def scaled_product(x: Array, out: Array, alpha: float = 1, y: Array | None = None) -> None:
        if first:
            first(x, x := source)
        if not last:
            return product(x, out, alpha, y)
        product(x, image)
        last(image, out, alpha, y)

    return scaled_product

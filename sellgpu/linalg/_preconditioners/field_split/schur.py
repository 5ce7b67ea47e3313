"""The Schur complement of one field: sparse matrices that resemble it, and products with it.

It has one approximation for the modes that oscillate from cell to cell, and one for smooth modes.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from .... import _primitives as primitives
from ...._backends.protocol import ROW_WALKS
from ...._base.types import Array
from ...._csr import pattern
from ...._csr.arrays import Csr
from ...._csr.entrywise import scaled
from ...._csr.products import multiply
from ...._csr.sums import add
from ...._matrix import SELLMatrix, stored_like, stored_of
from ...._operators.algebra import Algebra
from ...._operators.interface import ONE, ZERO
from ...._operators.products import linear_map_of
from ...._operators.ranks import Ranks
from ...._operators.workspace import Workspace
from ..._sweeps import Sweeps
from ..diagonal import diagonal_matrix
from .block import Block

# The pressure's mass matrix is about this many times the diagonal of B D^-1 G, where D is the l1
# diagonal. That holds within a factor of 3 for the usual elements, and for a staggered grid.
MASS_FACTOR = 7
# For the constant c, pinning one unknown makes c^T S c about one diagonal entry of S. Under this
# share of one, or under so many rounding errors of the trace, c counts as a null vector.
LEAST_ENERGY, ROUNDINGS = 1e-4, 16


class Field(NamedTuple):
    """A field whose block has its approximate inverse."""

    block: Block
    inverse: Algebra
    description: str


class Coupling(NamedTuple):
    """The blocks between an earlier field, whose block is F, and a later one."""

    field: Field
    B: Csr  # in the later field's rows
    G: Csr  # in its columns
    stored_G: Algebra


class SchurComplement:
    """S = C - B F^-1 G, with a term for each earlier field. The back end must be active.

    Only the terms that enlarge C are kept, as in a saddle point. In a definite system they reduce
    it, and their estimates might leave an indefinite matrix.
    """

    def __init__(self, like: SELLMatrix, C: Csr, couplings: list[Coupling]) -> None:
        self._like, self._backend, self._C = like, stored_of(like).backend, C
        self._sweeps = Sweeps(self._backend, Ranks(), C.data.dtype)
        self._constant = self._backend.xp.zeros(C.shape[0], C.data.dtype)
        terms = [(c, self._diagonal_of_term(c)) for c in couplings]
        self._terms = [(c, term) for c, term in terms if self._enlarges(term, self._constant)]
        self.has_terms = bool(self._terms)
        self.has_elliptic_terms = any(c.field.block.is_elliptic for c, _ in self._terms)

    def for_oscillatory_modes(self) -> Csr:
        """Returns S with a mass matrix for each elliptic F's term, and the diagonal for other F.

        The first is Silvester and Wathen's (*SIAM J. Numer. Anal.* 31, 1994).
        """
        backend, S = self._backend, self._without_stiff_terms
        for coupling, diagonal in self._terms:
            if coupling.field.block.is_elliptic:
                S = add(backend, S, -MASS_FACTOR, diagonal_matrix(backend, diagonal))
        return S

    def for_smooth_modes(self) -> Csr:
        """Returns S with a diagonal W for each elliptic F^-1, where W f = F^-1 f for a uniform f.

        Where a time step or friction dominates F, W is the inverse of that mass term, as in Cahouet
        and Chabard's method (*Int. J. Numer. Methods Fluids* 8, 1988). In a channel it is the
        parabolic profile of the flow. So no coefficient has to be known.
        """
        backend, S = self._backend, self._without_stiff_terms
        for coupling, _ in self._terms:
            block, inverse, _ = coupling.field
            if block.is_elliptic:
                W = self._times(inverse, block.loads)
                backend.run("weigh_by_responses", (W.dtype,), len(W), block.inverse_diagonal, W)
                S = self._minus_term(S, coupling, W)
        return S

    def inverse_on_constant(self, diagonal: Array) -> Algebra:
        """Returns c c^T / (c^T S c) for the constant c, or c c^T / trace(S) if S c is 0.

        Pinning one pressure leaves c an eigenvalue that falls with the size of the mesh, which
        would cost GMRES many iterations after each restart. `diagonal` resembles that of S.
        """
        backend, rows, ones = self._backend, len(diagonal), self._constant
        energy, trace = self._energy(ones), self._sweeps.dot(ones, diagonal)
        least = max(LEAST_ENERGY / rows, ROUNDINGS * float(np.finfo(self._like.dtype).eps))
        column = primitives.arange(backend, rows + 1), backend.xp.zeros(rows, np.int32), ones
        c = stored_like(self._like, Csr((rows, 1), *column))
        return c @ c.T / self._number((energy if abs(energy) > least * abs(trace) else trace) or 1)

    def best_factor(self, inverse: Algebra) -> complex:
        """Returns the factor with which an operator inverts S best on a random vector."""
        y = self._times(inverse, z := self._sweeps.noise(self._C.shape[0], seed=1))
        with np.errstate(all="ignore"):
            factor = np.divide(self._sweeps.dot(y, z), self._energy(y))
        if not 0 < abs(factor) < np.inf:
            raise ValueError("the operator for a Schur complement gives zeros, or is not finite")
        return self._number(factor)

    def is_negative(self, inverse: Algebra) -> bool:
        z = self._sweeps.noise(self._C.shape[0], seed=1)
        return self._sweeps.dot(z, self._times(inverse, z)).real < 0

    @cached_property
    def _without_stiff_terms(self) -> Csr:
        S = self._C
        for coupling, _ in self._terms:
            if not (block := coupling.field.block).is_elliptic:
                S = self._minus_term(S, coupling, block.inverse_diagonal, block.inverse_factor)
        return S

    def _minus_term(self, S: Csr, coupling: Coupling, W: Array, factor: float = 1) -> Csr:
        """Returns S - factor B W G, for a diagonal W."""
        backend = self._backend
        BW = scaled(backend, coupling.B, W.reshape(1, -1))
        return add(backend, S, -factor, multiply(backend, BW, coupling.G))

    def _diagonal_of_term(self, coupling: Coupling) -> Array:
        """Returns the diagonal of B D^-1 G."""
        backend, (field, B, G, _) = self._backend, coupling
        BD = scaled(backend, B, field.block.inverse_diagonal.reshape(1, -1))
        out = backend.xp.zeros(B.shape[0], B.data.dtype)
        arguments = BD, G, 0, out
        backend.run("add_diagonal_of_product", (out.dtype,), len(out), *arguments, grain=ROW_WALKS)
        return out

    def _enlarges(self, term: Array, constant: Array) -> bool:
        """Returns whether subtracting this diagonal enlarges most of C's diagonal entries.

        It also sets `constant` to 1 at each unknown that has this term, and that no penalty fixes.
        """
        backend, votes = self._backend, self._backend.xp.zeros(1, np.int64)
        arrays = pattern.diagonal(backend, self._C), term, constant, votes
        backend.run("vote_on_saddle", (term.dtype,), len(term), *arrays, grain=primitives.FOLDING)
        return primitives.last(backend, votes) > 0

    def _energy(self, x: Array) -> complex:
        """Returns x^H S x."""
        return self._sweeps.dot(x, self._times(self._operator, x))

    @cached_property
    def _operator(self) -> Algebra:
        """S as a lazy operator, with each field's approximate inverse for F^-1."""
        terms = [
            -stored_like(self._like, c.B) @ c.field.inverse @ c.stored_G for c, _ in self._terms
        ]
        return sum(terms[1:], terms[0]) + (
            stored_like(self._like, self._C) if len(self._C.data) else 0
        )

    def _times(self, operator: Algebra, x: Array) -> Array:
        backend, workspace = self._backend, Workspace(self._backend, x.dtype)
        launch, out = linear_map_of(operator).prepare(workspace), backend.xp.empty(len(x), x.dtype)
        launch(backend.address(x), None, backend.address(out), ONE, ZERO)
        return out

    def _number(self, value: complex) -> complex:
        """Returns a Python number, which does not widen an operator's dtype."""
        return complex(value) if self._like.dtype.kind == "c" else float(value.real)

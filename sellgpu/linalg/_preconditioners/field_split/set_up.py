"""The set-up of `field_split`: the fields are eliminated in order, each approximately."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from .... import _primitives as primitives
from ...._backends import Backend
from ...._base.types import Array
from ...._csr.arrays import Csr
from ...._csr.submatrix import submatrix
from ...._csr.sums import multiply_magnitudes
from ...._csr.values import in_double
from ...._matrix import SELLMatrix, csr_of, stored_like, stored_of
from ...._operators.algebra import Algebra
from ...._operators.products import linear_map_of
from ..diagonal import diagonal_matrix
from ..properties import properties_of
from .block import Block
from .schur import Coupling, Field, SchurComplement
from .substitution import BlockRow, Substitution


class Settings(NamedTuple):
    """The arguments of `field_split`, which also hold for `refresh()`."""

    unknowns: list[Array]  # of each field
    form: str
    schur: Algebra | None
    inverses: list[Algebra | None]


def approximate(A: SELLMatrix, S: SchurComplement, schur: Algebra | None, is_last: bool) -> Field:
    """Returns the approximate inverse of a field's Schur complement S = C - B F^-1 G.

    For the first field, S is C. Darcy flow needs only the first of the three terms below.
    """
    # S^-1 = (C - mass)^-1 if F is elliptic, and otherwise (C - B D^-1 G)^-1 for the diagonal D of F
    block = estimate = Block(A, S.for_oscillatory_modes())
    if schur is None:
        inverse, description = block.inverse, block.description
    else:
        block = Block(A, linear_map_of(schur).entries())
        inverse = block.inverse * S.best_factor(block.inverse)
        description = f"{block.description} of the given matrix"

    # + (C - B W G)^-1, which matters only where the mass matrix overestimates S
    if S.has_elliptic_terms and schur is None:
        laplacian = Block(A, S.for_smooth_modes(), seeks_slivers=False)
        inverse = inverse + laplacian.inverse
        description += f" + {laplacian.description} for smooth modes"

    # + c c^T / c^T S c for the constant c. A later field needs it if c is a null vector of S.
    if S.has_elliptic_terms or (S.has_terms and not is_last):
        inverse = inverse + S.inverse_on_constant(estimate.diagonal)
        description += " + the constant mode"
    return Field(block, inverse, description)


def set_up(A: SELLMatrix, settings: Settings) -> Substitution:
    unknowns, form, schur, inverses = settings
    fields: list[Field] = []
    rows: list[BlockRow] = []
    with (backend := stored_of(A).backend).activate():
        blocks, row_sums = _take_blocks(A, unknowns)
        for k, given in enumerate(inverses):
            couplings, is_last = [], k == len(unknowns) - 1
            for j in range(k):
                B, G = blocks.pop((k, j)), blocks.pop((j, k))
                if len(G.data):
                    couplings.append(Coupling(fields[j], B, G, stored_like(A, G)))
                if len(G.data) and form == "triangular":
                    rows[j].couplings[k] = couplings[-1].stored_G
            S = SchurComplement(A, blocks.pop((k, k)), couplings)

            if given is None:
                field = approximate(A, S, schur if is_last else None, is_last)
                _check_diagonal(backend, field.block, k, unknowns[k], row_sums)
            else:
                inverse = -given if S.has_terms and S.best_factor(given).real < 0 else given
                field = Field(Block(A, S.for_oscillatory_modes()), inverse, "the given operator")
            fields.append(field)

            inverse = field.inverse
            if form == "diagonal" and given is None and not (is_last and schur is not None):
                # The row of a boundary condition may have another sign than the rest.
                inverse = inverse @ stored_like(A, diagonal_matrix(backend, field.block.signs))
            elif form == "diagonal" and S.is_negative(inverse):
                inverse = -inverse
            rows.append(BlockRow(unknowns[k], inverse, {}))
        backend.synchronize()  # from here on any stream may use it
    result = Substitution(dict(reversed(list(enumerate(rows)))))
    lines = [
        f"<{A.shape[0]}x{A.shape[1]} field_split of {result.dtype}, {backend.name}>",
        f"{'field':>5} {'unknowns':>13}  approximate inverse",
        *(f"{k:5} {len(unknowns[k]):13,}  {field.description}" for k, field in enumerate(fields)),
        f"block {form}",
    ]
    result.description = "\n".join(lines)
    return result


def _take_blocks(A: SELLMatrix, unknowns: list[Array]) -> tuple[dict[tuple[int, int], Csr], Array]:
    """Returns the blocks in double precision by their two fields, and the row sums of `abs(A)`."""
    backend = stored_of(A).backend
    a = in_double(backend, csr_of(A))
    properties_of(A, lambda: a).check_finite()
    pairs = itertools.product(enumerate(unknowns), repeat=2)
    blocks = {(k, j): submatrix(backend, a, rows, columns) for (k, rows), (j, columns) in pairs}
    return blocks, multiply_magnitudes(backend, a)


def _check_diagonal(
    backend: Backend, block: Block, k: int, unknowns: Array, row_sums: Array
) -> None:
    """Refuses a zero, except in a row of A that is all zeros, which multigrid allows too."""
    diagonal = block.diagonal
    arrays = diagonal, primitives.gather(backend, row_sums, unknowns), backend.copy(diagonal)
    row = primitives.find(backend, "invert_diagonal", (diagonal.dtype,), len(diagonal), *arrays)
    if row is not None:
        raise ValueError(
            f"the block of field {k} is singular, or has no diagonal to precondition it with: "
            f"unknown {primitives.element(backend, unknowns, row)} has a zero there, and no "
            "earlier field fills it. Number the constraints after the fields that they constrain"
        )

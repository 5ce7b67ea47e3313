"""Block preconditioners for systems of several fields. `set_up.approximate` shows the method."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...._base.checks import bad_value
from ...._interop import takes_tensors
from ...._matrix import stored_of
from ..._share import Distributed
from ..diagonal import square_share
from ..preconditioner import Preconditioner, SetUp
from .fields import unknowns_by_field
from .given import read_inverses, read_schur
from .set_up import Settings, set_up


@takes_tensors
def field_split(
    A: Any,
    fields: Any = None,
    *,
    form: str = "triangular",
    schur: Any = None,
    inverses: Sequence[Any] | None = None,
) -> Preconditioner:
    """Make a block preconditioner for a saddle point, or for another system of several fields.

    For ``A = [[F, G], [B, C]]`` it is the inverse of ``[[F, G], [0, S]]``, where ``S`` is the Schur
    complement ``C - B inv(F) G``. Both ``F`` and ``S`` are inverted approximately, by a diagonal, a
    polynomial or multigrid, as their entries suggest (Benzi, Golub and Liesen, *Acta Numerica* 14,
    2005, section 10.1).

    Parameters
    ----------
    A : SELLMatrix, lazy operator or sparse matrix
        Square, with its unknowns in any order.
    fields : array_like of int, optional
        The field of each unknown, from 0 on. Number the constraints, such as a pressure, last. By
        default field 0 has the unknowns with a diagonal entry, and field 1 has those with a zero.
    form : {"triangular", "diagonal"}
        The second is the inverse of ``[[F, 0], [0, S]]`` with both blocks made positive, for
        `minres`.
    schur : SELLMatrix, lazy operator or sparse matrix, optional
        A matrix that resembles the last field's Schur complement, such as the pressure's mass
        matrix. Its sign and scale do not matter.
    inverses : sequence, optional
        For each field, None, or an operator or function that approximates the inverse of its block,
        as `M` does in a solver. That of a Schur complement may have either sign.

    Returns
    -------
    LinearOperator
        On the back end of `A`. Printing it shows how each field is treated. Its ``refresh()``
        follows new values of `A` and `schur`, and keeps the fields.

    Raises
    ------
    ValueError
        If an argument has the wrong shape, `A` is not finite, there is only one field, or the
        fields leave a block with a zero on its diagonal.
    TypeError
        If `A` is a `DistributedMatrix`.

    Examples
    --------
    >>> import numpy as np, scipy.sparse, sellgpu
    >>> B = scipy.sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(999, 1000))
    >>> a = scipy.sparse.block_array([[scipy.sparse.eye_array(1000), B.T], [B, None]])
    >>> M = sellgpu.linalg.field_split(A := sellgpu.SELLMatrix(a))
    >>> sellgpu.linalg.krylov(A, np.ones(1999), M=M, maxiter=20).outcome
    'converged'
    """
    if not isinstance(form, str) or form not in ("triangular", "diagonal"):
        raise bad_value("form", form, "'triangular' or 'diagonal'")
    if isinstance(A, Distributed):
        raise TypeError("field_split cannot take a DistributedMatrix")
    own = square_share(A).own
    with stored_of(own).backend.activate():
        unknowns = unknowns_by_field(own, fields)
    operators = read_inverses(own, inverses, [len(field) for field in unknowns])
    if schur is not None and operators[-1] is not None:
        raise ValueError("schur and the last of inverses are both for the last field; give one")
    settings = Settings(unknowns, form, read_schur(own, schur, len(unknowns[-1])), operators)

    def rebuild(source: Any, old: SetUp) -> SetUp:
        return set_up(square_share(source).own, settings)

    return Preconditioner.of(set_up(own, settings), A, rebuild, own)

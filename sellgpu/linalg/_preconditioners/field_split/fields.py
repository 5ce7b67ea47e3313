"""Which unknowns belong to which field: as the user says, or as the zero diagonal shows."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from .... import _primitives as primitives
from ...._backends import Backend
from ...._backends.protocol import ROW_WALKS
from ...._base.types import Array
from ...._csr import pattern
from ...._csr.values import in_double
from ...._matrix import SELLMatrix, csr_of, stored_of
from ...._operators import changes
from ..._placement import as_array
from ..properties import properties_of

MOST_FIELDS = 16  # The set-up takes a block for each pair.
MOST_MULTIPLIERS = 8  # constraints on the constraints, such as a pressure's mean


def is_saddle_point(A: SELLMatrix) -> bool:
    """Returns whether the zeros on the diagonal are those of constraints on the other unknowns.

    With no such zero, it reads only the properties of A.
    """
    if properties_of(A).first_zero_diagonal is None:
        return False
    with (backend := stored_of(A).backend).activate():
        primal, constraints, others = map(len, _group(backend, _found_labels(A), 3))
    return 0 < constraints <= primal and others <= MOST_MULTIPLIERS


def unknowns_by_field(A: SELLMatrix, fields: Any) -> list[Array]:
    """Returns each field's unknowns in ascending order, as int32. The back end must be active."""
    backend = stored_of(A).backend
    labels = _found_labels(A) if fields is None else _given_labels(backend, fields, A.shape[0])
    groups = _group(backend, labels, MOST_FIELDS)
    while groups and not len(groups[-1]):
        groups.pop()
    empty = next((k for k, group in enumerate(groups) if not len(group)), None)
    if fields is None and len(groups) < 2:
        raise ValueError(
            "the diagonal of A has no zero that would show a second field; for a stabilised or "
            "coupled system, give the field of each unknown as `fields`"
        )
    if fields is None and empty is not None:
        raise ValueError(
            "A is no saddle point: no row with a zero on the diagonal is coupled both ways to one "
            "with a diagonal entry"
        )
    if empty is not None:
        raise ValueError(f"fields must be numbered from 0 with no gap, but field {empty} is empty")
    if len(groups) < 2:
        raise ValueError("fields must name at least two fields")
    return groups


def _found_labels(A: SELLMatrix) -> Array:
    backend, rows = stored_of(A).backend, A.shape[0]

    def find() -> Array:
        a, labels = in_double(backend, csr_of(A)), backend.xp.empty(rows, np.int32)
        arrays = a, pattern.diagonal(backend, a), labels
        backend.run("label_fields", (a.data.dtype,), rows, *arrays, grain=ROW_WALKS)
        backend.synchronize()  # from here on any stream may read them
        return labels

    return changes.cached(stored_of(A), _found_labels, find)


def _given_labels(backend: Backend, fields: Any, rows: int) -> Array:
    labels = as_array("fields", fields)
    if labels.shape != (rows,):
        raise ValueError(
            f"fields must have shape ({rows},), with the field of each unknown, not {labels.shape}"
        )
    if labels.dtype.kind not in "biu":
        raise TypeError(f"fields must hold integers, not {labels.dtype}")
    backend.check_device("fields", labels)
    labels = backend.asarray(labels, np.int64)
    if (row := primitives.first_outside(backend, labels, 0, MOST_FIELDS)) is not None:
        label = primitives.element(backend, labels, row)
        raise ValueError(
            f"fields must be from 0 to {MOST_FIELDS - 1}, but that of unknown {row} is {label}"
        )
    return backend.asarray(labels, np.int32)


def _group(backend: Backend, labels: Array, count: int) -> list[Array]:
    order = primitives.sort_order(backend, labels, count)
    starts = primitives.count_below(backend, primitives.gather(backend, labels, order), count + 1)
    order = backend.asarray(order, np.int32)
    return [order[start:end] for start, end in itertools.pairwise(backend.to_host(starts).tolist())]

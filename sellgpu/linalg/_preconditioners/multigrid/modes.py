"""Near-null-space vectors (modes), which smoothed aggregation represents on every level."""

from __future__ import annotations

from typing import Any

import numpy as np

from .... import _primitives as primitives
from ...._backends import backend_for
from ...._base.arrays import as_operand, device_of, empty_beside
from ...._base.types import Array, DType
from ...._interop import takes_tensors
from ...._matrix import SELLMatrix, stored_of
from ...._operators.ranks import Ranks
from ..._sweeps import Sweeps


@takes_tensors
def rigid_body_modes(coordinates: Any, *, centre: Any = None) -> Array:
    """Make the rigid-body modes of a solid, as near-null-space vectors for `multigrid`.

    Parameters
    ----------
    coordinates : array_like
        Of shape ``(nodes, 2)`` or ``(nodes, 3)``, for the nodes that have unknowns.
    centre : array_like, optional
        The point that the rotations are about; by default the first node. For a
        `DistributedMatrix`, all ranks must give the same point, which should be near the solid.

    Returns
    -------
    ndarray
        Of shape ``(2 * nodes, 3)`` or ``(3 * nodes, 6)``, in float64, and the same kind of array.
        The rows go node by node. The translations come first, and then the rotations.

    Examples
    --------
    >>> import sellgpu
    >>> sellgpu.linalg.rigid_body_modes([[0, 0], [2, 1]]) + 0
    array([[ 1.,  0.,  0.],
           [ 0.,  1.,  0.],
           [ 1.,  0., -1.],
           [ 0.,  1.,  2.]])
    """
    axes = (points := check_coordinates(coordinates)).shape[1]
    if centre is not None and (centre := as_operand("centre", centre)).shape != (axes,):
        raise ValueError(f"centre must have shape ({axes},), not {centre.shape}")
    modes = empty_beside(points, (points.size, axes * (axes + 1) // 2), np.dtype(np.float64))
    backend = backend_for(device_of(points), None)
    with backend.activate():
        target = modes if backend.is_plain(modes) else backend.temporary(modes.shape, modes.dtype)
        nodes = backend.asarray(points, np.float64)
        arrays = (nodes, nodes if centre is None else backend.asarray(centre, np.float64), target)
        backend.run("list_rigid_motions", (), len(modes), axes, *arrays, grain=primitives.LIGHT)
        if target is not modes:
            backend.copy_out(target, modes)
    return modes


def check_coordinates(coordinates: Any) -> Array:
    points = as_operand("coordinates", coordinates)
    if points.ndim != 2 or points.shape[1] not in (2, 3):
        raise ValueError(
            f"coordinates must have shape (nodes, 2) or (nodes, 3), not {points.shape}"
        )
    if points.dtype.kind == "c":
        raise TypeError(f"coordinates must be real, not {points.dtype}")
    return points


def read_modes(A: SELLMatrix, ranks: Ranks, block_size: int, modes: Any) -> Array:
    """Returns a checked copy of `modes` in double precision, scaled by a power of two.

    None gives one constant vector for each of a node's `block_size` unknowns. The result is on the
    back end of `A`, the rank's own block, which must be active.
    """
    backend, rows, dtype = stored_of(A).backend, A.shape[0], np.result_type(A.dtype, np.float64)
    with ranks.all_or_none() as must_match:
        if rows % block_size:
            raise ValueError(
                f"block_size is {block_size}, which does not divide the {rows} rows of A"
            )
        copy = None if modes is None else _checked_copy(A, modes, dtype)
        must_match["the number of modes"] = None if copy is None else copy.shape[1]
    if copy is None:
        constants = backend.xp.empty((rows // block_size, block_size**2), dtype)
        backend.assign(constants, backend.asarray(np.eye(block_size, dtype=dtype).reshape(1, -1)))
        return constants.reshape(rows, block_size)
    if any(ranks.gather(rows)):
        sweeps, flat = Sweeps(backend, ranks, dtype), copy.reshape(-1)
        if not (norm := sweeps.norm(flat)).is_regular:
            raise ValueError("modes must be finite, and not all zeros; check any coordinates too")
        sweeps.shift(flat, -norm.exponent, flat)  # so that no square overflows
    return copy


def _checked_copy(A: SELLMatrix, modes: Any, dtype: DType) -> Array:
    backend, rows, given = stored_of(A).backend, A.shape[0], as_operand("modes", modes)
    backend.check_device("modes", given)
    if given.ndim not in (1, 2) or len(given) != rows or 0 in given.shape[1:]:
        raise ValueError(f"modes must have shape ({rows}, k), with k >= 1, not {given.shape}")
    if given.dtype.kind == "c" != dtype.kind:
        raise TypeError(f"modes is complex, but A is {A.dtype}")
    return backend.copy(backend.asarray(given[:, None] if given.ndim == 1 else given), dtype)

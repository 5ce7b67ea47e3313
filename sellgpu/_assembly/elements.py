"""Element matrices from a basis table and quadrature data (`_kernels/assembly/elements.cuh`)."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._backends import backend_for
from .._backends.limits import LANES, WARPS_PER_BLOCK, DeviceLimits
from .._backends.protocol import Grain
from .._backends.views import kernel_readable
from .._base.arrays import as_operand, device_of, empty_beside, overlap
from .._base.checks import check_out
from .._base.indexing import ceil_div
from .._base.types import Array, natural_type
from .._interop import takes_tensors

PATCH_ROWS = 8


@takes_tensors
def element_matrices(
    basis: Any, qdata: Any, *, out: Array | None = None, backend: str | None = None
) -> Array:
    """Compute ``B.T @ D @ B`` for every element, summed over its quadrature points.

    Parameters
    ----------
    basis : array_like
        ``(Q, P)``, the values of `P` basis functions at `Q` points; or ``(d, Q, P)``, their `d`
        derivatives or vector components there.
    qdata : array_like
        `D` at each point of each of `E` elements, with the weights and the geometry in it:

        - ``(E, Q)``: a number, for either kind of basis;
        - ``(E, Q, d, d)``: a matrix between the derivatives;
        - ``(E, Q, c, c)``, for a ``(Q, P)`` basis: a matrix between `c` components of the unknown;
        - ``(E, Q, c, d, c, d)``: both.

        In each pair of axes the test function's comes first. Any strides will do.
    out : ndarray, optional
        Takes the result. It must match that in shape, dtype and device, and overlap no input.
    backend : {"auto", "cuda", "cupy", "cpu"}, optional
        By default the CPU or the GPU that `qdata` is on.

    Returns
    -------
    ndarray
        ``(E, c * P, c * P)``, the same kind of array as `qdata`. Function `i` of component `k` is
        unknown ``k * P + i``. Nothing is conjugated.

    Examples
    --------
    Linear elements of lengths 1 and 2, with one point each:

    >>> import sellgpu
    >>> sellgpu.element_matrices([[[-1.0, 1.0]]], [[1.0], [0.5]])[1]
    array([[ 0.5, -0.5],
           [-0.5,  0.5]])
    """
    basis, qdata = as_operand("basis", basis), as_operand("qdata", qdata)
    axes = _axes(basis, qdata)
    elements, points, components = (1 if axis is None else qdata.shape[axis] for axis in axes[:3])
    derivatives, nodes = len(basis) if basis.ndim == 3 else 1, basis.shape[-1]
    shape = (elements, components * nodes, components * nodes)
    dtype = natural_type(np.result_type(basis.dtype, qdata.dtype))
    if out is None:
        out = empty_beside(qdata, shape, dtype)
    else:
        check_out(out, "qdata", qdata, shape, dtype)
        if overlap(out, basis):
            raise ValueError("out must not overlap basis")
    opened = backend_for(device_of(qdata), backend)
    if out.size == 0:
        return out

    down, across = ceil_div(nodes, PATCH_ROWS), ceil_div(nodes, 2 if dtype.itemsize > 8 else 4)
    threads, per_block = _choose_block(components**2 * down * across, opened.limits)
    with opened.activate():
        table = opened.xp.zeros((*basis.shape[:-1], down * PATCH_ROWS), dtype)
        opened.assign(table[..., :nodes], opened.asarray(basis, dtype))
        opened.hold(table)
        data = kernel_readable(opened, qdata, dtype)
        target = out if opened.is_plain(out) else opened.temporary(shape, dtype)
        opened.run(
            "element_matrices", (dtype,),
            ceil_div(elements, per_block) * threads, threads, per_block,
            elements, points, components, derivatives, nodes, int(axes[3] is None),
            table, data,
            *(0 if axis is None else data.strides[axis] // dtype.itemsize for axis in axes),
            target, grain=Grain(per_cpu_thread=256, per_block=threads),
        )  # fmt: skip
        if target is not out:
            opened.copy_out(target, out)
    return out


def _axes(basis: Array, qdata: Array) -> tuple[int | None, ...]:
    """Return which axis of `qdata` is each of (E, Q, c, d, c, d)."""
    if basis.ndim not in (2, 3):
        raise ValueError(f"basis must have shape (Q, P) or (d, Q, P), not {basis.shape}")
    q, c = basis.shape[-2], qdata.shape[2] if qdata.ndim > 2 else 1
    forms: dict[tuple[int, ...], tuple[int | None, ...]] = {(q,): (0, 1, None, None, None, None)}
    if basis.ndim == 2:
        forms[q, c, c] = (0, 1, 2, None, 3, None)
        wanted = f"(E, {q}) or (E, {q}, c, c)"
    else:
        d = len(basis)
        forms[q, d, d] = (0, 1, None, 2, None, 3)
        forms[q, c, d, c, d] = (0, 1, 2, 3, 4, 5)
        wanted = f"(E, {q}), (E, {q}, {d}, {d}) or (E, {q}, c, {d}, c, {d})"
    if qdata.shape[1:] not in forms:
        raise ValueError(
            f"for a basis of shape {basis.shape}, qdata must have shape {wanted}, not {qdata.shape}"
        )
    return forms[qdata.shape[1:]]


def _choose_block(tasks: int, limits: DeviceLimits) -> tuple[int, int]:
    """Return the threads and elements per block that idle least, at `tasks` for each element."""

    def busy_warps(choice: tuple[int, int]) -> float:
        threads, elements = choice
        rounds = ceil_div(elements * tasks, threads)
        return limits.resident_warps(threads // LANES) * elements * tasks / (rounds * threads)

    return max(
        ((LANES * warps, max(1, LANES * warps // tasks)) for warps in WARPS_PER_BLOCK),
        key=busy_warps,
    )

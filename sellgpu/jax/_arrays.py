"""JAX's concrete arrays, dense and sparse, as NumPy and CuPy arrays."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as jnp

from .._base.arrays import SparseArrays
from .._base.types import Array
from .._interop import dlpack
from ._releases import OLDEST

if jax.__version_info__ < OLDEST:
    raise ImportError(
        f"sellgpu.jax needs JAX {'.'.join(map(str, OLDEST))} or later, not {jax.__version__}"
    )


def is_traced(x: object) -> bool:
    return isinstance(x, jax.core.Tracer)


def view(name: str, x: Any, is_written: bool = False) -> Any:
    """Returns its memory for a call that JAX cannot see."""
    if any(map(is_traced, jax.tree.leaves(x))):
        raise TypeError(
            f"{name} is traced, as under jax.jit, jax.vmap or jax.grad. Of sellgpu's calls, only "
            "A @ x, solver @ b, sellgpu.jax.matmul and sellgpu.jax.solve work there, and of their "
            "arguments only the vectors and the values may be traced"
        )
    if isinstance(x, jax.Array) or is_written:
        return dlpack.view(name, x, is_written)
    return _sparse_view(name, x)


def _sparse_view(name: str, a: Any) -> SparseArrays:
    if (kind := type(a).__name__) not in ("BCOO", "BCSR"):
        raise TypeError(f"{name} must be one of JAX's BCOO and BCSR, not a {kind}")
    if (a.ndim, a.n_sparse) != (2, 2):
        raise ValueError(
            f"{name} must have 2 dimensions, both sparse, not {a.ndim} of which "
            f"{a.n_sparse} are sparse"
        )
    with jax.ensure_compile_time_eval():  # The caller may be in a function that is being traced.
        data = a.data.astype("float32") if a.dtype in (jnp.float16, jnp.bfloat16) else a.data
        if kind == "BCSR":
            return SparseArrays(
                "csr", a.shape, *(view(name, x) for x in (data, a.indptr, a.indices))
            )
        row, col = a.indices.T
        if not (is_entry := (row < a.shape[0]) & (col < a.shape[1])).all():  # JAX's padding
            data, row, col = data[is_entry], row[is_entry], col[is_entry]
    return SparseArrays("coo", a.shape, view(name, data), row=view(name, row), col=view(name, col))


def wrap(array: Array, like: Any = None) -> jax.Array:
    return jnp.from_dlpack(array)


def calling_with(x: Any) -> AbstractContextManager[None]:
    return dlpack.calling_with(jax.tree.leaves(x)[0])

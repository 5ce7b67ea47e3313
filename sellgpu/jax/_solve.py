"""A linear solve as a JAX primitive, whose derivatives are solves too.

From A x = b follows dx = inv(A) (db - dA x). That is linear in db and dA, so JAX gets the backward
pass by transposing it. `lax.custom_linear_solve` has the same rule, but would solve for dx with the
`x0` and `atol` that were meant for x.

The primitive takes a block b, a start, and the values if there are any. A start with one row of
zeros stands for none.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad

from .._base.types import Array
from .._gradients import Solves
from .._interop.frameworks import framework_of
from .._operators.orientations import Orientation
from .._operators.products import linear_map_of
from ._arrays import view
from ._calls import Constant, copy_into, run
from ._products import (
    checked_values,
    dtype_of,
    matmul_p,
    new_primitive,
    one_by_one,
    promoted,
    varying_alike,
)


def solve(A: Any, b: Any, values: Any, order: str | None, options: dict[str, Any]) -> jax.Array:
    values = checked_values(A, values, order)
    if dtype_of(A) != A.dtype:
        raise ValueError(
            f"A is {A.dtype}, but JAX's 64-bit types are off, so it would round b and x. Turn them "
            "on with jax.config.update('jax_enable_x64', True), or make A with "
            f"dtype='{dtype_of(A)}'"
        )
    b, x0 = promoted(A, jnp.asarray(b)), options.pop("x0", None)
    for name in ("M", "coordinates", "gradient"):  # XLA's callback must not call JAX.
        if framework_of(options.get(name)):
            options[name] = view(name, options[name])
    solves, block = Solves(A, b.shape, options), jax.lax.collapse(b[..., None], 1)
    start = jnp.zeros_like(block[:1]) if x0 is None else _checked_start(x0, b).reshape(block.shape)
    return solve_p.bind(
        *varying_alike(block, start, *(() if values is None else (values,))),
        solves=solves, reads=Constant(A) if values is None else None,
        transposed=False, is_derivative=False,
    ).reshape(b.shape)  # fmt: skip


def _checked_start(x0: Any, b: jax.Array) -> jax.Array:
    if (x0 := jnp.asarray(x0)).shape != b.shape:
        raise ValueError(f"x0 must have the shape of b, {b.shape}, not {x0.shape}")
    if jnp.iscomplexobj(x0) and not jnp.iscomplexobj(b):
        raise ValueError("x0 is complex, and the system is real")
    return x0.astype(b.dtype)


def _solve(
    b: jax.Array,
    *more: jax.Array,
    solves: Solves,
    reads: Constant | None,
    transposed: bool,
    is_derivative: bool,
) -> jax.Array:
    def kernel(out: Array, b: Array, start: Array, values: Array = None) -> None:
        x0 = start if start.shape == b.shape else None
        x = solves.solve(b, values, x0, Orientation(transposed), is_derivative)
        copy_into(out, x, linear_map_of(solves.A).backend)

    return run(kernel, b.shape, b, *more, reads=reads)


def _for_derivative(b: jax.Array, x: jax.Array, *values: jax.Array, **params: Any) -> jax.Array:
    """Solves for a derivative, from a zero that is computed from the solution `x`.

    Otherwise JAX would drop the solve for `x` where only a gradient is used, and miss its failure.
    """
    return solve_p.bind(b, 0 * x[:1], *values, **params | {"is_derivative": True})


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
    (_, _, *values), (db, _, *dvalues) = primals, tangents
    x = solve_p.bind(*primals, **params)
    # dx = inv(A) (db - dA x)
    if values and not isinstance(dvalues[0], ad.Zero):
        A, transposed = params["solves"].A, params["transposed"]
        change = matmul_p.bind(x, *dvalues, A=A, transposed=transposed, axis=0)
        db = -change if isinstance(db, ad.Zero) else db - change
    return x, db if isinstance(db, ad.Zero) else _for_derivative(db, x, *values, **params)


def _transpose(g: Any, b: Any, *more: jax.Array, transposed: bool, **params: Any) -> list[Any]:
    y = _for_derivative(ad.instantiate_zeros(g), *more, transposed=not transposed, **params)
    return [y, *(None for _ in more)]


def _as_columns(
    primitive: Primitive, operands: Sequence[Any], dimensions: Sequence[Any], **params: Any
) -> tuple[jax.Array, int]:
    """The rule for a batch of right-hand sides, which is one solve with a wider block."""
    if any(dimension is not None for dimension in dimensions[2:]):
        return one_by_one(primitive, operands, dimensions, **params)
    stacks = [
        a[..., None] if dimension is None else jnp.moveaxis(a, dimension, 2)
        for a, dimension in zip(operands[:2], dimensions, strict=False)
    ]
    columns = jnp.broadcast_shapes(*(stack.shape[1:] for stack in stacks))
    b, start = (jnp.broadcast_to(stack, (len(stack), *columns)) for stack in stacks)
    x = primitive.bind(*(jax.lax.collapse(a, 1) for a in (b, start)), *operands[2:], **params)
    return x.reshape(b.shape), 2


solve_p = new_primitive(_solve, lambda b, *_, **__: b.update(weak_type=False), _as_columns)
ad.primitive_jvps[solve_p] = _jvp
ad.primitive_transposes[solve_p] = _transpose

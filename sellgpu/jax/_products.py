"""Three JAX primitives: the product, the product with given values, and the sampled product.

The first is linear and the others are bilinear. Their transposes are made of each other, so JAX has
derivatives of any order. Its transposes do not conjugate. The vectors of x lie along any `axis`, so
that `vmap` need not move them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from .._base.types import Array
from .._gradients import check_operator
from .._interop import takes_tensors
from .._matrix import SELLMatrix, coordinates_of, slots_of, to_csr_order
from .._operators.multiplier import Multiplier
from .._operators.products import linear_map_of, multiplier_of
from ._calls import Constant, multiply_into, run


def multiply(
    A: Any,
    x: jax.Array,
    axis: int,
    out: Any = None,
    y: Any = None,
    alpha: complex = 1,
    beta: complex = 0,
) -> jax.Array:
    """`Multiplier.multiply` for JAX's arrays, with JAX's promotion of types."""
    multiplier = multiplier_of(A)
    if out is not None or multiplier.linear_map.collective:  # JAX cannot trace these.
        return takes_tensors(Multiplier.multiply)(multiplier, x, axis, out, y, alpha, beta)
    shape = multiplier.result_shape(x.shape, axis)
    if y is not None and y.shape != shape:
        raise ValueError(f"y must have the result's shape {shape}, not {y.shape}")
    x = promoted(A, x, *(() if y is None else (y, alpha, beta)))
    result = product_p.bind(x, A=Constant(A), transposed=False, axis=x.ndim + axis)
    result = result if alpha == 1 else alpha * result
    return result if beta == 0 else result + beta * y


def matmul(A: Any, x: Any, values: Any, order: str | None) -> jax.Array:
    x, values = jnp.asarray(x), checked_values(A, values, order)
    axis = -1 if x.ndim < 2 else -2
    if values is None:
        return multiply(A, x, axis)
    multiplier_of(A).result_shape(x.shape, axis)
    x, values = varying_alike(promoted(A, x), values)
    return matmul_p.bind(x, values, A=A, transposed=False, axis=x.ndim + axis)


def promoted(A: Any, x: jax.Array, *others: Any) -> jax.Array:
    return jnp.asarray(x, jnp.result_type(dtype_of(A), x, *others))


def varying_alike(*operands: jax.Array) -> list[jax.Array]:
    """Within `shard_map`, this makes JAX add up the devices' gradients to an operand they share."""
    axes = [jax.typeof(operand).manual_axis_type.varying for operand in operands]
    missing = [tuple(sorted(frozenset().union(*axes) - own)) for own in axes]
    return [
        jax.lax.pcast(a, m, to="varying") if m else a
        for a, m in zip(operands, missing, strict=True)
    ]


def dtype_of(A: Any) -> Any:
    """Returns its dtype as JAX sees it: in single precision, unless 64-bit types are on."""
    return jax.dtypes.canonicalize_dtype(A.dtype)


def checked_values(A: Any, values: Any, order: str | None) -> jax.Array | None:
    """Checks the arguments, and returns `values` in the order of CSR and the dtype of `A`."""
    values = None if values is None else jnp.asarray(values)
    check_operator(A, order, values is not None, jnp.iscomplexobj(values))
    if values is None:
        return None
    P = to_csr_order(A, order, values.shape)
    values = promoted(A, values.reshape(-1))
    return (values if P is None else P @ values).astype(dtype_of(A))


def new_primitive(
    compute: Callable[..., jax.Array], result: Callable[..., Any], batch: Callable[..., Any]
) -> Primitive:
    """`compute` takes concrete or traced arrays, and `result` their types; `batch` is for vmap."""
    primitive = Primitive("sellgpu" + compute.__name__)
    primitive.def_impl(lambda *arrays, **params: compute(*map(jnp.asarray, arrays), **params))
    primitive.def_abstract_eval(result)
    mlir.register_lowering(primitive, mlir.lower_fun(compute, multiple_results=False))
    batching.primitive_batchers[primitive] = partial(batch, primitive)
    return primitive


def one_by_one(
    primitive: Primitive, operands: Sequence[Any], dimensions: Sequence[int | None], **params: Any
) -> tuple[jax.Array, int]:
    """The rule for a batch in which each member has a matrix of its own: a loop."""
    pairs = list(zip(operands, dimensions, strict=True))

    def member(parts: list[Any]) -> jax.Array:
        pairs = zip(operands, parts, strict=True)
        return primitive.bind(*(whole if part is None else part for whole, part in pairs), **params)

    return jax.lax.map(member, [d if d is None else jnp.moveaxis(a, d, 0) for a, d in pairs]), 0


def _as_block(
    primitive: Primitive,
    operands: Sequence[Any],
    dimensions: Sequence[Any],
    axis: int,
    **params: Any,
) -> tuple[jax.Array, int]:
    """The rule for a batch of vectors, which is one product."""
    batch, *of_values = dimensions
    if any(dimension is not None for dimension in of_values):
        return one_by_one(primitive, operands, dimensions, axis=axis, **params)
    return primitive.bind(*operands, axis=axis + (batch <= axis), **params), batch


def _shape(x: Any, A: Any, transposed: bool, axis: int) -> tuple[int, ...]:
    return (*x.shape[:axis], A.shape[transposed], *x.shape[axis + 1 :])


# y = A x, whose transpose takes g to A.T g.


def _product(x: jax.Array, *, A: Constant, transposed: bool, axis: int) -> jax.Array:
    multiplier = multiplier_of(A.operator.T if transposed else A.operator)
    is_plain = x.size == x.shape[axis] and x.dtype == A.operator.dtype

    def kernel(out: Array, x: Array) -> None:
        multiply_into(out, multiplier, x, axis)

    shape = _shape(x, A.operator, transposed, axis)
    return run(kernel, shape, x, reads=A, plain_product=multiplier if is_plain else None)


def _product_type(x: Any, *, A: Constant, transposed: bool, axis: int) -> Any:
    return x.update(shape=_shape(x, A.operator, transposed, axis), weak_type=False)


def _product_to_x(g: jax.Array, x: Any, *, transposed: bool, **params: Any) -> list[jax.Array]:
    return [product_p.bind(g, transposed=not transposed, **params)]


product_p = new_primitive(_product, _product_type, _as_block)
ad.deflinear2(product_p, _product_to_x)


# y = A(values) x, whose transposes take g to A(values).T g, and to sample(g, x).


def _matmul(
    x: jax.Array, values: jax.Array, *, A: SELLMatrix, transposed: bool, axis: int
) -> jax.Array:
    with (backend := linear_map_of(A).backend).activate():
        slots = slots_of(A, adjoint=transposed)

    def kernel(out: Array, x: Array, values: Array) -> None:
        with backend.activate(), slots.lend(values) as multiplier:
            multiply_into(out, multiplier, x, axis)

    shape = _shape(x, A, transposed, axis)
    if transposed and jnp.iscomplexobj(values):  # A.T x = conj(A.H conj(x))
        return run(kernel, shape, x.conj(), values).conj()
    return run(kernel, shape, x, values)


def _matmul_type(x: Any, values: Any, *, A: SELLMatrix, transposed: bool, axis: int) -> Any:
    return x.update(shape=_shape(x, A, transposed, axis), weak_type=False)


def _matmul_to_x(g: jax.Array, x: Any, values: Any, *, transposed: bool, **params: Any) -> Any:
    return matmul_p.bind(g, values, transposed=not transposed, **params)


def _matmul_to_values(
    g: jax.Array, x: jax.Array, values: Any, *, A: SELLMatrix, transposed: bool, axis: int
) -> jax.Array:
    g, x = (jax.lax.collapse(jnp.moveaxis(a, axis, 0)[..., None], 1) for a in (g, x))
    found = sample_p.bind(*((x, g) if transposed else (g, x)), A=A)
    return (found if A.dtype.kind == "c" else found.real).astype(values.aval.dtype)


matmul_p = new_primitive(_matmul, _matmul_type, _as_block)
ad.defbilinear(matmul_p, _matmul_to_x, _matmul_to_values)


# sample(left, right) is left @ right.T at the entries of A. Its transposes take g to A(g) right,
# and to A(g).T left.


def _sample(left: jax.Array, right: jax.Array, *, A: SELLMatrix) -> jax.Array:
    with (backend := linear_map_of(A).backend).activate():
        coordinates = coordinates_of(A)

    def kernel(out: Array, left: Array, right: Array) -> None:
        with backend.activate():
            coordinates.sample(backend, left, right, out)

    return run(kernel, (A.nnz,), left, right.conj())  # The kernel conjugates it again.


def _sample_type(left: Any, right: Any, *, A: SELLMatrix) -> Any:
    return left.update(shape=(A.nnz,), sharding=left.sharding.update(spec=jax.P(None)))


def _with_cotangent(g: jax.Array, x: jax.Array, A: SELLMatrix, transposed: bool) -> jax.Array:
    # For a real A, only the real part of a sampled product is used. So g has no other.
    values = (g if A.dtype.kind == "c" else g.real).astype(dtype_of(A))
    return matmul_p.bind(x, values, A=A, transposed=transposed, axis=0)


sample_p = new_primitive(_sample, _sample_type, one_by_one)
ad.defbilinear(
    sample_p,
    lambda g, left, right, A: _with_cotangent(g, right, A, transposed=False),
    lambda g, left, right, A: _with_cotangent(g, left, A, transposed=True),
)

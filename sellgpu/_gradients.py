"""What the differentiable products and solves of PyTorch and JAX have in common."""

from __future__ import annotations

from typing import Any

from ._matrix import SELLMatrix
from ._operators.products import Operator, multiplier_of
from ._sell.value_order import check_order


def check_operator(A: Any, order: object, has_values: bool, are_complex: bool) -> None:
    """Refuses an `A` or an `order` that does not suit a call with such values, or with none."""
    if not isinstance(A, Operator):
        raise TypeError(
            f"A must be a SELLMatrix or another of sellgpu's operators, not a {type(A).__name__}; "
            "convert it once, with sellgpu.SELLMatrix(A)"
        )
    check_order(order)
    if has_values and not isinstance(A, SELLMatrix):
        raise TypeError("with values, A must be a SELLMatrix, and not an operator such as 2 * A")
    if are_complex and multiplier_of(A).type_code not in "FD":
        raise ValueError(f"values is complex, and a {A.dtype} matrix has no imaginary parts")

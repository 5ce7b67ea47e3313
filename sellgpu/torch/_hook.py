"""Connects the lower layers to PyTorch. Importing this module does not import PyTorch."""

from __future__ import annotations

import importlib
import sys
from functools import cache
from typing import Any

from .._interop.frameworks import FRAMEWORKS
from .._operators.products import Operator
from . import _compiler


class PyTorch:
    """PyTorch as a `Framework`."""

    uncompiled = staticmethod(_compiler.uncompiled)
    compiled_operator = staticmethod(_compiler.compiled_operator)

    def owns(self, x: object) -> bool:
        return isinstance(x, getattr(sys.modules.get("torch"), "Tensor", ()))

    def arrays(self) -> Any:
        import sellgpu.torch._tensors as tensors

        return tensors

    def multiply(self, multiplier: Any, key: int, x: Any, *operands: Any) -> Any:
        import sellgpu.torch._product as product

        return product.multiply(multiplier, key, x, *operands)

    def shortcut(self, multiplier: Any, key: int, x: object) -> Any:
        if not self.owns(x) or _compiler.is_compiling():
            return None
        return _product_module().shortcut(multiplier, key, x)


@cache
def _product_module() -> Any:
    """An import statement would add a tenth to the time of a small product."""
    return importlib.import_module("sellgpu.torch._product")


def _torch_function(
    cls: type, function: Any, types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    from . import _product

    return NotImplemented if kwargs else _product.dispatch_matmul(function, args)


def install() -> None:
    FRAMEWORKS.insert(0, PyTorch())  # so that its shortcut and its compiler meet no other
    # `torch.matmul(A, x)` calls this method, and so does `A @ x` under `torch.compile`.
    Operator.__torch_function__ = classmethod(_torch_function)

"""Connects the lower layers to JAX. Importing this module does not import JAX."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

from .._interop.keys import owner_of
from ._releases import OLDEST


class Jax:
    """JAX as a `Framework`. An older release is left to `dlpack.py`, which reads concrete arrays.

    JAX traces by running Python code, so nothing need be hidden from its compiler.
    """

    def owns(self, x: object) -> bool:
        if getattr(jax := sys.modules.get("jax"), "__version_info__", ()) < OLDEST:
            return False
        sparse = getattr(sys.modules.get("jax.experimental.sparse"), "JAXSparse", ())
        return isinstance(x, (getattr(jax, "Array", ()), sparse))

    def arrays(self) -> Any:
        from . import _arrays

        return _arrays

    def multiply(self, multiplier: Any, key: int, x: Any, *operands: Any) -> Any:
        from . import _products

        return _products.multiply(owner_of(key), x, *operands)

    def shortcut(self, multiplier: Any, key: int, x: object) -> None:
        return None

    def uncompiled(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)

    def compiled_operator(self, method: str, arguments: Sequence[Any]) -> None:
        return None

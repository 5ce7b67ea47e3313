"""Checks users' arrays and applies a `LinearMap` to them, for every public product."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from .. import _cpu
from .._backends.views import column_blocks, kernel_readable, order_of, overlap_in_part
from .._base.arrays import as_operand, empty_beside
from .._base.checks import check_companion, check_out
from .._base.types import Array, DType
from .cache import LaunchCache
from .expression import Leaf, Scaled
from .interface import ONE, Launch, LinearMap
from .program import CompiledExpression
from .ranks import Collective
from .weights import Weight
from .workspace import Block, Workspace


class Multiplier:
    """The product of a `LinearMap` with NumPy or CuPy arrays: its checks, copies and launches."""

    def __init__(self, linear_map: LinearMap) -> None:
        self.linear_map = linear_map
        backend, dtype = linear_map.backend, linear_map.dtype
        self._caches = {dtype: LaunchCache(linear_map, dtype)}
        launches: object = self._caches[dtype]
        # For a framework's shortcut: the launches that are ready to run, by their stream's key.
        self.known_launches: Mapping[Hashable, Launch] = self._caches[dtype]
        self.type_code = dtype.char  # which a compiler can trace, unlike a dtype
        if linear_map.collective:
            self.known_launches = {}
            launches = _ConfirmingCache(linear_map.collective, dtype, self._caches[dtype])
        # Takes x and `out`, and returns the product, or None unless they are plain vectors.
        self.shortcut = _cpu.shortcut(
            backend.xp.ndarray, dtype, *linear_map.shape, launches, backend.gpu
        )

    def checking(self) -> AbstractContextManager[object]:
        """For code that checks a product's arguments: under MPI, an error there is one on all."""
        collective = self.linear_map.collective
        return collective.sharing_errors() if collective else nullcontext()

    def multiply(
        self,
        x: Array,
        axis: int,
        out: Array = None,
        y: Array = None,
        alpha: complex = 1,
        beta: complex = 0,
    ) -> Array:
        """Returns out = alpha * A @ x + beta * y. The vectors lie along `axis`, -1 or -2."""
        with self.checking():
            x = as_operand("x", x)
            shape, addend = self.result_shape(x.shape, axis), () if y is None else [y.dtype]
            dtype = np.result_type(self.linear_map.dtype, x.dtype, *addend, alpha, beta)
            self.linear_map.backend.check_device("x", x)
            if y is not None:
                check_companion("y", y, "x", x, shape)
            if out is not None:
                check_out(out, "x", x, shape, dtype)
            else:
                out = empty_beside(x, shape, dtype, order_of(x))
                out = out.view(np.matrix) if isinstance(x, np.matrix) else out
        if collective := self.linear_map.collective:
            collective.confirm(out.dtype, count := math.prod(out.swapaxes(axis, -1).shape[:-1]))
        # Other ranks wait for one with no rows too: for its part of x, or in a solver's sums.
        if out.size or (collective and count):
            self._run(x, axis, out, y, alpha, beta)
        return out

    def result_shape(self, shape: Sequence[int], axis: int) -> tuple[int, ...]:
        """Takes the shape of x, and raises if that does not fit."""
        rows, columns = self.linear_map.shape
        if len(shape) < -axis or shape[axis] != columns:
            wanted = f"(..., {columns})" if axis == -1 else f"(..., {columns}, K)"
            raise ValueError(
                f"dimension mismatch: x must have shape {wanted} for an operator of shape "
                f"{self.linear_map.shape}, not {tuple(shape)}"
            )
        return (*shape[:axis], rows, *shape[len(shape) + axis + 1 :])

    def _run(
        self, x: Array, axis: int, out: Array, y: Array, alpha: complex, beta: complex
    ) -> None:
        backend = self.linear_map.backend
        with backend.activate():
            sources, targets, addends = kernel_readable(backend, x, out.dtype), out, None
            if not backend.is_addressable(out):
                targets = backend.temporary(out.shape, out.dtype, order_of(out))
            if y is not None and beta != 0:
                addends = kernel_readable(backend, y, out.dtype)
                if overlap_in_part(backend, addends, targets):
                    backend.hold(addends := backend.copy(addends))
            for source, addend, target in column_blocks(axis, sources, addends, targets):
                self._run_block(source, addend, target, complex(alpha), complex(beta))
            if targets is not out:
                backend.copy_out(*((targets.T, out.T) if order_of(out) == "F" else (targets, out)))

    def _run_block(
        self, x: Array, y: Array | None, out: Array, alpha: complex, beta: complex
    ) -> None:
        """The vectors are the columns of the back end's own arrays."""
        backend, linear_map, count = self.linear_map.backend, self.linear_map, out.shape[1]
        if alpha != 1 and len(Weight.of(alpha).split(out.dtype)) > 1:
            linear_map, alpha = _scaled(linear_map, alpha), ONE
        launch: Launch
        if count == 1 and linear_map is self.linear_map:
            if out.dtype not in self._caches:
                self._caches.setdefault(out.dtype, LaunchCache(linear_map, out.dtype))
            launch = self._caches[out.dtype][backend.stream_key()]
        else:  # scratch for a block is not kept, since it grows with the block
            backend.hold(workspace := Workspace(backend, out.dtype, count))
            launch = linear_map.prepare(workspace)

        def block(a: Array) -> Block:
            return Block(backend.address(a), *(stride // a.itemsize for stride in a.strides))

        if count > 1:
            launch(block(x), None if y is None else block(y), block(out), alpha, beta)
            return
        x, y = backend.asarray(x), y if y is None else backend.asarray(y)
        target = out if out.flags.c_contiguous else backend.temporary(out.shape, out.dtype)
        addend = None if y is None else backend.address(y)
        launch(backend.address(x), addend, backend.address(target), alpha, beta)
        if target is not out:
            backend.assign(out, target)


class _ConfirmingCache:
    """A `LaunchCache` for the shortcut under MPI: each look-up first confirms the product."""

    def __init__(self, collective: Collective, dtype: DType, cache: LaunchCache) -> None:
        self._collective, self._dtype, self._cache = collective, dtype, cache

    def __getitem__(self, key: Hashable) -> Launch:
        self._collective.confirm(self._dtype, 1)
        return self._cache[key]


def _scaled(linear_map: LinearMap, alpha: complex) -> LinearMap:
    """For a factor too large or too small for a kernel, on its own or times a weight."""
    root = linear_map.root if isinstance(linear_map, CompiledExpression) else Leaf(None, linear_map)
    return CompiledExpression(Scaled(root, alpha), linear_map.backend)

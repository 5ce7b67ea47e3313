"""One call of `sellgpu.vector`: from users' vectors, stacks and lists to a table of addresses."""

from __future__ import annotations

import cmath
import math
import os
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from .._backends import Backend, Scratch, backend_for, check_backend_name
from .._base.arrays import as_operand, device_of, empty_beside, is_cupy, place
from .._base.checks import check_writable
from .._base.types import Array, DType, natural_type, real_type
from .._interop import takes_tensors
from .._steps.policies import Policy
from .._steps.sweep import JOB, Sweeper

TERM = np.dtype({"names": ["factor", "vector"], "formats": ["c16", "i8"], "itemsize": 32})
# The reductions whose terms can leave the range of doubles, each with the least result that shows
# that none has. Each has a twin in vector_steps.cuh that takes any terms.
LEAST_SURE = {"Dot": 0.0, "Norm": 2.0**-450, "MaskedNorm": 2.0**-450}

operation = takes_tensors(scalars=True)  # A reduction of tensors is a tensor on a CPU too.


class Operand(NamedTuple):
    """A vector, a stack of them, or nested lists of either."""

    arrays: list[Array]
    shape: tuple[int, ...]  # as if they were one array

    @classmethod
    def of(cls, name: str, x: Any) -> Operand:
        if not _holds_arrays(x):
            x = as_operand(name, x)
            if x.ndim == 0:
                raise ValueError(f"{name} must be a vector, or a stack or list of vectors")
            return cls([x], x.shape)
        parts = [cls.of(name, part) for part in x]
        if len(shapes := {part.shape for part in parts}) > 1:
            raise ValueError(f"the parts of {name} differ in shape: {sorted(shapes)}")
        return cls([array for part in parts for array in part.arrays], (len(x), *parts[0].shape))


def _holds_arrays(x: Any) -> bool:
    while isinstance(x, (list, tuple)) and x:
        if isinstance(x := x[0], np.ndarray) or is_cupy(x):
            return bool(x.ndim)
    return False


def factors(name: str, value: Any) -> Array:
    """Brings numbers to the host. A Python number stays as it is, so that it widens no dtype."""
    if isinstance(value, int | float | complex) and not isinstance(value, np.generic):
        return value
    if isinstance(value, list | tuple):
        return np.array([factors(name, part) for part in value])
    return as_operand(name, value.get() if is_cupy(value) else value)


class Call:
    """Checks everything first, so that an error leaves `out` as it was."""

    def __init__(
        self,
        vectors: Mapping[str, Any],
        scalars: Mapping[str, Any],
        backend: str | None,
        policy: Policy | None,
    ) -> None:
        if not isinstance(policy, Policy | None):
            raise TypeError(
                f"policy must be ThreadDirect, GridStride or BlockReduce, not {policy!r}"
            )
        self.policy = policy
        self.operands = {name: Operand.of(name, x) for name, x in vectors.items()}
        self.scalars = [factors(name, value) for name, value in scalars.items()]
        first = next(iter(self.operands.values()))
        self.like, self.n = first.arrays[0], first.shape[-1]
        self.place = place(self.like)
        for name, operand in self.operands.items():
            self._check(name, operand)

        dtypes = frozenset(a.dtype for x in self.operands.values() for a in x.arrays)
        self.dtype = _common_type(dtypes, any(map(_is_complex, self.scalars)))
        if backend is not None:
            backend = check_backend_name("backend", backend)
        device = device_of(self.like)
        environment = os.environ.get("SELLGPU_BACKEND"), os.environ.get("OMP_NUM_THREADS")
        self.backend = _open(backend, device, os.getpid(), environment)
        self.scratch = Scratch(self.backend)

    def _check(self, name: str, operand: Operand) -> None:
        if operand.shape[-1] != self.n:
            raise ValueError(f"{name} has vectors of length {operand.shape[-1]}, not {self.n}")
        for array in operand.arrays:
            if place(array) != self.place:
                raise ValueError(f"{name} is {place(array)}, but another vector is {self.place}")

    def require_real(self) -> Call:
        if self.dtype.kind == "c":
            names = " and ".join(self.operands)
            raise TypeError(f"{names} must be real: complex numbers have no order")
        return self

    def broadcast(self, *shapes: tuple[int, ...]) -> tuple[int, ...]:
        try:
            return np.broadcast_shapes(*shapes) if any(shapes) else ()
        except ValueError:
            raise ValueError(f"the numbers of vectors and factors do not fit: {shapes}") from None

    def output(self, out: Any, stack: tuple[int, ...], dtype: DType) -> Operand:
        if not (isinstance(out, np.ndarray) or is_cupy(out) or _holds_arrays(out)):
            raise TypeError(f"out must be a NumPy or CuPy array or a list of them, not {out!r}")
        operand = Operand.of("out", out)
        self._check("out", operand)
        if operand.shape[:-1] != stack:
            raise ValueError(f"out must have the shape {(*stack, self.n)}, not {operand.shape}")
        for array in operand.arrays:
            check_writable(array, dtype)
        return operand

    def addresses(self, operand: Operand, arrays: list[Array]) -> Array:
        """Returns each vector's address, in the shape of the stack, or an int for a single one."""
        if len(operand.shape) == 1:
            return self.scratch.keep(arrays[0])
        starts = np.array([self.scratch.keep(array) for array in arrays], np.int64)
        steps = np.arange(math.prod(arrays[0].shape[:-1])) * self.n * arrays[0].itemsize
        return (starts[:, None] + steps).reshape(operand.shape[:-1])

    def targets(self, operand: Operand) -> tuple[Array, Callable[[], None]]:
        """Returns the addresses for a kernel to write, and a function that fills `operand`."""
        backend = self.backend
        arrays = [
            a if backend.is_plain(a) else backend.xp.empty(a.shape, a.dtype) for a in operand.arrays
        ]

        def deliver() -> None:
            for array, destination in zip(arrays, operand.arrays, strict=True):
                if array is not destination:
                    backend.copy_out(array, destination)

        addresses = self.addresses(operand, arrays)
        size = self.n * arrays[0].itemsize
        if len(operand.shape) > 1 and (np.diff(np.sort(addresses, axis=None)) < size).any():
            raise ValueError("the vectors of out must not overlap each other")
        return addresses, deliver

    def sources(self, operand: Operand, targets: Array | None, out_size: int) -> Array:
        """Returns the addresses to read: a copy's, if a job would overwrite `operand` too soon."""
        arrays = [self.backend.asarray(array, self.dtype) for array in operand.arrays]
        found = self.addresses(operand, arrays)
        if targets is not None and self._overwritten(found, targets, out_size):
            return self.addresses(operand, [self.backend.copy_in(array) for array in arrays])
        return found

    def _overwritten(self, read: Array, written: Array, out_size: int) -> bool:
        size = self.dtype.itemsize
        if isinstance(written, int) and isinstance(read, int):
            nearest = written
        elif np.size(read) and np.size(written):
            starts = np.sort(written, axis=None)
            nearest = starts[np.maximum(np.searchsorted(starts, read + self.n * size) - 1, 0)]
        else:
            return False
        overlaps = (nearest < read + self.n * size) & (read < nearest + self.n * out_size)
        hazard = overlaps & ((read != written) | (out_size != size))
        return bool(hazard if isinstance(hazard, bool) else hazard.any())

    def upload(self, table: Array) -> Array:
        return self.backend.asarray(np.ascontiguousarray(table).reshape(-1).view(np.uint8))

    def launch(
        self,
        step: str,
        stack: tuple[int, ...],
        vectors: list[Array],
        scalars: list[Any],
        states: Array | None,
    ) -> None:
        """`states` has an equal part for each job: its result, or its combination's terms."""
        if math.prod(stack) == 0:
            return
        table, state, stride = None, None, 0
        if states is not None:
            state, stride = self.scratch.keep(states), states.nbytes // math.prod(stack)
        if stack:
            jobs = np.zeros(stack, JOB)
            for k, addresses in enumerate(vectors):
                jobs["vectors"][..., k] = addresses
            for field, scalar in zip("ab", scalars, strict=False):
                jobs[field] = scalar
            table, vectors, scalars = self.upload(jobs), [], []
        may_leave_range = step in LEAST_SURE and self.dtype.char in "dD"
        sweeper = Sweeper(
            self.backend,
            self.scratch,
            self.dtype,
            self.n,
            self.policy,
            table,
            sums=2 if may_leave_range else 1 if state else 0,
        )

        def sweep(name: str) -> None:
            sweeper.bind(name, state, *scalars, state_stride=stride)(*map(int, vectors))

        # A test of each term is hidden by a GPU's wait for memory, but would halve a CPU's speed.
        # So a CPU looks at the result instead, which it has at once.
        if not may_leave_range or self.backend.limits.is_cpu:
            sweep(step)
        if may_leave_range and not (self.backend.limits.is_cpu and _are_sure(states, step)):
            sweep("FullRange" + step)
        self.backend.hold(self.scratch)


def _are_sure(results: Array, step: str) -> bool:
    least = LEAST_SURE[step]
    return all(cmath.isfinite(r) and abs(r / 2) >= least for r in results.ravel().tolist())


@cache
def _open(name: str | None, device: int | None, *circumstances: object) -> Backend:
    """The back end is remembered, since opening it takes longer than a small operation."""
    return backend_for(device, name)


def _is_complex(scalar: Any) -> bool:
    return isinstance(scalar, complex) or (
        isinstance(scalar, np.ndarray) and scalar.dtype.kind == "c"
    )


@cache
def _common_type(dtypes: frozenset[DType], complex_scalar: bool) -> DType:
    """Scalars can make a result complex, but do not raise its precision."""
    return natural_type(np.result_type(*dtypes, 1j if complex_scalar else 1.0))


@cache
def _kinds(dtype: DType) -> dict[str, DType]:
    return {"same": dtype, "real": real_type(dtype), "bool": np.dtype(bool)}


def run(
    step: str, call: Call, out: Any = None, writes: str | None = None, gives: str | None = None
) -> tuple[Any, Any]:
    """Runs a step. `writes` and `gives` are the kinds of its vector and its number, if it has them.

    A kind is "same" for the dtype of the inputs, "real" or "bool".
    """
    backend = call.backend
    dtypes = _kinds(call.dtype)
    shapes = [x.shape[:-1] for x in call.operands.values()]
    stack = call.broadcast(*shapes, *(getattr(scalar, "shape", ()) for scalar in call.scalars))
    inputs = [x for name, x in call.operands.items() if name != "out"]
    if writes and out is None:
        out = empty_beside(call.like, (*stack, call.n), dtypes[writes])
    written = call.output(out, stack, dtypes[writes]) if writes else None
    with backend.activate():
        targets, deliver = call.targets(written) if written else (None, None)
        size = dtypes[writes or "same"].itemsize
        vectors = [call.sources(operand, targets, size) for operand in inputs]
        numbers = backend.xp.empty(stack, dtypes[gives]) if gives else None
        call.launch(
            step, stack, vectors if targets is None else [*vectors, targets], call.scalars, numbers
        )
        if deliver:
            deliver()
        if numbers is not None and place(numbers) != call.place:
            backend.copy_out(numbers, numbers := empty_beside(call.like, stack, numbers.dtype))
    return out, numbers[()] if isinstance(numbers, np.ndarray) else numbers


def combine(call: Call, out: Any) -> Any:
    """Runs `linear_combination`, whose sum runs over the first axis of its one operand."""
    (operand,), (weights,) = call.operands.values(), call.scalars
    if len(operand.shape) < 2 or np.shape(weights) != operand.shape[:1]:
        raise ValueError(
            f"c must have a factor for each part of X: their shapes are {np.shape(weights)} and "
            f"{operand.shape}"
        )
    count, stack = operand.shape[0], operand.shape[1:-1]
    if out is None:
        out = empty_beside(call.like, (*stack, call.n), call.dtype)
    written = call.output(out, stack, call.dtype)
    with call.backend.activate():
        targets, deliver = call.targets(written)
        terms = np.zeros((*stack, count), TERM)
        terms["vector"] = np.moveaxis(call.sources(operand, targets, call.dtype.itemsize), 0, -1)
        terms["factor"] = weights
        call.launch("LinearCombination", stack, [targets], [count], call.upload(terms))
        deliver()
    return out

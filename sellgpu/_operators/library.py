"""Registers operations with PyTorch, so that they behave as its own do.

`torch.library.register_autograd` has no forward mode and does not serve `torch.func`, and an
`autograd.Function` around an operator fails under `functionalize` and is lost on `export`. So under
a transform or a tracer, the derivatives are applied inside the dispatcher, once for each level, as
PyTorch's own formulas are. An ordinary call is an ordinary `autograd.Function`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, ClassVar

import torch
from torch.autograd import forward_ad

from .._interop import internals, keys
from .._interop.compiling import uncompiled
from .._interop.internals import is_eager, is_plain
from .._interop.tensors import Tensor, is_traced
from . import changes

_library = torch.library.Library("sellgpu", "DEF")


def _is_guarded() -> bool:
    """Whether `torch.compile` is reading the caller, and not for `torch.export`."""
    if not torch.compiler.is_dynamo_compiling():
        return False
    from .._interop import compile_time

    return not compile_time.is_exporting()


def key_in_graph(key: int) -> int:
    """`torch.compile` guards the keys that it reads, and its cache on disk wants them to repeat."""
    return key if _is_guarded() else key + keys.THIS_PROCESS


def _new_stamp(key: int, time: Tensor = None) -> Tensor:
    now = changes.now() if time is None else time.item()
    stamp = torch.scalar_tensor(now, dtype=torch.int64, device="cpu")
    stamp.owner = keys.owner_of(key)
    return stamp


def _anchor(key: int) -> Tensor | None:
    """While real tensors are traced, returns a stamp that the graph will hold as a constant.

    So `torch.func.linearize` keeps an operator such as `2 * A` alive, and notices new values.
    """
    if torch.compiler.is_compiling() or not is_traced() or internals.makes_fake_tensors():
        return None
    with internals.outside_tracers():
        return _new_stamp(key)


_library.define(
    "stamp(SymInt key, Tensor? time=None) -> Tensor", tags=[torch.Tag.pt2_compliant_tag]
)
_library.impl("stamp", _new_stamp, "CompositeExplicitAutograd")
torch.library.register_fake(
    "sellgpu::stamp", lambda *_: torch.empty((), dtype=torch.int64, device="cpu"), lib=_library
)


class Operation:
    """The rules of an operator that takes two tensors, a stamp, a key and then constants.

    The second tensor may be None, and so is the stamp unless a derivative makes the call. A
    backward pass gets a stamp from its forward pass, which keeps the key's owner alive and tells
    when that was. It is a tensor, so that a compiled pass is handed it too.
    """

    schema: ClassVar[str]
    operator: ClassVar[Any]
    _function: ClassVar[Any]

    compute: Callable[..., Tensor]  # takes plain tensors
    empty: Callable[..., Tensor]  # makes the result, with nothing in it
    # These take `ctx`, with `saved_tensors` and with `rest` for the arguments from the stamp on.
    backward: Callable[[Any, Tensor], tuple[Tensor, Tensor]]
    jvp: Callable[[Any, Tensor, Tensor], Tensor]  # one of the tangents may be None

    @staticmethod
    def save(ctx: Any, first: Tensor, second: Tensor, result: Tensor) -> tuple[Tensor, ...]:
        """Returns the tensors that the derivatives need."""
        return first, second

    @classmethod
    def vmap(cls, info: Any, dimensions: Sequence[int | None], *arguments: Any) -> Any:
        """The batching rule, which by default is a loop."""
        if not info.batch_size:
            raise ValueError(f"{cls.operator} cannot be mapped over an empty batch")
        pairs = list(zip(arguments, dimensions, strict=True))
        members = (
            [a if dimension is None else a.select(dimension, i) for a, dimension in pairs]
            for i in range(info.batch_size)
        )
        return torch.stack([cls.call(*member) for member in members]), 0

    def __init_subclass__(cls) -> None:
        name = _library.define(cls.schema, tags=[torch.Tag.pt2_compliant_tag])
        cls.operator = getattr(torch.ops.sellgpu, name).default
        cls._function = type(f"Sell{cls.__name__}", (torch.autograd.Function,), _methods_of(cls))
        for device in ("CPU", "CUDA"):
            _library.impl(name, partial(uncompiled, cls.compute), device)
        _library.impl(name, cls._differentiate, "Autograd", with_keyset=True)
        torch.library.register_fake(cls.operator, cls.empty, lib=_library)
        torch.library.register_vmap(cls.operator, cls.vmap, lib=_library)

    @classmethod
    def call(cls, first: Tensor, second: Tensor, stamp: Tensor, key: int, *rest: Any) -> Tensor:
        """Calls the operator. Where nothing would see the difference, it spares the dispatcher."""
        if not is_eager() or not all(t is None or is_plain(t) for t in (first, second, stamp)):
            if stamp is None and _is_guarded() and _reaches_backward_pass(first, second):
                from .clock import clock

                stamp = torch.ops.sellgpu.stamp(key, clock.time)
            stamp = _anchor(key) if stamp is None else stamp
            return cls.operator(first, second, stamp, key, *rest)
        run = cls.record if _records(first, second) else cls.compute
        return run(first, second, stamp, key, *rest)

    @classmethod
    def record(cls, first: Tensor, second: Tensor, stamp: Tensor, key: int, *rest: Any) -> Tensor:
        """Computes it for plain tensors, and adds it to autograd's graph."""
        stamp = _new_stamp(key) if stamp is None else stamp
        return cls._function.apply(first, second, cls.compute, (stamp, key, *rest))

    @classmethod
    @cache
    def _single_level(cls) -> Callable[..., Tensor]:
        return internals.single_level_function(cls._function.__name__, _methods_of(cls))

    @classmethod
    def _differentiate(
        cls, keyset: Any, first: Tensor, second: Tensor, stamp: Tensor, key: int, *rest: Any
    ) -> Tensor:
        if stamp is None and _records(first, second):
            stamp = torch.ops.sellgpu.stamp(key)
        below = internals.below_autograd(cls.operator, keyset)
        return cls._single_level()(first, second, below, (stamp, key, *rest))


def _records(first: Tensor, second: Tensor) -> bool:
    wanted = first.requires_grad or (second is not None and second.requires_grad)
    return wanted and torch.is_grad_enabled()


def _reaches_backward_pass(first: Tensor, second: Tensor) -> bool:
    """For a call that is being compiled. A checkpoint repeats even one that records nothing."""
    from .._interop import compile_time

    return _records(first, second) or (torch.is_grad_enabled() and compile_time.may_be_recomputed())


def _dense(gradient: Tensor) -> Tensor:
    return gradient.to_dense() if gradient.is_sparse else gradient


def _methods_of(rules: type[Operation]) -> dict[str, Any]:
    """Returns the methods of an `autograd.Function` that follows these rules."""

    def forward(ctx: Any, first: Tensor, second: Tensor, compute: Any, rest: Any) -> Tensor:
        result = compute(first, second, *rest)
        ctx.rest = rest
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*(saved := rules.save(ctx, first, second, result)))
        ctx.save_for_forward(*saved)
        return result

    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        found = (None, None) if gradient is None else rules.backward(ctx, _dense(gradient))
        return *found, None, None

    def jvp(ctx: Any, first: Tensor, second: Tensor, *constants: None) -> Tensor:
        # Forward mode is off in here, and a `jvp` around this one would find no second derivative.
        with internals.forward_mode(True):
            return rules.jvp(ctx, first, second)

    steps: list[Any] = [forward, backward, jvp]
    return {step.__name__: staticmethod(step) for step in steps}


def primals(ctx: Any) -> list[Tensor]:
    """Returns the saved tensors for a `jvp` rule, without the tangents that it is given."""
    return [
        t if t is None else forward_ad.unpack_dual(t, level=0).primal for t in ctx.saved_tensors
    ]

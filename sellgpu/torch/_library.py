"""Registers custom operators with PyTorch, so that they behave as its own do.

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

from .._interop import keys
from .._operators import changes
from . import _private
from ._compiler import uncompiled
from ._tensors import Tensor, is_plain, is_traced

_library = torch.library.Library("sellgpu", "DEF")

# PyTorch has no public call that says whether a dispatch mode, a tracer or a transform is active.
# So the dispatcher is asked: under each of their keys this operator is True, before they see it.
_library.define("is_intercepted() -> bool")
_library.impl("is_intercepted", lambda: False, "CompositeExplicitAutograd")
for _key in (
    *("Python", "PythonDispatcher", "PreDispatch", "Tracer", "Functionalize", "VmapMode"),
    *("FuncTorchDynamicLayerFrontMode", "FuncTorchDynamicLayerBackMode"),
):
    _library.impl("is_intercepted", lambda: True, _key)
_is_intercepted = torch.ops.sellgpu.is_intercepted.default


def is_eager() -> bool:
    """Whether no compiler, tracer, transform or dispatch mode needs to see the operators."""
    return not (torch.compiler.is_dynamo_compiling() or _is_intercepted())


def _is_compiled() -> bool:
    """Whether `torch.compile` is tracing the caller, and not for `torch.export`."""
    if not torch.compiler.is_dynamo_compiling():
        return False
    from . import _compile_time

    return not _compile_time.is_exporting()


def key_in_graph(key: int) -> int:
    """`torch.compile` guards the keys that it reads, and its cache on disk wants them to repeat."""
    return key if _is_compiled() else key + keys.THIS_PROCESS


def _new_stamp(key: int, time: Tensor = None) -> Tensor:
    now = changes.now() if time is None else time.item()
    stamp = torch.scalar_tensor(now, dtype=torch.int64, device="cpu")
    stamp.owner = keys.owner_of(key)
    return stamp


def _constant_stamp(key: int) -> Tensor | None:
    """While real tensors are traced, returns a stamp that the graph will hold as a constant.

    So `torch.func.linearize` keeps an operator such as `2 * A` alive, and notices new values.
    """
    if torch.compiler.is_compiling() or not is_traced() or _private.makes_fake_tensors():
        return None
    with _private.outside_tracers():
        return _new_stamp(key)


_library.define(
    "stamp(SymInt key, Tensor? time=None) -> Tensor", tags=[torch.Tag.pt2_compliant_tag]
)
_library.impl("stamp", _new_stamp, "CompositeExplicitAutograd")
torch.library.register_fake(
    "sellgpu::stamp", lambda *_: torch.empty((), dtype=torch.int64, device="cpu"), lib=_library
)


class CustomOp:
    """An operator in `torch.ops.sellgpu`, with its kernel and its rules for derivatives and `vmap`.

    It takes two tensors, a stamp, a key and then constants. The second tensor may be None. The
    *stamp* records the time of a forward pass, and keeps the key's owner alive for the backward
    pass; other calls give None. It is a tensor, so that a compiled backward pass receives it too.
    """

    schema: ClassVar[str]
    operator: ClassVar[Any]
    _function: ClassVar[Any]

    compute: Callable[..., Tensor]  # takes plain tensors
    empty: Callable[..., Tensor]  # makes the result, with nothing in it
    # The rules take `ctx`, with `saved_tensors` and `rest`, the arguments from the stamp on.
    backward: Callable[[Any, Tensor], tuple[Tensor, Tensor]]

    @staticmethod
    def save(ctx: Any, first: Tensor, second: Tensor, result: Tensor) -> tuple[Tensor, ...]:
        """Returns the tensors that the derivatives need."""
        return first, second

    @classmethod
    def jvp(cls, ctx: Any, dfirst: Tensor, dsecond: Tensor) -> Tensor:
        """The forward-mode rule, by default for a bilinear operator. One tangent may be None."""
        first, second = primals(ctx)
        pairs = [(a, b) for a, b in ((dfirst, second), (first, dsecond)) if a is not None is not b]
        terms = [cls.call(*pair, *ctx.rest) for pair in pairs]
        return sum(terms[1:], terms[0])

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
        cls._function = type(f"Sell{name.title()}", (torch.autograd.Function,), _methods_of(cls))
        for device in ("CPU", "CUDA"):
            _library.impl(name, partial(uncompiled, cls.compute), device)
        _library.impl(name, cls._differentiate, "Autograd", with_keyset=True)
        torch.library.register_fake(cls.operator, cls.empty, lib=_library)
        torch.library.register_vmap(cls.operator, cls.vmap, lib=_library)

    @classmethod
    def call(cls, first: Tensor, second: Tensor, stamp: Tensor, key: int, *rest: Any) -> Tensor:
        """Calls the operator. An eager call with plain tensors bypasses the dispatcher."""
        if not is_eager() or not all(t is None or is_plain(t) for t in (first, second, stamp)):
            if stamp is None and _is_compiled() and _reaches_backward_pass(first, second):
                from ._clock import clock

                stamp = torch.ops.sellgpu.stamp(key, clock.time)
            stamp = _constant_stamp(key) if stamp is None else stamp
            return cls.operator(first, second, stamp, key, *rest)
        run = cls.record if _records_gradient(first, second) else cls.compute
        return run(first, second, stamp, key, *rest)

    @classmethod
    def record(cls, first: Tensor, second: Tensor, stamp: Tensor, key: int, *rest: Any) -> Tensor:
        """Computes it for plain tensors, and adds it to autograd's graph."""
        stamp = _new_stamp(key) if stamp is None else stamp
        return cls._function.apply(first, second, cls.compute, (stamp, key, *rest))

    @classmethod
    @cache
    def _single_level(cls) -> Callable[..., Tensor]:
        return _private.single_level_function(cls._function.__name__, _methods_of(cls))

    @classmethod
    def _differentiate(
        cls, keyset: Any, first: Tensor, second: Tensor, stamp: Tensor, key: int, *rest: Any
    ) -> Tensor:
        if stamp is None and _records_gradient(first, second):
            stamp = torch.ops.sellgpu.stamp(key)
        below = _private.below_autograd(cls.operator, keyset)
        return cls._single_level()(first, second, below, (stamp, key, *rest))


def _records_gradient(first: Tensor, second: Tensor) -> bool:
    wanted = first.requires_grad or (second is not None and second.requires_grad)
    return wanted and torch.is_grad_enabled()


def _reaches_backward_pass(first: Tensor, second: Tensor) -> bool:
    """For a call that is being compiled. A checkpoint repeats even one that records nothing."""
    from . import _compile_time

    return _records_gradient(first, second) or (
        torch.is_grad_enabled() and _compile_time.may_be_recomputed()
    )


def _dense(gradient: Tensor) -> Tensor:
    return gradient.to_dense() if gradient.is_sparse else gradient


def _methods_of(rules: type[CustomOp]) -> dict[str, Any]:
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
        with _private.forward_mode(True):
            return rules.jvp(ctx, first, second)

    steps: list[Any] = [forward, backward, jvp]
    return {step.__name__: staticmethod(step) for step in steps}


def primals(ctx: Any) -> list[Tensor]:
    """Returns the saved tensors for a `jvp` rule, without the tangents that it is given."""
    return [
        t if t is None else forward_ad.unpack_dual(t, level=0).primal for t in ctx.saved_tensors
    ]

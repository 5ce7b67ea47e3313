"""The releases of PyTorch that are supported, and every use of its private names.

PyTorch has no public way to do any of this, so look here first when a new release breaks a call.
An ordinary product or gradient uses only the first part. The other names are looked up when a
transform or a compiler needs them, so that the loss of one breaks nothing else.
"""

# ruff: noqa: SLF001

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import reduce
from typing import Any, TypeAlias

import torch
from torch.autograd import forward_ad

Tensor: TypeAlias = Any

OLDEST = (2, 10)

if tuple(map(int, torch.__version__.split(".")[:2])) < OLDEST:
    raise ImportError(
        f"sellgpu needs PyTorch {OLDEST[0]}.{OLDEST[1]} or later for tensors, and this is "
        f"{torch.__version__}; upgrade it, or pass NumPy or CuPy arrays"
    )


# Whether a kernel may run on a tensor's memory, without the dispatcher.


def _dispatch_keys(names: str) -> int:
    sets = (torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, name)) for name in names.split())
    return reduce(operator.or_, sets).raw_repr()


# Any other dispatch key marks a tracer, a transform or a tensor that is not simply its memory.
# Public calls can only ask for known tracers by name, and would miss a new one.
_SPECIAL = ~_dispatch_keys(
    "CPU CUDA AutogradCPU AutogradCUDA AutocastCPU AutocastCUDA ADInplaceOrView BackendSelect"
)
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_keys_of_thread, _keys_of = torch._C._dispatch_tls_local_include_set, torch._C._dispatch_keys


def is_eager() -> bool:
    """Whether no compiler, tracer, transform or forward-mode derivative is active."""
    return not (
        torch.compiler.is_dynamo_compiling()
        or _keys_of_thread().raw_repr() & _SPECIAL
        or forward_ad._current_level >= 0
    )


def is_plain(tensor: Tensor) -> bool:
    """Whether it is of no subclass, and `has_memory`."""
    return type(tensor) in _PLAIN_TYPES and not _keys_of(tensor).raw_repr() & _SPECIAL


def has_memory(tensor: Tensor) -> bool:
    """Whether it is dense, and its numbers are those in its memory on the CPU or a GPU."""
    return not _keys_of(tensor).raw_repr() & _SPECIAL


def current_stream(device: int) -> int:
    """Returns its handle. `torch.cuda.current_stream` builds an object at each call."""
    return torch._C._cuda_getCurrentRawStream(device)


# Unusual tensors.


def is_lazy_zero(tensor: Tensor) -> bool:
    """Whether it is one of the tensors of zeros with no memory that autograd makes."""
    return tensor._is_zerotensor()


def coo_arrays(tensor: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the indices and the values, even if the tensor is not coalesced."""
    return tensor._indices(), tensor._values()


# Forward mode, and derivatives under `torch.func`.


def is_forward_mode() -> bool:
    """Whether operations compute forward-mode derivatives just now."""
    return forward_ad._current_level >= 0 and forward_ad._is_fwd_grad_enabled()


def forward_mode(enabled: bool) -> AbstractContextManager[None]:
    """This is `torch.set_grad_enabled` for forward-mode derivatives."""
    return forward_ad._set_fwd_grad_enabled(enabled)


def single_level_function(name: str, methods: dict[str, Any]) -> Callable[..., Tensor]:
    """Returns the `apply` of an `autograd.Function` that an operator's autograd kernel may call.

    The dispatcher calls that kernel once for each level of a transform. The public class would try
    to handle all the levels itself.
    """
    from torch._functorch.utils import enable_single_level_autograd_function

    function: Any = type(name, (torch.autograd.function._SingleLevelFunction,), methods)

    def apply(*arguments: Any) -> Tensor:
        with enable_single_level_autograd_function():
            return function.apply(*arguments)

    return apply


def below_autograd(operation: Any, keyset: Any) -> Callable[..., Tensor]:
    """Returns the rest of the dispatch that has reached an operator's autograd kernel."""
    reverse, forward = torch.is_grad_enabled(), forward_ad._is_fwd_grad_enabled()

    def redispatch(*arguments: Any) -> Tensor:
        # A Function turns both modes off, but the transforms around this one need them.
        with (
            torch.set_grad_enabled(reverse),
            forward_mode(forward),
            torch._C._AutoDispatchBelowAutograd(),
        ):
            return operation.redispatch(keyset & torch._C._after_autograd_keyset, *arguments)

    return redispatch


# Tracers and the compiler.


def makes_fake_tensors() -> bool:
    return torch._guards.active_fake_mode() is not None


@contextmanager
def outside_tracers() -> Iterator[None]:
    """Within this, a new tensor is a real one, and no graph records how it was made."""
    with torch.utils._python_dispatch._disable_current_modes(), torch._C._DisableFuncTorch():
        yield


def is_compiler_in_subgraph() -> bool:
    """Whether it is reading a function that was passed to `checkpoint` or the like."""
    from torch._dynamo.symbolic_convert import InstructionTranslator

    return InstructionTranslator.current_tx().output.current_tracer.parent is not None


def teach_compiler_rmatmul() -> None:
    """Makes the compiler tell `A @ x` from `x @ A`. It may restart the current compilation.

    The compiler hands both to `__torch_function__` with the tensor first. For `A @ x` it should
    then name the reflected method, as it does for other operations, but its table of those lacks
    this one. The table is global, and nothing else prevents a product with the transpose.
    """
    from torch._dynamo.exc import RestartAnalysis
    from torch._dynamo.symbolic_convert import InstructionTranslator
    from torch._dynamo.variables.builtin import BUILTIN_TO_TENSOR_RFN_MAP

    if operator.imatmul not in BUILTIN_TO_TENSOR_RFN_MAP:
        for operation in (operator.matmul, operator.imatmul):
            BUILTIN_TO_TENSOR_RFN_MAP[operation] = torch.Tensor.__rmatmul__
        InstructionTranslator.current_tx().speculation_log.clear()  # It will take another path.
        raise RestartAnalysis(restart_reason="the operands of @ may have been swapped")

"""Every use of PyTorch's private names. Look here first when a new release breaks a call.

Only forward mode, `torch.func`, tracers, the compiler and uncoalesced COO tensors need them: an
ordinary product, solve or gradient calls nothing here. Each name is looked up when it is used, so
the loss of one breaks nothing else.
"""

# ruff: noqa: SLF001

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch.autograd import forward_ad


def uncoalesced_arrays(tensor: Any) -> tuple[Any, Any]:
    """Returns a COO tensor's indices and values, in their order and with their duplicates."""
    return tensor._indices(), tensor._values()


def forward_mode(enabled: bool) -> AbstractContextManager[None]:
    """This is `torch.set_grad_enabled` for forward-mode derivatives."""
    return forward_ad._set_fwd_grad_enabled(enabled)


def single_level_function(name: str, methods: dict[str, Any]) -> Callable[..., Any]:
    """Returns the `apply` of an `autograd.Function` that an operator's autograd kernel may call.

    The dispatcher calls that kernel once for each level of a transform. The public class would try
    to handle all the levels itself.
    """
    from torch._functorch.utils import enable_single_level_autograd_function

    function: Any = type(name, (torch.autograd.function._SingleLevelFunction,), methods)

    def apply(*arguments: Any) -> Any:
        with enable_single_level_autograd_function():
            return function.apply(*arguments)

    return apply


def below_autograd(operation: Any, keyset: Any) -> Callable[..., Any]:
    """Returns the rest of the dispatch that has reached an operator's autograd kernel."""
    reverse, forward = torch.is_grad_enabled(), forward_ad._is_fwd_grad_enabled()

    def redispatch(*arguments: Any) -> Any:
        # A Function turns both modes off, but the transforms around this one need them.
        with (
            torch.set_grad_enabled(reverse),
            forward_mode(forward),
            torch._C._AutoDispatchBelowAutograd(),
        ):
            return operation.redispatch(keyset & torch._C._after_autograd_keyset, *arguments)

    return redispatch


def makes_fake_tensors() -> bool:
    return torch._guards.active_fake_mode() is not None


@contextmanager
def outside_tracers() -> Iterator[None]:
    """Within this, a new tensor is a real one, and no graph records how it was made."""
    with torch.utils._python_dispatch._disable_current_modes(), torch._C._DisableFuncTorch():
        yield


def is_compiler_in_subgraph() -> bool:
    """Whether the compiler is tracing a function that was passed to `checkpoint` or the like."""
    from torch._dynamo.symbolic_convert import InstructionTranslator

    return InstructionTranslator.current_tx().output.current_tracer.parent is not None


def register_reflected_matmul() -> None:
    """Makes the compiler tell `A @ x` from `x @ A`. It may restart the current compilation.

    The compiler hands both to `__torch_function__` with the tensor first. For `A @ x` it should
    then name the reflected method, as it does for other operations, but its table of those lacks
    this one. This is the only global change to PyTorch: without it, `A @ x` would give `x @ A`.
    """
    from torch._dynamo.exc import RestartAnalysis
    from torch._dynamo.symbolic_convert import InstructionTranslator
    from torch._dynamo.variables.builtin import BUILTIN_TO_TENSOR_RFN_MAP

    if operator.imatmul not in BUILTIN_TO_TENSOR_RFN_MAP:
        for operation in (operator.matmul, operator.imatmul):
            BUILTIN_TO_TENSOR_RFN_MAP[operation] = torch.Tensor.__rmatmul__
        InstructionTranslator.current_tx().speculation_log.clear()  # It will take another path.
        raise RestartAnalysis(restart_reason="the operands of @ may have been swapped")

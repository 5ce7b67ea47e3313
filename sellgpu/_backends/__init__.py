"""Finds and opens back ends, which give memory, streams, graphs and launches."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import os
import pkgutil
import warnings
from collections.abc import Callable, Iterable
from functools import cache

from .._base.checks import bad_value, listed
from .cpu import CpuBackend
from .protocol import Backend, Unavailable, Unsuited
from .scratch import Scratch
from .threads import register_with_threadpoolctl, thread_count

__all__ = [
    "FACTORIES",
    "Backend",
    "Scratch",
    "Unavailable",
    "backend_for",
    "check_backend_name",
    "open_named",
    "open_preferred",
]

register_with_threadpoolctl()


def _gpu_factory(name: str) -> Callable[[int | None, int], Backend]:
    def factory(device: int | None, threads: int) -> Backend:
        try:
            importlib.import_module("cupy")
        except ImportError as error:
            raise Unavailable(
                f"CuPy cannot be imported ({str(error).strip()}); install sellgpu's extra "
                "cuda12 or cuda13, whichever fits the driver"
            ) from error
        return pkgutil.resolve_name(f"{__name__}.{name}")(device, threads)

    return factory


# In the order in which "auto" tries them.
FACTORIES: dict[str, Callable[[int | None, int], Backend]] = {
    "cuda": _gpu_factory("cuda:CudaBackend"),
    "cupy": _gpu_factory("cupy:CupyBackend"),
    "cpu": lambda device, threads: CpuBackend(threads),
}


def check_backend_name(name: str, value: object) -> str:
    if not isinstance(value, str) or value not in ("auto", *FACTORIES):
        raise bad_value(name, value, listed(["auto", *FACTORIES]))
    return str(value)


def backend_for(
    device: int | None,
    asked: object = None,
    operators: Iterable[Backend] = (),
    *,
    repays_transfer: bool = False,
) -> Backend:
    """Where a call runs whose arrays are on GPU `device`, or on the host if that is None.

    Operators decide first, with their threads, and then the name that the user `asked` for.
    Otherwise arrays on the host stay there, unless the work repays their transfer to a GPU.
    """
    for backend in operators:
        return backend
    if asked is not None:
        return open_named(check_backend_name("backend", asked), device, None)
    return open_named("cpu" if device is None and not repays_transfer else None, device, None)


def open_named(name: str | None, device: int | None, threads: int | None) -> Backend:
    """The back end that the options ask for, or an error that says why it cannot run."""
    threads = thread_count(threads)
    if name in (None, "auto"):
        name = os.environ.get("SELLGPU_BACKEND") or "auto"
    if name == "auto":
        return _first_that_works(device, threads)
    if name not in FACTORIES:
        raise ValueError(f"SELLGPU_BACKEND must be one of {['auto', *FACTORIES]}, not {name!r}")
    try:
        return FACTORIES[name](device, threads)
    except Unavailable as reason:
        raise Unavailable(f"the {name} back end cannot run: {reason}") from reason.__cause__


def open_preferred(name: str | None, device: int | None, threads: int | None) -> Backend:
    """As `open_named`, for options that may come from another machine."""
    for wish in ((name, device), (None, device), (name, None)):
        with contextlib.suppress(Unavailable, ValueError):
            return open_named(*wish, threads)
    return open_named(None, None, threads)


def _first_that_works(device: int | None, threads: int) -> Backend:
    unsuited = None
    for name in ("cuda", "cupy"):
        try:
            backend = FACTORIES[name](device, threads)
        except Unsuited as error:
            unsuited = str(error)
        except Unavailable as error:
            reason = str(error)
        else:
            if unsuited:
                _warn_of_unsuited_module(unsuited)
            return backend
    _warn_if_gpu_is_unused(reason)
    return CpuBackend(threads)


@cache
def _warn_of_unsuited_module(reason: str) -> None:
    warnings.warn(
        "sellgpu uses the cupy back end, which is as fast once it has compiled its kernels. "
        f"The cuda back end cannot run: {reason}",
        RuntimeWarning,
        stacklevel=7,
    )


@cache
def _warn_if_gpu_is_unused(reason: str) -> None:
    if _has_nvidia_driver():
        warnings.warn(
            f"sellgpu sees an NVIDIA driver but has to use the CPU: {reason}",
            RuntimeWarning,
            stacklevel=7,
        )


def _has_nvidia_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True

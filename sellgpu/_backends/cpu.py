"""The `cpu` back end: compiled C++ on threads."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from .. import _cpu
from .limits import DeviceLimits
from .protocol import FINE, Backend, BoundKernel, Grain, Unavailable, instantiation

ELEMENTS_PER_THREAD = 1 << 16  # of a sweep


class CpuBackend(Backend):
    name = "cpu"
    # The same on every machine, so that the slices and the bits do not depend on the threads.
    limits = DeviceLimits(
        multiprocessors=1,
        threads_per_multiprocessor=512,
        blocks_per_multiprocessor=16,
        registers_per_multiprocessor=1 << 16,
        l1_bytes=1 << 20,  # a core's L2
        l2_bytes=0,
        is_cpu=True,
    )

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.simd = _instruction_set()

    def describe(self) -> str:
        return f"{self.threads} threads, {self.simd}"

    def bind(self, name: str, work: int, work_per_thread: int, *arguments: Any) -> BoundKernel:
        """Any kernel of the CPU module, on as many threads as `work` repays."""
        return _cpu.bind(name, min(self.threads, work // work_per_thread + 1), *arguments)

    def bind_arrays(
        self, kernel: str, types: Sequence[object], items: int, *arguments: Any, grain: Grain = FINE
    ) -> BoundKernel:
        return self.bind(
            instantiation(kernel, types), items, grain.per_cpu_thread, items, *arguments
        )

    def run(
        self, kernel: str, types: Sequence[object], items: int, *arguments: Any, grain: Grain = FINE
    ) -> None:
        threads = min(self.threads, items // grain.per_cpu_thread + 1)
        _cpu.run(instantiation(kernel, types), threads, items, *arguments)

    def bind_sweep(
        self, name: str, elements: int, blocks: int, block: int, *arguments: Any
    ) -> BoundKernel:
        return self.bind(name, elements, ELEMENTS_PER_THREAD, *arguments)


def _instruction_set() -> str:
    name = os.environ.get("SELLGPU_SIMD") or _cpu.instruction_sets[0]
    if name not in _cpu.instruction_sets:
        raise Unavailable(
            f"SELLGPU_SIMD must be one of {_cpu.instruction_sets} on this processor, not {name!r}"
        )
    return name

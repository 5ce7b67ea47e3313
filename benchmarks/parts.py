"""What the benchmarks that come in parts share."""

from __future__ import annotations

import argparse
import inspect
from collections.abc import Callable
from pathlib import Path

import cupy as cp


class PeakMemory(cp.cuda.MemoryHook):
    name = "PeakMemory"
    now = peak = 0

    def malloc_postprocess(self, mem_size: int, **others: int) -> None:
        self.now += mem_size
        self.peak = max(self.peak, self.now)

    def free_postprocess(self, mem_size: int, **others: int) -> None:
        self.now -= mem_size


def run_parts(description: str, *functions: Callable[..., None]) -> None:
    """Runs those that the command line names. One with a parameter gets the folder of matrices."""
    parts = {function.__name__: function for function in functions}
    parser = argparse.ArgumentParser(description=description.partition("\n")[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--matrices", type=Path, help="the folder of real matrices, as .npz files")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(parts):
        parser.error(f"unknown parts {sorted(unknown)}; choose from {', '.join(parts)}")
    print(cp.cuda.runtime.getDeviceProperties(cp.cuda.Device().id)["name"].decode())
    with cp.cuda.Stream():
        for part in map(parts.__getitem__, args.parts or parts):
            part(args.matrices) if inspect.signature(part).parameters else part()

"""A back end for tests only: the real device code, run on the CPU by `simt.hpp`."""

from sellgpu._backends.grid import GridBackend
from sellgpu._backends.limits import DeviceLimits

from .building import module


class SimtBackend(GridBackend):
    name = "simt"
    limits = DeviceLimits(
        multiprocessors=2,
        threads_per_multiprocessor=512,
        blocks_per_multiprocessor=4,
        registers_per_multiprocessor=1 << 16,
        l1_bytes=1 << 16,
        l2_bytes=1 << 18,
    )

    def __init__(self, device, threads):
        self.threads = threads

    def describe(self):
        return "device code on a CPU"

    def bind(self, name, geometry, *arguments):
        return module().bind(name, *geometry, 0, *arguments)

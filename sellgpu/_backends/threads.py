"""How many CPU threads to use, and threadpoolctl's hold on them."""

from __future__ import annotations

import math
import os
from functools import cache
from pathlib import Path

from threadpoolctl import LibController, register

from .. import _cpu
from .._base import cgroups
from .._version import __version__

MOST_THREADS = 256  # beyond the cores, so that a mistyped option cannot flood the machine


cpu_quota = cache(cgroups.cpu_quota)  # reading it takes longer than a small solve


def thread_count(asked: int | None) -> int:
    cores = len(os.sched_getaffinity(0))
    if asked is None:
        # Threads beyond a quota only get the whole process throttled.
        cores = min(cores, math.ceil(cpu_quota() or cores))
        limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        return min(cores, int(limit)) if limit.isdecimal() and int(limit) else cores
    return min(asked, max(cores, MOST_THREADS))


def register_with_threadpoolctl() -> None:
    class Controller(LibController):
        user_api = internal_api = "sellgpu"
        filename_prefixes = (Path(_cpu.__file__).name.lower(),)
        check_symbols = ("sellgpu_set_thread_limit",)

        def get_num_threads(self) -> int:
            return self.dynlib.sellgpu_get_thread_limit() or thread_count(None)

        def set_num_threads(self, num_threads: int) -> None:
            # threadpoolctl ends a limit by setting the number that it found before.
            limits = num_threads < thread_count(None)
            self.dynlib.sellgpu_set_thread_limit(int(num_threads) if limits else 0)

        def get_version(self) -> str:
            return __version__

    register(Controller)

"""The time of `changes` as an input of compiled graphs. This is imported while one is compiled.

A compiled backward pass may make its stamp again, and must then get the time of its forward pass.
"""

from __future__ import annotations

from functools import partial

import torch

from .._interop.compiling import uncompiled
from .._interop.internals import outside_tracers
from . import changes


class Clock:
    def __init__(self) -> None:
        changes.listeners.append(partial(uncompiled, self.tick))
        self.tick()

    def tick(self) -> None:
        with outside_tracers(), torch.inference_mode(False):
            self.time = torch.scalar_tensor(changes.now(), dtype=torch.int64, device="cpu")


clock = Clock()

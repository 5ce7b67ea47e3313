"""`changes.now()` as a tensor, which compiled graphs take as an input. Only they import this.

A compiled backward pass may make its stamp again, and must then get the time of its forward pass.
"""

from __future__ import annotations

from functools import partial

import torch

from .._operators import changes
from ._compiler import uncompiled
from ._private import outside_tracers


class Clock:
    """Holds a new tensor after each change, so that a forward pass keeps the old one."""

    def __init__(self) -> None:
        changes.listeners.append(partial(uncompiled, self.tick))
        self.tick()

    def tick(self) -> None:
        with outside_tracers(), torch.inference_mode(False):
            self.time = torch.scalar_tensor(changes.now(), dtype=torch.int64, device="cpu")


clock = Clock()

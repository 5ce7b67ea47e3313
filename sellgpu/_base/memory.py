"""How much memory the process may use."""

from __future__ import annotations

import os

from . import cgroups


def limit() -> int:
    """Return the bytes of memory of this machine or container."""
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *cgroups.memory_limits()])

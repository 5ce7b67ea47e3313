"""The only copy of the device code. nvcc, NVRTC and the host compiler all read these files."""

from __future__ import annotations

import re
from functools import cache
from importlib.resources import files

_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)


@cache
def source(kernel: str) -> str:
    """The file that defines `kernel`, as one text: CuPy's cache does not see included files."""
    folder = files(__name__)
    texts = {f.name: f.read_text("utf-8") for f in folder.iterdir() if f.name.endswith(".cuh")}
    definition = re.compile(rf"__global__ void[^;{{]*\b{kernel}\(")
    (home,) = (name for name, text in texts.items() if definition.search(text))

    def expand(name: str) -> str:
        text = texts.pop(name, "").replace("#pragma once", "")
        return _INCLUDE.sub(lambda match: expand(match[1]), text)

    return expand(home) + "using namespace sell;\n"

"""The only copy of the device code. nvcc, NVRTC and the host compiler all read these files."""

from __future__ import annotations

import re
from functools import cache
from importlib.resources import files

_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)


@cache
def source(instantiation: str) -> str:
    """The files that define the names in it, as one text: CuPy's cache does not see includes."""
    folder = files(__name__)
    texts = {f.name: f.read_text("utf-8") for f in folder.iterdir() if f.name.endswith(".cuh")}
    kernel, *steps = instantiation.split("<")[:-1]
    definitions = [rf"__global__ void[^;{{]*\b{kernel}\("]
    definitions += [rf"(struct |^SELL_[A-Z]+\(){step}\b" for step in steps]
    homes = [name for d in definitions for name in texts if re.search(d, texts[name], re.MULTILINE)]

    def expand(name: str) -> str:
        text = texts.pop(name, "").replace("#pragma once", "")
        return _INCLUDE.sub(lambda match: expand(match[1]), text)

    return "".join(map(expand, homes)) + "using namespace sell;\n"

"""The only copy of the device code. nvcc, NVRTC and the host compiler all read these files."""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path

_FOLDER = Path(__file__).parent
_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)


def source(*instantiations: str) -> str:
    """The files that define the names in them, as one text: CuPy's cache does not see includes."""
    unread = dict(texts())

    def expand(file: str) -> str:
        text = unread.pop(file, "").replace("#pragma once", "")
        return _INCLUDE.sub(lambda match: expand(match[1]), text)

    names = (name for instantiation in instantiations for name in instantiation.split("<")[:-1])
    return "".join(expand(_home(name)) for name in names) + "using namespace sell;\n"


@cache
def texts() -> dict[str, str]:
    """Returns the text of each kernel file, by the name that includes it."""
    paths = sorted(_FOLDER.rglob("*.cuh"))
    return {path.relative_to(_FOLDER).as_posix(): path.read_text("utf-8") for path in paths}


@cache
def _home(name: str) -> str:
    definition = rf"(__global__ void[^;{{]*\b{name}\(|(struct |^SELL_[A-Z]+\(){name}\b)"
    for file, text in texts().items():
        if name in text and re.search(definition, text, re.MULTILINE):
            return file
    raise LookupError(f"no file in {_FOLDER} defines {name}")

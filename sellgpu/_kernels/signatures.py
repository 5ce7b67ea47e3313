"""Reads a kernel's signature from its declaration, for the GPU's launcher.

The letters are those of `csrc/signature.hpp`, which takes them from the compiler. That cannot serve
the `cupy` back end, which compiles instantiations that no build has.
"""

from __future__ import annotations

import re
from functools import cache

from . import texts

_DECLARATION = re.compile(
    r"template <([^>]*)>\s*__global__ void\s+(?:__launch_bounds__\([^)]*\)\s*)?(\w+)\(([^)]*)\)"
)
_PARAMETER = re.compile(
    r"\s*(?:\[\[\w+\]\]\s*)?(?:const\s+)?(\w+)(?:<([^>]*)>)?([^,]*),"
)  # its type's name, that type's template arguments, and the rest
_KINDS = {"i64": "i", "Stage": "i", "double": "r", "complex128": "c"}
_VIEWS = {"Pattern": "p", "Csr": "m", "CsrOut": "m", "Unsorted": "u"}
_ELEMENTS = {"float32": "f", "float64": "d", "double": "d", "complex64": "F", "complex128": "D"}
_WIDER = {"f": "d", "F": "D"}


@cache
def signature(instantiation: str) -> str:
    """Returns two letters for each parameter of a kernel such as `find_strong<float64>`."""
    name, _, arguments = instantiation.removesuffix(">").partition("<")
    template, parameters = _declarations()[name]
    names = [part.partition("=")[0].split()[-1] for part in template.split(",")]
    types = dict(zip(names, arguments.split(","), strict=False))
    found = _PARAMETER.findall(parameters + ",")
    return "".join(_letters(kind, argument, rest, types) for kind, argument, rest in found)


def _letters(name: str, argument: str, rest: str, types: dict[str, str]) -> str:
    def element(spelling: str) -> str:
        spelling = types.get(spelling, spelling)
        if integer := re.fullmatch(r"(?:[iu]|u?int)(\d+)", spelling):
            return str(int(integer[1]) // 8)
        return _ELEMENTS.get(spelling, ".")

    if "*" not in rest:
        return _VIEWS[name] + element(argument) if name in _VIEWS else _KINDS[name] + "."
    if name == "Wide":
        return "a" + _WIDER.get(element(argument), element(argument))
    return "a" + (element(name) if rest.count("*") == 1 else ".")


@cache
def _declarations() -> dict[str, tuple[str, str]]:
    """Returns each kernel's template parameters and parameters."""
    found = (match for text in texts().values() for match in _DECLARATION.findall(text))
    return {name: (template, parameters) for template, name, parameters in found}

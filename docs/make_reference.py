"""Prints reference.md, from the docstrings of all public names. `make reference` runs it."""

from __future__ import annotations

import importlib
import inspect
import pkgutil
import re
import textwrap
from collections.abc import Iterator
from typing import Any

import sellgpu

LISTS = ("Parameters", "Other Parameters", "Attributes", "Returns", "Yields", "Raises", "Warns")


def public_modules() -> Iterator[Any]:
    yield sellgpu
    for module in pkgutil.iter_modules(sellgpu.__path__):
        if not module.name.startswith("_"):
            yield importlib.import_module(f"sellgpu.{module.name}")


def members(owner: Any) -> Iterator[tuple[str, Any]]:
    """Of a module, or those of a class that have a docstring of ours."""
    if inspect.ismodule(owner):
        found = {name: getattr(owner, name) for name in owner.__all__}
    else:
        ours = [base for base in owner.__mro__ if base.__module__.startswith("sellgpu")]
        found = {
            name: value
            for base in ours[::-1]
            for name, value in vars(base).items()
            if value.__doc__
        }
    for name, value in sorted(found.items(), key=lambda item: item[0].lower()):
        if isinstance(value, classmethod | staticmethod):
            value = getattr(owner, name)
        if not name.startswith("_") and (callable(value) or isinstance(value, property)):
            yield name, value


def public_objects(module: Any) -> Iterator[tuple[int, str, Any]]:
    """With the level of each one's heading."""
    for name, value in members(module):
        yield 3, f"{module.__name__}.{name}", value
        if inspect.isclass(value):
            yield from ((4, f"{name}.{part}", item) for part, item in members(value))


def signature(value: Any) -> str:
    """Without annotations: the docstring has the types, in words."""
    if isinstance(value, property):
        return ""
    parameters = inspect.signature(value).parameters.values()
    plain = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(plain))


def markdown(docstring: str) -> Iterator[str]:
    """The paragraphs of a numpydoc docstring."""
    summary, *sections = re.split(r"(?m)^([A-Z][\w ]+)\n-{3,}\n", docstring)
    yield summary.strip()
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title == "Examples":
            yield f"```pycon\n{body.strip()}\n```"
        elif title in LISTS:
            yield f"{title}:"
            yield "\n".join(map(list_item, re.split(r"\n(?=\S)", body.strip())))
        else:
            yield f"{title}: {body.strip()}"


def list_item(text: str) -> str:
    head, _, description = text.partition("\n")
    name, _, kind = head.partition(" : ")
    item = f"`{name}`" + f" ({kind})" * bool(kind) + f": {description}" * bool(description)
    return textwrap.fill(
        " ".join(item.split()), 110, initial_indent="- ", subsequent_indent="  ",
        break_long_words=False, break_on_hyphens=False,
    )  # fmt: skip


def paragraphs() -> Iterator[str]:
    yield "# Reference"
    yield "`make reference` writes this page from the docstrings."
    for module in public_modules():
        yield f"## {module.__name__}"
        yield from markdown(inspect.getdoc(module) or "")
        for level, name, value in public_objects(module):
            if not (docstring := inspect.getdoc(value)):
                raise SystemExit(f"{name} has no docstring")
            yield f"{'#' * level} `{name}{signature(value)}`"
            yield from markdown(docstring)


if __name__ == "__main__":
    print("\n\n".join(paragraphs()))

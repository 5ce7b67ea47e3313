"""The `sellgpu` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from . import _demo
from ._backends import FACTORIES, Unavailable
from ._version import __version__


def _side(text: str) -> int:
    if not text.isdecimal() or int(text) < 2:
        raise argparse.ArgumentTypeError(f"must be an integer of 2 or more, not {text!r}")
    return int(text)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="sellgpu", description="Fast sparse products on the GPU.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    demo = commands.add_parser("demo", help="solve a finite-element problem and time the product")
    demo.add_argument("--side", type=_side, default=100, help="unknowns per edge (default: 100)")
    demo.add_argument("--backend", choices=["auto", *FACTORIES], default="auto")
    args = parser.parse_args(arguments)
    try:
        return 0 if _demo.run(args.side, args.backend) else 1
    except (Unavailable, ValueError, MemoryError) as error:
        print(f"sellgpu: {error}", file=sys.stderr)
        return 1

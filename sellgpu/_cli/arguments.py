"""The arguments that several commands share, and the matrix that they name."""

from __future__ import annotations

import argparse
import ast
import contextlib
import errno
import importlib
import os
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from .._backends import FACTORIES
from .._base.types import VALUE_TYPES
from .._io import load
from .._io.petsc_values import SIZES
from .._io.reading import split_name
from .._io.triangles import SYMMETRIES
from .._io.writing import suffix_of
from .._matrix import SELLMatrix, stored_of
from .._sell.options import parse_options
from .report import Report, busy

PICTURE_SUFFIXES = (".png", ".svg", ".pdf")


def declare_backend(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--backend", choices=["auto", *FACTORIES], help="default: the first that works"
    )


def declare_matrix(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        metavar="FILE",
        help="a Matrix Market, Harwell-Boeing, NumPy, MATLAB, Octave or PETSc file, which may be "
        "in an archive; FILE:NAME names one of several matrices",
    )
    parser.add_argument(
        "--symmetry",
        choices=SYMMETRIES,
        help="for a file of one triangle: general takes it as it is, and the others mirror it",
    )
    parser.add_argument(
        "--petsc-dtype", choices=[*SIZES], help="the scalar type of the PETSc that wrote the files"
    )
    declare_backend(parser)
    parser.add_argument(
        "--dtype", choices=[dtype.name for dtype in VALUE_TYPES], help="default: that of the file"
    )
    parser.add_argument(
        "--option",
        metavar="NAME=VALUE",
        type=_option,
        action="append",
        default=[],
        help="another option of SELLMatrix, such as sigma=256; may be repeated",
    )


def declare_plot(parser: argparse.ArgumentParser, subject: str) -> None:
    parser.add_argument(
        "--plot", metavar="PNG", type=ending_in(PICTURE_SUFFIXES), help=f"draw {subject}"
    )


def at_least(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"must be an integer of {least} or more, not {text!r}")
        return int(text)

    return parse


def ending_in(suffixes: tuple[str, ...]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        try:
            suffix_of(text, suffixes)
        except ValueError as error:
            raise argparse.ArgumentTypeError(error) from None
        return text

    return parse


def _option(text: str) -> tuple[str, Any]:
    name, _, word = text.partition("=")
    if name in ("backend", "dtype"):
        raise argparse.ArgumentTypeError(f"write --{name} {word}")
    value: Any = word
    with contextlib.suppress(ValueError, SyntaxError):
        value = ast.literal_eval(word)
    try:
        parse_options({name: value})
    except (TypeError, ValueError) as error:
        raise argparse.ArgumentTypeError(error) from None
    return name, value


def matrix_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the given options of `SELLMatrix`, except for the dtype."""
    return {"backend": args.backend} | dict(args.option)


def load_matrix(args: argparse.Namespace, report: Report) -> SELLMatrix:
    with busy("loading"):
        A = load(
            args.file,
            dtype=args.dtype,
            symmetry=args.symmetry,
            petsc_dtype=args.petsc_dtype,
            **matrix_options(args),
        )
    report.add(file=args.file)
    describe_matrix(A, report)
    return A


def describe_matrix(A: SELLMatrix, report: Report) -> None:
    rows, columns = A.shape
    text = f"{rows:,} x {columns:,}, {A.nnz:,} entries of {A.dtype}"
    report.line("matrix", text, shape=A.shape, nnz=A.nnz, dtype=A.dtype.name)
    describe_backend(A, report)


def describe_backend(A: SELLMatrix, report: Report) -> None:
    hardware = stored_of(A).backend.describe()
    report.line("back end", f"{A.backend}: {hardware}", backend=A.backend, hardware=hardware)


def describe_options(A: SELLMatrix, report: Report) -> None:
    """Report the options that shape the layout, ready to paste into `SELLMatrix` or `load`."""
    implied = {"compress": True, "storage_dtype": A.dtype.name, "dtype": "float64"}
    shown = (
        f"{name}={value!r}"
        for name, value in A.options.items()
        if name not in ("backend", "device", "threads") and value != implied.get(name)
    )
    report.line("options", ", ".join(shown), options=dict(A.options))


def check_outputs(outputs: list[str | None], inputs: list[str | None]) -> None:
    """Refuse an output that cannot be written or is an input, before any work is spent on it."""
    files = [split_name(path)[0] for path in inputs if path]
    for output in map(Path, filter(None, outputs)):
        if not output.parent.is_dir():
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(output.parent))
        if output.exists() and any(map(output.samefile, files)):
            raise ValueError(f"{output} is an input, and would be overwritten")


def import_optional(package: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise ImportError(f"{purpose} needs {package}: pip install {package}") from error

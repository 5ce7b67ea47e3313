"""What the GPU and CPU contests share: the command line, the check and the table."""

from __future__ import annotations

import argparse
import json
import os
import platform
import re
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from applied import APPLIED
from loading import MESHES, OTHER_MESHES, files
from suite import SUITE

from sellgpu import SELLMatrix
from sellgpu._matrix import stored_of
from sellgpu._operators.interface import ONE, ZERO
from sellgpu._operators.workspace import Workspace

Row = dict[str, float | None]


class Problem(NamedTuple):
    a: sp.csr_array
    x: np.ndarray
    exact: np.ndarray  # A x in double precision
    bound: np.ndarray  # each row's allowed error


def option(text: str) -> tuple[str, object]:
    name, value = text.split("=", 1)
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


def arguments(
    description: str | None, scale: float, *parents: argparse.ArgumentParser
) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=description, parents=parents, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=SUITE)
    parser.add_argument("--matrices", type=Path, help="the folder of real matrices, as .npz files")
    parser.add_argument("--dtype", default="float64", choices=("float32", "float64"))
    parser.add_argument("--scale", type=float, default=scale)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--option", type=option, action="append", default=[], help="NAME=VALUE for SELLMatrix"
    )
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    args.options = dict(args.option)
    groups = {"applied": APPLIED, "meshes": MESHES, "other_meshes": OTHER_MESHES}
    args.names = [name for given in args.names for name in groups.get(given, [given])]
    if args.names == ["files"]:
        args.names = files(args.matrices) if args.matrices else []
        if not args.names:
            parser.error("`files` needs --matrices, a folder with .npz files")
    return args


def problem(a: sp.csr_array, args: argparse.Namespace) -> Problem:
    """Every contestant gets the same values: those that `storage_dtype`, if given, can hold."""
    for precision in (args.options.get("storage_dtype", args.dtype), args.dtype):
        a = a.astype(np.result_type(precision, np.complex64) if a.dtype.kind == "c" else precision)
    x = np.random.default_rng().uniform(-1, 1, a.shape[1]).astype(a.dtype)
    wide = a.astype(np.result_type(a.dtype, np.float64))
    limits = np.finfo(a.dtype)
    return Problem(a, x, wide @ x, 64 * limits.eps * (abs(wide) @ abs(x)) + limits.tiny)


def check(name: str, y: np.ndarray, exact: np.ndarray, bound: np.ndarray) -> None:
    wrong = np.flatnonzero(~(abs(y - exact) <= bound))
    if wrong.size:
        raise SystemExit(
            f"{name} is wrong in {wrong.size} rows: "
            f"y[{wrong[0]}] = {y[wrong[0]]}, not {exact[wrong[0]]}"
        )


def in_stored_order_us(
    matrix: SELLMatrix, task: Problem, clock: Callable[[Callable[[], object]], float]
) -> float | None:
    """Checks and times the product as a solver calls it, if the matrix is stored renumbered."""
    stored = stored_of(matrix)
    if stored.order is None:
        return None
    backend, rows = stored.backend, stored.backend.to_host(stored.order.rows)
    x, y = backend.asarray(task.x[rows]), backend.asarray(np.full_like(task.x, np.nan))
    launch = stored.in_order(stored.order).prepare(workspace := Workspace(backend, matrix.dtype))
    product = partial(launch, workspace.keep(x), None, workspace.keep(y), ONE, ZERO)
    product()
    check("sellgpu in its own order", backend.to_host(y), task.exact[rows], task.bound[rows])
    return clock(product)


def processor() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores"


def cell(value: float | None) -> str:
    return f"{'-':>11}" if value is None else f"{value:11.{2 if value < 100 else 0}f}"


def summarise(table: dict[str, Row], column: str) -> dict[str, float]:
    ratios = [row[column] or 0.0 for row in table.values()]
    return {"geomean": geometric_mean(ratios), "worst": min(ratios)}


def report(machine: str, rows: Iterable[tuple[str, Row]], args: argparse.Namespace) -> None:
    print(f"{machine}; {args.dtype}, scale {args.scale}; times in microseconds")
    table: dict[str, Row] = {}
    for name, row in rows:
        if not table:
            print(" " * 22 + "".join(f"{column:>11}" for column in row))
        table[name] = row
        print(f"{name[-22:]:22}" + "".join(map(cell, row.values())), flush=True)
    summary = summarise(table, "speed-up")
    if args.json:
        args.json.write_text(
            json.dumps(
                {"machine": machine, "dtype": args.dtype, **summary, "rows": table}, indent=1
            )
        )
    figures = "geomean {geomean:.2f}x, worst {worst:.2f}x"
    print("over the best peer:", figures.format_map(summary))
    print("with vectors in the stored order:", figures.format_map(summarise(table, "in order")))

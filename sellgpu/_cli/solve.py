"""`sellgpu solve` solves a linear system from files, and reports its true residual."""

from __future__ import annotations

import argparse
import math
import sys
from dataclasses import asdict
from typing import Any

import numpy as np

from .. import linalg
from .._io.reading import read_matrix, read_points, read_vector
from .._io.writing import VECTOR_SUFFIXES, write_vector
from .._matrix import SELLMatrix
from ..linalg._attempts import METHODS, Choice
from ..linalg._by_name import DIRECT, HOST_LU, PRECONDITIONERS
from ..linalg._context import SolverContext
from ..linalg._hints import Hints
from ..linalg._options import Options
from ..linalg._refinement import SOLVED
from .arguments import (
    at_least,
    check_outputs,
    declare_matrix,
    declare_plot,
    ending_in,
    import_optional,
    load_matrix,
)
from .report import Report, Status, busy, duration
from .timing import timed


def declare(parser: argparse.ArgumentParser) -> None:
    declare_matrix(parser)
    add = parser.add_argument
    add("--rhs", metavar="FILE", help="b, which may be in the matrix's own file (default: ones)")
    add("--method", choices=["auto", *METHODS], help="default: auto")
    add(
        "--preconditioner",
        choices=["auto", "none", *PRECONDITIONERS],
        help="default: none, or auto with no --method",
    )
    add("--coordinates", metavar="FILE", help="of a solid's nodes or of the vertices, one to a row")
    add("--gradient", metavar="FILE", help="from the vertices to the edges, for edge elements")
    add("--rtol", type=_tolerance, help="default: 1e-8, or 1e-5 in single precision")
    add("--maxiter", type=at_least(1), help="default: 10 times the unknowns")
    add("--out", metavar="FILE", type=ending_in(VECTOR_SUFFIXES), help="x, as .npy, .mtx or .txt")
    declare_plot(parser, "the residual against the iterations")


def _tolerance(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"must be a number of 0 or more, not {text!r}")


def run(args: argparse.Namespace, report: Report) -> Status:
    check_outputs([args.out, args.plot], [args.file, args.rhs, args.coordinates, args.gradient])
    if args.plot:
        import_optional("matplotlib", "--plot")
    A = load_matrix(args, report)
    b = _right_side(A, args.rhs, args.petsc_dtype)
    report.line("right side", args.rhs or "all ones, since there is no --rhs", rhs=args.rhs)
    method, name = args.method or "auto", args.preconditioner or ("none" if args.method else "auto")
    _check_choices(A, method, name)
    hints = _read_hints(args, method)
    hints.check(name)
    rtol = args.rtol
    if rtol is None:
        rtol = 1e-8 if np.finfo(A.dtype).bits == 64 else 1e-5

    M, setup = None if name == "none" else name, 0.0
    if name in PRECONDITIONERS:  # An automatic solve makes its preconditioners as it goes.
        with busy("preconditioner"):
            M, setup = timed(lambda: PRECONDITIONERS[name].made_of(A, hints))
        report.line("set-up", f"{name} in {duration(setup)}")
    report.add(setup_seconds=setup)

    settings = {"rtol": rtol, "maxiter": args.maxiter, "progress": sys.stderr.isatty()}
    if name == "auto":
        settings |= {"coordinates": hints.coordinates, "gradient": hints.gradient}
    has_defaults = name == "auto" and args.rtol is None
    context = SolverContext(A, Options(method, M, **settings), replaces_direct=has_defaults)
    result, seconds = timed(lambda: context.solve(b))
    # From x = 0, the first residual is the one that rtol refers to.
    first = float(result.history[0]) or 1.0
    label = _describe_attempts(result, name, first, report)
    if "auto" in (method, name):
        report.add(attempts=[asdict(attempt) for attempt in result.attempts])
    is_solved = result.outcome in SOLVED
    report.line(
        "outcome",
        f"{result.outcome} after {result.iterations:,} iterations in {duration(seconds)}",
        outcome=result.outcome,
        converged=result.outcome == "converged",
        iterations=result.iterations,
        seconds=seconds,
    )
    relative = result.residual / first
    reference = "A.H @ b, in the normal equations" if result.method == "lsmr" else "b"
    if (stored := A.options["storage_dtype"]) != A.dtype.name:
        reference += f", for the matrix as rounded to {stored}"
    facts = {"residual": result.residual, "relative_residual": relative, "rtol": rtol}
    report.line("true residual", f"{relative:.1e} of {reference}; the aim was {rtol:.1e}", **facts)

    if args.out:
        write_vector(args.out, result.x)
        report.line("solution" if is_solved else "last iterate", args.out, out=args.out)
    if args.plot:
        from . import pictures

        pictures.save(args.plot, pictures.of_solve(result, first, rtol, label), args.file)
        report.line("picture", args.plot, plot=args.plot)
    return Status.SUCCESS if is_solved else Status.NOT_CONVERGED


def _describe_attempts(result: linalg.KrylovResult, name: str, first: float, report: Report) -> str:
    """Report what the solve has tried, and return the words for what gave its result."""
    given = name if name in PRECONDITIONERS else None
    for attempt in result.attempts if len(result.attempts) > 1 else ():
        choice = Choice(attempt.method, attempt.preconditioner or given, attempt.restart)
        text = f"{choice}: {attempt.outcome}"
        if attempt.iterations:
            text += f" after {attempt.iterations:,} iterations, at {attempt.residual / first:.1e}"
        report.line("tried", text)
    used = result.preconditioner or given
    label = str(Choice(str(result.method), used, result.restart))
    report.line(
        "method",
        label + (", which factorises A" if used in (DIRECT, HOST_LU) else ""),
        method=result.method,
        preconditioner=used or "none",
    )
    return label


def _read_hints(args: argparse.Namespace, method: str) -> Hints:
    coordinates = gradient = None
    if args.coordinates is not None:
        coordinates = read_points(args.coordinates, args.petsc_dtype)
    if args.gradient is not None:
        gradient, *_ = read_matrix(args.gradient, "general", args.petsc_dtype)
    return Hints(method, coordinates, gradient)


def _right_side(A: SELLMatrix, path: str | None, petsc_dtype: str | None) -> Any:
    """Return the right-hand side, in the precision of `A`."""
    if path is None:
        return np.ones(A.shape[0], A.dtype)
    given = read_vector(path, A.shape[0], petsc_dtype)
    with np.errstate(over="ignore"):
        b = given.astype(np.result_type(A.dtype, 1j) if given.dtype.kind == "c" else A.dtype)
    if not (finite := np.isfinite(b)).all():
        raise ValueError(f"{path}: number {finite.argmin() + 1} is not finite in {b.dtype}")
    if (abs(b) < np.finfo(b.dtype).smallest_normal).all() and (b != given).any():
        raise ValueError(f"{path}: its numbers are too small for {b.dtype}; use a wider --dtype")
    return b


def _check_choices(A: SELLMatrix, method: str, preconditioner: str) -> None:
    if method not in ("lsmr", "auto") and A.shape[0] != A.shape[1]:
        raise ValueError(f"{method} needs a square matrix; use --method lsmr")
    is_lsmr = method == "lsmr" or A.shape[0] != A.shape[1]
    if is_lsmr and preconditioner not in ("none", "auto"):
        raise ValueError("lsmr takes no preconditioner")

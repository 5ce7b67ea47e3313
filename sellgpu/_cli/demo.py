"""`sellgpu demo` takes a finite-element problem from SciPy's matrix to a checked solution."""

from __future__ import annotations

import argparse
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import cg

from .._base.types import Array
from .._io import memory
from .._matrix import SELLMatrix
from ..linalg import krylov, multigrid
from .arguments import at_least, declare_backend, describe_backend
from .report import Report, Status, busy, duration
from .timing import compare, contenders_for, timed

TOLERANCE = 1e-8


def heat_step(side: int) -> Any:
    """Return the matrix of an implicit step of heat flow, on trilinear elements in a cube.

    It has ``side**3`` unknowns. The mesh is graded, so the values vary from row to row, as in most
    real problems.
    """
    sizes = np.geomspace(1, 3, side + 1)

    def assemble(diagonal: Any, beside: Any) -> Any:
        bands = [beside[1:-1], diagonal[:-1] + diagonal[1:], beside[1:-1]]
        return scipy.sparse.diags_array(bands, offsets=[-1, 0, 1], format="csr")

    def kron(a: Any, b: Any) -> Any:
        return scipy.sparse.kron(a, b, format="csr")

    stiffness, mass = assemble(1 / sizes, -1 / sizes), assemble(sizes / 3, sizes / 6)
    plane_stiffness = kron(stiffness, mass) + kron(mass, stiffness)
    return kron(stiffness + mass / 4, kron(mass, mass)) + kron(mass, plane_stiffness)


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--side", type=at_least(2), default=100, help="unknowns per edge (default: 100)"
    )
    declare_backend(parser)


def run(args: argparse.Namespace, report: Report) -> Status:
    memory.check_claim(args.side**3, args.side**3, 27 * args.side**3)
    with busy("assembling"):
        a = heat_step(args.side)
    b = np.random.default_rng(0).random(a.shape[0])
    title = f"Heat flow on trilinear elements: {a.shape[0]:,} unknowns, {a.nnz:,} entries"
    report.line(title, shape=a.shape, nnz=a.nnz)

    with busy("converting"):
        A, seconds = timed(lambda: SELLMatrix(a, backend=args.backend))
    describe_backend(A, report)
    size = A.stats.bytes_per_nonzero
    text = f"{duration(seconds)}, with any first-time compilation; {size:.1f} bytes per entry"
    report.line("conversion", text, conversion_seconds=seconds, bytes_per_nonzero=size)

    solves = {}
    for name, title, solver in (
        ("scipy", "SciPy's cg", _solve_by_scipy),
        ("sellgpu", "sellgpu's cg", _solve_by_sellgpu),
        ("multigrid", "with multigrid", _solve_with_multigrid),
    ):
        with busy(title):
            x, iterations, seconds = solver(A, b)
        residual = float(np.linalg.norm(b - a @ x) / np.linalg.norm(b))
        text = f"{iterations} iterations in {duration(seconds)}, true residual {residual:.1e}"
        report.line(title, text + "; its set-up is included" * (name == "multigrid"))
        solves[name] = {"iterations": iterations, "seconds": seconds, "residual": residual}
    report.add(cg=solves)

    compare(contenders_for(a, A, b), report)
    solved = all(solve["residual"] < 10 * TOLERANCE for solve in solves.values())
    return Status.SUCCESS if solved else Status.ERROR


def _solve_by_scipy(A: SELLMatrix, b: Array) -> tuple[Array, int, float]:
    """Run SciPy's solver on sellgpu's products, which is the one-line change."""
    steps: list[None] = []
    (x, _), seconds = timed(lambda: cg(A, b, rtol=TOLERANCE, callback=lambda _: steps.append(None)))
    return x, len(steps), seconds


def _solve_by_sellgpu(A: SELLMatrix, b: Array) -> tuple[Array, int, float]:
    """Run the whole solve on the back end."""
    krylov(A, b, method="cg", maxiter=2)  # Its kernels are compiled or loaded on first use.
    result, seconds = timed(lambda: krylov(A, b, method="cg", rtol=TOLERANCE))
    return result.x, result.iterations, seconds


def _solve_with_multigrid(A: SELLMatrix, b: Array) -> tuple[Array, int, float]:
    """Count the set-up too, and the first use of its kernels."""
    result, seconds = timed(lambda: krylov(A, b, method="cg", M=multigrid(A), rtol=TOLERANCE))
    return result.x, result.iterations, seconds

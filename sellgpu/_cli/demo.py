"""`sellgpu demo` solves a finite-element problem with SciPy and with sellgpu, and times both."""

from __future__ import annotations

import argparse
from typing import Any, NamedTuple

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
CPU_SIDE, GPU_SIDE = 50, 100
# SciPy's iterations times the matrix's entries. This ends its solve of a large problem in seconds.
SCIPY_BUDGET = 10**10


class Outcome(NamedTuple):
    x: Array
    iterations: int
    converged: bool


def heat_conduction(side: int) -> Any:
    """Return the stiffness matrix of heat conduction in a cube, on trilinear elements.

    It has ``side**3`` unknowns. The mesh is graded and the conductivity varies 8,000-fold, so the
    values differ from row to row and the matrix is ill-conditioned, as in most real problems.
    """
    sizes = np.geomspace(1, 2, side + 1)
    # The conductivity is a product of this factor along each axis.
    factor = 20 ** np.sin(np.linspace(0, 2 * np.pi, side + 1)) ** 2

    def assemble(diagonal: Any, beside: Any) -> Any:
        diagonal, beside = factor * diagonal, (factor * beside)[1:-1]
        bands = [beside, diagonal[:-1] + diagonal[1:], beside]
        return scipy.sparse.diags_array(bands, offsets=[-1, 0, 1], format="csr")

    def kron(a: Any, b: Any) -> Any:
        return scipy.sparse.kron(a, b, format="csr")

    stiffness, mass = assemble(1 / sizes, -1 / sizes), assemble(sizes / 3, sizes / 6)
    plane_stiffness = kron(stiffness, mass) + kron(mass, stiffness)
    return kron(stiffness, kron(mass, mass)) + kron(mass, plane_stiffness)


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--side",
        type=at_least(2),
        help=f"unknowns per edge (default: {CPU_SIDE} on a CPU, {GPU_SIDE} on a GPU)",
    )
    declare_backend(parser)


def run(args: argparse.Namespace, report: Report) -> Status:
    with busy("starting"):
        backend = _warm_up(args.backend)
    side = args.side or (CPU_SIDE if backend == "cpu" else GPU_SIDE)
    memory.check_claim(side**3, side**3, 27 * side**3)
    with busy("assembling"):
        a = heat_conduction(side)
    b = np.random.default_rng(0).random(a.shape[0])
    title = f"Heat conduction on trilinear elements: {a.shape[0]:,} unknowns, {a.nnz:,} entries"
    report.line(title, shape=a.shape, nnz=a.nnz)

    with busy("converting"):
        A, seconds = timed(lambda: SELLMatrix(a, backend=backend))
    describe_backend(A, report)
    size = A.stats.bytes_per_nonzero
    text = f"{duration(seconds)}; {size:.1f} bytes per entry"
    report.line("conversion", text, conversion_seconds=seconds, bytes_per_nonzero=size)

    solves, status = {}, Status.SUCCESS
    for name, title, solve in (
        ("scipy", "SciPy's cg", lambda: _solve_by_scipy(a, b)),
        ("sellgpu", "sellgpu's cg", lambda: _solve_by_sellgpu(A, b, None)),
        ("multigrid", "with multigrid", lambda: _solve_by_sellgpu(A, b, multigrid(A))),
    ):
        with busy(title):
            (x, iterations, converged), seconds = timed(solve)
        residual = float(np.linalg.norm(b - a @ x) / np.linalg.norm(b))
        text = f"{iterations} iterations in {duration(seconds)}, true residual {residual:.1e}"
        text += "; its set-up is included" * (name == "multigrid")
        report.line(title, text + "; stopped unfinished" * (not converged))
        solves[name] = {"iterations": iterations, "seconds": seconds, "residual": residual}
        if name != "scipy" and not residual < 10 * TOLERANCE:
            status = Status.ERROR
    report.add(cg=solves)

    compare(contenders_for(a, A, b), report)
    return status


def _warm_up(backend: str | None) -> str:
    """Load or compile the kernels on a small problem, and return the name of the back end."""
    A = SELLMatrix(heat_conduction(12), backend=backend)
    for M in (None, multigrid(A)):
        _solve_by_sellgpu(A, np.ones(A.shape[0]), M)
    return A.backend


def _solve_by_scipy(a: Any, b: Array) -> Outcome:
    steps: list[None] = []
    maxiter = max(SCIPY_BUDGET // a.nnz, 1)
    x, info = cg(a, b, rtol=TOLERANCE, maxiter=maxiter, callback=lambda _: steps.append(None))
    return Outcome(x, len(steps), info == 0)


def _solve_by_sellgpu(A: SELLMatrix, b: Array, M: Any) -> Outcome:
    result = krylov(A, b, method="cg", M=M, rtol=TOLERANCE)
    return Outcome(result.x, result.iterations, result.outcome == "converged")

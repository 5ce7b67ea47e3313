"""`sellgpu bench` tells whether sellgpu is faster for a matrix, and how soon that pays."""

from __future__ import annotations

import argparse
import math
from typing import Any

import numpy as np
import scipy.sparse

from .._base.types import Array
from .._io import merge_options
from .._io.errors import naming
from .._io.reading import read_matrix
from .._matrix import SELLMatrix
from .._sell.options import parse_options
from .arguments import declare_matrix, describe_matrix, describe_options, matrix_options
from .report import Report, Status, busy, duration
from .timing import Contender, compare, contenders_for, timed


def declare(parser: argparse.ArgumentParser) -> None:
    declare_matrix(parser)
    parser.add_argument("--tune", action="store_true", help="first search for the fastest options")


def run(args: argparse.Namespace, report: Report) -> Status:
    with busy("loading"):
        a, A, options = _load(args)
    report.add(file=args.file)
    describe_matrix(A, report)
    if A.nnz == 0:
        raise ValueError(f"{args.file}: the matrix has no entries, so there is nothing to time")

    if args.tune:
        with busy("tuning"):
            tuned, tuning = timed(A.tuned)
        report.line("tuning", duration(tuning), tuning_seconds=tuning)
        options = dict(tuned.options)
        del tuned
    del A
    with busy("converting"):
        A, conversion = timed(lambda: SELLMatrix(a, **options))
    text = f"{duration(conversion)} from SciPy's CSR, without first-time start-up"
    report.line("conversion", text, conversion_seconds=conversion)

    x = _random_vector(A)
    contenders = contenders_for(a, A, x)
    ours = {name: contender for name, contender in contenders.items() if contender.peer}
    _check_products(a, x, list(ours.values()), np.finfo(A.options["storage_dtype"]))
    report.line("check", "equal to SciPy's product, within rounding", equal=True)

    seconds = compare(contenders, report)
    break_even = {}
    for name, contender in ours.items():
        assert contender.peer is not None
        saved, peer = seconds[contender.peer] - seconds[name], contenders[contender.peer].label
        count = break_even[contender.peer] = math.ceil(conversion / saved) if saved > 0 else None
        verdict = f"pays after {count:,} products" if count else f"never pays: {peer} is faster"
        report.line(f"against {peer}", verdict)
    report.add(pays_after=break_even)
    describe_options(A, report)
    return Status.SUCCESS


def _load(args: argparse.Namespace) -> tuple[Any, SELLMatrix, dict[str, Any]]:
    """Do as `load` does, and give the peers a CSR matrix that has not been through sellgpu."""
    a, stored, _ = read_matrix(args.file, args.symmetry, args.petsc_dtype)
    dtype = args.dtype and np.dtype(args.dtype)
    options = merge_options(parse_options(matrix_options(args)), stored, dtype)
    with naming(args.file):
        A = SELLMatrix(a, dtype=dtype, **options)  # This checks the indices before SciPy uses them.
    csr = scipy.sparse.csr_array(a.astype(np.result_type(a.dtype, A.dtype)))
    csr.sum_duplicates()
    if max(csr.nnz, *csr.shape) < 2**31:  # The peers are faster with 32-bit indices.
        csr.indices, csr.indptr = scipy.sparse.safely_cast_index_arrays(csr, np.int32)
    return csr.astype(A.dtype, copy=False), A, options


def _random_vector(A: SELLMatrix) -> Array:
    parts = np.random.default_rng(0).uniform(-1, 1, A.shape[1] * (1 + (A.dtype.kind == "c")))
    return parts.astype(np.finfo(A.dtype).dtype).view(A.dtype)


def _check_products(a: Any, x: Array, ours: list[Contender], precision: np.finfo[Any]) -> None:
    """Allow each side the error that sellgpu promises, and skip the rows that may overflow."""
    wanted, lengths = a @ x, np.diff(a.indptr) + 2.0
    with np.errstate(all="ignore"):
        scale, not_finite = abs(a) @ abs(x), np.isnan(a @ np.zeros_like(x))
        bound = 2 * lengths * (precision.eps * scale + precision.smallest_subnormal)
        for contender in ours:
            y = contender.multiply()
            y = y if isinstance(y, np.ndarray) else y.get()
            far = np.isfinite(2 * scale) & ~(abs(y - wanted) <= bound)
            if (wrong := far | (not_finite & np.isfinite(y))).any():
                row = int(wrong.argmax())
                raise RuntimeError(
                    f"the products differ in row {row}: {y[row]} from {contender.label}, and "
                    f"{wanted[row]} from SciPy. This is a fault in sellgpu"
                )

"""`sellgpu inspect`: what a matrix is like, and what sellgpu makes of it."""

from __future__ import annotations

import argparse
from dataclasses import asdict

import numpy as np

from .arguments import (
    check_outputs,
    declare_matrix,
    declare_plot,
    describe_options,
    load_matrix,
    require,
)
from .report import Report, Status, busy


def declare(parser: argparse.ArgumentParser) -> None:
    declare_matrix(parser)
    declare_plot(parser, "the pattern, the slices with their padding, and the work per block")


def run(args: argparse.Namespace, report: Report) -> Status:
    if args.plot:
        check_outputs([args.plot], [args.file])
        require("matplotlib", "--plot")
    A = load_matrix(args, report)
    a, stats = A.tocsr(), A.stats

    lengths = np.diff(a.indptr) if A.shape[0] else np.zeros(1, int)
    rows = {
        "min": int(lengths.min()),
        "median": float(np.median(lengths)),
        "mean": float(lengths.mean()),
        "max": int(lengths.max()),
        "empty": A.shape[0] - int(np.count_nonzero(lengths)),
    }
    text = "{min:,} to {max:,}, median {median:,.1f}, mean {mean:,.1f}; {empty:,} rows are empty"
    report.line("row lengths", text.format_map(rows), row_lengths=rows)
    report.line(
        "slices",
        f"{stats.slices:,}, of width {stats.mean_slice_width:,.1f} on average and "
        f"{stats.max_slice_width:,} at most",
        stats=asdict(stats),
    )
    report.line("launch", f"{stats.chunks:,} chunks in {stats.blocks:,} blocks")
    report.line("padding", f"{stats.padding_fraction:.1%} of the slots")
    csr = (a.data.nbytes + a.indices.nbytes + a.indptr.nbytes) / a.nnz if a.nnz else 0.0
    report.line(
        "size",
        f"{stats.bytes_per_nonzero:.1f} bytes per entry; CSR takes {csr:.1f}",
        csr_bytes_per_nonzero=csr,
        nbytes=A.nbytes,
    )
    describe_options(A, report)

    if args.plot:
        from . import pictures

        with busy("drawing"):
            pictures.save(args.plot, pictures.of_matrix(A, a), args.file)
        report.line("picture", args.plot, plot=args.plot)
    return Status.SUCCESS

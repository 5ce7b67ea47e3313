"""`sellgpu inspect` says what a matrix is like, and how sellgpu stores it."""

from __future__ import annotations

import argparse
from dataclasses import asdict
from typing import Any

import numpy as np

from .._matrix import SELLMatrix, stored_of
from .._sell.layout import Sharing
from .._sell.patch_layout import PatchLayout
from .._sell.slice_layout import SliceLayout
from ..linalg._auto import first_method
from . import properties
from .arguments import (
    check_outputs,
    declare_matrix,
    declare_plot,
    describe_options,
    import_optional,
    load_matrix,
)
from .report import Report, Status, busy

SHARING = {
    Sharing.STENCILS: "constant diagonals are stored once, as stencils",
    Sharing.BANDS: "a value and its mirror image are stored once, in bands",
    Sharing.TABLES: "values that repeat are stored once, in tables",
    Sharing.COLUMNS: "each column has a single value, which is stored once",
    Sharing.PAIRS: "a value and its mirror image are stored once, if both lie in one patch",
}


def declare(parser: argparse.ArgumentParser) -> None:
    declare_matrix(parser)
    declare_plot(parser, "the pattern, the slices with their padding, and the work per block")


def run(args: argparse.Namespace, report: Report) -> Status:
    if args.plot:
        check_outputs([args.plot], [args.file])
        import_optional("matplotlib", "--plot")
    A = load_matrix(args, report)
    a = A.tocsr()
    _describe_rows(a, report)
    _describe_for_solvers(A, a, report)
    _describe_layout(A, a, report)
    describe_options(A, report)

    if args.plot:
        from . import pictures

        with busy("drawing"):
            pictures.save(args.plot, pictures.of_matrix(A, a), args.file)
        report.line("picture", args.plot, plot=args.plot)
    return Status.SUCCESS


def _describe_rows(a: Any, report: Report) -> None:
    lengths = np.diff(a.indptr) if a.shape[0] else np.zeros(1, int)
    rows = {
        "min": int(lengths.min()),
        "median": float(np.median(lengths)),
        "mean": float(lengths.mean()),
        "max": int(lengths.max()),
        "empty": a.shape[0] - int(np.count_nonzero(lengths)),
    }
    text = "{min:,} to {max:,}, median {median:,.1f}, mean {mean:,.1f}"
    report.line("row lengths", text.format_map(rows), row_lengths=rows)


def _describe_for_solvers(A: SELLMatrix, a: Any, report: Report) -> None:
    empty = properties.empty_lines(a)
    text = "{rows:,} rows and {columns:,} columns have no nonzero entry".format_map(empty)
    report.line("empty", text, empty=empty)
    if a.shape[0] == a.shape[1]:
        symmetry = properties.symmetry(A)
        report.line("symmetry", symmetry, symmetry=symmetry)
        signs = properties.diagonal_signs(a)
        text = "{positive:,} positive, {negative:,} negative, {zero:,} zero"
        text += ", {other:,} complex or NaN" if signs["other"] else ""
        report.line("diagonal", text.format_map(signs), diagonal=signs)
        dominant = properties.dominant_rows(a)
        text = "{strictly:,} rows are strictly dominant, {weakly:,} weakly, and {not:,} are not"
        report.line("dominance", text.format_map(dominant), dominant_rows=dominant)
    else:
        report.add(symmetry=None, diagonal=None, dominant_rows=None)
    method = first_method(A)
    report.line("solver", f"'sellgpu solve --method auto' would start with {method}", method=method)


def _describe_layout(A: SELLMatrix, a: Any, report: Report) -> None:
    stats = A.stats
    report.line(
        "slices",
        f"{stats.slices:,}, of width {stats.mean_slice_width:,.1f} on average and "
        f"{stats.max_slice_width:,} at most",
        stats=asdict(stats),
    )
    report.line("launch", f"{stats.chunks:,} chunks in {stats.blocks:,} blocks")
    report.line("padding", f"{stats.padding_fraction:.1%} of the slots")
    _describe_order(A, report)
    _describe_values(A, report)
    csr = (a.data.nbytes + a.indices.nbytes + a.indptr.nbytes) / a.nnz if a.nnz else 0.0
    report.line(
        "size",
        f"{stats.bytes_per_nonzero:.1f} bytes per entry; CSR takes {csr:.1f}",
        csr_bytes_per_nonzero=csr,
        nbytes=A.nbytes,
    )


def _describe_order(A: SELLMatrix, report: Report) -> None:
    text, order = "rows and columns keep their numbers", stored_of(A).order
    if isinstance(layout := stored_of(A).layout, PatchLayout):
        text = (
            f"this is an unstructured mesh: it is stored in patches of {layout.sigma} rows, which "
            "keep their part of x in shared memory"
        )
    elif order:
        text = (
            "this is a badly numbered mesh: it is renumbered inside, so that x is read from the "
            f"cache; the order takes {order.nbytes / A.nnz:.1f} bytes per entry"
        )
    report.line("order", text, reordered=order is not None)


def _describe_values(A: SELLMatrix, report: Report) -> None:
    layout, saved, text = stored_of(A).layout, 0.0, "one is stored for each slot"
    sharing = layout.profile.sharing
    if sharing is not Sharing.NONE:
        scales = layout.column_values if isinstance(layout, SliceLayout) else None
        stored = sum(a.nbytes for a in (layout.values, scales) if a is not None)
        saved = max(layout.values.itemsize - stored / A.nnz, 0.0)
        text = f"{SHARING[sharing]}, which saves {saved:.1f} bytes per entry"
    report.line("values", text, shared_values=sharing.name.lower(), saved_bytes_per_nonzero=saved)

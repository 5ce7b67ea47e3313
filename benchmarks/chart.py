"""Draws the speed-ups from `gpu.py --json` files.

python chart.py float64.json float32.json --out ../docs/speed-up.svg
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("results", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    runs = [json.loads(path.read_text()) for path in args.results]
    names = list(runs[0]["rows"])

    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(7, 5), layout="constrained")
    thickness = 0.8 / len(runs)
    for i, run in enumerate(runs):
        bars = axes.barh(
            np.arange(len(names)) + (i + 0.5) * thickness - 0.4,
            [run["rows"][name]["speed-up"] for name in names],
            thickness,
            label=f"{run['dtype']}, mean {run['geomean']:.2f}x",
        )
        axes.bar_label(bars, fmt="%.2f", fontsize=8, padding=2)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(names)), names)
    axes.invert_yaxis()
    axes.set_xlabel(f"speed-up over the best of cuSPARSE, {runs[0]['machine'].partition(',')[0]}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(args.out, metadata={"Date": None})


if __name__ == "__main__":
    main()

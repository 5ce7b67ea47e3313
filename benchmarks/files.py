"""Times `import sellgpu`, and `sellgpu.load` beside SciPy's `mmread` plus the conversion.

    python files.py [--side N] [--rounds N]

The two take turns, on files in the page cache. Every result is checked before it is timed.
"""

from __future__ import annotations

import argparse
import gzip
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.io

import sellgpu
from sellgpu._cli.demo import heat_conduction

IMPORT = """\
import time, scipy.sparse.linalg
start = time.perf_counter()
import sellgpu
print(time.perf_counter() - start)
"""


def files(folder: Path, side: int) -> Iterator[Path]:
    a = heat_conduction(side)
    forms = {
        "general": (a, {"symmetry": "general"}),
        "symmetric": (a, {"symmetry": "symmetric"}),
        "integer": ((a * (30 / a.max())).ceil().astype(int), {"symmetry": "general"}),
        "pattern": (a, {"symmetry": "general", "field": "pattern"}),
    }
    for name, (matrix, form) in forms.items():
        scipy.io.mmwrite(path := folder / f"{name}.mtx", matrix, **form)
        yield path
    packed = folder / "general.mtx.gz"
    packed.write_bytes(gzip.compress((folder / "general.mtx").read_bytes(), compresslevel=6))
    yield packed


def by_scipy(path: Path) -> sellgpu.SELLMatrix:
    return sellgpu.SELLMatrix(scipy.io.mmread(path, spmatrix=False))


def seconds(read, path: Path) -> float:
    start = time.perf_counter()
    read(path)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=55, help="of the cube of finite elements")
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    sellgpu.show_config()

    # An installed package has its bytecode, and so will this one after the first round.
    command, env = [sys.executable, "-c", IMPORT], os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    imports = [float(subprocess.check_output(command, env=env)) for _ in range(args.rounds + 1)][1:]
    print(f"\nimport sellgpu, after scipy.sparse.linalg: {np.median(imports) * 1e3:.0f} ms\n")

    print("| file | MB | mmread and SELLMatrix | load | median ratio |")
    print("| --- | ---: | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as folder:
        for path in files(Path(folder), args.side):
            if (sellgpu.load(path).tocsr() != by_scipy(path).tocsr()).nnz:
                raise SystemExit(f"{path.name} is read wrongly")
            theirs, ours = np.transpose(
                [(seconds(by_scipy, path), seconds(sellgpu.load, path)) for _ in range(args.rounds)]
            )
            print(
                f"| {path.name} | {path.stat().st_size / 1e6:.0f} | {np.median(theirs):.2f} s "
                f"| {np.median(ours):.2f} s | {np.median(ours / theirs):.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()

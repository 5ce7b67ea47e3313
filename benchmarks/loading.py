"""Builds the benchmark matrices by name, and keeps them in the folder for temporary files.

A name is a family of suite.py, applied.py, meshes.py or other_meshes.py, or `file:X`, `tiled:X` or
`own:X`. X is the name of a real matrix in a folder, or the path of an .npz file.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path

import applied
import numpy as np
import scipy.sparse as sp
import suite

MESHES = ["tri_p2", "tet_p1", "tet_p2", "tet_solid", "maxwell", "stokes", "transport", "acoustics"]
OTHER_MESHES = [
    "quad_q2", "hex_q1", "ell_p1", "ring_p3_rcm", "ball_cr", "ball_p1_random", "plate_p2_morton",
    "pipe_solid_rcm", "darcy_rt",
]  # fmt: skip


def assemble(name: str, scale: float, rng: suite.Rng) -> sp.csr_array:
    module = import_module("meshes" if name in MESHES else "other_meshes")  # which need scikit-fem
    return getattr(module, name)(scale, rng)


FAMILIES = suite.FAMILIES | applied.FAMILIES
FAMILIES |= {name: partial(assemble, name) for name in MESHES + OTHER_MESHES}
FROM_FILES = {
    "file": lambda path, scale, rng: sp.csr_array(sp.load_npz(path)),
    "tiled": suite.tiled,
    "own": applied.own,
}


def files(folder: Path) -> list[str]:
    return [f"file:{path.stem}" for path in sorted(folder.glob("*.npz"))]


def source_of(name: str, folder: Path | None) -> Path | None:
    how, _, source = name.partition(":")
    if name in FAMILIES:
        return None
    if how not in FROM_FILES:
        raise SystemExit(f"{name} is not file:X, tiled:X, own:X or one of {', '.join(FAMILIES)}")
    path = Path(source) if source.endswith(".npz") else (folder or Path()) / f"{source}.npz"
    if not path.is_file():
        raise SystemExit(f"{name} needs {path}: name its folder with --matrices")
    return path


def build(name: str, scale: float = 1.0, seed: int = 0, path: Path | None = None) -> sp.csr_array:
    rng = np.random.default_rng(seed)
    if path is None:
        a = FAMILIES[name](scale, rng)
    else:
        a = FROM_FILES[name.partition(":")[0]](path, scale, rng)
    a.indices, a.indptr = a.indices.astype(np.int32), a.indptr.astype(np.int32)
    return a


def cached(name: str, source: Path | None, scale: float, seed: int) -> Path:
    path = Path(tempfile.gettempdir()) / f"sell-suite-{name.replace('/', '_')}-{scale}-{seed}.npz"
    if not path.exists():
        unfinished = path.with_suffix(".part.npz")
        sp.save_npz(unfinished, build(name, scale, seed, source), compressed=False)
        unfinished.rename(path)
    return path


def load(
    names: Sequence[str], scale: float = 1.0, seed: int = 0, folder: Path | None = None
) -> Iterator[tuple[str, sp.csr_array]]:
    """Builds every matrix before yielding the first, so that no timing shares the host."""
    sources = [source_of(name, folder) for name in names]
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        paths = list(pool.map(partial(cached, scale=scale, seed=seed), names, sources))
    for name, path in zip(names, paths, strict=True):
        yield name, sp.csr_array(sp.load_npz(path))

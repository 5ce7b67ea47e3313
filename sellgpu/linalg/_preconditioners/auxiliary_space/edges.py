"""The edges of a mesh, read from its discrete gradient, and the transfers from its vertices."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from .... import _primitives as primitives
from ...._backends import Backend
from ...._base.arrays import is_sparse
from ...._base.types import Array
from ...._csr.arrays import MAX_DIMENSION, Csr, on_entries
from ...._csr.reading import read_csr
from ...._matrix import SELLMatrix, csr_of, stored_of
from ..multigrid.level_matrix import LevelMatrix
from ..multigrid.modes import check_coordinates

EDGE_WORDS = 5  # the size of `Edge` in multigrid/edges.cuh, in 8 bytes


class Edges(NamedTuple):
    """Each edge's two vertices, its entry in the gradient and its tangent, on a back end.

    The entries and the tangents are scaled to at most 1, so that no units reach a product.
    """

    backend: Backend
    records: Array  # an `Edge` in each row
    vertices: int
    axes: int

    @classmethod
    def read(cls, backend: Backend, count: int, gradient: Any, coordinates: Any) -> Edges:
        """Checks the user's arguments, for a matrix with `count` rows. Neither is kept."""
        points = check_coordinates(coordinates)
        backend.check_device("coordinates", points)
        _check_gradient(gradient, count, *points.shape)
        with backend.activate():
            records = backend.xp.empty((count, EDGE_WORDS), np.int64)
            cells = primitives.findings(backend, 4)  # `EdgeFindings`
            backend.run(
                "read_edges", (), count, _entries(backend, gradient),
                points.shape[1], backend.asarray(points, np.float64), records, cells,
            )  # fmt: skip
            found = backend.to_host(cells)
            if found[0] != primitives.NOTHING:
                raise ValueError(
                    f"row {found[0]} of gradient is not a difference of two vertices, such as -1 "
                    "and 1; auxiliary_space is for edge elements of the lowest order"
                )
            if found[1] != primitives.NOTHING:
                raise ValueError(f"the coordinates of an end of edge {found[1]} are not finite")
            exponents = (-math.frexp(greatest)[1] for greatest in found[2:].view(np.float64))
            backend.run("scale_edges", (), count, *exponents, records, grain=primitives.LIGHT)
            backend.synchronize()  # from here on any stream may use them
        return cls(backend, records, *points.shape)

    def transfers(self, A: LevelMatrix) -> tuple[Csr, Csr]:
        """Returns the gradient G, and [G, Pi_x, Pi_y, ...], where Pi interpolates a vector field.

        Both have empty rows for the edges that a boundary condition in A holds fixed.
        """
        backend, xp, rows, spaces = self.backend, self.backend.xp, len(self.records), self.axes + 1
        indptr = xp.zeros(rows + 1, np.int64)
        backend.run("count_free_ends", (), rows, self.records, A.diagonal, A.row_sums, indptr[1:])
        backend.accumulate(indptr)
        entries = primitives.last(backend, indptr)

        def allocate(parts: int, indptr: Array) -> Csr:
            arrays = (xp.empty(parts * entries, dtype) for dtype in (np.int32, np.float64))
            return Csr((rows, parts * self.vertices), indptr, *arrays)

        G, P = allocate(1, indptr), allocate(spaces, xp.zeros(rows + 1, np.int64))
        backend.run("list_transfers", (), rows, self.records, self.axes, self.vertices, G, P)
        return G, P

    def weighted(self, a: Csr, factor: float) -> Csr:
        """Returns the matrix with the entries `factor * a_ij * dot(tangent_i, tangent_j)`."""
        data = self.backend.xp.empty(len(a.data), np.float64)
        on_entries(self.backend, "weigh_by_tangents", (), a, self.records, factor, data)
        return a._replace(data=data)


def _check_gradient(gradient: Any, edges: int, vertices: int, axes: int) -> None:
    if not (is_sparse(gradient) or isinstance(gradient, SELLMatrix)):
        raise TypeError(f"gradient must be a sparse matrix, not {type(gradient).__name__}")
    if gradient.dtype.kind == "c":
        raise TypeError(f"gradient must be real, not {gradient.dtype}")
    if (shape := tuple(gradient.shape)) != (edges, vertices):
        cure = "; transpose it" if shape == (vertices, edges) else ""
        if len(shape) == 2 and shape[0] > edges and shape[1] == vertices:
            cure = "; if boundary edges were removed from A, remove the same rows of gradient"
        raise ValueError(
            f"gradient has shape {shape}, but needs a row for each of the {edges} rows of A, and a "
            f"column for each of the {vertices} rows of coordinates{cure}"
        )
    if vertices > (most := MAX_DIMENSION // (axes + 1)):
        raise ValueError(f"gradient has {vertices} columns; the limit is {most}")


def _entries(backend: Backend, gradient: Any) -> Csr:
    if not isinstance(gradient, SELLMatrix):
        return read_csr(backend, gradient, np.dtype(np.float64))
    if not stored_of(gradient).backend.shares_memory_with(backend):
        return _entries(backend, gradient.tocsr())
    csr = csr_of(gradient)
    return csr._replace(data=backend.asarray(csr.data, np.float64))

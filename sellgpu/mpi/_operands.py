"""Takes a rank's operator apart into matrices, and makes one of them, for a preconditioner.

These are the methods of `MpiRanks`, which each function takes as `ranks`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from .._base.indexing import running_starts
from .._operators.algebra import Algebra
from ._halo import Halo
from ._local import Coupling, LocalOperator, Side
from ._split import Split


def split_operator(ranks: Any, operator: LocalOperator) -> tuple[Algebra, Any]:
    """`Ranks.split`. A coupling's entries are `incoming` times the neighbours' `outgoing`.

    That product is left as terms, since SciPy's would drop the zeros that fill a block.
    """
    starts = running_starts(ranks.gather(operator.shape[1]))
    terms = [(np.empty(0, operator.dtype), np.empty(0, np.int64), np.empty(0, np.int64))]
    # A rank has no coupling for a matrix that gives it no neighbours, so only those take part.
    for halo, outgoing, incoming in operator.couplings:
        columns = starts[ranks.rank] + outgoing.rows_on_host(operator)
        sent = scipy.sparse.eye_array(len(columns), dtype=operator.dtype, format="csr")
        if outgoing.matrix is not None:
            sent = outgoing.matrix.tocsr()
        sent = scipy.sparse.csr_array(
            (sent.data, columns[sent.indices], sent.indptr), (sent.shape[0], starts[-1])
        )
        parcels = {rank: sent[piece] for rank, piece in halo.targets.pieces.items()}
        if arrived := exchange(ranks.comm, parcels, halo.sources.pieces):
            left = incoming.matrix.tocsr().tocoo()
            right = scipy.sparse.vstack(list(arrived.values()), "csr")[left.col].tocoo()
            rows = incoming.rows_on_host(operator)[left.row[right.row]]
            terms.append((left.data[right.row] * right.data, rows, right.col))
    data, *coordinates = map(np.concatenate, zip(*terms, strict=True))
    shape = operator.shape[0], starts[-1]
    return operator.own, scipy.sparse.coo_array((data, coordinates), shape)


def join_operator(
    ranks: Any, own: Algebra, outside: Any, convert: Callable[[Any], Algebra]
) -> LocalOperator:
    """`Ranks.join`."""
    starts, split = running_starts(ranks.gather(own.shape[1])), Split.of(outside, range(0))
    halo, wanted = Halo.plan(ranks.comm, split.ghosts, starts)
    couplings = []
    with ranks.all_or_none():
        if halo.sources.total or halo.targets.total:
            incoming = Side.of(own, split.border, convert(split.incoming))
            couplings.append(Coupling(halo, Side.of(own, wanted - starts[ranks.rank]), incoming))
    return LocalOperator(own, couplings, ranks.new_collective())


def exchange(comm: Any, parcels: dict[int, Any], sources: Any) -> dict[int, Any]:
    """Sends objects to ranks, and returns those of the `sources`. Each is sized as it arrives."""
    sends = [comm.isend(parcel, rank) for rank, parcel in parcels.items()]
    arrived = {rank: comm.recv(source=rank) for rank in sources}
    for send in sends:
        send.wait()
    return arrived

"""Finds an order of the rows that puts large entries on the diagonal.

The aim is the largest product of their magnitudes (Duff and Koster, SIAM J. Matrix Anal. Appl. 22,
2001). An auction comes near it with all rows at work together (Hogg and Scott, "On the use of
suboptimal matchings for scaling and ordering sparse symmetric matrices", 2015).
"""

from __future__ import annotations

import numpy as np

from .... import _primitives as primitives
from ...._csr.arrays import on_entries
from ...._csr.permutation import Order
from .input_matrix import InputMatrix

ROUNDS_PER_POLL = 32
# The auction's epsilon in each series of rounds, in units of log2 / 16. It is also how far from its
# best column a row may end up, so it grows only while rows stay unmatched.
BID_INCREMENTS = [2 << series // 16 for series in range(128)]


def match_rows(A: InputMatrix) -> Order:
    """Returns the order. Rows that win no column in the auction get those that are left."""
    backend, xp, csr, rows = A.backend, A.backend.xp, A.csr, A.csr.shape[0]
    costs = xp.empty(len(csr.indices), np.int32)
    # Each packs a column's price and a row: the offer that holds the column, and the latest bid.
    held, bids = xp.zeros(rows, np.int64), xp.zeros(rows, np.int64)
    on_entries(backend, "open_auction", (csr.data.dtype,), csr, A.row_maxima, costs, held)

    bidders = primitives.arange(backend, rows, np.int32)
    wanted, flags = xp.empty(rows, np.int32), xp.empty(rows, np.uint8)
    for step in BID_INCREMENTS:
        if not (count := len(bidders)):
            break
        bid = backend.bind_arrays("make_bids", (), count, bidders, csr, costs, held, bids, wanted)
        award = backend.bind_arrays("award_bids", (), count, bidders, wanted, bids, held, flags)
        for _ in range(ROUNDS_PER_POLL):
            bid(step)
            award()
        bidders = primitives.gather(backend, bidders, primitives.flagged(backend, flags[:count]))

    owners = xp.empty(rows, np.int32)
    backend.run("close_auction", (), rows, held, owners, flags)
    primitives.scatter(backend, owners, primitives.flagged(backend, flags), bidders)
    return Order.of(backend, owners)

"""PageRank by power iteration: `python pagerank.py [FILE]`.

In the file's matrix, an entry (i, j) is a link from page i to page j. Without one, the graph is
random.
"""

import sys

import numpy as np
import scipy.sparse as sp

import sellgpu


def random_links(pages):
    """A few pages get most of the links."""
    rng = np.random.default_rng(0)
    sources = rng.integers(pages, size=3 * pages)
    targets = (pages * rng.random(len(sources)) ** 4).astype(int)
    return sp.coo_array((np.ones(len(sources)), (sources, targets)), (pages, pages))


def pagerank(links, damping=0.85, tolerance=1e-10):
    pages = links.shape[0]
    degrees = links @ np.ones(pages)
    shares = np.divide(1, degrees, out=np.zeros(pages), where=degrees > 0)
    rank, change = np.full(pages, 1 / pages), np.inf
    while change > tolerance:
        followed = damping * (links.T @ (rank * shares))  # the transpose is built once
        # Whoever does not follow a link, or finds none, jumps to any page.
        previous, rank = rank, followed + (1 - followed.sum()) / pages
        change = abs(rank - previous).sum()
    return rank


if __name__ == "__main__":
    links = sellgpu.load(sys.argv[1]) if sys.argv[1:] else sellgpu.SELLMatrix(random_links(10**5))
    rank = pagerank(links)
    for page in np.argsort(-rank)[:5]:
        print(f"page {page:6}  {rank[page]:.5f}")

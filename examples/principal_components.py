"""The principal components of a sparse count matrix, such as that of genes in single cells."""

import numpy as np
import scipy.sparse as sp

import sellgpu
from sellgpu.linalg import aslinearoperator, svds


def simulated_counts(cells, genes, kinds, reads=150):
    """Each cell is of one kind, which reads each gene at a rate of its own."""
    rng = np.random.default_rng(0)
    rates = rng.lognormal(size=(kinds, genes)) / np.arange(10, genes + 10)
    cumulative = np.cumsum(rates, axis=1) / rates.sum(axis=1, keepdims=True)
    kind_of = rng.integers(kinds, size=cells)
    rows = np.repeat(np.arange(cells), rng.poisson(reads * rng.lognormal(0, 0.4, cells)))
    columns, draws = np.empty_like(rows), rng.random(len(rows))
    for kind in range(kinds):
        mine = kind_of[rows] == kind
        columns[mine] = np.searchsorted(cumulative[kind, :-1], draws[mine])
    return sp.csr_array((np.ones(len(rows)), (rows, columns)), shape=(cells, genes))


def centred(A):
    """Subtracts each column's mean. The result would be dense, so it stays a lazy operator."""
    ones = aslinearoperator(np.ones((A.shape[0], 1)), backend=A.backend)
    return A - ones @ aslinearoperator(A.mean(axis=0), backend=A.backend)


def principal_components(data, count):
    """Returns each row's scores, the components and their variances, with the largest first."""
    u, s, vh = svds(centred(sellgpu.SELLMatrix(data)), count)
    return (u * s)[:, ::-1], vh[::-1], s[::-1] ** 2 / (data.shape[0] - 1)


if __name__ == "__main__":
    data = simulated_counts(20_000, 5_000, kinds=12).log1p()
    scores, components, variances = principal_components(data, 50)
    total = (data.power(2).sum() - data.shape[0] * (data.mean(axis=0) ** 2).sum()) / (
        len(scores) - 1
    )
    print("per cent of the variance in the first 15:", (100 * variances[:15] / total).round(2))

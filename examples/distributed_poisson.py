"""Solves Poisson's equation on a cube, with each rank building only its own rows.

mpiexec -n 4 python distributed_poisson.py [SIDE]
"""

import sys

import numpy as np
import scipy.sparse
from mpi4py import MPI

import sellgpu.mpi

comm, side = MPI.COMM_WORLD, int(sys.argv[1]) if sys.argv[1:] else 100
n = side**3
mine = np.arange(comm.rank * n // comm.size, (comm.rank + 1) * n // comm.size)

# Rows count from this rank's first; columns are global.
rows, columns, values = [np.arange(len(mine))], [mine], [np.full(len(mine), 6.0)]
for stride in (1, side, side**2):
    for step, edge in ((-stride, 0), (stride, side - 1)):
        inside = np.flatnonzero(mine // stride % side != edge)
        rows.append(inside)
        columns.append(mine[inside] + step)
        values.append(np.full(len(inside), -1.0))
entries = np.concatenate(values), (np.concatenate(rows), np.concatenate(columns))

A = sellgpu.mpi.DistributedMatrix(scipy.sparse.coo_array(entries, (len(mine), n)))
M = sellgpu.linalg.chebyshev(A, 3)
result = sellgpu.linalg.krylov(A, np.ones(len(mine)), method="cg", M=M, rtol=1e-8)
peak = comm.reduce(result.x.max(initial=0), MPI.MAX)
if comm.rank == 0:
    print(f"{result.outcome} in {result.iterations} iterations; the peak is {peak:.4f}")

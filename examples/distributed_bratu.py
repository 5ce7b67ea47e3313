"""Solves Bratu's equation, -laplace(u) = 6 exp(u) on a square, by Newton's method on MPI ranks.

mpiexec -n 4 python distributed_bratu.py [SIDE]

Each rank has some of the bilinear elements. Those on its border also touch other ranks' rows.
"""

import sys

import numpy as np
import scipy.sparse
from mpi4py import MPI

from sellgpu.linalg import Solver
from sellgpu.mpi import DistributedMatrix

comm, side = MPI.COMM_WORLD, int(sys.argv[1]) if sys.argv[1:] else 200
n, area = (side - 1) ** 2, 1 / side**2
elements = np.arange(comm.rank * side**2 // comm.size, (comm.rank + 1) * side**2 // comm.size)

# The corners of each element. Those on the boundary, where u is 0, are no unknowns.
i, j = elements[:, None] // side + [0, 0, 1, 1], elements[:, None] % side + [0, 1, 0, 1]
nodes, is_free = (i - 1) * (side - 1) + j - 1, (i % side > 0) & (j % side > 0)
element, first, second = np.nonzero(is_free[:, :, None] & is_free[:, None, :])
places = nodes[element, first], nodes[element, second]
stiffness = np.array([[4, -1, -1, -2], [-1, 4, -2, -1], [-1, -2, 4, -1], [-2, -1, -1, 4]]) / 6

triplets = scipy.sparse.coo_array((stiffness[first, second], places), (n, n))
K, R = DistributedMatrix.assemble(triplets), DistributedMatrix.assemble(triplets)

# G gives u in the middle of this rank's elements, and its transpose spreads a load to the corners.
weights = np.full(is_free.sum(), 0.25), (np.nonzero(is_free)[0], nodes[is_free])
G = DistributedMatrix(
    scipy.sparse.coo_array(weights, (len(elements), n)), local_columns=len(K.rows)
)

solver, u = Solver(K - R, rtol=1e-8), np.zeros(len(K.rows))  # The Jacobian follows R's values.
for step in range(20):
    load = 6 * area * np.exp(G @ u)
    residual = K @ u - G.T @ load
    norm = comm.allreduce(residual @ residual) ** 0.5
    if comm.rank == 0:
        print(f"step {step}: the residual is {norm:.1e}")
    if norm < 1e-10:
        break
    R.set_values(load[element] / 16, order="given")
    u -= solver(residual)

peak = comm.reduce(u.max(initial=0), MPI.MAX)
if comm.rank == 0:
    print(f"the peak is {peak:.4f} after {step} steps")

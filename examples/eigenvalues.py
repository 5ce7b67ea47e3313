"""The lowest modes of a rectangular drum, by `eigsh` and by `lobpcg`."""

import numpy as np
import scipy.sparse as sp

import sellgpu
from sellgpu.linalg import eigsh, lobpcg


def drum(width, height):
    """The five-point Laplacian, with a fixed rim."""
    lines = [
        sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n)) for n in (width, height)
    ]
    return sp.kronsum(*lines)


def by_eigsh(A, count):
    return np.sort(eigsh(A, count, which="SA", return_eigenvectors=False))


def by_lobpcg(A, count):
    """It multiplies blocks of vectors, and takes a preconditioner."""
    guess = np.random.default_rng(0).standard_normal((A.shape[0], count))
    M = sellgpu.linalg.chebyshev(A, degree=8)
    return np.sort(lobpcg(A, guess, M=M, largest=False, tol=1e-6, maxiter=500)[0])


if __name__ == "__main__":
    A = sellgpu.SELLMatrix(drum(90, 60))
    print("eigsh ", by_eigsh(A, 4))
    print("lobpcg", by_lobpcg(A, 4))

"""The Schur form of a small matrix, on the host. That of a real matrix is real."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.linalg

from ..._base.blas import few_threads
from ..._base.types import Array


class SchurForm(NamedTuple):
    """The factors of `H = Z T Z.H`, with Z unitary and T upper triangular.

    A real T has a block `[[a, b], [c, a]]` on its diagonal for the conjugates `a +- sqrt(b c)`.
    """

    T: Array
    Z: Array

    @classmethod
    def of(cls, H: Array, locked: int) -> SchurForm:
        """Decomposes a matrix whose first `locked` columns are those of a Schur form already."""
        T, Z = H.copy(), np.eye(len(H), dtype=H.dtype)
        if locked < len(H):
            with few_threads(len(H)):
                T[locked:, locked:], Z[locked:, locked:] = scipy.linalg.schur(H[locked:, locked:])
            T[:locked, locked:] = H[:locked, locked:] @ Z[locked:, locked:]
        return cls(T, Z)

    @property
    def block_starts(self) -> Array:
        """The first row of each block that has two."""
        return np.flatnonzero(self.T.diagonal(-1))

    @property
    def values(self) -> Array:
        """The eigenvalues in the order of the diagonal, each before its conjugate."""
        T, i, values = self.T, self.block_starts, self.T.diagonal().astype(complex)
        values[i] += 1j * np.sqrt(abs(T[i, i + 1])) * np.sqrt(abs(T[i + 1, i]))
        values[i + 1] = values[i].conj()
        return values

    def whole_blocks(self, positions: Array) -> Array:
        """Returns a mask of these values and their conjugates."""
        mask, i = np.zeros(len(self.T), bool), self.block_starts
        mask[positions] = True
        mask[i] = mask[i + 1] = mask[i] | mask[i + 1]
        return mask

    def reordered(self, mask: Array) -> SchurForm:
        """Returns the form in which the flagged values come first, in their present order."""
        # LAPACK declines to swap only values that it cannot tell apart, and either will do.
        trsen = scipy.linalg.get_lapack_funcs("trsen", (self.T,))
        return SchurForm(*trsen(mask, self.T, self.Z, job="N")[:2])

    def restricted(self, mask: Array) -> SchurForm:
        """Returns T and Z for the invariant subspace of the flagged values: `H Z = Z T`."""
        (T, Z), count = self.reordered(mask), mask.sum()
        count += 0 < count < len(T) and T[count, count - 1] != 0
        return SchurForm(T[:count, :count], Z[:, :count])

    def with_real_copies(self, negligible: Array) -> SchurForm:
        """Takes a block for two equal real values if errors alone have made them complex."""
        T = self.T.copy()
        for i in self.block_starts:
            if abs(T[i + 1, i]) <= negligible[i]:
                T[i + 1, i] = 0
        return self._replace(T=T)

    def eigenvectors(self, negligible: Array) -> Array:
        """Returns those of T as unit columns, given the errors of the values.

        Back substitution for a repeated value divides one error by another. Such a quotient is
        taken as 0 here, so that the copies get independent vectors.
        """
        T, U = self.T.astype(complex), np.eye(len(self.T), dtype=complex)
        values, block_starts = self.values, self.block_starts
        for i in block_starts:  # A rotation by the block's eigenvector makes the block triangular.
            p, q = T[i, i + 1], values[i] - T[i, i]
            U[i : i + 2, i : i + 2] = np.array([[p, q], [q, p]]) / np.hypot(abs(p), abs(q))
        T, Y = U.conj().T @ T @ U, np.eye(len(T), dtype=complex)
        least = np.finfo(float).eps * (abs(values) + negligible) + np.finfo(float).tiny ** 0.5
        for i in reversed(range(len(T) - 1)):
            later = slice(i + 1, None)
            # (t[j] - t[i]) y[i, j] = T[i, i + 1 :] @ y[i + 1 :, j]
            sums, gaps = T[i, later] @ Y[later, later], values[later] - values[i]
            sums[np.maximum(abs(sums), abs(gaps)) <= negligible[later]] = 0
            Y[i, later] = sums / np.where(abs(gaps) < least[later], least[later], gaps)
            Y /= np.linalg.norm(Y, axis=0)
        Y = U @ Y
        if self.T.dtype.kind == "f":
            Y[:, values.imag == 0] = Y[:, values.imag == 0].real
            Y[:, block_starts + 1] = Y[:, block_starts].conj()
        return Y

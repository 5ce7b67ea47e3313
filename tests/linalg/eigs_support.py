"""Matrices that are not Hermitian, for the tests of eigs."""

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from numpy.testing import assert_allclose
from support import host


def drift(n, speed=0.02):
    """Diffusion with convection along a line, by central differences."""
    bands = [-1 - speed, 2, -1 + speed]
    return sp.diags_array(bands, offsets=[-1, 0, 1], shape=(n, n), format="csr")


def drift_eigenvalues(n, speed=0.02):
    return 2 - 2 * np.sqrt(1 - speed**2) * np.cos(np.pi * np.arange(1, n + 1) / (n + 1))


def chain(rng, n):
    """An irreducible Markov chain, whose columns add up to 1."""
    ring = sp.eye_array(n, k=1) + sp.eye_array(n, k=1 - n)
    rates = sp.random_array((n, n), density=5 / n, rng=rng) + ring
    return sp.csr_array(rates / rates.sum(axis=0))


def spectrum(a, key, m=None):
    """All finite eigenvalues, by ascending key."""
    w = scipy.linalg.eigvals(a.toarray().astype(complex), m if m is None else m.toarray())
    w = w[np.isfinite(w)]
    return w[np.argsort(key(w), kind="stable")]


def assert_eigenpairs(a, w, v, wanted=None, m=None, errors=1e3):
    """The vectors are normalised and have small residuals. The values are those, or conjugates."""
    w, v = host(w), host(v)
    accuracy, mv = errors * np.finfo(v.dtype).eps, v if m is None else m @ v
    norm = max(abs(a).sum(axis=1).max(), abs(w).max())
    assert_allclose(a @ v, mv * w, rtol=0, atol=accuracy * norm * abs(v).max())
    assert_allclose(abs((v.conj() * mv).sum(axis=0)), 1, accuracy)
    if wanted is not None:
        found, wanted = (np.real(x) + 1j * abs(np.imag(x)) for x in (w, wanted))
        assert_allclose(found, wanted, rtol=0, atol=accuracy * norm)

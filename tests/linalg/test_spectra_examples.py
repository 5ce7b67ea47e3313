import numpy as np
import principal_components as pca
import pytest
import scipy.linalg
import spin_chain
from numpy.testing import assert_allclose

from sellgpu import linalg


@pytest.fixture(autouse=True)
def default_backend(real_backend, no_backend_override, monkeypatch):
    monkeypatch.setenv("SELLGPU_BACKEND", real_backend)


def test_the_spin_chain():
    assert_allclose(linalg.eigsh(spin_chain.hamiltonian(4), 1, which="SA")[0], [-2])
    H, states = spin_chain.hamiltonian(8), spin_chain.states_of(8)
    wave = scipy.linalg.expm(-3j * H.toarray())[:, states == 0b01010101]
    wanted = abs(wave[states & 1 == 1]) ** 2
    assert_allclose(spin_chain.first_spin(H, 8, 3, 2), [0.5, wanted.sum() - 0.5])


def test_the_vibration_modes():
    pytest.importorskip("skfem", reason="scikit-fem is not installed")
    import vibration_modes

    stiffness, mass, nodes = vibration_modes.bar(2)
    squares = scipy.linalg.eigvalsh(stiffness.toarray(), mass.toarray())[:4]
    found = vibration_modes.frequencies(stiffness, mass, nodes, 4)
    assert_allclose(found, np.sqrt(squares) / (2 * np.pi), rtol=1e-6)


def test_the_principal_components():
    data = pca.simulated_counts(900, 300, kinds=5, reads=40).log1p()
    scores, components, variances = pca.principal_components(data, 10)
    dense = data.toarray() - data.mean(axis=0)
    assert_allclose(variances, np.linalg.eigvalsh(np.cov(dense.T))[:-11:-1], rtol=1e-12)
    assert_allclose(scores, dense @ components.T, atol=1e-12)
    assert_allclose(np.cov(scores.T), np.diag(variances), atol=1e-12)

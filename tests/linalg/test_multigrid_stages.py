"""Each stage of multigrid's set-up against a plain version, on every back end."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from support import host, native, numbers, poisson

from sellgpu import SELLMatrix, linalg
from sellgpu._matrix import csr_of, stored_of
from sellgpu.linalg._preconditioners.multigrid import aggregation, classical, coarsest, set_up
from sellgpu.linalg._preconditioners.multigrid.level_matrix import LevelMatrix

pyamg = pytest.importorskip("pyamg", reason="PyAMG is not installed")
COARSE, FINE, ISOLATED = 1, 2, 3


def network(rng, side=9):
    """A Laplacian with links over two decades, a few leaks, and one row that stands alone."""
    line = sp.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(side, side))
    links = sp.triu(sp.kron(line, line), 1, format="csr")
    links.data = 10 ** rng.uniform(-2, 0, links.nnz)
    links = links + links.T
    leaks = 0.1 * (rng.random(side**2) < 0.2)
    return sp.csr_array(sp.block_diag([sp.diags_array(links.sum(1) + leaks) - links, [[3.0]]]))


def first_level(a, backend):
    stored = stored_of(A := SELLMatrix(a, backend=backend))
    return stored.backend, LevelMatrix.of(stored.backend, csr_of(A)), lambda: stored


def strong_and_states(a, splitting):
    offsets, strong = host(splitting.strong), np.zeros(a.shape, bool)
    for row, (begin, count) in enumerate(zip(a.indptr, host(splitting.counts), strict=False)):
        strong[row, a.indices[begin + offsets[begin:][:count]]] = True
    return strong, host(splitting.standings) % 4


def test_the_smoothers_diagonal_bounds_the_spectrum_closely(backend, rng):
    a, units = network(rng, 5), sp.diags_array(10 ** rng.uniform(-4, 4, 26))
    for matrix in (a, -a, 1j * a, units @ a @ units):
        inverse = host(first_level(matrix, backend)[1].inverse_diagonal)
        values = np.linalg.eigvals(inverse[:, None] * matrix.toarray())
        assert 0.7 < values.real.max() <= 1 + 1e-12
        assert values.real.min() > 0


def test_strength_and_the_coarse_nodes(backend, rng):
    a = network(rng)
    _, level, stored = first_level(a, backend)
    method = classical.Classical.voted(level, True)
    strong, states = strong_and_states(a, splitting := method.split(method.strength(level, stored)))
    theirs = pyamg.strength.classical_strength_of_connection(sp.csr_matrix(a), 0.3, norm="min")
    assert_array_equal(strong, (theirs.toarray() != 0) & ~np.eye(len(states), dtype=bool))
    assert list(np.flatnonzero(states == ISOLATED)) == [81]
    coarse = states == COARSE
    assert not (strong & strong.T)[coarse][:, coarse].any()
    priorities = host(splitting.standings) // 4
    is_outranked = (strong & coarse & (priorities > priorities[:, None])).any(1)
    assert_array_equal(coarse, strong.any(0) & ~is_outranked)


def truncated(weights, least_share):
    """The four largest, with the sum of all."""
    kept = weights * (weights >= max(np.sort(weights)[-4], least_share * weights.max()))
    return kept * weights.sum() / kept.sum() if kept.any() else kept


def extended_weights(a, strong, states, i):
    pulls, leaks = -a * strong, a.sum(1) / a.diagonal()
    to_coarse = pulls * (states == COARSE)
    weights = to_coarse[i].copy()
    for j in np.flatnonzero(strong[i] & (states == FINE)):
        weights += pulls[i, j] * truncated(to_coarse[j], 0) / (to_coarse[j].sum() + pulls[i, j])
    leak = a[i, i] * max(leaks[i] - 4 * leaks[strong[i]].min(), 0)
    return truncated(weights / (weights.sum() + leak), 0.15)


def test_extended_interpolation_and_the_galerkin_product(backend, rng):
    a = network(rng)
    _, level, stored = first_level(a, backend)
    method = classical.Classical.voted(level, True)
    splitting = method.split(method.strength(level, stored))
    strong, states = strong_and_states(a, splitting)
    wanted = np.diag(1.0 * (states == COARSE))
    for i in np.flatnonzero(states == FINE):
        wanted[i] = extended_weights(a.toarray(), strong, states, i)
    R = (P := method.interpolate(level, stored, splitting, 4)).adjoint()
    P, R, coarse = (rows.to_dense() for rows in (P, R, set_up.coarse_matrix(R, level.rows, P)))
    assert_allclose(P, wanted[:, states == COARSE], atol=1e-14)
    assert_array_equal(R, P.T)
    assert_allclose(coarse, R @ a @ P, atol=1e-14)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_aggregates_and_their_interpolation(backend, rng, dtype):
    graph = poisson(6)
    a = sp.csr_array(sp.kron(graph, [[2, 1], [1, 2]]), dtype=dtype)
    opened, level, stored = first_level(a, backend)
    level = level._replace(block_size=2)
    modes = numbers(rng, (72, 3), dtype)
    modes[:, 2] = modes[:, 0] - modes[:, 1]

    method = aggregation.Aggregation(opened, native(backend, modes.copy()))
    aggregates, coarse = method.aggregate(method.strength(level, stored))
    members = np.eye((count := coarse.total) + 1)[host(aggregates)]
    assert members.sum(0)[:-1].min() >= 3
    assert not members[:, -1].any()
    within = graph.toarray() * (members @ members.T)
    assert sp.csgraph.connected_components(within)[0] == count

    T = (tentative := method.tentative(aggregates, coarse, 2)).to_dense()
    assert_allclose(T @ host(method._modes), modes, atol=1e-13)
    assert_allclose(T.conj().T @ T, np.diag([1, 1, 0] * count), atol=1e-13)
    P = method.interpolate(level, stored, tentative, 1).to_dense()
    scaled = host(level.inverse_diagonal)[:, None] * a.toarray()
    damping = np.vdot(scaled @ T, T - P).real / np.linalg.norm(scaled @ T) ** 2
    assert_allclose(P, T - damping * scaled @ T, atol=1e-13)
    assert damping * np.linalg.eigvals(scaled).real.max() == pytest.approx(4 / 3, rel=0.15)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("n", [1, 5, 37])
def test_the_last_level_is_inverted_with_pivots_and_in_any_units(backend, rng, n, dtype):
    plain, units = (
        numbers(rng, (n, n), dtype) * (1 - np.eye(n) * (n > 1)),
        10 ** rng.uniform(-90, 90, n),
    )
    _, level, _ = first_level(sp.csr_array(units[:, None] * plain * units), backend)
    inverse = coarsest._regular_inverse(level.rows, magnitudes := native(backend, units**2), 1e-14)
    assert_allclose(units[:, None] * inverse.to_dense() * units @ plain, np.eye(n), atol=1e-11)
    for dependent in (0, 0.3 * plain[:, 1:].sum(1)):
        plain[:, 0] = dependent
        _, level, _ = first_level(sp.csr_array(units[:, None] * plain * units), backend)
        assert coarsest._regular_inverse(level.rows, magnitudes, 1e-14) is None


@pytest.mark.parametrize("axes", [2, 3])
def test_rigid_body_modes_keep_all_distances(real_backend, rng, axes):
    points = 1e6 + rng.random((5, axes))
    modes = linalg.rigid_body_modes(given := native(real_backend, points))
    assert type(modes) is type(given)
    modes = host(modes)
    assert np.linalg.cond(modes) < 100
    assert modes.shape == (5 * axes, 3 * axes - 3)
    motions = modes.reshape(5, axes, -1)
    stretches = np.einsum("ija,ijak->ijk", points[:, None] - points, motions[:, None] - motions)
    assert abs(stretches).max() < 1e-12
    part = linalg.rigid_body_modes(given[2:], centre=points[0])
    assert_array_equal(host(part), modes[2 * axes :])
    with pytest.raises(ValueError, match=r"\(nodes, 2\) or \(nodes, 3\), not \(., 5\)"):
        linalg.rigid_body_modes(points.T)

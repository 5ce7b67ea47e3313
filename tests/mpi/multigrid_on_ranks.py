"""Multigrid across ranks, against that of one process. Every rank runs these tests."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from on_ranks import COMM, RANK, cuts, on_last, spread
from on_ranks import backend as backend
from simt.strict import StrictBackend
from support import numbers, poisson

from sellgpu import SELLMatrix, _backends, linalg
from sellgpu._operators.products import linear_map_of
from sellgpu.linalg._preconditioners.multigrid import numbering, set_up
from sellgpu.mpi import DistributedMatrix


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    """Keeps the coarse levels of small matrices on several ranks."""
    monkeypatch.setattr(numbering, "LEAST_PART", 80)


def network(rng, side=40):
    """A Laplacian whose links all differ, so that no choice in the set-up is a tie."""
    links = abs(sp.triu(poisson(side), 1, format="csr"))
    links.data = rng.uniform(0.5, 2, links.nnz)
    links = links + links.T
    return sp.csr_array(sp.diags_array(links.sum(1) + 1e-3) - links)


def truss(rng, side=24):
    """The stiffness of a plane lattice of bars, and its nodes. Not all its blocks are full."""
    points = np.indices((side, side)).reshape(2, -1).T.astype(float)
    line = sp.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(side, side))
    ends = np.transpose(sp.triu(sp.kron(line, line), 1).nonzero())
    along = np.diff(points[ends], axis=1) * rng.uniform(0.7, 1.4, (len(ends), 1, 1))
    columns = (2 * ends[:, :, None] + [0, 1]).ravel()
    strains = sp.csr_array(
        ((along * [[-1], [1]]).ravel(), columns, np.arange(0, len(columns) + 1, 4))
    )
    a = sp.csr_array(strains.T @ strains + sp.diags_array(1.0 * (points[:, 0] == 0).repeat(2)))
    a.eliminate_zeros()
    return a, points


def by_nodes(a, kind, **options):
    """Spreads whole nodes of two unknowns."""
    first, end = 2 * cuts(kind, a.shape[0] // 2)[RANK : RANK + 2]
    return DistributedMatrix(a[first:end], **options)


def unknowns_of(M):
    return [line.split()[1] for line in str(M).splitlines()[2:-2]]


def assert_same(rng, M, whole, rows, tolerance=1e-5):
    """The levels are stored in single precision."""
    x = numbers(rng, (whole.shape[0], 2), whole.dtype)
    assert unknowns_of(M) == unknowns_of(whole)
    for ours, theirs in ((M, whole), (M.T, whole.T), (M.H, whole.H)):
        wanted = theirs @ x
        assert_allclose(ours @ x[rows], wanted[rows], atol=tolerance * abs(wanted).max())
    assert_allclose(M.H @ x[rows, 0], wanted[rows, 0], atol=tolerance * abs(wanted).max())


def scalar_problem(rng, name):
    a = network(rng)
    n = a.shape[0]
    if name == "scaled":
        units = sp.diags_array(10 ** rng.uniform(-1, 1, n))
        a = units @ a @ units
    if name == "phases":
        turns = sp.diags_array(np.exp(2j * np.pi * rng.random(n)))
        a = turns @ a @ turns.conj()
    if name == "drift":  # whose columns are dominated, and whose pattern is not symmetric
        flow = sp.diags_array(rng.uniform(1, 2, n - 81), offsets=-81, shape=(n, n))
        a = (a + sp.diags_array(flow.sum(0)) - flow) @ sp.diags_array(30 ** rng.random(n))
    return sp.csr_array(a)


@pytest.mark.parametrize(
    ("name", "cut"),
    [("plain", "first has none"), ("scaled", "uneven"), ("phases", "even"), ("drift", "uneven")],
)
def test_classical_coarsening_gives_the_cycle_of_one_process(rng, name, cut):
    A = spread(a := scalar_problem(rng, name), cut)
    assert_same(rng, linalg.multigrid(A), linalg.multigrid(SELLMatrix(a)), A.rows)


@pytest.mark.parametrize("cut", ["first has none", "uneven"])
def test_aggregation_gives_the_cycle_of_one_process_and_follows_new_values(rng, cut):
    a, points = truss(rng)
    A, whole, modes = by_nodes(a, cut), SELLMatrix(a), linalg.rigid_body_modes(points)
    mine = linalg.rigid_body_modes(points[np.array(A.rows, int)[::2] // 2], centre=points[0])
    M = linalg.multigrid(A, block_size=2, modes=mine)
    assert_same(rng, M, theirs := linalg.multigrid(whole, block_size=2, modes=modes), A.rows)

    a = sp.csr_array(3 * a + sp.eye_array(a.shape[0]))
    A.set_values(a[A.rows]), whole.set_values(a), M.refresh(), theirs.refresh()
    assert_same(rng, M, theirs, A.rows)


def test_it_keeps_its_values_until_it_is_refreshed(rng):
    a, b = network(rng), network(rng)
    A, whole = spread(a), SELLMatrix(a)
    M, theirs, x = linalg.multigrid(A), linalg.multigrid(whole), rng.random(a.shape[0])[A.rows]
    assert_array_equal(before := M @ x, linalg.multigrid(spread(a)) @ x)
    A.set_values(b[A.rows]), whole.set_values(b)
    assert_array_equal(M @ x, before)
    M.refresh(), theirs.refresh()
    assert_same(rng, M, theirs, A.rows)

    before, b[-1, -1] = M @ x, np.nan
    A.set_values(b[A.rows])
    with pytest.raises(ValueError, match="row 1599 of A holds a value that is not finite"):
        M.refresh()
    assert_array_equal(M @ x, before)


def test_lazy_sums_of_transposes(rng):
    a, mass = scalar_problem(rng, "drift"), sp.csr_array(sp.eye_array(1600))
    A = 0.5 * spread(a).T + 0.01 * spread(mass)
    assert_same(rng, linalg.multigrid(A), linalg.multigrid(0.5 * a.T + 0.01 * mass), A.rows)


@pytest.mark.parametrize("side", [1, 8])
def test_a_small_matrix_is_inverted(side):
    A = spread(a := poisson(side), "even")
    x = np.arange(1.0, side**2 + 1)
    assert_allclose(linalg.multigrid(A) @ (a @ x)[A.rows], x[A.rows])


def test_coarse_levels_gather_onto_fewer_ranks(rng):
    M = linalg.multigrid(spread(network(rng), "even"))
    levels = linear_map_of(M).reads[0].levels
    parts = np.array(COMM.allgather([level.restrict.shape[0] for level in levels]))
    assert parts[:, 0].max() < 1.2 * parts[:, 0].mean()
    assert np.count_nonzero(parts[:, -1]) == 1


def test_a_compact_split_of_a_singular_matrix(rng):
    order = rng.permutation(1600)
    a = network(rng)[order][:, order]
    a = sp.csr_array(a - sp.diags_array(a.sum(1)))
    A, b = DistributedMatrix.scatter(a, split="compact"), a @ rng.random(1600)
    result = linalg.krylov(A, b[A.rows], method="cg", M="multigrid", rtol=1e-8)
    alone = linalg.krylov(SELLMatrix(a), b, method="cg", M="multigrid", rtol=1e-8)
    assert result.outcome == "converged"
    assert result.iterations <= 1.3 * alone.iterations


@pytest.mark.parametrize("block_size", [1, 2])
def test_device_code_with_no_array_expression(backend, rng, monkeypatch, block_size):
    if backend != "cpu":
        pytest.skip("runs once")
    monkeypatch.setitem(_backends.FACTORIES, "strict", StrictBackend)
    monkeypatch.setattr(set_up, "SMALL", 50)
    monkeypatch.setattr(numbering, "LEAST_PART", 4)
    a, x = network(rng, 10), rng.random(100)
    results = []
    for name in ("strict", "cpu"):
        A = by_nodes(a, "first has none", backend=name)
        (M := linalg.multigrid(A, block_size=block_size)).refresh()
        results.append(M @ x[A.rows])
    assert len(unknowns_of(M)) == 2
    assert_allclose(*results, rtol=1e-4)


def test_auto_takes_multigrid(rng):
    A = spread(poisson(150), "first has none")
    result = linalg.krylov(A, np.ones(len(A.rows)), method="auto", M="auto", rtol=1e-10)
    assert (result.outcome, result.preconditioner) == ("converged", "multigrid")


def test_coordinates_give_all_ranks_the_same_modes(rng):
    a, points = truss(rng)
    A, b = by_nodes(a, "first has none"), rng.random(a.shape[0])
    mine, options = points[np.array(A.rows, int)[::2] // 2], {"method": "cg", "rtol": 1e-8}
    result = linalg.krylov(A, b[A.rows], M="auto", coordinates=mine, **options)
    alone = linalg.krylov(SELLMatrix(a), b, M="multigrid", coordinates=points, **options)
    assert (result.outcome, result.iterations) == ("converged", alone.iterations)
    mistakes = [(None, "whether there are"), (mine.repeat(2, 0), "different numbers")]
    for bad, message in mistakes[: COMM.size - 1]:  # The second needs two ranks that have rows.
        with pytest.raises(ValueError, match=message):
            linalg.krylov(A, b[A.rows], M="auto", coordinates=on_last(bad, mine), **options)


def test_bad_input_on_one_rank_is_an_error_on_all(rng):
    A = spread(a := network(rng, 20), "even")
    ones = np.ones((len(A.rows), 1))
    for options, error, message in [
        ({"degree": on_last(3, 2)}, ValueError, "degree must be the same"),
        ({"smoother": on_last("sor", "jacobi")}, ValueError, "smoother must be"),
        ({"modes": on_last(ones)}, ValueError, "whether there are modes"),
        ({"modes": on_last(ones[1:], ones)}, ValueError, "modes must have shape"),
        ({"modes": on_last(ones * [1, 2], ones)}, ValueError, "number of modes"),
        ({"modes": on_last(ones * np.inf, ones)}, ValueError, "modes must be finite"),
        ({"block_size": 3}, ValueError, "whole nodes"),
        (on_last({"sigma": 1}, {}), TypeError, "give sigma to the DistributedMatrix"),
    ]:
        with pytest.raises(error, match=message):
            linalg.multigrid(A, **options)

    for entry, value, message in [((399, 399), 0, "0.0 in row 399"), ((399, 0), np.inf, "row 399")]:
        bad = a.tolil()
        bad[entry] = value
        with pytest.raises(ValueError, match=message):
            linalg.multigrid(spread(sp.csr_array(bad)))

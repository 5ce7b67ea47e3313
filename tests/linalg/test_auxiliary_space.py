"""`auxiliary_space` on Yee's grid and on scikit-fem's edge elements."""

import functools
import sys
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
import skfem
import systems
from edge_systems import Grid
from numpy.testing import assert_allclose, assert_array_equal
from skfem.helpers import curl, dot
from support import numbers, reorder_at_any_size

from sellgpu import SELLMatrix, linalg

GRIDS = {2: Grid.of(40, 2), 3: Grid.of(12, 3)}
both_dimensions = pytest.mark.parametrize("grid", GRIDS.values(), ids=["2d", "3d"])


@functools.cache
def eddy_currents(unknowns):
    a, b, _, points, gradient, _ = systems.eddy_currents(unknowns, np.random.default_rng(0))
    return a, gradient, points, b


def solved(backend, a, gradient, points, b=None, method="cg", rtol=1e-8):
    A = SELLMatrix(a, backend=backend)
    b = a @ numbers(np.random.default_rng(1), a.shape[0], a.dtype) if b is None else b
    M = linalg.auxiliary_space(A, gradient, points)
    result = linalg.krylov(A, b, M=M, method=method, rtol=rtol, maxiter=100)
    assert result.outcome == "converged"
    return result


def iterations(*arguments, **options):
    return solved(*arguments, **options).iterations


def test_iterations_grow_slowly_on_tetrahedra(real_backend):
    few, many = (iterations(real_backend, *eddy_currents(size)) for size in (3000, 30_000))
    assert many <= min(18, 1.5 * few)


@both_dimensions
@pytest.mark.parametrize(
    ("coefficients", "most"),
    [
        ({}, 16),
        ({"beta": 1e-7}, 16),
        ({"beta": 1e-13}, 16),
        ({"beta": 0}, 16),
        ({"beta": 1e5}, 10),
        ({"beta": 0, "core_beta": 1}, 16),
        ({"beta": 1e-3, "core_beta": 1e6}, 20),
        ({"beta": 1e-3, "core_alpha": 1e-3}, 20),
    ],
    ids=str,
)
def test_coefficients(real_backend, grid, coefficients, most):
    assert iterations(real_backend, *grid.in_conductor(**coefficients)) <= most
    # With free edges and a tiny mass term, the solve may then go on to find the constant field.
    residuals = solved(real_backend, grid.matrix(**coefficients), *grid[1:]).history
    assert min(residuals[: most + 1]) <= 1e-8 * residuals[0]


@pytest.mark.parametrize(("dtype", "rtol"), [("float64", 1e-10), ("float32", 1e-5)])
def test_a_null_space_that_is_only_as_exact_as_assembly(real_backend, dtype, rtol):
    """Outside the core, G^T A G is nothing but rounding error."""
    mesh = systems.simplices(500, 3, np.random.default_rng(0), 0)
    form = skfem.BilinearForm(
        lambda u, v, w: dot(curl(u), curl(v)) + 10 * (abs(w.x - 0.5).max(0) < 0.25) * dot(u, v)
    )
    a = form.assemble(skfem.Basis(mesh, skfem.ElementTetN0(), intorder=2)).astype(dtype)
    vertex = sp.eye_array(mesh.nvertices, format="csr")
    gradient = vertex[mesh.edges[1]] - vertex[mesh.edges[0]]
    assert iterations(real_backend, a, gradient, mesh.p.T, rtol=rtol) <= 20


@both_dimensions
@pytest.mark.parametrize("kind", ["identity", "rows", "penalty", "no boundary vertices"])
def test_boundary_conditions(real_backend, rng, grid, kind):
    is_free, a = grid.depths > 1e-9, 1e3 * grid.matrix()
    free, held = sp.diags_array(1.0 * is_free), sp.diags_array(1.0 - is_free)
    b, method = is_free * numbers(rng, len(is_free)), "gmres" if kind == "rows" else "cg"
    inner = np.flatnonzero(abs(grid.points - 0.5).max(axis=1) < 0.5)
    arguments = {
        "identity": (free @ a @ free + held, *grid[1:]),
        "rows": (free @ a + held, *grid[1:]),
        "penalty": (a + 1e30 * held, *grid[1:]),
        "no boundary vertices": (a + 1e30 * held, grid.gradient[:, inner], grid.points[inner]),
    }[kind]
    assert iterations(real_backend, *arguments, b, method) <= 24


@pytest.mark.parametrize("factor", [1, -1, 1j])
@pytest.mark.parametrize("sigma", [1e3j, -1e3j])
def test_complex_conductors_in_air(real_backend, factor, sigma):
    a, *mesh = GRIDS[3].in_conductor(0, sigma)
    assert iterations(real_backend, factor * a, *mesh, method="bicgstab") <= 22


def test_waves_of_low_frequency(real_backend):
    assert iterations(real_backend, *GRIDS[3].in_conductor(-4), method="gmres") <= 20


def test_units_do_not_matter(real_backend, rng):
    a, gradient, points, b = eddy_currents(3000)
    wanted = iterations(real_backend, a, gradient, points, b)
    for of_a, of_gradient, length in [(1e150, 1e100, 1e-9), (-1e-150, -1e-100, 1e200)]:
        arguments = of_a * a, of_gradient * gradient, length * (points + 100)
        assert iterations(real_backend, *arguments, b) == wanted
    # Each unknown may have a unit and a direction of its own, as field values do.
    scales = rng.choice([-1, 1], len(b)) * rng.uniform(0.5, 2, len(b))
    S, inverse = sp.diags_array(scales), sp.diags_array(1 / scales)
    assert iterations(real_backend, S @ a @ S, inverse @ gradient, points, S @ b) <= wanted + 2


@pytest.mark.parametrize("dtype", ["float64", "complex64"])
def test_it_is_a_symmetric_positive_definite_operator(real_backend, rng, dtype):
    a, *mesh = Grid.of(13, 2).in_conductor(3, 3 if dtype == "float64" else 1e3j)
    M = linalg.auxiliary_space(SELLMatrix(a, backend=real_backend, dtype=dtype), *mesh)
    dense, x = M @ np.eye(a.shape[0]), numbers(rng, (a.shape[0], 3), "complex128")
    close = functools.partial(assert_allclose, atol=1e-5 * abs(dense).max())
    assert M.dtype == np.finfo(dtype).dtype
    close(dense, dense.T)
    assert np.linalg.eigvalsh(dense)[0] > 0
    close(M @ np.asfortranarray(x), dense @ x)
    close((2 * M.H + M.T) @ x[:, 0], 3 * dense @ x[:, 0])


def test_the_same_bits_every_time(real_backend):
    a, gradient, points, b = eddy_currents(30_000)
    first, second = (
        linalg.auxiliary_space(SELLMatrix(a, backend=real_backend, threads=threads), G, points) @ b
        for threads, G in [(1, gradient), (3, SELLMatrix(gradient.astype(np.int8), backend="cpu"))]
    )
    assert_array_equal(first, second)


def test_a_renumbered_mesh(real_backend, rng, monkeypatch):
    reorder_at_any_size(monkeypatch)
    a, gradient, points = Grid.of(50, 2).in_conductor()
    a = a[order := rng.permutation(a.shape[0])][:, order]
    assert SELLMatrix(a, backend=real_backend)._stored.order
    assert iterations(real_backend, a, gradient[order], points) <= 16


def test_refresh(real_backend, rng):
    (a, gradient, points), (new, *_) = (GRIDS[2].in_conductor(*c) for c in [(1,), (0, 1e4)])
    A, x = SELLMatrix(a, backend=real_backend), numbers(rng, a.shape[0])
    M = linalg.auxiliary_space(A, spoiled := gradient.copy(), points)
    before, transpose, spoiled.data[:] = M @ x, M.T, 0
    A.set_values(np.nan * a)
    with pytest.raises(ValueError, match="row 0 of A holds a value that is not finite"):
        M.refresh()
    assert_array_equal(M @ x, before)
    A.set_values(new)
    M.refresh()
    assert_array_equal(M @ x, linalg.auxiliary_space(A, gradient, points) @ x)
    assert_allclose(transpose @ x, M @ x, rtol=1e-9)


def test_the_device_code(tiled_backend, rng, monkeypatch):
    monkeypatch.setattr(sys.modules[f"{linalg.multigrid.__module__}.set_up"], "SMALL", 12)
    a, *mesh = Grid.of(4, 2).in_conductor(1, -30j)
    x = numbers(rng, a.shape[0])
    ours, cpu = (
        linalg.auxiliary_space(SELLMatrix(a, backend=name), *mesh) @ x
        for name in (tiled_backend, "cpu")
    )
    assert_allclose(ours, cpu, atol=1e-5 * abs(cpu).max())


def test_memory():
    a, gradient, points, _ = eddy_currents(30_000)
    tracemalloc.start()
    linalg.auxiliary_space(SELLMatrix(a, backend="cpu", threads=1), gradient, points)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * (12 * a.nnz + 4 * a.shape[0])


def test_print(real_backend):
    a, *mesh = GRIDS[3].in_conductor()
    text = str(linalg.auxiliary_space(SELLMatrix(a, backend=real_backend), *mesh))
    assert text.startswith(f"<4356x4356 auxiliary_space of float64, {real_backend}>")
    assert text.count("<2197x2197 multigrid") == 2


def test_nothing_to_correct(real_backend):
    for rows, vertices in [(0, 0), (3, 0), (3, 4)]:
        A = SELLMatrix(sp.eye_array(rows), backend=real_backend)
        M = linalg.auxiliary_space(A, sp.csr_array((rows, vertices)), np.ones((vertices, 2)))
        assert_allclose(M @ np.ones(rows), 1, rtol=0.15)


@pytest.mark.parametrize("mistake", ["directions", "order", "one axis", "scaling"])
@pytest.mark.parametrize("mesh", ["tetrahedra", "2d", "3d"])
def test_a_gradient_that_the_curl_does_not_annihilate(real_backend, rng, mesh, mistake):
    a, gradient, points, *_ = (
        eddy_currents(3000) if mesh == "tetrahedra" else GRIDS[int(mesh[0])].in_conductor()
    )
    tangents, rows = abs(gradient @ points), a.shape[0]
    factors = {
        "directions": rng.choice([-1.0, 1.0], rows),
        "one axis": np.where(tangents.argmax(axis=1) == 0, -1.0, 1.0),
        "scaling": 10 ** rng.uniform(-1, 1, rows),
    }.get(mistake)
    wrong = gradient[rng.permutation(rows)] if factors is None else factors[:, None] * gradient
    with pytest.raises(ValueError, match="the curl in A does not annihilate gradient"):
        linalg.auxiliary_space(SELLMatrix(a, backend=real_backend), wrong, points)


def test_a_mass_matrix_on_stretched_elements_is_not_refused(real_backend):
    mesh = skfem.MeshTri().refined(5).scaled([1, 0.01])
    a = skfem.BilinearForm(lambda u, v, _: dot(u, v)).assemble(
        skfem.Basis(mesh, skfem.ElementTriN1())
    )
    vertex = sp.eye_array(mesh.nvertices, format="csr")
    gradient = vertex[mesh.facets[1]] - vertex[mesh.facets[0]]
    assert iterations(real_backend, a, gradient, mesh.p.T) <= 40


SMALL = Grid.of(3, 2)


@pytest.mark.parametrize(
    ("changed", "error", "message"),
    [
        ({"A": SMALL.matrix()[:5]}, ValueError, "must be square"),
        (
            {"A": SMALL.matrix() - sp.diags_array(SMALL.matrix().diagonal())},
            ValueError,
            "0.0 in row",
        ),
        ({"A": SMALL.in_conductor()[0]}, ValueError, "remove the same rows of gradient"),
        ({"gradient": SMALL.gradient.T}, ValueError, r"shape \(16, 24\).*transpose it"),
        ({"gradient": SMALL.gradient[:, 1:]}, ValueError, "each of the 16 rows of coordinates"),
        ({"gradient": abs(SMALL.gradient)}, ValueError, "row 0 of gradient is not a difference"),
        ({"gradient": np.nan * SMALL.gradient}, ValueError, "not a difference"),
        ({"gradient": SMALL.matrix()[:, :16]}, ValueError, "of the lowest order"),
        ({"gradient": 1j * SMALL.gradient}, TypeError, "gradient must be real"),
        ({"gradient": SMALL.gradient.toarray()}, TypeError, "gradient must be a sparse matrix"),
        ({"coordinates": SMALL.points.T}, ValueError, r"must have shape \(nodes, 2\)"),
        ({"coordinates": SMALL.points + np.inf}, ValueError, "edge 0 are not finite"),
    ],
)
def test_errors(monkeypatch, changed, error, message):
    monkeypatch.setenv("SELLGPU_BACKEND", "cpu")
    arguments = {"A": SMALL.matrix(), "gradient": SMALL.gradient, "coordinates": SMALL.points}
    with pytest.raises(error, match=message):
        linalg.auxiliary_space(**arguments | changed)


def test_the_example_has_the_skin_effect(real_backend, no_backend_override, monkeypatch, tmp_path):
    example = pytest.importorskip("eddy_currents", reason="matplotlib is not installed")
    monkeypatch.setenv("SELLGPU_BACKEND", real_backend)
    basis, result = example.solve(64)
    assert result.outcome == "converged"
    (x, y), _, field = example.fields(basis, result.x)
    # In the middle of a side, the field decays as it does in a half space.
    depth, skin = x + example.BAR / 2, np.sqrt(2 / (example.OMEGA * example.MU * example.SIGMA))
    wanted = example.COIL * np.exp(-(1 + 1j) * np.maximum(depth, 0) / skin)
    near = (abs(y) < 1e-3) & (depth < 2 * skin)
    assert_allclose(field[near], wanted[near], atol=0.02 * example.COIL)
    example.draw(basis, result.x, path := tmp_path / "picture.png")
    assert path.stat().st_size > 10_000

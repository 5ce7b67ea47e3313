import re

import numpy as np
import pytest
import scipy.sparse as sp
from support import (
    box_grid,
    mixture,
    power_law,
    reorder_at_any_size,
    shuffled,
    with_lengths,
)

import sellgpu
from sellgpu import SELLMatrix
from sellgpu._cli import main
from sellgpu._matrix import stored_of
from sellgpu._sell import occupancy

pytestmark = pytest.mark.filterwarnings("ignore:sellgpu sees an NVIDIA driver")


def test_inspect(real_backend, run, capsys):
    sellgpu.save("a.npz", a := sp.csr_array([[1.0, 2, 3, 4], [0, 0, 0, 0], [0, 5, 0, 0]]))
    command = f"inspect a.npz --backend {real_backend} --dtype float32 --option compress=False"
    facts, A = run(command), SELLMatrix(a, backend=real_backend, dtype="float32", compress=False)
    assert (facts["shape"], facts["nnz"], facts["options"]) == ([3, 4], 5, dict(A.options))
    assert facts["row_lengths"] == {"min": 0, "median": 1, "mean": 5 / 3, "max": 4, "empty": 1}
    assert facts["stats"]["padding_fraction"] == A.stats.padding_fraction

    assert main(command.split()) == 0
    pasted = re.search(r"options +(.*)", capsys.readouterr().out)[1]
    assert SELLMatrix(a, backend=real_backend, **eval(f"dict({pasted})")).options == A.options


def test_inspect_says_how_values_are_shared(run, rng):
    n = 800_000
    band = rng.random(n - 1)
    for found, saved, a in [
        ("none", 0, sp.diags_array([band, band[::-1]], offsets=[-1, 1])),
        ("stencils", 8, sp.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(n, n))),
        ("bands", 8 / 3, sp.diags_array([band, rng.random(n), band], offsets=[-1, 0, 1])),
        ("tables", 8, sp.csr_array((np.ones(2 * n), np.arange(2 * n) % 97, 2 * np.arange(n + 1)))),
    ]:
        sp.save_npz("a.npz", a.tocsr(), compressed=False)
        facts = run("inspect a.npz --backend cpu")
        assert facts["shared_values"] == found
        assert facts["saved_bytes_per_nonzero"] == pytest.approx(saved, abs=0.02)


def test_inspect_says_whether_a_mesh_is_renumbered(run, rng, monkeypatch):
    reorder_at_any_size(monkeypatch)
    for reordered, a in [(False, box_grid(14, 3)), (True, shuffled(rng, box_grid(14, 3)))]:
        sp.save_npz("a.npz", a, compressed=False)
        assert run("inspect a.npz --backend cpu")["reordered"] is reordered


def test_inspect_says_what_decides_the_solver(run, capsys):
    a = sp.csr_array([[3.0, 1, 0, 0], [1, -2, 1, 0], [0, 1, 0, 0], [0, 0, 0, 9]])
    a.data[-1] = 0  # A row with a stored zero is as singular as one with no entry.
    sellgpu.save("a.npz", a)
    facts = run("inspect a.npz --backend cpu")
    assert (facts["symmetry"], facts["method"]) == ("symmetric", "minres")
    assert facts["diagonal"] == {"positive": 1, "negative": 1, "zero": 2, "other": 0}
    assert facts["dominant_rows"] == {"strictly": 1, "weakly": 1, "not": 2}
    assert facts["empty"] == {"rows": 1, "columns": 1}
    assert main(["inspect", "a.npz", "--backend", "cpu"]) == 0
    assert re.search(r"diagonal +1 positive, 1 negative, 2 zero\n", capsys.readouterr().out)

    sellgpu.save("a.npz", a[:2])
    facts = run("inspect a.npz --backend cpu")
    assert (facts["symmetry"], facts["method"]) == (None, "lsmr")
    assert facts["empty"] == {"rows": 0, "columns": 1}


@pytest.mark.parametrize("options", [{}, {"sigma": 64, "blocky": 2, "chunks_per_block": 1}])
def test_the_pictures_figures(real_backend, rng, options):
    A = SELLMatrix(mixture(rng), backend=real_backend, **options)
    by_slice, by_block = occupancy.measure(stored_of(A))
    assert (len(by_slice.slots), len(by_block.slots)) == (A.stats.slices, A.stats.blocks)
    for slots, entries in (by_slice, by_block):
        assert (entries <= slots).all()
        assert entries.sum() == pytest.approx(A.nnz)
        assert 1 - A.nnz / slots.sum() == pytest.approx(A.stats.padding_fraction)


def test_a_long_row_is_shared_among_blocks(real_backend, rng):
    a = with_lengths(rng, [6400], 6400)
    _, by_block = occupancy.measure(
        stored_of(SELLMatrix(a, backend=real_backend, blocky=2, chunks_per_block=10))
    )
    assert by_block.entries.tolist() == [640] * 10


@pytest.mark.parametrize("shape", [(0, 0), (3, 3), (12_000, 400)], ids=str)
def test_inspect_draws(real_backend, run, rng, shape):
    image = pytest.importorskip("matplotlib.image")
    a = power_law(rng, *shape) if shape[0] > 3 else sp.csr_array(shape)
    sellgpu.save(name := "$\\frac{$行.npz", a)  # It is no formula, and the font lacks it.
    run(f"inspect {name} --backend {real_backend} --plot a.png")
    red, _, blue, _ = image.imread("a.png").T
    # Entries are blue, and padding is orange.
    assert [(blue > red + 0.3).any(), (red > blue + 0.3).any()] == [a.nnz > 0] * 2

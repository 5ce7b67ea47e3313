import contextlib
import fcntl
import json
import os
import re
import shutil
import struct
import subprocess
import sys
import termios
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
import systems
from support import (
    DTYPES,
    box_grid,
    mixture,
    numbers,
    poisson,
    power_law,
    reorder_at_any_size,
    shuffled,
    with_lengths,
)

import sellgpu
from sellgpu import SELLMatrix
from sellgpu._cli import COMMANDS, bench, main
from sellgpu._io.reading import read_points, read_vector
from sellgpu._matrix import stored_of
from sellgpu._sell import occupancy

pytestmark = pytest.mark.filterwarnings("ignore:sellgpu sees an NVIDIA driver")

DATA = Path(__file__).parents[1] / "data"


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(sellgpu.__file__).parent.parent), os.pathsep)
    monkeypatch.setattr("sellgpu._cli.timing.ROUND_SECONDS", 1e-3)
    sellgpu.save("a.mtx", poisson(8))


@pytest.fixture
def run(capsys):
    """Returns the facts of a command that must end with `status`."""

    def run(command, status=0):
        assert main([*command.split(), "--json"]) == status
        printed = capsys.readouterr()
        assert printed.err == ""
        return json.loads(printed.out, parse_constant=pytest.fail)

    return run


def test_demo(real_backend, capsys):
    assert main(["demo", "--side", "12", "--backend", real_backend]) == 0
    printed = capsys.readouterr().out
    assert "1,728 unknowns" in printed
    assert re.search(rf"back end +{real_backend}", printed)
    residuals = dict(re.findall(r"(\w+)'s cg .* true residual (\S+)", printed))
    assert list(residuals) == ["SciPy", "sellgpu"]
    assert max(map(float, residuals.values())) < 1e-8
    assert ("CuPy vectors" in printed) == (real_backend != "cpu")


def test_config(run, capsys, monkeypatch):
    monkeypatch.setitem(COMMANDS["config"][0].OPTIONAL, "absent-package", "nothing")
    facts = run("config")
    assert [name for name, b in facts["backends"].items() if b["works"]] == sellgpu.backends()
    assert all(b["works"] or b["reason"] for b in facts["backends"].values())
    assert facts["optional"]["absent-package"] is None
    assert main(["config"]) == 0
    assert re.search(r"(?s)\ncpu .*`pip install absent-package`", capsys.readouterr().out)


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


@pytest.mark.parametrize("dtype", DTYPES)
def test_bench(real_backend, run, rng, dtype):
    a = power_law(rng, 300, 200, dtype)
    a.data[:2] = np.nan, np.inf
    sellgpu.save("a.npz", a)
    facts = run(f"bench a.npz --backend {real_backend}")
    seconds, peers = facts["product_seconds"], {"scipy": "sellgpu_numpy", "cupy": "sellgpu_cupy"}
    assert (facts["equal"], facts["dtype"]) == (True, dtype)
    assert list(facts["pays_after"]) == (["scipy"] if real_backend == "cpu" else list(peers))
    for peer, count in facts["pays_after"].items():
        assert (count is None) == (seconds[peer] <= seconds[peers[peer]])


def test_when_a_conversion_pays(capsys, monkeypatch):
    monkeypatch.setattr(bench, "timed", lambda work: (work(), 10.0))
    for ours, verdict in ((1, "pays after 4 products"), (4, "never pays")):
        monkeypatch.setattr(bench, "compare", lambda *_, t=ours: {"scipy": 4, "sellgpu_numpy": t})
        assert main(["bench", "a.mtx", "--backend", "cpu"]) == 0
        assert verdict in capsys.readouterr().out


def test_bench_tunes_what_was_left_open(real_backend, run):
    sellgpu.save("a.npz", SELLMatrix(poisson(8) / 3, backend=real_backend, storage_dtype="float32"))
    facts = run("bench a.npz --tune --option sigma=7")
    assert (facts["options"]["sigma"], facts["options"]["storage_dtype"]) == (7, "float32")
    assert (facts["backend"], facts["tuning_seconds"] > 0) == (real_backend, True)


@pytest.mark.parametrize("factor", [1 + 1e-12, np.nan])
def test_bench_notices_a_wrong_product(capsys, monkeypatch, factor):
    monkeypatch.setattr(SELLMatrix, "__matmul__", lambda A, x: A.matvec(x) * factor)
    assert main(["bench", "a.mtx", "--backend", "cpu"]) == 1
    assert "the products differ in row 0" in capsys.readouterr().err


SYSTEMS = {
    "cg": poisson(6),
    "minres": poisson(6) - 9 * sp.diags_array(np.arange(36.0) % 2),
    "bicgstab": poisson(6) + 1j * sp.eye_array(36),
    "lsmr": poisson(6)[:, :30],
}


@pytest.mark.parametrize("out", ["x.npy", "x.mtx", "x.txt"])
@pytest.mark.parametrize("method", SYSTEMS)
def test_solve(real_backend, run, rng, method, out):
    sellgpu.save("a.mtx", a := SYSTEMS[method])
    scipy.io.mmwrite("b.mtx", b := numbers(rng, (36, 1)))
    facts = run(f"solve a.mtx --rhs b.mtx --out {out} --backend {real_backend} --method auto")
    assert (facts["method"], facts["preconditioner"], facts["converged"]) == (method, "none", True)
    assert facts["relative_residual"] <= 1e-8
    wanted = np.linalg.lstsq(a.toarray(), b.ravel())[0]
    np.testing.assert_allclose(read_vector(out, a.shape[1]), wanted, atol=1e-6)


def test_solve_chooses_for_itself(costly_factors, real_backend, run, capsys):
    chain = sp.diags_array([-1.1, 2, -0.9], offsets=[-1, 0, 1], shape=(900, 900))
    sellgpu.save("a.mtx", chain)
    command = f"solve a.mtx --backend {real_backend}"
    facts, direct = run(command), run(f"{command} --method bicgstab --preconditioner ilu")
    assert (facts["method"], facts["preconditioner"]) == ("bicgstab", "ilu")
    assert [attempt["preconditioner"] for attempt in facts["attempts"]] == ["jacobi", "ilu"]
    assert facts.keys() - direct.keys() == {"attempts"}
    assert direct.keys() <= facts.keys()
    assert run(f"{command} --method gmres --preconditioner auto")["method"] == "gmres"
    assert main(command.split()) == 0
    assert re.search("tried +bicgstab with jacobi: stagnated", capsys.readouterr().out)
    sellgpu.save("a.mtx", SYSTEMS["lsmr"])
    assert (run(command)["method"], run(command)["preconditioner"]) == ("lsmr", "none")


@pytest.mark.parametrize("preconditioner", ["auto", "by name"])
@pytest.mark.parametrize(
    ("make", "name"),
    [(systems.cantilever, "multigrid"), (systems.eddy_currents, "auxiliary_space")],
)
def test_solve_takes_the_mesh(run, rng, make, name, preconditioner):
    system, command = make(600, rng), "solve a.npz --coordinates p.txt --backend cpu"
    sp.save_npz("a.npz", system.a)
    np.savetxt("p.txt", system.coordinates)
    if system.gradient is not None:
        scipy.io.mmwrite("g.mtx", system.gradient)
        command += " --gradient g.mtx"
    facts = run(f"{command} --preconditioner {'auto' if preconditioner == 'auto' else name}")
    assert facts["preconditioner"].startswith(name)
    assert (facts["converged"], facts["iterations"] < 50) == (True, True)


def test_solve_sees_through_a_weak_coupling(costly_factors, run):
    """The solution is 1, but 0 behind the weak link would meet the default tolerance."""
    links = np.where(np.arange(39) == 19, 1e-11, 1)
    diagonal = np.r_[1, links] + np.r_[links, 0]
    sellgpu.save("a.mtx", sp.diags_array([-links, diagonal, -links], offsets=[-1, 0, 1]))
    np.save("b.npy", np.eye(40)[0])
    run("solve a.mtx --rhs b.npy --out x.npy --backend cpu")
    np.testing.assert_allclose(np.load("x.npy"), 1, rtol=1e-2)


def test_coordinates_as_people_save_them():
    for text in ("0 1\n2 3\n4 5", "x,y\r\n0,1\r\n2,3\r\n4,5", "node;x;y\n1;0;1\n2;2;3\n3;4;5"):
        Path("p.csv").write_text(text)
        assert read_points("p.csv").tolist() == [[0, 1], [2, 3], [4, 5]]
    for text, words in [("1 2 3 4\n5 6 7 8", "2 or 3"), ("0,.5,1\n1,2,3\n2,4,5\n3,1,1", "number")]:
        Path("p.csv").write_text(text)
        with pytest.raises(ValueError, match=words):
            read_points("p.csv")


@pytest.mark.parametrize("name", ["petsc-mat-vec.dat", "petsc-vec-mat.dat", "octave-system.mat"])
def test_a_system_in_one_file(run, name):
    shutil.copy(DATA / name, name)
    assert run(f"solve {name} --rhs {name} --out x.npy --backend cpu")["rhs"] == name
    x = np.load("x.npy")
    np.testing.assert_allclose(sellgpu.load(name) @ x, np.arange(len(x)) + 1, rtol=1e-6)


def test_a_system_whose_parts_are_named(run, capsys):
    model = {"K": poisson(2), "M": sp.eye_array(4), "f": np.arange(4.0), "u": np.ones(4)}
    scipy.io.savemat("s.npy", {"model": model})
    command = "solve s.npy:model.K --rhs s.npy:model.f --backend cpu --out"
    run(f"{command} x.npy")
    np.testing.assert_allclose(poisson(2) @ np.load("x.npy"), np.arange(4), atol=1e-7)
    assert main([*command.split(), "s.npy"]) == 1
    assert "s.npy is an input" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["solve", "inspect", "bench"])
def test_half_a_matrix_needs_an_option(run, capsys, command):
    shutil.copy(DATA / "petsc-sbaij.dat", "a.dat")
    command += " a.dat --backend cpu"
    assert main(command.split()) == 1
    assert re.fullmatch("sellgpu: .* upper triangle.*--symmetry.*\n", capsys.readouterr().err)
    assert run(f"{command} --symmetry symmetric")["nnz"] == 34
    assert run(f"{command} --symmetry general")["nnz"] == 23


def test_petscs_type_is_that_of_the_matrix_and_the_right_side(run, capsys):
    integers = [1211216, 2, 2, 4, 2, 2, 0, 1, 0, 1], [1211214, 2]
    values = [98, -49, -49, 98], [49, 49]
    for name, start, rest in zip(("a.dat", "b.dat"), integers, values, strict=True):
        Path(name).write_bytes(np.array(start, ">i4").tobytes() + np.array(rest, ">c8").tobytes())
    command = "solve a.dat --rhs b.dat --backend cpu --out x.npy"
    assert main(command.split()) == 1
    assert "--petsc-dtype" in capsys.readouterr().err
    assert run(f"{command} --petsc-dtype complex64")["dtype"] == "complex64"
    np.testing.assert_allclose(np.load("x.npy"), 1, rtol=1e-5)


def test_a_penalty_does_not_make_a_matrix_symmetric(run):
    a = sp.diags_array([-1.9, 2.1, -0.1], offsets=[-1, 0, 1], shape=(20, 20), format="csr")
    a[7, 7] = 1e30
    sellgpu.save("a.mtx", a)
    facts = run("solve a.mtx --backend cpu --out x.npy --preconditioner jacobi")
    assert facts["method"] == "bicgstab"
    np.testing.assert_allclose(a @ np.load("x.npy"), 1, atol=1e-7)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "preconditioner", ["jacobi", "block_jacobi", "chebyshev", "multigrid", "ilu"]
)
def test_preconditioners(real_backend, run, preconditioner, dtype):
    scale = sp.diags_array(np.geomspace(1, 5, 100))
    sellgpu.save("a.mtx", scale @ poisson(10) @ scale)
    command = f"solve a.mtx --backend {real_backend} --dtype {dtype} --method cg --rtol 1e-4"
    with_it = run(f"{command} --preconditioner {preconditioner}")
    assert with_it["iterations"] < 0.7 * run(command)["iterations"]


def test_a_solve_that_does_not_converge(real_backend, run):
    image = pytest.importorskip("matplotlib.image")
    facts = run(
        f"solve a.mtx --method cg --maxiter 2 --backend {real_backend} --plot r.png --out x.npy", 3
    )
    assert (facts["outcome"], facts["iterations"]) == ("iteration limit", 2)
    assert facts["residual"] == pytest.approx(np.linalg.norm(1 - poisson(8) @ np.load("x.npy")))
    assert image.imread("r.png").std() > 0

    sellgpu.save("a.mtx", poisson(2) * np.nan)
    facts = run(f"solve a.mtx --backend {real_backend} --plot r.png", 3)
    assert (facts["outcome"], facts["residual"]) == ("not finite", None)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "required: COMMAND"),
        ("demo --side 1", "--side: must be an integer of 2 or more"),
        ("inspect a.mtx --option blocky=3", "blocky must be 2, 4, 8 or 16"),
        ("inspect a.mtx --option sigm=4", "did you mean 'sigma'"),
        ("inspect a.mtx --plot a.jpg", "must end in .png"),
        ("solve a.mtx --rtol nan", "must be a number of 0 or more"),
        ("solve a.mtx --method qr", "invalid choice"),
    ],
)
def test_a_bad_argument(capsys, command, message):
    with pytest.raises(SystemExit, match="2"):
        main(command.split())
    assert re.fullmatch(f"sellgpu: .*{message}.*--help'\n", capsys.readouterr().err)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("demo --side 1200", "would take over"),
        ("inspect missing", "missing: No such file"),
        ("inspect \x1b[2J", r"\\x1b\[2J: No such file"),
        ("--json bench comma.mtx", "comma.mtx: line 3: the value '1,5' has a comma"),
        ("bench wide.mtx", "no entries"),
        ("inspect a.mtx --plot missing/a.png", "missing: No such file"),
        ("inspect a.mtx --plot a.png", "--plot needs matplotlib: pip install matplotlib"),
        ("solve a.mtx --out ./a.mtx", "a.mtx is an input, and would be overwritten"),
        ("solve a.mtx --rhs wide.mtx", "wide.mtx: expected a vector of 64 numbers"),
        ("solve wide.mtx --rhs b.txt", "b.txt: number 2 is not finite"),
        ("solve wide.mtx --rhs tiny.txt --dtype float32", "tiny.txt: .* too small for float32"),
        ("solve wide.mtx --method cg", "cg needs a square matrix"),
        ("solve wide.mtx --preconditioner jacobi", "lsmr takes no preconditioner"),
    ],
)
def test_an_error_is_one_line(capsys, monkeypatch, command, message):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    Path("comma.mtx").write_text("%%MatrixMarket matrix array real general\n1 1\n1,5\n")
    Path("b.txt").write_text("1 nan")
    Path("tiny.txt").write_text("1e-60 2e-60")
    sellgpu.save("wide.mtx", sp.csr_array((2, 3)))
    assert main(command.split()) == 1
    assert re.fullmatch(f"sellgpu: .*{message}.*\n", capsys.readouterr().err)


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help(capsys, command):
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "--help"])
    assert "--json" in capsys.readouterr().out


def test_an_interrupt(capsys, monkeypatch):
    monkeypatch.setattr(bench, "compare", lambda *_: os.kill(os.getpid(), 2))
    assert main(["bench", "a.mtx", "--backend", "cpu"]) == 130
    assert capsys.readouterr().err == "sellgpu: interrupted\n"


MODULE = [sys.executable, "-m", "sellgpu"]


def test_the_exit_code_of_the_module(monkeypatch):
    monkeypatch.setenv("SELLGPU_BACKEND", "tpu")
    result = subprocess.run([*MODULE, "demo", "--side", "2"], capture_output=True, text=True)
    assert result.returncode == 1
    assert re.fullmatch(r"sellgpu: SELLGPU_BACKEND must be .*\n", result.stderr)


def test_a_closed_pipe_is_no_error():
    theirs, ours = os.pipe()
    os.close(theirs)
    command = [*MODULE, "inspect", "a.mtx", "--backend", "cpu"]
    result = subprocess.run(command, stdout=ours, stderr=subprocess.PIPE)
    os.close(ours)
    assert (result.returncode, result.stderr) == (141, b"")


@pytest.mark.parametrize(
    ("command", "bar"), [("bench", "timing: +0%"), ("solve", "fgmres: .*residual")]
)
def test_a_terminal_shows_progress(command, bar):
    screen, terminal = os.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    arguments = [*MODULE, command, "a.mtx", "--json", "--backend", "cpu"]
    result = subprocess.run(arguments, stdout=subprocess.PIPE, stderr=terminal, timeout=120)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError), os.fdopen(screen, "rb", 0) as file:  # A terminal ends so.
        while text := file.read(4096):
            shown += text
    assert re.search(f"(?s)loading.*{bar}", shown.decode())
    assert json.loads(result.stdout)["nnz"] == 288


def test_solve_is_not_fooled_by_a_penalty(real_backend):
    x, a = np.linspace(1, 2, 64), poisson(8) + sp.diags_array(1e12 * (np.arange(64) < 8))
    sellgpu.save("held.mtx", a)
    np.save("b.npy", a @ x)
    assert main(f"solve held.mtx --rhs b.npy --out x.npy --backend {real_backend}".split()) == 0
    np.testing.assert_allclose(np.load("x.npy"), x, rtol=1e-6)


def test_solve_succeeds_at_the_rounding_limit(capsys):
    assert main(["solve", "a.mtx", "--rtol", "1e-30", "--backend", "cpu"]) == 0
    assert "rounding limit" in capsys.readouterr().out

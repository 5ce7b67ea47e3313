import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
import systems
from support import (
    numbers,
    poisson,
)

import sellgpu
from sellgpu._cli import main
from sellgpu._io.reading import read_points, read_vector

pytestmark = pytest.mark.filterwarnings("ignore:sellgpu sees an NVIDIA driver")


DATA = Path(__file__).parents[1] / "data"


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


def test_solve_is_not_fooled_by_a_penalty(real_backend):
    x, a = np.linspace(1, 2, 64), poisson(8) + sp.diags_array(1e12 * (np.arange(64) < 8))
    sellgpu.save("held.mtx", a)
    np.save("b.npy", a @ x)
    assert main(f"solve held.mtx --rhs b.npy --out x.npy --backend {real_backend}".split()) == 0
    np.testing.assert_allclose(np.load("x.npy"), x, rtol=1e-6)


def test_solve_succeeds_at_the_rounding_limit(capsys):
    assert main(["solve", "a.mtx", "--rtol", "1e-30", "--backend", "cpu"]) == 0
    assert "rounding limit" in capsys.readouterr().out

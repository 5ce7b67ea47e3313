"""What all commands share, and the two that read no file."""

import contextlib
import fcntl
import json
import os
import re
import struct
import subprocess
import sys
import termios
from pathlib import Path

import pytest
import scipy.sparse as sp

import sellgpu
from sellgpu._cli import COMMANDS, bench, main

pytestmark = pytest.mark.filterwarnings("ignore:sellgpu sees an NVIDIA driver")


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

import re
import subprocess
import sys

import pytest

from sellgpu._cli import main


def test_demo(real_backend, capsys):
    assert main(["demo", "--side", "12", "--backend", real_backend]) == 0
    printed = capsys.readouterr().out
    assert "1,728 unknowns" in printed
    assert re.search(rf"back end +{real_backend}", printed)
    assert float(re.search(r"true residual +(\S+)", printed)[1]) < 1e-8
    assert ("CuPy vectors" in printed) == (real_backend != "cpu")


def test_a_bad_argument(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["demo", "--side", "1"])
    assert "--side: must be an integer of 2 or more" in capsys.readouterr().err


def test_an_error_is_one_line(monkeypatch):
    monkeypatch.setenv("SELLGPU_BACKEND", "tpu")
    command = [sys.executable, "-m", "sellgpu", "demo", "--side", "2"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert re.fullmatch(r"sellgpu: SELLGPU_BACKEND must be .*\n", result.stderr)

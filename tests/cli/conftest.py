import json
import os
from pathlib import Path

import pytest
from support import (
    poisson,
)

import sellgpu
from sellgpu._cli import main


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

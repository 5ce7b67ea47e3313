"""Which GPUs a build compiles for, with scripts in the place of nvcc and nvidia-smi."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parent.parent.parent / "csrc" / "architectures.cmake"
KNOWN = (70, 75, 80, 86, 89, 90, 100, 103, 120)
EVERY = "75 80 90 100 120"


@pytest.mark.parametrize(
    ("asked", "nvidia_smi", "wanted"),
    [
        ("", "echo 9.0", "90"),
        ("native", "echo 12.0; echo 8.6; echo 8.6", "86 120"),
        ("", "echo 12.1", "120"),
        ("", "echo 7.0", EVERY),
        ("", "echo 'Driver 8.0 is broken'; exit 9", EVERY),
        ("", None, EVERY),
        ("all", "echo 9.0", EVERY),
        ("89;80-real;90-virtual", "echo 7.5", "80 89 90"),
        ("9.0, 8.6;", None, "86 90"),
    ],
)
def test_the_architectures_are_machine_code_for_the_right_cards(
    tmp_path, asked, nvidia_smi, wanted
):
    printed = configure(tmp_path, asked, nvidia_smi).stdout
    assert printed.splitlines()[-1] == "-- " + ";".join(f"{n}-real" for n in wanted.split())
    assert bool(re.search("no supported GPU", printed)) == (wanted == EVERY and not asked)


@pytest.mark.parametrize("asked", ["70", "sm_90"])
def test_an_architecture_that_cannot_be_built_is_named(tmp_path, asked):
    result = configure(tmp_path, f"80;{asked}", None)
    assert result.returncode
    assert f"CUDAARCHS has '{asked}'" in result.stderr


def configure(tmp_path, asked, nvidia_smi):
    pytest.importorskip("cmake")
    nvcc = "echo " + " ".join(f"compute_{number}" for number in KNOWN)
    for name, body in {"nvcc": nvcc, "nvidia-smi": nvidia_smi}.items():
        if body:
            (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
            (tmp_path / name).chmod(0o755)
    (main := tmp_path / "main.cmake").write_text(
        f'include("{SCRIPT}")\nmessage(STATUS "${{CMAKE_CUDA_ARCHITECTURES}}")'
    )
    return subprocess.run(
        [sys.executable, "-m", "cmake", "-DCMAKE_CUDA_COMPILER=nvcc", "-P", main],
        env=os.environ | {"PATH": str(tmp_path), "CUDAARCHS": asked},
        capture_output=True,
        text=True,
    )

"""Which releases of PyTorch are supported."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

pytest.importorskip("torch", reason="PyTorch is not installed")

WITH_AN_OLD_RELEASE = """
import numpy, pytest, scipy.sparse, sellgpu, torch

torch.__version__ = "2.9.1+cu128"
del torch.library  # The check must come before any use of it.
A, x = sellgpu.SELLMatrix(scipy.sparse.eye_array(2), backend="cpu"), torch.ones(2)
for call in (A.matvec, A.dot, A.set_values, sellgpu.vector.abs, sellgpu.SELLMatrix):
    with pytest.raises(ImportError, match=r"needs PyTorch 2.10 or later.* 2.9.1"):
        call(x)
for call in (sellgpu.torch.matmul, sellgpu.torch.solve, sellgpu.linalg.cg):
    with pytest.raises(ImportError, match=r"needs PyTorch 2.10 or later.* 2.9.1"):
        call(A, x)
assert (A.T @ numpy.ones(2)).tolist() == [1, 1]
"""


def test_an_older_release_is_refused_by_name():
    subprocess.run([sys.executable, "-c", WITH_AN_OLD_RELEASE], check=True)


def test_the_extra_asks_for_the_oldest_release_that_is_accepted():
    from sellgpu.torch._tensors import OLDEST

    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert project["optional-dependencies"]["torch"] == ["torch>={}.{}".format(*OLDEST)]

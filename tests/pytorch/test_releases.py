"""Which releases of PyTorch are supported, and how little depends on their private names."""

import inspect
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from support import poisson

import sellgpu

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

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


def test_one_folder_imports_pytorch_and_one_file_uses_its_private_names():
    package = Path(sellgpu.__file__).parent

    def files_with(pattern):
        found = (path for path in package.rglob("*.py") if re.search(pattern, path.read_text()))
        return {path.relative_to(package) for path in found}

    assert {path.parent.name for path in files_with(r"(?m)^ *(import|from) torch\b")} == {"torch"}
    private = r"""(?<![."])\b(torch|forward_ad|tensor)(\.\w+)*\._[a-zA-Z]"""
    assert files_with(private) == {Path("torch/_private.py")}


@pytest.mark.filterwarnings("ignore:Sparse (.* tensor support|invariant checks)")
def test_ordinary_calls_need_no_private_name(real_backend, put, monkeypatch):
    from sellgpu.torch import _private

    for name, _ in inspect.getmembers(_private, inspect.isfunction):
        monkeypatch.delattr(_private, name)
    dense = put((a := poisson(2)).toarray())
    A = sellgpu.SELLMatrix(dense.to_sparse(), backend=real_backend)
    x, values = (put(array, requires_grad=True) for array in (a.diagonal(), a.data))
    y = sellgpu.torch.solve(A, sellgpu.torch.matmul(A, A @ (A @ x), values), values, rtol=1e-12)
    of_x, of_values = torch.autograd.grad(y.sum(), (x, values))
    torch.testing.assert_close(of_x, (dense @ dense).sum(0))
    torch.testing.assert_close(of_values, 0 * of_values)
    torch.testing.assert_close(sellgpu.linalg.cg(A, A @ of_x, rtol=1e-12)[0], of_x)

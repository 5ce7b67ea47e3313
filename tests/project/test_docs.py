"""The manual stays true: its samples run, its links lead somewhere, its reference is whole.

A page's `python` blocks run in order, as one script in an empty folder, after `PREAMBLE`. A line
such as `<!-- needs: gpu torch -->` above a block says what it needs: `gpu`, `mpiexec` (it then runs
on two ranks) or any package. It is skipped where that is missing, so no other block may rely on it.
"""

import importlib.util
import os
import pkgutil
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import require

import sellgpu

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(?:<!-- needs: ([\w ]+) -->\n+)?```python\n(.*?)^```", re.M | re.S)

# What the guides take for granted. The README and the tutorial stand alone.
PREAMBLE = """\
import numpy as np
import scipy.sparse
import scipy.sparse.linalg

import sellgpu

a = scipy.sparse.diags_array([-1.0, 4.0, -1.0], offsets=[-1, 0, 1], shape=(100, 100), format="csr")
A, b, x = sellgpu.SELLMatrix(a), np.ones(100), np.ones(100)
"""
README_CHECK = "assert info == 0 and abs(a @ x - b).max() < 1e-2\n"


def scripts():
    """For each set of needs on a page, one script of the blocks that need no more than that."""
    for page in PAGES:
        blocks = [(set(needs.split()), code) for needs, code in BLOCK.findall(page.read_text())]
        for needs in sorted({tuple(sorted(needs)) for needs, _ in blocks}):
            parts = [code for wanted, code in blocks if wanted <= set(needs)]
            if page.name == "README.md":
                parts.insert(1, README_CHECK)
            elif page.name != "tutorial.md":
                parts.insert(0, PREAMBLE)
            yield pytest.param("\n".join(parts), needs, id="-".join((page.stem, *needs)))


def python(needs=()):
    """The command that starts Python with those needs met, or a skip."""
    warnings = ["-W", "error", "-W", "ignore:sellgpu sees an NVIDIA driver"]
    warnings += ["-W", "ignore:numpy.core is deprecated"] * ("fipy" in needs)
    for need in needs:
        if need == "gpu":
            require("cupy")
        elif not importlib.util.find_spec(package := "mpi4py" if need == "mpiexec" else need):
            pytest.skip(f"{package} is not installed")
    if "mpiexec" not in needs:
        return [sys.executable, *warnings]
    folders = os.pathsep.join((str(Path(sys.executable).parent), *os.get_exec_path()))
    mpiexec = shutil.which("mpiexec", path=folders) or pytest.skip("there is no mpiexec")
    return [mpiexec, "-n", "2", sys.executable, *warnings, "-m", "mpi4py"]


@pytest.fixture
def output(tmp_path, monkeypatch):
    """Runs a command that must succeed."""
    monkeypatch.setenv("PYTHONPATH", str(Path(sellgpu.__file__).parent.parent), os.pathsep)

    def output(*command):
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return output


@pytest.mark.parametrize(("script", "needs"), list(scripts()))
def test_samples(output, tmp_path, script, needs):
    (tmp_path / "sample.py").write_text(script)
    output(*python(needs), "sample.py")


PUBLIC_MODULES = ["sellgpu"] + [
    f"sellgpu.{module.name}"
    for module in pkgutil.iter_modules(sellgpu.__path__)
    if not module.name.startswith("_")
]

# In a process of its own, since importing sellgpu.mpi starts MPI.
DOCTESTS = """\
import doctest, importlib, inspect, sys

runner, parser = doctest.DocTestRunner(), doctest.DocTestParser()
for module in map(importlib.import_module, sys.argv[1:]):
    public = [getattr(module, name) for name in module.__all__]
    for value in filter(callable, public):
        if value.__module__.startswith("scipy."):
            continue
        assert value.__doc__, f"{value} has no docstring"
        members = inspect.getmembers(value) if inspect.isclass(value) else []
        for name, item in [(value.__name__, value), *members]:
            if not name.startswith("_"):
                runner.run(parser.get_doctest(inspect.getdoc(item) or "", {}, name, None, None))
sys.exit(runner.failures > 0 or runner.tries == 0)
"""


def test_public_names_have_docstrings_whose_examples_run(output):
    output(*python(["mpi4py"]), "-c", DOCTESTS, *PUBLIC_MODULES)


def test_the_reference_has_every_public_module():
    text = "".join(page.read_text() for page in (ROOT / "docs" / "reference").glob("*.md"))
    assert sorted(re.findall(r"(?m)^::: (\S+)", text)) == sorted(PUBLIC_MODULES)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    prose = re.sub(r"(?s)```.*?```|`.*?`", "", page.read_text())
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []

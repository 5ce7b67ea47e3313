"""The tests that ship inside the installed SciPy, with our solvers in place of its own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import sellgpu

MODULES = ("test_iterative", "test_minres", "test_lsmr", "test_lsqr")


def test_scipys_own_tests(real_backend, tmp_path):
    folders = Path(__file__).parent, Path(sellgpu.__file__).parents[1]
    environment = {
        "PYTHONPATH": os.pathsep.join(map(str, folders)),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "SELLGPU_BACKEND": real_backend,
    }
    options = ["-q", "-rfE", "--noconftest", "-p", "scipy_plugin", "-p", "no:cacheprovider"]
    modules = [f"scipy.sparse.linalg._isolve.tests.{name}" for name in MODULES]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, "--disable-warnings", "--pyargs", *modules],
        cwd=tmp_path,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    output = done.stdout
    assert done.returncode == 0, output
    assert "solvers called: ['bicgstab', 'cg', 'gmres', 'lsmr', 'lsqr', 'minres']" in output
    assert int(re.search(r"(\d+) passed", output)[1]) > 300

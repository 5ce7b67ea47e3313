"""The tests that ship inside the installed SciPy, with our five in place of its own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import sellgpu

MODULES = (
    "_eigen.arpack.tests.test_arpack",
    "_eigen.lobpcg.tests.test_lobpcg",
    "_eigen.tests.test_svds",
    "tests.test_expm_multiply",
)


def test_scipys_own_tests(real_backend, tmp_path):
    folders = Path(__file__).parent, Path(sellgpu.__file__).parents[1]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, folders)),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "SELLGPU_BACKEND": real_backend,
        "OPENBLAS_NUM_THREADS": "1",
    }
    command = [sys.executable, "-m", "pytest", "-q", "-rfE", "--noconftest", "--disable-warnings"]
    command += ["-p", "spectra_plugin", "-p", "no:cacheprovider", "--pyargs"]
    command += [f"scipy.sparse.linalg.{name}" for name in MODULES]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "solvers called: ['eigs', 'eigsh', 'expm_multiply', 'lobpcg', 'svds']" in done.stdout
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 600

import subprocess
import sys
from pathlib import Path

import sellgpu

SCRIPT = """\
import sys, scipy.sparse.linalg
before = set(sys.modules)
import sellgpu
print(*set(sys.modules) - before)
print("libcuda" in open("/proc/self/maps").read())
"""


def test_importing_starts_nothing_heavy():
    """`benchmarks/files.py` has the time."""
    folder = Path(sellgpu.__file__).parent.parent
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=folder, text=True)
    *modules, has_cuda = printed.split()
    packages = {name.partition(".")[0] for name in modules} - sys.stdlib_module_names
    assert packages <= {"sellgpu", "threadpoolctl"}
    assert not {"sellgpu._cuda", "sellgpu._cli", "sellgpu._io.reading", "sellgpu.mpi"} & {*modules}
    assert has_cuda == "False"

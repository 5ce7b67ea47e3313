"""Runs the `*_on_ranks.py` under mpiexec, and tests what needs no other rank."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import simt

from sellgpu._backends.placement import gpu_for_rank, launched_place

ROOT = Path(__file__).parents[2]
TIME_LIMIT = 300
ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    # There may be more ranks than cores, so one that waits must give way.
    "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
}


def mpiexec(ranks, *arguments):
    """Runs Python on each rank. Under `-m mpi4py`, one that fails takes the others with it."""
    search = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    launcher = shutil.which("mpiexec", path=search)
    if not launcher or not importlib.util.find_spec("mpi4py"):
        pytest.skip("needs mpi4py and mpiexec, which the package mpich supplies")
    command = [launcher, "-n", str(ranks), sys.executable, "-m", "mpi4py", *arguments]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(
        command, cwd=ROOT, env=os.environ | ENVIRONMENT, text=True, **pipes
    ) as job:
        try:
            output = job.communicate(timeout=TIME_LIMIT)[0]
        except subprocess.TimeoutExpired:
            job.terminate()  # which mpiexec passes on to the ranks
            pytest.fail(f"not done after {TIME_LIMIT} s:\n{job.communicate()[0]}")
    assert job.returncode == 0, output
    return output


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_on_ranks(real_backend, ranks):
    options = ["-xq", "-p", "no:cacheprovider", "-k", f"{real_backend}_ranks"]
    topics = ["products", "krylov", "errors"]
    if ranks < 4 or real_backend != "cpu":  # which keeps CI short
        topics += ["values", "splits"]
    if (ranks, real_backend) == (3, "cpu"):
        simt.module()  # The ranks use it, and must not spend their time on its build.
    files = [f"tests/mpi/{topic}_on_ranks.py" for topic in topics]
    output = mpiexec(ranks, "-m", "pytest", *options, *files)
    assert output.count(" passed") == ranks, output


def test_the_example(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), os.pathsep)
    assert "converged" in mpiexec(4, "examples/distributed_poisson.py", "12")


def test_sellgpu_alone_does_not_start_mpi():
    code = "import sys, sellgpu; sys.exit('mpi4py' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


def test_config_says_how_halos_go_without_starting_mpi():
    if not importlib.util.find_spec("mpi4py"):
        pytest.skip("needs mpi4py")
    code = "import sys, sellgpu._cli as c; c.main(['config']); sys.exit('mpi4py' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.search(r"halos +(through the host|from device to device): ", done.stdout)


def test_a_missing_mpi4py_is_explained():
    code = "import sys; sys.modules['mpi4py'] = None; import sellgpu.mpi"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert "ImportError: sellgpu.mpi needs mpi4py" in done.stderr


def test_ranks_take_the_gpus_in_turn(monkeypatch):
    runtime = SimpleNamespace(getDeviceCount=lambda: 3)
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=SimpleNamespace(runtime=runtime)))
    assert [gpu_for_rank(None, turn) for turn in range(5)] == [0, 1, 2, 0, 1]
    monkeypatch.setenv("SELLGPU_BACKEND", "cpu")
    assert [gpu_for_rank(name, 1) for name in (None, "auto", "cpu", "cupy")] == [
        None,
        None,
        None,
        1,
    ]


def test_slurm_says_how_many_ranks_share_a_node(monkeypatch):
    job = {"SLURM_STEP_TASKS_PER_NODE": "4(x2),3", "SLURM_LOCALID": "2"}
    for node, ranks in enumerate([4, 4, 3]):
        monkeypatch.setattr(os, "environ", job | {"SLURM_NODEID": str(node)})
        assert launched_place() == (2, ranks)

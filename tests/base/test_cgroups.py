"""The limits of containers and batch jobs, on a mock of Linux's control groups."""

import pytest
from support import poisson

from sellgpu import SELLMatrix
from sellgpu._backends import threads
from sellgpu._base import cgroups
from sellgpu._io import memory


@pytest.fixture
def mount(tmp_path, monkeypatch):
    def make(membership, files):
        for name, text in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    monkeypatch.setattr(cgroups, "MOUNT", tmp_path)
    monkeypatch.setattr(cgroups, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr("os.sched_getaffinity", lambda process: set(range(64)))
    monkeypatch.setattr(threads, "cpu_quota", cgroups.cpu_quota)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    return make


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": "4096"}),
        ("0::/job/step", {"job/memory.max": "4096", "job/step/memory.max": "max"}),
        ("4:memory:/job/step", {"memory/job/step/memory.limit_in_bytes": "4096"}),
        ("4:memory:/docker/unseen", {"memory/memory.limit_in_bytes": "4096"}),
    ],
)  # fmt: skip
def test_the_least_enclosing_limit_bounds_the_memory(mount, membership, files):
    mount(membership, files)
    assert memory.limit() == 4096


@pytest.mark.parametrize(
    ("membership", "files", "wanted"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/pod/box", {"pod/cpu.max": "20000 100000", "pod/box/cpu.max": "max 100000"}, 1),
        ("2:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 64),
        ("2:cpu:/a", {"cpu/a/cpu.cfs_quota_us": "400", "cpu/a/cpu.cfs_period_us": "100"}, 4),
    ],
)  # fmt: skip
def test_a_cpu_quota_bounds_the_default_threads(mount, membership, files, wanted):
    mount(membership, files)
    assert SELLMatrix(poisson(2), backend="cpu").options["threads"] == wanted
    assert SELLMatrix(poisson(2), backend="cpu", threads=7).options["threads"] == 7

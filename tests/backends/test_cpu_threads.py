"""The threads of the CPU back end."""

import importlib.util
import os
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pytest
from support import (
    poisson,
)

from sellgpu import SELLMatrix

CORES = len(os.sched_getaffinity(0))
needs_cores = pytest.mark.skipif(CORES < 2, reason="this process has one core")


def test_the_gil_is_released():
    A, x = SELLMatrix(poisson(300), backend="cpu", threads=1), np.ones(300**2)
    out, gate, seen = np.empty_like(x), threading.Lock(), []
    A.matvec(x, out=out)
    gate.acquire()
    other = threading.Thread(target=lambda: seen.append(gate.acquire()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so the other thread runs only if this one lets go
    try:
        other.start()
        gate.release()
        for _ in range(10_000):
            A.matvec(x, out=out)
            if seen:
                break
        assert seen
    finally:
        sys.setswitchinterval(interval)
        other.join()


def run_script(body, before=""):
    """In a new process, where `workers()` lists the threads that sellgpu has started."""
    prelude = """
        import os, numpy as np, scipy.sparse as sp, sellgpu
        from pathlib import Path
        a = sp.diags_array([1.0, 2.0, 3.0], offsets=[-1, 0, 1], shape=(10**6,) * 2, format="csr")
        x = np.arange(10.0**6)
        def workers():
            names = Path("/proc/self/task").glob("*/comm")
            return [int(name.parent.name) for name in names if name.read_text() == "sellgpu\\n"]
        def check(A):
            assert (A @ x == a @ x).all()
    """
    inherited = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    script = "\n".join(map(textwrap.dedent, (before, prelude, body)))
    result = subprocess.run(
        [sys.executable, "-c", script],
        env=inherited | {"SELLGPU_BACKEND": "cpu"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr


def test_threads_start_only_when_they_are_wanted():
    run_script("""
        sellgpu.SELLMatrix(a[:500], threads=4) @ x
        check(sellgpu.SELLMatrix(a, threads=1))
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, [min(cores)])
        check(sellgpu.SELLMatrix(a))
        os.sched_setaffinity(0, cores)
        os.environ["OMP_NUM_THREADS"] = "1"
        check(sellgpu.SELLMatrix(a))
        assert len(workers()) == 0
        check(sellgpu.SELLMatrix(a, threads=3))
        assert len(workers()) == 2
    """)


@needs_cores
def test_workers_follow_the_affinity_of_the_caller():
    run_script("""
        check(A := sellgpu.SELLMatrix(a, threads=3))
        for core in sorted(os.sched_getaffinity(0))[:2]:
            os.sched_setaffinity(0, [core])
            check(A)
            assert [os.sched_getaffinity(worker) for worker in workers()] == [{core}] * 2
    """)


@needs_cores
def test_threadpoolctl_limits_the_threads():
    run_script("""
        from threadpoolctl import threadpool_info, threadpool_limits
        def reported():
            return [i["num_threads"] for i in threadpool_info() if i["user_api"] == "sellgpu"]
        cores = len(os.sched_getaffinity(0))
        with threadpool_limits(1):
            assert reported() == [1]
            check(A := sellgpu.SELLMatrix(a, threads=3))
            sellgpu.linalg.cg(A, x, maxiter=2)
            assert len(workers()) == 0
        assert reported() == [cores]
        check(A)
        assert len(workers()) == 2
    """)


def test_a_fork_during_products():
    run_script("""
        import signal, threading
        A, done = sellgpu.SELLMatrix(a, threads=3), threading.Event()
        def keep_busy():
            while not done.is_set():
                A @ x
        threading.Thread(target=keep_busy, daemon=True).start()
        for _ in range(5):
            if os.fork() == 0:
                signal.alarm(100)
                check(A)
                os._exit(len(workers()))
            assert os.waitstatus_to_exitcode(os.wait()[1]) == 2
        done.set()
        for thread in set(threading.enumerate()) - {threading.current_thread()}:
            thread.join()
    """)


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch is not installed")
def test_beside_pytorch():
    run_script(
        """
        A, dense = sellgpu.SELLMatrix(a, threads=3), torch.ones(300, 300)
        for _ in range(3):
            assert (dense @ dense == 300).all()
            check(A)
        assert torch.get_num_threads() == 2 and len(workers()) == 2
        tiny = np.full_like(x, 1e-310)
        if torch.set_flush_denormal(True):  # which reaches only this thread
            assert not any((A @ tiny).view("i8").any() for _ in range(20))
            torch.set_flush_denormal(False)
        assert all((A @ tiny).all() for _ in range(20))
        """,
        before="import torch; torch.set_num_threads(2)",
    )


@pytest.mark.parametrize(
    "work", ["square @ x", "A.set_values(a.data)", "sellgpu.SELLMatrix(A).T, (A @ A).T"]
)
def test_a_forked_child_inherits_no_held_lock(work):
    run_script(f"""
        import signal, threading, time, warnings
        warnings.simplefilter("ignore")
        a, x = a[:10**5, :10**5], x[:10**5]
        A, done = sellgpu.SELLMatrix(a, backend="cpu"), threading.Event()
        square = A @ A
        def keep_busy():
            while not done.is_set():
                {work}
        (thread := threading.Thread(target=keep_busy, daemon=True)).start()
        for _ in range(4):
            time.sleep(0.02)
            if os.fork() == 0:
                signal.alarm(30)
                A.set_values(a.data)
                os._exit(int((square @ x != a @ (a @ x)).any() or (square.T @ x).size != x.size))
            assert os.waitstatus_to_exitcode(os.wait()[1]) == 0
        done.set()
        thread.join()
    """)

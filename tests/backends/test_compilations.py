"""Nothing is compiled at run time but what the `cupy` back end needs of our own kernels."""

import json
import os
import queue
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import main_paths
import numpy as np
import pytest
import simt
from simt.strict import Compiles, StrictBackend
from support import poisson, require

from sellgpu import SELLMatrix, _backends, linalg
from sellgpu._backends.notice import Notice
from sellgpu._backends.protocol import Unsuited
from sellgpu._kernels.modules import MODULES, compiled_with, members


@pytest.mark.parametrize("path", main_paths.PATHS)
def test_no_array_expression_on_simt(path, monkeypatch):
    monkeypatch.setitem(_backends.FACTORIES, "strict", StrictBackend)
    main_paths.run(path, "strict")


@pytest.mark.parametrize(
    "expression",
    ["a + 1", "a.max()", "a.copy()", "a.astype(float)", "a[a]", "a.__setitem__(0, 1)"],
)
def test_strict_arrays_refuse_expressions(expression):
    with pytest.raises(Compiles):
        eval(expression, {"a": StrictBackend.xp.zeros(3, int)})


def test_the_cuda_back_end_compiles_nothing():
    """In a new process, since CuPy remembers what other tests have made it compile."""
    require("cuda")
    folders = [Path(__file__).parent.parent, *sys.path]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))}
    command = [sys.executable, main_paths.__file__, "cuda"]
    output = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout
    compiled = json.loads(output)
    assert not compiled, "\n".join(compiled)


def test_each_module_has_kernels_that_exist_and_that_no_other_has():
    names = [name for module in MODULES for name in members(module, "float64")]
    assert len(set(names)) == len(names)
    assert set(names) <= set(simt.module().kernels)
    for name in names:
        assert all(compiled_with(other) == compiled_with(name) for other in compiled_with(name))


def test_the_first_calls_need_few_modules_on_simt(monkeypatch):
    needed, bind = set(), StrictBackend.bind

    def spy(backend, name, *arguments):
        needed.add(tuple(compiled_with(name)))
        return bind(backend, name, *arguments)

    def first_calls(convert, put, rng):
        A, b = convert(poisson(20)), np.ones(400)
        linalg.cg(A, A.T @ b, maxiter=1)

    monkeypatch.setattr(StrictBackend, "bind", spy)
    monkeypatch.setitem(_backends.FACTORIES, "strict", StrictBackend)
    main_paths.run(first_calls, "strict")
    assert len(needed) <= 10, needed


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_wait_is_explained_once_on_a_terminal(monkeypatch, is_terminal):
    written = queue.Queue()
    stream = SimpleNamespace(isatty=lambda: is_terminal, write=written.put, flush=lambda: None)
    monkeypatch.setattr(sys, "stderr", stream)
    with Notice("unseen", patience=1000).if_slow():
        pass
    notice = Notice("wait", patience=0)
    with notice.if_slow():
        if is_terminal:
            assert written.get(timeout=60) + written.get(timeout=60) == "wait\n"
    with notice.if_slow(), pytest.raises(queue.Empty):
        written.get(timeout=0.05)


@pytest.mark.parametrize(("capability", "fits"), [(80, 1), (89, 1), (75, 0), (90, 0), (120, 0)])
def test_a_module_serves_only_the_cards_that_it_has_machine_code_for(capability, fits):
    pytest.importorskip("cupy")
    from sellgpu._backends.cuda import check_machine_code

    refusal = pytest.raises(Unsuited, match=rf"8\.0, 12\.1, and the card has {capability / 10}")
    with nullcontext() if fits else refusal:
        check_machine_code("card", capability, [80, 121])


def test_auto_says_once_why_it_passes_over_a_module_that_was_built(monkeypatch):
    def refuse(device, threads):
        raise Unsuited("the cause")

    monkeypatch.setitem(_backends.FACTORIES, "cuda", refuse)
    monkeypatch.setitem(_backends.FACTORIES, "cupy", _backends.FACTORIES["cpu"])
    _backends._warn_of_unsuited_module.cache_clear()
    with pytest.warns(RuntimeWarning, match="uses the cupy back end.*the cause") as caught:
        assert [SELLMatrix(poisson(2)).nnz for _ in range(2)] == [12, 12]
    assert [warning.filename for warning in caught] == [__file__]

"""Scratch is never shared by work that can overlap, and is given back. Streams stay current."""

import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import scipy.sparse as sp
from support import numbers, poisson, with_values

from sellgpu import Assembler, SELLMatrix, linalg, vector
from sellgpu._matrix import slots_of

cp = pytest.importorskip("cupy", reason="CuPy is not installed")

SPIN = """
extern "C" __global__ void spin(long long until_cycles) {
  for (const long long start = clock64(); clock64() - start < until_cycles;) {}
}
"""


def spin(milliseconds):
    cp.RawKernel(SPIN, "spin")((1,), (1,), (int(milliseconds * 2e6),))


class Handle:
    def __init__(self, handle):
        self.handle = handle

    def __cuda_stream__(self):
        return 0, self.handle


@contextmanager
def short_lived(kind):
    """A new stream, which is dropped without waiting for its work."""
    if kind == "cupy":
        with cp.cuda.Stream(non_blocking=True):
            yield
        return
    handle = cp.cuda.runtime.streamCreateWithFlags(cp.cuda.runtime.streamNonBlocking)
    with cp.cuda.Stream.from_external(Handle(handle)):
        yield
    cp.cuda.runtime.streamDestroy(handle)


def bytes_in_use(A):
    """After a call that lets sellgpu give back what it can."""
    cp.cuda.Device().synchronize()
    gc.collect()
    time.sleep(0.05)
    A.diagonal()
    return cp.get_default_memory_pool().used_bytes()


@pytest.mark.parametrize("kind", ["cupy", "foreign"])
@pytest.mark.parametrize("form", ["vector", "block", "lazy"])
def test_short_lived_streams(with_scratch, rng, kind, form):
    a, A = with_scratch
    B = A.T @ A if form == "lazy" else A
    shape = (a.shape[1], 3) if form == "block" else a.shape[1]
    xs = [cp.asarray(numbers(rng, shape)) for _ in range(8)]
    wanted = [B @ x for x in xs]
    ys = [cp.zeros((20, *y.shape)) for y in wanted]
    multiply = B.matmat if form == "block" else B.matvec
    cp.cuda.Device().synchronize()
    for i, (x, y) in enumerate(zip(xs, ys, strict=True)):
        with short_lived(kind):
            spin(40 - 3 * i)  # so that the streams' products meet
            for out in y:
                multiply(x, out=out)
    cp.cuda.Device().synchronize()
    assert [bool((y == right).all()) for y, right in zip(ys, wanted, strict=True)] == [True] * 8


def test_graphs_share_no_scratch_with_their_stream(with_scratch, rng):
    a, A = with_scratch
    xs = [cp.asarray(numbers(rng, a.shape[1])) for _ in range(3)]
    wanted, ys = [A @ x for x in xs], cp.zeros((3, 20, a.shape[0]))
    home, graphs = cp.cuda.Stream(non_blocking=True), []
    cp.cuda.Device().synchronize()
    with home:
        A @ xs[0]
        for x, y in zip(xs[:2], ys, strict=False):
            home.begin_capture()
            for out in y:
                A.matvec(x, out=out)
            graphs.append(home.end_capture())
        spin(20)
        start = home.record()
        others = [cp.cuda.Stream(non_blocking=True) for _ in graphs]
        for graph, stream in zip(graphs, others, strict=True):
            stream.wait_event(start)
            graph.launch(stream)
        for out in ys[2]:
            A.matvec(xs[2], out=out)
    cp.cuda.Device().synchronize()
    assert [bool((y == right).all()) for y, right in zip(ys, wanted, strict=True)] == [True] * 3


@pytest.mark.parametrize("mode", ["streamCaptureModeGlobal", "streamCaptureModeRelaxed"])
def test_a_graph_outlives_its_operators(gpu_backend, rng, mode):
    a = with_values(rng, poisson(300))
    x, y = cp.asarray(numbers(rng, 300**2)), cp.empty(300**2)
    A = SELLMatrix(a, backend=gpu_backend)
    with cp.cuda.Stream() as stream:
        stream.begin_capture(getattr(cp.cuda.runtime, mode))
        (A @ A).matvec(x, out=y)
        graph = stream.end_capture()
    sizes = [array.nbytes for array in A._stored.layout.arrays] + [y.nbytes]
    del A
    for where in (stream, cp.cuda.Stream.null):
        with where:
            litter = [cp.full(size, 255, "u1") for size in sizes * 2]
    graph.launch(stream)
    np.testing.assert_allclose(y.get(), a @ (a @ x.get()), atol=1e-12)
    assert all((array == 255).all() for array in litter)


@pytest.mark.parametrize("sharing", ["STENCILS", "BANDS", "TABLES"])
def test_a_graph_follows_the_first_new_values(gpu_backend, rng, sharing):
    a = poisson(1100)
    if sharing == "BANDS":
        a = sp.csr_array((half := with_values(rng, a)) + half.T)
    if sharing == "TABLES":
        a.data = rng.choice([1.0, 2.0, 3.0], a.nnz)
    A, X = SELLMatrix(a, backend=gpu_backend), cp.asarray(numbers(rng, (2, a.shape[1])))
    assert A._stored.layout.profile.sharing.name == sharing
    with cp.cuda.Stream() as stream:
        stream.begin_capture()
        y, Y = A @ X[0], A @ X.T
        graph = stream.end_capture()
        for new in (a, with_values(rng, a), with_values(rng, a)):
            if new is not a:
                A.set_values(new.data)
            graph.launch(stream)
            wanted = new @ X.get().T
            for found in (y, Y[:, 0], A @ X[0]):
                np.testing.assert_allclose(found.get(), wanted[:, 0], atol=1e-13)


@pytest.mark.parametrize("kind", ["cupy", "foreign", "thread", "per-thread stream", "graph"])
def test_scratch_is_given_back(gpu_backend, kind):
    A = SELLMatrix(poisson(200), backend=gpu_backend)
    M, b = linalg.chebyshev(A, 3), cp.ones(200**2)

    def work():
        linalg.cg(A, M @ b, M=M, maxiter=3)

    def on_the_threads_stream():
        with cp.cuda.Stream.ptds:
            work()

    def once():
        if kind in ("cupy", "foreign"):
            with short_lived(kind):
                work()
        elif kind == "graph":
            with cp.cuda.Stream() as stream:
                stream.begin_capture()
                M @ b
                stream.end_capture().launch(stream)
        else:
            thread = threading.Thread(target=work if kind == "thread" else on_the_threads_stream)
            thread.start()
            thread.join()

    for _ in range(4):
        once()
    before = bytes_in_use(A)
    for _ in range(40):
        once()
    assert bytes_in_use(A) <= before


@pytest.mark.parametrize("kind", ["cupy", "foreign", "thread", "per-thread stream"])
@pytest.mark.parametrize("call", ["solve", "product", "vector", "conversion", "values"])
def test_the_pool_keeps_nothing_for_streams_that_are_gone(gpu_backend, kind, call):
    A, b = SELLMatrix(a := poisson(300), backend=gpu_backend), cp.ones(300**2)
    values, square, last = cp.asarray(a.data), A @ A, []
    cp.cuda.Device().synchronize()

    def with_given_values():
        with A._backend.activate(), slots_of(A, False).lend(values) as multiplier:
            return multiplier.multiply(b, -1)

    def work():
        new = short_lived("foreign" if kind == "foreign" else "cupy")
        with cp.cuda.Stream.ptds if kind == "per-thread stream" else new:
            last[:] = [
                {
                    "solve": lambda: linalg.cg(A, b, maxiter=3),
                    "product": lambda: square @ b,
                    "vector": lambda: vector.scale(2, b, backend=gpu_backend),
                    "conversion": lambda: SELLMatrix(A).nnz,
                    "values": with_given_values,
                }[call]()
            ]
            cp.cuda.get_current_stream().synchronize()

    def pool_after(rounds):
        for _ in range(rounds):
            if kind in ("cupy", "foreign"):
                work()
            else:
                (thread := threading.Thread(target=work)).start()
                thread.join()
        return cp.get_default_memory_pool().total_bytes()

    pool_after(1)
    cp.get_default_memory_pool().free_all_blocks()
    start = pool_after(0)
    first = pool_after(4) - start
    assert pool_after(40) - start <= 2 * max(first, 4 * b.nbytes)


@pytest.mark.parametrize("new_streams", [False, True])
def test_given_values_from_new_threads(gpu_backend, new_streams):
    torch = pytest.importorskip("torch")
    from sellgpu.torch import matmul

    A = SELLMatrix(a := poisson(300), backend=gpu_backend)
    x, values = (torch.ones(n, dtype=torch.float64, device="cuda") for n in (300**2, a.nnz))
    torch.cuda.synchronize()
    sums = []

    def work():
        with torch.cuda.stream(torch.cuda.Stream() if new_streams else None):
            sums.append(matmul(A, x, values=values).sum().item())

    def pool_after(rounds):
        for _ in range(rounds):
            (thread := threading.Thread(target=work)).start()
            thread.join()
        return cp.get_default_memory_pool().total_bytes()

    before = pool_after(4)
    assert pool_after(80) <= before + 2 * values.nbytes
    assert sums == [a.nnz] * 84


def test_a_graph_keeps_the_blocks_of_a_stream_that_is_gone(gpu_backend):
    A, x = SELLMatrix(a := poisson(300), backend=gpu_backend), cp.ones(300**2)
    with cp.cuda.Stream() as stream:
        A @ x
        stream.begin_capture()
        y = A @ (A @ x)  # The inner result goes back to the pool.
        graph = stream.end_capture()
    del stream
    for _ in range(4):
        with short_lived("cupy"):
            linalg.cg(A, x, maxiter=2)
    graph.launch()
    np.testing.assert_array_equal(y.get(), a @ (a @ x.get()))


def test_streams_in_turn_keep_their_scratch(gpu_backend):
    A, x, out = SELLMatrix(poisson(30), backend=gpu_backend), cp.ones(900), cp.empty((6, 900))
    square, owners = A @ A, [cp.cuda.Stream() for _ in range(6)]
    streams = [cp.cuda.Stream.from_external(Handle(owner.ptr)) for owner in owners]

    def one_round():
        for stream, y in zip(streams, out, strict=True):
            with stream:
                square.matvec(x, out=y)
                stream.synchronize()

    for _ in range(6):
        one_round()
    with cp.cuda.using_allocator(lambda size: pytest.fail(f"allocated {size} bytes")):
        one_round()


CALLS = {
    "conversion": lambda A, x: SELLMatrix(A).T,
    "product": lambda A, x: (A @ A) @ x,
    "set_values": lambda A, x: A.set_values(np.ones(A.nnz)),
    "tuned": lambda A, x: A.tuned(),
    "cg": lambda A, x: linalg.cg(A, x),
    "krylov": lambda A, x: linalg.krylov(A, x, M=linalg.chebyshev(A, 2)),
    "vector": lambda A, x: vector.vdot(x, x, backend=A.backend),
    "assembly": lambda A, x: Assembler([0], [0], (1, 1), backend=A.backend).matrix([1.0]),
    "tensor": lambda A, x: A @ pytest.importorskip("torch").ones(len(x), device="cuda"),
}


@pytest.mark.parametrize("call", CALLS)
def test_the_callers_stream_stays_current(gpu_backend, call):
    A, x = SELLMatrix(poisson(10), backend=gpu_backend), cp.ones(100)
    stream = cp.cuda.Stream()
    try:
        stream.use()
        CALLS[call](A, x)
        assert cp.cuda.get_current_stream() is stream
    finally:
        cp.cuda.Stream.null.use()


def test_a_callback_cannot_take_a_solve_to_another_stream(gpu_backend):
    A, b = SELLMatrix(poisson(10), backend=gpu_backend), cp.ones(100)
    other, seen = cp.cuda.Stream(non_blocking=True), set()

    def callback(x):
        seen.add(cp.cuda.get_current_stream().ptr)
        other.use()

    try:
        x, info = linalg.cg(A, b, callback=callback)
    finally:
        cp.cuda.Stream.null.use()
    assert (info, seen) == (0, {0})
    assert (x == linalg.cg(A, b)[0]).all()


def test_a_solve_beside_a_thread_that_synchronises_the_device(gpu_backend):
    A, b = SELLMatrix(poisson(30), backend=gpu_backend), cp.ones(900)

    def solve():
        return {linalg.cg(A, b)[1] for _ in range(100)}, A.tuned().nnz

    with ThreadPoolExecutor(1) as pool:
        solving = pool.submit(solve)
        while not solving.done():
            cp.cuda.Device().synchronize()
    assert solving.result() == ({0}, A.nnz)


def test_threads_streams_and_graphs_at_once(with_scratch, rng):
    a, A = with_scratch
    normal = A @ A.T + sp.eye_array(a.shape[0])
    xs = [cp.asarray(numbers(rng, a.shape[0])) for _ in range(6)]

    def solve(x):
        return linalg.cg(normal, x, maxiter=9)[0]

    wanted = [(normal @ x, solve(x)) for x in xs]
    cp.cuda.Device().synchronize()

    def work(i, rounds):
        x, results = xs[i], []
        for turn in range(i, i + rounds):
            with short_lived(("cupy", "foreign")[turn % 2]):
                stream, y = cp.cuda.get_current_stream(), cp.empty_like(x)
                if turn % 3 == 0:
                    stream.begin_capture()
                    normal.matvec(x, out=y)
                    stream.end_capture().launch(stream)
                else:
                    normal.matvec(x, out=y)
                if turn % 3 == 1:
                    results.append(bool((solve(x) == wanted[i][1]).all()))
                results.append(bool((y == wanted[i][0]).all()))
        return results

    def run(rounds):
        with ThreadPoolExecutor(6) as pool:
            assert all(map(all, pool.map(work, range(6), [rounds] * 6)))
        return bytes_in_use(A)

    start = bytes_in_use(A)
    one_stream = (A.nbytes - SELLMatrix(A).T.nbytes) + 8 * sum(a.shape) + 4096
    assert max(run(12), run(60)) - start <= 16 * one_stream

"""Times products and solves with their gradients, beside `torch.sparse`, in float32.

    python pytorch.py --matrices FOLDER [--scale S] [NAME ...]

It runs on a GPU if PyTorch sees one, and else on the CPU. The peer is `torch.sparse` at its best:
an autograd function with a kept transpose, 32-bit indices and `sampled_addmm`. "plain" is
`torch.sparse.mm` with PyTorch's own gradients. Times are wall-clock microseconds for a forward and
a backward pass. Every product and gradient is checked in double precision before it is timed.
"""

from __future__ import annotations

import argparse
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from applied import APPLIED
from contest import check, processor
from loading import load

import sellgpu

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CASES = ((1, False), (32, False), (1, True), (32, True))  # columns, and `to_values`
DEFINITE = ("reservoir", "heat", "solid", "topology", "mesh", "raw_mesh")
SAMPLES = 10_000  # entries at which the gradient to the values is checked

Step = Callable[[], Any]


def wall_us(step: Step, seconds: float = 0.05, rounds: int = 3) -> float:
    """The least mean over rounds of calls, each of which ends with a wait for the device."""

    def mean(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            step()
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / calls

    mean(2)
    calls = max(1, int(seconds / mean(1)))
    return 1e6 * min(mean(calls) for _ in range(rounds))


def put(array: np.ndarray, requires_grad: bool = False) -> torch.Tensor:
    return torch.tensor(array, device=DEVICE, requires_grad=requires_grad)


def csr_tensor(a: sp.csr_array) -> torch.Tensor:
    indices = (put(array.astype(np.int32)) for array in (a.indptr, a.indices))
    return torch.sparse_csr_tensor(*indices, put(a.data), a.shape, check_invariants=False)


def with_values(like: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    indices = like.crow_indices(), like.col_indices()
    return torch.sparse_csr_tensor(*indices, values, like.shape, check_invariants=False)


class Peer:
    def __init__(self, a: sp.csr_array) -> None:
        self.matrix = csr_tensor(a)
        columns = self.matrix.col_indices()
        self.order = columns.argsort(stable=True).int()  # of the transpose's values
        rows = torch.repeat_interleave(self.matrix.crow_indices().diff())
        starts = torch.bincount(columns + 1, minlength=a.shape[1] + 1).cumsum(0).int()
        arrays = starts, rows[self.order].int(), self.matrix.values()[self.order]
        self.transpose = torch.sparse_csr_tensor(*arrays, a.shape[::-1], check_invariants=False)


class PeerProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, peer: Peer, x: torch.Tensor, values: torch.Tensor | None) -> torch.Tensor:
        ctx.peer = peer
        ctx.save_for_backward(x, values)
        return (peer.matrix if values is None else with_values(peer.matrix, values)) @ x

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
        peer, (x, values) = ctx.peer, ctx.saved_tensors
        if values is None:
            return None, peer.transpose @ gradient, None
        left, right = gradient.view(len(gradient), -1), x.view(len(x), -1)
        sampled = torch.sparse.sampled_addmm(peer.matrix, left, right.T, beta=0)
        transpose = with_values(peer.transpose, values.index_select(0, peer.order))
        return None, transpose @ gradient, sampled.values()


def steps(
    A: sellgpu.SELLMatrix, peer: Peer, x: torch.Tensor, g: torch.Tensor, to_values: bool
) -> dict[str, Step]:
    """Each returns the product, and the gradients to x and perhaps to the values."""
    values = peer.matrix.values().clone().requires_grad_() if to_values else None
    matrix = peer.matrix.clone().requires_grad_(to_values)

    def step(product: Step, leaf: torch.Tensor | None) -> Step:
        leaves = (x, leaf) if to_values else (x,)
        return lambda: (y := product(), *torch.autograd.grad(y, leaves, g))

    return {
        "plain": step(lambda: torch.sparse.mm(matrix, x.view(len(x), -1)).view(g.shape), matrix),
        "peer": step(lambda: PeerProduct.apply(peer, x, values), values),
        "sellgpu": step(lambda: sellgpu.torch.matmul(A, x, values), values),
    }


class Judge:
    """Checks the products through a combination of their columns, and a sample of the entries."""

    def __init__(self, peer: Peer, x: torch.Tensor, g: torch.Tensor) -> None:
        x, g = (t.detach().view(len(t), -1).double() for t in (x, g))
        self.weights = 1 + torch.rand_like(x[0])
        self.entries = torch.randint(len(peer.order), (SAMPLES,), device=DEVICE, dtype=torch.int32)
        rows = torch.searchsorted(peer.matrix.crow_indices(), self.entries, right=True) - 1
        terms = g[rows] * x[peer.matrix.col_indices()[self.entries]]
        self.wanted = [
            (a @ (v @ self.weights), a.abs() @ (v.abs() @ self.weights))
            for a, v in ((peer.matrix.double(), x), (peer.transpose.double(), g))
        ]
        self.wanted.append((terms.sum(1), terms.abs().sum(1)))

    def passed(self, name: str, step: Step) -> Step:
        y, of_x, *of_values = (t.values() if t.is_sparse_csr else t for t in step())
        found = [t.reshape(len(t), -1).double() @ self.weights for t in (y, of_x)]
        found += [t[self.entries] for t in of_values]
        for result, wanted in zip(found, self.wanted, strict=False):
            result, exact, scale = (t.numpy(force=True) for t in (result, *wanted))
            check(name, result, exact, 64 * np.finfo("f4").eps * scale + np.finfo("f4").tiny)
        return step


def products(a: sp.csr_array, A: sellgpu.SELLMatrix, ratios: dict[Any, list[float]]) -> None:
    peer = Peer(a)
    for columns, to_values in CASES:
        block = (columns,) if columns > 1 else ()
        x, g = (torch.randn(n, *block, device=DEVICE) for n in a.shape[::-1])
        judge, times = Judge(peer, x, g), {}
        for name, step in steps(A, peer, x.requires_grad_(), g, to_values).items():
            try:
                times[name] = wall_us(judge.passed(name, step))
            except RuntimeError:  # Plain use may want a dense matrix for the gradient.
                if name != "plain":
                    raise
                times[name] = np.nan
        for name in ("peer", "plain"):
            ratios[columns, to_values, name].append(times[name] / times["sellgpu"])
        print("".join(f"{time:8.0f}" for time in times.values()), end="  ", flush=True)


def solve_ratio(a: sp.csr_array, A: sellgpu.SELLMatrix) -> tuple[float, float]:
    """Times a solve with its gradients to b and the values, in forward solves.

    Those are the same call's, and then `krylov`'s on the stored values, which may be compressed.
    """
    rng, options = np.random.default_rng(0), {"method": "cg", "M": sellgpu.linalg.jacobi(A)}
    b, g = (put(a @ rng.standard_normal(a.shape[0], "f4")) for _ in range(2))
    leaves = b.clone().requires_grad_(), put(a.data, True)
    forward = partial(sellgpu.torch.solve, A, *leaves, **options)
    both = wall_us(lambda: torch.autograd.grad(forward(), leaves, g))
    return both / wall_us(forward), both / wall_us(partial(sellgpu.linalg.krylov, A, b, **options))


def small_product() -> None:
    a = sp.diags_array([-1, 2, -1], offsets=[-1, 0, 1], shape=(1000, 1000), dtype="f4").tocsr()
    A, S, x = convert(a), csr_tensor(a), put(np.ones(1000, "f4"))
    torch.testing.assert_close(A @ x, S @ x)
    ours, theirs = wall_us(lambda: A @ x, rounds=9), wall_us(lambda: S @ x, rounds=9)
    print(f"1,000 rows, no gradient: sellgpu {ours:.1f}, torch.sparse {theirs:.1f}")


def convert(a: sp.csr_array) -> sellgpu.SELLMatrix:
    return sellgpu.SELLMatrix(a, backend="cpu" if DEVICE == "cpu" else None)


def title(columns: int, to_values: bool) -> str:
    return f"{columns} column{'s' * (columns > 1)}, to x{' and values' * to_values}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", default=APPLIED)
    parser.add_argument("--matrices", type=Path, help="the folder of real matrices, as .npz files")
    parser.add_argument("--scale", type=float, default=1.0 if DEVICE == "cuda" else 0.02)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
    machine = torch.cuda.get_device_name() if DEVICE == "cuda" else processor()
    print(f"{machine}; PyTorch {torch.__version__}, scale {args.scale}")
    print(" " * 16 + "".join(f"{title(*case).replace(' and ', '+'):>24}  " for case in CASES))
    print(" " * 16 + "   plain    peer sellgpu  " * len(CASES) + "solves")
    ratios: dict[Any, list[Any]] = defaultdict(list)
    for name, a in load(args.names, args.scale, folder=args.matrices):
        A = convert(a := a.astype("f4").sorted_indices())
        print(f"{name:16}", end="")
        products(a, A, ratios)
        if name in DEFINITE:
            ratios["solve"].append(solve_ratio(a, A))
        print(f"{ratios['solve'][-1][0]:6.2f}" if name in DEFINITE else "")
    for case in CASES:
        peer, plain = (np.exp(np.log(ratios[*case, name]).mean()) for name in ("peer", "plain"))
        print(f"{title(*case)}: {peer:.2f}x the peer, {plain:.1f}x plain use")
    if ratios["solve"]:
        same, stored = map(geometric_mean, zip(*ratios["solve"], strict=True))
        print(
            f"a solve with its gradients: {same:.2f} forward solves, or "
            f"{stored:.2f} of `krylov` on the stored values"
        )
    small_product()


if __name__ == "__main__":
    main()

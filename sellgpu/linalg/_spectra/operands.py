"""The operators and arrays of one call, checked and placed on one back end."""

from __future__ import annotations

import copy
import itertools
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from ..._backends import backend_for
from ..._base.arrays import device_of, is_cupy, is_sparse
from ..._base.types import Array, DType
from ..._operators.interface import Launch, prepare_identity
from ..._operators.products import Operator, linear_map_of
from ..._operators.workspace import Block, Vectors, Workspace
from ..._primitives import LIGHT
from .._share import Distributed, name_on_all_ranks, share_of
from .._system import System, _as_array, _as_operator, _type_of
from .space import Space

BAD_PRODUCT = "a product with an operator has given a NaN, or has overflowed"
SEED_SPACING = 0x2545F4914F6CDD1D  # far from every small multiple of the generator's own increment


class Operands(System):
    """A `System` with any operators and arrays, by name. Those that are None are left out."""

    def __init__(
        self,
        solver: str,
        operators: Mapping[str, Any],
        arrays: Mapping[str, Any],
        settings: Callable[[Operands], Mapping[str, Any]],
        takes_distributed: bool = False,
    ) -> None:
        """The first operator is A. `settings` checks the other arguments, and returns them.

        Every check is made here, so that bad input on one rank is an error on all.
        """
        self.share = share = share_of(operators["A"])
        self.solver, self.ranks = solver, share.ranks
        with self.ranks.all_or_none() as must_match:
            self.operators: dict[str, Any] = {}
            for name, given in operators.items():
                if isinstance(given, Distributed):
                    _check_distributed(solver, name, given, operators["A"], takes_distributed)
                if given is not None or name == "A":
                    self.operators[name] = _as_operator(name, share_of(given).operator)
            self.arrays = {name: _as_array(name, x) for name, x in arrays.items() if x is not None}
            self.shape = tuple(map(int, self.operators["A"].shape))
            self.whole_shape = share.whole_shape or self.shape
            self.dtype = np.result_type(*map(_type_of, self.operators.values()))
            self.settings = settings(self)
            self.result_dtype = self.dtype
            self._choose_backend()
            must_match.update(self.settings, solver=solver, arrays=[*self.arrays])
            must_match["the dtype"] = self.dtype
            must_match["the list of operators"] = [
                (name, name_on_all_ranks(operator, self.ranks), self.is_native(operator))
                for name, operator in self.operators.items()
            ]

    def _choose_backend(self) -> None:
        operators = self.operators.values()
        # Results go where the first array is or, if there is none, where A is.
        self.device = next(map(device_of, self.arrays.values()), _home_of(self.operators["A"]))
        self.backend = backend_for(
            self.device,
            operators=[linear_map_of(a).backend for a in operators if isinstance(a, Operator)],
            repays_transfer=is_sparse(self.operators["A"]),
        )
        for name, x in self.arrays.items():
            self.backend.check_device(name, x)
        self.operators = {name: self.converted(a) for name, a in self.operators.items()}

    def widen_to(self, name: str) -> None:
        """Lets the array of that name have its say in the dtype."""
        self.dtype = np.result_type(self.dtype, _type_of(self.arrays.get(name)))

    def in_double_precision(self) -> Operands | None:
        """Returns the same for vectors in double precision, if that gains any. Results are not."""
        wide = copy.copy(self)
        wide.dtype = np.result_type(self.dtype, np.float64)
        follow = all(
            self.is_native(a) or isinstance(a, np.ndarray) or is_cupy(a)
            for a in self.operators.values()
        )
        return wide if wide.dtype != self.dtype and all(self.ranks.gather(follow)) else None

    def check_square(self) -> None:
        """Raises unless all the operators are square, and of one shape."""
        if self.whole_shape[0] != self.whole_shape[1]:
            raise ValueError(f"A must be square, not of shape {self.whole_shape}")
        for name, operator in self.operators.items():
            if (shape := tuple(operator.shape)) != self.shape:
                raise ValueError(f"{name} must have shape {self.shape}, as A has, not {shape}")

    def check_start(self, length: int) -> None:
        if (v0 := self.arrays.get("v0")) is not None:
            if v0.shape not in ((length,), (length, 1)):
                raise ValueError(f"v0 must have shape ({length},), not {v0.shape}")
            if v0.dtype.kind == "c" != self.dtype.kind:
                raise TypeError("v0 is complex, but A is real")

    def space(self, length: int) -> Space:
        return Space(self.backend, self.ranks, self.dtype, length, self.share.first_row)

    def start(self, space: Space) -> Array | None:
        """Returns a copy of `v0` on the back end, with a norm near 1."""
        if (v0 := self.arrays.get("v0")) is None:
            return None
        start = self.backend.copy(self.backend.asarray(v0), self.dtype).reshape(-1)
        if not (norm := space.normalise(start)).is_regular:
            raise ValueError("v0 must not be zero" if norm.fraction == 0 else not_finite("v0"))
        return start

    def product(self, name: str, adjoint: bool = False) -> Product:
        return Product(name, self, self.operators[name], adjoint)

    def result(
        self, vectors: Sequence[Array], space: Space, exponent: int = 0, conjugate: bool = False
    ) -> Array:
        """Returns vectors times `2 ** exponent` as the rows of the user's kind of array.

        It changes them, and so needs no room on the back end for an array that goes to the host.
        """
        shape, backend = (len(vectors), space.length), self.backend
        rows = _empty_on(self.device, shape, self.result_dtype)
        for row, vector in zip(rows, vectors, strict=True):
            if exponent:
                space.sweeps.shift(vector, exponent, vector)
            if conjugate and self.dtype.kind == "c":
                backend.run("conjugate_in_place", (self.dtype,), len(vector), vector, grain=LIGHT)
            backend.copy_out(backend.asarray(vector, self.result_dtype), row)
        return rows

    def from_host(self, x: Array) -> Array:
        """Returns a NumPy array as the user's kind of array."""
        return x if self.device is None else self.moved(self.backend.asarray(x), self.device)

    def dense(self, name: str) -> Array | None:
        """Returns a small operator as a matrix on the host."""
        if name not in self.operators:
            return None
        identity = self.backend.asarray(np.eye(self.shape[1], dtype=self.dtype))
        self.product(name)(identity, matrix := self.backend.xp.empty(self.shape, self.dtype))
        if not np.isfinite(matrix := self.backend.to_host(matrix)).all():
            raise ValueError(not_finite(name))
        return matrix

    @contextmanager
    def progress(self, shown: bool, **options: Any) -> Iterator[Any]:
        """Gives a progress bar, which only the first rank shows; None if none is asked for."""
        if shown and self.ranks.rank == 0:
            from tqdm.auto import tqdm

            with tqdm(desc=self.solver, **options) as bar:
                yield bar
        else:
            yield None


class Product:
    """Multiplies by an operator of any kind, which it divides by `2 ** exponent`.

    It takes a contiguous vector of the back end, or a block of columns with any strides.
    """

    def __init__(self, name: str, operands: Operands, operator: Any, adjoint: bool = False) -> None:
        self.name, self.exponent = name, 0
        self.is_native = operands.is_native(operator)
        self._operands, self._adjoint = operands, adjoint
        self._operator = operator.H if adjoint and self.is_native else operator
        self._prepared: tuple[Workspace, Launch] | None = None

    def __call__(self, x: Array, out: Array, alpha: complex = 1, shift: complex = 0) -> None:
        """Queues `out = alpha * (operator - shift) @ x`."""
        launch = self._prepare(1 if x.ndim == 1 else x.shape[1], len(out))
        source = x if self.is_native else self._multiply(x, out.shape)
        launch(
            self._vectors(source), self._vectors(x) if shift else None, self._vectors(out),
            complex(alpha * 2.0**-self.exponent), complex(-alpha * shift),
        )  # fmt: skip

    def _prepare(self, count: int, rows: int) -> Launch:
        """Only the latest launch is kept, so that scratch does not pile up as a block shrinks."""
        if not self._prepared or self._prepared[0].count != count or self._prepared[0].has_expired:
            workspace = Workspace(self._operands.backend, self._operands.dtype, count)
            if self.is_native:
                self._prepared = workspace, linear_map_of(self._operator).prepare(workspace)
            else:
                self._prepared = workspace, prepare_identity(workspace, rows)
        return self._prepared[1]

    def _vectors(self, x: Array) -> Vectors:
        address = self._operands.backend.address(x)
        if x.ndim == 1 or x.shape[1] == 1:
            return address
        return Block(address, x.strides[0] // x.itemsize, x.strides[1] // x.itemsize)

    def _multiply(self, x: Array, shape: tuple[int, ...]) -> Array:
        """Returns the product of an operator that is not ours, on the back end."""
        operands, name = self._operands, f"the product with {self.name}"
        guard = operands.sharing_errors() if operands.ranks.size > 1 else nullcontext()
        # The solver deals with overflow and NaN, and its kernels are bound to this stream.
        with guard, np.errstate(over="ignore", invalid="ignore"):
            with operands.backend.keeping_stream():
                result = _as_array(name, self._call(operands.moved(x, self._device())))
            if x.ndim == 1 or x.shape[1] == 1:
                return operands.vector(name, result, shape[0])
            if result.shape != shape:
                raise ValueError(f"{name} must have shape {shape}, not {result.shape}")
            return operands.vector(name, result.reshape(-1), result.size).reshape(shape)

    def _call(self, x: Array) -> Any:
        operator, prefix = self._operator, "r" * self._adjoint
        if not hasattr(operator, "matvec"):
            return (operator.T @ x.conj()).conj() if self._adjoint else operator @ x
        if not hasattr(operator, f"{prefix}matvec"):
            raise TypeError(f"{self.name} needs an rmatvec, for its adjoint")
        if x.ndim == 1:
            return getattr(operator, f"{prefix}matvec")(x)
        if hasattr(operator, f"{prefix}matmat"):
            return getattr(operator, f"{prefix}matmat")(x)
        xp = sys.modules["cupy"] if is_cupy(x) else np
        return xp.stack([self._call(column.copy()).reshape(-1) for column in x.T], axis=1)

    def _device(self) -> int | None:
        """Dense arrays and the operators of SciPy and CuPy take one kind. Others get the user's."""
        operator = self._operator
        is_scipys = getattr(type(operator), "matvec", None) is LinearOperator.matvec
        if is_scipys or isinstance(operator, np.ndarray):
            return None
        return self._operands.device if (home := _home_of(operator)) is None else home


def not_finite(name: str) -> str:
    return f"{name} holds a NaN or an infinity"


def seeds_from(rng: Any) -> Iterator[int]:
    """Returns seeds for `Space.fill_with_noise`, which are always the same if `rng` is None."""
    if isinstance(rng, np.random.RandomState):  # which older NumPy's default_rng refuses
        rng = rng.randint(2**31)
    first = 0 if rng is None else int(np.random.default_rng(rng).integers(2**63))
    return ((first + SEED_SPACING * count) % 2**63 for count in itertools.count(1))


def salted(seeds: Iterator[int], size: float) -> Iterator[int]:
    """Mixes in the last bits of a `size` that depends on the operator.

    Once a loop has deflated what one start has found, that start would miss all further copies.
    """
    salt = int(math.ldexp(math.frexp(size)[0], 53))
    return (seed ^ salt for seed in seeds)


def _empty_on(device: int | None, shape: tuple[int, ...], dtype: DType) -> Array:
    if device is None:
        return np.empty(shape, dtype)
    with (cupy := sys.modules["cupy"]).cuda.Device(device):
        return cupy.empty(shape, dtype)


def _home_of(operator: Any) -> int | None:
    """The GPU of one of CuPy's arrays, sparse matrices or operators. All else gets None."""
    if is_sparse(operator):
        return device_of(getattr(operator, "data", None))
    of_cupy = getattr(sys.modules.get("cupyx.scipy.sparse.linalg"), "LinearOperator", ())
    if isinstance(operator, of_cupy):
        return int(sys.modules["cupy"].cuda.Device().id)
    return device_of(operator)


def _check_distributed(solver: str, name: str, given: Any, A: Any, is_taken: bool) -> None:
    if not is_taken:
        raise TypeError(
            f"{name} is a DistributedMatrix, which {solver} does not take; eigsh and "
            "expm_multiply do"
        )
    if not isinstance(A, Distributed):
        raise TypeError(f"{name} is distributed, but A is not")
    share_of(given).check_square()

"""A linear system as users give it, checked and placed on one back end."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from .._base.arrays import device_of, is_cupy
from .._base.checks import check_count, check_real, check_tolerance
from ._placement import Placement, as_array, as_operator, common_type
from ._share import Distributed, name_on_all_ranks, share_of


class System(Placement):
    """A, b, x0 and M. If `A` is distributed, these and `shape` are this rank's parts."""

    def __init__(
        self,
        solver: str,
        A: Any,
        b: Any,
        x0: Any,
        M: Any,
        settings: Callable[[], Mapping[str, Any]],
        callback: Any = None,
        least_squares: bool = False,
        takes_blocks: bool = False,
    ) -> None:
        """`settings` checks the solver's other arguments, and returns them by name.

        If the solver `takes_blocks`, then b may have any number of `columns`. Every check is made
        here, so that bad input on one rank is an error on all.
        """
        share = share_of(A)
        self.M_name = M if isinstance(M, str) else None
        M = M if self.M_name is None else None
        with (ranks := share.ranks).all_or_none() as must_match:
            self.settings = settings()
            if callback is not None and not callable(callback):
                raise TypeError(f"callback must be a function, not {callback!r}")
            if isinstance(x0, str) and x0 != "Mb":
                raise ValueError(f"x0 must be a vector or 'Mb', not {x0!r}")
            if isinstance(A, Distributed) and not least_squares:
                share.check_square()
            if isinstance(M, Distributed) and not isinstance(A, Distributed):
                raise TypeError("M is distributed, but A is not")
            share_of(M).check_numbered_like("M", share)
            is_vector = x0 is not None and not isinstance(x0, str)
            self.x0, b = as_array("x0", x0) if is_vector else x0, as_array("b", b)
            share.check_part("b", b)
            A, M = _operators(share.operator, share_of(M).operator, is_cupy(b), least_squares)
            self.shape = tuple(map(int, A.shape))
            self.b, self.columns = _right_side(b, self.shape, least_squares, takes_blocks)
            dtype = (
                common_type(A, b, self.x0, np.float64(0)) if least_squares else common_type(A, b)
            )
            if common_type(M).kind == "c" != dtype.kind:
                raise TypeError("M is complex, but A and b are real")

            super().__init__(ranks, dtype, device_of(b), A, M)
            self.backend.check_device("b", b)
            self.A, self.M = self.converted(A), self.converted(M)
            if is_vector:
                self.check_vector("x0", self.x0, self.shape[1], self.columns)
            elif x0 is not None and self.shape[0] != self.shape[1]:
                raise ValueError(f"x0='Mb' needs a square A, not one of shape {self.shape}")
            kind_of_M = self.M_name if M is None else name_on_all_ranks(self.M, ranks)
            must_match.update(solver=solver, A=name_on_all_ranks(self.A, ranks))
            must_match.update(self.settings, x0="a vector" if is_vector else x0, M=kind_of_M)
            must_match.update({"the dtype": dtype, "the columns of b": self.columns})
        # Ranks must check their input together, and a foreign operator may change unseen.
        is_settled = self.is_native(self.A) and (M is None or self.is_native(self.M))
        is_settled &= ranks.size == 1 and not least_squares
        self._kind_of_b = is_settled and _kind_of(self.b)
        self.whole_shape: tuple[int, ...] = share.whole_shape or self.shape
        has_foreign_M = M is not None and not self.is_native(self.M)
        of_ranks = ranks.gather((callback is not None, has_foreign_M))
        self.has_callback = any(given for given, _ in of_ranks)  # on any rank
        self.M_may_fail_alone = ranks.size > 1 and any(given for _, given in of_ranks)

    def part(self, columns: slice) -> System:
        """Returns the system of some right-hand sides, which it puts on the back end once."""
        part = self.changed()
        if self.columns > 1:
            part.b = self.b[:, columns]
            part.columns = part.b.shape[1]
            part.x0 = (
                self.x0 if self.x0 is None or isinstance(self.x0, str) else self.x0[:, columns]
            )
        part.b = self.backend.asarray(part.b, self.dtype)
        return part

    def changed(self, **parts: Any) -> System:
        """Returns the same with another x0 or M. The latter must be ours, or the only rank's."""
        other = object.__new__(System)
        other.__dict__ = self.__dict__ | parts
        return other

    def takes(self, b: Any, x0: Any) -> bool:
        """Whether its checks hold for this b and x0 too, since they are arrays just like its b."""
        return self._kind_of_b == _kind_of(b) and (x0 is None or self._kind_of_b == _kind_of(x0))

    @property
    def vector_kind(self) -> tuple[object, ...]:
        """All that bound operators and work vectors depend on, other than A and M."""
        return self.dtype, self.columns, self.device, self.backend.stream_key()

    def iteration_limit(self, per_unknown: int) -> int:
        """Returns `maxiter` or, by default, so many iterations for each unknown."""
        return int(self.settings["maxiter"] or max(per_unknown * self.whole_shape[1], 1))


def stopping_rule(rtol: Any, atol: Any, maxiter: Any) -> dict[str, Any]:
    """Checks the settings that most solvers have. As in SciPy, `rtol` may be negative."""
    tolerances = {"rtol": check_real("rtol", rtol), "atol": check_tolerance("atol", atol)}
    return tolerances | {"maxiter": check_count("maxiter", maxiter)}


def _kind_of(x: Any) -> tuple[object, ...] | None:
    if type(x) is np.ndarray:
        return x.dtype, x.shape
    return (x.dtype, x.shape, x.device.id) if is_cupy(x) else None


def _operators(A: Any, M: Any, is_on_gpu: bool, least_squares: bool) -> tuple[Any, Any]:
    """Checks A and M, which may be a function. As in SciPy, the default M is `A.psolve`, if any."""
    rows, columns = shape = tuple(map(int, (A := as_operator("A", A)).shape))
    if rows != columns and not least_squares:
        raise ValueError(f"A must be square, not of shape {shape}")
    if M is None and hasattr(A, "psolve") and not least_squares:
        M = SimpleNamespace(shape=shape, matvec=A.psolve)
    if callable(M) and not hasattr(M, "shape"):
        function = M  # It gets a copy, which it may change.
        M = SimpleNamespace(shape=(columns, columns), matvec=lambda r: function(r.copy()))
    if M is not None and tuple((M := as_operator("M", M)).shape) != (columns, columns):
        raise ValueError(f"M must have shape {(columns, columns)}, not {tuple(M.shape)}")
    if getattr(A, "dtype", None) is None and hasattr(A, "matvec") and not is_on_gpu:
        A = LinearOperator(A.shape, A.matvec, getattr(A, "rmatvec", None))  # finds the dtype
    return A, M


def _right_side(
    b: Any, shape: tuple[int, ...], least_squares: bool, takes_blocks: bool
) -> tuple[Any, int]:
    """Checks b against the shape of A, and returns it with the number of its columns."""
    if takes_blocks and b.ndim == 2 and b.shape[0] == shape[0]:
        return b, b.shape[1]
    if least_squares and b.squeeze().ndim < 2:
        b = b.reshape(-1)
    if b.shape not in ((rows := shape[0],), (rows, 1)):
        shapes = f"({rows},) or ({rows}, k)" if takes_blocks else f"({rows},)"
        raise ValueError(f"b must have shape {shapes} for A of shape {shape}, not {b.shape}")
    return b, 1

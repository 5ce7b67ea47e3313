"""A linear system on a back end, and conversions to and from the user's units and order."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from .. import _primitives as primitives
from .._base.types import Array
from ._products import Apply, common_order, minus_identity, product_with
from ._sweeps import Sweeps, shifted
from ._system import System
from ._units import Probe, Units, exponent_of, gain, safe_exponent, scaled

UNSCALED = Units()


class Operators(NamedTuple):
    """The products that a method takes, on the back end's vectors."""

    A: Apply
    M: Apply | None
    adjoint: Apply | None  # only for least squares


class Binding:
    """A system's operators on one stream, for one dtype and number of columns.

    Solves with other right-hand sides can share it, until an operator changes.
    """

    def __init__(self, system: System, with_adjoint: bool = False, in_order: bool = True) -> None:
        """Unless `in_order` is False, the vectors are kept in the order that A is stored in."""
        self.sweeps = Sweeps(system.backend, system.ranks, system.dtype, system.columns)
        self.order = order = common_order(system, with_adjoint) if in_order else None
        A = product_with("A", system, order)
        M = None if system.M is None else product_with("M", system, order)
        adjoint = product_with("A", system, order, True) if with_adjoint else None
        self._bound = [product for product in (A, M, adjoint) if product]
        shift = system.settings.get("shift")
        self.operators = Operators(
            minus_identity(A, shift, self.sweeps) if shift else A, M, adjoint
        )
        self.A_is_foreign, self.waits = A.is_foreign, any(product.waits for product in self._bound)
        # A foreign operator may change unseen, and so may another rank's.
        is_ours = not any(product.is_foreign for product in self._bound)
        self.keeps_gain = is_ours and system.ranks.size == 1 and not with_adjoint
        # The power of two by which A changes a norm, once A and M are known to need no scaling.
        self.gain: int | None = None
        self.gauge: Any = None  # the `Gauge` of the latest check
        self.epsilon, self.safe_exponent = (
            float(np.finfo(system.dtype).eps),
            safe_exponent(system.dtype),
        )

    @property
    def has_expired(self) -> bool:
        return any(product.has_expired for product in self._bound)


class Equations:
    """The system `A x = b` on a back end, with its preconditioner and its current iterate.

    `of` builds one from a user's `System`. A, M and b are divided by the powers of two in
    `column_units`. If `A` is stored permuted and `M` can work in the same `order`, the vectors are
    permuted too. With several right-hand sides, each vector is a flattened row-major block with
    `columns` columns.
    """

    to_user: Callable[[Array], Array]  # turns a solution of these equations into the user's

    def __init__(
        self,
        system: System,
        binding: Binding,
        sweeps: Sweeps,
        operators: Operators,
        b: Array,
    ) -> None:
        """`operators` are those of the `binding`, or are made of them."""
        self.system, self.backend, self.ranks = system, system.backend, system.ranks
        self.columns = k = system.columns
        self.binding, self.sweeps, self.order = binding, sweeps, binding.order
        (self.A, self.M, self.adjoint), self.b = operators, b
        self.size, self.x_is_zero, self.epsilon = system.shape[1] * k, True, binding.epsilon
        self.column_units, self.is_scaled_into_range = [UNSCALED] * k, False
        self._x_exponents = [0] * k
        # A residual's norm times its factor, and two to its exponent, is that of the user's system.
        self.norm_factors, self.norm_exponents = [1.0] * k, [0] * k
        self.b_has_image = [False] * k  # whether `choose_units` found a product with b other than 0

    @cached_property
    def x(self) -> Array:
        """The iterate, which is zeros unless one has been given."""
        return self.zeros()

    @classmethod
    @contextmanager
    def of(cls, system: System, with_adjoint: bool = False) -> Iterator[Self]:
        """Binds the system and places it on its back end, which is active within the block."""
        with system.backend.activate():
            with system.ranks.all_or_none():
                binding = Binding(system, with_adjoint)
            yield cls.placed(system, binding)

    @classmethod
    def placed(cls, system: System, binding: Binding) -> Self:
        """Puts b and x0 on the back end, which must be active."""
        backend, k, order, x0 = system.backend, system.columns, binding.order, system.x0

        def to_user(x: Array) -> Array:
            x = primitives.gather(backend, x, order.places) if order else x
            return x if k == 1 else x.reshape(-1, k)

        new = cls(system, binding, binding.sweeps, binding.operators, None)
        new.to_user, new.x_is_zero = to_user, x0 is None
        with system.ranks.all_or_none():
            new.b = new.in_order(system.flat(system.b))
            if x0 is not None and not isinstance(x0, str):
                new.x = (new.in_order if order else backend.copy)(system.flat(x0))
        if isinstance(x0, str):
            backend.assign(new.x, new.preconditioned(new.b, new.empty()))
        elif x0 is not None and binding.A_is_foreign:
            # As in SciPy, a start of zeros costs the user's operator no product.
            new.x_is_zero = not any(norm.fraction for norm in new.sweeps.norms(new.x))
        return new

    # Vectors.

    def empty(self, length: int | None = None) -> Array:
        if self.columns > 1:  # a user's operator is also given the columns that nothing has written
            return self.zeros(length)
        return self.backend.xp.empty(self.size if length is None else length, self.system.dtype)

    def zeros(self, length: int | None = None) -> Array:
        return self.backend.xp.zeros(self.size if length is None else length, self.system.dtype)

    def in_order(self, given: Array) -> Array:
        """Takes a vector from the user's order into the solve's."""
        return primitives.gather(self.backend, given, self.order.rows) if self.order else given

    def preconditioned(self, r: Array, z: Array) -> Array:
        """Returns `z` filled with `M @ r`, or `r` itself if there is no M."""
        if self.M is None:
            return r
        self.M(r, z)
        return z

    def mixed(self, flags: Sequence[bool], x: Array | None, other: Array | None) -> Array | None:
        """Returns x in the flagged columns and the other in the rest, where None is zeros.

        The result may be one of the two.
        """
        if all(flags) or not any(flags):
            return x if all(flags) else other
        result, k = self.zeros() if other is None else self.backend.copy(other), self.columns
        for j in np.flatnonzero(flags):
            self.backend.assign(result[j::k], self.zeros(1) if x is None else x[j::k])
        return result

    def clear_x(self, flags: Sequence[bool]) -> None:
        """Sets the flagged columns of x to zero."""
        if all(flags):
            self.sweeps.clear(self.x)
            self.x_is_zero = True
        elif any(flags):
            self.backend.assign(self.x, self.mixed(flags, None, self.x))

    def users_x(self, x: Array | None = None) -> Array:
        """Returns x in the user's units, order and shape, on the back end. It may be x itself."""
        return self.to_user(self.unscaled(self.x if x is None else x))

    def solution(self, x: Array | None = None) -> Array:
        """Returns `users_x` as the kind of array that b was."""
        return self.system.moved(self.users_x(x), self.system.device)

    # Units.

    @property
    def units(self) -> Units:
        """The scaling of a solve that has only one right-hand side."""
        (units,) = self.column_units
        return units

    def choose_units(self, may_drop_x0: bool = False) -> None:
        """Estimates the sizes of b, A and M, and scales all three if any is out of range.

        With `may_drop_x0`, a start so far off that b is lost in its residual is replaced by zero.
        """
        self.is_scaled_into_range = True
        sweeps, dtype, settings = self.sweeps, self.system.dtype, self.system.settings
        safe, is_bound = safe_exponent(dtype), self.A is self.binding.operators.A
        b = v = Probe.of(self.b, sweeps)
        of_b, of_A, of_M = b.exponents, None, None
        if any(exponent is not None for exponent in of_b):
            if self.M:
                of_M = gain(b, Mb := b.times(self.M, self.empty(), sweeps))
                v = b if of_M is None else Mb
            of_A = gain(v, image := v.times(self.adjoint or self.A, self.empty(), sweeps))
            self.b_has_image = [norm.is_regular for norm in image.norms]
        x = None if self.x_is_zero else Probe.of(self.x, sweeps)
        if x and any(norm.is_regular for norm in x.norms):
            Ax = x.times(self.A, self.empty(len(self.b)), sweeps)
            of_A = gain(x, Ax) if of_A is None else of_A
            for j, (size, of_Ax) in enumerate(zip(b.exponents, Ax.exponents, strict=True)):
                if size is None or of_Ax is None:
                    of_b[j] = of_Ax if size is None else size
                elif may_drop_x0 and of_Ax - size > np.finfo(dtype).nmant + 1:
                    self.clear_x([column == j for column in range(self.columns)])
                elif of_Ax - size > safe:
                    of_b[j] = size + (of_Ax - size) // 2  # b's square must fit, and the residual's
        parts = of_A, exponent_of(settings.get("damp", 0))  # A damping is a part of the matrix.
        of_A = max((part for part in parts if part is not None), default=0)
        units = [Units(size or 0, of_A, of_M or 0) for size in of_b]
        if max(abs(exponent) for column in units for exponent in column) > safe:
            self._scale(units)
        elif is_bound and self.binding.keeps_gain and all(self.b_has_image):
            self.binding.gain = of_A

    def is_like_earlier_solves(self, b_norm: float, x_norm: float) -> bool:
        """Whether a column of b and of x need no scaling, once A and M are known to need none."""
        assert self.binding.gain is not None
        factor = 2.0 ** (self.binding.safe_exponent // 4 - self.binding.gain)
        return self.is_in_range(b_norm) and (self.x_is_zero or x_norm <= factor * b_norm)

    def is_in_range(self, norm: float) -> bool:
        """Whether a right-hand side with this norm needs no scaling."""
        safe = 2.0 ** (self.binding.safe_exponent - 1)
        return 1 / safe <= norm <= safe

    def _scale(self, units: list[Units]) -> None:
        sweeps, self.column_units, common = self.sweeps, units, units[0]
        self.norm_exponents = [u.b + (u.A if self.adjoint else 0) for u in units]
        self.b = sweeps.shift(self.b, [-column.b for column in units])
        self._x_exponents = [column.x for column in units]
        sweeps.shift(self.x, [-column.x for column in units], self.x)
        self.A = scaled(self.A, common.A, sweeps, self.x)
        self.M = self.M and scaled(self.M, common.M, sweeps, self.x)
        self.adjoint = self.adjoint and scaled(self.adjoint, common.A, sweeps, self.b)

    def like_b(self, number: float) -> float:
        """Converts a number from the units of the user's b to those of this solve."""
        return shifted(number, -self.units.b)

    def like_A(self, number: float) -> float:
        """Converts a number from the units of the user's A to those of this solve."""
        return shifted(number, -self.units.A)

    def unscaled(self, x: Array) -> Array:
        """Returns a vector like x in the units of the equations as they were given. It may be x."""
        return self.sweeps.shift(x, self._x_exponents) if any(self._x_exponents) else x

    def round_to_range(self, x: Array) -> None:
        """Applies to x, in place, any overflow or underflow that unscaling x would cause."""
        if (unscaled := self.unscaled(x)) is not x:
            self.sweeps.shift(unscaled, [-exponent for exponent in self._x_exponents], x)

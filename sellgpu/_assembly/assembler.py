"""`Assembler`: triplets that are sorted once, and summed as often as their values change."""

from __future__ import annotations

import operator
from typing import Any, final

import numpy as np
from numpy.typing import DTypeLike

from .. import _primitives as primitives
from .._backends import Backend, backend_for, open_named
from .._base.arrays import as_operand, device_of
from .._base.checks import check_value_type
from .._base.types import Array
from .._csr.arrays import MAX_DIMENSION
from .._csr.given_order import GivenOrder
from .._csr.triplets import sort_triplets
from .._csr.values import as_values, cast
from .._interop import takes_tensors
from .._matrix import SELLMatrix, from_csr, refill
from .._sell.options import Options, parse_options
from .analysis import Analysis


@final
class Assembler:
    """Builds and refills matrices from triplets whose rows and columns stay the same.

    Duplicates are summed in the order in which they are given.

    Parameters
    ----------
    rows, cols : array_like of int
        Arrays or tensors of one shape, in any order. They are not kept. A triplet with a
        negative row or column is dropped.
    shape : tuple of int
        That of the matrix.
    backend : {"auto", "cuda", "cupy", "cpu"}, optional
        Where the triplets are analysed, and the default of `matrix`.

    Raises
    ------
    ValueError
        If an index is past the shape.

    Examples
    --------
    >>> import sellgpu
    >>> assembler = sellgpu.Assembler([1, 0, 1, -1], [1, 0, 1, 0], (2, 2))
    >>> A = assembler.matrix([1.0, 2.0, 3.0, 4.0])
    >>> assembler.refill(A, [1.0, 1.0, 1.0, 1.0], add=True)
    >>> A.diagonal()
    array([3., 6.])
    """

    __module__ = "sellgpu"

    @takes_tensors
    def __init__(
        self, rows: Any, cols: Any, shape: tuple[int, int], *, backend: str | None = None
    ) -> None:
        rows, cols = _indices("rows", rows), _indices("cols", cols)
        if rows.shape != cols.shape:
            raise ValueError(f"rows has shape {rows.shape}, but cols has {cols.shape}")
        self._open(shape, backend, rows)
        with self._backend.activate():
            sides = self._read("rows", rows, 0), self._read("cols", cols, 1)
            self._analyse(*(side.reshape(-1, 1) for side in sides))
        self._values_shape: tuple[int, ...] = rows.shape

    @classmethod
    @takes_tensors
    def from_elements(
        cls,
        dofs: Any,
        shape: tuple[int, int],
        col_dofs: Any = None,
        signs: Any = None,
        *,
        backend: str | None = None,
    ) -> Assembler:
        """Make an assembler of element matrices, whose values have shape ``(elements, p, q)``.

        Parameters
        ----------
        dofs : array_like of int
            ``(elements, p)``: the row of each of an element's unknowns. Negative ones are dropped.
        shape : tuple of int
            That of the matrix.
        col_dofs : array_like of int, optional
            ``(elements, q)``: likewise the columns; by default `dofs`.
        signs : array_like or pair of them, optional
            1 or -1 for each of `dofs`: ``values[e, i, j]`` is multiplied by
            ``signs[e, i] * signs[e, j]``. With `col_dofs` it is a tuple of the rows' signs and the
            columns', either of which may be None.
        backend : {"auto", "cuda", "cupy", "cpu"}, optional
            As for `Assembler`.

        Returns
        -------
        Assembler
        """
        rows = _indices("dofs", dofs)
        cols = rows if col_dofs is None else _indices("col_dofs", col_dofs)
        if rows.ndim != 2:
            raise ValueError(f"dofs must have shape (elements, p), not {rows.shape}")
        if cols.ndim != 2 or len(cols) != len(rows):
            raise ValueError(f"col_dofs must have shape ({len(rows)}, q), not {cols.shape}")
        if col_dofs is None or signs is None:
            signs = (signs, signs)
        elif not isinstance(signs, tuple) or len(signs) != 2:
            raise TypeError("with col_dofs, signs must be a tuple: the rows' and the columns'")
        self = cls.__new__(cls)
        self._open(shape, backend, rows)
        with self._backend.activate():
            flips = [_flips(self._backend, *pair) for pair in zip(signs, (rows, cols), strict=True)]
            rows = self._read("dofs", rows, 0)
            cols = self._read("dofs" if col_dofs is None else "col_dofs", cols, 1)
            self._analyse(rows, cols, flips if any(side.any() for side in flips) else None)
        self._values_shape = (*rows.shape, cols.shape[1])
        return self

    def _open(self, shape: Any, backend: str | None, indices: Array) -> None:
        try:
            rows, columns = map(operator.index, shape)
        except (TypeError, ValueError):
            raise TypeError(f"shape must be two integers, not {shape!r}") from None
        if not 0 <= min(rows, columns) <= max(rows, columns) <= MAX_DIMENSION:
            raise ValueError(f"shape must be from 0 to {MAX_DIMENSION} each way, not {shape}")
        self._shape = (rows, columns)
        self._backend = backend_for(device_of(indices), backend, repays_transfer=True)
        self._asked = backend and str(backend)

    def _read(self, name: str, given: Array, axis: int) -> Array:
        backend, size = self._backend, self.shape[axis]
        indices = backend.asarray(given, primitives.position_type(given))
        least = 0 if given.dtype.kind == "u" else -(2**63)  # The largest turn negative in the cast.
        if (position := primitives.first_outside(backend, indices, least, size)) is not None:
            entry = tuple(map(int, np.unravel_index(position, given.shape)))
            raise ValueError(
                f"{name}{list(entry)} is {given[entry]}, but a matrix of shape {self.shape} has "
                f"{size} {('rows', 'columns')[axis]}"
            )
        return indices

    def _analyse(self, rows: Array, cols: Array, flips: list[Array] | None = None) -> None:
        pattern, terms = sort_triplets(self._backend, self.shape, rows, cols)
        if flips:
            terms.flip_signs(self._backend, *map(self._backend.asarray, flips))
        self._analysis = Analysis(pattern, terms)
        self._backend.synchronize()  # From here on, any stream may use the analysis.

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the matrices that it makes."""
        return self._shape

    @property
    def nnz(self) -> int:
        """The number of entries in those matrices."""
        return len(self._analysis.pattern.indices)

    @property
    def nbytes(self) -> int:
        """The memory that the analysis holds."""
        return self._analysis.nbytes

    @takes_tensors
    def matrix(self, values: Any, *, dtype: DTypeLike | None = None, **options: Any) -> SELLMatrix:
        """Sum the triplets into a new matrix.

        Parameters
        ----------
        values : array_like
            An array or tensor of the shape of `rows`, or ``(elements, p, q)``; or that, flat.
        dtype : dtype, optional
            By default that of `values`.
        **options
            As for `SELLMatrix`.

        Returns
        -------
        SELLMatrix
            It has an entry wherever a triplet is, even if the sum is 0.
        """
        value_type = None if dtype is None else check_value_type("dtype", dtype)
        chosen = parse_options(options).over(Options(backend=self._asked), None)
        device = self._backend.device if chosen.device is None else chosen.device
        backend = open_named(chosen.backend, device, chosen.threads)
        values = self._checked(values)
        backend.check_device("values", values)
        with backend.activate():
            pattern, terms = self._analysis.on(backend)
            data = terms.sum(
                backend, as_values(backend, backend.asarray(values).ravel(), value_type)
            )
            if value_type is not None:
                data = cast(backend, data, value_type, "dtype")
            # With as many values as entries, `set_values` must not take them for CSR's.
            is_one_to_one = values.size == self.nnz
            given = (
                GivenOrder(self._values_shape, "terms", (terms.terms,)) if is_one_to_one else None
            )
            return from_csr(pattern._replace(data=data), chosen, backend, given, seeks_patches=True)

    @takes_tensors
    def refill(self, A: SELLMatrix, values: Any, add: bool = False) -> None:
        """Replace the values of a matrix by the sums of the triplets, or add those to it.

        It works as `SELLMatrix.set_values` does. The maps that the first call makes count in
        ``A.nbytes``, and go when this assembler does.

        Parameters
        ----------
        A : SELLMatrix
            With this assembler's pattern; with `add`, it may have more entries.
        values : array_like
            As for `matrix`.
        add : bool, default False
            Add to the values of `A`.

        Raises
        ------
        ValueError
            If the shape of `values` or the pattern of `A` is wrong, or `matrix` would refuse a
            value. `A` then keeps its values.
        """
        if not isinstance(A, SELLMatrix):
            raise TypeError(f"A must be a SELLMatrix, not {type(A).__name__}")
        refill(A, self._analysis, self._checked(values), bool(add))

    def _checked(self, values: Any) -> Array:
        values, shape = as_operand("values", values), self._values_shape
        if values.shape not in (shape, (np.prod(shape),)):
            raise ValueError(f"values must have shape {shape}, or be that flat, not {values.shape}")
        return values

    def __repr__(self) -> str:
        return "<Assembler of a {}x{} matrix, {} entries>".format(*self.shape, self.nnz)

    def __reduce__(self) -> Any:
        raise TypeError("an Assembler cannot be pickled; pickle the indices that it was made from")


def _indices(name: str, indices: Any) -> Array:
    indices = as_operand(name, indices)
    if indices.dtype.kind not in "iu" and indices.size:
        raise TypeError(f"{name} must hold integers, not {indices.dtype}")
    return indices


def _flips(backend: Backend, signs: Any, dofs: Array) -> Array:
    """Return which of the signs are negative, on the host."""
    if signs is None:
        return np.zeros(dofs.shape, bool)
    signs = as_operand("signs", signs)
    if signs.shape != dofs.shape:
        raise ValueError(f"signs must have the dofs' shape {dofs.shape}, not {signs.shape}")
    signs = backend.to_host(backend.asarray(signs))
    if signs.dtype.kind not in "if" or not (abs(signs) == 1).all():
        raise ValueError("signs must hold only the numbers 1 and -1")
    return signs < 0

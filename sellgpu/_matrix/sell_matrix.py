"""`SELLMatrix`: construction, transposes, new values, inspection and pickling."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import Any, final

import scipy.sparse
from numpy.typing import DTypeLike, NDArray

from .._backends import Backend, open_named, open_preferred
from .._base.arrays import as_operand, is_sparse
from .._base.checks import at_least, check_value_type
from .._base.types import Array, DType
from .._csr import pattern, transposes
from .._csr.arrays import MAX_DIMENSION, Csr
from .._csr.checks import check_matrix
from .._csr.given_order import GivenOrder
from .._csr.new_values import rounding_type, widened
from .._csr.reading import read_csr, read_with_order
from .._csr.values import cast
from .._interop import takes_tensors
from .._operators.algebra import Explicit, Expression
from .._operators.orientations import Orientation
from .._operators.products import linear_map_of
from .._sell.family import Family, Source
from .._sell.options import Options, parse_options
from .._sell.sliced import to_sliced
from .._sell.stats import Stats, measure_stats
from .._sell.stored import Stored
from .._sell.tune import fastest
from .._sell.value_order import check_order, to_state

FORMAT_VERSION = 1


@final
class SELLMatrix(Explicit):
    """A sparse matrix in sliced ELLPACK form, as a `scipy.sparse.linalg.LinearOperator`.

    It multiplies NumPy, CuPy and PyTorch arrays, and returns the kind that it was given.

    Parameters
    ----------
    a : sparse matrix, SELLMatrix or lazy operator
        Any SciPy or ``cupyx`` sparse matrix or array, or a COO, CSR or CSC tensor. It is neither
        changed nor kept, and its duplicate entries are summed. A `SELLMatrix` passes on the
        options that it was given. A lazy operator is multiplied out, and stays on its device.
    dtype : dtype, optional
        float32, float64, complex64 or complex128. By default that of `a`; integers and booleans
        become float64.
    **options
        Any of the following. None is the same as leaving an option out.

    Other Parameters
    ----------------
    backend : {"auto", "cuda", "cupy", "cpu"}
        "auto" takes the one named by the variable ``SELLGPU_BACKEND``, or the first that works.
    blocky : {2, 4, 8, 16}
        Warps per block.
    chunks_per_block : int
        The work of one block, in chunks of ``32 * blocky`` slots.
    slice_height : {4, 8, 16, 32}
        Rows per slice. Below 32, several lanes share a row.
    sigma : int
        Rows are sorted by length within windows of this many; 1 keeps their order.
    compress : bool, default True
        False stores plain SELL with 32-bit indices. Compression loses nothing.
    storage_dtype : dtype
        "float32" rounds the stored values of a double-precision matrix; sums stay in `dtype`.
    device : int
        The GPU's number; by default the current one.
    threads : int
        CPU threads; by default the cores allowed to the process.

    Raises
    ------
    TypeError
        If `a` is not sparse or holds long doubles, or an option is unknown.
    ValueError
        If the indices of `a` are broken, a value does not fit its type, or an option is bad.
    RuntimeError
        If the back end that was asked for cannot run here.

    Examples
    --------
    >>> import numpy as np, scipy.sparse, scipy.sparse.linalg, sellgpu
    >>> a = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(4, 4))
    >>> A = sellgpu.SELLMatrix(a)
    >>> A @ np.ones(4)
    array([1., 0., 0., 1.])
    >>> x, info = scipy.sparse.linalg.cg(A, np.ones(4))
    >>> x.round(6)
    array([2., 3., 3., 2.])
    """

    __module__ = "sellgpu"  # Pickles name the class, and must not name a private module.

    @takes_tensors
    def __init__(self, a: Any, *, dtype: DTypeLike | None = None, **options: Any) -> None:
        self._take(a, dtype, options, seeks_patches=True)

    def _take(
        self, a: Any, dtype: DTypeLike | None, options: dict[str, Any], seeks_patches: bool
    ) -> SELLMatrix:
        value_type = None if dtype is None else check_value_type("dtype", dtype)
        chosen = parse_options(options)
        name, device = chosen.backend, chosen.device
        if isinstance(a, SELLMatrix):
            theirs = a._family.options
            # Take the back end that `a` runs on: its options may come from another machine.
            if name is None and theirs.backend not in (None, "auto"):
                name = a.backend
            if device is None and theirs.device is not None:
                device = a._backend.device
            chosen = chosen.over(theirs, value_type)
        elif not isinstance(a, Explicit):
            check_matrix(a)
        if isinstance(a, Expression) and (name, device, chosen.threads) == (None, None, None):
            backend = a._backend
        else:
            backend = open_named(name, device, chosen.threads)
        with backend.activate():
            csr, given = _read_with_order(backend, a, value_type)
            return self._store(csr, chosen, backend, given, seeks_patches)

    def __init_subclass__(cls) -> None:
        raise TypeError(
            "SELLMatrix cannot be subclassed, since its products would bypass the overrides; "
            "wrap it in a LinearOperator"
        )

    def _store(
        self,
        csr: Csr,
        options: Options,
        backend: Backend,
        given: GivenOrder | None,
        seeks_patches: bool,
    ) -> SELLMatrix:
        """Only a matrix that the user keeps is likely to repay the search for patches."""
        stored = Stored.convert(backend, csr, csr.data.dtype, options, patches=seeks_patches)
        return self._join(Family(stored, options, given), Orientation())

    def _join(self, family: Family, orientation: Orientation) -> SELLMatrix:
        self._family = family
        self._orientation = orientation
        self._stored = family[orientation]
        self._orders = family.orders(orientation)
        self._reordering: SELLMatrix | None = None
        super().__init__(self._stored, partial(convert_on, family.backend, family.options))
        return self

    def _flipped(self, conjugate: bool) -> SELLMatrix:
        orientation = Orientation(True, conjugate).relative_to(self._orientation)
        return blank()._join(self._family, orientation)

    def _copied(self, conjugate: bool) -> SELLMatrix:
        options, given = self._family.options, self._orders.given
        with (backend := self._backend).activate():
            if conjugate:
                csr = transposes.conjugate(backend, self._stored.entries())
                return from_csr(csr, options, backend, given, seeks_patches=True)
            backend.synchronize()  # so that new values have arrived
            return blank()._join(Family(self._stored.copy(), options, given), Orientation())

    @takes_tensors
    def set_values(self, values: Any, *, order: str | None = None) -> None:
        """Replace the values, and keep the pattern.

        Transposes, lazy operators and captured graphs follow; preconditioners keep the old values
        until they are refreshed. The first call, and the first
        after a transpose is built, may move the matrix in memory, and waits for the device.
        Later calls with a device array of the matrix's dtype are one kernel per orientation on the
        current stream, and can be captured. Values that are rounded to single precision are first
        checked for overflow, which waits for the device; so a captured call refuses them.

        Parameters
        ----------
        values : array_like, sparse matrix, SELLMatrix or lazy operator
            A flat array or tensor, or a matrix of any format. An entry that such a matrix leaves
            out, as SciPy does where a sum cancels, becomes 0.
        order : {"csr", "given"}, optional
            The order of flat values: that of ``A.tocsr().data``, or that which the ``data`` of the
            matrix had when `A` was made from it. Duplicates are then summed. It is needed where
            the two differ: for a CSC, COO or unsorted CSR matrix, and for ``A.T``.

        Raises
        ------
        ValueError
            If the length is wrong, `order` is needed, an entry is outside the pattern, or the
            constructor would refuse a value. The matrix then keeps its values, as it does after
            Ctrl-C unless it has taken all the new ones.

        Examples
        --------
        >>> import scipy.sparse, sellgpu
        >>> A = sellgpu.SELLMatrix(scipy.sparse.csr_array([[1.0, 2.0], [0.0, 3.0]]))
        >>> A.set_values([4.0, 5.0, 6.0])
        >>> A.T.toarray()
        array([[4., 0.],
               [5., 6.]])
        """
        if is_sparse(values) or isinstance(values, Explicit):
            check_order(order)
            if is_sparse(values):
                check_matrix(values)
            with (backend := self._backend).activate():
                given = _read(backend, values, rounding_type(values.dtype, self.dtype))
                values = pattern.spread(backend, "values", given, self._stored.entries())
            order = "csr"
        values = as_operand("values", values)
        source = self._orders.choose(order, values.shape, self._stored.entries)
        refill(self, source, values, add=False)

    @property
    def nnz(self) -> int:
        """The number of stored entries, explicit zeros included."""
        return self._stored.layout.nnz

    @property
    def backend(self) -> str:
        """The name of the back end in use."""
        return self._backend.name

    @property
    def nbytes(self) -> int:
        """All the memory held, with the transposes built so far and scratch."""
        return self._family.nbytes

    @property
    def options(self) -> Mapping[str, Any]:
        """The options in force, read-only. ``SELLMatrix(a, **A.options)`` gives the same bits."""
        layout, tiling = self._stored.layout, self._stored.tiling
        return MappingProxyType(
            {
                "backend": self.backend,
                "blocky": tiling.blocky,
                "chunks_per_block": tiling.chunks_per_block,
                "slice_height": layout.slice_height,
                "sigma": layout.sigma,
                "compress": self._family.options.compress is not False,
                "dtype": self.dtype.name,
                "storage_dtype": layout.values.dtype.name,
                "device": self._backend.device,
                "threads": self._backend.threads,
            }
        )

    @property
    def stats(self) -> Stats:
        """Figures on the layout, as attributes.

        They are ``padding_fraction``, ``max_slice_width``, ``mean_slice_width``,
        ``slice_width_variance``, ``slices``, ``chunks``, ``blocks`` and ``bytes_per_nonzero``.
        """
        return measure_stats(self._stored.tiled)

    def tosell(self, slice_height: int = 32) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """Copy the matrix to the host in plain Sliced ELLPACK form, as cuSPARSE takes it.

        Rows keep their order, and the last slice is filled up with empty ones. Entry `j` of row
        ``s * slice_height + r`` is in slot ``offsets[s] + j * slice_height + r``.

        Parameters
        ----------
        slice_height : int, default 32
            Rows per slice: any number from 1 up, whatever this matrix's own option is.

        Returns
        -------
        offsets : numpy.ndarray
            The first slot of each slice, and then the number of slots.
        columns : numpy.ndarray
            Each slot's column, from 0; -1 in padding. It and `offsets` are int32, or int64 from
            2^31 slots on.
        values : numpy.ndarray
            Each slot's value; 0 in padding.

        Examples
        --------
        >>> import scipy.sparse, sellgpu
        >>> sellgpu.SELLMatrix(scipy.sparse.csr_array([[1.0, 2.0], [0.0, 3.0]])).tosell(2)[1]
        array([ 0,  1,  1, -1], dtype=int32)
        """
        if (height := at_least(1)("slice_height", slice_height)) > MAX_DIMENSION:
            raise ValueError(f"slice_height must be at most {MAX_DIMENSION}, not {height}")
        return to_sliced(self.tocsr(), height)

    def tuned(self) -> SELLMatrix:
        """Time the candidate options on this machine, and take the fastest.

        Options that were given explicitly stay as they are. The winner can differ from run to run,
        and with it the last bits of a product: pass its `options` on to repeat them.

        Returns
        -------
        SELLMatrix
            A new matrix. Its transposes, conversions and pickles do not inherit the tuning.
        """
        backend, options = self._backend, self._family.options
        with backend.activate():
            stored = fastest(backend, self._stored, self.dtype, options)
        return blank()._join(Family(stored, options, self._orders.given), Orientation())

    def __repr__(self) -> str:
        rows, columns = self.shape
        return f"<{rows}x{columns} SELLMatrix of {self.dtype}, {self.nnz} entries, {self.backend}>"

    def __getstate__(self) -> dict[str, Any]:
        csr = self.tocsr()
        return {
            "format_version": FORMAT_VERSION,
            "shape": self.shape,
            "data": csr.data,
            "indices": csr.indices,
            "indptr": csr.indptr,
            "options": self._family.options.given(),
            "given_order": to_state(self._backend, self._orders.given),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (version := state["format_version"]) != FORMAT_VERSION:
            raise ValueError(
                f"this SELLMatrix was stored in format version {version}, and this release reads "
                f"version {FORMAT_VERSION}: upgrade sellgpu"
            )
        a = scipy.sparse.csr_array(
            (state["data"], state["indices"], state["indptr"]), state["shape"]
        )
        given = dict(state["options"])
        options = replace(parse_options(given | {"backend": None}), backend=given.get("backend"))
        backend = open_preferred(options.backend, options.device, options.threads)
        order = state.get("given_order")  # Earlier releases did not store it.
        with backend.activate():
            csr = read_csr(backend, a, None)
            self._store(csr, options, backend, order and GivenOrder(**order), seeks_patches=True)


def _read_with_order(
    backend: Backend, a: Any, dtype: DType | None
) -> tuple[Csr, GivenOrder | None]:
    if isinstance(a, Expression):
        return _read(backend, a, dtype), None
    if not isinstance(a, SELLMatrix):
        csr, find_order = read_with_order(backend, a, dtype)
        return csr, find_order()
    given = a._orders.given
    if not a._backend.shares_memory_with(backend) and (state := to_state(a._backend, given)):
        given = GivenOrder(**state)
    return _read(backend, a, dtype), given


def _read(backend: Backend, a: Any, dtype: DType | None) -> Csr:
    if not isinstance(a, Explicit):
        return read_csr(backend, a, dtype)
    if not a._backend.shares_memory_with(backend):
        return read_csr(backend, a.tocsr(), dtype)
    csr = linear_map_of(a).entries()
    return csr if dtype is None else csr._replace(data=cast(backend, csr.data, dtype, "dtype"))


def convert_on(backend: Backend, like: Options, a: Any) -> SELLMatrix:
    """Convert a sparse matrix or a `Csr` for the device and the threads of `like`."""
    if isinstance(a, Csr):
        return from_csr(a, like.placement(), backend, seeks_patches=True)
    check_matrix(a)
    with backend.activate():
        return from_csr(_read(backend, a, None), like.placement(), backend, seeks_patches=True)


def blank() -> SELLMatrix:
    """Return an object that is no matrix until its `_take`, `_store` or `_join` is called."""
    return SELLMatrix.__new__(SELLMatrix)


def from_csr(
    csr: Csr,
    options: Options,
    backend: Backend,
    given: GivenOrder | None = None,
    seeks_patches: bool = False,
) -> SELLMatrix:
    return blank()._store(csr, options, backend, given, seeks_patches)


def refill(A: SELLMatrix, source: Source, values: Array, add: bool) -> None:
    """Replace the values of `A`, or add to them. Every way of changing them ends here."""
    with (backend := A._backend).activate():
        values = widened(backend, values, A.dtype, A._stored.layout.values.dtype)
        A._family.refill(source, A._orientation, values, add)

"""The transpose and the conjugate of a CSR matrix."""

from __future__ import annotations

from functools import partial

from .. import _primitives as primitives
from .._backends import Backend
from .._base.types import Array
from .arrays import Csr
from .pattern import entry_rows
from .triplets import assemble
from .values import as_words


def transpose(backend: Backend, csr: Csr) -> Csr:
    """Return the transpose. Values are only moved, so they may be of any type."""
    shape = csr.shape[::-1]
    if backend.limits.is_cpu:
        return assemble(backend, shape, csr.indices, entry_rows(backend, csr), csr.data)
    order = primitives.sort_order(backend, csr.indices, shape[0])
    gather = partial(primitives.gather, backend, positions=order)
    indptr = primitives.count_below(backend, gather(csr.indices), shape[0] + 1)
    return Csr(shape, indptr, gather(entry_rows(backend, csr)), gather(csr.data))


def adjoint(backend: Backend, csr: Csr) -> Csr:
    return transpose(backend, conjugate(backend, csr) if csr.data.dtype.kind == "c" else csr)


def conjugate(backend: Backend, csr: Csr) -> Csr:
    return csr._replace(data=conjugate_values(backend, csr.data))


def conjugate_values(backend: Backend, values: Array) -> Array:
    """Return the conjugates of complex values."""
    words = as_words(values)
    result = backend.xp.empty(len(words), words.dtype)
    backend.run(
        "negate_odd_words", (words.dtype,), len(words), words, result, grain=primitives.LIGHT
    )
    return result.view(values.dtype)

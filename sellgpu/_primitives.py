"""Array operations that every back end has compiled already (`_kernels/core/primitives.cuh`).

CuPy compiles a kernel for each array expression when it first meets it, even for `a.copy()` or
`a[...] = b`. So a back end's arrays only meet these functions, the back end's `assign`, `copy` and
`asarray`, and kernels of our own. `xp.empty`, `xp.zeros`, slices and views are free too.

Arrays here are flat and contiguous, and positions are int32 or int64. Only the functions that say
so wait for the device.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ._backends import Backend
from ._backends.protocol import Grain
from ._base.types import Array, DType

NOTHING = -1  # a position that is nowhere, or a finding that was not made
SMALL_DOWNLOAD = 1 << 16  # bytes that come sooner than a kernel could pick from them
LIGHT = Grain(per_cpu_thread=1 << 16, per_block=256)  # for items that are a load and a store
FOLDING = LIGHT._replace(waves=1)  # for `fold_each`, whose threads each end in an atomic


def full(backend: Backend, count: int, value: complex, dtype: DTypeLike) -> Array:
    result = backend.xp.empty(count, dtype)
    words = struct.unpack("qq", np.array(value, dtype).tobytes().ljust(16, b"\0"))
    backend.run("fill", (result.itemsize,), count, *words, result, grain=LIGHT)
    return result


def arange(backend: Backend, count: int, dtype: DTypeLike = np.int64) -> Array:
    """Returns the integers from 0 on. With 4 bytes each, they must be below 2^31."""
    result = backend.xp.empty(count, dtype)
    backend.run("count_up", (f"int{8 * result.itemsize}",), count, result, grain=LIGHT)
    return result


def gather(backend: Backend, source: Array, positions: Array) -> Array:
    """Returns `source[positions]`, with 0 where a position is negative."""
    result = backend.xp.empty(len(positions), source.dtype)
    _move(backend, "gather", positions, source, result)
    return result


def scatter(backend: Backend, target: Array, positions: Array, source: Array) -> Array:
    """Does `target[positions] = source`, but skips negative positions. Returns `target`."""
    assert (source.dtype, len(source)) == (target.dtype, len(positions))
    _move(backend, "scatter", positions, source, target)
    return target


def _move(backend: Backend, kernel: str, positions: Array, source: Array, target: Array) -> None:
    types = (source.itemsize, positions.dtype)
    backend.run(kernel, types, len(positions), positions, source, target, grain=LIGHT)


def starts_of(backend: Backend, sizes: Array) -> Array:
    """Returns where each of several pieces starts, and where the last one ends, as int64.

    A kernel can spare the copy: it writes the sizes behind a 0, for `backend.accumulate`.
    """
    starts = backend.xp.zeros(len(sizes) + 1, np.int64)
    backend.assign(starts[1:], sizes)
    backend.accumulate(starts)
    return starts


def element(backend: Backend, array: Array, position: int) -> Any:
    """Waits, and returns `array[position]` as a NumPy scalar."""
    return backend.to_host(array[position:][:1])[0]


def last(backend: Backend, array: Array) -> Any:
    """Waits, and returns the last element as a Python number."""
    return backend.to_host(array[-1:]).item()


def flagged(backend: Backend, flags: Array) -> Array:
    """Waits, and returns the positions of the flags that are 1. All others must be 0."""
    starts = starts_of(backend, flags)
    positions = backend.xp.empty(last(backend, starts), np.int64)
    backend.run("list_flagged", (), len(flags), starts, positions, grain=LIGHT)
    return positions


def run_starts(backend: Backend, keys: Array) -> Array:
    """Waits, and returns where each run of equal keys starts, and where the last one ends."""
    flags = backend.xp.empty(len(keys) + 1, np.uint8)
    backend.run("flag_runs", (keys.dtype,), len(flags), keys, flags, grain=LIGHT)
    return flagged(backend, flags)


def count_below(backend: Backend, keys: Array, bounds: int, step: int = 1) -> Array:
    """Counts the sorted keys below 0, below `step`, below `2 * step`, and so on."""
    counts = backend.xp.empty(bounds, np.int64)
    backend.run("count_below", (keys.dtype,), bounds, step, keys, len(keys), counts)
    return counts


def sort_order(backend: Backend, keys: Array, bound: int) -> Array:
    """Returns the int64 positions that sort the keys stably. They must be from 0 to `bound - 1`.

    `keys.sort()`, in place, is the only sort that CuPy has compiled, and NumPy's fastest by far. So
    each key carries its position in its low bits. If both do not fit in 64, the keys are sorted
    digit by digit from the lowest, as in a radix sort.
    """
    count, order = len(keys), None
    place_bits, key_bits = count.bit_length(), max(bound - 1, 1).bit_length()
    word = np.dtype(np.uint32 if place_bits + key_bits <= 32 else np.uint64)
    for shift in range(0, key_bits, 64 - place_bits):
        words, before = backend.xp.empty(count, word), order
        backend.run(
            "pack_digits", (keys.dtype, word), count,
            keys, before, shift, place_bits, words, grain=LIGHT,
        )  # fmt: skip
        words.sort()
        order = backend.xp.empty(count, np.int64)
        backend.run("unpack_places", (word,), count, words, before, place_bits, order, grain=LIGHT)
    return order


def first_equal(backend: Backend, hashes: Array) -> Array:
    """Returns where the first equal of each int64 hash is. Each NOTHING stands alone."""
    count, size = len(hashes), 2 << len(hashes).bit_length()
    table, firsts = findings(backend, 2 * size), backend.xp.empty(count, np.int64)
    backend.run("enter_hashes", (), count, hashes, table, size)
    backend.run("look_up_hashes", (), count, hashes, table, size, firsts)
    return firsts


def position_type(*arrays: Array) -> DType:
    """Returns int32 if that holds any integers of these arrays' types, and otherwise int64."""
    return np.dtype(np.int32 if all(np.can_cast(a.dtype, np.int32) for a in arrays) else np.int64)


def findings(backend: Backend, count: int) -> Array:
    """Returns cells for what kernels find (`core/findings.cuh`), which all hold NOTHING."""
    cells = backend.xp.empty(count, np.int64)
    backend.run("fill", (8,), count, NOTHING, 0, cells, grain=LIGHT)
    return cells


def find(
    backend: Backend,
    kernel: str,
    types: Sequence[object],
    items: int,
    *arguments: Any,
    grain: Grain = LIGHT,
) -> int | None:
    """Runs a kernel whose last parameter is a finding, and waits for it. None is for NOTHING.

    A finding is, say, the first item that fails a check, or the greatest of some numbers.
    """
    backend.run(kernel, types, items, *arguments, cell := findings(backend, 1), grain=grain)
    found = backend.to_host(cell).item()
    return None if found == NOTHING else found


def as_double(bits: int) -> float:
    """Returns the number in a finding that holds the bits of a double."""
    return struct.unpack("d", struct.pack("q", bits))[0]


def first_outside(backend: Backend, indices: Array, least: int, bound: int) -> int | None:
    """Waits, and returns the position of the first index that is not in `range(least, bound)`."""
    return find(backend, "find_outside", (indices.dtype,), indices.size, indices, least, bound)


class Tally:
    """Lists of sizes that one kernel sets, and whose running starts the next one reads.

    Both take `cells`. They cost one scan and one wait together, however many they are.
    """

    def __init__(self, backend: Backend, lists: int, length: int) -> None:
        self._backend, self._lists, self._length = backend, lists, length
        self.cells = backend.xp.zeros(lists * length + 1, np.int64)

    def totals(self) -> list[int]:
        """Call it once, between the kernels. It waits, and returns the sum of each list."""
        if not self._length:
            return [0] * self._lists
        self._backend.accumulate(self.cells)
        if self.cells.nbytes < SMALL_DOWNLOAD:
            ends = self._backend.to_host(self.cells)[:: self._length]
        else:
            ends = self._backend.to_host(self.cells[:: self._length])
        return [end - start for start, end in itertools.pairwise(ends.tolist())]

// What the items of a kernel find out together, in cells that start at kNothing. The results do not
// depend on the order of the items. `find` in _primitives.py brings them to the host.
#pragma once

#include "core/prelude.cuh"

namespace sell {

using int32 = i32;
using int64 = i64;
using uint32 = u32;
using uint64 = u64;

constexpr i64 kNothing = -1;

#ifdef __CUDA_ARCH__
SELL_INLINE i64 peek(const i64& cell) { return static_cast<const volatile i64&>(cell); }

// Stores `value` if the cell is empty. Returns what the cell held.
SELL_INLINE i64 claim(i64& cell, i64 value) {
  return i64(atomicCAS(reinterpret_cast<u64*>(&cell), u64(kNothing), u64(value)));
}

// A look spares most items the atomic, for which they would queue. Numbers must not be negative.
SELL_INLINE void keep_least(i64& cell, i64 number) {
  if (u64(number) < u64(peek(cell))) atomicMin(reinterpret_cast<u64*>(&cell), u64(number));
}

SELL_INLINE void keep_greatest(i64& cell, i64 number) {
  if (number > peek(cell)) atomicMax(&cell, number);
}

// Returns what the cell held.
SELL_INLINE i64 add_to(i64& cell, i64 term) {
  return i64(atomicAdd(reinterpret_cast<u64*>(&cell), u64(term)));
}
#else
SELL_INLINE i64 peek(const i64& cell) { return __atomic_load_n(&cell, __ATOMIC_RELAXED); }

SELL_INLINE bool replace(i64& cell, i64& seen, i64 value) {
  return __atomic_compare_exchange_n(&cell, &seen, value, false, __ATOMIC_RELAXED,
                                     __ATOMIC_RELAXED);
}

SELL_INLINE i64 claim(i64& cell, i64 value) {
  i64 seen = kNothing;
  replace(cell, seen, value);
  return seen;
}

SELL_INLINE void keep_least(i64& cell, i64 number) {
  for (i64 seen = peek(cell); u64(number) < u64(seen) && !replace(cell, seen, number);) continue;
}

SELL_INLINE void keep_greatest(i64& cell, i64 number) {
  for (i64 seen = peek(cell); number > seen && !replace(cell, seen, number);) continue;
}

SELL_INLINE i64 add_to(i64& cell, i64 term) {
  return __atomic_fetch_add(&cell, term, __ATOMIC_RELAXED);
}
#endif

// Does as `for_each`, with body(i, mine). Each thread's number starts at 0, and goes to
// finish(mine) if it has changed. Launch it with the grain FOLDING, which has few threads.
template <class Body, class Finish>
SELL_INLINE void fold_each(i64 items, Body body, Finish finish) {
#ifdef SELL_HOST
  for_ranges(items, [&](i64 first, i64 end) {
    i64 mine = 0;
    const Body local = body;  // which no store can alias
    for (i64 i = first; i < end; ++i) local(i, mine);
    if (mine) finish(mine);
  });
#else
  i64 mine = 0;
  for_each(items, [&](i64 i) { body(i, mine); });
  if (mine) finish(mine);
#endif
}

// Lists of sizes, each of `length`. One kernel sets them, and the next reads where each piece
// starts. In between, `Tally.totals` in _primitives.py scans all the lists as one.
struct Tally {
  i64* cells;
  i64 length;

  SELL_INLINE i64& size(int list, i64 i) const { return cells[list * length + i + 1]; }
  SELL_INLINE i64 start(int list, i64 i) const {
    return cells[list * length + i] - cells[list * length];
  }
};

}  // namespace sell

// Puts sorted rows back in order on their way out, so that their stores fill whole sectors.
#pragma once

#include "core/collectives.cuh"
#include "sell/format.cuh"

namespace sell {

// A direct-mapped buffer in shared memory. A row whose place is taken goes straight to memory.
template <class T, int BLOCKY>
struct RowBuffer {
  Output<T> output;
  u32 size;  // a power of two from 32 up, or 0 for no buffer

  SELL_INLINE T* sums() const { return static_cast<T*>(dynamic_shared_memory()); }
  SELL_INLINE i32* rows() const { return reinterpret_cast<i32*>(sums() + size); }

  // A barrier must separate `clear` and `store`.
  SELL_INLINE void clear() const {
#pragma unroll 1
    for (u32 i = thread_index(); i < size; i += kLanes * BLOCKY) rows()[i] = kNoRow;
  }

  SELL_INLINE void store(i32 row, T sum) const {
    const u32 place = row & (size - 1);
    if (size && atomicCAS(rows() + place, kNoRow, row) == kNoRow) {
      sums()[place] = sum;
    } else {
      output.store(row, sum);
    }
  }

  // The whole block calls this.
  SELL_INLINE void flush() const {
    if (size) __syncthreads();
#pragma unroll 1
    for (u32 i = thread_index(); i < size; i += kLanes * BLOCKY) {
      if (rows()[i] != kNoRow) output.store(rows()[i], sums()[i]);
    }
  }
};

}  // namespace sell

// The dot product of x with A x, taken while each row's sum is still in a register.
#pragma once

#include "core/collectives.cuh"
#include "core/numbers.cuh"
#include "sell/format.cuh"

namespace sell {

// Timing decides which warp sums a slice. So each slice leaves a part of its own, and a later pass
// adds those up in a fixed order.
template <class T>
struct FusedDot {
  const T* x;
  Wide<T>* parts;  // null if there is no dot product to take

  SELL_INLINE void add_row(i32 row, T sum, Wide<T>& part) const {
    if (row != kNoRow) add_dot(x[row], sum, part);
  }

  // The whole warp calls this.
  SELL_INLINE void put(u32 slice_number, Wide<T> part) const {
#pragma unroll
    for (int mask = 1; mask < kLanes; mask *= 2) part = part + from_lane_xor(part, mask);
    if (threadIdx.x == 0) parts[opaque(slice_number)] = part;
  }
};

}  // namespace sell

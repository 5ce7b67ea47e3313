// Which slices a tile has.
#pragma once

#include "core/prelude.cuh"

namespace sell {

// The list goes in turns of 2^turn_bits consecutive slices, which start `stride` slices apart.
struct SliceList {
  u32 first, count, turn_bits, stride;

  // The slices from `first` to `last`, which the chunk-slice map gives for a range of chunks.
  static SELL_INLINE SliceList consecutive(u32 first, u32 last) {
    return {first, last + 1 - first, 31, 0};
  }

  // The blocks take turns, so together they sweep the matrix from top to bottom, and what one has
  // brought into L2 is still there for the others. Many small tiles would do that too, but a block
  // waits for memory twice before it has work. `turn` is a power of two.
  static SELL_INLINE SliceList cyclic(u32 slices, u32 turn) {
    const u32 first = blockIdx.x * turn, stride = gridDim.x * turn;
    const u32 in_last_turn = lesser(greater(slices % stride, first) - first, turn);
    return {first, slices / stride * turn + in_last_turn, u32(__ffs(turn) - 1), stride};
  }

  SELL_INLINE bool is_cyclic() const { return stride != 0; }

  SELL_INLINE u32 at(u32 place) const {
    return first + (place >> turn_bits) * stride + (place & ((1u << turn_bits) - 1));
  }
};

}  // namespace sell

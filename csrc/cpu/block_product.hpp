// The product with a block of vectors on a CPU: out = alpha * A X + beta * Y.
#pragma once

#include <algorithm>

#include "arithmetic.cuh"
#include "pack.cuh"

namespace sell {

template <class Value, class T>
void cpu_block_product(i64 tiles, const Slice* slices, const i32* row_list, const Sector* indices,
                       const Value* values, const i32* chunk_slice_map, i64 chunks,
                       i64 chunks_per_block, i64 blocky, i64 count, const T* x, i64 x_row,
                       i64 x_column, const T* y, i64 y_row, i64 y_column, T* out, i64 out_row,
                       i64 out_column, complex128 alpha, complex128 beta) {
  constexpr i64 kVectors = 8;
  const auto multiply = [&](const Slice& slice, int r, i64 row, i64 first, i64 vectors) {
    T sums[kVectors] = {};
    const bool stencil = slice.encoding == Encoding::kStencil;
    for (i64 k = 0; k < slice.width; ++k) {
      for (int lane = r; lane < kLanes; lane += slice.height) {
        const i64 column = column_at(slice, indices, nullptr, k, lane);
        if (column == kNoColumn) continue;
        const Value value = slice.values_in(values)[stencil ? k : k * kLanes + lane];
        for (i64 v = 0; v < vectors; ++v) {
          multiply_add(value, x[column * x_row + (first + v) * x_column], sums[v]);
        }
      }
    }
    for (i64 v = first; v < first + vectors; ++v) {
      const T* addend = y ? y + row * y_row + v * y_column : nullptr;
      Output<T>{addend, out + row * out_row + v * out_column, alpha, beta}.store(0,
                                                                                 sums[v - first]);
    }
  };
  for_each(tiles, [&](i64 tile) {
    const i64 chunk = tile * chunks_per_block, next = std::min(chunk + chunks_per_block, chunks);
    for (i64 s = chunk_slice_map[chunk]; s <= chunk_slice_map[next]; ++s) {
      const Slice slice = slices[s];
      if (slice.start < chunk * blocky || slice.start >= next * blocky) continue;
      for (i64 first = 0; first < count; first += kVectors) {
        for (int r = 0; r < slice.height; ++r) {
          const i32 row = slice.row_at(row_list, r);
          if (row != kNoRow) multiply(slice, r, row, first, std::min(kVectors, count - first));
        }
      }
    }
  });
}

}  // namespace sell

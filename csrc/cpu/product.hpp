// The product on a CPU: out = alpha * A x + beta * y.
//
// A thread sums whole slices, those that start in its tiles, so the bits of the result do not
// depend on the number of threads.
#pragma once

#include <algorithm>

#include "arithmetic.cuh"
#include "format.cuh"

namespace sell {

template <class Index, class Value, class T>
void sum_indexed(const Slice& slice, const Index* indices, Index padding, const Value* values,
                 const T* x, T* sums) {
  const int stride = slice.index_stride();
  const auto sum_columns = [&](auto place) {
    for (u32 k = 0; k < slice.width; ++k, indices += stride, values += kLanes) {
      for (int lane = 0; lane < kLanes; ++lane) {
        const Index index = indices[place(lane)];
        if (index != padding) multiply_add(values[lane], x[index], sums[lane]);
      }
    }
  };
  if (slice.leaders == kAllLanes) return sum_columns([](int lane) { return lane; });
  int places[kLanes];
  for (int lane = 0, place = -1; lane < kLanes; ++lane) {
    places[lane] = place += slice.leaders >> lane & 1;
  }
  sum_columns([&](int lane) { return places[lane]; });
}

template <bool STENCIL, class Value, class T>
void sum_diagonals(const Slice& slice, const Diagonal* diagonals, const Value* values, const T* x,
                   T* sums) {
  for (u32 k = 0; k < slice.width; ++k) {
    const Diagonal diagonal = diagonals[k];
    const auto add_lane = [&](int lane) {
      multiply_add(values[STENCIL ? k : i64(k) * kLanes + lane],
                   x[i64(slice.row) + diagonal.offset + lane], sums[lane]);
    };
    if (diagonal.lanes == kAllLanes) {
      for (int lane = 0; lane < kLanes; ++lane) add_lane(lane);
    } else {
      for (int lane = 0; lane < kLanes; ++lane) {
        if (diagonal.lanes >> lane & 1) add_lane(lane);
      }
    }
  }
}

template <class Value, class T>
void sum_slice(const Slice& slice, const Sector* indices, const Value* values, const T* x,
               T* sums) {
  values = slice.values_in(values);
  switch (slice.encoding) {
    case Encoding::kStencil:
      return sum_diagonals<true>(slice, slice.indices_in<Diagonal>(indices), values, x, sums);
    case Encoding::kDiagonals:
      return sum_diagonals<false>(slice, slice.indices_in<Diagonal>(indices), values, x, sums);
    case Encoding::kOffsets:
      return sum_indexed(slice, slice.indices_in<u16>(indices), kNoOffset, values, x + slice.base,
                         sums);
    default:  // the plan gives a CPU no hot columns
      return sum_indexed(slice, slice.indices_in<i32>(indices), kNoColumn, values, x, sums);
  }
}

template <class Value, class T>
void cpu_product(i64 tiles, const Slice* slices, const i32* row_list, const Sector* indices,
                 const Value* values, const i32* chunk_slice_map, i64 chunks, i64 chunks_per_block,
                 i64 blocky, const T* x, const T* y, T* out, complex128 alpha, complex128 beta) {
  const Output<T> output{y, out, alpha, beta};
  for_each(tiles, [&](i64 tile) {
    const i64 chunk = tile * chunks_per_block, next = std::min(chunk + chunks_per_block, chunks);
    for (i64 s = chunk_slice_map[chunk]; s <= chunk_slice_map[next]; ++s) {
      const Slice slice = slices[s];
      if (slice.start < chunk * blocky || slice.start >= next * blocky) continue;
      T sums[kLanes] = {};
      sum_slice(slice, indices, values, x, sums);
      for (int lane = kLanes - 1; lane >= slice.height; --lane) {
        add(sums[lane], sums[lane - slice.height]);
      }
      for (int r = 0; r < slice.height; ++r) {
        if (const i32 row = slice.row_at(row_list, r); row != kNoRow) output.store(row, sums[r]);
      }
    }
  });
}

}  // namespace sell

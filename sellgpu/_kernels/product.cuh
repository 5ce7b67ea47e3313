// The tiled product: out = alpha * A x + beta * y.
//
// A block of 32 x BLOCKY threads takes a tile of `chunks_per_block` chunks, which is
// `chunks_per_block * BLOCKY` columns of the layout. A slice's width decides who sums it:
//
//   up to warp_width           one warp of the block in whose tile it starts
//   up to BLOCKY * warp_width  all warps of that block
//   wider                      every block that it touches; the last to finish adds their carries
//
// Timing decides which warp or block does a sum, but never the order of its terms.
#pragma once

#include "slice_sum.cuh"

namespace sell {

#ifndef X_THREADS
#define X_THREADS 1024
#endif
#ifndef X_DYN
#define X_DYN 1
#endif

template <class Real>
SELL_INLINE Real from_lane_xor(Real value, int mask) {
  return __shfl_xor_sync(kAllLanes, value, mask);
}

template <class Real>
SELL_INLINE Complex<Real> from_lane_xor(Complex<Real> value, int mask) {
  return {from_lane_xor(value.re, mask), from_lane_xor(value.im, mask)};
}

// Lane 0's value. Branches on it are known not to diverge, which halves the code after them.
SELL_INLINE u32 uniform(u32 value) { return __shfl_sync(kAllLanes, value, 0); }

SELL_INLINE u32 warp_index() { return uniform(threadIdx.y); }

// A barrier.
SELL_INLINE bool any_in_block(bool condition) { return uniform(__syncthreads_or(condition)); }

SELL_INLINE Slice load_slice(const Slice* p) {
  const uint4* halves = reinterpret_cast<const uint4*>(p);
  const uint4 both[] = {halves[0], halves[1]};
  return bit_cast<Slice>(both);
}

// The row that a lane will store, or kNoRow.
SELL_INLINE i32 lane_row(const Slice& slice, const i32* row_list) {
  return threadIdx.x < slice.height ? slice.row_at(row_list, threadIdx.x) : kNoRow;
}

// Adds up the lanes that share a row, and stores the rows.
template <class T>
SELL_INLINE void store_rows(const Output<T>& output, int height, i32 row, T sum) {
#pragma unroll 1
  for (int mask = height; mask < kLanes; mask *= 2) add(from_lane_xor(sum, mask), sum);
  if (row != kNoRow) output.store(row, sum);
}

// Lane by lane, the sum over all warps of the block. Only warp 0 gets it.
template <int BLOCKY, class T>
SELL_INLINE T sum_over_warps(T sum) {
  __shared__ T sums[BLOCKY][kLanes];
  sums[threadIdx.y][threadIdx.x] = sum;
  __syncthreads();
  if (warp_index() == 0) {
    for (int warp = 1; warp < BLOCKY; ++warp) add(sums[warp][threadIdx.x], sum);
  }
  __syncthreads();
  return sum;
}

// Scratch for the slices that span blocks. At most one enters a tile, and one starts and leaves.
template <class T>
struct Carries {
  T* sums;        // per block, 32 for the slice that enters and 32 for the one that starts there
  u32* arrivals;  // per block, for the slice that starts there; 0 between products

  // Leaves warp 0's `sum` as this block's carry. In the last block to do so, returns true and
  // makes `sum` the total of all carries.
  template <int BLOCKY>
  SELL_INLINE bool merge(u32 first_block, u32 last_block, T& sum) const {
    const auto carry = [&](u32 block) {
      return sums + (2 * i64(block) + (block == first_block)) * kLanes + threadIdx.x;
    };
    if (threadIdx.y == 0) *carry(blockIdx.x) = sum;
    __syncthreads();
    bool last = false;
    if (threadIdx.x == 0 && threadIdx.y == 0) {
      const u32 others = last_block - first_block;
      __threadfence();
      last = atomicInc(arrivals + first_block, others) == others;  // and wraps to 0
      __threadfence();
    }
    if (!any_in_block(last)) return false;

    sum = T{};
#pragma unroll 4
    for (u32 block = first_block + warp_index(); block <= last_block; block += BLOCKY) {
      add(*carry(block), sum);
    }
    sum = sum_over_warps<BLOCKY>(sum);
    return true;
  }
};

template <class Value, class T, int BLOCKY>
struct Tile {
  const i32* row_list;
  Operands<Value, T> operands;
  Output<T> output;
  Carries<T> carries;
  u32 warp_width;
  u32 columns;  // of every tile

  SELL_INLINE u32 begin() const { return blockIdx.x * columns; }
  SELL_INLINE bool owns(const Slice& slice) const { return slice.start - begin() < columns; }

  // Warps take slices from a queue, since widths differ. Returns whether this warp left any.
  SELL_INLINE bool sum_narrow_slices(const Slice* slices, u32 count, u32* queue) const {
    u32 left_wide = 0;
    for (u32 s = warp_index(); s < count;) {
      const Slice slice = load_slice(slices + s);
      if (slice.width > warp_width) {
        left_wide = 1;
      } else if (owns(slice)) {
#if X_PF & 1
        if (s + BLOCKY < count) {
          const Slice next = load_slice(slices + s + BLOCKY);
          if (next.encoding != Encoding::kStencil && threadIdx.x * 128 < next.width * 32 * sizeof(Value)) prefetch((const char*)next.values_in(operands.values) + threadIdx.x * 128);
          if (!next.has_diagonals() && threadIdx.x * 128 < next.width * next.index_stride() * (next.encoding == Encoding::kOffsets ? 2 : 4)) prefetch(next.indices_in<char>(operands.indices) + threadIdx.x * 128);
        }
#endif
        const i32 row = lane_row(slice, row_list);
        store_rows(output, slice.height, row, slice_sum<X_U>(operands, slice, threadIdx.x, 0, slice.width));
      }
#if X_DYN
      if (threadIdx.x == 0) s = atomicInc(queue, ~0u);
      s = uniform(s);
#else
      s += BLOCKY;
#endif
    }
    return left_wide;
  }

  SELL_INLINE void sum_wide_slice(const Slice& slice) const {
    u32 from = slice.start, to = slice.end();
    if (slice.width > BLOCKY * warp_width) {
      from = greater(from, begin());
      to = lesser(to, begin() + columns);
      if (from >= to) return;
    } else if (!owns(slice)) {
      return;
    }
    const i32 row = lane_row(slice, row_list);
    const u32 count = to - from, share = (count + BLOCKY - 1) / BLOCKY;
    const u32 skipped = lesser(share * warp_index(), count);
    T sum = sum_over_warps<BLOCKY>(slice_sum<X_WU>(operands, slice, threadIdx.x,
                                             from - slice.start + skipped,
                                             lesser(share, count - skipped)));
    const bool finished =
        count == slice.width ||
        carries.template merge<BLOCKY>(slice.start / columns, (slice.end() - 1) / columns, sum);
    if (finished && warp_index() == 0) store_rows(output, slice.height, row, sum);
  }

  // Every warp scans the same widths, 32 at a time, so the whole block meets at each wide slice.
  SELL_INLINE void sum_wide_slices(const Slice* slices, u32 count) const {
    for (u32 first = 0; first < count; first += kLanes) {
      const u32 s = first + threadIdx.x;
      u32 wide = __ballot_sync(kAllLanes, s < count && slices[s].width > warp_width);
      for (; wide; wide &= wide - 1) sum_wide_slice(load_slice(slices + first + __ffs(wide) - 1));
    }
  }

  // Slices pass through shared memory, so that no warp waits for one before it can load.
  SELL_INLINE void sum_slices(const Slice* slices, u32 first, u32 end) const {
    constexpr u32 kStaged = kLanes * BLOCKY * sizeof(uint4) / sizeof(Slice);
    __shared__ Slice staged[kStaged];
    __shared__ u32 queue;
    for (; first < end; first += kStaged) {
      const u32 count = lesser(end - first, kStaged), thread = threadIdx.y * kLanes + threadIdx.x;
      if (thread < 2 * count) {
        reinterpret_cast<uint4*>(staged)[thread] = load_once(reinterpret_cast<const uint4*>(slices + first) + thread);
      }
      if (thread == 0) queue = BLOCKY;
      __syncthreads();
#if X_PF & 4
      if (thread < 2 * count && staged[thread / 2].has_diagonals()) {
        const Slice slice = load_slice(staged + thread / 2);
        prefetch(operands.x + slice.row + slice.indices_in<Diagonal>(operands.indices)[slice.width - 1].offset + thread % 2 * 16);
      }
#endif
      if (any_in_block(sum_narrow_slices(staged, count, &queue))) {
        sum_wide_slices(staged, count);
        __syncthreads();
      }
    }
  }
};

template <class Value, class T, int BLOCKY>
__global__ void __launch_bounds__(kLanes* BLOCKY, X_THREADS / (kLanes * BLOCKY))
    product(const Slice* slices, const i32* row_list, const Sector* indices, const Value* values,
            const i32* chunk_slice_map, i64 chunks, i64 chunks_per_block, i64 warp_width,
            T* carry_sums, u32* carry_arrivals, const T* hot_x, const T* x, const T* y, T* out,
            complex128 alpha, complex128 beta) {
  const u32 chunk = blockIdx.x * u32(chunks_per_block);
  const u32 next_chunk = lesser(chunk + u32(chunks_per_block), u32(chunks));
  const Tile<Value, T, BLOCKY> tile{row_list,
                                    {indices, values, x, hot_x},
                                    {y, out, alpha, beta},
                                    {carry_sums, carry_arrivals},
                                    u32(warp_width),
                                    u32(chunks_per_block) * BLOCKY};
  tile.sum_slices(slices, chunk_slice_map[chunk], chunk_slice_map[next_chunk] + 1);
}

}  // namespace sell

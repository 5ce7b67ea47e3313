// The tiled product: out = alpha * A x + beta * y.
//
// A block of 32 x BLOCKY threads takes a tile of `chunks_per_block` chunks, which is
// `chunks_per_block * BLOCKY` columns of the layout. A slice's width decides who sums it:
//
//   narrow, up to warp_width  one warp of the block in whose tile it starts
//   wide, up to block_width   all warps of that block
//   wider                     every block that it touches; the last to finish adds their carries
//
// Timing decides which warp or block does a sum, but never the order of its terms.
#pragma once

#include "blocks.cuh"
#include "row_buffer.cuh"
#include "slice_sum.cuh"

namespace sell {

constexpr int kResidentThreads = 1024;  // so 64 registers each, which _plan.py counts on

// In two loads; the compiler would go field by field.
SELL_INLINE Slice load_slice(const Slice* slice) {
  const uint4* halves = reinterpret_cast<const uint4*>(slice);
  const uint4 both[] = {halves[0], halves[1]};
  return bit_cast<Slice>(both);
}

// Readable after the next barrier.
template <int BLOCKY, class T>
SELL_INLINE const T* copy_to_shared(const T* from, u32 count) {
  T* to = static_cast<T*>(dynamic_shared_memory());
#pragma unroll 8
  for (u32 i = thread_index(); i < count; i += BLOCKY * kLanes) to[i] = from[i];
  return to;
}

template <class Value, class T, int BLOCKY>
struct Tile {
  u32 index, columns;  // it holds columns [index * columns, (index + 1) * columns)
  u32 warp_width, block_width;
  const i32* row_list;
  Operands<Value, T> operands;
  RowBuffer<T, BLOCKY> results;
  T* carry_sums;
  u32* arrivals;

  SELL_INLINE bool owns(const Slice& slice) const {
    return slice.start - index * columns < columns;
  }

  // The row that this lane will store, or kNoRow. Ask before the sum, which then hides the load.
  SELL_INLINE i32 lane_row(const Slice& slice) const {
    return threadIdx.x < slice.height ? slice.row_at(row_list, threadIdx.x) : kNoRow;
  }

  SELL_INLINE void sum_narrow_slice(const Slice& slice) const {
    if (slice.run == kRun) {
      const Run<T> sums = sum_columns<RunReader<Value, T>>(operands, slice, 0, slice.width);
      for (int i = 0; i < kRun; ++i) {
        results.output.store(i64(slice.row + threadIdx.x) + i * kLanes, sums.of[i]);
      }
    } else {
      const i32 row = lane_row(slice);
      const T sum = sum_over_lanes(slice_sum(operands, slice, 0, slice.width), slice.height);
      if (row != kNoRow) results.store(row, sum);
    }
  }

  // Warps take slices from a queue, since widths differ. Returns whether this warp left any.
  SELL_INLINE bool sum_narrow_slices(const Slice* slices, u32 count, u32* queue) const {
    u32 left_wide = 0;
    for (u32 s = warp_index(); s < count; s = uniform(s)) {
      const Slice slice = load_slice(slices + s);
      if (threadIdx.x == 0) s = atomicInc(queue, ~0u);
      if (slice.width > warp_width) {
        left_wide = 1;
      } else if (slice.run && owns(slice)) {
        sum_narrow_slice(slice);
      }
    }
    return left_wide;
  }

  // block_width is at least a tile's, so only the tile's first and last slice can be such.
  SELL_INLINE bool spans_blocks(const Slice& slice) const {
    return slice.width > block_width && slice.start < (index + 1) * columns;
  }

  SELL_INLINE Carries<T> carries(const Slice& slice) const {
    return {carry_sums, arrivals, slice, columns};
  }

  SELL_INLINE void sum_wide_slice(const Slice& slice) const {
    u32 from = 0, to = slice.width;
    if (spans_blocks(slice)) {
      from = greater(index * columns, slice.start) - slice.start;
      to = lesser((index + 1) * columns - slice.start, to);
    } else if (!owns(slice)) {
      return;
    }
    const i32 row = lane_row(slice);
    const u32 share = (to - from + BLOCKY - 1) / BLOCKY;
    from = lesser(from + share * warp_index(), to);
    T sum = sum_over_warps<BLOCKY>(slice_sum(operands, slice, from, lesser(share, to - from)));
    if (warp_index() != 0) return;

    sum = sum_over_lanes(sum, slice.height);
    if (spans_blocks(slice)) {
      carries(slice).leave(index, sum);
    } else if (row != kNoRow) {
      results.output.store(row, sum);
    }
  }

  SELL_INLINE void finish_from_carries(const Slice& slice) const {
    if (!spans_blocks(slice)) return;
    const i32 row = lane_row(slice);
    if (!carries(slice).arrive_last()) return;
    const T sum = carries(slice).total();
    if (row != kNoRow) results.output.store(row, sum);
  }

  // Every warp scans the same widths, 32 at a time, so the whole block meets at each wide slice.
  SELL_INLINE void sum_wide_slices(const Slice* slices, u32 count) const {
    for (u32 first = 0; first < count; first += kLanes) {
      const u32 s = first + threadIdx.x;
      u32 wide = __ballot_sync(kAllLanes, s < count && slices[s].width > warp_width);
      for (; wide; wide &= wide - 1) sum_wide_slice(load_slice(slices + first + __ffs(wide) - 1));
    }
    const u32 warp = warp_index();
    const Slice outer = load_slice(slices + (warp == 0 ? 0 : count - 1));
    __syncthreads();
    if (warp < lesser(count, 2u)) finish_from_carries(outer);
  }

  // Slices pass through shared memory, so that a warp need not wait for one before it can load.
  SELL_INLINE void sum_slices(const Slice* slices, u32 first, u32 end) const {
    constexpr u32 kStaged = BLOCKY * kLanes / 2;  // each thread loads half a slice
    __shared__ Slice staged[kStaged];
    __shared__ u32 queue;
    const u32 most = results.size ? lesser(results.size / kLanes, kStaged) : kStaged;
    for (; first < end; first += most) {
      const u32 count = lesser(end - first, most), thread = thread_index();
      const uint4* halves = reinterpret_cast<const uint4*>(slices + first);
      if (thread < 2 * count) reinterpret_cast<uint4*>(staged)[thread] = load_once(halves + thread);
      if (thread == 0) queue = BLOCKY;
      results.clear();
      wait_for_stream();
      __syncthreads();
      if (any_in_block(sum_narrow_slices(staged, count, &queue))) sum_wide_slices(staged, count);
      results.flush();
    }
  }
};

// Dynamic shared memory holds either `shared_hot` entries of hot_x or `buffered_rows` results.
// With no queues, block b takes tile b.
template <class Value, class T, int BLOCKY>
__global__ void __launch_bounds__(BLOCKY* kLanes, kResidentThreads / (BLOCKY * kLanes))
    product(const Slice* slices, const i32* row_list, const Sector* indices, const Value* values,
            const i32* chunk_slice_map, i64 chunks, i64 chunks_per_block, i64 warp_width,
            i64 block_width, i64 queue_count, i64 shared_hot, i64 buffered_rows,
            u32* queue_counters, u32* arrivals, T* carry_sums, const T* hot_x, const T* x,
            const T* y, T* out, complex128 alpha, complex128 beta) {
  const TileQueues queues{queue_counters, u32(queue_count)};
  u32 index = blockIdx.x;
  if (__builtin_expect(queue_count || shared_hot, 0)) {
    wait_for_stream();
    if (queues.count) index = queues.take();
    if (shared_hot) hot_x = copy_to_shared<BLOCKY>(hot_x, u32(shared_hot));
  }
  const Tile<Value, T, BLOCKY> tile{index,
                                    u32(chunks_per_block) * BLOCKY,
                                    u32(warp_width),
                                    u32(block_width),
                                    row_list,
                                    {indices, values, x, hot_x},
                                    {{y, out, alpha, beta}, u32(buffered_rows)},
                                    carry_sums,
                                    arrivals};
  const u32 chunk = index * u32(chunks_per_block);
  const u32 next_chunk = lesser(chunk + u32(chunks_per_block), u32(chunks));
  tile.sum_slices(slices, chunk_slice_map[chunk], chunk_slice_map[next_chunk] + 1);
  if (queues.count) queues.leave();
}

}  // namespace sell

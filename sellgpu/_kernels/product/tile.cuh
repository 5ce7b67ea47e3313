// How a block works through its tile. A slice's width decides who sums it:
//
//   narrow, up to warp_width  one warp of the block in whose tile it starts
//   wide, up to block_width   all warps of that block
//   wider                     every block that it touches; the last to finish adds their carries
//
// Timing decides which warp or block does a sum, but never the order of its terms.
#pragma once

#include "product/cooperation.cuh"
#include "product/slice_list.cuh"

namespace sell {

// Takes two loads, where the compiler would go field by field.
SELL_INLINE Slice load_slice(const Slice* slice) {
  const uint4* halves = reinterpret_cast<const uint4*>(slice);
  const uint4 both[] = {halves[0], halves[1]};
  return bit_cast<Slice>(both);
}

SELL_INLINE Slice load_slice_once(const Slice* slice) {
  const uint4* halves = reinterpret_cast<const uint4*>(slice);
  const uint4 both[] = {load_once(halves), load_once(halves + 1)};
  return bit_cast<Slice>(both);
}

// Returns the row that this lane will store, or kNoRow. Ask before the sum, which hides the load.
SELL_INLINE i32 lane_row(const Slice& slice, const i32* row_list) {
  return threadIdx.x < slice.height ? slice.row_at(row_list, threadIdx.x) : kNoRow;
}

// `Product` says what is summed and where it goes: for one vector, or for a strip of a block.
template <class Product, int BLOCKY>
struct Tile {
  using Sum = typename Product::Sum;

  u32 index, slabs;  // unless it is cyclic, it holds slabs [index * slabs, (index + 1) * slabs)
  SliceList list;
  u32 warp_width, block_width;
  Product product;
  Sum* carry_sums;
  u32* arrivals;

  SELL_INLINE bool owns(const Slice& slice) const {
    return list.is_cyclic() || slice.start - index * slabs < slabs;
  }

  // Copies a slice for the block, and returns whether it is wide. What is decided here takes one
  // thread, and would later take a whole warp: `run` becomes 0 unless a single warp is to sum the
  // slice, and then its `start` gives way to its number.
  SELL_INLINE bool stage(const Slice* slices, u32 number, Slice& staged) const {
    Slice slice = load_slice_once(slices + number);
    const bool is_wide = slice.width > warp_width;
    slice.run = is_wide || !owns(slice) ? 0 : Product::kSumsRuns ? slice.run : 1;
    if (!is_wide) slice.start = number;
    staged = slice;
    return is_wide;
  }

  // Warps take slices from a queue, since widths differ.
  SELL_INLINE void sum_narrow_slices(const Slice* staged, u32 count, u32* queue) const {
    for (u32 s = warp_index(), next = 0; s < count; s = uniform(next)) {
      const Slice slice = load_slice(staged + s);
      if (threadIdx.x == 0) next = take_ticket(queue);
      if (slice.run) product.multiply(slice, slice.start);
    }
  }

  // block_width is at least a tile's, so only a tile's first and last slice can span blocks.
  SELL_INLINE bool spans_blocks(const Slice& slice) const {
    return slice.width > block_width && slice.start < (index + 1) * slabs;
  }

  SELL_INLINE Carries<Sum> carries(const Slice& slice) const {
    return {carry_sums, arrivals, slice, slabs, product.lanes_with_sums(slice)};
  }

  SELL_INLINE void sum_wide_slice(const Slice& slice, u32 number) const {
    u32 from = 0, to = slice.width;
    if (spans_blocks(slice)) {
      from = greater(index * slabs, slice.start) - slice.start;
      to = lesser((index + 1) * slabs - slice.start, to);
    } else if (!owns(slice)) {
      return;
    }
    const i32 row = lane_row(slice, product.row_list);
    constexpr u32 kRound = BLOCKY * Product::kSlabsAtOnce;
    const u32 share = (to - from + kRound - 1) / kRound * Product::kSlabsAtOnce;
    from = lesser(from + share * warp_index(), to);
    Sum sum = sum_over_warps<BLOCKY>(product.sum(slice, from, lesser(share, to - from)));
    if (warp_index() != 0) return;

    sum = sum_over_lanes(sum, slice.height);
    if (spans_blocks(slice)) {
      carries(slice).put(index, sum);
    } else {
      product.store(number, row, sum);
    }
  }

  SELL_INLINE void finish_from_carries(const Slice& slice, u32 number) const {
    if (!spans_blocks(slice)) return;
    const i32 row = lane_row(slice, product.row_list);
    if (carries(slice).arrive_last()) product.store(number, row, carries(slice).total());
  }

  // Every warp scans the same widths, 32 at a time, so the whole block meets at each wide slice.
  SELL_INLINE void sum_wide_slices(const Slice* staged, u32 done, u32 count) const {
    for (u32 first = 0; first < count; first += kLanes) {
      const u32 mine = first + threadIdx.x;
      u32 wide = __ballot_sync(kAllLanes, mine < count && staged[mine].width > warp_width);
      for (; wide; wide &= wide - 1) {
        const u32 s = first + __ffs(wide) - 1;
        sum_wide_slice(load_slice(staged + s), list.at(done + s));
      }
    }
    const u32 warp = warp_index(), outer = warp == 0 ? 0 : count - 1;
    const Slice slice = load_slice(staged + outer);
    __syncthreads();
    if (warp < lesser(count, 2u)) finish_from_carries(slice, list.at(done + outer));
  }

  // Slices pass through shared memory, so that a warp need not wait for one before it can load.
  SELL_INLINE void sum_slices(const Slice* slices) const {
    constexpr u32 kStaged = BLOCKY * kLanes / 2;  // the other threads prefetch the next round's
    __shared__ Slice staged[kStaged];
    __shared__ u32 queue;
    const u32 most = opaque(product.slices_per_round(kStaged));
    for (u32 done = 0; done < list.count; done += most) {
      if (done) __syncthreads();
      const u32 count = lesser(list.count - done, most), thread = thread_index();
      const u32 mine = list.at(done + thread);
      bool is_wide = false;
      if (thread < count) {
        is_wide = stage(slices, mine, staged[thread]);
      } else if (done + thread < list.count) {
        prefetch(slices + mine);
      }
      if (thread == 0) queue = BLOCKY;
      product.begin_round();
      wait_for_stream();
      const bool has_wide = any_in_block(is_wide);
      sum_narrow_slices(staged, count, &queue);
      if (has_wide) sum_wide_slices(staged, done, count);
      product.end_round();
    }
  }
};

}  // namespace sell

// The tiled product with one vector: out = alpha * A x + beta * y.
//
// A block of 32 x BLOCKY threads takes a tile of `chunks_per_block` chunks, which is
// `chunks_per_block * BLOCKY` slabs of the layout, or a cyclic tile of about that size.
#pragma once

#include "product/fused_dot.cuh"
#include "product/row_buffer.cuh"
#include "product/slice_sum.cuh"
#include "product/tile.cuh"

namespace sell {

// The copy can be read after the next barrier.
template <int BLOCKY, class T>
SELL_INLINE const T* copy_to_shared(const T* from, u32 count) {
  T* to = static_cast<T*>(dynamic_shared_memory());
#pragma unroll 8
  for (u32 i = thread_index(); i < count; i += BLOCKY * kLanes) to[i] = from[i];
  return to;
}

template <class Value, class T, int BLOCKY, bool LIGHT, bool TABLES>
struct VectorProduct {
  using Sum = T;
  static constexpr u32 kSlabsAtOnce = kBatch<T, LIGHT>;
  static constexpr bool kSumsRuns = true;
  // Only large matrices have tables, and only real ones repay the time to compile more readers.
  static constexpr auto kWideReaders = TABLES ? TableReaders::kOneForAll : TableReaders::kNone;
  static constexpr auto kReaders =
      TABLES && BLOCKY == 16 && !kIsComplex<T> ? TableReaders::kByCodeSize : kWideReaders;

  const i32* row_list;
  Operands<Value, T> operands;
  RowBuffer<T, BLOCKY> results;
  FusedDot<T> dot;

  SELL_INLINE T sum(const Slice& slice, u32 first, u32 count) const {
    return with_reader<kWideReaders>(operands, slice, [&](auto reader) {
      return sum_share<T, kSlabsAtOnce>(reader, first, first + count);
    });
  }

  SELL_INLINE u32 lanes_with_sums(const Slice& slice) const { return slice.height; }

  SELL_INLINE void add_to_dot(u32 number, i32 row, T sum) const {
    if (!dot.parts) return;
    Wide<T> part{};
    dot.add_row(row, sum, part);
    dot.put(number, part);
  }

  SELL_INLINE void store(u32 number, i32 row, T sum) const {
    if (row != kNoRow) results.output.store(row, sum);
    add_to_dot(number, row, sum);
  }

  // The first slice of a run stands for the others.
  SELL_INLINE void multiply_run(const Slice& slice, u32 number) const {
    const RunReader<Value, T> reader(operands, slice, threadIdx.x);
    const Run<T> sums = sum_slice<Run<T>, kBatch<Run<T>, LIGHT>>(reader, slice.width);
    const i32 row = slice.row + threadIdx.x;
    for (int i = 0; i < kRun; ++i) results.output.store(i64(row) + i * kLanes, sums.of[i]);
    if (!dot.parts) return;
    Wide<T> part{};
    for (int i = 0; i < kRun; ++i) dot.add_row(row + i * kLanes, sums.of[i], part);
    dot.put(number, part);
  }

  SELL_INLINE void multiply(const Slice& slice, u32 number) const {
    if (slice.run == kRun) return multiply_run(slice, number);
    const i32 row = lane_row(slice, row_list);
    const T total = with_reader<kReaders>(operands, slice, [&](auto reader) {
      return sum_slice<T, kSlabsAtOnce>(reader, slice.width);
    });
    const T sum = sum_over_lanes(total, slice.height);
    if (row != kNoRow) results.store(row, sum);
    add_to_dot(number, row, sum);
  }

  SELL_INLINE u32 slices_per_round(u32 most) const {
    return results.size ? lesser(results.size / kLanes, most) : most;
  }
  SELL_INLINE void begin_round() const { results.clear(); }
  SELL_INLINE void end_round() const { results.flush(); }
};

// Dynamic shared memory holds either `shared_hot` entries of hot_x or `buffered_rows` results.
// With no queues, block b takes tile b. Tiles are cyclic if `turn` is not 0. Values that can move
// are found through `values_address`. A LIGHT kernel buffers no rows. One without TABLES cannot
// read them, and compiles in half the time.
template <class Value, class T, int BLOCKY, bool LIGHT = false, bool TABLES = true>
__global__ void __launch_bounds__(BLOCKY* kLanes, kResidentWarps<LIGHT> / BLOCKY)
    product(const Slice* slices, const i32* row_list, const Sector* indices, const Value* values,
            const Value* const* values_address, const i32* chunk_slice_map, i64 chunks,
            i64 chunks_per_block, i64 warp_width, i64 block_width, i64 slice_count, i64 turn,
            i64 queue_count, i64 shared_hot, i64 buffered_rows, u32* queue_counters, u32* arrivals,
            T* carry_sums, const T* hot_x, Wide<T>* dot_parts, const T* x, const T* y, T* out,
            complex128 alpha, complex128 beta) {
  const TileQueues queues{queue_counters, u32(queue_count)};
  u32 index = blockIdx.x;
  if (__builtin_expect(queue_count || shared_hot, 0)) {
    wait_for_stream();
    if (queues.count) index = queues.take();
    if (shared_hot) hot_x = copy_to_shared<BLOCKY>(hot_x, u32(shared_hot));
  }
  const u32 chunk = index * u32(chunks_per_block);
  const u32 next_chunk = lesser(chunk + u32(chunks_per_block), u32(chunks));
  // These three loads wait for memory together.
  const u32 first = load_cached(chunk_slice_map + chunk);
  const u32 last = load_cached(chunk_slice_map + next_chunk);
  if (values_address) values = load_cached(values_address);
  issue_loads();
  const Tile<VectorProduct<Value, T, BLOCKY, LIGHT, TABLES>, BLOCKY> tile{
      index,
      u32(chunks_per_block) * BLOCKY,
      turn ? SliceList::cyclic(u32(slice_count), u32(turn)) : SliceList::consecutive(first, last),
      u32(warp_width),
      u32(block_width),
      {row_list,
       {indices, values, x, hot_x},
       {{y, out, alpha, beta}, LIGHT ? 0 : u32(buffered_rows)},
       {x, dot_parts}},
      carry_sums,
      arrivals};
  tile.sum_slices(slices);
  if (queues.count) queues.leave();
}

}  // namespace sell

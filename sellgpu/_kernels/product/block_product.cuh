// The tiled product with a block of vectors: out = alpha * A X + beta * Y. Each entry of the matrix
// is read once for a whole strip of the block.
#pragma once

#include "product/readers.cuh"
#include "product/strip.cuh"
#include "product/tile.cuh"

namespace sell {

constexpr int kStripWarps = 8;  // as STRIP_WARPS in _sell/launch_plan.py
constexpr int kDecoded = 8;     // slabs of a slice that are loaded at once
constexpr int kInFlight = 8;    // packets of x that a thread loads at once

// Holds one lane's next slots in a slice. Those past its end are padding.
template <class Value>
struct Entries {
  i32 columns[kDecoded];
  Value values[kDecoded];

  template <class AnyReader>
  SELL_INLINE void load(AnyReader reader, u32 first, u32 count) {
    reader.advance(first);
    decltype(reader.index(0)) indices[kDecoded] = {};
    decltype(reader.value_key(0)) keys[kDecoded] = {};
#pragma unroll
    for (u32 k = 0; k < kDecoded; ++k) {
      if (k < count) indices[k] = reader.index(k);
      if (k < count) keys[k] = reader.value_key(k);
    }
    issue_loads();
#pragma unroll
    for (u32 k = 0; k < kDecoded; ++k) {
      columns[k] = k < count ? reader.column(indices[k]) : kNoColumn;
      values[k] = k < count ? reader.value(keys[k]) : Value{};
    }
  }

  // Each `resolve` turns codes into columns. Inside `load`, it would take more instructions.
  SELL_INLINE void resolve(HotColumns, const i32* hot_columns) {
    for (i32& column : columns) {
      if (column < kNoColumn) column = hot_columns[hot_code(column)];
    }
  }
  SELL_INLINE void resolve(Columns, const i32*) {}
  SELL_INLINE void resolve(Offsets, const i32*) {}
  SELL_INLINE void resolve(Diagonals, const i32*) {}
};

// With a GROUP above 1, x must be in packets, with rows less than 2^31 bytes apart.
template <class Value, class T, int GROUP, int PACKETS>
struct StripProduct {
  using Sum = Strip<T, GROUP, PACKETS>;
  static constexpr u32 kSlabsAtOnce = 1;
  static constexpr bool kSumsRuns = false;
  struct Row {
    T of[Sum::kPerThread];
  };

  const i32* row_list;
  const Sector* indices;
  const Value* values;
  const i32* hot_columns;
  Dense<const T> x;       // from this thread's first vector on, or from any if it has none
  DenseOutput<T> output;  // also from this thread's first vector on
  int vectors;            // how many of this thread's exist; it can be negative

  SELL_INLINE Entries<Value> decode(const Slice& slice, u32 first, u32 count) const {
    const Operands<Value, T> operands{indices, values, x.data, nullptr};
    Entries<Value> entries;
    with_reader(operands, slice, [&](auto reader) { entries.load(reader, first, count); });
    with_encoding(slice.encoding, [&](auto kind, auto) { entries.resolve(kind, hot_columns); });
    return entries;
  }

  SELL_INLINE Row gather(i32 column) const {
    Row row;
    if constexpr (GROUP > 1) {
      const auto* first = reinterpret_cast<const Packet<T>*>(x.data);
      const auto* packet = spaced_element(first, column, i32(x.row_stride * sizeof(T)));
      row = bit_cast<Row>(load_cached(entry_or_zero(packet, column != kNoColumn)));
    } else {
      const T* entry = x.at(column, 0);
#pragma unroll
      for (int v = 0; v < Sum::kPerThread; ++v, entry += x.column_stride) {
        row.of[v] = column != kNoColumn && v < vectors ? load_cached(entry) : T{};
      }
    }
    return row;
  }

  // Adds DEPTH of the entries, from `first` on.
  template <int DEPTH>
  SELL_INLINE void add_entries(const Entries<Value>& entries, int first, Sum& sum) const {
    i32 columns[DEPTH * GROUP];
    Row rows[DEPTH * GROUP];
#pragma unroll
    for (int i = 0; i < DEPTH * GROUP; ++i) {
      columns[i] = Sum::from_served_lane(i % GROUP, entries.columns[first + i / GROUP]);
    }
    issue_loads();
#pragma unroll
    for (int i = 0; i < DEPTH * GROUP; ++i) rows[i] = gather(columns[i]);
    issue_loads();
#pragma unroll
    for (int i = 0; i < DEPTH * GROUP; ++i) {
      const Value value = Sum::from_served_lane(i % GROUP, entries.values[first + i / GROUP]);
      auto& sums = sum.of[i % GROUP];
      for (int v = 0; v < Sum::kPerThread; ++v) multiply_add(value, rows[i].of[v], sums[v]);
    }
  }

  SELL_INLINE Sum sum(const Slice& slice, u32 first, u32 count) const {
    constexpr int kDepth = kInFlight > GROUP * PACKETS ? kInFlight / (GROUP * PACKETS) : 1;
    Sum sum{};
#pragma unroll 1
    for (u32 done = 0; done < count; done += kDecoded) {
      const Entries<Value> entries = decode(slice, first + done, count - done);
#pragma unroll
      for (int k = 0; k < kDecoded; k += kDepth) {
        if (done + k < count) add_entries<kDepth>(entries, k, sum);
      }
    }
    return sum;
  }

  SELL_INLINE u32 lanes_with_sums(const Slice&) const { return kLanes; }

  SELL_INLINE void store(u32, i32 lane_row, const Sum& sum) const {
    const bool in_packets = GROUP > 1 && vectors >= Sum::kPerThread && output.out.is_in_packets();
#pragma unroll
    for (int turn = 0; turn < GROUP; ++turn) {
      const i32 row = Sum::from_served_lane(turn, lane_row);
      if (row == kNoRow) continue;
      if (in_packets) {
        Packet<T> packet;
        for (int v = 0; v < packet.kCount; ++v)
          packet.of[v] = output.result(row, v, sum.of[turn][v]);
        store_once(reinterpret_cast<uint4*>(output.out.at(row, 0)), bit_cast<uint4>(packet));
        continue;
      }
#pragma unroll
      for (int v = 0; v < Sum::kPerThread; ++v) {
        if (v < vectors) output.store(row, v, sum.of[turn][v]);
      }
    }
  }

  SELL_INLINE void multiply(const Slice& slice, u32 number) const {
    const i32 row = lane_row(slice, row_list);
    store(number, row, sum_over_lanes(sum(slice, 0, slice.width), slice.height));
  }

  SELL_INLINE u32 slices_per_round(u32 most) const { return most; }
  SELL_INLINE void begin_round() const {}
  SELL_INLINE void end_round() const {}
};

// Each tile has the same number of blocks, which stride over the strips. If a slice needs carries,
// there must be a single strip. `tile_slice_map` is a chunk-slice map whose chunks are the tiles.
template <class Value, class T, int GROUP, int PACKETS>
__global__ void __launch_bounds__(kStripWarps* kLanes, GROUP* PACKETS > 2 ? 2 : 3)
    block_product(const Slice* slices, const i32* row_list, const Sector* indices,
                  const Value* values, const Value* const* values_address, const i32* hot_columns,
                  const i32* tile_slice_map, i64 tile_slabs, i64 warp_width, i64 block_width,
                  u32* arrivals, i64 blocks_per_tile, Strip<T, GROUP, PACKETS>* carry_sums,
                  i64 count, const T* x, i64 x_row, i64 x_column, const T* y, i64 y_row,
                  i64 y_column, T* out, i64 out_row, i64 out_column, complex128 alpha,
                  complex128 beta) {
  using Product = StripProduct<Value, T, GROUP, PACKETS>;
  constexpr int kWidth = Product::Sum::kWidth;
  if (values_address) values = *values_address;
  const u32 index = blockIdx.x / u32(blocks_per_tile);
  for (i64 strip = blockIdx.x % u32(blocks_per_tile); strip * kWidth < count;
       strip += blocks_per_tile) {
    const i64 first = strip * kWidth + Product::Sum::first_vector();
    const int vectors = int(lesser<i64>(count - first, kWidth));
    const Dense<const T> source{vectors > 0 ? x + first * x_column : x, x_row, x_column};
    const Dense<const T> addend{y ? y + first * y_column : y, y_row, y_column};
    const DenseOutput<T> output{
        addend, {out + first * out_column, out_row, out_column}, alpha, beta};
    const Product product{row_list, indices, values, hot_columns, source, output, vectors};
    const auto list = SliceList::consecutive(tile_slice_map[index], tile_slice_map[index + 1]);
    const Tile<Product, kStripWarps> tile{index,           u32(tile_slabs),  list,
                                          u32(warp_width), u32(block_width), product,
                                          carry_sums,      arrivals};
    if (strip >= blocks_per_tile) __syncthreads();  // the last strip's slices are still staged
    tile.sum_slices(slices);
  }
}

}  // namespace sell

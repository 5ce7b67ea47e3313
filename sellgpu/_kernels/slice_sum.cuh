// One warp's sum over some columns of one slice, in any encoding.
#pragma once

#include "arithmetic.cuh"
#include "format.cuh"
#include "memory.cuh"

namespace sell {

#ifndef X_U
#define X_U 8
#endif
#ifndef X_WU
#define X_WU 4
#endif
#ifndef X_COLD
#define X_COLD 1
#endif

template <class Value, class T>
struct Operands {
  const Sector* __restrict__ indices;
  const Value* __restrict__ values;
  const T* __restrict__ x;
  const T* __restrict__ hot_x;
};

// Padding reads this instead of x. Choosing an address is cheaper than skipping a load.
__device__ const complex128 kZero{};

template <class T>
SELL_INLINE T entry_or_zero(const T* entry, bool present) {
  return load_cached(present ? entry : reinterpret_cast<const T*>(&kZero));
}

// A reader decodes one lane of one slice: `index(k)` and `value(k, index)` load column k of the
// matrix, `gather(index)` the entry of x that goes with it, or 0 for padding.

template <class Index, class Value>
struct IndexedReader {
  const Index* indices;
  const Value* values;
  int stride;

  template <class T>
  SELL_INLINE IndexedReader(const Operands<Value, T>& operands, const Slice& slice, int lane)
      : indices(slice.indices_in<Index>(operands.indices) + slice.index_place(lane)),
        values(slice.values_in(operands.values) + lane),
        stride(slice.index_stride()) {}

  SELL_INLINE void advance(i64 columns) {
    indices += columns * stride;
    values += columns * kLanes;
  }
  SELL_INLINE i32 index(int k) const { return load_once(indices + k * stride); }
  SELL_INLINE Value value(int k) const { return load_once(values + k * kLanes); }
};

template <class Value, class T>
struct OffsetReader : IndexedReader<u16, Value> {
  const T* x;

  SELL_INLINE OffsetReader(const Operands<Value, T>& operands, const Slice& slice, int lane)
      : IndexedReader<u16, Value>(operands, slice, lane), x(operands.x + slice.base) {}

  SELL_INLINE T gather(i32 offset) const { return entry_or_zero(element(x, offset), offset != kNoOffset); }
};

template <class Value, class T, bool HOT>
struct ColumnReader : IndexedReader<i32, Value> {
  const T *x, *hot_x;

  SELL_INLINE ColumnReader(const Operands<Value, T>& operands, const Slice& slice, int lane)
      : IndexedReader<i32, Value>(operands, slice, lane), x(operands.x), hot_x(operands.hot_x) {}

  SELL_INLINE T gather(i32 code) const {
    if (!HOT) return entry_or_zero(element(x, code), code != kNoColumn);
#if X_COLD == 0
    return entry_or_zero(code > kNoColumn ? element(x, code) : element(hot_x, hot_code(code)), code != kNoColumn);
#else
    T entry = entry_or_zero(element(hot_x, hot_code(code)), code < kNoColumn);
    if (code > kNoColumn) entry = load_cold(element(x, code));
    return entry;
#endif
  }
};

template <class Value, class T, bool STENCIL>
struct DiagonalReader {
  const Diagonal* diagonals;
  const Value* values;
  const T* x;
  u32 lane_bit;

  SELL_INLINE DiagonalReader(const Operands<Value, T>& operands, const Slice& slice, int lane)
      : diagonals(slice.indices_in<Diagonal>(operands.indices)),
        values(slice.values_in(operands.values) + (STENCIL ? 0 : lane)),
        x(operands.x + slice.row + lane),
        lane_bit(1u << lane) {}

  SELL_INLINE void advance(i64 columns) {
    diagonals += columns;
    values += columns * (STENCIL ? 1 : kLanes);
  }
  SELL_INLINE Diagonal index(int k) const { return diagonals[k]; }
  SELL_INLINE Value value(int k) const {
    return STENCIL ? values[k] : load_once(values + k * kLanes);
  }
  SELL_INLINE T gather(Diagonal diagonal) const {
#if X_PF & 2
    if (diagonal.offset > 1) prefetch(x + diagonal.offset + 32 * 2 * blockDim.y);
#endif
    return entry_or_zero(element(x, diagonal.offset), diagonal.lanes & lane_bit);
  }
};

// Adds the next COUNT columns. All loads of a kind are issued before the first is needed.
template <int COUNT, class Reader, class T>
SELL_INLINE void add_columns(const Reader& reader, T& sum) {
  decltype(reader.index(0)) index[COUNT];
  decltype(reader.value(0)) value[COUNT];
  T x[COUNT];
#pragma unroll
  for (int k = 0; k < COUNT; ++k) index[k] = reader.index(k);
#pragma unroll
  for (int k = 0; k < COUNT; ++k) value[k] = reader.value(k);
  issue_loads();
#pragma unroll
  for (int k = 0; k < COUNT; ++k) x[k] = reader.gather(index[k]);
  issue_loads();
#pragma unroll
  for (int k = 0; k < COUNT; ++k) multiply_add(value[k], x[k], sum);
}

// add_columns for a run-time count in [LOW, HIGH].
template <int LOW, int HIGH, class Reader, class T>
SELL_INLINE void add_last_columns(const Reader& reader, u32 count, T& sum) {
  constexpr int kMiddle = (LOW + HIGH) / 2;
  if constexpr (LOW == HIGH) {
    if constexpr (LOW > 0) add_columns<LOW>(reader, sum);
  } else if (count <= kMiddle) {
    add_last_columns<LOW, kMiddle>(reader, count, sum);
  } else {
    add_last_columns<kMiddle + 1, HIGH>(reader, count, sum);
  }
}

template <int BATCH, class T, class Reader>
SELL_INLINE T sum_columns(Reader reader, u32 first, u32 count) {
  constexpr int kBatch = sizeof(T) > 8 ? BATCH / 2 : BATCH;
  T sum{};
  reader.advance(first);
#pragma unroll 1
  for (; count >= kBatch; count -= kBatch) {
    add_columns<kBatch>(reader, sum);
    reader.advance(kBatch);
  }
  add_last_columns<0, kBatch - 1>(reader, count, sum);
  return sum;
}

// This lane's sum over columns [first, first + count) of a slice.
template <int BATCH, class Value, class T>
SELL_INLINE T slice_sum(const Operands<Value, T>& operands, const Slice& slice, int lane, u32 first,
                        u32 count) {
  switch (slice.encoding) {
    case Encoding::kStencil:
      return sum_columns<BATCH, T>(DiagonalReader<Value, T, true>(operands, slice, lane), first, count);
    case Encoding::kDiagonals:
      return sum_columns<BATCH, T>(DiagonalReader<Value, T, false>(operands, slice, lane), first, count);
    case Encoding::kOffsets:
      return sum_columns<BATCH, T>(OffsetReader<Value, T>(operands, slice, lane), first, count);
    case Encoding::kHotColumns:
      return sum_columns<BATCH, T>(ColumnReader<Value, T, true>(operands, slice, lane), first, count);
    default:
      return sum_columns<BATCH, T>(ColumnReader<Value, T, false>(operands, slice, lane), first, count);
  }
}

}  // namespace sell

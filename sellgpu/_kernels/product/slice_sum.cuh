// One warp's sum over some slabs of one slice, in any encoding.
#pragma once

#include "core/arithmetic.cuh"
#include "product/readers.cuh"

namespace sell {

// Holds one lane's entries in the slices of a run.
template <class T>
struct Run {
  T of[kRun];
};

template <class Value, class T>
SELL_INLINE void multiply_add(Value a, const Run<T>& b, Run<T>& sum) {
  for (int i = 0; i < kRun; ++i) multiply_add(a, b.of[i], sum.of[i]);
}

// Decodes each diagonal once for all slices of a run.
template <class Value, class T>
struct RunReader : Reader<Diagonals, ValuePerSlab, Value, T> {
  using Reader<Diagonals, ValuePerSlab, Value, T>::Reader;

  SELL_INLINE Run<T> gather(Diagonal diagonal) const {
    const T* first = this->address(diagonal);
    Run<T> x;
    for (int i = 0; i < kRun; ++i) x.of[i] = load_cached(first + i * kLanes);
    return x;
  }
};

// Loads the next COUNT slabs, waiting for memory just twice, and adds those with a bit in `wanted`.
template <int COUNT, class AnyReader, class T>
SELL_INLINE void add_slabs(const AnyReader& reader, T& sum, u32 wanted = ~0u) {
  decltype(reader.index(0)) index[COUNT];
  decltype(reader.value_key(0)) key[COUNT];
  decltype(reader.value(key[0])) value[COUNT];
  T x[COUNT];
#pragma unroll
  for (int k = 0; k < COUNT; ++k) index[k] = reader.index(k);
#pragma unroll
  for (int k = 0; k < COUNT; ++k) key[k] = reader.value_key(k);
  issue_loads();
#pragma unroll
  for (int k = 0; k < COUNT; ++k) {
    x[k] = reader.gather(index[k]);
    value[k] = reader.value(key[k]);
  }
  issue_loads();
#pragma unroll
  for (int k = 0; k < COUNT; ++k) {
    if (wanted >> k & 1) multiply_add(value[k], x[k], sum);
  }
}

// Calls add_slabs for a count that is known only at run time, and lies in [LOW, HIGH].
template <int LOW, int HIGH, class AnyReader, class T>
SELL_INLINE void add_last_slabs(const AnyReader& reader, u32 count, T& sum) {
  constexpr int kMiddle = (LOW + HIGH) / 2;
  if constexpr (LOW == HIGH) {
    if constexpr (LOW > 0) add_slabs<LOW>(reader, sum);
  } else if (count <= kMiddle) {
    add_last_slabs<LOW, kMiddle>(reader, count, sum);
  } else {
    add_last_slabs<kMiddle + 1, HIGH>(reader, count, sum);
  }
}

// A multiprocessor runs this many warps, as _sell/launch_plan.py assumes. Slices of a few slabs
// keep too few loads in flight, so they get a LIGHT kernel, whose threads have 40 registers and
// not 64.
#if __CUDA_ARCH__ == 750
template <bool LIGHT>
constexpr int kResidentWarps = 32;
#else
template <bool LIGHT>
constexpr int kResidentWarps = LIGHT ? 48 : 32;
#endif

// A batch is as many slabs as the registers hold.
template <class T, bool LIGHT>
constexpr int kBatch = sizeof(T) <= 4    ? (LIGHT ? 6 : 8)
                       : sizeof(T) <= 8  ? (LIGHT ? 4 : 8)
                       : sizeof(T) <= 16 ? (LIGHT ? 3 : 4)
                       : sizeof(T) <= 32 ? (LIGHT ? 2 : 3)
                                         : 1;

// Returns this lane's sum over the reader's slice. Most slices are narrow, so each size of the last
// batch has code of its own: one batch that skips slabs compiles to branches between its loads.
template <class T, int BATCH, class AnyReader>
SELL_INLINE T sum_slice(AnyReader reader, u32 width) {
  T sum{};
#pragma unroll 1
  for (; width >= BATCH; width -= BATCH) {
    add_slabs<BATCH>(reader, sum);
    reader.advance(BATCH);
  }
  add_last_slabs<0, BATCH - 1>(reader, width, sum);
  return sum;
}

// Does the same for slabs [first, end) of a slice that is wider than a batch. The last batch steps
// back so as to stay inside the slice, and leaves out what is not its own.
template <class T, int BATCH, class AnyReader>
SELL_INLINE T sum_share(AnyReader reader, u32 first, u32 end) {
  T sum{};
  reader.advance(first);
#pragma unroll 1
  for (i32 left = end - first; left > 0; left -= BATCH) {
    const i32 back = lesser<i32>(greater(BATCH - left, 0), end - left);
    reader.advance(-back);
    add_slabs<BATCH>(reader, sum, ((1u << lesser(left, BATCH)) - 1) << back);
    reader.advance(BATCH);
  }
  return sum;
}

}  // namespace sell

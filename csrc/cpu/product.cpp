// The product on a CPU: shares the tiles out, and finishes wide slices from their carries.
#include <memory>

#include "host.hpp"
// The kernel files need host.hpp.
#include "listing.hpp"
#include "product.hpp"
#include "product/interleave.cuh"
#include "tiles.hpp"

namespace sell::cpu {
namespace {

template <class Value, class T>
void finish_from_carries(const Task<Value, T>& task, const Slice& slice) {
  const i64 pieces = ceil_div(slice.width, kTileSlabs);
  for (i64 vector = 0; vector < task.count; ++vector) {
    T* sums = task.carry(slice, 0, vector);
    for (i64 piece = 1; piece < pieces; ++piece) {
      const T* terms = task.carry(slice, piece, vector);
      for (int r = 0; r < slice.height; ++r) add(terms[r], sums[r]);
    }
    for (int r = 0; r < slice.height; ++r) {
      const i32 row = slice.row_at(task.a.row_list, r);
      if (row != kNoRow) task.output.store(row, vector, sums[r]);
    }
  }
}

template <class Simd, class Value, class T>
void multiply(Task<Value, T> task, bool has_wide_slices) {
  const i64 tiles = task.a.tiles();
  // Each call has its own, so that one matrix serves many callers at once.
  const std::unique_ptr<T[]> carries(
      has_wide_slices ? new T[tiles * task.count * task.kCarriesPerTile] : nullptr);
  task.carries = carries.get();
  for_ranges(tiles, [&](i64 first, i64 end) {
    if (first < end) sum_tiles<Simd>(task, first, end);
  });
  for (i64 tile = 0; has_wide_slices && tile < tiles - 1; ++tile) {
    const Slice& last = *task.a.first_slice(tile + 1);
    if (last.width > kTileSlabs && last.start / kTileSlabs == tile) {
      finish_from_carries(task, last);
    }
  }
}

// With column panels, the stored rows are parts of the matrix's rows, which a second pass adds up.
template <class Simd, class Value, class T>
void multiply_panels(const Task<Value, T>& task, bool has_wide_slices, i64 panels) {
  const i64 rows = task.a.rows;
  const std::unique_ptr<T[]> parts(new T[panels * rows * task.count]);
  Task<Value, T> first_pass = task;
  first_pass.output = {{}, {parts.get(), task.count, 1}, {1, 0}, {}};
  multiply<Simd>(first_pass, has_wide_slices);
  for_each(rows, [&](i64 row) {
    for (i64 vector = 0; vector < task.count; ++vector) {
      T sum{};
      for (i64 p = 0; p < panels; ++p) add(*first_pass.output.out.at(p * rows + row, vector), sum);
      task.output.store(row, vector, sum);
    }
  });
}

// These make scattered reads of x a quarter faster on a Zen 3. A Zen 5, which has AVX-512, gains up
// to a sixth, and only from the second. Intel's cores need the prefetches.
template <class Simd>
Habits habits_for([[maybe_unused]] i64 matrix_bytes, [[maybe_unused]] i64 x_bytes) {
#if defined(__x86_64__)
  constexpr i64 kL3Bytes = 32 << 20;
  if (!std::is_same_v<Simd, portable> && __builtin_cpu_is("amd")) {
    return {std::is_same_v<Simd, avx2> && matrix_bytes > kL3Bytes, x_bytes <= kL3Bytes / 2};
  }
#endif
  return {};
}

template <class Simd, class Value, class T>
void block_product(const Slice* slices, const i32* row_list, const Sector* indices,
                   const Value* values, const i32* chunk_slice_map, i64 chunks, i64 blocky,
                   i64 widest, i64 index_sectors, i64 rows, i64 columns, i64 panels, i64 count,
                   const T* x, i64 x_row, i64 x_column, const T* y, i64 y_row, i64 y_column, T* out,
                   i64 out_row, i64 out_column, complex128 alpha, complex128 beta) {
  const i64 bytes = chunks * blocky * kLanes * sizeof(Value) + index_sectors * sizeof(Sector);
  const Habits habits = count == 1 ? habits_for<Simd>(bytes, columns * sizeof(T)) : Habits{};
  const Matrix<Value> a{slices, row_list,      indices, values,  chunk_slice_map, chunks,
                        blocky, index_sectors, rows,    columns, habits};
  // One pass over the matrix serves this many vectors. Those that lie apart each need room in
  // cache.
  const i64 per_pass = x_column == 1 && panels == 1 ? 32 : 8;
  for (i64 first = 0; first < count; first += per_pass) {
    const DenseOutput<T> output{{y ? y + first * y_column : y, y_row, y_column},
                                {out + first * out_column, out_row, out_column},
                                alpha,
                                beta};
    const Task<Value, T> task{a,
                              lesser(per_pass, count - first),
                              {x + first * x_column, x_row, x_column},
                              output,
                              nullptr};
    if (panels > 1) {
      multiply_panels<Simd>(task, widest > kTileSlabs, panels);
    } else {
      multiply<Simd>(task, widest > kTileSlabs);
    }
  }
}

template <class Simd, class Value, class T>
void product(const Slice* slices, const i32* row_list, const Sector* indices, const Value* values,
             const i32* chunk_slice_map, i64 chunks, i64 blocky, i64 widest, i64 index_sectors,
             i64 rows, i64 columns, i64 panels, const T* x, const T* y, T* out, complex128 alpha,
             complex128 beta) {
  block_product<Simd>(slices, row_list, indices, values, chunk_slice_map, chunks, blocky, widest,
                      index_sectors, rows, columns, panels, 1, x, 1, 0, y, 1, 0, out, 1, 0, alpha,
                      beta);
}

}  // namespace

#define SELL_ADD_PRODUCTS(Simd, Value, T) \
  SELL_ADD(product, Simd, Value, T);      \
  SELL_ADD(block_product, Simd, Value, T);
#define SELL_ADD_AVX512(Value, T) SELL_ADD_PRODUCTS(avx512, Value, T)
#define SELL_ADD_AVX2(Value, T) SELL_ADD_PRODUCTS(avx2, Value, T)
#define SELL_ADD_PORTABLE(Value, T) SELL_ADD_PRODUCTS(portable, Value, T)
#define SELL_ADD_INTERLEAVE(T) SELL_ADD(interleave, T);

Catalog product_kernels() {
  Catalog kernels;
#if defined(__x86_64__)
  SELL_FOR_EACH_PRODUCT(SELL_ADD_AVX512)
  SELL_FOR_EACH_PRODUCT(SELL_ADD_AVX2)
#endif
  SELL_FOR_EACH_PRODUCT(SELL_ADD_PORTABLE)
  SELL_FOR_EACH_TYPE(SELL_ADD_INTERLEAVE)
  return kernels;
}

// Keep this in step with the flags in CMakeLists.txt.
std::vector<std::string> instruction_sets() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi2")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq")) {
      return {"avx512", "avx2", "portable"};
    }
    return {"avx2", "portable"};
  }
#endif
  return {"portable"};
}

}  // namespace sell::cpu

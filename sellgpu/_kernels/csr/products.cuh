// Sums and products of CSR matrices, for _csr/products.py and _csr/sums.py.
#pragma once

#include "csr/row_table.cuh"

namespace sell {

template <class T>
struct CsrView {
  const i64* indptr;
  const i32* columns;
  const T* values;
};

// Adds up a row of A @ B (Gustavson, ACM Trans. Math. Softw. 4, 1978), unless the table fills.
// The lanes share one row of B at a time, whose columns differ. So no two meet in a sum, and each
// sum is taken in the order of A's entries.
template <bool kSums, class T>
SELL_INLINE void accumulate_row(Team team, RowTable<T> table, CsrView<T> a, CsrView<T> b, i64 row) {
  const i64 end = row < 0 ? 0 : a.indptr[row + 1];
  bool is_full = false;
  for (i64 e = row < 0 ? 0 : a.indptr[row]; any_in_warp(e < end && !is_full); ++e) {
    if (e >= end) continue;
    const i32 k = a.columns[e];
    const i64 last = b.indptr[k + 1];
    const T factor = kSums ? a.values[e] : T{};
    for (i64 f = b.indptr[k] + team.lane; f < last && (kSums || !is_full); f += team.size) {
      const u32 slot = table.enter(b.columns[f], is_full);
      if (kSums) table.sums[slot] = table.sums[slot] + factor * b.values[f];
    }
  }
}

// Measures the listed rows of A @ B, or all of them. Those that do not fit go into `too_long`,
// whose first element counts them.
template <class>
__global__ void measure_product(i64 items, i64 jobs, const u32* rows, i64 slots, i32* keys,
                                u32* taken, const i64* a_indptr, const i32* a_columns,
                                const i64* b_indptr, const i32* b_columns, i64* lengths,
                                u32* too_long) {
  const CsrView<double> a{a_indptr, a_columns, nullptr}, b{b_indptr, b_columns, nullptr};
  const auto measure = [=](Team team, RowTable<double> table, i64 job) {
    const i64 row = job >= 0 && rows ? rows[job] : job;
    accumulate_row<false>(team, table, a, b, row);
    const i64 length = table.drain(team, [](i64, i32, u32) {});
    if (row < 0 || team.lane) return;
    lengths[row] = length;
    if (length > table.room()) too_long[1 + atomicAdd(too_long, 1u)] = u32(row);
  };
  for_each_with_table<false>(items, jobs, RowTable<double>{slots, keys, taken, nullptr}, measure);
}

// Computes those of the same rows that fit. Their entries come in no particular order.
template <class T>
__global__ void fill_product(i64 items, i64 jobs, const u32* rows, i64 slots, i32* keys, u32* taken,
                             T* sums, const i64* a_indptr, const i32* a_columns, const T* a_values,
                             const i64* b_indptr, const i32* b_columns, const T* b_values,
                             const i64* indptr, i32* columns, T* values) {
  const CsrView<T> a{a_indptr, a_columns, a_values}, b{b_indptr, b_columns, b_values};
  const auto fill = [=](Team team, RowTable<T> table, i64 job) {
    i64 row = job >= 0 && rows ? rows[job] : job;
    const i64 first = row < 0 ? 0 : indptr[row];
    if (row >= 0 && indptr[row + 1] - first > table.room()) row = -1;
    accumulate_row<true>(team, table, a, b, row);
    table.drain(team, [&](i64 place, i32 key, u32 slot) {
      columns[first + place] = key;
      values[first + place] = table.sums[slot];
    });
  };
  for_each_with_table<true>(items, jobs, RowTable<T>{slots, keys, taken, sums}, fill);
}

// A real factor must not make NaN of an infinity's other part.
SELL_INLINE double scaled(complex128 factor, double value) { return factor.re * value; }
SELL_INLINE complex128 scaled(complex128 factor, complex128 value) {
  return factor.im == 0 ? factor.re * value : factor * value;
}

// Merges the sorted rows of A and of `factor` times B. With no `columns`, it leaves each row's
// length in the next row's place in `indptr`.
template <class T>
__global__ void add_rows(i64 rows, const i64* a_indptr, const i32* a_columns, const T* a_values,
                         complex128 factor, const i64* b_indptr, const i32* b_columns,
                         const T* b_values, i64* indptr, i32* columns, T* values) {
  for_each(rows, [=](i64 row) {
    constexpr i32 kBeyond = 0x7fffffff;
    const i64 a_end = a_indptr[row + 1], b_end = b_indptr[row + 1];
    i64 to = columns ? indptr[row] : 0;
    for (i64 e = a_indptr[row], f = b_indptr[row]; e < a_end || f < b_end; ++to) {
      const i32 in_a = e < a_end ? a_columns[e] : kBeyond,
                in_b = f < b_end ? b_columns[f] : kBeyond;
      if (columns) {
        const T term = in_b <= in_a ? scaled(factor, b_values[f]) : a_values[e];
        columns[to] = lesser(in_a, in_b);
        values[to] = in_a == in_b ? a_values[e] + term : term;
      }
      e += in_a <= in_b, f += in_b <= in_a;
    }
    if (!columns) indptr[row + 1] = to;
  });
}

}  // namespace sell

// Sums and products of CSR matrices, for _csr/products.py and _csr/sums.py.
#pragma once

#include "core/findings.cuh"
#include "core/noise.cuh"
#include "csr/pattern.cuh"
#include "csr/row_table.cuh"
#include "csr/views.cuh"

namespace sell {

// Computes rows of A @ B: all, or the first `*listed` of a list. If there are `sampled_rows`, row i
// of `out` is a random one of them.
//
// Each gang reserves space in `out`, at least `batch` entries at a time. A row that would end
// beyond `capacity` is not stored, but gets its bounds. A row that overflows its hash table is
// added to the list `too_long`.
template <class T>
__global__ void __launch_bounds__(kLanesPerBlock, kTableBlocks<T>)
    multiply_rows(i64 items, i64 rows, const u32* list, const i64* listed, i64 slots, i32* keys,
                  u32* taken, T* sums, Csr<T> a, Unsorted<T> b, i64 sampled_rows, i64 batch,
                  i64 capacity, Unsorted<T> out, i64* reserved, u32* too_long,
                  i64* too_long_count) {
  i64 next = 0, limit = 0;
  const auto multiply = [=](Team team, RowTable<T>& table, i64 job) mutable {
    const i64 row = job >= 0 && list ? list[job] : job;
    const i64 source = sampled_rows ? noise_at(row) % u64(sampled_rows) : row;
    const i64 begin = row < 0 ? 0 : a.indptr[source], end = row < 0 ? 0 : a.indptr[source + 1];
    add_multiples(
        team, table, i32(end - begin), false, [=](i32 k) { return a.columns[begin + k]; },
        [=](i32 k, i32 inner) {
          const i64 first = b.begins[inner];
          return Multiple<T>{a.values[begin + k], first, i32(b.ends[inner] - first)};
        },
        [=](i64 f) { return Term<T>{b.columns[f], b.values[f]}; });

    // Hillis and Steele's scan finds the length of the rows of the teams up to this one.
    const i64 length = table.fits() ? table.count : 0;
    i64 through = length;
    for (int distance = team.size; distance < kGangThreads; distance *= 2) {
      const i64 earlier = whole_gang().from_lane(through, (place_in_gang() - distance) & 31);
      if (place_in_gang() >= distance) through += earlier;
    }
    const i64 needed = from_last_in_gang(through), more = greater(needed, batch);
    if (any_in_warp(next + needed > limit)) {
      if (place_in_gang() == kGangThreads - 1) next = add_to(*reserved, more);
      next = from_last_in_gang(next), limit = next + more;
    }
    const i64 at = next + through - length;
    next += needed;
    if (row >= 0 && team.lane == 0) {
      if (!table.fits()) too_long[add_to(*too_long_count, 1)] = u32(row);
      out.begins[row] = at, out.ends[row] = at + length;
    }
    const bool is_kept = length && at + length <= capacity;
    table.move_out(team, is_kept ? out.columns + at : nullptr, is_kept ? out.values + at : nullptr);
  };
  for_each_with_table(items, list ? *listed : rows, RowTable<T>{u32(slots), keys, taken, sums},
                      multiply);
}

// A real factor must not make NaN of an infinity's other part.
SELL_INLINE double scaled(complex128 factor, double value) { return factor.re * value; }
SELL_INLINE complex128 scaled(complex128 factor, complex128 value) {
  return factor.im == 0 ? factor.re * value : factor * value;
}

// Merges the sorted rows of A and of `factor` times B. With no `out.columns`, it only writes the
// length of row i to out.indptr[i + 1].
template <class T>
__global__ void add_rows(i64 rows, Csr<T> a, complex128 factor, Csr<T> b, CsrOut<T> out) {
  for_each(rows, [=](i64 row) {
    constexpr i32 kBeyond = 0x7fffffff;
    const i64 a_end = a.indptr[row + 1], b_end = b.indptr[row + 1];
    i64 to = out.columns ? out.indptr[row] : 0;
    for (i64 e = a.indptr[row], f = b.indptr[row]; e < a_end || f < b_end; ++to) {
      const i32 in_a = e < a_end ? a.columns[e] : kBeyond,
                in_b = f < b_end ? b.columns[f] : kBeyond;
      if (out.columns) {
        const T term = in_b <= in_a ? scaled(factor, b.values[f]) : a.values[e];
        out.columns[to] = lesser(in_a, in_b);
        out.values[to] = in_a == in_b ? a.values[e] + term : term;
      }
      e += in_a <= in_b, f += in_b <= in_a;
    }
    if (!out.columns) out.indptr[row + 1] = to;
  });
}

// Adds to `total` the number of multiplications in A @ B, which bounds its entries.
template <class>
__global__ void count_multiplications(i64 entries, const i32* a_columns, const i64* b_indptr,
                                      i64* total) {
  const auto visit = [=](i64 entry, i64& mine) {
    mine += b_indptr[a_columns[entry] + 1] - b_indptr[a_columns[entry]];
  };
  fold_each(entries, visit, [=](i64 mine) { add_to(*total, mine); });
}

// Adds entry (i, first_column + i) of a @ b to `diagonal[i]`.
template <class W>
__global__ void add_diagonal_of_product(i64 length, Csr<W> a, Csr<W> b, i64 first_column,
                                        W* diagonal) {
  for_each(length, [=](i64 i) {
    W sum{};
    for (i64 entry = a.indptr[i]; entry < a.indptr[i + 1]; ++entry) {
      const i64 found = find_entry(b.indptr, b.columns, a.columns[entry], i32(first_column + i));
      if (found >= 0) sum = sum + a.values[entry] * b.values[found];
    }
    diagonal[i] = diagonal[i] + sum;
  });
}

}  // namespace sell

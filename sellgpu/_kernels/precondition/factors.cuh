// An incomplete factorisation (I + L) D (I + U), and the solves with its triangles, for
// linalg/_preconditioners/factorisation/. Rows are numbered stage by stage, and U has the pattern
// of L's transpose.
#pragma once

#include "core/numbers.cuh"
#include "csr/pattern.cuh"
#include "sell/value_bits.cuh"
#ifndef SELL_HOST
#include "core/collectives.cuh"
#endif

namespace sell {

// Calls body(first_row, end_row) for `count` stages, from the one that starts at `starts[0]`, or
// backwards from the last of them. More than one are for a launch of a single block, which thus
// spares a launch for each stage that is too small to fill the GPU.
template <class Body>
SELL_INLINE void for_each_stage(const i64* starts, i64 count, bool backwards, Body body) {
  for (i64 i = 0; i < count; ++i) {
    const i64 stage = backwards ? count - 1 - i : i;
    body(starts[stage], starts[stage + 1]);
#ifndef SELL_HOST
    __syncthreads();
#endif
  }
}

// During the elimination, entry e of L's pattern has both `below[e]` and its mirror `above[e]`.
// Neither is divided by its pivot yet.
template <class W>
struct Mirrored {
  W below, above;
};

// Puts A into the factors, which start as zeros. Its row r is their row `row_places[r]`.
template <class W>
__global__ void load_factors(i64 items, i64 rows, Csr<W> a, const i32* row_places,
                             const i32* column_places, Pattern lower, Mirrored<W>* pairs,
                             W* diagonal) {
  for_each_entry(items, rows, a.indptr, [&](i64 row, i64 entry) {
    const i32 i = row_places[row], j = column_places[a.columns[entry]];
    if (i == j) {
      diagonal[i] = a.values[entry];
      return;
    }
    Mirrored<W>& pair = pairs[find_entry(lower.indptr, lower.columns, greater(i, j), lesser(i, j))];
    (i > j ? pair.below : pair.above) = a.values[entry];
  });
}

constexpr double kLeastPivot = 0x1p-40;  // of the sum of the magnitudes that it was made from

// The pivot's row k and column k are finished in its stage, with an item for each entry:
//
//     s[i, j] = a[i, j] - sum of s[i, m] s[m, j] / s[m, m] over the m before i and j.
//
// This is the fixed point of Chow and Patel (SIAM J. Sci. Comput. 37, 2015), which the stages reach
// in one pass. The diagonal is first multiplied by 1 + shift. A pivot that is lost to cancellation,
// or with `is_definite` has changed its sign, is replaced and reported.
template <class W>
__global__ void eliminate(i64, const i64* starts, i64 count, Pattern lower, Pattern upper,
                          const W* diagonal, const double* row_maxima, double shift,
                          i64 is_definite, Mirrored<W>* pairs, W* inverse_pivots,
                          i64* first_replaced) {
  const auto find_pivot = [=](i64 k) {
    const W start = (1 + shift) * diagonal[k];
    W pivot = start;
    double size = magnitude(start);
    for (i64 e = lower.indptr[k]; e < lower.indptr[k + 1]; ++e) {
      const W term = pairs[e].below * inverse_pivots[lower.columns[e]] * pairs[e].above;
      pivot = pivot - term, size += magnitude(term);
    }
    if (is_definite) pivot = scalar<W>({real_part(pivot), 0});
    const bool has_changed_sign = is_definite && (real_part(pivot) < 0) != (real_part(start) < 0);
    if (has_changed_sign || !(magnitude(pivot) > kLeastPivot * size)) {
      keep_least(*first_replaced, k);
      pivot = is_zero(start) ? scalar<W>({row_maxima[k], 0}) : start;
    }
    inverse_pivots[k] = scalar<W>({1, 0}) / pivot;
  };
  // The shorter of the two rows is walked, and the other searched, so that a long row costs little.
  const auto find_pair = [=](i64 k, i32 i) {
    const i64 own = find_entry(lower.indptr, lower.columns, i, i32(k));
    const bool walks_i = own - lower.indptr[i] < lower.indptr[k + 1] - lower.indptr[k];
    const i64 walk_end = walks_i ? own : lower.indptr[k + 1],
              search_end = walks_i ? lower.indptr[k + 1] : own;
    Mirrored<W> pair = pairs[own];
    for (i64 e = lower.indptr[walks_i ? i : k], f = lower.indptr[walks_i ? k : i]; e < walk_end;
         ++e) {
      const i32 m = lower.columns[e];
      if (f < search_end && lower.columns[f] < m) {
        f = partition_point(f + 1, search_end, [=](i64 g) { return lower.columns[g] < m; });
      }
      if (f == search_end) break;
      if (lower.columns[f] != m) continue;
      const Mirrored<W> of_i = pairs[walks_i ? e : f], of_k = pairs[walks_i ? f : e];
      pair.below = pair.below - of_i.below * inverse_pivots[m] * of_k.above;
      pair.above = pair.above - of_i.above * inverse_pivots[m] * of_k.below;
      ++f;
    }
    pairs[own] = pair;
  };
  for_each_stage(starts, count, false, [=](i64 first, i64 end) {
    const i64 rows = end - first, entries = upper.indptr[end] - upper.indptr[first];
    for_each(rows + entries, [=](i64 item) {
      if (item < rows) return find_pivot(first + item);
      const i64 entry = upper.indptr[first] + item - rows;
      find_pair(first + row_of_entry(upper.indptr + first, rows, entry), upper.columns[entry]);
    });
  });
}

// Divides by the pivots. Its entries are those of U.
template <class W>
__global__ void store_factors(i64 items, i64 rows, Pattern upper_pattern, Pattern lower_pattern,
                              const Mirrored<W>* pairs, const W* inverse_pivots, W* lower,
                              W* upper) {
  for_each_entry(items, rows, upper_pattern.indptr, [&](i64 k, i64 entry) {
    const i64 mirror = find_entry(lower_pattern.indptr, lower_pattern.columns,
                                  upper_pattern.columns[entry], i32(k));
    lower[mirror] = pairs[mirror].below * inverse_pivots[k];
    upper[entry] = pairs[mirror].above * inverse_pivots[k];
  });
}

// Solves with I + L in place or, given the inverse pivots, with D (I + U). `x` has `vectors`
// columns, row by row. On a GPU, 2^team_bits lanes share each row of each.
template <class Value, class T>
__global__ void substitute(i64, const i64* starts, i64 count, i64 team_bits, Csr<Value> triangle,
                           const Value* inverse_pivots, i64 vectors, T* x) {
  for_each_stage(starts, count, inverse_pivots != nullptr, [=](i64 first, i64 end) {
#ifdef SELL_HOST
    const i64 team = 1, items = (end - first) * vectors;
#else
    const i64 team = 1 << team_bits;
    const i64 items = ceil_div((end - first) * vectors * team, kLanes) * kLanes;
#endif
    for_each(items, [=](i64 item) {
      const i64 job = item >> team_bits, lane = item & (team - 1);
      const i64 row = first + (vectors == 1 ? job : job / vectors);
      T* column = x + (job - (row - first) * vectors);
      T sum{};
      if (row < end) {
        for (i64 e = triangle.indptr[row] + lane, stop = triangle.indptr[row + 1]; e < stop;
             e += team) {
          multiply_add(triangle.values[e], column[triangle.columns[e] * vectors], sum);
        }
      }
#ifndef SELL_HOST
#pragma unroll 1
      for (int mask = 1; mask < team; mask *= 2) add(from_lane_xor(sum, mask), sum);
#endif
      if (row >= end || lane) return;
      T result{};
      multiply_add(-1.0f, sum, result);
      if (inverse_pivots) {
        multiply_add(inverse_pivots[row], column[row * vectors], result);
      } else {
        add(column[row * vectors], result);
      }
      column[row * vectors] = result;
    });
  });
}

}  // namespace sell

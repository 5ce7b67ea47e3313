// The row sums and the smoother's diagonal of a multigrid level, in double precision.
#pragma once

#include "csr/pattern.cuh"
#include "precondition/diagonal.cuh"

namespace sell {

// Returns the number of magnitude 1 that takes `value` to the positive axis.
template <class T>
SELL_INLINE T turn_to_positive(T value) {
  return is_zero(value) ? scalar<T>({1, 0}) : conjugate(value) / scalar<T>({magnitude(value), 0});
}

template <>
SELL_INLINE double turn_to_positive(double value) {
  return value < 0 ? -1 : 1;
}

// A number for each index that looks random, and has 31 bits.
SELL_INLINE u32 tie_breaker(i64 index) { return u32(noise_at(index) >> 33); }

// The first two are the least of some numbers, and the others the greatest.
struct RowSumFindings {
  i64 not_finite, least_diagonal, greatest_sum, greatest_ratio, longest;
};

// Doubles that are not negative sort as their bits do. With few bits, most rows skip the atomic.
SELL_INLINE i64 leading_bits(double number) { return bit_cast<i64>(number) >> 40 << 40; }

// Returns the reciprocal of a row's sum, with the phase of the diagonal's reciprocal. A row with no
// diagonal is not smoothed.
template <class T>
SELL_INLINE T inverse_of_sum(double sum, T diagonal) {
  return is_zero(diagonal) ? T{} : 1 / sum * turn_to_positive(diagonal);
}

// Finds each row's diagonal entry and the sum of its magnitudes. A row whose sum is within
// `rounding` of its `magnitudes` counts as zeros, as when a singular part has shrunk to one node.
template <class T>
__global__ void sum_level_rows(i64 items, i64 rows, Csr<T> a, const double* magnitudes,
                               double rounding, T* diagonal, double* sums, T* inverse,
                               RowSumFindings* found) {
  const auto visit = [=](const Row& row, RowSumFindings& mine) {
    T own{};
    double sum = 0;
    row.for_own_entries([&](i64 e) {
      const T value = a.values[e];
      sum += magnitude(value);
      if (a.columns[e] == row.index) own = value;
    });
    own = sum_over(row.team, own), sum = sum_over(row.team, sum);
    if (!row.leads) return;
    if (magnitudes && sum <= rounding * magnitudes[row.index]) own = T{}, sum = 0;
    diagonal[row.index] = own, sums[row.index] = sum, inverse[row.index] = inverse_of_sum(sum, own);
    mine.longest = greater(mine.longest, row.end - row.begin);
    if (!is_finite(sum)) return keep_least(found->not_finite, row.index);
    if (is_zero(own)) return;
    mine.least_diagonal = lesser<u64>(mine.least_diagonal, leading_bits(magnitude(own)));
    mine.greatest_sum = greater(mine.greatest_sum, leading_bits(sum));
    mine.greatest_ratio = greater(mine.greatest_ratio, leading_bits(sum / magnitude(own)));
  };
  const RowSumFindings none{kNothing, kNothing, kNothing, kNothing, kNothing};
  fold_rows(items, rows, a.indptr, a.indptr + 1, none, visit, [=](const RowSumFindings& mine) {
    const Team gang = whole_gang();
    const i64 least = least_over<u64>(gang, mine.least_diagonal),
              sum = greatest_over(gang, mine.greatest_sum),
              ratio = greatest_over(gang, mine.greatest_ratio),
              longest = greatest_over(gang, mine.longest);
    if (gang.lane > 0) return;
    keep_least(found->least_diagonal, least), keep_greatest(found->greatest_sum, sum);
    keep_greatest(found->greatest_ratio, ratio), keep_greatest(found->longest, longest);
  });
}

// Gives the square roots of the diagonal's magnitudes, and their reciprocals.
template <class T>
__global__ void take_roots(i64 rows, const T* diagonal, double* roots, double* reciprocals) {
  for_each(rows, [=](i64 row) {
    roots[row] = is_zero(diagonal[row]) ? 1 : sqrt(magnitude(diagonal[row]));
    reciprocals[row] = 1 / roots[row];
  });
}

// Finds the greatest ratio of a sum to its diagonal entry.
template <class T>
__global__ void compare_sums(i64 rows, const T* diagonal, const double* sums, i64* greatest_ratio) {
  const auto visit = [=](i64 row, i64& mine) {
    if (is_zero(diagonal[row])) return;
    mine = greater(mine, leading_bits(sums[row] / magnitude(diagonal[row])));
  };
  fold_each(rows, visit, [=](i64 mine) { keep_greatest(*greatest_ratio, mine); });
}

// Replaces the smoother's diagonal by the one for other sums, if their ratio is less than `before`.
template <class T>
__global__ void invert_better_sums(i64 rows, const T* diagonal, const double* sums,
                                   const i64* greatest_ratio, i64 before, T* inverse) {
  if (*greatest_ratio >= before) return;
  for_each(rows, [=](i64 row) { inverse[row] = inverse_of_sum(sums[row], diagonal[row]); });
}

// Splits each row into its entries in the first `own` columns, and those in the ghosts' columns.
// A first pass only `counts` them, each in the next row's place in `indptr`.
template <class T>
__global__ void split_off_ghosts(i64 rows, Csr<T> a, i64 own, i64 counts, CsrOut<T> left,
                                 CsrOut<T> right) {
  for_each(rows, [=](i64 row) {
    const i64 begin = a.indptr[row], end = a.indptr[row + 1];
    i64 middle = end;
    while (middle > begin && a.columns[middle - 1] >= own) --middle;
    if (counts) {
      left.indptr[row + 1] = middle - begin, right.indptr[row + 1] = end - middle;
      return;
    }
    for (i64 e = begin, to = left.indptr[row]; e < middle; ++e, ++to) {
      left.columns[to] = a.columns[e], left.values[to] = a.values[e];
    }
    for (i64 e = middle, to = right.indptr[row]; e < end; ++e, ++to) {
      right.columns[to] = a.columns[e], right.values[to] = a.values[e];
    }
  });
}

}  // namespace sell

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

struct RowSumFindings {
  i64 not_finite, least_diagonal, greatest_sum, greatest_ratio;
};

// Doubles that are not negative sort as their bits do. With few bits, most rows skip the atomic.
SELL_INLINE i64 leading_bits(double number) { return bit_cast<i64>(number) >> 40 << 40; }

// Finds each row's diagonal entry and the sum of its magnitudes. A row whose sum is within
// `rounding` of its `magnitudes` counts as zeros, as when a singular part has shrunk to one node.
template <class T>
__global__ void sum_level_rows(i64 rows, Csr<T> a, const double* magnitudes, double rounding,
                               T* diagonal, double* sums, RowSumFindings* found) {
  for_each(rows, [=](i64 row) {
    T own{};
    double sum = 0;
    for (i64 e = a.indptr[row]; e < a.indptr[row + 1]; ++e) {
      sum += magnitude(a.values[e]);
      if (a.columns[e] == row) own = a.values[e];
    }
    if (magnitudes && sum <= rounding * magnitudes[row]) own = T{}, sum = 0;
    diagonal[row] = own, sums[row] = sum;
    if (!is_finite(sum)) return keep_least(found->not_finite, row);
    if (is_zero(own)) return;
    keep_least(found->least_diagonal, leading_bits(magnitude(own)));
    keep_greatest(found->greatest_sum, leading_bits(sum));
    keep_greatest(found->greatest_ratio, leading_bits(sum / magnitude(own)));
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

// Gives the reciprocal of each sum, with the phase of the diagonal's reciprocal, and finds the
// greatest ratio of the two. A row with no diagonal is not smoothed.
template <class T>
__global__ void invert_sums(i64 rows, const T* diagonal, const double* sums, T* inverse,
                            i64* greatest_ratio) {
  for_each(rows, [=](i64 row) {
    inverse[row] = T{};
    if (is_zero(diagonal[row])) return;
    inverse[row] = 1 / sums[row] * turn_to_positive(diagonal[row]);
    if (greatest_ratio)
      keep_greatest(*greatest_ratio, leading_bits(sums[row] / magnitude(diagonal[row])));
  });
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

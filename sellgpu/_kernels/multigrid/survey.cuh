// What multigrid needs to know about the rows of a level. Its set-up computes in double precision.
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

struct RowFindings {
  i64 first_not_finite, first_zero_diagonal, least_diagonal, greatest_sum, greatest_ratio;
};

// Doubles that are not negative sort as their bits do. Rounding keeps most rows from the atomic.
SELL_INLINE i64 leading_bits(double number) { return bit_cast<i64>(number) >> 40 << 40; }

// Finds each row's diagonal entry and the sum of its magnitudes. A row of zeros is no fault.
// Nor is one within `rounding` of its `weights`, as when a singular part has shrunk to one node.
template <class T>
__global__ void survey_rows(i64 rows, Csr<T> a, const double* weights, double rounding, T* diagonal,
                            double* sums, RowFindings* found) {
  for_each(rows, [=](i64 row) {
    T own{};
    double sum = 0;
    for (i64 e = a.indptr[row]; e < a.indptr[row + 1]; ++e) {
      sum += magnitude(a.values[e]);
      if (a.columns[e] == row) own = a.values[e];
    }
    if (weights && sum <= rounding * weights[row]) own = T{}, sum = 0;
    diagonal[row] = own, sums[row] = sum;
    if (!is_finite(sum)) return keep_least(found->first_not_finite, row);
    if (sum == 0) return;
    if (is_zero(own)) return keep_least(found->first_zero_diagonal, row);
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

// Gives the reciprocal of each sum, turned as that of the diagonal is, and finds the greatest ratio
// of the two. A row with no diagonal is not smoothed.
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

// Finds a row whose sampled entry is not its mirror image's conjugate, within a tolerance
// that is relative to the two diagonal entries. Only a few stray entries can escape the sample.
template <class T>
__global__ void find_asymmetry(i64 rows, Csr<T> a, const T* diagonal, double tolerance,
                               i64* first) {
  for_each(rows, [=](i64 row) {
    const i64 length = a.indptr[row + 1] - a.indptr[row];
    if (length == 0 || peek(*first) != kNothing) return;
    const i64 e = a.indptr[row] + (tie_breaker(row) * length >> 31);
    const i64 mirror = find_entry(a.indptr, a.columns, a.columns[e], i32(row));
    const double gap =
        magnitude(mirror < 0 ? a.values[e] : a.values[e] - conjugate(a.values[mirror]));
    const double scale = sqrt(magnitude(diagonal[row])) * sqrt(magnitude(diagonal[a.columns[e]]));
    if (gap > tolerance * scale) keep_least(*first, row);
  });
}

}  // namespace sell

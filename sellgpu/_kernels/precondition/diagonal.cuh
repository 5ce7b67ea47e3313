// The set-up of the preconditioners that scale by the diagonal.
#pragma once

#include "core/findings.cuh"
#include "core/noise.cuh"
#include "csr/teams.cuh"
#include "csr/views.cuh"
#include "sell/value_bits.cuh"

namespace sell {

// Gives start + scale * (|A| @ x), where a missing `start` is zeros, and other vectors are ones.
template <class T>
__global__ void add_row_magnitudes(i64 items, i64 rows, Csr<T> a, const double* x,
                                   const double* scale, const double* start, double* sums) {
  for_each_row(items, rows, a.indptr, [=](const Row& row) {
    double sum = 0;
    row.for_own_entries([&](i64 e) {
      sum += magnitude(converted<Wide<T>>(a.values[e])) * (x ? x[a.columns[e]] : 1);
    });
    sum = sum_over(row.team, sum) * (scale ? scale[row.index] : 1);
    if (row.leads) sums[row.index] = start ? start[row.index] + sum : sum;
  });
}

// Finds the first row that has no inverse. If there are `row_sums`, one whose sum is 0 gets 0.
template <class T>
__global__ void invert_diagonal(i64 rows, const T* diagonal, const double* row_sums, T* inverse,
                                i64* first_bad) {
  for_each(rows, [=](i64 row) {
    const bool is_ignored = row_sums && row_sums[row] == 0;
    // The division of complex numbers would overflow near the largest double.
    const double half = exponent(converted<Wide<T>>(diagonal[row])) > 0 ? 0.5 : 1;
    convert(is_ignored ? Wide<T>{}
                       : scalar<Wide<T>>({half, 0}) / (half * converted<Wide<T>>(diagonal[row])),
            inverse[row]);
    if (!is_finite(inverse[row]) || !is_finite(diagonal[row])) keep_least(*first_bad, row);
  });
}

// Finds Gershgorin's bound on the scaled matrix, as bits: positive doubles sort as those do.
template <class T>
__global__ void bound_spectrum(i64 rows, const T* inverse, const double* row_sums, i64* bound) {
  const auto visit = [=](i64 row, i64& mine) {
    mine = greater(
        mine, bit_cast<i64>(fabs(row_sums[row] * magnitude(converted<Wide<T>>(inverse[row])))));
  };
  fold_each(rows, visit, [=](i64 mine) { keep_greatest(*bound, mine); });
}

// Gives Lanczos's method a symmetric scaling, and a start of noise between -1 and 1.
template <class T>
__global__ void start_lanczos(i64 rows, i64 first_row, const T* inverse, T* scale, T* x) {
  for_each(rows, [=](i64 row) {
    from_scalar({real_noise_at(first_row + row), 0}, x[row]);
    from_scalar({sqrt(magnitude(converted<Wide<T>>(inverse[row]))), 0}, scale[row]);
  });
}

}  // namespace sell

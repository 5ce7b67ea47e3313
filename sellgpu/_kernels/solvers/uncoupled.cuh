// Finds the uncoupled parts of a system whose right-hand sides are small, and scales those, for
// linalg/_uncoupled.py. A vector is a block of `columns`, row by row.
#pragma once

#include "solvers/regions.cuh"

namespace sell {

// `least` gets the bits of the least magnitude that is not 0.
template <class T>
__global__ void find_least_nonzero(i64 items, const T* b, i64* least) {
  for_each(items, [=](i64 i) {
    const double size = magnitude(converted<Wide<T>>(b[i]));
    if (size > 0) keep_least(*least, bit_cast<i64>(size));
  });
}

// Joins the unknowns at both ends of each entry that is not 0, in either triangle.
template <class W>
__global__ void join_coupled(i64 items, i64 rows, Csr<W> a, i64* parents) {
  for_each_entry(items, rows, a.indptr, [&](i64 row, i64 entry) {
    if (!is_zero(a.values[entry])) join(parents, row, a.columns[entry]);
  });
}

// A peak is the greatest magnitude of b, each element divided by its row's largest entry, if it has
// any. The cells get the bits of the peak of each part in each column, and of each whole column.
template <class T>
__global__ void find_peaks_of_parts(i64 items, i64 columns, const i64* labels,
                                    const double* row_maxima, const T* b, i64* of_parts,
                                    i64* of_columns) {
  for_each(items, [=](i64 i) {
    const i64 row = i / columns, column = i % columns;
    const double size = row_maxima[row] > 0 ? row_maxima[row] : 1;
    const i64 bits = bit_cast<i64>(magnitude(converted<Wide<T>>(b[i])) / size);
    keep_greatest(of_parts[labels[row] * columns + column], bits);
    keep_greatest(of_columns[column], bits);
  });
}

constexpr double kSmallPart = 0x1p-4;     // of the column's peak
constexpr double kLeastPeak = 0x1p-1000;  // so that its inverse is finite
constexpr double kLargestStart = 0x1p40;  // A larger x may be an error that other parts have left.

// Scales the small parts of b and x to a peak of 1, and clears the others. `peaks` gets each
// element's divisor, or 0.
template <class T>
__global__ void scale_small_parts(i64 items, i64 columns, double least_share, const i64* labels,
                                  const i64* of_parts, const i64* of_columns, const T* b,
                                  const T* x, T* scaled_b, T* scaled_x, double* peaks,
                                  i64* first_small) {
  for_each(items, [=](i64 i) {
    const double peak = bit_cast<double>(of_parts[labels[i / columns] * columns + i % columns]);
    const double largest = bit_cast<double>(of_columns[i % columns]);
    const bool is_small =
        greater(kLeastPeak, least_share * largest) < peak && peak < kSmallPart * largest;
    const double factor = is_small ? 1 / peak : 0;
    const Wide<T> start = factor * converted<Wide<T>>(x[i]);
    convert(factor * converted<Wide<T>>(b[i]), scaled_b[i]);
    convert(magnitude(start) < kLargestStart ? start : Wide<T>{}, scaled_x[i]);
    peaks[i] = is_small ? peak : 0;
    if (is_small) keep_least(*first_small, i);
  });
}

template <class T>
__global__ void merge_small_parts(i64 items, const double* peaks, const T* scaled_x, const T* x,
                                  T* merged) {
  for_each(items, [=](i64 i) {
    merged[i] = x[i];
    if (peaks[i] != 0) convert(peaks[i] * converted<Wide<T>>(scaled_x[i]), merged[i]);
  });
}

}  // namespace sell

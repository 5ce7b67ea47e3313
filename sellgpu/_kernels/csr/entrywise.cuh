// Work on the values of a matrix, for _csr/entrywise.py and _csr/dense.py.
#pragma once

#include "core/numbers.cuh"
#include "csr/pattern.cuh"

namespace sell {

template <class T>
__global__ void flag_nonzeros(i64 count, const T* values, u8* flags) {
  for_each(count, [=](i64 i) { flags[i] = !is_zero(converted<Wide<T>>(values[i])); });
}

// Multiplies entry (i, j) by factors[i * row_stride + j * column_stride].
template <class T>
__global__ void scale_entries(i64 items, i64 rows, Csr<T> a, const T* factors, i64 row_stride,
                              i64 column_stride, T* products) {
  for_each_entry(items, rows, a.indptr, [&](i64 row, i64 entry) {
    const T factor = factors[row * row_stride + a.columns[entry] * column_stride];
    T product{};
    multiply_add(a.values[entry], factor, product);
    products[entry] = product;
  });
}

// The p-norm of each row of `width` elements, as numpy.linalg.norm defines it for any p. The powers
// are taken of ratios to the magnitude that dominates their sum, so they stay in range.
template <class T>
__global__ void take_row_norms(i64 rows, i64 width, const i64* indptr, const T* values, double p,
                               double* norms) {
  for_each(rows, [=](i64 row) {
    const i64 first = indptr[row], end = indptr[row + 1];
    const auto size = [&](i64 entry) { return magnitude(converted<Wide<T>>(values[entry])); };
    const auto sum = [&](auto term) {
      double total = 0;
      for (i64 entry = first; entry < end; ++entry) total += term(size(entry));
      return total;
    };
    if (p == 0 || p == 1) {
      norms[row] = sum([&](double x) { return p == 1 ? x : double(x != 0); });
      return;
    }

    double unit = p < 0 && end > first && end - first == width ? size(first) : 0;
    for (i64 entry = first; entry < end; ++entry) {
      const double x = size(entry);
      if (x != x || (p < 0 ? x < unit : x > unit)) unit = x;
    }
    const auto is_infinite = [](double x) { return x != 0 && x + x == x; };
    if (!(unit > 0) || is_infinite(unit) || is_infinite(p)) {
      norms[row] = unit;
    } else if (p == 2) {
      // A power of two adds no rounding error. That of a subnormal would have no reciprocal.
      const double scale = ldexp(1.0, -greater(ilogb(unit), -1022));
      norms[row] = sqrt(sum([&](double x) { return squared(x * scale); })) / scale;
    } else {
      norms[row] = unit * pow(sum([&](double x) { return pow(x / unit, p); }), 1 / p);
    }
  });
}

}  // namespace sell

// What a square matrix is like, for linalg/_preconditioners/census.py. Its values are doubles.
#pragma once

#include "core/numbers.cuh"
#include "csr/pattern.cuh"
#include "sell/value_bits.cuh"

namespace sell {

// Each cell gets the first row of its kind. Once `not_hermitian` is set, the search for it and for
// `not_definite` ends, so that those two tell only whether there is such a row.
struct Census {
  i64 not_finite, empty, unmirrored, not_hermitian, not_definite, zero, weak, not_positive,
      not_negative;
};

// Whether a diagonal entry is too small for a pivot, beside the largest entry of its row.
template <class W>
SELL_INLINE bool is_weak(W diagonal, double row_size) {
  return magnitude(diagonal) <= 0x1p-12 * row_size;
}

// Mirror entries may differ by `tolerance` times their own size or that of the lesser diagonal
// entry, since an entry that cancels in assembly is left with nothing but noise. `row_sizes` start
// at 0 and get the bits of the largest magnitudes: positive doubles sort as those do.
template <class W>
__global__ void census_of_entries(i64 items, i64 rows, Csr<W> a, const W* diagonal,
                                  double tolerance, i64* row_sizes, Census* found) {
  for_each_row_part(items, rows, a.indptr, [&](i64 row, i64 first, i64 end) {
    double largest = 0;
    for (i64 entry = first; entry < end; ++entry) {
      const W value = a.values[entry];
      const double size = magnitude(value);
      largest = greater(largest, size);
      if (!is_finite(value)) keep_least(found->not_finite, row);
      const i64 mirror = find_entry(a.indptr, a.columns, a.columns[entry], i32(row));
      if (mirror < 0) keep_least(found->unmirrored, row);
      if (peek(found->not_hermitian) != kNothing) continue;
      const double own = magnitude(diagonal[row]), other = magnitude(diagonal[a.columns[entry]]);
      const W difference = value - (mirror < 0 ? W{} : conjugate(a.values[mirror]));
      if (magnitude(difference) > tolerance * greater(size, lesser(own, other))) {
        keep_least(found->not_hermitian, row);
      }
      if (size > lesser(own, other) && size > (1 + tolerance) * sqrt(own) * sqrt(other)) {
        keep_least(found->not_definite, row);
      }
    }
    keep_greatest(row_sizes[row], bit_cast<i64>(largest));
  });
}

template <class W>
__global__ void census_of_rows(i64 rows, const W* diagonal, const double* row_sizes,
                               Census* found) {
  for_each(rows, [=](i64 row) {
    if (row_sizes[row] == 0) return keep_least(found->empty, row);
    if (is_zero(diagonal[row])) keep_least(found->zero, row);
    if (is_weak(diagonal[row], row_sizes[row])) keep_least(found->weak, row);
    if (!(real_part(diagonal[row]) > 0)) keep_least(found->not_positive, row);
    if (!(real_part(diagonal[row]) < 0)) keep_least(found->not_negative, row);
  });
}

}  // namespace sell

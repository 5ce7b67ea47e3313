// Permutes a matrix symmetrically and sorts its rows, for _csr/permutation.py.
//
// places[i] is the new number of row i; with no `places`, the rows are only sorted. `columns` hold
// new numbers already, in the old order of the entries. Row i starts at begins[i].
#pragma once

#include "core/primitives.cuh"
#include "csr/pattern.cuh"

namespace sell {

// In a row up to this long, an entry's position is the count of smaller columns in the row.
// The entries of longer rows are sorted together, by key.
constexpr i64 kLongestCounted = 256;

template <class>
__global__ void measure_permuted(i64 rows, const i64* indptr, const i32* places, i64* new_lengths,
                                 i64* long_lengths) {
  for_each(rows, [&](i64 row) {
    const i64 length = indptr[row + 1] - indptr[row];
    new_lengths[places ? places[row] : row] = length;
    long_lengths[row] = length > kLongestCounted ? length : 0;
  });
}

// `long_indptr` is that of the matrix with its short rows emptied.
template <class>
__global__ void key_long_rows(i64 items, i64 rows, const i64* long_indptr, const i64* begins,
                              const i32* columns, i64 width, i64* keys) {
  for_each_entry(items, rows, long_indptr, [&](i64 row, i64 entry) {
    keys[entry] = row * width + columns[begins[row] + entry - long_indptr[row]];
  });
}

// `long_order` sorts the keys of key_long_rows.
template <int SIZE>
__global__ void permute_entries(i64 items, i64 rows, const i64* indptr, const i64* begins,
                                const i32* columns, const Bytes<SIZE>* data, const i32* places,
                                const i64* long_indptr, const i64* long_order,
                                CsrOut<Bytes<SIZE>> out) {
  for_each_row_part(items, rows, indptr, [&](i64 row, i64 first, i64 end) {
    const i64 begin = begins[row], length = indptr[row + 1] - indptr[row];
    const i64 new_begin = out.indptr[places ? places[row] : row];
    for (i64 j = first - indptr[row]; j < end - indptr[row]; ++j) {
      i64 from = j;
      i32 to = 0;
      if (length > kLongestCounted) {
        from = long_order[long_indptr[row] + j] - long_indptr[row], to = i32(j);
      } else {
        for (int k = 0; k < int(length); ++k) to += columns[begin + k] < columns[begin + j];
      }
      out.columns[new_begin + to] = columns[begin + from];
      out.values[new_begin + to] = data[begin + from];
    }
  });
}

}  // namespace sell

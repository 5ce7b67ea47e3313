// Takes rows and columns of a matrix, in any order and with repeats, for _csr/submatrix.py.
//
// `row_starts` is the indptr of a[rows, :], whose entries are the candidates. Column c of `a`
// becomes each of the columns new_columns[column_starts[c] : column_starts[c + 1]].
#pragma once

#include "csr/pattern.cuh"

namespace sell {

template <class>
__global__ void measure_taken_rows(i64 count, const i32* rows, Pattern a, i64* lengths) {
  for_each(count, [&](i64 i) { lengths[i] = a.indptr[rows[i] + 1] - a.indptr[rows[i]]; });
}

template <class>
__global__ void count_taken_entries(i64 items, i64 count, const i32* rows, const i64* row_starts,
                                    Pattern a, const i64* column_starts, i64* copies) {
  for_each_entry(items, count, row_starts, [&](i64 i, i64 candidate) {
    const i32 column = a.columns[a.indptr[rows[i]] + candidate - row_starts[i]];
    copies[candidate] = column_starts[column + 1] - column_starts[column];
  });
}

// `copy_starts` are the running starts of `copies`. The values of `out` are positions in `a`.
template <class>
__global__ void list_taken_entries(i64 items, i64 count, const i32* rows, const i64* row_starts,
                                   Pattern a, const i64* column_starts, const i64* new_columns,
                                   const i64* copy_starts, CsrOut<i64> out) {
  for_each_entry(items, count, row_starts, [&](i64 i, i64 candidate) {
    const i64 entry = a.indptr[rows[i]] + candidate - row_starts[i];
    const i64* new_column = new_columns + column_starts[a.columns[entry]];
    for (i64 to = copy_starts[candidate]; to < copy_starts[candidate + 1]; ++to) {
      out.columns[to] = i32(*new_column++);
      out.values[to] = entry;
    }
  });
}

// Finds an index that is less than the one before it.
template <class>
__global__ void find_descent(i64 count, const i32* indices, i64* first) {
  for_each(count, [&](i64 i) {
    if (i > 0 && indices[i] < indices[i - 1]) keep_least(*first, i);
  });
}

}  // namespace sell

// Searches in CSR arrays with sorted rows.
#pragma once

#include "core/findings.cuh"
#include "csr/views.cuh"

namespace sell {

SELL_INLINE i32 row_of_entry(const i64* indptr, i64 rows, i64 entry) {
  return i32(partition_point(0, rows, [&](i64 row) { return indptr[row + 1] <= entry; }));
}

// Returns an entry's position, or -1.
SELL_INLINE i64 find_entry(const i64* indptr, const i32* columns, i64 row, i32 column) {
  const i64 end = indptr[row + 1];
  const i64 found = partition_point(indptr[row], end, [&](i64 i) { return columns[i] < column; });
  return found < end && columns[found] == column ? found : -1;
}

constexpr i64 kNearRows = 8;  // A shorter distance is walked, and a longer one is bisected.

// Calls visit(row, first, end) on parts of rows that cover all entries once. Each item has an equal
// share of the entries, however uneven the rows are. `on_entries` in _csr/arrays.py counts them.
template <class Visit>
SELL_INLINE void for_each_row_part(i64 items, i64 rows, const i64* indptr, Visit visit) {
  const i64 entries = indptr[rows], share = entries / greater<i64>(items, 1) + 1;
  for_each(items, [&](i64 item) {
    const i64 end = lesser((item + 1) * share, entries);
    for (i64 first = item * share, row = 0; first < end; ++row) {
      // Empty rows are stepped over, unless they are many.
      if (row + kNearRows < rows && indptr[row + kNearRows] <= first) {
        row = row_of_entry(indptr, rows, first);
      }
      while (indptr[row + 1] <= first) ++row;
      const i64 stop = lesser(indptr[row + 1], end);
      visit(row, first, stop);
      first = stop;
    }
  });
}

// Calls visit(row, entry) likewise.
template <class Visit>
SELL_INLINE void for_each_entry(i64 items, i64 rows, const i64* indptr, Visit visit) {
  for_each_row_part(items, rows, indptr, [&](i64 row, i64 first, i64 end) {
#pragma unroll 1
    for (i64 entry = first; entry < end; ++entry) visit(row, entry);
  });
}

template <class>
__global__ void find_rows(i64 items, i64 rows, Pattern a, i32* found) {
  for_each_entry(items, rows, a.indptr, [&](i64 row, i64 entry) { found[entry] = i32(row); });
}

// positions[e] is the position in `a` of entry e of `wanted`, or -1.
template <class>
__global__ void find_entries(i64 items, i64 rows, Pattern wanted, Pattern a, i64* positions) {
  for_each_entry(items, rows, wanted.indptr, [&](i64 row, i64 entry) {
    positions[entry] = find_entry(a.indptr, a.columns, row, wanted.columns[entry]);
  });
}

// Finds each triplet's entry in `a`. A triplet with a negative row gets `nnz`, and all others must
// be in the pattern. `moved` is set unless triplet i is entry i throughout.
template <class Index, class Entry>
__global__ void find_triplets(i64 count, const Index* rows, const Index* wanted_columns, Pattern a,
                              i64 nnz, Entry* entries, i64* moved) {
  for_each(count, [&](i64 i) {
    const i64 entry =
        rows[i] < 0 ? nnz : find_entry(a.indptr, a.columns, rows[i], i32(wanted_columns[i]));
    entries[i] = Entry(entry);
    if (entry != i) keep_greatest(*moved, 0);
  });
}

// Finds the entries of the diagonal that starts at that row and column.
template <class>
__global__ void find_diagonal(i64 length, i64 row, i64 column, Pattern a, i64* positions) {
  for_each(length, [&](i64 i) {
    positions[i] = find_entry(a.indptr, a.columns, row + i, i32(column + i));
  });
}

}  // namespace sell

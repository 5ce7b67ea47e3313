// Sorts the rows of a matrix, and permutes or transposes it, for _csr/permutation.py and
// _csr/transposes.py.
//
// places[i] is the new number of row i; with no `places`, the rows are only sorted. `columns` hold
// new numbers already, in the old order of the entries.
#pragma once

#include "core/primitives.cuh"
#include "csr/pattern.cuh"
#include "csr/teams.cuh"

namespace sell {

// In a row up to this long, an entry's position is the count of smaller columns in the row.
// The entries of longer rows are sorted together, by key. _csr/permutation.py has the same number.
constexpr i64 kLongestCounted = 384;

// A row with under `shortest` entries gets the length 0.
template <class>
__global__ void measure_permuted(i64 rows, const i64* begins, const i64* ends, const i32* places,
                                 i64 shortest, i64* lengths) {
  for_each(rows, [&](i64 row) {
    const i64 length = ends[row] - begins[row];
    lengths[places ? places[row] : row] = length < shortest ? 0 : length;
  });
}

template <int SIZE>
__global__ void sort_short_rows(i64 items, i64 rows, Unsorted<Bytes<SIZE>> a, const i32* places,
                                CsrOut<Bytes<SIZE>> out) {
  constexpr int kAtOnce = 4;  // entries that a lane compares with each column
  for_each_row(items, rows, a.begins, a.ends, [=](const Row& row) {
    if (row.end - row.begin > kLongestCounted) return;
    const int length = int(row.end - row.begin), step = row.team.size;
    const i32* const columns = a.columns + row.begin;
    const i64 new_begin = out.indptr[places ? places[row.index] : row.index];
    for (int j = row.team.lane; j < length; j += kAtOnce * step) {
      i32 own[kAtOnce], before[kAtOnce] = {};
      for (int i = 0; i < kAtOnce; ++i) own[i] = columns[lesser(j + i * step, length - 1)];
      for (int k = 0; k < length; ++k) {
        for (int i = 0; i < kAtOnce; ++i) before[i] += columns[k] < own[i];
      }
      for (int i = 0; i < kAtOnce; ++i) {
        if (j + i * step >= length) continue;
        out.columns[new_begin + before[i]] = own[i];
        out.values[new_begin + before[i]] = a.values[row.begin + j + i * step];
      }
    }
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

// `order` sorts the keys of key_long_rows.
template <int SIZE>
__global__ void move_long_rows(i64 items, i64 rows, const i64* long_indptr, const i64* order,
                               Unsorted<Bytes<SIZE>> a, const i32* places,
                               CsrOut<Bytes<SIZE>> out) {
  for_each_entry(items, rows, long_indptr, [&](i64 row, i64 entry) {
    const i64 from = a.begins[row] + order[entry] - long_indptr[row];
    const i64 to = out.indptr[places ? places[row] : row] + entry - long_indptr[row];
    out.columns[to] = a.columns[from], out.values[to] = a.values[from];
  });
}

// Counts the entries of each column, and gives each a rank among them, in no particular order.
template <class>
__global__ void rank_in_columns(i64 entries, const i32* columns, i64* counts, i32* ranks,
                                i64* longest) {
  const auto visit = [=](i64 entry, i64& mine) {
    const i64 rank = add_to(counts[columns[entry]], 1);
    ranks[entry] = i32(rank), mine = greater(mine, rank + 1);
  };
  fold_each(entries, visit, [=](i64 mine) { keep_greatest(*longest, mine); });
}

template <int SIZE>
__global__ void move_to_columns(i64 items, i64 rows, Csr<Bytes<SIZE>> a, const i32* ranks,
                                CsrOut<Bytes<SIZE>> out) {
  for_each_entry(items, rows, a.indptr, [&](i64 row, i64 entry) {
    const i64 to = out.indptr[a.columns[entry]] + ranks[entry];
    out.columns[to] = i32(row), out.values[to] = a.values[entry];
  });
}

}  // namespace sell

// Finds the diagonal blocks of a matrix and inverts them, for
// linalg/_preconditioners/block_jacobi.py. The blocks are a CSR matrix, so each lies row by row. An
// item is a row's number, and works on that row or on the column of that number.
#pragma once

#include "core/numbers.cuh"
#include "csr/pattern.cuh"
#include "sell/value_bits.cuh"

namespace sell {

// A chain is a run of rows, each of which is coupled to the next in both directions. This flags the
// first row of each, and the end.
template <class>
__global__ void flag_chains(i64 items, Pattern a, u8* flags) {
  for_each(items, [=](i64 row) {
    flags[row] = row == 0 || row == items - 1 ||
                 find_entry(a.indptr, a.columns, row, i32(row - 1)) < 0 ||
                 find_entry(a.indptr, a.columns, row - 1, i32(row)) < 0;
  });
}

// Finds, for each chain, a row that is not coupled to all the others.
template <class>
__global__ void find_gaps(i64 rows, Pattern a, const i64* starts, i64 chains, i64* gaps) {
  for_each(rows, [=](i64 row) {
    const i64 chain = row_of_entry(starts, chains, row);
    i64 neighbours = 0;
    for (i64 e = a.indptr[row]; e < a.indptr[row + 1] && a.columns[e] < starts[chain + 1]; ++e) {
      neighbours += a.columns[e] >= starts[chain] && a.columns[e] != row;
    }
    if (neighbours + 1 < starts[chain + 1] - starts[chain]) keep_least(gaps[chain], row);
  });
}

// Cuts the chains that have gaps wherever the pattern changes. The diagonal counts as stored.
template <class>
__global__ void flag_new_patterns(i64 rows, Pattern a, const i64* starts, i64 chains,
                                  const i64* gaps, u8* flags) {
  for_each(rows, [=](i64 row) {
    if (flags[row] || gaps[row_of_entry(starts, chains, row)] == kNothing) return;
    const auto is_own = [=](i64 e) { return a.columns[e] == row || a.columns[e] == row - 1; };
    for (i64 e = a.indptr[row - 1], f = a.indptr[row];; ++e, ++f) {
      while (e < a.indptr[row] && is_own(e)) ++e;
      while (f < a.indptr[row + 1] && is_own(f)) ++f;
      const bool one_ends = e == a.indptr[row], other_ends = f == a.indptr[row + 1];
      if (!one_ends && !other_ends && a.columns[e] == a.columns[f]) continue;
      flags[row] = !(one_ends && other_ends);
      return;
    }
  });
}

// Cuts the runs of rows that begin at `starts` into blocks of `most` rows, and a shorter last one.
// Each row gets its block's first row, and its block's size in `sizes`.
template <class>
__global__ void cut_blocks(i64 rows, const i64* starts, i64 runs, i64 most, i32* firsts, i64* sizes,
                           i64* largest) {
  for_each(rows, [=](i64 row) {
    const i64 run = row_of_entry(starts, runs, row), first = row - (row - starts[run]) % most;
    firsts[row] = i32(first), sizes[row] = lesser(most, starts[run + 1] - first);
    keep_greatest(*largest, sizes[row]);
  });
}

struct DiagonalBlock {
  i64 first, size, start;

  SELL_INLINE DiagonalBlock(i64 row, const i32* firsts, const i64* indptr)
      : first(firsts[row]), size(indptr[row + 1] - indptr[row]), start(indptr[first]) {}

  SELL_INLINE i64 at(i64 i, i64 j) const { return start + i * size + j; }
};

// Copies each row, divided by its largest magnitude so that the pivots do not depend on its units.
template <class W>
__global__ void load_blocks(i64 rows, const i32* firsts, const i64* indptr, Csr<W> a, i32* columns,
                            W* blocks, double* sizes, i32* origins) {
  for_each(rows, [=](i64 row) {
    double largest = 0;
    for (i64 e = indptr[row]; e < indptr[row + 1]; ++e) {
      columns[e] = i32(firsts[row] + e - indptr[row]);
      const i64 found = find_entry(a.indptr, a.columns, row, columns[e]);
      blocks[e] = found < 0 ? W{} : a.values[found];
      largest = greater(largest, magnitude(blocks[e]));
    }
    sizes[row] = largest == 0 ? 1 : largest, origins[row] = i32(row);
    for (i64 e = indptr[row]; e < indptr[row + 1]; ++e) {
      blocks[e] = blocks[e] / scalar<W>({sizes[row], 0});
    }
  });
}

// Step k of Gauss-Jordan elimination with partial pivoting, from `old` into `blocks`. Neighbouring
// items take neighbouring columns, so that their loads coalesce. `origins` follows the swaps of
// rows.
//
// A pivot is lost to rounding if it is tiny beside the first entries of its column, whose largest
// is kept in `column_sizes`.
template <class W>
__global__ void eliminate_in_blocks(i64 rows, const i32* firsts, const i64* indptr, i32* origins,
                                    double* column_sizes, i64* first_singular, const W* old,
                                    W* blocks, i64 k) {
  for_each(rows, [=](i64 item) {
    const DiagonalBlock b(item, firsts, indptr);
    const i64 j = item - b.first;
    if (k == 0) {
      column_sizes[item] = 0;
      for (i64 i = 0; i < b.size; ++i) {
        column_sizes[item] = greater(column_sizes[item], magnitude(old[b.at(i, j)]));
      }
    }
    if (k >= b.size) {
      for (i64 i = 0; k == b.size && i < b.size; ++i) blocks[b.at(i, j)] = old[b.at(i, j)];
      return;  // with both copies finished
    }
    i64 p = k;
    double size = magnitude(old[b.at(k, k)]);
    for (i64 i = k + 1; i < b.size; ++i) {
      if (const double other = magnitude(old[b.at(i, k)]); other > size) p = i, size = other;
    }
    if (j == k) {
      if (!(size > 0x1p-52 * b.size * column_sizes[item])) keep_least(*first_singular, item);
      const i32 origin = origins[b.first + p];
      origins[b.first + p] = origins[item], origins[item] = origin;
    }
    const W ratio = (j == k ? scalar<W>({1, 0}) : old[b.at(p, j)]) / old[b.at(p, k)];
    for (i64 i = 0; i < b.size; ++i) {
      const i64 from = i == p ? k : i;
      const W kept = j == k ? W{} : old[b.at(from, j)];
      blocks[b.at(i, j)] = i == k ? ratio : kept - old[b.at(from, k)] * ratio;
    }
  });
}

// Undoes the swaps and the scaling of the rows, on the columns of the inverse. Its magnitudes must
// not exceed `limit`.
template <class W>
__global__ void store_blocks(i64 rows, const i32* firsts, const i64* indptr, const i32* origins,
                             const double* sizes, const W* blocks, double limit, W* inverse,
                             i64* first_singular) {
  for_each(rows, [=](i64 item) {
    const DiagonalBlock b(item, firsts, indptr);
    const i64 origin = origins[item];
    for (i64 i = 0; i < b.size; ++i) {
      const W value = blocks[b.at(i, item - b.first)] / scalar<W>({sizes[origin], 0});
      inverse[b.at(i, origin - b.first)] = value;
      if (!(magnitude(value) <= limit)) keep_least(*first_singular, item);
    }
  });
}

}  // namespace sell

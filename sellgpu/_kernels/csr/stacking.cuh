// Puts matrices side by side and above each other, for _csr/stacking.py.
#pragma once

#include "core/primitives.cuh"
#include "csr/pattern.cuh"

namespace sell {

// Adds the block's rows to the `lengths` of the rows that it lies in. Its entry e, in row i, will
// be entry `shifts[i] + e` of that row.
template <class>
__global__ void append_block_rows(i64 rows, Pattern block, i64* lengths, i64* shifts) {
  for_each(rows, [&](i64 row) {
    shifts[row] = lengths[row] - block.indptr[row];
    lengths[row] = shifts[row] + block.indptr[row + 1];
  });
}

template <int SIZE>
__global__ void place_block(i64 items, i64 rows, Csr<Bytes<SIZE>> block, i64 top, i64 left,
                            const i64* shifts, CsrOut<Bytes<SIZE>> out) {
  for_each_entry(items, rows, block.indptr, [&](i64 row, i64 entry) {
    const i64 to = out.indptr[top + row] + shifts[row] + entry;
    out.columns[to] = i32(left + block.columns[entry]);
    out.values[to] = block.values[entry];
  });
}

}  // namespace sell

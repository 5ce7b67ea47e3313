// Samples of how a matrix reads x, for _sell/locality.py.
#pragma once

#include "csr/pattern.cuh"

namespace sell {

// Takes windows of `length` entries, `step` apart. A key has a window, and a sector that it reads.
template <class>
__global__ void sample_sectors(i64 count, i64 length, i64 step, const i32* columns, i64 per_sector,
                               i64* keys) {
  for_each(count, [&](i64 i) {
    const i64 window = u32(i) / u32(length), entry = window * step + i - window * length;
    keys[i] = window << 32 | u32(columns[entry]) / u32(per_sector);
  });
}

// Flags entries, `step` apart, whose column is `far` from that at their place in the next row.
template <class>
__global__ void sample_scatter(i64 count, i64 step, i64 rows, Pattern a, i64 far, u8* flags) {
  for_each(count, [&](i64 i) {
    const i64 entry = i * step, row = row_of_entry(a.indptr, rows, entry);
    const i64 below = lesser(entry + a.indptr[row + 1] - a.indptr[row], a.indptr[rows] - 1);
    const i32 distance = a.columns[entry] - a.columns[below];
    flags[i] = greater(distance, -distance) >= far;
  });
}

}  // namespace sell

// Checks of what users give. They only find that something is wrong; the host then says what.
#pragma once

#include "csr/pattern.cuh"

namespace sell {

// _csr/reading.py unpacks these.
struct PatternFindings {
  i64 broken_pointer, entries, broken_index, unsorted_row;
};

// Copies the row pointers to `wide`.
template <class Index>
__global__ void check_pointers(i64 count, const Index* indptr, i64 stored, i64* wide,
                               PatternFindings* found) {
  for_each(count, [&](i64 i) {
    const i64 start = wide[i] = indptr[i];
    if (i ? start < indptr[i - 1] || start > stored : start != 0)
      keep_least(found->broken_pointer, i);
    if (i == count - 1) found->entries = start;
  });
}

// Follows `check_pointers`. It copies indices of 64 bits to `narrow`.
template <class Index>
__global__ void check_indices(i64 items, i64 rows, const i64* indptr, const Index* indices,
                              i64 columns, i32* narrow, PatternFindings* found) {
  if (found->broken_pointer != kNothing) return;
  for_each_row_part(items, rows, indptr, [&](i64 row, i64 first, i64 end) {
    Index before = first > indptr[row] ? indices[first - 1] : -1;
    bool ascends = true, is_inside = true;
    for (i64 entry = first; entry < end; ++entry) {
      const Index index = indices[entry];
      ascends &= before < index;
      is_inside &= u64(index) < u64(columns);
      if (sizeof(Index) > sizeof(i32)) narrow[entry] = i32(index);
      before = index;
    }
    if (!is_inside) keep_least(found->broken_index, row);
    if (!ascends) keep_least(found->unsorted_row, row);
  });
}

// Finds the first integer that a double cannot hold: its set bits span more than 53 places.
template <class Integer>
__global__ void find_inexact(i64 count, const Integer* integers, i64* first) {
  for_each(count, [&](i64 i) {
    const u64 size = integers[i] > 0 ? u64(integers[i]) : 0 - u64(integers[i]);
    if (size && size >> 53 >= (size & (0 - size))) keep_least(*first, i);
  });
}

// Finds the first finite number whose magnitude reaches the real part of `limit`.
template <class>
__global__ void find_large(i64 count, const double* numbers, complex128 limit, i64* first) {
  for_each(count, [&](i64 i) {
    if (fabs(numbers[i]) >= limit.re && numbers[i] - numbers[i] == 0) keep_least(*first, i);
  });
}

}  // namespace sell

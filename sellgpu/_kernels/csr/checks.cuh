// Checks of input matrices. They only find that something is wrong; the host then says what.
#pragma once

#include "core/findings.cuh"

namespace sell {

// _csr/reading.py unpacks these. An entry descends if its index is not above the one before. So
// the rows are sorted, with no duplicates, if all descents are at the starts of rows.
struct PatternFindings {
  i64 fault, entries, descents, descents_at_starts;
};

// Checks CSR arrays, and copies them to the library's index types unless the indices are 32-bit
// already. The first argument only sizes the grid.
template <class Index>
__global__ void check_pattern(i64, i64 rows, i64 columns, i64 stored, const Index* indptr,
                              const Index* indices, i64* indptr64, i32* indices32,
                              PatternFindings* found) {
  const i64 entries = lesser<i64>(indptr[rows], stored);
  const auto check_row = [=](i64 row, i64& descents) {
    const i64 start = indptr64[row] = indptr[row], end = row < rows ? indptr[row + 1] : stored;
    if (start > end || (row == 0 && start != 0)) keep_least(found->fault, 0);
    if (row == rows) found->entries = start;
    if (start <= 0 || start >= entries) return;
    descents += (start < end) & (indices[start] <= indices[start - 1]);
  };
  // These two have no branch, so that a CPU does them in vector instructions.
  const auto check_range = [=](i64 entry, i64& is_outside) {
    is_outside |= (indices[entry] < 0) | (indices[entry] >= Index(columns));
    if (sizeof(Index) > sizeof(i32)) indices32[entry] = i32(indices[entry]);
  };
  const auto check_order = [=](i64 entry, i64& descents) {
    descents += indices[entry + 1] <= indices[entry];
  };
  fold_each(rows + 1, check_row, [=](i64 count) { add_to(found->descents_at_starts, count); });
  fold_each(entries, check_range, [=](i64) { keep_least(found->fault, 0); });
  fold_each(greater<i64>(entries, 1) - 1, check_order,
            [=](i64 count) { add_to(found->descents, count); });
}

// Finds the first integer that a double cannot hold: its set bits span more than 53 positions.
template <class Integer>
__global__ void find_inexact(i64 count, const Integer* integers, i64* first) {
  for_each(count, [&](i64 i) {
    const u64 size = integers[i] > 0 ? u64(integers[i]) : 0 - u64(integers[i]);
    if (size && size >> 53 >= (size & (0 - size))) keep_least(*first, i);
  });
}

// Finds the first finite number whose magnitude reaches `limit`.
template <class>
__global__ void find_large(i64 count, const double* numbers, double limit, i64* first) {
  for_each(count, [&](i64 i) {
    if (fabs(numbers[i]) >= limit && numbers[i] - numbers[i] == 0) keep_least(*first, i);
  });
}

}  // namespace sell

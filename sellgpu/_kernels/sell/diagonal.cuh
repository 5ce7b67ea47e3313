// Reads the main diagonal straight from a layout, with no CSR copy.
#pragma once

#include "sell/fill.cuh"

namespace sell {

// `diagonal` starts as zeros. Stored row r is a part of row `r % rows`. Items are as in fill.cuh.
template <class Value>
__global__ void read_diagonal(i64 items, const Slice* slices, i64 slice_count, const i32* row_list,
                              const Sector* indices, const Value* values, const i32* hot_columns,
                              i64 rows, const Value* column_values, Value* diagonal) {
  const auto visit = [=](auto index_kind, auto value_kind, Slot slot, i64 end) {
    const i32 stored_row = slot.slice.row_at(row_list, slot.lane & (slot.slice.height - 1));
    if (stored_row == kNoRow) return;
    const i32 row = stored_row < rows ? stored_row : stored_row % i32(rows);
#pragma unroll 1
    for (; slot.slab < end; ++slot.slab) {
      if (column_at(index_kind, slot, indices, hot_columns) != row) continue;
      diagonal[row] =
          column_values ? column_values[row] : value_at(value_kind, slot, indices, values);
      return;
    }
  };
  for_each_lane(items, slices, slice_count, visit);
}

}  // namespace sell

// Gives every slot of a layout a value of its own, and leaves its indices and its widths alone.
#pragma once

#include "sell/fill.cuh"

namespace sell {

template <class>
__global__ void expand_slices(i64 slice_count, const Slice* slices, Slice* expanded) {
  for_each(slice_count, [&](i64 s) {
    Slice slice = slices[s];
    slice.encoding = with_values(slice.encoding, ValuePerSlot{});
    slice.values = slice.start;
    slice.run = 1;
    expanded[s] = slice;
  });
}

template <class Value>
__global__ void expand_values(i64 slots, const Slice* slices, i64 slice_count,
                              const Sector* indices, const Value* values, const i32* hot_columns,
                              const Value* column_values, Value* expanded) {
  for_each(slots, [&](i64 i) {
    const Slice slice = slices[slice_holding(slices, slice_count, i / kLanes)];
    const Slot slot{slice, i / kLanes - slice.start, int(i % kLanes)};
    expanded[i] = with_encoding(slice.encoding, [&](auto index_kind, auto value_kind) {
      if (slot.slab >= slice.width) return Value{};
      const i32 column = column_at(index_kind, slot, indices, hot_columns);
      if (column == kNoColumn) return Value{};
      return column_values ? column_values[column] : value_at(value_kind, slot, indices, values);
    });
  });
}

// Sends the launches that are bound to a layout to its expanded values, and makes them scale x by
// ones. It is one kernel, so that Ctrl-C cannot come between its changes.
template <class Value>
__global__ void redirect(i64 items, i64 slice_count, Slice* slices, const Value** values_address,
                         i64 columns, Value* column_values, const Slice* expanded_slices,
                         const Value* expanded_values) {
  for_each(items, [&](i64 i) {
    if (i < slice_count) slices[i] = expanded_slices[i];
    if (i < columns) from_scalar({1, 0}, column_values[i]);
    if (i == 0) *values_address = expanded_values;
  });
}

}  // namespace sell

// Conversion, step 3: entries move from CSR into their slots. The way back to CSR is here too.
#pragma once

#include "sell/arrange.cuh"
#include "sell/bands.cuh"

namespace sell {

// A work item is one lane of this many slabs of the layout, so items are equal whatever the rows.
constexpr i64 kStretch = 64;
#ifdef SELL_HOST
constexpr int kLanesAtOnce = kLanes;  // A core finds and decodes a slice once for all its lanes.
#else
constexpr int kLanesAtOnce = 1;
#endif
constexpr i64 kPadding = -1;

struct Slot {
  const Slice& slice;
  i64 slab;  // counted from the slice's first
  int lane;

  SELL_INLINE i64 index_place() const {
    return slab * slice.index_stride() + slice.index_place(lane);
  }
};

// The most used columns, in ascending order.
struct HotList {
  const i32* columns;
  i64 count;
};

// Each `walk_lane` calls visit(slot, entry) on a lane from `slot` up to slab `end`. `entry` is a
// position in the CSR arrays, or kPadding. Unrolled, their loads would still wait for each store,
// and all the encodings would take long to compile.

template <class Index, class Visit>
SELL_INLINE void walk_lane(IndexPerSlot<Index>, Slot slot, i64 end, const Sector*,
                           RowRanges::Range row, Visit visit) {
  const int height_bits = __ffs(slot.slice.height) - 1;
  const i64 parts = kLanes >> height_bits, part = slot.lane >> height_bits;
#pragma unroll 1
  for (; slot.slab < end; ++slot.slab) {
    const i64 j = slot.slab * parts + part;
    visit(slot, j < row.length ? row.first + j : kPadding);
  }
}

template <class Visit>
SELL_INLINE void walk_lane(Diagonals, Slot slot, i64 end, const Sector* indices,
                           RowRanges::Range row, Visit visit) {
  i64 entry = row.first;
#pragma unroll 1
  for (u32 j = 0; j < slot.slice.width; ++j) {
    const i64 k = slot.slice.slab_of_diagonal(j);
    const bool present = slot.slice.indices_in<Diagonal>(indices)[k].lanes >> slot.lane & 1;
    if (slot.slab <= k && k < end)
      visit(Slot{slot.slice, k, slot.lane}, present ? entry : kPadding);
    entry += present;
  }
}

// Calls visit(index_kind, value_kind, slot, end) on each item's lane of each slice that it touches.
// The item has that lane from `slot` up to slab `end`.
template <class Visit>
SELL_INLINE void for_each_lane(i64 items, const Slice* slices, i64 slice_count, Visit visit) {
  for_each(items / kLanesAtOnce, [&](i64 task) {
    const int first_lane = int(task * kLanesAtOnce % kLanes);
    const i64 from = task * kLanesAtOnce / kLanes * kStretch, to = from + kStretch;
    for (i64 s = slice_holding(slices, slice_count, from); s < slice_count; ++s) {
      const Slice slice = slices[s];
      if (slice.start >= to) return;
      const i64 first = greater<i64>(from - slice.start, 0);
      const i64 end = lesser<i64>(to - slice.start, slice.width);
      with_encoding(slice.encoding, [&](auto index_kind, auto value_kind) {
        for (int lane = first_lane; lane < first_lane + kLanesAtOnce; ++lane) {
          visit(index_kind, value_kind, Slot{slice, first, lane}, end);
        }
      });
    }
  });
}

// Calls visit(index_kind, value_kind, slot, entry) on the slots of all items.
template <class Visit>
SELL_INLINE void for_each_slot(i64 items, const Slice* slices, i64 slice_count,
                               const Sector* indices, const RowRanges rows, Visit visit) {
  const auto walk = [&](auto index_kind, auto value_kind, Slot first, i64 end) {
    walk_lane(index_kind, first, end, indices,
              rows.of(first.slice, first.lane & (first.slice.height - 1)),
              [&](Slot slot, i64 entry) { visit(index_kind, value_kind, slot, entry); });
  };
  for_each_lane(items, slices, slice_count, walk);
}

// Each `store_column` is called for leaders only. Padding has the column kNoColumn.

SELL_INLINE void store_column(Columns, Slot slot, Sector* indices, HotList, i32 column) {
  slot.slice.indices_in<i32>(indices)[slot.index_place()] = column;
}

SELL_INLINE void store_column(HotColumns, Slot slot, Sector* indices, HotList hot, i32 column) {
  const i64 place = partition_point(0, hot.count, [&](i64 i) { return hot.columns[i] < column; });
  const bool is_hot = place < hot.count && hot.columns[place] == column;
  store_column(Columns{}, slot, indices, hot, is_hot ? hot_code(i32(place)) : column);
}

SELL_INLINE void store_column(Offsets, Slot slot, Sector* indices, HotList, i32 column) {
  slot.slice.indices_in<u16>(indices)[slot.index_place()] =
      column == kNoColumn ? kNoOffset : u16(column - slot.slice.base);
}

SELL_INLINE void store_column(Diagonals, Slot, Sector*, HotList, i32) {}  // place_slices did it

template <class Value>
SELL_INLINE void store_value(ValuePerSlot, Slot slot, Value* values, Value value) {
  slot.slice.values_in(values)[slot.slab * kLanes + slot.lane] = value;
}

template <class Value>
SELL_INLINE void store_value(ValuePerSlab, Slot, Value*, Value) {}  // place_slices did it

template <class Value>
SELL_INLINE void store_value(ValueInBand, Slot, Value*, Value) {}  // fill_bands did it

template <class Value>
SELL_INLINE void store_value(ValueInTable, Slot, Value*, Value) {}  // tables are made later

template <class Value>
__global__ void entries_to_sell(i64 items, const Slice* slices, i64 slice_count,
                                const i32* row_list, Sector* indices, Value* values,
                                const i32* hot_columns, i64 hot_count, const i64* begin,
                                const i64* end, const i32* columns, const Value* data) {
  const auto store = [=](auto index_kind, auto value_kind, Slot slot, i64 entry) {
    store_value(value_kind, slot, values, entry == kPadding ? Value{} : data[entry]);
    if (!(slot.slice.leaders >> slot.lane & 1)) return;
    const i32 column = entry == kPadding ? kNoColumn : columns[entry];
    store_column(index_kind, slot, indices, HotList{hot_columns, hot_count}, column);
  };
  for_each_slot(items, slices, slice_count, indices, RowRanges{row_list, begin, end}, store);
}

// Each `column_at` returns the column in a slot, or kNoColumn.

SELL_INLINE i32 column_at(Columns, Slot slot, const Sector* indices, const i32*) {
  return slot.slice.indices_in<i32>(indices)[slot.index_place()];
}

SELL_INLINE i32 column_at(HotColumns, Slot slot, const Sector* indices, const i32* hot_columns) {
  const i32 code = column_at(Columns{}, slot, indices, hot_columns);
  return code < kNoColumn ? hot_columns[hot_code(code)] : code;
}

SELL_INLINE i32 column_at(Offsets, Slot slot, const Sector* indices, const i32*) {
  const u16 offset = slot.slice.indices_in<u16>(indices)[slot.index_place()];
  return offset == kNoOffset ? kNoColumn : slot.slice.base + offset;
}

SELL_INLINE i32 column_at(Diagonals, Slot slot, const Sector* indices, const i32*) {
  const Diagonal diagonal = slot.slice.indices_in<Diagonal>(indices)[slot.slab];
  return diagonal.lanes >> slot.lane & 1 ? slot.slice.row + slot.lane + diagonal.offset : kNoColumn;
}

template <class Value>
SELL_INLINE Value value_at(ValuePerSlot, Slot slot, const Sector*, const Value* values) {
  return slot.slice.values_in(values)[slot.slab * kLanes + slot.lane];
}

template <class Value>
SELL_INLINE Value value_at(ValuePerSlab, Slot slot, const Sector*, const Value* values) {
  return slot.slice.values_in(values)[slot.slab];
}

template <class Value>
SELL_INLINE Value value_at(ValueInBand, Slot slot, const Sector* indices, const Value* values) {
  const BandPlace where = slot.slice.band_places_in(indices)[slot.slab];
  return band_value(values, where, slot.slice.row + slot.lane);
}

template <class Value>
SELL_INLINE Value value_at(ValueInTable, Slot slot, const Sector*, const Value* values) {
  const Slice& slice = slot.slice;
  const u8* codes = slice.codes_in(values);
  const i64 i = slot.slab * kLanes + slot.lane;
  const u32 code = slice.code_bytes == 2 ? reinterpret_cast<const u16*>(codes)[i]
                   : slice.code_bytes    ? codes[i]
                                         : 0;
  return slice.values_in(values)[code];
}

// Each `count_entries` returns for how many of a row's slots j < capacity present(j) is true.

template <class Index, class Present>
SELL_INLINE i64 count_entries(IndexPerSlot<Index>, i64 capacity, Present present) {
  return partition_point(0, capacity, present);
}

template <class Present>
SELL_INLINE i64 count_entries(Diagonals, i64 capacity, Present present) {
  i64 count = 0;
#pragma unroll 1
  for (i64 j = 0; j < capacity; ++j) count += present(j);
  return count;
}

// Finds the length of every stored row. An item is one lane of one slice.
template <class>
__global__ void measure_rows(i64 items, const Slice* slices, const i32* row_list,
                             const Sector* indices, const i32* hot_columns, i64* lengths) {
  for_each(items, [&](i64 item) {
    const Slice slice = slices[item / kLanes];
    const int r = int(item % kLanes);
    if (r >= slice.height || slice.row_at(row_list, r) == kNoRow) return;
    const i64 capacity = i64(slice.width) * kLanes / slice.height;
    lengths[slice.row_at(row_list, r)] = with_encoding(slice.encoding, [&](auto kind, auto) {
      return count_entries(kind, capacity, [&](i64 j) {
        const i64 place = j * slice.height + r;
        const Slot slot{slice, place / kLanes, int(place % kLanes)};
        return column_at(kind, slot, indices, hot_columns) != kNoColumn;
      });
    });
  });
}

template <class Value>
__global__ void entries_to_csr(i64 items, const Slice* slices, i64 slice_count, const i32* row_list,
                               const Sector* indices, const Value* values, const i32* hot_columns,
                               const i64* begin, const i64* end, i32* columns, Value* data) {
  const auto load = [=](auto index_kind, auto value_kind, Slot slot, i64 entry) {
    if (entry == kPadding) return;
    columns[entry] = column_at(index_kind, slot, indices, hot_columns);
    data[entry] = value_at(value_kind, slot, indices, values);
  };
  for_each_slot(items, slices, slice_count, indices, RowRanges{row_list, begin, end}, load);
}

}  // namespace sell

// Values that repeat are stored once, in a table, and each slot has a short code.
//
// This works on a finished layout. The slices that have a value per slot are cut into groups, and
// each group gets a table of its own if its values are few. So a table stays in L1, and a value
// that is rare in the matrix costs only its own place in one table.
//
// Timing decides the order of a table, and nothing else. Values that are first met in one slab tend
// to lie side by side, so a warp's lookups touch few cache lines.
#pragma once

#include "sell/fill.cuh"

namespace sell {

// _sell/tables.py has the same two.
constexpr i64 kGroupSlabs = 1024;
constexpr u32 kCells = 8192;  // of each group's hash table, which is at most about half full

// Group g has the slices whose values start in slabs [g * kGroupSlabs, (g + 1) * kGroupSlabs),
// counted from bounds[0]. Their values are slabs [bounds[g], bounds[g + 1]).
SELL_INLINE i64 group_of(const Slice& slice, const i64* bounds) {
  return (slice.values - bounds[0]) / kGroupSlabs;
}

SELL_INLINE bool has_own_values(const Slice& slice) {
  return slice.width > 0 && !shares_values(slice.encoding);
}

// Fills in all of `bounds` but the first and the last.
template <class>
__global__ void bound_groups(i64 slice_count, const Slice* slices, i64 groups, i64* bounds) {
  for_each(slice_count, [&](i64 s) {
    if (!has_own_values(slices[s])) return;
    const i64 end = i64(slices[s].values) + slices[s].width;
    const i64 last = lesser((end - bounds[0]) / kGroupSlabs, groups - 1);
    for (i64 group = group_of(slices[s], bounds) + 1; group <= last; ++group) bounds[group] = end;
  });
}

// Calls visit(group, slot) on one lane of a stretch of slabs. Slots count from their group's first.
// If it returns false, the rest of that group is skipped.
template <class Visit>
SELL_INLINE void for_each_grouped_slot(i64 item, const i64* bounds, i64 groups, Visit visit) {
  const i64 from = bounds[0] + item / kLanes * kStretch, to = from + kStretch;
  i64 group = partition_point(0, groups, [&](i64 g) { return bounds[g + 1] <= from; });
  for (; group < groups && bounds[group] < to; ++group) {
    const i64 first = bounds[group], end = lesser(to, bounds[group + 1]);
    for (i64 slab = greater(from, first); slab < end; ++slab) {
      if (!visit(group, (slab - first) * kLanes + item % kLanes)) break;
    }
  }
}

// A group's distinct values, other than +0: a hash table with linear probing. A cell holds 0, or 1
// plus a slot with the cell's value.
template <class Value>
struct ValueSet {
  const Value* values;
  u32* cells;

  // Returns the first cell from `cell` on that is empty or has `value`, or kCells if there is none.
  SELL_INLINE u32 probe(u32 cell, Value value, u32& holder) const {
    for (u32 tries = 0; tries < kCells; ++tries, cell = (cell + 1) % kCells) {
      holder = *static_cast<volatile u32*>(cells + cell);
      if (!holder || same_bits(values[holder - 1], value)) return cell;
    }
    return kCells;
  }

  static SELL_INLINE u32 home(Value value) {
    u64 hash = 1;
    mix_into(hash, value);
    return u32(hash >> 40) % kCells;
  }
};

// Numbers each group's distinct values from 1, and counts them, up to `limit` or some more.
template <class Value>
__global__ void number_values(i64 items, const i64* bounds, i64 groups, const Value* values,
                              u32* cells, u16* numbers, i64 limit, u32* counts) {
  for_each(items, [&](i64 item) {
    for_each_grouped_slot(item, bounds, groups, [&](i64 group, i64 slot) {
      const ValueSet<Value> set{values + bounds[group] * kLanes, cells + group * kCells};
      const Value value = set.values[slot];
      if (same_bits(value, Value{})) return true;
      for (u32 cell = set.home(value), holder;;) {
        if ((cell = set.probe(cell, value, holder)) == kCells) return false;
        if (holder) return true;
        if (*static_cast<volatile u32*>(counts + group) >= limit) return false;
        if (atomicCAS(set.cells + cell, 0u, u32(slot + 1)) == 0) {
          numbers[group * kCells + cell] = u16(atomicAdd(counts + group, 1u) + 1);
          return true;
        }
      }
    });
  });
}

// Finds the first value that is not finite, or is a zero of either sign.
template <class Value>
__global__ void find_irregular(i64 count, const Value* values, i64* first) {
  for_each(count, [&](i64 i) {
    Value from_plus_zero{};
    add(values[i], from_plus_zero);
    if (!is_finite(values[i]) || same_bits(from_plus_zero, Value{})) keep_least(*first, i);
  });
}

// Where a group goes, and in what form. _sell/tables.py has its twin.
struct GroupPlace {
  i64 start;          // in slabs of values
  i32 code_bytes;     // or negative, for a group that keeps its values
  i32 table_sectors;  // the codes follow the table
};

// `coded` starts as zeros. Code 0 is for +0, except that a table with no codes has just one value.
template <class Value>
__global__ void write_groups(i64 items, const i64* bounds, i64 groups, const Value* values,
                             u32* cells, const u16* numbers, const GroupPlace* places,
                             Value* coded) {
  for_each(items, [&](i64 item) {
    for_each_grouped_slot(item, bounds, groups, [&](i64 group, i64 slot) {
      const ValueSet<Value> set{values + bounds[group] * kLanes, cells + group * kCells};
      const GroupPlace place = places[group];
      const Value value = set.values[slot];
      Value* table = coded + place.start * kLanes;
      if (place.code_bytes < 0) {
        table[slot] = value;
      } else if (!same_bits(value, Value{})) {
        u32 holder;
        const u16 code = numbers[group * kCells + set.probe(set.home(value), value, holder)];
        if (holder - 1 == slot) table[place.code_bytes ? code : 0] = value;
        Sector* codes = reinterpret_cast<Sector*>(table) + place.table_sectors;
        if (place.code_bytes == 1) reinterpret_cast<u8*>(codes)[slot] = u8(code);
        if (place.code_bytes == 2) reinterpret_cast<u16*>(codes)[slot] = code;
      }
      return true;
    });
  });
}

template <class>
__global__ void point_at_groups(i64 slice_count, Slice* slices, const i64* bounds,
                                const GroupPlace* places) {
  for_each(slice_count, [&](i64 s) {
    Slice& slice = slices[s];
    if (slice.width == 0) slice.values = 0;
    if (!has_own_values(slice)) return;
    const i64 group = group_of(slice, bounds), slabs_before = slice.values - bounds[group];
    const GroupPlace place = places[group];
    if (place.code_bytes < 0) {
      slice.values = u32(place.start + slabs_before);
      return;
    }
    slice.encoding = with_values(slice.encoding, ValueInTable{});
    slice.values = u32(place.start);
    slice.code_bytes = place.code_bytes;
    slice.codes = u32(place.table_sectors + slabs_before * place.code_bytes);
  });
}

}  // namespace sell

// Conversion, step 2: each slice takes the encoding that needs the fewest bytes, and a place.
#pragma once

#include "sell/arrange.cuh"
#include "sell/bands.cuh"

namespace sell {

// One thread searches a slice for structure, so the search is kept to slices it ends quickly on.
constexpr u32 kMaxSearchedWidth = 1024;
// No launch finds a slice of this width wide, so a run always goes to one warp.
constexpr u32 kWidestRun = 16;
// A warp loads this many slabs at once, so their order does not matter.
constexpr u32 kUnpairedWidth = 8;
// With more leaders, the bytes saved are not worth the misaligned loads.
constexpr int kMaxLeaders = 24;

SELL_INLINE int lowest_lane(u32 lanes) { return __ffs(lanes) - 1; }

// Merges the 32 consecutive rows of a slice into its diagonals, from left to right.
template <class Value>
class DiagonalWalk {
 public:
  Diagonal diagonal;
  Value value{};          // the diagonal's first value
  bool constant = false;  // whether all its values are that one
  bool reads_values;      // if not, those two mean nothing

  SELL_INLINE DiagonalWalk(const Slice& slice, const RowRanges& rows, const i32* columns,
                           const Value* data, bool with_values)
      : reads_values(with_values),
        first_row_(slice.row),
        end_(rows.end + slice.row),
        columns_(columns),
        data_(data) {
    for (int r = 0; r < kLanes; ++r) move_to(r, rows.begin[slice.row + r]);
  }

  SELL_INLINE bool next() {
    diagonal = {kPast, 0};
    for (int r = 0; r < kLanes; ++r) diagonal.offset = lesser(diagonal.offset, offset_[r]);
    if (diagonal.offset == kPast) return false;
    for (int first = 0; first < kLanes; first += 8) {  // eight at once, whose shifts are constants
      u32 lanes = 0;
      for (int r = 0; r < 8; ++r) lanes |= u32(offset_[first + r] == diagonal.offset) << r;
      diagonal.lanes |= lanes << first;
    }
    if (reads_values) value = data_[entry_[lowest_lane(diagonal.lanes)]];
    constant = true;
    for (u32 lanes = diagonal.lanes; lanes; lanes &= lanes - 1) {
      const int r = lowest_lane(lanes);
      if (reads_values) constant &= same_bits(value, data_[entry_[r]]);
      move_to(r, entry_[r] + 1);
    }
    return true;
  }

 private:
  static constexpr i32 kPast = 0x7fffffff;  // the offset of a row that has no more entries

  SELL_INLINE void move_to(int r, i64 entry) {
    entry_[r] = entry;
    offset_[r] = entry < end_[r] ? columns_[entry] - (first_row_ + r) : kPast;
  }

  i32 first_row_;
  const i64* end_;
  const i32* columns_;
  const Value* data_;
  i64 entry_[kLanes];  // each row's next, and its diagonal
  i32 offset_[kLanes];
};

// Returns the lanes whose row differs in its columns from the row before, as in Slice::leaders.
SELL_INLINE u32 find_leaders(const Slice& slice, const RowRanges& rows, const i32* columns) {
  u32 leaders = 1;
  auto above = rows.of(slice, 0);
  for (int r = 1; r < slice.height; ++r) {
    const auto here = rows.of(slice, r);
    bool same = above.length == here.length;
    for (i64 j = 0; same && j < here.length; ++j) {
      same = columns[above.first + j] == columns[here.first + j];
    }
    leaders |= u32(!same) << r;
    above = here;
  }
  for (int lanes = slice.height; lanes < kLanes; lanes *= 2) leaders |= leaders << lanes;
  return __popc(leaders) <= kMaxLeaders ? leaders : kAllLanes;
}

SELL_INLINE i64 value_count(ValuePerSlot, const Slice& slice) { return i64(slice.width) * kLanes; }
SELL_INLINE i64 value_count(ValuePerSlab, const Slice& slice) { return slice.width; }
// Bands and tables belong to no one slice.
SELL_INLINE i64 value_count(ValueInBand, const Slice&) { return 0; }
SELL_INLINE i64 value_count(ValueInTable, const Slice&) { return 0; }

template <class Index>
SELL_INLINE i64 index_bytes(IndexPerSlot<Index>, const Slice& slice) {
  return i64(slice.width) * slice.index_stride() * sizeof(Index);
}
SELL_INLINE i64 index_bytes(Diagonals, const Slice& slice) {
  return slice.width * sizeof(Diagonal);
}

SELL_INLINE i64 value_slabs(const Slice& slice) {
  const auto count = [&](auto, auto kind) { return value_count(kind, slice); };
  return ceil_div(with_encoding(slice.encoding, count), kLanes);
}

SELL_INLINE i64 index_sectors(const Slice& slice) {
  const auto bytes = [&](auto kind, auto) { return index_bytes(kind, slice); };
  const i64 places = has_band_places(slice.encoding) ? slice.width : 0;
  return ceil_div(with_encoding(slice.encoding, bytes) + places * sizeof(BandPlace),
                  sizeof(Sector));
}

// Says which of a slice's arrays hold one item per diagonal. `place_slices` writes those, and equal
// slices use one copy of them.
struct PerDiagonal {
  bool indices, values;
};

template <class Index>
SELL_INLINE PerDiagonal per_diagonal(IndexPerSlot<Index>, ValuePerSlot) {
  return {false, false};
}
template <class Index>
SELL_INLINE PerDiagonal per_diagonal(IndexPerSlot<Index>, ValueInTable) {
  return {false, false};
}
SELL_INLINE PerDiagonal per_diagonal(Diagonals, ValueInTable) { return {true, false}; }
SELL_INLINE PerDiagonal per_diagonal(Diagonals, ValueInBand) { return {true, false}; }
SELL_INLINE PerDiagonal per_diagonal(Diagonals, ValuePerSlot) { return {true, false}; }
SELL_INLINE PerDiagonal per_diagonal(Diagonals, ValuePerSlab) { return {true, true}; }

SELL_INLINE PerDiagonal stored_per_diagonal(const Slice& slice) {
  return with_encoding(slice.encoding, [](auto index_kind, auto value_kind) {
    return per_diagonal(index_kind, value_kind);
  });
}

template <class Value>
SELL_INLINE i64 stored_bytes(const Slice& slice) {
  return value_slabs(slice) * kLanes * sizeof(Value) + index_sectors(slice) * sizeof(Sector);
}

// A stencil is small however many diagonals it has, but each of them takes time.
SELL_INLINE u32 most_diagonals(const Slice& slice) { return slice.width + slice.width / 2; }

// Spares most slices of an unstructured matrix the walk. Diagonals that differ modulo 64 are
// distinct, so counting those needs no merge.
SELL_INLINE bool has_too_many_diagonals(const Slice& slice, const RowRanges& rows,
                                        const i32* columns) {
  u64 seen = 0;
  for (int r = 0; r < kLanes && most_diagonals(slice) < 64; ++r) {
    const auto row = rows.of(slice, r);
    for (i64 j = 0; j < row.length; ++j) seen |= 1ull << ((columns[row.first + j] - r) & 63);
    if (r % 8 != 7) continue;
    if (u32(__popc(u32(seen)) + __popc(u32(seen >> 32))) > most_diagonals(slice)) return true;
  }
  return false;
}

// Switches a slice to diagonals if that is smaller, and returns a hash of them, or kNothing.
template <class Value>
SELL_INLINE i64 try_diagonals(Slice& slice, const RowRanges& rows, const i32* columns,
                              const Value* data, bool share_values, bool in_bands) {
  if (has_too_many_diagonals(slice, rows, columns)) return kNothing;
  DiagonalWalk<Value> walk(slice, rows, columns, data, share_values);
  const i64 to_beat = stored_bytes<Value>(slice);
  const Encoding varying = in_bands ? Encoding::kMirrored : Encoding::kDiagonals;
  Slice candidate = slice;
  candidate.encoding = share_values ? Encoding::kStencil : varying;
  candidate.width = 0;
  u64 pattern_hash = 1, value_hash = 1;
  while (walk.next()) {
    // Rows that lack a stencil's diagonal multiply its value by 0.
    if (walk.reads_values && !(walk.constant && is_finite(walk.value))) {
      candidate.encoding = varying;
      walk.reads_values = false;
    }
    if (++candidate.width > most_diagonals(slice)) return kNothing;
    if (!walk.reads_values && stored_bytes<Value>(candidate) >= to_beat) return kNothing;
    mix_into(pattern_hash, walk.diagonal);
    mix_into(value_hash, walk.value);
  }
  if (stored_bytes<Value>(candidate) >= to_beat) return kNothing;
  slice = candidate;
  slice.paired = slice.encoding == Encoding::kMirrored && slice.width > kUnpairedWidth;
  mix_into(pattern_hash, slice.encoding == Encoding::kStencil ? value_hash : u64(slice.encoding));
  return i64(pattern_hash >> 1);
}

// Without `share_values`, it must choose no encoding whose values are kShared. `in_bands` is null,
// or what `check_bands` found.
template <class Value>
__global__ void choose_encodings(i64 slice_count, Slice* slices, const i32* row_list,
                                 const i64* begin, const i64* end, const i32* columns,
                                 const Value* data, i64 compress, i64 share_values, i64 hot_count,
                                 const u8* in_bands, i64* hashes) {
  const RowRanges rows{row_list, begin, end};
  for_each(slice_count, [&](i64 s) {
    Slice slice = slices[s];
    i64 longest = 0;
    i32 lowest = 0x7fffffff, highest = 0;
    for (int r = 0; r < slice.height; ++r) {
      const auto row = rows.of(slice, r);
      if (row.length == 0) continue;
      longest = greater(longest, row.length);
      lowest = lesser(lowest, columns[row.first]);
      highest = greater(highest, columns[row.first + row.length - 1]);
    }
    slice.width = u32(ceil_div(longest * slice.height, kLanes));
    slice.encoding = hot_count ? Encoding::kHotColumns : Encoding::kColumns;
    slice.leaders = kAllLanes;
    hashes[s] = kNothing;
    if (compress && slice.width > 0) {
      if (highest - lowest < kNoOffset) {
        slice.encoding = Encoding::kOffsets;
        slice.base = lowest;
      }
      if (slice.width <= kMaxSearchedWidth) {
        slice.leaders = find_leaders(slice, rows, columns);
        if (slice.height == kLanes && !slice.listed) {
          hashes[s] = try_diagonals(slice, rows, columns, data, share_values,
                                    in_bands && in_bands[slice.row / kLanes]);
        }
      }
    }
    slices[s] = slice;
  });
}

// Returns whether two slices of 32 consecutive rows are the same but for a shift down the diagonal.
// With no `data`, only their patterns count.
template <class Value>
SELL_INLINE bool are_alike(const Slice& a, const Slice& b, const RowRanges& rows,
                           const i32* columns, const Value* data) {
  bool alike = true;
  for (int r = 0; alike && r < kLanes; ++r) {
    const auto mine = rows.of(a, r), theirs = rows.of(b, r);
    if (mine.length != theirs.length) return false;
    for (i64 j = 0; j < mine.length; ++j) {
      alike &= columns[mine.first + j] - a.row == columns[theirs.first + j] - b.row;
      if (data) alike &= same_bits(data[mine.first + j], data[theirs.first + j]);
    }
  }
  return alike;
}

// The lists of the slices' Tally. Shared values come first in memory, and then slices' own.
enum SliceCount { kSlabs, kSharedSlabs, kOwnSlabs, kSectors };

// Counts what each slice stores. owners[s] comes in as the first slice with the hash of s; it stays
// only if their diagonals really are equal, and s then uses that slice's copy of them.
template <class Value>
__global__ void measure_slices(i64 slice_count, const Slice* slices, const i64* begin,
                               const i64* end, const i32* columns, const Value* data, i64* owners,
                               i32* widths, i64* counts) {
  const RowRanges rows{nullptr, begin, end};
  const Tally tally{counts, slice_count};
  for_each(slice_count, [&](i64 s) {
    const Slice slice = slices[s], owner = slices[owners[s]];
    const PerDiagonal has = stored_per_diagonal(slice);
    const bool shares = owners[s] != s && has.indices && owner.encoding == slice.encoding &&
                        are_alike(slice, owner, rows, columns, has.values ? data : nullptr);
    if (!shares) owners[s] = s;
    widths[s] = i32(slice.width);
    tally.size(kSlabs, s) = greater(slice.width, 1u);
    tally.size(kSharedSlabs, s) = has.values && !shares ? value_slabs(slice) : 0;
    tally.size(kOwnSlabs, s) = has.values ? 0 : value_slabs(slice);
    tally.size(kSectors, s) = shares ? 0 : index_sectors(slice);
  });
}

// Gives each slice its place, and writes what is stored per diagonal. Any bands precede all values.
template <class Value>
__global__ void place_slices(i64 slice_count, Slice* slices, const i64* begin, const i64* end,
                             const i32* columns, const Value* data, const i64* owners, i64* counts,
                             Sector* indices, Value* values, const i32* band_offsets,
                             i64 band_count, i64 band_length, i64 hermitian) {
  const Bands bands{band_offsets, band_count, band_length, hermitian != 0};
  const Tally tally{counts, slice_count};
  for_each(slice_count, [&](i64 s) {
    Slice& slice = slices[s];
    const PerDiagonal has = stored_per_diagonal(slice);
    const bool in_bands = has_band_places(slice.encoding);
    const i64 past_bands = has.values
                               ? tally.start(kSharedSlabs, owners[s])
                               : tally.start(kSharedSlabs, slice_count) + tally.start(kOwnSlabs, s);
    slice.start = u32(tally.start(kSlabs, s));
    slice.values = in_bands ? 0 : u32(band_count * band_length / kLanes + past_bands);
    slice.indices = u32(tally.start(kSectors, owners[s]));
    if (!has.indices || owners[s] != s) return;
    DiagonalWalk<Value> walk(slice, RowRanges{nullptr, begin, end}, columns, data, has.values);
    for (u32 j = 0; walk.next(); ++j) {
      const u32 k = slice.slab_of_diagonal(j);
      slice.indices_in<Diagonal>(indices)[k] = walk.diagonal;
      if (has.values) slice.values_in(values)[k] = walk.value;
      if (in_bands)
        const_cast<BandPlace*>(slice.band_places_in(indices))[k] =
            bands.place_of(walk.diagonal.offset);
    }
  });
}

// Finds runs among the placed slices. An item is kRunSearch consecutive slices.
constexpr i64 kRunSearch = 256;

template <class>
__global__ void mark_runs(i64 items, Slice* slices, i64 slice_count) {
  for_each(items, [&](i64 item) {
    const i64 end = lesser((item + 1) * kRunSearch, slice_count);
    for (i64 first = item * kRunSearch, s = first; s < end; ++s) {
      const Slice &head = slices[first], &slice = slices[s];
      if (slice.encoding != Encoding::kStencil || slice.width > kWidestRun) {
        first = s + 1;
      } else if (slice.indices != head.indices || slice.row != head.row + (s - first) * kLanes) {
        first = s;
      } else if (s + 1 - first == kRun) {
        slices[first].run = kRun;
        while (++first <= s) slices[first].run = 0;
      }
    }
  });
}

}  // namespace sell

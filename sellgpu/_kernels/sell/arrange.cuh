// Conversion, step 1: which rows share a slice.
//
// Row r is entries [begin[r], end[r]) of the CSR arrays. In the order in which they are to be
// stored, every `height` rows are a group. A group becomes one slice,
// except that its long rows may each be cut into 32 interleaved pieces: a slice of height 1.
#pragma once

#include "core/findings.cuh"
#include "csr/views.cuh"
#include "sell/format.cuh"

namespace sell {

// cuts[p * rows + r] is the first entry of row r in column panel p or later.
template <class>
__global__ void cut_into_panels(i64 cut_count, i64 rows, Pattern a, i64 panel_width, i64* cuts) {
  for_each(cut_count, [&](i64 i) {
    const i64 row = i % rows, first_column = i / rows * panel_width;
    cuts[i] = partition_point(a.indptr[row], a.indptr[row + 1],
                              [&](i64 entry) { return a.columns[entry] < first_column; });
  });
}

template <class>
__global__ void find_longest(i64 rows, const i64* begin, const i64* end, i64* longest) {
  fold_each(
      rows, [=](i64 row, i64& mine) { mine = greater(mine, end[row] - begin[row]); },
      [=](i64 mine) { keep_greatest(*longest, mine); });
}

// The keys sort each window of `sigma` rows, with its longest row first.
template <class>
__global__ void rank_in_windows(i64 rows, const i64* begin, const i64* end, i64 sigma, i64 longest,
                                i64* keys) {
  for_each(rows, [=](i64 row) {
    keys[row] = u32(row) / u32(sigma) * (longest + 1) + longest - (end[row] - begin[row]);
  });
}

// The rows as they are to be stored, filled up with kNoRow. With no `order`, they keep their own.
struct RowOrder {
  const i64* order;
  i64 rows;

  SELL_INLINE i32 operator[](i64 i) const { return i >= rows ? kNoRow : i32(order ? order[i] : i); }
};

// The lists of the groups' Tally. Costs are in slabs.
enum GroupCount { kSlices, kListedRows, kCost, kEntries };

// Decides for each group whether its long rows leave it, and counts what it then needs.
template <class>
__global__ void survey_groups(i64 groups, i64 height, i64 slice_cost, const i64* order, i64 count,
                              const i64* begin, const i64* end, u32* cut_rows, i64* counts) {
  const RowOrder rows{order, count};
  const Tally tally{counts, groups};
  for_each(groups, [=](i64 group) {
    const i64 first = group * height, first_row = rows[first];
    const int members = int(lesser(height, count - first));
    u32 long_rows = 0;
    i64 entries = 0, longest = 0, longest_short = 0, cost_if_cut = 0;
    bool consecutive = members == height;
    for (int r = 0; r < members; ++r) {
      const i64 row = rows[first + r], length = end[row] - begin[row];
      consecutive &= row == first_row + r;
      entries += length;
      longest = greater(longest, length);
      if (length > kLanes) {
        long_rows |= 1u << r;
        cost_if_cut += ceil_div(length, kLanes) + slice_cost;
      } else {
        longest_short = greater(longest_short, length);
      }
    }
    const u32 present = kAllLanes >> (kLanes - members);
    const i64 cost_if_whole = ceil_div(longest * height, kLanes) + slice_cost;
    if (long_rows != present) cost_if_cut += ceil_div(longest_short * height, kLanes) + slice_cost;

    const u32 cut = cost_if_cut < cost_if_whole ? long_rows : 0;
    const bool rows_stay = cut != present;
    cut_rows[group] = cut;
    tally.size(kSlices, group) = __popc(cut) + rows_stay;
    tally.size(kListedRows, group) = rows_stay && (cut || !consecutive) ? height : 0;
    tally.size(kCost, group) = lesser(cost_if_cut, cost_if_whole);
    tally.size(kEntries, group) = entries;
  });
}

// Gives every slice its rows.
template <class>
__global__ void assign_rows(i64 groups, i64 height, const i64* order, i64 count,
                            const u32* cut_rows, i64* counts, Slice* slices, i32* row_list) {
  const RowOrder rows{order, count};
  const Tally tally{counts, groups};
  for_each(groups, [=](i64 group) {
    const i64 first = group * height, list_start = tally.start(kListedRows, group);
    const bool listed = tally.start(kListedRows, group + 1) > list_start;
    const u32 cuts = cut_rows[group];
    i64 next = tally.start(kSlices, group);
    Slice slice{};
    slice.height = 1;
    slice.run = 1;
    for (int r = 0; r < height && (listed || cuts); ++r) {
      const bool cut = cuts >> r & 1;
      if (listed) row_list[list_start + r] = cut ? kNoRow : rows[first + r];
      if (cut) {
        slice.row = rows[first + r];
        slices[next++] = slice;
      }
    }
    if (next == tally.start(kSlices, group + 1)) return;
    slice.height = u8(height);
    slice.listed = listed;
    slice.row = listed ? i32(list_start) : rows[first];
    slices[next] = slice;
  });
}

// Finds the CSR entries of a slice's rows.
struct RowRanges {
  const i32* row_list;
  const i64* begin;
  const i64* end;

  struct Range {
    i64 first, length;
  };

  SELL_INLINE Range of(const Slice& slice, int r) const {
    const i32 row = slice.row_at(row_list, r);
    return row == kNoRow ? Range{0, 0} : Range{begin[row], end[row] - begin[row]};
  }
};

}  // namespace sell

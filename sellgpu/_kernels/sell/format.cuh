// The stored layout. docs/format.md has the picture.
//
// A slice is `width` slabs of 32 slots, one slot per lane. It holds `height` rows, and entry j
// of its row r is slot j * height + r. So below height 32, lanes r, r + height, ... share row r.
#pragma once

#include "sell/encodings.cuh"

namespace sell {

constexpr i32 kNoRow = -1;

// A run is this many slices of consecutive rows with the same stencil.
constexpr int kRun = 4;

// Each slice's indices start on a memory sector.
struct Sector {
  u8 bytes[32];
};

struct alignas(16) Slice {
  u32 start;    // the slabs before this slice, counting at least one for every slice
  u32 width;    // in slabs
  u32 values;   // where its values or its table start, in slabs of 32 values
  u32 indices;  // where its indices start, in sectors
  i32 base;     // the lowest column, for Offsets
  i32 row;      // the first of consecutive rows or, if `listed`, a position in the row list
  u32 leaders;  // the lanes that store indices; every other lane uses the leader's before it
  Encoding encoding : 5;
  u32 height : 6;
  u32 listed : 1;
  u32 paired : 1;  // see slab_of_diagonal
  u32 run : 3;  // the slices that a warp sums along with this one, itself included; 0 in the others
  u32 code_bytes : 2;  // 0, 1 or 2, for ValueInTable, whose table starts at `values`
  u32 codes : 14;      // where its codes start, in sectors after the start of the table

  // Returns the matrix row at place r < height, or kNoRow.
  SELL_INLINE i32 row_at(const i32* row_list, int r) const {
    return listed ? row_list[row + r] : row + r;
  }

  // Returns the slab of its j-th diagonal from the left. Paired diagonals take turns from both
  // ends, so that the two rows that share a value of a band read it at about the same time.
  SELL_INLINE u32 slab_of_diagonal(u32 j) const {
    return !paired ? j : 2 * j < width ? 2 * j : 2 * (width - 1 - j) + 1;
  }

  // A lane's index in slab k is at `index_place(lane) + k * index_stride()`.
  SELL_INLINE int index_stride() const { return __popc(leaders); }
  SELL_INLINE int index_place(int lane) const { return __popc(leaders << (31 - lane)) - 1; }

  template <class Value>
  SELL_INLINE Value* values_in(Value* all_values) const {
    return all_values + i64(values) * kLanes;
  }

  template <class Value>
  SELL_INLINE const u8* codes_in(const Value* all_values) const {
    return reinterpret_cast<const u8*>(values_in(all_values)) + codes * sizeof(Sector);
  }

  // For ValueInBand, these follow its diagonals.
  SELL_INLINE const BandPlace* band_places_in(const Sector* all_indices) const {
    return reinterpret_cast<const BandPlace*>(indices_in<Diagonal>(all_indices) + width);
  }

  template <class Index>
  SELL_INLINE const Index* indices_in(const Sector* all_indices) const {
    return reinterpret_cast<const Index*>(all_indices + indices);
  }

  template <class Index>
  SELL_INLINE Index* indices_in(Sector* all_indices) const {
    return reinterpret_cast<Index*>(all_indices + indices);
  }
};
static_assert(sizeof(Slice) == 32, "_sell/slice_layout.py allocates 32 bytes per slice");

// Returns the slice that holds a slab of the layout or, past the end, the last slice.
SELL_INLINE i64 slice_holding(const Slice* slices, i64 slice_count, i64 slab) {
  return partition_point(0, slice_count, [&](i64 s) { return slices[s].start <= slab; }) - 1;
}

// map[c] is the first slice that chunk c touches. One more entry closes the last chunk.
template <class>
__global__ void map_chunks(i64 entries, const Slice* slices, i64 slice_count, i64 chunk_slabs,
                           i32* map) {
  for_each(entries,
           [&](i64 c) { map[c] = i32(slice_holding(slices, slice_count, c * chunk_slabs)); });
}

}  // namespace sell

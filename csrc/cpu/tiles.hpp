// What a thread is given of a product: out = alpha * A X + beta * Y, on a range of tiles.
//
// A tile is kTileSlabs slabs of the layout, whatever the options and the threads. It sums the
// slices that start in it. A slice wider than a tile is cut into pieces of that width; each tile
// sums the piece that starts in it and leaves a carry, and those are added in order afterwards.
// So the bits do not depend on who takes which tile.
#pragma once

#include "core/dense.cuh"
#include "sell/format.cuh"

namespace sell::cpu {

constexpr u32 kTileSlabs = 256;

// Where a processor wants other prefetches than most do. Neither changes a result.
struct Habits {
  bool lets_entries_pass;  // by the caches, which are then left to x
  bool waits_for_x;        // and does not prefetch its scattered entries
};

template <class Value>
struct Matrix {
  const Slice* slices;
  const i32* row_list;
  const Sector* indices;
  const Value* values;
  const i32* chunk_slice_map;
  i64 chunks, chunk_slabs, index_sectors, rows, columns;
  Habits habits;

  SELL_INLINE i64 diagonal() const { return lesser(rows, columns); }
  SELL_INLINE i64 tiles() const { return ceil_div(chunks * chunk_slabs, kTileSlabs); }

  // Returns the slice that holds a tile's first slab or, past the end, the last slice.
  SELL_INLINE const Slice* first_slice(i64 tile) const {
    return slices + chunk_slice_map[lesser(tile * kTileSlabs / chunk_slabs, chunks)];
  }
};

// A piece is slabs [first, first + width) of a slice.
template <class Value>
struct Piece {
  const Matrix<Value>& a;
  const Slice& slice;
  i64 first, width;

  template <class Index>
  SELL_INLINE const Index* indices(int stride) const {
    return slice.indices_in<Index>(a.indices) + first * stride;
  }
};

template <class Value, class T>
struct Task {
  Matrix<Value> a;
  i64 count;         // the number of vectors
  Dense<const T> x;  // one of its strides is 1
  DenseOutput<T> output;
  T* carries;

  // A tile can hold a later piece of one wide slice and the first of the next.
  static constexpr i64 kCarriesPerTile = 2 * kLanes;

  // Returns where a wide slice keeps its rows' sums over one piece.
  SELL_INLINE T* carry(const Slice& slice, i64 piece, i64 vector) const {
    const i64 tile = slice.start / kTileSlabs + piece;
    return carries + (tile * count + vector) * kCarriesPerTile + (piece ? kLanes : 0);
  }
};

// tiles.cpp is compiled once for each of these.
struct avx512;
struct avx2;
struct portable;

template <class Simd, class Value, class T>
void sum_tiles(const Task<Value, T>& task, i64 first, i64 end);

}  // namespace sell::cpu

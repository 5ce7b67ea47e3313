// Several vectors' sums over some slabs of a slice, with the vectors side by side in a register.
#pragma once

#include <cstdlib>

#include "slab_entries.hpp"
#include "slab_values.hpp"

namespace sell::cpu {
namespace {

template <class T>
struct RowSums {
  using R = Register<T>;
  static constexpr int kGroup = 8;  // lanes at a time: enough to hide the latency of an addition

  const T* x;
  i64 stride;   // between the rows of x
  u32 present;  // a bit for each vector
  R* lanes;     // takes the sums

  // column_at(k, lane) is a slot's row of x, counted from `origin`; kAbsent for padding.
  template <class Kind, class Value, class Column>
  SELL_INLINE void sum_slots(const Piece<Value>& piece, const T* origin, Column column_at) const {
    SlabValues<Kind, Value> values(piece);
    for (int first = 0; first < kLanes; first += kGroup) {
      R sums[kGroup] = {};
      for (i64 k = 0; k < piece.width; ++k) {
        const auto group = values.template get<kGroup>(k, first);
#pragma GCC unroll 8
        for (int i = 0; i < kGroup; ++i) {
          const T* row = entry_or_zero(origin, column_at(k, first + i), stride);
          multiply_add(group[i], R::load_where(present, row), sums[i]);
        }
      }
#pragma GCC unroll 8
      for (int i = 0; i < kGroup; ++i) lanes[first + i] = sums[i];
    }
  }

  template <class Kind, class Value>
  SELL_LOOP void sum(Diagonals, Kind, const Piece<Value>& piece) const {
    const Diagonal* diagonals = piece.template indices<Diagonal>(1);
    const i64 row = piece.slice.row;
    sum_slots<Kind>(piece, x, [&](i64 k, int lane) {
      return diagonals[k].lanes >> lane & 1 ? row + diagonals[k].offset + lane : kNoColumn;
    });
  }

  template <class Index, class Kind, class Value>
  SELL_LOOP void sum_indexed(const Piece<Value>& piece, i64 base) const {
    const int leaders = piece.slice.index_stride();
    const Index* indices = piece.template indices<Index>(leaders);
    int places[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) places[lane] = piece.slice.index_place(lane);
    sum_slots<Kind>(piece, x + base * stride,
                    [&](i64 k, int lane) { return indices[k * leaders + places[lane]]; });
  }

  template <class Kind, class Value>
  SELL_INLINE void sum(Columns, Kind, const Piece<Value>& piece) const {
    sum_indexed<i32, Kind>(piece, 0);
  }

  template <class Kind, class Value>
  SELL_INLINE void sum(Offsets, Kind, const Piece<Value>& piece) const {
    sum_indexed<u16, Kind>(piece, piece.slice.base);
  }

  template <class Kind, class Value>
  SELL_INLINE void sum(HotColumns, Kind, const Piece<Value>&) const {
    std::abort();  // the plan gives a CPU no hot columns
  }

  template <class Value>
  SELL_INLINE void sum(const Piece<Value>& piece) const {
    with_kinds(piece, [&](auto indices, auto values) { sum(indices, values, piece); });
  }
};

}  // namespace
}  // namespace sell::cpu

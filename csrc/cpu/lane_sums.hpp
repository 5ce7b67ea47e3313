// One vector's sums over some slabs of a slice, with the lanes side by side in registers.
#pragma once

#include <cstdlib>
#include <initializer_list>

#include "slab_entries.hpp"
#include "slab_values.hpp"

namespace sell::cpu {
namespace {

template <class T>
struct LaneSums {
  using R = Register<T>;
  static constexpr int kRegisters = kLanes / R::kSize;

  R registers[kRegisters] = {};

  // Calls visit(register, its first lane), unrolled, so that the sums never go to memory.
  template <class Visit>
  SELL_INLINE void each(Visit visit) {
#pragma GCC unroll 32
    for (int i = 0; i < kRegisters; ++i) visit(registers[i], i * R::kSize);
  }

  // x_at(lane) is the register of x that goes with the lanes from there on.
  template <class Value, class X>
  SELL_INLINE void add_slab(const Value* values, X x_at) {
    each([&](R& sum, int lane) {
      const auto stored = load_vector<PartsOf<Value, R::kSize>>(values + lane);
      multiply_add_each<Value>(stored, x_at(lane), sum);
    });
  }

  template <class Value, class X>
  SELL_INLINE void add_slab(SameInAllLanes<Value> values, X x_at) {
    each([&](R& sum, int lane) { multiply_add(values.value, x_at(lane), sum); });
  }

  template <class Value, class X>
  SELL_INLINE void add_slab(InTable<Value> values, X x_at) {
    if constexpr (std::is_same_v<Value, double> && std::is_same_v<T, double>) {
      // A table starts a slab of values, so even a shorter one can be read that far.
      if (!any_in_slab(values.codes, [](auto codes) { return codes / kSmallTable != 0; })) {
        return each([&](R& sum, int lane) {
          const R found = look_up_small(values.table, values.codes + lane);
          multiply_add_each<Value>(found.reals, x_at(lane), sum);
        });
      }
    }
    each([&](R& sum, int lane) {
      const auto address = [&](int i) { return values.table + index_at(values.codes, lane + i); };
      multiply_add_each<Value>(gather<Value, R::kSize>(address), x_at(lane), sum);
    });
  }

  template <class Kind, class Value>
  SELL_LOOP static LaneSums of(Diagonals, Kind, const Piece<Value>& piece, const T* x) {
    LaneSums sums;
    SlabValues<Kind, Value> values(piece);
    const Diagonal* diagonals = piece.template indices<Diagonal>(1);
    x += piece.slice.row;
    // The outermost diagonals read parts of x that are in no near cache.
    const i64 rightmost = piece.slice.paired && piece.width > 1 ? 1 : piece.width - 1;
    for (const i64 k : {i64(0), rightmost}) {
      prefetch_ahead<kLanes * sizeof(T), 1024>(x + diagonals[k].offset);
    }
    for (i64 k = 0; k < piece.width; ++k) {
      const auto slab = values.template get<kLanes>(k, 0);
      const T* from = x + diagonals[k].offset;
      if (const u32 lanes = diagonals[k].lanes; lanes == kAllLanes) {
        sums.add_slab(slab, [&](int lane) { return R::load(from + lane); });
      } else {
        sums.add_slab(slab, [&](int lane) { return R::load_where(lanes >> lane, from + lane); });
      }
    }
    return sums;
  }

  // Sums slabs with an index for every lane, up to the first with padding. Returns their number.
  template <class Values, class Index>
  SELL_LOOP i64 sum_full_slabs(const Values& values, const Index* indices, i64 width, const T* x,
                               Scout scout) {
    LaneSums sums;
    i64 k = 0;
    for (; k < width && !has_padding(indices); ++k, indices += kLanes) {
      scout.prefetch(x, indices);
      sums.add_slab(values.template get<kLanes>(k, 0), [&](int lane) {
        return R::gather([&](int i) { return x + index_at(indices, lane + i); });
      });
    }
    *this = sums;
    return k;
  }

  // Adds slabs [first, end), whose leaders' entries of x have been collected.
  template <class Values>
  SELL_LOOP void add_collected(const Values& values, i64 first, i64 end, const T* entries,
                               const Leaders<T>& leaders) {
    LaneSums sums = *this;
    for (i64 k = first; k < end; ++k, entries += leaders.count) {
      sums.add_slab(values.template get<kLanes>(k, 0),
                    [&](int lane) { return leaders.spread(entries, lane); });
    }
    *this = sums;
  }

  // Padding comes last in every lane. From there on, and with shared columns from the start, x is
  // read for a batch of slabs before they are summed.
  template <class Index, class Kind, class Value>
  static SELL_INLINE LaneSums of_indexed(const Piece<Value>& piece, const T* x) {
    constexpr i64 kBatch = 64;
    const SlabValues<Kind, Value> values(piece);
    const Index* indices = piece.template indices<Index>(piece.slice.index_stride());
    const Scout scout(piece, indices);
    LaneSums sums;
    i64 k = 0;
    if (piece.slice.leaders == kAllLanes) {
      k = sums.sum_full_slabs(values, indices, piece.width, x, scout);
    }
    if (k == piece.width) return sums;
    const Leaders<T> leaders(piece.slice);
    alignas(64) T entries[kBatch * kLanes];
    for (; k < piece.width; k += kBatch) {
      const i64 end = lesser(k + kBatch, piece.width);
      collect(x, indices + k * leaders.count, (end - k) * leaders.count, scout, entries);
      sums.add_collected(values, k, end, entries, leaders);
    }
    return sums;
  }

  template <class Kind, class Value>
  static SELL_INLINE LaneSums of(Columns, Kind, const Piece<Value>& piece, const T* x) {
    return of_indexed<i32, Kind>(piece, x);
  }

  template <class Kind, class Value>
  static SELL_INLINE LaneSums of(Offsets, Kind, const Piece<Value>& piece, const T* x) {
    return of_indexed<u16, Kind>(piece, x + piece.slice.base);
  }

  template <class Kind, class Value>
  static SELL_INLINE LaneSums of(HotColumns, Kind, const Piece<Value>&, const T*) {
    std::abort();  // the plan gives a CPU no hot columns
  }

  template <class Value>
  static SELL_INLINE LaneSums of(const Piece<Value>& piece, const T* x) {
    return with_kinds(piece,
                      [&](auto indices, auto values) { return of(indices, values, piece, x); });
  }
};

}  // namespace
}  // namespace sell::cpu

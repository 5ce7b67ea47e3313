// How a CPU finds the values of a slice, for each kind of values.
#pragma once

#include "prefetch.hpp"
#include "sell/format.cuh"
#include "simd.hpp"
#include "tiles.hpp"

namespace sell::cpu {
namespace {

// `get<COUNT>(k, lane)` returns the values of COUNT lanes in slab k of a piece, as something that
// can be indexed. It is valid until the next call.
template <class Kind, class Value>
struct SlabValues {
  static_assert(sizeof(Kind) == 0, "each kind of values needs a specialisation");
};

template <class Value>
struct SlabValues<ValuePerSlot, Value> {
  const Value* values;
  bool pass;  // Only reads of x by whole columns need the room in the caches.

  SELL_INLINE SlabValues(const Piece<Value>& piece)
      : values(piece.slice.values_in(piece.a.values) + piece.first * kLanes),
        pass(piece.a.habits.lets_entries_pass && piece.slice.encoding == Encoding::kColumns) {}

  template <int COUNT>
  SELL_INLINE const Value* get(i64 k, int lane) const {
    const Value* stored = values + k * kLanes + lane;
    if (COUNT == kLanes && pass) {
      prefetch_ahead<COUNT * sizeof(Value), 2048, kPassing>(stored);
    } else if constexpr (COUNT == kLanes) {
      prefetch_across_pages<COUNT * sizeof(Value)>(stored);
    } else {  // a block of vectors, which takes the values more slowly
      prefetch_ahead<COUNT * sizeof(Value)>(stored);
    }
    return stored;
  }
};

template <class Value>
struct SameInAllLanes {
  Value value;

  SELL_INLINE Value operator[](int) const { return value; }
};

template <class Value>
struct SlabValues<ValuePerSlab, Value> {
  i64 step;  // 0 for a table of one value
  const Value* values;

  SELL_INLINE SlabValues(const Piece<Value>& piece)
      : step(piece.slice.encoding == Encoding::kStencil),
        values(piece.slice.values_in(piece.a.values) + piece.first * step) {}

  template <int COUNT>
  SELL_INLINE SameInAllLanes<Value> get(i64 k, int) const {
    return {values[k * step]};
  }
};

template <class Value>
struct SlabValues<ValueInBand, Value> {
  const BandPlace* places;
  const Value* values;
  Value conjugates[kIsComplex<Value> ? kLanes : 1];

  SELL_INLINE SlabValues(const Piece<Value>& piece)
      : places(piece.slice.band_places_in(piece.a.indices) + piece.first),
        values(piece.a.values + piece.slice.row) {}

  template <int COUNT>
  SELL_INLINE const Value* get(i64 k, int lane) {
    const Value* stored = values + places[k].place + lane;
    // Each band is a stream of its own, so the next slice is far enough ahead.
    prefetch_ahead<COUNT * sizeof(Value), 2 * kLanes * sizeof(Value)>(stored);
    if constexpr (kIsComplex<Value>) {
      if (places[k].conjugated) {
        for (int i = 0; i < COUNT; ++i) conjugates[i] = {stored[i].re, -stored[i].im};
        return conjugates;
      }
    }
    return stored;
  }
};

template <class Value>
struct InTable {
  const Value* table;
  const u16* codes;

  SELL_INLINE Value operator[](int lane) const { return table[codes[lane]]; }
};

SELL_LOOP void widen(const u8* __restrict codes, i64 slabs, u16* __restrict to) {
  for (; slabs > 0; --slabs, codes += kLanes, to += kLanes) {
    prefetch_ahead<1, 4096>(codes);
    for (int lane = 0; lane < kLanes; ++lane) to[lane] = codes[lane];
  }
}

// Codes of one byte are widened first, so that one copy of each loop serves both sizes.
template <class Value>
struct SlabValues<ValueInTable, Value> {
  const Value* table;
  const u16* codes;
  alignas(64) u16 widened[kTileSlabs * kLanes];

  SELL_INLINE SlabValues(const Piece<Value>& piece) : table(piece.slice.values_in(piece.a.values)) {
    const u8* stored = piece.slice.codes_in(piece.a.values);
    if (piece.slice.code_bytes == 2) {
      codes = reinterpret_cast<const u16*>(stored) + piece.first * kLanes;
    } else {
      widen(stored + piece.first * kLanes, piece.width, widened);
      codes = widened;
    }
  }

  template <int COUNT>
  SELL_INLINE InTable<Value> get(i64 k, int lane) const {
    prefetch_ahead<1>(codes + k * kLanes);
    return {table, codes + k * kLanes + lane};
  }
};

// Returns use(the piece's kind of indices, the kind of its SlabValues).
template <class Value, class Use>
SELL_INLINE auto with_kinds(const Piece<Value>& piece, Use use) {
  return with_encoding(piece.slice.encoding, [&](auto index_kind, auto value_kind) {
    if constexpr (std::is_same_v<decltype(value_kind), ValueInTable>) {
      if (piece.slice.code_bytes == 0) return use(index_kind, ValuePerSlab{});
    }
    return use(index_kind, value_kind);
  });
}

}  // namespace
}  // namespace sell::cpu

// The encodings of a slice. Each is a kind of indices and a kind of values.
//
// Code that depends on the encoding goes through `with_encoding`, and has an overload or a
// specialisation for each kind and no catch-all. So every place that lacks a new kind fails to
// compile, with any compiler and any flags.
#pragma once

#include "core/prelude.cuh"

namespace sell {

// Padding has the value 0 and an index that no column has, so it never reads x.
constexpr i32 kNoColumn = -1;
constexpr u16 kNoOffset = 0xffff;

// Turns a place in `hot_columns` into the code that is stored for it, and the code back again.
SELL_INLINE i32 hot_code(i32 place) { return -2 - place; }

struct alignas(8) Diagonal {
  i32 offset;  // column minus row
  u32 lanes;   // the rows that have an entry on it
};

// The kinds of indices. Those derived from IndexPerSlot store an Index for each leader in each
// slab, and have a row's entries in order with its padding last.
template <class Index>
struct IndexPerSlot {};

struct Columns : IndexPerSlot<i32> {};     // the column itself
struct HotColumns : IndexPerSlot<i32> {};  // the same, or the hot_code of one in `hot_columns`
struct Offsets : IndexPerSlot<u16> {};     // the column minus the slice's `base`
struct Diagonals {};                       // a Diagonal per slab, and no index per slot

// The kinds of values. If one stored value can stand for several entries (kShared), every slot gets
// a value of its own before the values change. Whatever padding reads is finite.
struct ValuePerSlot {
  static constexpr bool kShared = false, kHasCodes = false, kHasBandPlaces = false;
};

struct SharedValues {
  static constexpr bool kShared = true, kHasCodes = false, kHasBandPlaces = false;
};

struct ValuePerSlab : SharedValues {};

// Each slot has a code, which is a place in its table; see tables.cuh.
struct ValueInTable : SharedValues {
  static constexpr bool kHasCodes = true;
};

// Each diagonal has a BandPlace; see bands.cuh.
struct ValueInBand : SharedValues {
  static constexpr bool kHasBandPlaces = true;
};

// Row r's value on a diagonal is `values[r + place]`, or its conjugate.
struct BandPlace {
  u32 place : 31;
  u32 conjugated : 1;
};

// The enum and the only switch over it are both made from this list. A test holds
// _sell/slice_layout.py to it.
#define SELL_FOR_EACH_ENCODING(DO)               \
  DO(kColumns, Columns, ValuePerSlot)            \
  DO(kHotColumns, HotColumns, ValuePerSlot)      \
  DO(kOffsets, Offsets, ValuePerSlot)            \
  DO(kDiagonals, Diagonals, ValuePerSlot)        \
  DO(kStencil, Diagonals, ValuePerSlab)          \
  DO(kMirrored, Diagonals, ValueInBand)          \
  DO(kCodedColumns, Columns, ValueInTable)       \
  DO(kCodedHotColumns, HotColumns, ValueInTable) \
  DO(kCodedOffsets, Offsets, ValueInTable)       \
  DO(kCodedDiagonals, Diagonals, ValueInTable)

#define SELL_ENUMERATOR(name, Indices, Values) name,
enum class Encoding : u32 { SELL_FOR_EACH_ENCODING(SELL_ENUMERATOR) };
#undef SELL_ENUMERATOR

#define SELL_ENCODING_OF(name, Indices, Values) \
  SELL_INLINE Encoding encoding_of(Indices, Values) { return Encoding::name; }
SELL_FOR_EACH_ENCODING(SELL_ENCODING_OF)
#undef SELL_ENCODING_OF

// Returns use(the encoding's kind of indices, its kind of values).
template <class Use>
SELL_INLINE auto with_encoding(Encoding encoding, Use use) {
#define SELL_CASE(name, Indices, Values) \
  case Encoding::name: return use(Indices{}, Values{});
  switch (encoding) { SELL_FOR_EACH_ENCODING(SELL_CASE) }
#undef SELL_CASE
  __builtin_unreachable();
}

SELL_INLINE bool shares_values(Encoding encoding) {
  return with_encoding(encoding, [](auto, auto kind) { return decltype(kind)::kShared; });
}

SELL_INLINE bool has_band_places(Encoding encoding) {
  return with_encoding(encoding, [](auto, auto kind) { return decltype(kind)::kHasBandPlaces; });
}

// Returns the encoding with the same indices and this kind of values.
template <class ValueKind>
SELL_INLINE Encoding with_values(Encoding encoding, ValueKind kind) {
  return with_encoding(encoding, [&](auto indices, auto) { return encoding_of(indices, kind); });
}

}  // namespace sell

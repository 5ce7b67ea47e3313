// How a thread decodes its lane of a slice, for each kind of indices and each kind of values.
//
// A slot is read in two steps, each of which waits for memory. First `index(k)` and `value_key(k)`
// load what the lane has k slabs ahead. Then `value(key)` gives the value, and `gather(index)` the
// entry of x that goes with it. `column(index)` returns that entry's number instead: kNoColumn for
// padding, and the hot_code of a hot column.
#pragma once

#include "core/hardware.cuh"
#include "sell/format.cuh"
#include "sell/value_bits.cuh"

namespace sell {

template <class Value, class T>
struct Operands {
  const Sector* indices;
  const Value* values;
  const T* x;
  const T* hot_x;  // a 0 for padding, then x at the hot columns
};

// Where one test serves several loads, or a wide one, padding reads this instead of x.
__device__ const complex128 kZero[kRun * kLanes]{};

template <class T>
SELL_INLINE const T* entry_or_zero(const T* entry, bool present) {
  return present ? entry : reinterpret_cast<const T*>(kZero);
}

template <class Index>
struct SlotIndexReader {
  const Index* indices;
  int stride;

  SELL_INLINE SlotIndexReader(const Sector* all_indices, const Slice& slice, int lane)
      : indices(slice.indices_in<Index>(all_indices) + slice.index_place(lane)),
        stride(slice.index_stride()) {}

  SELL_INLINE void advance_indices(i64 slabs) { indices += slabs * stride; }
  SELL_INLINE i32 index(int k) const { return load_once(indices + k * stride); }
};

template <class Kind, class Value, class T>
struct IndexReader;

template <class Value, class T>
struct IndexReader<Columns, Value, T> : SlotIndexReader<i32> {
  const T* x;

  SELL_INLINE IndexReader(const Operands<Value, T>& operands, const Slice& slice, int lane)
      : SlotIndexReader(operands.indices, slice, lane), x(operands.x) {}

  SELL_INLINE i32 column(i32 index) const { return index; }
  SELL_INLINE T gather(i32 index) const {
    return load_or_zero(element(x, index), index != kNoColumn);
  }
};

template <class Value, class T>
struct IndexReader<HotColumns, Value, T> : SlotIndexReader<i32> {
  const T *x, *hot_x;

  SELL_INLINE IndexReader(const Operands<Value, T>& operands, const Slice& slice, int lane)
      : SlotIndexReader(operands.indices, slice, lane), x(operands.x), hot_x(operands.hot_x) {}

  SELL_INLINE i32 column(i32 index) const { return index; }
  // This is a generic load, since hot_x may be in shared memory.
  SELL_INLINE T gather(i32 index) const {
    return *(index > kNoColumn ? element(x, index) : element(hot_x, hot_code(index) + 1));
  }
};

template <class Value, class T>
struct IndexReader<Offsets, Value, T> : SlotIndexReader<u16> {
  const T* x;
  i32 base;

  SELL_INLINE IndexReader(const Operands<Value, T>& operands, const Slice& slice, int lane)
      : SlotIndexReader(operands.indices, slice, lane),
        x(operands.x + slice.base),
        base(slice.base) {}

  SELL_INLINE i32 column(i32 index) const { return index == kNoOffset ? kNoColumn : base + index; }
  SELL_INLINE T gather(i32 index) const {
    return load_or_zero(element(x, index), index != kNoOffset);
  }
};

template <class Value, class T>
struct IndexReader<Diagonals, Value, T> {
  const Diagonal* diagonals;
  const T* x;
  u32 lane_bit;
  i32 row;

  SELL_INLINE IndexReader(const Operands<Value, T>& operands, const Slice& slice, int lane)
      : diagonals(slice.indices_in<Diagonal>(operands.indices)),
        x(operands.x + slice.row + lane),
        lane_bit(1u << lane),
        row(slice.row + lane) {}

  SELL_INLINE void advance_indices(i64 slabs) { diagonals += slabs; }
  // Many slices share their diagonals, so this load should stay cached.
  SELL_INLINE Diagonal index(int k) const { return diagonals[k]; }
  SELL_INLINE i32 column(Diagonal diagonal) const {
    return diagonal.lanes & lane_bit ? row + diagonal.offset : kNoColumn;
  }
  SELL_INLINE const T* address(Diagonal diagonal) const {
    return entry_or_zero(element(x, diagonal.offset), diagonal.lanes & lane_bit);
  }
  SELL_INLINE T gather(Diagonal diagonal) const {
    return load_or_zero(element(x, diagonal.offset), diagonal.lanes & lane_bit);
  }
};

template <class Kind, class Value, class T>
struct ValueReader;

template <class Value, class T>
struct ValueReader<ValuePerSlot, Value, T> {
  const Value* values;

  SELL_INLINE ValueReader(const Operands<Value, T>& operands, const Slice& slice, int lane)
      : values(slice.values_in(operands.values) + lane) {}

  SELL_INLINE void advance_values(i64 slabs) { values += slabs * kLanes; }
  SELL_INLINE Value value_key(int k) const { return load_once(values + k * kLanes); }
  SELL_INLINE Value value(Value key) const { return key; }
};

template <class Value, class T>
struct ValueReader<ValuePerSlab, Value, T> {
  const Value* values;

  SELL_INLINE ValueReader(const Operands<Value, T>& operands, const Slice& slice, int)
      : values(slice.values_in(operands.values)) {}

  SELL_INLINE void advance_values(i64 slabs) { values += slabs; }
  // Many slices share these values, so this load should stay cached.
  SELL_INLINE Value value_key(int k) const { return load_cached(values + k); }
  SELL_INLINE Value value(Value key) const { return key; }
};

template <class Value, class T>
struct ValueReader<ValueInBand, Value, T> {
  const u32* places;  // each BandPlace as a word, or the compiler would move it byte by byte
  const Value* values;

  SELL_INLINE ValueReader(const Operands<Value, T>& operands, const Slice& slice, int lane)
      : places(reinterpret_cast<const u32*>(slice.band_places_in(operands.indices))),
        values(operands.values + slice.row + lane) {}

  SELL_INLINE void advance_values(i64 slabs) { places += slabs; }
  SELL_INLINE u32 value_key(int k) const { return places[k]; }
  // Another row reads the same value, so this load should stay cached.
  SELL_INLINE Value value(u32 key) const {
    const u32 place = kIsComplex<Value> ? key & 0x7fffffff : key;
    return conjugate_if(key >> 31, load_cached(element(values, place)));
  }
};

// One path serves codes of all sizes: a lane loads the word that holds its code, and picks bytes.
template <class Value, class T>
struct ValueReader<ValueInTable, Value, T> {
  const Value* table;
  const u32* words;
  u32 slab_words, selector;

  SELL_INLINE ValueReader(const Operands<Value, T>& operands, const Slice& slice, u32 lane)
      : table(slice.values_in(operands.values)),
        words(reinterpret_cast<const u32*>(slice.codes_in(operands.values)) +
              lane * slice.code_bytes / 4),
        slab_words(opaque(slice.code_bytes * kLanes / 4)),
        selector(slice.code_bytes == 2 ? 0x4410 + 0x22 * (lane % 2) : 0x4440 + lane % 4) {}

  SELL_INLINE void advance_values(i64 slabs) { words += slabs * slab_words; }
  SELL_INLINE u32 value_key(int k) const {
    return slab_words ? load_once(words + i64(k) * slab_words) : 0;
  }
  SELL_INLINE Value value(u32 word) const {
    return load_cached(element(table, __byte_perm(word, 0, selector)));
  }
};

// A size of code that is known in advance spares each slab three of its thirteen instructions.
template <class Code>
struct CodeOfType {};
struct NoCode {};

template <class Code, class Value, class T>
struct ValueReader<CodeOfType<Code>, Value, T> {
  const Value* table;
  const Code* codes;

  SELL_INLINE ValueReader(const Operands<Value, T>& operands, const Slice& slice, u32 lane)
      : table(slice.values_in(operands.values)),
        codes(reinterpret_cast<const Code*>(slice.codes_in(operands.values)) + lane) {}

  SELL_INLINE void advance_values(i64 slabs) { codes += slabs * kLanes; }
  SELL_INLINE u32 value_key(int k) const { return load_once(codes + k * kLanes); }
  SELL_INLINE Value value(u32 code) const { return load_cached(element(table, code)); }
};

template <class Value, class T>
struct ValueReader<NoCode, Value, T> {
  Value only;

  SELL_INLINE ValueReader(const Operands<Value, T>& operands, const Slice& slice, int)
      : only(load_cached(slice.values_in(operands.values))) {}

  SELL_INLINE void advance_values(i64) {}
  SELL_INLINE NoCode value_key(int) const { return {}; }
  SELL_INLINE Value value(NoCode) const { return only; }
};

template <class IndexKind, class ValueKind, class Value, class T>
struct Reader : IndexReader<IndexKind, Value, T>, ValueReader<ValueKind, Value, T> {
  SELL_INLINE Reader(const Operands<Value, T>& operands, const Slice& slice, int lane)
      : IndexReader<IndexKind, Value, T>(operands, slice, lane),
        ValueReader<ValueKind, Value, T>(operands, slice, lane) {}

  SELL_INLINE void advance(i64 slabs) {
    this->advance_indices(slabs);
    this->advance_values(slabs);
  }
};

// Which readers a kernel has for values in tables.
enum class TableReaders { kNone, kOneForAll, kByCodeSize };

// Calls `use` with this lane's reader for a slice.
template <TableReaders READERS = TableReaders::kOneForAll, class Value, class T, class Use>
SELL_INLINE auto with_reader(const Operands<Value, T>& operands, const Slice& slice, Use use) {
  return with_encoding(slice.encoding, [&](auto index_kind, auto value_kind) {
    const auto read = [&](auto kind) {
      return use(
          Reader<decltype(index_kind), decltype(kind), Value, T>(operands, slice, threadIdx.x));
    };
    if constexpr (!decltype(value_kind)::kHasCodes || READERS == TableReaders::kOneForAll) {
      return read(value_kind);
    } else if constexpr (READERS == TableReaders::kByCodeSize) {
      if (slice.code_bytes == 0) return read(NoCode{});
      return slice.code_bytes == 1 ? read(CodeOfType<u8>{}) : read(CodeOfType<u16>{});
    } else {
      __builtin_unreachable();
      return T{};
    }
  });
}

}  // namespace sell

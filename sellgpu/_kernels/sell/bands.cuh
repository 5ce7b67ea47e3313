// A symmetric or Hermitian matrix whose entries lie on few diagonals stores each value once.
//
// A band is a whole diagonal of the upper triangle, with a value for every row and 0 where a row
// has no entry. Row r finds its entry on diagonal -k in row r - k of band k. That load coalesces
// like any other, and the cache still holds it from its first use.
#pragma once

#include "csr/pattern.cuh"
#include "sell/encodings.cuh"
#include "sell/value_bits.cuh"

namespace sell {

struct Bands {
  const i32* offsets;  // ascending, from 0
  i64 count, length;   // each is at least as long as the matrix
  bool hermitian;

  // Band 0 has no mirror image, so no place is negative.
  SELL_INLINE BandPlace place_in(i64 band, i32 offset) const {
    return {u32(band * length + lesser(offset, 0)), hermitian && offset < 0};
  }

  SELL_INLINE BandPlace place_of(i32 offset) const {
    const auto is_before = [&](i64 band) { return offsets[band] < greater(offset, -offset); };
    return place_in(partition_point(0, count, is_before), offset);
  }
};

template <class Value>
SELL_INLINE Value band_value(const Value* bands, BandPlace where, i64 row) {
  return conjugate_if(where.conjugated, bands[row + where.place]);
}

// What `sample_symmetry` says of one entry. _sell/bands.py has its twin.
struct SymmetrySample {
  u64 value_hash;
  i32 offset;
  u16 is_mirrored, is_conjugated;
};

// Looks at entries all over a square matrix, at no fixed spacing that a pattern could follow.
template <class Value>
__global__ void sample_symmetry(i64 count, i64 rows, Csr<Value> a, SymmetrySample* samples) {
  for_each(count, [&](i64 i) {
    u64 scrambled = 1, value_hash = 1;
    mix_into(scrambled, u64(i));
    const i64 entry = i64((scrambled >> 16) % u64(a.indptr[rows]));
    const i32 row = row_of_entry(a.indptr, rows, entry), column = a.columns[entry];
    const i64 twin = find_entry(a.indptr, a.columns, column, row);
    const auto mirrors = [&](bool conjugated) {
      return twin >= 0 && same_bits(a.values[entry], conjugate_if(conjugated, a.values[twin]));
    };
    mix_into(value_hash, a.values[entry]);
    samples[i] = {value_hash, column - row, mirrors(false), mirrors(true)};
  });
}

// An item is one row of the bands. They hold only finite values, since padding reads them too.
template <class Value>
__global__ void fill_bands(i64 length, const i32* offsets, i64 count, i64 rows, Csr<Value> a,
                           Value* values) {
  for_each(length, [&](i64 row) {
    i64 entry = a.indptr[lesser(row, rows)];
    const i64 end = a.indptr[lesser(row + 1, rows)];
    for (i64 band = 0; band < count; ++band) {
      const i64 column = row + offsets[band];
      while (entry < end && a.columns[entry] < column) ++entry;
      const bool fits = entry < end && a.columns[entry] == column && is_finite(a.values[entry]);
      values[band * length + row] = fits ? a.values[entry] : Value{};
    }
  });
}

// `in_bands` has a flag for every 32 rows. It is cleared unless the bands hold all their values.
template <class Value>
__global__ void check_bands(i64 rows, const i32* offsets, i64 count, i64 length, i64 hermitian,
                            Csr<Value> a, const Value* values, u8* in_bands) {
  const Bands bands{offsets, count, length, hermitian != 0};
  for_each(rows, [&](i64 row) {
    i64 band = count - 1;  // a row walks down the bands to its diagonal, and then up again
    for (i64 entry = a.indptr[row]; entry < a.indptr[row + 1]; ++entry) {
      const i32 offset = i32(a.columns[entry] - row), upper = greater(offset, -offset);
      while (offsets[band] > upper) --band;
      while (offsets[band] < upper && band + 1 < count) ++band;
      if (offsets[band] != upper ||
          !same_bits(a.values[entry], band_value(values, bands.place_in(band, offset), row))) {
        in_bands[row / kLanes] = 0;
        return;
      }
    }
  });
}

}  // namespace sell

// Assembly: each stored value is a sum of input values. _csr/triplets.py builds the lists.
//
// Entry e is the sum of terms [starts[e], starts[e + 1]), from left to right; with no `starts`, it
// is term e. A term is a position among the input values, with its top bit set if it is negated.
#pragma once

#include "core/arithmetic.cuh"
#include "core/findings.cuh"

namespace sell {

template <class Index>
constexpr Index kNegated = Index(1) << (8 * sizeof(Index) - 1);

// Triplets come in dense blocks of p rows by q columns, as from finite elements; single triplets
// are blocks of 1 by 1. Each block has p row indices and q column indices.
struct TripletBlocks {
  i64 p, q;

  SELL_INLINE i64 row_position(i64 triplet) const { return q == 1 ? triplet : triplet / q; }
  SELL_INLINE i64 column_position(i64 triplet) const {
    return p == 1 ? triplet : triplet / (p * q) * q + triplet % q;
  }
};

// Keys sort triplets by row and then by column. Those with a negative index come last.
template <class Index>
__global__ void make_keys(i64 count, i64 p, i64 q, const Index* rows, const Index* columns,
                          i64 height, i64 width, i64* keys) {
  const TripletBlocks blocks{p, q};
  for_each(count, [&](i64 i) {
    const i64 row = rows[blocks.row_position(i)], column = columns[blocks.column_position(i)];
    keys[i] = row < 0 || column < 0 ? height * width : row * width + column;
  });
}

template <class>
__global__ void columns_of_keys(i64 count, const i64* keys, i64 width, i32* columns) {
  for_each(count, [&](i64 i) { columns[i] = i32(keys[i] % width); });
}

// Negates each term whose row or column, but not both, has its flag set.
template <class Index>
__global__ void sign_terms(i64 count, i64 p, i64 q, const u8* row_flips, const u8* column_flips,
                           Index* terms) {
  const TripletBlocks blocks{p, q};
  for_each(count, [&](i64 t) {
    if (row_flips[blocks.row_position(terms[t])] !=
        column_flips[blocks.column_position(terms[t])]) {
      terms[t] |= kNegated<Index>;
    }
  });
}

// The input values are `stride` apart in `given`.
template <class Index, class T>
SELL_INLINE T value_of_term(Index term, const T* given, i64 stride) {
  const T value = given[i64(term & ~kNegated<Index>) * stride];
  return term & kNegated<Index> ? negated(value) : value;
}

// Stores or adds the sum of terms [first, end). `sum` starts as the value of the first.
template <class Index, class T, class Value>
SELL_INLINE void finish_sum(T sum, const Index* terms, i64 first, i64 end, const T* given,
                            i64 stride, bool negates, bool adds, Value& stored) {
#pragma unroll 4
  for (i64 t = first + 1; t < end; ++t) add(value_of_term(terms[t], given, stride), sum);
  if (negates) sum = negated(sum);
  if (adds) multiply_add(stored, T(1), sum);
  convert(sum, stored);
}

// Entry e goes to target[slots[e]], or to target[e] with no `slots`. The types are real: a complex
// number is two parts, and an item is one part of one entry.
template <class Value, class T, class Index>
__global__ void sum_terms(i64 items, i64 is_complex, i64 conjugates, i64 adds, const Index* slots,
                          const Index* starts, const Index* terms, const T* given, Value* target) {
  for_each(items, [&](i64 item) {
    const i64 entry = item >> is_complex, part = item & is_complex;
    Value& stored = target[slots ? (i64(slots[entry]) << is_complex) + part : item];
    const i64 first = starts ? starts[entry] : entry, end = starts ? starts[entry + 1] : entry + 1;
    const i64 stride = 1 + is_complex;
    const T sum = value_of_term(terms[first], given + part, stride);
    finish_sum(sum, terms, first, end, given + part, stride, part & conjugates, adds, stored);
  });
}

// The next two kernels reorder the lists: entry e of the new lists is entry order[e] of the old.
template <class Index>
__global__ void count_reordered_terms(i64 entries, const i64* order, const Index* starts,
                                      i64* counts) {
  for_each(entries,
           [&](i64 entry) { counts[entry] = starts[order[entry] + 1] - starts[order[entry]]; });
}

template <class Index>
__global__ void reorder_terms(i64 entries, const i64* order, const Index* starts,
                              const Index* terms, const Index* new_starts, Index* new_terms) {
  for_each(entries, [&](i64 entry) {
    const Index* from = terms + starts[order[entry]];
    for (Index t = new_starts[entry]; t < new_starts[entry + 1]; ++t) new_terms[t] = *from++;
  });
}

}  // namespace sell

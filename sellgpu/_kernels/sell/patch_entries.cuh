// Reads and changes the entries of a layout in patches, for _sell/patch_layout.py.
//
// Slot s has the entry number 2 s + 2, and its mirror image the next. Number 0 is for no entry.
#pragma once

#include "csr/terms.cuh"
#include "csr/views.cuh"
#include "sell/patches.cuh"

namespace sell {

SELL_INLINE u32 entry_number(u32 slot) { return 2 * slot + 2; }

// Calls visit(slot, word) for the slots of the lane at a position, up to its padding.
template <class Visit>
SELL_INLINE void for_each_slot(i64 position, Addresses addresses, const u32* slab_starts,
                               const u16* words, Visit visit) {
  const u32* starts = slab_starts + position / kLanes;
  for (u32 slot = starts[0] * kLanes + position % kLanes, end = starts[1] * kLanes;
       slot < end && words[slot] != addresses.zero(); slot += kLanes) {
    visit(slot, words[slot]);
  }
}

template <class>
__global__ void measure_patch_rows(i64 positions, i64 patch_rows, const u32* slab_starts,
                                   const Lane* lanes, const u16* words, i64 rows,
                                   const i32* row_numbers, i64* lengths) {
  const Addresses addresses{u32(patch_rows), 0};
  for_each(positions, [&](i64 i) {
    const Numbering numbers{row_numbers, nullptr, i32(i - addresses.row_of(u32(i)))};
    const u32 own = lanes[i].row();
    if (numbers.first + own >= rows) return;
    i64 length = lanes[numbers.first + own].received();
    for_each_slot(i, addresses, slab_starts, words, [&](u32, u32) { ++length; });
    lengths[numbers.row(own)] = length;
  });
}

// Lists each row's columns and entry numbers: those of its own slots from the front, and those of
// its inboxes from the back.
template <class>
__global__ void list_patch_entries(i64 positions, i64 patch_rows, const u32* slab_starts,
                                   const Lane* lanes, const u16* words, i64 rows,
                                   const i32* row_numbers, const i32* halo, const i64* halo_starts,
                                   i64 room, CsrOut<u32> out) {
  const Addresses addresses{u32(patch_rows), u32(room)};
  for_each(positions, [&](i64 i) {
    const u32 patch = u32(i) / addresses.patch_rows, own = lanes[i].row();
    const Numbering numbers{row_numbers, halo + halo_starts[patch], i32(patch * patch_rows)};
    if (numbers.first + own >= rows) return;
    const i32 row = numbers.row(own);
    i64 next = out.indptr[row];
    for_each_slot(i, addresses, slab_starts, words, [&](u32 slot, u32 word) {
      const bool is_inside = is_pair(word) || word < addresses.patch_rows;
      const i32 column =
          is_inside ? numbers.row(addresses.row_of(word)) : numbers.halo[word - addresses.halo(0)];
      out.columns[next] = column, out.values[next++] = entry_number(slot);
      if (!is_pair(word)) return;
      const i64 twin = out.indptr[column + 1] - addresses.inbox_of(address_of(word));
      out.columns[twin] = row, out.values[twin] = entry_number(slot) + 1;
    });
  });
}

// `diagonal` starts as zeros.
template <class Value>
__global__ void read_patch_diagonal(i64 positions, i64 patch_rows, const u32* slab_starts,
                                    const Lane* lanes, const u16* words, const i32* row_numbers,
                                    const Value* values, Value* diagonal) {
  const Addresses addresses{u32(patch_rows), 0};
  for_each(positions, [&](i64 i) {
    const Numbering numbers{row_numbers, nullptr, i32(i - addresses.row_of(u32(i)))};
    for_each_slot(i, addresses, slab_starts, words, [&](u32 slot, u32 word) {
      if (word == lanes[i].row()) diagonal[numbers.row(word)] = values[slot];
    });
  });
}

template <class Value>
SELL_INLINE Value mirror_at(u32 slot, u32 word, Value value, const Value* mirrors, bool hermitian) {
  return code_of(word) == kApart ? mirrors[slot] : mirror_of(value, code_of(word), hermitian);
}

// Copies the values of the entries with those `numbers`. Each item takes every `items`-th. With
// `seen`, it does so only if they have changed since it last did.
template <class Value>
__global__ void copy_patch_values(i64 items, const u16* words, const Value* values,
                                  const Changes<Value>* changes, i64 hermitian, i64 count,
                                  const u32* numbers, u64* seen, Value* copies) {
  for_each(items, [&](i64 item) {
    if (seen && seen[item] == changes->count) return;
    if (seen) seen[item] = changes->count;
    const Value* mirrors = changes->mirrors;
#pragma unroll 4
    for (i64 i = item; i < count; i += items) {
      const u32 number = numbers[i], slot = number / 2 - 1;
      const Value value = number ? values[slot] : Value{};
      copies[i] = number % 2 ? mirror_at(slot, words[slot], value, mirrors, hermitian) : value;
    }
  });
}

template <class Real>
SELL_INLINE Real& part_of(Real& value, int) {
  return value;
}

template <class Real>
SELL_INLINE Real& part_of(Complex<Real>& value, int part) {
  return part ? value.im : value.re;
}

// Does as `sum_terms` does, for both entries of each slot. The lists go by entry number, and
// leave out the odd ones unless the matrix `has_pairs`. With no `starts`, a term with all bits set
// is none. `given` has the real and imaginary parts in turn.
template <class Value, class Real, class Index>
__global__ void refill_patches(i64 slots, u16* words, Value* values, Changes<Value>* changes,
                               i64 hermitian, i64 has_pairs, i64 conjugates, i64 adds,
                               const Index* starts, const Index* terms, const Real* given) {
  constexpr int kParts = kIsComplex<Value> ? 2 : 1;
  for_each(slots, [&](i64 slot) {
    if (slot == 0) ++changes->count;
    const u32 word = has_pairs ? words[slot] : 0;
    // The first terms of both entries are loaded together.
    i64 first[2] = {}, end[2] = {};
    Real sums[2][kParts];
    for (int side = 0; side < 2; ++side) {
      if (side > has_pairs) break;
      const i64 number = (entry_number(u32(slot)) + side) >> !has_pairs;
      first[side] = starts ? starts[number] : number;
      end[side] = starts ? starts[number + 1] : number + (terms[number] != ~Index(0));
    }
    for (int i = 0; i < 2 * kParts; ++i) {
      const int side = i / kParts, part = i % kParts;
      const Index term = first[side] < end[side] ? terms[first[side]] : 0;
      sums[side][part] = value_of_term(term, given + part, kParts);
    }
    Value pair[2] = {};
    if (adds) pair[0] = values[slot];
    if (adds && is_pair(word)) {
      pair[1] = mirror_at(slot, word, pair[0], changes->mirrors, hermitian);
    }
#pragma unroll
    for (int i = 0; i < 2 * kParts; ++i) {
      const int side = i / kParts, part = i % kParts;
      if (first[side] == end[side]) continue;
      finish_sum(sums[side][part], terms, first[side], end[side], given + part, kParts,
                 part & conjugates, adds, part_of(pair[side], part));
    }
    values[slot] = pair[0];
    if (!is_pair(word)) return;
    const u32 code = code_for(pair[0], pair[1], hermitian);
    if (code != code_of(word)) words[slot] = make_word(code, address_of(word));
    if (code == kApart) changes->mirrors[slot] = pair[1];
  });
}

}  // namespace sell

// The layout in patches. docs/format.md has the picture.
//
// A patch is `patch_rows` consecutive rows of the stored order, in slices of 32. A product gives it
// `room` numbers of shared memory, and a slot's word holds the address of one:
//
//   | x of its rows | 0 | x of its halo | ... | inbox 2 | inbox 1 | inbox 0 |
//
// An inbox has a number for each row of the patch. Inbox 0 takes the sums of the rows' own slots,
// and the others take the terms of entries that the slots of their mirror images stand for.
#pragma once

#include "sell/value_bits.cuh"

namespace sell {

struct Addresses {
  u32 patch_rows, room;  // a power of two, and a multiple of it

  SELL_INLINE u32 zero() const { return patch_rows; }
  SELL_INLINE u32 halo(u32 i) const { return patch_rows + 1 + i; }
  SELL_INLINE u32 inbox(u32 number, u32 row) const {
    return room - (number + 1) * patch_rows + row;
  }
  SELL_INLINE u32 row_of(u32 address) const { return address & (patch_rows - 1); }
  SELL_INLINE u32 inbox_of(u32 address) const { return (room - 1 - address) / patch_rows; }
};

// A word has a code above an address. With a code of 0 the slot holds one entry, whose x is there.
// Otherwise the slot stands for a mirrored pair, and the address is in an inbox of the other row.
constexpr u32 kAddressBits = 13, kAddressMask = (1 << kAddressBits) - 1;
constexpr u32 kApart = 1;  // The mirror image has a value of its own, in the array of `mirrors`.
constexpr u32 kEqual = 5;  // Codes 2 to 7 say by how many ulps it differs from the slot's value.

SELL_INLINE bool is_pair(u32 word) { return word > kAddressMask; }
SELL_INLINE u32 address_of(u32 word) { return word & kAddressMask; }
SELL_INLINE u32 code_of(u32 word) { return word >> kAddressBits; }
SELL_INLINE u16 make_word(u32 code, u32 address) { return u16(code << kAddressBits | address); }

template <class Value>
SELL_INLINE Value mirror_of(Value value, u32 code, bool hermitian) {
  auto bits = bit_cast<Words<Value>>(conjugate_if(hermitian, value));
  bits.word[0] += code - kEqual;
  return bit_cast<Value>(bits);
}

// Returns the code from which `mirror_of` restores every bit, or kApart.
template <class Value>
SELL_INLINE u32 code_for(Value value, Value mirror, bool hermitian) {
  const u32 code =
      bit_cast<Words<Value>>(mirror).word[0] - bit_cast<Words<Value>>(value).word[0] + kEqual;
  const bool fits = code > kApart && code < 1 << (16 - kAddressBits);
  return fits && same_bits(mirror_of(value, code, hermitian), mirror) ? code : kApart;
}

// Position i of a patch names the row that its i-th lane sums: the slices take the rows from the
// longest down. It also counts the inboxes after the first that its i-th row uses.
struct Lane {
  u16 bits;

  static SELL_INLINE Lane of(u32 row, u32 received) { return {u16(received << 10 | row)}; }
  SELL_INLINE u32 row() const { return bits & 1023; }
  SELL_INLINE u32 received() const { return bits >> 10; }
};

// What new values change, beside `values` and the codes. Captured launches read it too.
template <class Value>
struct Changes {
  Value* mirrors;  // one for each slot; null until the values first change
  u64 count;
};

// The numbers of a patch's rows and of its halo: the user's, or else those of the stored order.
struct Numbering {
  const i32* rows;  // null for the stored order
  const i32* halo;  // from this patch's on
  i32 first;        // the patch's first position

  SELL_INLINE i32 row(u32 i) const { return rows ? rows[first + i] : first + i; }
};

}  // namespace sell

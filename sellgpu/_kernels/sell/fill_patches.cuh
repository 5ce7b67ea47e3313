// Converts a CSR matrix to patches, for _sell/patch_convert.py.
//
// Row r is at position `places[r]` of the stored order. Until the slots are filled, `words` has one
// for each CSR entry.
#pragma once

#include "csr/pattern.cuh"
#include "sell/ordering.cuh"
#include "sell/patches.cuh"

namespace sell {

// These stand for entries in the halo, and for those that the slot of their mirror image holds.
constexpr u16 kOutside = kAddressMask, kReceived = kAddressMask - 1;

// Flags random entries that their mirror images can stand for: with 1 as they are, with 2
// conjugated.
template <class Value>
__global__ void sample_pairs(i64 count, i64 rows, Csr<Value> a, u8* flags) {
  for_each(count, [&](i64 i) {
    const i64 entry = hash_below(i, a.indptr[rows]);
    const i32 row = row_of_entry(a.indptr, rows, entry);
    const i64 twin = find_entry(a.indptr, a.columns, a.columns[entry], row);
    const auto mirrors = [&](bool hermitian) {
      return twin >= 0 && twin != entry &&
             code_for(a.values[twin], a.values[entry], hermitian) != kApart;
    };
    flags[i] = u8(mirrors(false) + 2 * mirrors(true));
  });
}

template <class>
__global__ void find_addresses(i64 rows, Pattern a, const i32* places, i64 patch_rows, u16* words,
                               i64* outside) {
  for_each(rows, [&](i64 row) {
    const u32 first = places[row] & ~u32(patch_rows - 1);
    i32 count = 0;
    for (i64 entry = a.indptr[row], end = a.indptr[row + 1]; entry < end; ++entry) {
      const u32 address = places[a.columns[entry]] - first;
      words[entry] = address < patch_rows ? u16(address) : kOutside;
      count += address >= patch_rows;
    }
    outside[row] = count;
  });
}

// An entry in the halo gets a key with its patch in the high word, and its column in the low one.
template <class>
__global__ void key_halo(i64 rows, Pattern a, const i32* places, i64 patch_rows, const u16* words,
                         const i64* starts, i64* keys) {
  for_each(rows, [&](i64 row) {
    const i64 patch = places[row] / u32(patch_rows);
    i64* key = keys + starts[row];
    for (i64 entry = a.indptr[row], end = a.indptr[row + 1]; entry < end; ++entry) {
      if (words[entry] == kOutside) *key++ = patch << 32 | a.columns[entry];
    }
  });
}

// Each row hands entries over to their mirror images, for as long as it has inboxes. A hash offers
// a pair to one of its rows in round 0 and to the other in round 1, so no two threads want it.
template <class Value>
__global__ void pair_entries(i64 rows, Csr<Value> a, const i32* places, i64 patch_rows, i64 room,
                             const i64* halo_starts, i64 hermitian, i64 round, u16* words,
                             u8* received) {
  const Addresses addresses{u32(patch_rows), u32(room)};
  for_each(rows, [&](i64 row) {
    const u32 patch = places[row] / addresses.patch_rows, own = addresses.row_of(places[row]);
    const u32 first_free = addresses.halo(u32(halo_starts[patch + 1] - halo_starts[patch]));
    const u32 most = (addresses.inbox(0, own) - first_free) / addresses.patch_rows;
    u32 count = received[places[row]];
    for (i64 entry = a.indptr[row], end = a.indptr[row + 1]; entry < end && count < most; ++entry) {
      const i32 column = a.columns[entry];
      const bool is_offered = (scramble(row + column) >> 31 ^ round) == (row < column);
      if (!is_offered || column == row || words[entry] >= addresses.patch_rows) continue;
      const i64 twin = find_entry(a.indptr, a.columns, column, i32(row));
      const u32 code = twin < 0 ? kApart : code_for(a.values[twin], a.values[entry], hermitian);
      if (code == kApart) continue;
      words[twin] = make_word(code, addresses.inbox(++count, own));
      words[entry] = kReceived;
    }
    received[places[row]] = u8(count);
  });
}

// The keys sort each patch's positions by their rows' slots, from the most down.
template <class>
__global__ void rank_in_patches(i64 positions, i64 rows, const i64* indptr, const i32* row_numbers,
                                const u8* received, i64 patch_rows, i64 longest, i64* keys) {
  for_each(positions, [&](i64 i) {
    const i64 slots =
        i < rows ? indptr[row_numbers[i] + 1] - indptr[row_numbers[i]] - received[i] : 0;
    keys[i] = u32(i) / u32(patch_rows) * (longest + 1) + longest - slots;
  });
}

// `ranking` sorts those keys.
template <class>
__global__ void assign_lanes(i64 positions, const i64* keys, const i64* ranking, const u8* received,
                             i64 patch_rows, i64 longest, Lane* lanes, i64* widths) {
  for_each(positions, [&](i64 i) {
    lanes[i] = Lane::of(u32(ranking[i] & (patch_rows - 1)), received[i]);
    if (i % kLanes == 0) widths[i / kLanes] = longest - keys[ranking[i]] % (longest + 1);
  });
}

// A lane takes its pairs first, so that fewer slabs write to the inboxes.
template <class Value>
__global__ void fill_patches(i64 positions, i64 rows, Csr<Value> a, const u16* entry_words,
                             i64 patch_rows, const i32* row_numbers, const i64* halo_starts,
                             const i32* halo, const u32* slab_starts, const Lane* lanes, u16* words,
                             Value* values) {
  const Addresses addresses{u32(patch_rows), 0};
  for_each(positions, [&](i64 i) {
    const u32 patch = u32(i) / addresses.patch_rows,
              position = patch * addresses.patch_rows + lanes[i].row();
    const i64 begin = position < rows ? a.indptr[row_numbers[position]] : 0;
    const i64 end = position < rows ? a.indptr[row_numbers[position] + 1] : 0;
    u32 slot = slab_starts[i / kLanes] * kLanes + i % kLanes;
    const auto append = [&](u32 word, Value value) {
      words[slot] = u16(word), values[slot] = value, slot += kLanes;
    };
    for (int takes_pairs = 1; takes_pairs >= 0; --takes_pairs) {
      for (i64 entry = begin;; ++entry) {
        // The search is a loop of its own, so that the lanes of a warp store together.
        const auto is_taken = [&](u32 word) {
          return word != kReceived && is_pair(word) == bool(takes_pairs);
        };
        while (entry < end && !is_taken(entry_words[entry])) ++entry;
        if (entry == end) break;
        u32 word = entry_words[entry];
        if (word == kOutside) {
          const i64 found = find_entry(halo_starts, halo, patch, a.columns[entry]);
          word = addresses.halo(u32(found - halo_starts[patch]));
        }
        append(word, a.values[entry]);
      }
    }
    while (slot < slab_starts[i / kLanes + 1] * kLanes) append(addresses.zero(), Value{});
  });
}

}  // namespace sell

// The kernels of _primitives.py. Those that only move elements know them by their size alone.
#pragma once

#include "core/findings.cuh"

namespace sell {

template <int SIZE>
struct alignas(SIZE) Bytes {
  u32 words[SIZE / 4];
};

template <>
struct Bytes<1> {
  u8 byte;
};

// `bits` starts with the element's.
template <int SIZE>
__global__ void fill(i64 count, i64 low_word, i64 high_word, Bytes<SIZE>* target) {
  const i64 words[] = {low_word, high_word};
  Bytes<SIZE> element;
  memcpy(&element, words, SIZE);
  for_each(count, [=](i64 i) { target[i] = element; });
}

template <class Index>
__global__ void count_up(i64 count, Index* target) {
  for_each(count, [=](i64 i) { target[i] = Index(i); });
}

template <int SIZE, class Index>
__global__ void gather(i64 count, const Index* positions, const Bytes<SIZE>* source,
                       Bytes<SIZE>* target) {
  for_each(count, [=](i64 i) {
    Bytes<SIZE> element{};
    if (positions[i] >= 0) element = source[positions[i]];
    target[i] = element;
  });
}

template <int SIZE, class Index>
__global__ void scatter(i64 count, const Index* positions, const Bytes<SIZE>* source,
                        Bytes<SIZE>* target) {
  for_each(count, [=](i64 i) {
    if (positions[i] >= 0) target[positions[i]] = source[i];
  });
}

// `starts` are the running starts of flags.
template <class>
__global__ void list_flagged(i64 count, const i64* starts, i64* positions) {
  for_each(count, [=](i64 i) {
    if (starts[i + 1] > starts[i]) positions[starts[i]] = i;
  });
}

// A run starts at each end of the keys, and wherever they change.
template <class Key>
__global__ void flag_runs(i64 items, const Key* keys, u8* flags) {
  for_each(items, [=](i64 i) { flags[i] = i == 0 || i == items - 1 || keys[i] != keys[i - 1]; });
}

template <class Key>
__global__ void count_below(i64 bounds, i64 step, const Key* keys, i64 count, i64* counts) {
  for_each(bounds, [&](i64 b) {
    counts[b] = partition_point(0, count, [=](i64 i) { return keys[i] < b * step; });
  });
}

// A hash table with linear probing. Its size is a power of two, and it is at most half full.
struct FirstPlace {
  i64 key, first;
};

SELL_INLINE FirstPlace& place_of_hash(FirstPlace* table, i64 size, i64 key) {
  for (i64 cell = key >> 20;; ++cell) {
    FirstPlace& place = table[cell & (size - 1)];
    i64 holder = peek(place.key);
    if (holder == kNothing) holder = claim(place.key, key);
    if (holder == kNothing || holder == key) return place;
  }
}

template <class>
__global__ void enter_hashes(i64 count, const i64* hashes, FirstPlace* table, i64 size) {
  for_each(count, [=](i64 i) {
    if (hashes[i] != kNothing) keep_least(place_of_hash(table, size, hashes[i]).first, i);
  });
}

template <class>
__global__ void look_up_hashes(i64 count, const i64* hashes, FirstPlace* table, i64 size,
                               i64* firsts) {
  for_each(count, [=](i64 i) {
    firsts[i] = hashes[i] == kNothing ? i : place_of_hash(table, size, hashes[i]).first;
  });
}

template <class Index>
__global__ void find_outside(i64 count, const Index* indices, i64 least, i64 bound, i64* first) {
  for_each(count, [=](i64 i) {
    if (indices[i] < least || indices[i] >= bound) keep_least(*first, i);
  });
}

// A round of `sort_order` sorts words. Each has a digit of a key, which is its bits from `shift` on
// as far as they fit, above its place in the order so far. That order is null in the first round.
template <class Key, class Word>
__global__ void pack_digits(i64 count, const Key* keys, const i64* order, i64 shift, i64 place_bits,
                            Word* words) {
  for_each(count, [=](i64 i) {
    words[i] = Word(u64(keys[order ? order[i] : i]) >> shift << place_bits | i);
  });
}

template <class Word>
__global__ void unpack_places(i64 count, const Word* words, const i64* order, i64 place_bits,
                              i64* new_order) {
  for_each(count, [=](i64 i) {
    const i64 place = words[i] & ((1ull << place_bits) - 1);
    new_order[i] = order ? order[place] : place;
  });
}

}  // namespace sell

// The kernels of _primitives.py. Those that only move elements know them by their size alone.
#pragma once

#include "core/prelude.cuh"

namespace sell {

using int32 = i32;
using int64 = i64;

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
__global__ void fill(i64 count, complex128 bits, Bytes<SIZE>* target) {
  Bytes<SIZE> element;
  memcpy(&element, &bits, SIZE);
  for_each(count, [&](i64 i) { target[i] = element; });
}

template <class Index>
__global__ void count_up(i64 count, Index* target) {
  for_each(count, [&](i64 i) { target[i] = Index(i); });
}

template <int SIZE, class Index>
__global__ void gather(i64 count, const Index* positions, const Bytes<SIZE>* source,
                       Bytes<SIZE>* target) {
  for_each(count, [&](i64 i) {
    Bytes<SIZE> element{};
    if (positions[i] >= 0) element = source[positions[i]];
    target[i] = element;
  });
}

template <int SIZE, class Index>
__global__ void scatter(i64 count, const Index* positions, const Bytes<SIZE>* source,
                        Bytes<SIZE>* target) {
  for_each(count, [&](i64 i) {
    if (positions[i] >= 0) target[positions[i]] = source[i];
  });
}

// `starts` are the running starts of flags.
template <class>
__global__ void list_flagged(i64 count, const i64* starts, i64* positions) {
  for_each(count, [&](i64 i) {
    if (starts[i + 1] > starts[i]) positions[starts[i]] = i;
  });
}

// A round of `sort_order` sorts words. Each has a digit of a key, which is its bits from `shift` on
// as far as they fit, above its place in the order so far. That order is null in the first round.
template <class Key>
__global__ void pack_digits(i64 count, const Key* keys, const i64* order, i64 shift, i64 place_bits,
                            u64* words) {
  for_each(count,
           [&](i64 i) { words[i] = u64(keys[order ? order[i] : i]) >> shift << place_bits | i; });
}

// Turns the sorted words into the new order.
template <class>
__global__ void unpack_places(i64 count, const i64* order, i64 place_bits, u64* words) {
  for_each(count, [&](i64 i) {
    const u64 place = words[i] & ((1ull << place_bits) - 1);
    words[i] = order ? order[place] : place;
  });
}

}  // namespace sell

// Numbers that look random, and depend only on a seed and an index: not on the back end or the
// ranks.
#pragma once

#include "core/numbers.cuh"

namespace sell {

// This is the SplitMix64 generator (Steele, Lea and Flood, 2014).
SELL_INLINE u64 noise_at(i64 index, i64 seed = 1) {
  u64 bits = u64(seed) + u64(index) * 0x9e3779b97f4a7c15ull;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ull;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebull;
  return bits ^ bits >> 31;
}

// Returns a number between -1 and 1.
SELL_INLINE double real_noise_at(i64 index, i64 seed = 1) {
  return double(i64(noise_at(index, seed))) * 0x1p-63;
}

template <class R>
__global__ void fill_with_noise(i64 count, i64 seed, i64 first, R* out) {
  for_each(count, [=](i64 i) { convert(real_noise_at(first + i, seed), out[i]); });
}

}  // namespace sell

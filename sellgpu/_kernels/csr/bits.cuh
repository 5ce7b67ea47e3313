// Arrays as words of bits, which no compiler's arithmetic can round or flush.
#pragma once

#include "core/findings.cuh"

namespace sell {

// Sets `found` if two arrays differ. With `conjugated`, every second word is an imaginary part,
// whose zeros may differ in sign.
template <class Word>
__global__ void find_difference(i64 count, const Word* a, const Word* b, i64 conjugated,
                                i64* found) {
  for_each(count, [=](i64 i) {
    const bool are_zeros = i & conjugated && Word((a[i] | b[i]) << 1) == 0;
    // Every item that differs stores the same value, so this needs no atomic operation.
    if (a[i] != b[i] && !are_zeros && *found == kNothing) *found = 0;
  });
}

// Conjugates complex numbers, each of which is two words.
template <class Word>
__global__ void negate_odd_words(i64 count, const Word* from, Word* to) {
  for_each(count, [=](i64 i) { to[i] = from[i] ^ Word(i) << (8 * sizeof(Word) - 1); });
}

}  // namespace sell

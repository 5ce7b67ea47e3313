// Lets the host compiler read the kernel files. Include it before any of them.
#pragma once

#include <cmath>
#include <cstring>

#include "threads.hpp"

#define SELL_HOST
#define __global__
#define __device__
// Always: the linker could otherwise hand every caller a copy that was compiled for AVX-512.
#define __forceinline__ inline __attribute__((always_inline))

__forceinline__ int __popc(unsigned bits) {
#if defined(__POPCNT__) || !defined(__x86_64__)
  return __builtin_popcount(bits);
#else  // where that would be a call
  bits -= bits >> 1 & 0x55555555;
  bits = (bits & 0x33333333) + (bits >> 2 & 0x33333333);
  return int(((bits + (bits >> 4)) & 0x0f0f0f0f) * 0x01010101 >> 24);
#endif
}

__forceinline__ int __ffs(unsigned bits) { return __builtin_ffs(int(bits)); }

__forceinline__ unsigned atomicAdd(unsigned* counter, unsigned term) {
  return __atomic_fetch_add(counter, term, __ATOMIC_RELAXED);
}

__forceinline__ unsigned atomicCAS(unsigned* cell, unsigned expected, unsigned desired) {
  __atomic_compare_exchange_n(cell, &expected, desired, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
}

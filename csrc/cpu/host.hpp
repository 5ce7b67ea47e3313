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

// Without an instruction for it, the built-in function would be a call.
__forceinline__ int __popc(unsigned bits) {
  bits -= bits >> 1 & 0x55555555;
  bits = (bits & 0x33333333) + (bits >> 2 & 0x33333333);
  return int(((bits + (bits >> 4)) & 0x0f0f0f0f) * 0x01010101 >> 24);
}

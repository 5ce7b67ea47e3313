// Lets the host compiler read the kernel files. Include it before any of them.
#pragma once

#include <bitset>
#include <cmath>
#include <cstring>

#define __global__
#define __device__
#define __forceinline__ inline

inline int __popc(unsigned bits) { return int(std::bitset<32>(bits).count()); }

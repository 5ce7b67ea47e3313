// A gang shares one item of work. On a GPU it is a warp. On a CPU it is one thread, which may use
// the widest vector registers that the processor has. A kernel written with this file serves both.
#pragma once

#include "core/prelude.cuh"
#ifndef SELL_HOST
#include "core/collectives.cuh"
#endif

namespace sell {

#ifdef SELL_HOST
constexpr int kGangThreads = 1;

SELL_INLINE int place_in_gang() { return 0; }
SELL_INLINE void sync_gang() {}

template <class W>
SELL_INLINE W sum_over_gang(W sum) {
  return sum;
}

SELL_INLINE i64 from_last_in_gang(i64 value) { return value; }

#ifdef __x86_64__
template <class Body>
[[gnu::target("avx2,fma"), gnu::flatten]] void run_with_avx2(Body body, i64 gang) {
  body(gang);
}
#endif

template <class Body>
void for_each_gang(i64 threads, Body body) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return for_each(threads, [&](i64 gang) { run_with_avx2(body, gang); });
  }
#endif
  for_each(threads, body);
}

#else

constexpr int kGangThreads = kLanes;

SELL_INLINE int place_in_gang() { return threadIdx.x % kLanes; }
SELL_INLINE void sync_gang() { __syncwarp(); }

template <class W>
SELL_INLINE W sum_over_gang(W sum) {
  return sum_over_lanes(sum, 1);
}

SELL_INLINE i64 from_last_in_gang(i64 value) { return from_lane(value, kLanes - 1); }

template <class Body>
SELL_INLINE void for_each_gang(i64 threads, Body body) {
  for_each(threads, [&](i64 thread) { body(thread / kLanes); });
}

#endif

}  // namespace sell

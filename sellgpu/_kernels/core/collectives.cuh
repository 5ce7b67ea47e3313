// What the threads of a warp or of a block do together. A block is 32 x BLOCKY threads.
#pragma once

#include "core/arithmetic.cuh"
#include "core/hardware.cuh"

namespace sell {

// Returns lane 0's value. Branches on it are known not to diverge, which halves the code after
// them.
SELL_INLINE u32 uniform(u32 value) { return __shfl_sync(kAllLanes, value, 0); }

SELL_INLINE u32 warp_index() { return uniform(threadIdx.y); }

SELL_INLINE u32 thread_index() { return threadIdx.y * kLanes + threadIdx.x; }

// For one thread of a warp. Around a plain increment, the compiler adds code to serve all 32 at
// once.
SELL_INLINE u32 take_ticket(u32* counter) { return atomicInc(counter, 0x7fffffff); }

// This is also a barrier for the block.
SELL_INLINE bool any_in_block(bool condition) { return uniform(__syncthreads_or(condition)); }

template <class T>
SELL_INLINE T from_lane(T value, int lane) {
  return __shfl_sync(kAllLanes, value, lane);
}

template <class Real>
SELL_INLINE Complex<Real> from_lane(Complex<Real> value, int lane) {
  return {from_lane(value.re, lane), from_lane(value.im, lane)};
}

template <class Real>
SELL_INLINE Real from_lane_xor(Real value, int mask) {
  return __shfl_xor_sync(kAllLanes, value, mask);
}

template <class Real>
SELL_INLINE Complex<Real> from_lane_xor(Complex<Real> value, int mask) {
  return {from_lane_xor(value.re, mask), from_lane_xor(value.im, mask)};
}

// Every lane gets the sum over the lanes that share its row.
template <class T>
SELL_INLINE T sum_over_lanes(T sum, int height) {
#pragma unroll 1
  for (int mask = height; mask < kLanes; mask *= 2) add(from_lane_xor(sum, mask), sum);
  return sum;
}

// Sums over all warps of the block, lane by lane. Only warp 0 gets the result.
template <int BLOCKY, class T>
SELL_INLINE T sum_over_warps(T sum) {
  __shared__ T sums[BLOCKY][kLanes];
  sums[threadIdx.y][threadIdx.x] = sum;
  __syncthreads();
  if (warp_index() == 0) {
    for (int warp = 1; warp < BLOCKY; ++warp) add(sums[warp][threadIdx.x], sum);
  }
  __syncthreads();
  return sum;
}

}  // namespace sell

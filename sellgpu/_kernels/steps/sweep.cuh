// One pass of a step over vectors of n elements, by `blocks` blocks for each of `jobs` jobs.
//
// Sums are combined in an order that depends only on the geometry. Blocks take the jobs in turn, so
// that a vector which several jobs read is fetched from memory once.
#pragma once

#include "core/collectives.cuh"
#include "steps/step.cuh"

namespace sell {

template <class S>
SELL_INLINE void merge_over_warp(Sums<S>& sums) {
  for (int mask = 1; mask < kLanes; mask *= 2) {
    for (auto& sum : sums.of) sum = S::combine(sum, from_lane_xor(sum, mask));
  }
}

// Returns true in one thread of a job's blocks, the last to finish, and gives it the total.
template <class S>
SELL_INLINE bool merge_over_blocks(Sums<S>& sums, u32 block, u32 blocks, Sums<S>* partials,
                                   u32* arrivals) {
  __shared__ Sums<S> of_warps[kLanes];
  merge_over_warp(sums);
  if (threadIdx.x % kLanes == 0) of_warps[threadIdx.x / kLanes] = sums;
  __syncthreads();
  if (threadIdx.x >= kLanes) return false;
  sums.clear();
  if (threadIdx.x < blockDim.x / kLanes) sums = of_warps[threadIdx.x];
  merge_over_warp(sums);
  if (blocks == 1) return threadIdx.x == 0;

  bool last = false;
  if (threadIdx.x == 0) {
    partials[block] = sums;
    last = ordered_increment(arrivals, blocks - 1) == blocks - 1;
  }
  __syncwarp();
  if (!uniform(last)) return false;
  sums.clear();
#pragma unroll 4
  for (u32 other = threadIdx.x; other < blocks; other += kLanes) sums.merge(partials[other]);
  merge_over_warp(sums);
  return threadIdx.x == 0;
}

// `arrivals` has a 0 for each job, and has it again afterwards. With no `table`, all jobs are
// given the same arguments. Their states lie `state_stride` bytes apart.
template <class S>
__global__ void __launch_bounds__(S::kMostThreads)
    sweep(i64 n, i64 blocks, i64 jobs, const Job* table, Sums<S>* partials, u32* arrivals,
          char* state, i64 state_stride, Stage stage, Sums<S>* exchanged, complex128 a,
          complex128 b, void* v0, void* v1, void* v2, void* v3, void* v4, void* v5, void* v6,
          void* v7) {
  wait_for_stream();
  const u32 which = jobs > 1 ? blockIdx.x % u32(jobs) : 0;
  const u32 block = jobs > 1 ? blockIdx.x / u32(jobs) : blockIdx.x;
  Job job = table ? table[which] : Job{{v0, v1, v2, v3, v4, v5, v6, v7}, a, b};
  const Call call{state + which * state_stride, which, job.a, job.b};
  S step;
  if (!step.begin(call)) {
    if (block == 0 && threadIdx.x == 0) step.skip(call);
    return;
  }
  step.choose_vectors(job);

  // About 64 bytes in flight per thread keep memory busy.
  constexpr int kFits = 64 / sizeof(typename S::In) / (S::kInputs ? S::kInputs : 2);
  constexpr int kBatch = kFits < S::kLeastBatch ? S::kLeastBatch : kFits > 16 ? 16 : kFits;
  const i64 span = i64(blockDim.x) * kBatch;
  // Short vectors are spread over all threads instead.
  const i64 whole = n < span * blocks / 2 ? 0 : n - n % span;
  Sums<S> sums;
  sums.clear();
  for (i64 i = block * span; i < whole; i += span * blocks) {
    const i64 first = (step.backwards ? whole - span - i : i) + threadIdx.x;
    run_step<kBatch>(step, job, first, blockDim.x, sums, [] { issue_loads(); });
  }
  for (i64 i = whole + i64(block) * blockDim.x + threadIdx.x; i < n; i += blocks * blockDim.x) {
    run_step<1>(step, job, i, 0, sums, [] {});
  }

  if constexpr (S::kSums > 0) {
    if (merge_over_blocks(sums, block, u32(blocks), partials + which * blocks, arrivals + which)) {
      finish_job(step, call, sums, stage, exchanged);
    }
  }
}

}  // namespace sell

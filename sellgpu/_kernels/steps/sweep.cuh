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

// Runs a step on the elements of one thread, which is among `threads` of its block.
template <class S, class Fence>
SELL_INLINE void run_share(const S& step, const Job& job, i64 n, u32 block, i64 blocks, u32 thread,
                           u32 threads, Sums<S>& sums, Fence after_loads) {
  // About 64 bytes in flight per thread keep memory busy.
  constexpr int kFits = 64 / sizeof(typename S::In) / (S::kInputs ? S::kInputs : 2);
  constexpr int kBatch = kFits < S::kLeastBatch ? S::kLeastBatch : kFits > 16 ? 16 : kFits;
  const i64 span = i64(threads) * kBatch;
  // Short vectors are spread over all threads instead.
  const i64 whole = n < span * blocks / 2 ? 0 : n - n % span;
  for (i64 i = block * span; i < whole; i += span * blocks) {
    const i64 first = (step.backwards ? whole - span - i : i) + thread;
    run_step<kBatch>(step, job, first, threads, sums, after_loads);
  }
  for (i64 i = whole + i64(block) * threads + thread; i < n; i += blocks * threads) {
    run_step<1>(step, job, i, 0, sums, [] {});
  }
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

  Sums<S> sums;
  sums.clear();
  run_share(step, job, n, block, blocks, threadIdx.x, blockDim.x, sums, [] { issue_loads(); });

  if constexpr (S::kSums > 0) {
    if (merge_over_blocks(sums, block, u32(blocks), partials + which * blocks, arrivals + which)) {
      finish_job(step, call, sums, stage, exchanged, which);
    }
  }
}

// Merges the sums of the first `threads` threads, whose columns are their numbers modulo `columns`.
// Each of the first `columns` threads gets its total.
template <class S>
SELL_INLINE void merge_columns(Sums<S>& sums, u32 columns, u32 threads) {
  __shared__ Sums<S> of_threads[kColumnThreads / 2];
#pragma unroll 1
  for (u32 rows = threads / columns; rows > 1; rows -= rows / 2) {
    const u32 moving = rows / 2 * columns, staying = rows * columns - moving;
    if (threadIdx.x - staying < moving) of_threads[threadIdx.x - staying] = sums;
    __syncthreads();
    if (threadIdx.x < moving) sums.merge(of_threads[threadIdx.x]);
    __syncthreads();
  }
}

// The same as `sweep`, on blocks of `columns` vectors with n elements in all. It is a kernel of its
// own because a state for each thread takes registers. All jobs have the same states, and those of
// the columns lie `state_stride` bytes apart.
template <class S>
__global__ void __launch_bounds__(kColumnThreads)
    sweep_columns(i64 n, i64 blocks, i64 jobs, i64 columns, Sums<S>* partials, u32* arrivals,
                  char* state, i64 state_stride, Stage stage, Sums<S>* exchanged, complex128 a,
                  complex128 b, void* v0, void* v1, void* v2, void* v3, void* v4, void* v5,
                  void* v6, void* v7) {
  // A block takes whole rows, so its loads are contiguous and yet a thread keeps to one column.
  const u32 column = threadIdx.x % u32(columns), which = blockIdx.x % u32(jobs);
  const u32 threads = kColumnThreads - kColumnThreads % u32(columns),
            block = blockIdx.x / u32(jobs);
  const bool leads = threadIdx.x == column;
  wait_for_stream();
  Job job{{v0, v1, v2, v3, v4, v5, v6, v7}, a, b};
  const Call call{state + column * state_stride, which, a, b};
  S step;
  const bool is_due = step.begin(call) && threadIdx.x < threads;
  if (!is_due && leads && block == 0) step.skip(call);
  Sums<S> sums;
  sums.clear();
  if (is_due) {
    step.choose_vectors(job);
    run_share(step, job, n, block, blocks, threadIdx.x, threads, sums, [] {});
  }

  if constexpr (S::kSums > 0) {
    partials += which * blocks * columns;
    // The last block to finish goes round again, with the sums of all.
#pragma unroll 1
    for (bool has_all = blocks == 1;; has_all = true) {
      merge_columns(sums, u32(columns), threads);
      if (has_all) break;
      if (leads) partials[block * columns + column] = sums;
      __syncwarp();
      const u32 last = u32(blocks) - 1;
      if (!any_in_block(threadIdx.x == 0 && ordered_increment(arrivals + which, last) == last))
        return;
      sums.clear();
#pragma unroll 2
      for (u32 i = threadIdx.x; i < u32(blocks * columns); i += threads) sums.merge(partials[i]);
    }
    if (leads && is_due) finish_job(step, call, sums, stage, exchanged, which * columns + column);
  }
}

}  // namespace sell

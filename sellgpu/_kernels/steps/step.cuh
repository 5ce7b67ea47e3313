// A step is what one pass over some vectors does: sweep.cuh runs it on a GPU, csrc/cpu/sweep.hpp on
// a CPU. Whatever type is stored, its sums are kept in double precision.
#pragma once

#include "core/numbers.cuh"

namespace sell {

constexpr int kMostVectors = 8;

// `sweep_columns` takes blocks of vectors, stored row by row. Each column has a state and sums of
// its own, and may decline alone. A GPU's blocks then have kColumnThreads threads.
constexpr int kMostColumns = 16, kColumnThreads = 256;

// A job is the step's work on one set of arguments. A sweep's jobs are independent: they may run
// in any order or at once, and one that declines does not hold up the others.
struct Job {
  void* vectors[kMostVectors];
  complex128 a, b;
};

// What a job is told besides its vectors.
struct Call {
  void* state;  // the job's or the column's own, unless the sweep's `state_stride` is 0
  i64 job;      // counted from 0
  complex128 a, b;
};

// Sums that must be added up over several ranks take two sweeps. The first leaves each job's sums
// in memory, where the host replaces them by totals. The second, over no elements, finishes the job
// with those.
enum Stage : i64 { kWhole, kLeaveSums, kTakeTotals };

// A step derives from this, and defines `operator()(i, in, out, sums)` for element i. Its vectors
// are its inputs and then its outputs, which may be the same ones.
template <class T, int INPUTS, int OUTPUTS, int SUMS = 0, class SUM = Wide<T>>
struct Step {
  using In = T;
  using Out = T;
  using Sum = SUM;
  template <class Stored>
  using Number = Wide<Stored>;  // what `operator()` takes and gives
  static constexpr int kInputs = INPUTS, kOutputs = OUTPUTS, kSums = SUMS;
  static constexpr int kMostThreads = 1024;  // in a block; fewer may each use more registers
  static constexpr int kLeastBatch = 1;      // the elements that a GPU's thread takes at once
  // If set, the step has `batch<COUNT>(job, first, stride)` in place of `operator()`, and does its
  // own loads and stores.
  static constexpr bool kTakesBatches = false;

  static SELL_INLINE Sum identity() { return {}; }
  static SELL_INLINE Sum combine(Sum a, Sum b) { return a + b; }

  // A GPU sweeps backwards if this is set, to start on what the step before left in L2.
  bool backwards = false;

  // Every thread calls this first. If it returns false, the job declines: one thread calls `skip`.
  SELL_INLINE bool begin(const Call&) { return true; }
  SELL_INLINE void skip(const Call&) {}
  // Otherwise every thread calls this next, to note or replace the vectors that it was given.
  SELL_INLINE void choose_vectors(Job&) {}
  // If there are sums, one thread calls this after all others are done: it may change the state.
  SELL_INLINE void finish(const Call&, const Sum*) {}
};

// A step that computes in its vectors' own precision. Its `operator()` is a template on the type of
// the sums, to which it adds only with `add_dot` and `add_square`.
template <class T, int INPUTS, int OUTPUTS, int SUMS = 0>
struct OwnPrecisionStep : Step<T, INPUTS, OUTPUTS, SUMS> {
  template <class Stored>
  using Number = Own<Stored>;
};

template <class S>
struct Sums {
  typename S::Sum of[S::kSums ? S::kSums : 1];

  SELL_INLINE void clear() {
    for (auto& sum : of) sum = S::identity();
  }

  SELL_INLINE void merge(const Sums& other) {
    for (int k = 0; k < S::kSums; ++k) of[k] = S::combine(of[k], other.of[k]);
  }
};

// `exchanged` has a place for each column of each job, and is not used by kWhole.
template <class S>
SELL_INLINE void finish_job(S& step, const Call& call, Sums<S>& sums, Stage stage,
                            Sums<S>* exchanged, i64 place) {
  if (stage == kLeaveSums) {
    exchanged[place] = sums;
    return;
  }
  if (stage == kTakeTotals) sums = exchanged[place];
  step.finish(call, sums.of);
}

// Whether a float sum of a few products is as good as with no limit on exponents. Overflow leaves
// it infinite or NaN, and underflow takes at most 2^-150 from each term.
template <class V>
SELL_INLINE bool kept_its_range(V sum) {
  return exponent(sum) >= -100 && exponent(sum) <= 127;
}

// Runs a step on COUNT elements, `stride` apart. All are read before any is written.
template <int COUNT, class S, class Fence>
SELL_INLINE void run_step(const S& step, const Job& job, i64 first, i64 stride, Sums<S>& sums,
                          [[maybe_unused]] Fence after_loads) {
  if constexpr (S::kTakesBatches) {
    step.template batch<COUNT>(job, first, stride);
  } else {
    using In = typename S::template Number<typename S::In>;
    typename S::In stored[COUNT][S::kInputs + 1];
    typename S::template Number<typename S::Out> out[COUNT][S::kOutputs + 1] = {};
#pragma unroll
    for (int j = 0; j < COUNT; ++j) {
      for (int k = 0; k < S::kInputs; ++k) {
        stored[j][k] = static_cast<const typename S::In*>(job.vectors[k])[first + j * stride];
      }
    }
    after_loads();
    const auto compute = [&](auto* into) {
#pragma unroll
      for (int j = 0; j < COUNT; ++j) {
        In in[S::kInputs + 1];
        for (int k = 0; k < S::kInputs; ++k) convert(stored[j][k], in[k]);
        step(first + j * stride, in, out[j], into);
      }
    };
    if constexpr (COUNT > 1 && S::kSums > 0 && sizeof(In) < sizeof(Wide<typename S::In>)) {
      // The batch is summed in single precision, so that only its sums need converting.
      In of_batch[S::kSums] = {};
      compute(of_batch);
      bool in_range = true;
      for (const In& sum : of_batch) in_range &= kept_its_range(sum);
      if (!in_range) {
#pragma unroll 1
        for (int j = 0; j < COUNT; ++j) run_step<1>(step, job, first + j * stride, 0, sums, [] {});
        return;
      }
      for (int k = 0; k < S::kSums; ++k) {
        sums.of[k] = sums.of[k] + converted<typename S::Sum>(of_batch[k]);
      }
    } else {
      compute(sums.of);
    }
#pragma unroll
    for (int j = 0; j < COUNT; ++j) {
      for (int k = 0; k < S::kOutputs; ++k) {
        typename S::Out result;
        convert(out[j][k], result);
        static_cast<typename S::Out*>(job.vectors[S::kInputs + k])[first + j * stride] = result;
      }
    }
  }
}

}  // namespace sell

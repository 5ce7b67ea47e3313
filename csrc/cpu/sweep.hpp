// The sweep of sweep.cuh, on a CPU. The length alone decides the blocks, which are ranges of
// elements, so the bits do not depend on the threads.
#pragma once

#include <vector>

#include "steps/step.cuh"

namespace sell {

struct Ranges {
  static constexpr int kBatch = 256;  // elements, which stay in L1 while a step reads many vectors
  static constexpr i64 kMost = 256, kLeastSpan = 16 * kBatch;
  i64 span, count;

  explicit Ranges(i64 n)
      : span(greater(kLeastSpan, ceil_div(n, kMost * kBatch) * kBatch)),
        count(greater<i64>(ceil_div(n, span), 1)) {}
};

template <class S>
void sweep(i64 n, i64, i64 jobs, const Job* table, void*, u32*, char* state, i64 state_stride,
           Stage stage, Sums<S>* exchanged, complex128 a, complex128 b, void* v0, void* v1,
           void* v2, void* v3, void* v4, void* v5, void* v6, void* v7) {
  constexpr int kChains = S::kSums > 2 ? 1 : 4;  // independent additions, which overlap
  constexpr int kBatch = Ranges::kBatch;
  const i64 span = Ranges(n).span, blocks = Ranges(n).count;
  [[maybe_unused]] Sums<S> partials[Ranges::kMost];
  for (i64 which = 0; which < jobs; ++which) {
    Job job = table ? table[which] : Job{{v0, v1, v2, v3, v4, v5, v6, v7}, a, b};
    const Call call{state + which * state_stride, which, job.a, job.b};
    S step{};
    if (!step.begin(call)) {
      step.skip(call);
      continue;
    }
    step.choose_vectors(job);
    for_each(blocks, [&](i64 block) {
      const S mine = step;  // copies that no store can alias, so they stay in registers
      const Job vectors = job;
      Sums<S> sums[kChains];
      for (auto& chain : sums) chain.clear();
      i64 i = block * span;
      const i64 end = lesser(i + span, n);
      if constexpr (S::kTakesBatches) {
        for (; i + kBatch <= end; i += kBatch)
          run_step<kBatch>(mine, vectors, i, 1, sums[0], [] {});
      } else if constexpr (S::kSums == 0) {
        // It loads all before it stores any, which lets the compiler use vector instructions.
        for (; i + kChains <= end; i += kChains)
          run_step<kChains>(mine, vectors, i, 1, sums[0], [] {});
      }
      for (; i + kChains <= end; i += kChains) {
        for (int chain = 0; chain < kChains; ++chain) {
          run_step<1>(mine, vectors, i + chain, 0, sums[chain], [] {});
        }
      }
      for (; i < end; ++i) run_step<1>(mine, vectors, i, 0, sums[0], [] {});
      if constexpr (S::kSums > 0) {
        for (int chain = 1; chain < kChains; ++chain) sums[0].merge(sums[chain]);
        partials[block] = sums[0];
      }
    });
    if constexpr (S::kSums > 0) {
      for (i64 block = 1; block < blocks; ++block) partials[0].merge(partials[block]);
      finish_job(step, call, partials[0], stage, exchanged, which);
    }
  }
}

template <class S>
void sweep_columns(i64 n, i64, i64 jobs, i64 columns, void*, u32*, char* state, i64 state_stride,
                   Stage stage, Sums<S>* exchanged, complex128 a, complex128 b, void* v0, void* v1,
                   void* v2, void* v3, void* v4, void* v5, void* v6, void* v7) {
  constexpr int kRows = 8;  // The columns take turns on so few that memory is read as one stream.
  struct Column {
    S step;
    Job job;
    Call call;
    i64 number;
  } due[kMostColumns];
  const i64 rows = n / columns;
  const Ranges ranges(rows);
  for (i64 which = 0; which < jobs; ++which) {
    int count = 0;
    for (i64 number = 0; number < columns; ++number) {
      const Call call{state + number * state_stride, which, a, b};
      Column& column = due[count] = {{}, {{v0, v1, v2, v3, v4, v5, v6, v7}, a, b}, call, number};
      if (column.step.begin(call)) {
        column.step.choose_vectors(column.job), ++count;
      } else {
        column.step.skip(call);
      }
    }
    std::vector<Sums<S>> partials(ranges.count * count);
    for_each(count ? ranges.count : 0, [&](i64 block) {
      Sums<S> sums[kMostColumns];
      for (auto& sum : sums) sum.clear();
      const i64 end = lesser((block + 1) * ranges.span, rows);
      for (i64 first = block * ranges.span; first < end; first += kRows) {
        for (int c = 0; c < count; ++c) {
          const S step = due[c].step;
          Sums<S> mine = sums[c];
          i64 i = first * columns + due[c].number;
          if (S::kTakesBatches && first + kRows <= end) {
            run_step<kRows>(step, due[c].job, i, columns, mine, [] {});
            continue;
          }
          for (const i64 stop = lesser(first + kRows, end) * columns; i < stop; i += columns) {
            run_step<1>(step, due[c].job, i, 0, mine, [] {});
          }
          sums[c] = mine;
        }
      }
      for (int c = 0; c < count; ++c) partials[block * count + c] = sums[c];
    });
    for (int c = 0; S::kSums > 0 && c < count; ++c) {
      for (i64 block = 1; block < ranges.count; ++block) {
        partials[c].merge(partials[block * count + c]);
      }
      const i64 place = which * columns + due[c].number;
      finish_job(due[c].step, due[c].call, partials[c], stage, exchanged, place);
    }
  }
}

}  // namespace sell

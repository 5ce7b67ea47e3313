// The dense inverse of the last level, for multigrid/coarsest.py.
#pragma once

#include "csr/teams.cuh"
#include "multigrid/level_matrix.cuh"

namespace sell {

// Inverts the n by n matrix A by Gauss-Jordan elimination with partial pivoting, in one block of
// `threads`. It works on S A S, where S has the reciprocal roots of the `magnitudes`. `norm` gets
// the bits of the infinity norm of that one's inverse, which is not finite if a pivot was 0.
//
// `work` has n + 1 rows of n zeros. `pivots` gets each step's row, and then each row's step.
template <class T>
__global__ void __launch_bounds__(1024)
    invert_dense(i64 threads, i64 n, Csr<T> a, const double* magnitudes, T* work, i32* pivots,
                 CsrOut<T> inverse, i64* norm) {
#ifdef SELL_HOST
  const int thread = 0;
  const auto sync = [] {};
#else
  const int thread = threadIdx.x;
  const auto sync = [] { __syncthreads(); };
#endif
  const Team gang = whole_gang();
  const auto for_own_rows = [&](auto visit) {
    for (i64 i = thread / gang.size; i < n; i += threads / gang.size) visit(i, work + i * n);
  };
  const auto scale = [=](i64 i) { return 1 / sqrt(magnitudes[i]); };
  const auto bits = [](double size) { return bit_cast<i64>(size) & 0x7fffffffffffffff; };
  T* const pivot_row = work + n * n;
  i32* const steps = pivots + n;

  for_own_rows([&](i64 i, T* row) {
    for (i64 e = a.indptr[i] + gang.lane; e < a.indptr[i + 1]; e += gang.size) {
      row[a.columns[e]] = scale(a.columns[e]) * (scale(i) * a.values[e]);
    }
    if (gang.lane == 0) steps[i] = -1;
  });
  if (thread == 0) *norm = 0, inverse.indptr[0] = 0;
  sync();

  // Step k exchanges unknown k for the right side of its pivot row, which stays where it is.
  for (i64 k = 0; k < n; ++k) {
    i64 best = -1;  // the leading bits of a size, and then its row
    for (i64 i = gang.lane; i < n; i += gang.size) {
      const i64 size = bits(magnitude(work[i * n + k]));
      if (steps[i] < 0) best = greater(best, size >> 16 << 16 | i);
    }
    const i64 p = greatest_over(gang, best) & 0xffff;
    const T one = scalar<T>({1, 0}), reciprocal = one / work[p * n + k];
    for (i64 j = thread; j < n; j += threads) {
      pivot_row[j] = reciprocal * (j == k ? one : work[p * n + j]);
    }
    sync();
    if (thread == 0) pivots[k] = i32(p), steps[p] = i32(k);
    for_own_rows([&](i64 i, T* row) {
      const T factor = row[k];
      sync_gang();
      if (k % gang.size == gang.lane) row[k] = T{};
      for (i64 j = gang.lane; j < n; j += gang.size) {
        row[j] = i == p ? pivot_row[j] : row[j] - factor * pivot_row[j];
      }
    });
    sync();
  }

  for_own_rows([&](i64 i, T*) {
    double sum = 0;
    for (i64 j = gang.lane; j < n; j += gang.size) {
      const T value = work[pivots[i] * n + steps[j]];
      inverse.columns[i * n + j] = i32(j),
                              inverse.values[i * n + j] = scale(j) * (scale(i) * value);
      sum += magnitude(value);
    }
    sum = sum_over(gang, sum);
    if (gang.lane == 0) inverse.indptr[i + 1] = (i + 1) * n, keep_greatest(*norm, bits(sum));
  });
}

}  // namespace sell

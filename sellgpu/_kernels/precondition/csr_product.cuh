// The product with a matrix in CSR form, and a smoother's step on its result, in one pass. For
// linalg/_preconditioners/csr_operator.py.
#pragma once

#include "core/findings.cuh"
#include "csr/teams.cuh"
#include "csr/views.cuh"

namespace sell {

// Adds a lane's share of a row times `WIDTH` neighbouring vectors, of `count` that lie by rows.
// It calls `before_x` once, before it reads x.
template <int WIDTH, class Value, class T, class Before>
SELL_INLINE void add_row_times(Csr<Value> a, const Row& row, const T* x, i64 count,
                               T (&sums)[WIDTH], Before before_x) {
  const auto add_entry = [=](i32 column, Value value, T* to) {
    for (int i = 0; i < WIDTH; ++i) multiply_add(value, x[column * count + i], to[i]);
  };
#ifdef SELL_HOST
  before_x();
  T odd[WIDTH] = {};
  i64 e = row.begin;
  for (; e + 1 < row.end; e += 2) {
    add_entry(a.columns[e], a.values[e], sums), add_entry(a.columns[e + 1], a.values[e + 1], odd);
  }
  if (e < row.end) add_entry(a.columns[e], a.values[e], sums);
  for (int i = 0; i < WIDTH; ++i) add(odd[i], sums[i]);
#else
  constexpr int kBatch = 4;  // loads under way, as in csr_operator.py
  const int step = row.team.size;
  const i32* next_columns = a.columns + row.begin + row.team.lane;
  const Value* next_values = a.values + row.begin + row.team.lane;
  i32 columns[kBatch], left = i32(row.end - row.begin) - row.team.lane;
  Value values[kBatch];
  const auto load = [&] {
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      columns[i] = i * step < left ? next_columns[i * step] : 0;
      values[i] = i * step < left ? next_values[i * step] : Value{};
    }
  };
  load();
  before_x();
#pragma unroll 1
  while (left > 0) {
    if constexpr (WIDTH == 1) {
      T terms[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i)
        terms[i] = load_or_zero(x + columns[i] * count, i * step < left);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) multiply_add(values[i], terms[i], sums[0]);
    } else {
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (i * step < left) add_entry(columns[i], values[i], sums);
      }
    }
    left -= kBatch * step, next_columns += kBatch * step, next_values += kBatch * step;
    load();
  }
#endif
}

// With r = alpha * A x + beta * y, it gives out = r and stepped = start + weight * diagonal * r.
// Any of y, out, start and stepped may be null. All hold `count` vectors by rows, as `diagonal`
// does. A job is `WIDTH` of the vectors in one row.
template <class Value, class T, int WIDTH>
__global__ void multiply_csr(i64 items, i64 jobs, i64 count, Csr<Value> a, const T* x, const T* y,
                             T* out, complex128 alpha, complex128 beta, const T* diagonal,
                             complex128 weight, const T* start, T* stepped) {
  const auto multiply = [=](Team team, i64 job, bool is_real) {
    const i64 vectors = WIDTH == 1 ? 1 : count, groups = ceil_div(vectors, WIDTH);
    const i64 index = job / groups, wanted = job % groups * WIDTH, end = a.indptr[index + 1];
    const Row row{team, index, is_real ? a.indptr[index] : end, end, is_real && team.lane == 0};
    const i64 first = lesser(wanted, vectors - WIDTH), at = index * vectors + first;
    T sums[WIDTH] = {}, addends[WIDTH] = {}, factors[WIDTH] = {}, starts[WIDTH] = {};
    add_row_times(a, row, x + first, vectors, sums, [&] {
#ifndef SELL_HOST
      wait_for_stream();
#endif
      for (int i = 0; i < WIDTH; ++i) {
        if (!row.leads || first + i < wanted) continue;
        if (y) addends[i] = y[at + i];
        if (stepped) factors[i] = diagonal[at + i];
        if (start) starts[i] = start[at + i];
      }
    });
    for (int i = 0; i < WIDTH; ++i) {
      const T sum = reduce(team, sums[i], [](T one, T other) { return add(one, other), other; });
      if (!row.leads || first + i < wanted) continue;
      T r = scaled_sum(alpha, sum, beta, y != nullptr, [&] { return addends[i]; }), scaled{};
      if (out) out[at + i] = r;
      if (!stepped) continue;
      multiply_add(factors[i], r, scaled);
      multiply_add(scalar<T>(weight), scaled, starts[i]);
      stepped[at + i] = starts[i];
    }
  };
  for_each_team(items, jobs, multiply);
}

template <class>
__global__ void find_longest_row(i64 rows, const i64* indptr, i64* longest) {
  const auto visit = [=](i64 row, i64& mine) {
    mine = greater(mine, indptr[row + 1] - indptr[row]);
  };
  fold_each(rows, visit, [=](i64 mine) { keep_greatest(*longest, mine); });
}

// Rounds to single precision.
template <class>
__global__ void round_to_single(i64 count, const double* from, float32* to) {
  for_each(count, [=](i64 i) { convert(from[i], to[i]); });
}

}  // namespace sell

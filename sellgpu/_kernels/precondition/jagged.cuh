// Matrices in jagged slices, and their product with a smoother's step on its result.
// linalg/_preconditioners/jagged.py describes the form.
#pragma once

#include "core/findings.cuh"
#include "csr/teams.cuh"
#include "csr/views.cuh"

namespace sell {

#ifdef SELL_HOST
constexpr int kJaggedBatch = 1;
#else
constexpr int kJaggedBatch = 4;  // entries that a lane loads at once
#endif

// One lane's walk through a slice. All lanes of the gang must make the same calls.
struct JaggedLane {
  Team team;
  i64 row, begin, slice_begin;  // The last two are positions in CSR order.
  i32 left;                     // entries of its row, from its own next one on
  bool leads;
  u32 passed = 0;  // entries of the slice

  // A team has 2^team_bits lanes.
  SELL_INLINE JaggedLane(const i64* indptr, i64 rows, i64 slice, int team_bits)
      : team(1 << team_bits) {
    row = (slice * kGangThreads + place_in_gang()) >> team_bits;
    const i64 first = indptr[lesser(row, rows)], end = indptr[lesser(row + 1, rows)];
    begin = first + team.lane, slice_begin = whole_gang().from_lane(first, 0);
    left = i32(end - begin), leads = row < rows && team.lane == 0;
  }

  SELL_INLINE bool has_entry() const { return left > 0; }

  // Returns the place in the slice of its next entry, if it has one, and goes on to the one after.
  SELL_INLINE i32 advance() {
    const u32 place = whole_gang().append(has_entry(), passed);
    left -= team.size;
    return place;
  }
};

// Copies the entries from CSR order into the slices, or `back`. A value has `parts` real numbers.
template <class From, class To>
__global__ void move_jagged(i64 threads, i64 rows, i64 team_bits, const i64* indptr, i64 parts,
                            i64 back, const i32* old_columns, const From* old_values, i32* columns,
                            To* values) {
  for_each_in_step(threads, [=](i64 slice) {
    JaggedLane lane(indptr, rows, slice, int(team_bits));
    for (i64 in_row = lane.begin; any_in_warp(lane.has_entry());) {
      i64 targets[kJaggedBatch];
      i32 moved_columns[kJaggedBatch] = {};
      From moved[kJaggedBatch][2] = {};
      for (int i = 0; i < kJaggedBatch; ++i, in_row += lane.team.size) {
        const bool has_entry = lane.has_entry();
        const i64 in_slice = lane.slice_begin + lane.advance(), source = back ? in_slice : in_row;
        targets[i] = !has_entry ? -1 : back ? in_row : in_slice;
        if (!has_entry) continue;
        moved_columns[i] = old_columns[source], moved[i][0] = old_values[source * parts];
        if (parts == 2) moved[i][1] = old_values[source * 2 + 1];
      }
      for (int i = 0; i < kJaggedBatch; ++i) {
        if (targets[i] < 0) continue;
        columns[targets[i]] = moved_columns[i], convert(moved[i][0], values[targets[i] * parts]);
        if (parts == 2) convert(moved[i][1], values[targets[i] * 2 + 1]);
      }
    }
  });
}

// Returns `array[i]` or 0. On a GPU, the compiler would spend five times the instructions on it.
template <class T>
SELL_INLINE T load_if(bool is_present, const T* array, i32 i) {
#ifdef SELL_HOST
  return is_present ? array[i] : T{};
#else
  return load_or_zero(element(array, i), is_present);
#endif
}

// The next few entries of a lane. One that it lacks has the value 0.
template <class Value>
struct JaggedBatch {
  i32 left, columns[kJaggedBatch];
  Value values[kJaggedBatch];

  SELL_INLINE JaggedBatch(Csr<Value> slice, JaggedLane& lane) : left(lane.left) {
    for (int i = 0; i < kJaggedBatch; ++i) {
      const bool has_entry = lane.has_entry();
      const i32 place = lane.advance();
      columns[i] = load_if(has_entry, slice.columns, place);
      values[i] = load_if(has_entry, slice.values, place);
    }
  }
};

// With r = alpha * A x + beta * y, it gives out = r and stepped = start + weight * diagonal * r.
// Any of y, out, start and stepped may be null. All hold `count` vectors by rows, as `diagonal`
// does. A gang takes `WIDTH` of the vectors in one slice.
template <class Value, class T, int WIDTH>
__global__ void multiply_jagged(i64 threads, i64 rows, i64 team_bits, i64 count, Csr<Value> a,
                                const T* x, const T* y, T* out, complex128 alpha, complex128 beta,
                                const T* diagonal, complex128 weight, const T* start, T* stepped) {
  for_each_in_step(threads, [=](i64 gang) {
    const i64 vectors = WIDTH == 1 ? 1 : count, groups = ceil_div(vectors, WIDTH);
    const i64 first = gang % groups * WIDTH;
    JaggedLane lane(a.indptr, rows, gang / groups, int(team_bits));
    const Csr<Value> slice{nullptr, a.columns + lane.slice_begin, a.values + lane.slice_begin};
    JaggedBatch<Value> batch(slice, lane);
#ifndef SELL_HOST
    wait_for_stream();
#endif
    // These loads wait for memory together with the first of x.
    const i64 at = lane.row * vectors + first;
    T sums[WIDTH] = {}, addends[WIDTH], factors[WIDTH], starts[WIDTH];
    for (int j = 0; j < WIDTH; ++j) {
      const bool stores = lane.leads && first + j < vectors;
      addends[j] = stores && y ? y[at + j] : T{};
      factors[j] = stores && stepped ? diagonal[at + j] : T{};
      starts[j] = stores && start ? start[at + j] : T{};
    }

#pragma unroll 1
    for (bool has_more = true; has_more;) {
      T terms[kJaggedBatch][WIDTH];
      for (int i = 0; i < kJaggedBatch; ++i) {
        const bool has_entry = batch.left > i * lane.team.size;
        const T* const row = x + batch.columns[i] * vectors + first;
        for (int j = 0; j < WIDTH; ++j) {
          terms[i][j] = WIDTH == 1 ? load_if(has_entry, x, batch.columns[i])
                                   : load_if(has_entry && first + j < vectors, row, j);
        }
      }
      has_more = any_in_warp(lane.has_entry());
      const JaggedBatch<Value> current = batch;
      if (has_more) batch = JaggedBatch<Value>(slice, lane);
      for (int i = 0; i < kJaggedBatch; ++i) {
        for (int j = 0; j < WIDTH; ++j) multiply_add(current.values[i], terms[i][j], sums[j]);
      }
    }

    for (int j = 0; j < WIDTH; ++j) {
      const T sum =
          reduce(lane.team, sums[j], [](T one, T other) { return add(one, other), other; });
      if (!lane.leads || first + j >= vectors) continue;
      T r = scaled_sum(alpha, sum, beta, y != nullptr, [&] { return addends[j]; }), scaled{};
      if (out) out[at + j] = r;
      if (!stepped) continue;
      multiply_add(factors[j], r, scaled);
      multiply_add(scalar<T>(weight), scaled, starts[j]);
      stepped[at + j] = starts[j];
    }
  });
}

template <class>
__global__ void find_longest_row(i64 rows, const i64* indptr, i64* longest) {
  const auto visit = [=](i64 row, i64& mine) {
    mine = greater(mine, indptr[row + 1] - indptr[row]);
  };
  fold_each(rows, visit, [=](i64 mine) { keep_greatest(*longest, mine); });
}

}  // namespace sell

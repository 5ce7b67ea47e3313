// The components of a vector field in its matrix. multigrid/components.py has the reasoning.
#pragma once

#include "multigrid/level_matrix.cuh"

namespace sell {

constexpr int kMostComponents = 6;
constexpr i64 kLongestVoter = 1024;  // entries, which bounds the work of a thread
constexpr double kSlight = 0.02;     // as a share of the magnitudes in a row

// Says whether two rows have entries in the same nodes, if each node has `size` unknowns.
SELL_INLINE bool have_same_nodes(Pattern a, i64 first, i64 second, i32 size) {
  i64 e = a.indptr[first], f = a.indptr[second];
  const i64 e_end = a.indptr[first + 1], f_end = a.indptr[second + 1];
  while (e < e_end && f < f_end) {
    const i32 node = a.columns[e] / size;
    if (a.columns[f] / size != node) return false;
    while (e < e_end && a.columns[e] / size == node) ++e;
    while (f < f_end && a.columns[f] / size == node) ++f;
  }
  return e == e_end && f == f_end;
}

// A way to number a vector field: its index in `NUMBERINGS` of components.py, and what that means.
struct FieldNumbering {
  static constexpr int kInterleaved = kMostComponents - 1, kAll = kInterleaved + 2;
  i32 count, run;  // the components, and the consecutive unknowns of one

  SELL_INLINE FieldNumbering(i64 index, i64 unknowns)
      : count(2 + i32(index) % kInterleaved),
        run(index < kInterleaved ? 1 : greater(i32(unknowns) / count, 1)) {}

  SELL_INLINE i32 component_of(i64 unknown) const {
    return run == 1 ? i32(unknown) % count : lesser(i32(unknown) / run, count - 1);
  }
};

// The sampled rows that are of each kind, for one numbering. `Votes` in components.py says more.
struct ComponentVotes {
  i64 coupled, in_nodes, nearly_cancel, cancel, do_not_cancel;
};

template <class T>
__global__ void vote_on_components(i64 items, i64 rows, Csr<T> a, ComponentVotes* all_votes) {
  for_each(items, [=](i64 item) {
    const i64 sample = item / FieldNumbering::kAll, index = item % FieldNumbering::kAll;
    const i64 row = items / FieldNumbering::kAll == rows ? sample : noise_at(sample) % u64(rows);
    const i64 begin = a.indptr[row], end = a.indptr[row + 1];
    const FieldNumbering numbering(index, rows);
    const i32 own = numbering.component_of(row), size = numbering.count;
    T sums[kMostComponents] = {}, total{};
    double all = 0, across = 0, left = 0;
    bool is_coupled = false;
    for (i64 e = begin; e < end && end - begin <= kLongestVoter; ++e) {
      const i32 component = numbering.component_of(a.columns[e]);
      sums[component] = sums[component] + a.values[e], total = total + a.values[e];
      all += magnitude(a.values[e]), across += component == own ? 0 : magnitude(a.values[e]);
      is_coupled |= a.columns[e] != row && !is_zero(a.values[e]);
    }
    if (!is_coupled) return;
    for (i32 c = 0; c < size; ++c) left += c == own ? 0 : magnitude(sums[c]);

    ComponentVotes& votes = all_votes[index];
    const i64 first = row - row % size;
    add_to(votes.coupled, 1);
    if (rows % size == 0 && have_same_nodes({a.indptr, a.columns}, first, first + size - 1, size)) {
      add_to(votes.in_nodes, 1);
    }
    const double apart = left + magnitude(sums[own]);
    if (across > kSlight * all && apart < 2 * magnitude(total) + kSlight * all) {
      add_to(votes.nearly_cancel, 1);
    }
    if (left > 1e-5 * all + 64 * magnitude(total)) {
      add_to(votes.do_not_cancel, 1);
    } else if (across > 1e-3 * all && left < 1e-2 * across) {
      add_to(votes.cancel, 1);
    }
  });
}

// Keeps the entries within a component. With no `out.columns`, it only gives the rows' lengths.
template <class T>
__global__ void separate_components(i64 rows, i64 index, Csr<T> a, CsrOut<T> out) {
  for_each(rows, [=](i64 row) {
    const FieldNumbering numbering(index, rows);
    const i32 own = numbering.component_of(row);
    i64 to = out.columns ? out.indptr[row] : 0;
    for (i64 e = a.indptr[row]; e < a.indptr[row + 1]; ++e) {
      if (numbering.component_of(a.columns[e]) != own) continue;
      if (out.columns) out.columns[to] = a.columns[e], out.values[to] = a.values[e];
      ++to;
    }
    if (!out.columns) out.indptr[row + 1] = to;
  });
}

}  // namespace sell

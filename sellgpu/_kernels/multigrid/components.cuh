// Votes of sampled rows on how many components the unknown field has.
// multigrid/components.py has the reasoning.
#pragma once

#include "multigrid/level_matrix.cuh"

namespace sell {

constexpr int kLargestNode = 6;      // as in components.py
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

// Says whether a row couples that many interleaved components, and annihilates a constant in each
// about as well as one in all.
template <class T>
SELL_INLINE bool has_components(Csr<T> a, i64 row, i32 components) {
  T sums[kLargestNode] = {}, together{};
  double magnitudes = 0, across = 0, apart = 0;
  for (i64 e = a.indptr[row]; e < a.indptr[row + 1]; ++e) {
    const i32 component = a.columns[e] % components;
    sums[component] = sums[component] + a.values[e], magnitudes += magnitude(a.values[e]);
    if (component != row % components) across += magnitude(a.values[e]);
  }
  for (const T sum : sums) together = together + sum, apart += magnitude(sum);
  return across > kSlight * magnitudes && apart < 2 * magnitude(together) + kSlight * magnitudes;
}

// `for_nodes[s]` ends positive if nine rows in ten lie in nodes of s unknowns, and `for_fields[s]`
// if most have s components. A row that a boundary condition has replaced does not vote.
template <class T>
__global__ void vote_on_components(i64 samples, i64 rows, Csr<T> a, i64* for_nodes,
                                   i64* for_fields) {
  for_each(samples, [=](i64 sample) {
    const i64 row = noise_at(sample) % u64(rows), begin = a.indptr[row], end = a.indptr[row + 1];
    if (end - begin > kLongestVoter) return;
    bool is_coupled = false;
    for (i64 e = begin; e < end; ++e) is_coupled |= a.columns[e] != row && !is_zero(a.values[e]);
    for (i32 size = 2; size <= kLargestNode && is_coupled; ++size) {
      if (rows % size) continue;
      const i64 first = row - row % size;
      const bool is_node = have_same_nodes({a.indptr, a.columns}, first, first + size - 1, size);
      add_to(for_nodes[size], is_node ? 1 : -9);
      add_to(for_fields[size], has_components(a, row, size) ? 1 : -1);
    }
  });
}

}  // namespace sell

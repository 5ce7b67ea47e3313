// Classical coarsening: strength of connection, PMIS, and extended+i interpolation.
// multigrid/classical.py has the sources.
#pragma once

#include "multigrid/survey.cuh"

namespace sell {

// A smooth error satisfies e_i = sum of link_ij e_j, where link_ij = -a_ij / a_ii. Mostly a link
// pulls by its real part, and smooth errors are nearly constant. In a matrix with *phases*, such as
// a magnetic Laplacian, it pulls by its magnitude, and smooth errors turn from node to node.
template <class T>
struct Links {
  const i64* indptr;
  const i32* columns;
  const T* values;
  const T* diagonal;
  bool has_phases;

  // Returns what makes links of a row's entries.
  SELL_INLINE T factor(i64 row) const {
    return is_zero(diagonal[row]) ? T{} : scalar<T>({-1, 0}) / diagonal[row];
  }
  SELL_INLINE double pull(T link) const { return has_phases ? magnitude(link) : real_part(link); }
};

// Adds up votes on whether the matrix has phases. A row votes for the view in which its pulls come
// much closer to a sum of 1.
template <class T>
__global__ void vote_on_phases(i64 rows, const i64* indptr, const T* values, const T* diagonal,
                               const double* sums, i64* votes) {
  const auto vote = [=](i64 row, i64& mine) {
    T sum{};
    for (i64 e = indptr[row]; e < indptr[row + 1]; ++e) sum = sum + values[e];
    const double size = magnitude(diagonal[row]), slack = size * 1e-3;
    const double without = magnitude(sum), with = fabs(2 * size - sums[row]);
    mine += (2 * with + slack < without) - (2 * without + slack < with);
  };
  fold_each(rows, vote, [=](i64 mine) { add_to(*votes, mine); });
}

// A node's state is one of these, or else the last round in which a neighbour outranked it.
constexpr i32 kCoarse = -1, kFine = -2, kIsolated = -3;

constexpr double kLeastTotalPull = 0.01;  // below which smoothing alone removes a node's error

// Flags the strong links, and counts the nodes that each one pulls strongly. A node's leak is
// what its pulls lack of a sum of 1.
template <class T>
__global__ void find_strong(i64 rows, const i64* indptr, const i32* columns, const T* values,
                            const T* diagonal, i64 has_phases, complex128 threshold, u8* strong,
                            double* leaks, u32* followers, i32* states) {
  const Links<T> a{indptr, columns, values, diagonal, has_phases != 0};
  for_each(rows, [=](i64 row) {
    const T factor = a.factor(row);
    const i64 begin = indptr[row], end = indptr[row + 1];
    double greatest = 0, total = 0;
    for (i64 e = begin; e < end; ++e) {
      const double pull = columns[e] == row ? 0 : a.pull(factor * values[e]);
      greatest = greater(greatest, pull), total += pull;
    }
    const bool is_linked = total > kLeastTotalPull;
    states[row] = is_linked ? 0 : kIsolated, leaks[row] = 1 - total;
    for (i64 e = begin; e < end; ++e) {
      const bool is_strong =
          is_linked && columns[e] != row && a.pull(factor * values[e]) >= threshold.re * greatest;
      strong[e] = is_strong;
      if (is_strong) atomicAdd(&followers[columns[e]], 1u);
    }
  });
}

// Replaces each count of followers by a rank. A node that has none is of no use on the next level.
template <class>
__global__ void rank_nodes(i64 rows, u32* ranks, i32* states) {
  for_each(rows, [=](i64 row) {
    if (ranks[row] == 0 && states[row] == 0) states[row] = kFine;
    ranks[row] = lesser(ranks[row], 0xffffu) << 16 | tie_breaker(row) >> 15;
  });
}

// Of two undecided nodes with a strong link, either way, the lower in rank loses this round.
template <class>
__global__ void compare_ranks(i64 rows, const i64* indptr, const i32* columns, const u8* strong,
                              const u32* ranks, i64 round, i32* states) {
  for_each(rows, [=](i64 row) {
    if (states[row] < 0) return;
    for (i64 e = indptr[row]; e < indptr[row + 1]; ++e) {
      const i32 other = columns[e];
      if (!strong[e] || states[other] < 0) continue;
      const bool loses = ranks[row] == ranks[other] ? row < other : ranks[row] < ranks[other];
      states[loses ? row : other] = i32(round);
    }
  });
}

// Winners become coarse, and their followers fine. A neighbour's state means the same before and
// after it is written here, so the order of the rows does not matter.
template <class>
__global__ void settle_round(i64 rows, const i64* indptr, const i32* columns, const u8* strong,
                             i64 round, i32* states, i64* last_unfinished_round) {
  for_each(rows, [=](i64 row) {
    const auto has_won = [=](i32 state) { return state >= kCoarse && state != round; };
    if (states[row] < 0) return;
    i32 state = has_won(states[row]) ? kCoarse : i32(round);
    for (i64 e = indptr[row]; e < indptr[row + 1] && state == round; ++e) {
      if (strong[e] && has_won(states[columns[e]])) state = kFine;
    }
    states[row] = state;
    if (state == round) keep_greatest(*last_unfinished_round, round);
  });
}

template <class>
__global__ void flag_coarse(i64 rows, const i32* states, i64* flags) {
  for_each(rows, [=](i64 row) { flags[row] = states[row] == kCoarse; });
}

template <class T>
SELL_INLINE void exchange(T& a, T& b) {
  const T old = a;
  a = b, b = old;
}

constexpr int kMostParents = 4;  // as in classical.py

// The coarse nodes that a node takes its value from. Places that are not used come last, with -1.
template <class T>
struct alignas(16) Parents {
  i32 nodes[kMostParents];
  T weights[kMostParents];

  SELL_INLINE void clear() {
    for (int i = 0; i < kMostParents; ++i) nodes[i] = -1, weights[i] = T{};
  }

  // Keeps those with the largest weights, in that order.
  SELL_INLINE void offer(i32 node, T weight) {
    if (magnitude(weight) <= magnitude(weights[kMostParents - 1])) return;
    bool is_placed = false;
    for (int i = 0; i < kMostParents; ++i) {
      is_placed |= magnitude(weight) > magnitude(weights[i]);
      if (is_placed) exchange(node, nodes[i]), exchange(weight, weights[i]);
    }
  }

  SELL_INLINE double total() const {
    double sum = 0;
    for (const T weight : weights) sum += magnitude(weight);
    return sum;
  }

  SELL_INLINE void scale(T factor) {
    for (T& weight : weights) weight = factor * weight;
  }
};

// Lists each fine node's strongest coarse neighbours, whose weights take over the others' too. They
// are in the units of the matrix. A coarse node is its own parent.
template <class T>
__global__ void find_parents(i64 rows, const i64* indptr, const i32* columns, const T* values,
                             const T* diagonal, const u8* strong, const i32* states,
                             Parents<T>* found) {
  for_each(rows, [=](i64 row) {
    Parents<T> parents;
    parents.clear();
    if (states[row] == kCoarse) parents.offer(i32(row), scalar<T>({1, 0}));
    double total = 0;
    for (i64 e = indptr[row]; e < indptr[row + 1] && states[row] == kFine; ++e) {
      if (!(strong[e] & (states[columns[e]] == kCoarse))) continue;
      parents.offer(columns[e], values[e]);
      total += magnitude(values[e]);
    }
    if (total > 0) parents.scale(-total / parents.total() * turn_to_positive(diagonal[row]));
    found[row] = parents;
  });
}

// The weights of the coarse nodes within two strong links of a node, in a small hash table. Only
// the densest rows fill it, and then the weights of further nodes are merely counted.
template <class T>
struct Candidates {
  static constexpr int kSlots = 64, kRoom = 48;
  i32 nodes[kSlots];
  T weights[kSlots];
  u64 taken = 0;
  int count = 0;
  double left_out = 0;

  SELL_INLINE void add(i32 node, T weight) {
    u32 slot = u32(node) * 0x9e3779b1u >> 26;
    while (taken >> slot & (nodes[slot] != node)) slot = (slot + 1) % kSlots;
    const bool is_new = !(taken >> slot & 1);
    if (is_new & (count == kRoom)) {
      left_out += magnitude(weight);
      return;
    }
    nodes[slot] = node, weights[slot] = weights[slot] + weight;
    taken |= u64(1) << slot, count += is_new;
  }
};

// A leak is a boundary's only if it is this many times that of some neighbour. One that all share
// is a mass term's, and leaving it out keeps the interpolation good for any time step.
constexpr double kSharedLeak = 4;

// A strong fine neighbour j of node i passes its link on to its own parents, and back to i, in
// proportion to its entries for them, with a_ij standing for a_ji. The weights are then scaled to
// the sum that they would have if weak links were added to the diagonal.
template <class T>
__global__ void interpolate(i64 rows, const i64* indptr, const i32* columns, const T* values,
                            const T* diagonal, i64 has_phases, const u8* strong,
                            const double* leaks, const i32* states, const Parents<T>* direct,
                            i64 most, complex128 least_share, Parents<T>* found, i64* lengths) {
  const Links<T> a{indptr, columns, values, diagonal, has_phases != 0};
  for_each(rows, [=](i64 row) {
    if (states[row] != kFine) {
      found[row] = direct[row], lengths[row] = states[row] == kCoarse;
      return;
    }
    Candidates<T> candidates{};
    double reached = 0, leak = leaks[row], least_leak = greater(leak, 0.0);
    const T factor = a.factor(row);
    for (i64 e = indptr[row]; e < indptr[row + 1]; ++e) {
      const i32 j = columns[e];
      const T link = factor * values[e];
      if (states[j] == kIsolated) leak += a.pull(link);
      if (states[j] == kIsolated || !strong[e]) continue;
      least_leak = lesser(least_leak, greater(leaks[j], 0.0));
      const Parents<T>& parents = direct[j];
      const double returned = (states[j] == kFine) * magnitude(values[e]);
      const T share = 1 / (parents.total() + returned) * link;
      for (int i = 0; i < kMostParents && parents.nodes[i] >= 0; ++i) {
        candidates.add(parents.nodes[i], share * parents.weights[i]);
        reached += a.pull(share * parents.weights[i]);
      }
    }

    leak = greater(leak - kSharedLeak * least_leak, 0.0);

    Parents<T> kept;
    kept.clear();
    double total = candidates.left_out;
    for (u64 left = reached > 0 ? candidates.taken : 0; left; left &= left - 1) {
      const int i = u32(left) ? __ffs(u32(left)) - 1 : __ffs(u32(left >> 32)) + 31;
      kept.offer(candidates.nodes[i], candidates.weights[i]);
      total += magnitude(candidates.weights[i]);
    }
    const double least = least_share.re * magnitude(kept.weights[0]);
    int length = 0;
    for (int i = 0; i < kMostParents; ++i) {
      if (i >= most || magnitude(kept.weights[i]) < least)
        kept.nodes[i] = -1, kept.weights[i] = T{};
      length += kept.nodes[i] >= 0;
    }
    if (length) kept.scale(scalar<T>({total / kept.total() / (reached + leak), 0}));
    found[row] = kept, lengths[row] = length;
  });
}

// Writes the interpolation's sorted rows. `numbers` are those of the coarse nodes on their level.
template <class T>
__global__ void list_parents(i64 rows, const Parents<T>* found, const i64* numbers,
                             const i64* indptr, i32* columns, T* values) {
  for_each(rows, [=](i64 row) {
    const Parents<T> parents = found[row];
    for (int i = 0; i < kMostParents && parents.nodes[i] >= 0; ++i) {
      i64 to = indptr[row];
      for (const i32 other : parents.nodes) to += u32(other) < u32(parents.nodes[i]);
      columns[to] = i32(numbers[parents.nodes[i]]), values[to] = parents.weights[i];
    }
  });
}

}  // namespace sell

// Classical coarsening: strength of connection, PMIS, and extended+i interpolation.
// multigrid/classical.py has the sources.
#pragma once

#include "csr/views.cuh"
#include "multigrid/level_matrix.cuh"

namespace sell {

// A smooth error satisfies e_i = sum of c_ij e_j, where c_ij = -a_ij / a_ii is a *coupling*. Mostly
// the strength of a coupling is its real part, and smooth errors are nearly constant. In a matrix
// with *phases*, such as a magnetic Laplacian, it is its magnitude, and smooth errors turn from
// node to node. This returns the factor that turns a row's entries into couplings.
template <class T>
SELL_INLINE T coupling_factor(T diagonal) {
  return is_zero(diagonal) ? T{} : scalar<T>({-1, 0}) / diagonal;
}

template <class T>
SELL_INLINE double strength_of(T coupling, bool has_phases) {
  return has_phases ? magnitude(coupling) : real_part(coupling);
}

// Counts votes on what smooth errors look like. A row votes for phases if the magnitudes of its
// couplings come much closer to a sum of 1 than the couplings do, and against them in the opposite
// case. It votes for a scaling if its sum is negative beside a positive diagonal.
template <class T>
__global__ void vote_on_smoothness(i64 rows, const i64* indptr, const T* values, const T* diagonal,
                                   const double* sums, i64* votes) {
  // A thread counts the two kinds in the two halves of its number.
  const auto vote = [=](i64 row, i64& mine) {
    T sum{};
    for (i64 e = indptr[row]; e < indptr[row + 1]; ++e) sum = sum + values[e];
    const double size = magnitude(diagonal[row]), slack = size * 1e-3;
    const double without = magnitude(sum), with = fabs(2 * size - sums[row]);
    const bool is_negative = real_part(turn_to_positive(diagonal[row]) * sum) < -slack;
    mine += (2 * with + slack < without) - (2 * without + slack < with) + is_negative * (1ll << 32);
  };
  fold_each(rows, vote, [=](i64 mine) {
    add_to(votes[0], i32(mine)), add_to(votes[1], (mine - i32(mine)) >> 32);
  });
}

// Gives the magnitudes of a relaxed vector, but keeps them from vanishing beside its start's.
template <class T>
__global__ void take_scales(i64 rows, const T* relaxed, const double* start, double* scales) {
  for_each(rows,
           [=](i64 row) { scales[row] = greater(magnitude(relaxed[row]), 1e-4 * start[row]); });
}

// Multiplies each entry by its row's scale, and by its column's if there are any.
template <class T>
__global__ void scale_both_sides(i64 rows, Csr<T> a, const double* row_scales,
                                 const double* column_scales, T* scaled) {
  for_each(rows, [=](i64 row) {
    for (i64 e = a.indptr[row]; e < a.indptr[row + 1]; ++e) {
      scaled[e] =
          (column_scales ? column_scales[a.columns[e]] : 1) * (row_scales[row] * a.values[e]);
    }
  });
}

// A node's state is one of these, or else the last round in which a neighbour outranked it.
constexpr i32 kCoarse = -1, kFine = -2, kIsolated = -3;

constexpr double kLeastTotalStrength = 0.01;  // below which smoothing alone removes a node's error

// Flags the strong couplings, and counts the nodes that depend strongly on each node. `row_sums`
// get what the strengths in each row lack of a sum of 1.
template <class T>
__global__ void find_strong(i64 rows, Csr<T> a, const T* diagonal, i64 has_phases, double threshold,
                            u8* strong, double* row_sums, u32* dependents, i32* states) {
  for_each(rows, [=](i64 row) {
    const T factor = coupling_factor(diagonal[row]);
    const i64 begin = a.indptr[row], end = a.indptr[row + 1];
    double greatest = 0, total = 0;
    for (i64 e = begin; e < end; ++e) {
      const double strength =
          a.columns[e] == row ? 0 : strength_of(factor * a.values[e], has_phases);
      greatest = greater(greatest, strength), total += strength;
    }
    const bool is_coupled = total > kLeastTotalStrength;
    states[row] = is_coupled ? 0 : kIsolated, row_sums[row] = 1 - total;
    for (i64 e = begin; e < end; ++e) {
      const bool is_strong =
          is_coupled & (a.columns[e] != row) &
          (strength_of(factor * a.values[e], has_phases) >= threshold * greatest);
      strong[e] = is_strong;
      if (is_strong) atomicAdd(&dependents[a.columns[e]], 1u);
    }
  });
}

// Replaces each count of dependents by a priority. A node that has none is of no use on the next
// level. `first` is the global number of the rank's first node.
template <class>
__global__ void prioritise_nodes(i64 rows, i64 first, u32* priorities, i32* states) {
  for_each(rows, [=](i64 row) {
    if (priorities[row] == 0 && states[row] == 0) states[row] = kFine;
    priorities[row] = lesser(priorities[row], 0xffffu) << 16 | tie_breaker(first + row) >> 15;
  });
}

// Of two undecided nodes with a strong coupling, either way, the lower in priority loses this
// round.
template <class>
__global__ void compare_priorities(i64 rows, Pattern a, const u8* strong, const u32* priorities,
                                   i64 round, i32* states) {
  for_each(rows, [=](i64 row) {
    if (states[row] < 0) return;
    const u64 own = u64(priorities[row]) << 32 | row;
    bool loses = false;
    for (i64 e = a.indptr[row], end = a.indptr[row + 1]; e < end; ++e) {
      const i32 other = a.columns[e], state = states[other];
      const bool is_rival = strong[e] & (state >= 0),
                 is_lower = (u64(priorities[other]) << 32 | other) < own;
      loses |= is_rival & !is_lower;
      if (is_rival & is_lower & (state != round)) states[other] = i32(round);
    }
    if (loses) states[row] = i32(round);
  });
}

// Winners become coarse, and their dependents fine. A neighbour's state means the same before and
// after it is written here, so the order of the rows does not matter.
template <class>
__global__ void settle_round(i64 rows, Pattern a, const u8* strong, i64 round, i32* states,
                             i64* is_coarse, i64* last_unfinished_round) {
  for_each(rows, [=](i64 row) {
    const auto has_won = [=](i32 state) { return (state >= kCoarse) & (state != round); };
    if (states[row] < 0) return;
    i32 state = has_won(states[row]) ? kCoarse : i32(round);
    for (i64 e = a.indptr[row], end = a.indptr[row + 1]; e < end && state == round; ++e) {
      if (strong[e] & has_won(states[a.columns[e]])) state = kFine;
    }
    states[row] = state;
    if (state == kCoarse) is_coarse[row] = 1;
    if (state == round) keep_greatest(*last_unfinished_round, round);
  });
}

constexpr int kMostParents = 4;  // as in classical.py

// The largest few of a list of sizes, in order. Each is one integer, with the size's leading bits
// above its index, so that no branch depends on it. Sizes that differ only by rounding are ordered
// by their indices.
struct LargestFew {
  u64 keys[kMostParents] = {};

  SELL_INLINE void offer(double size, u32 index) {
    u64 key = bit_cast<u64>(size) >> 32 << 32 | index;
    for (u64& kept : keys) {
      const u64 smaller = lesser(kept, key);
      kept = greater(kept, key), key = smaller;
    }
  }

  SELL_INLINE double size(int i) const { return bit_cast<double>(keys[i] >> 32 << 32); }
  SELL_INLINE u32 index(int i) const { return u32(keys[i]); }
};

// The coarse nodes that a node is interpolated from. Unused elements come last, with node -1.
template <class T>
struct alignas(16) Parents {
  i32 nodes[kMostParents];
  T weights[kMostParents];

  // Takes those of the `most` largest that are above `least`, and scales their sizes to a `sum`.
  // Returns their count.
  SELL_INLINE int take(const LargestFew& largest, const i32* all_nodes, const T* all_weights,
                       i64 most, double least, T sum) {
    int count = 0;
    for (int i = 0; i < kMostParents; ++i) {
      const bool is_kept = (i < most) & (largest.size(i) > least);
      nodes[i] = is_kept ? all_nodes[largest.index(i)] : -1;
      weights[i] = is_kept ? all_weights[largest.index(i)] : T{};
      count += is_kept;
    }
    const T factor = count ? 1 / total() * sum : T{};
    for (T& weight : weights) weight = factor * weight;
    return count;
  }

  SELL_INLINE double total() const {
    double sum = 0;
    for (const T weight : weights) sum += magnitude(weight);
    return sum;
  }
};

// Lists each fine node's strongest coarse neighbours, whose weights take over the others' too. They
// are in the units of the matrix. A coarse node is its own parent.
template <class T>
__global__ void find_parents(i64 rows, Csr<T> a, const T* diagonal, const u8* strong,
                             const i32* states, Parents<T>* found) {
  for_each(rows, [=](i64 row) {
    Parents<T> parents{{states[row] == kCoarse ? i32(row) : -1, -1, -1, -1}, {}};
    if (states[row] == kCoarse) parents.weights[0] = scalar<T>({1, 0});
    if (states[row] == kFine) {
      LargestFew largest;
      double total = 0;
      const i64 begin = a.indptr[row];
      for (i64 e = begin; e < a.indptr[row + 1]; ++e) {
        const double size =
            (strong[e] & (states[a.columns[e]] == kCoarse)) * magnitude(a.values[e]);
        largest.offer(size, u32(e - begin)), total += size;
      }
      const T sum = -total * turn_to_positive(diagonal[row]);
      parents.take(largest, a.columns + begin, a.values + begin, kMostParents, 0, sum);
    }
    found[row] = parents;
  });
}

SELL_INLINE int lowest_bit(u64 bits) {
#ifdef __CUDA_ARCH__
  return __ffsll(bits) - 1;
#else
  return __builtin_ctzll(bits);
#endif
}

// The weights of the coarse nodes within two strong couplings of a node, in a small hash table.
// Only the densest rows fill it, and then the weights of further nodes are merely counted.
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
    nodes[slot] = node, weights[slot] = is_new ? weight : weights[slot] + weight;
    taken |= u64(1) << slot, count += is_new;
  }
};

// A positive row sum comes from a boundary only if it is this many times that of some neighbour.
// One that all share comes from a mass term, and leaving it out keeps the interpolation good for
// any time step.
constexpr double kBoundaryRatio = 4;

// A strong fine neighbour j of node i passes its coupling on to its own parents, and back to i, in
// proportion to its entries for them, with a_ij standing for a_ji. The weights are then scaled to
// the sum that they would have if weak couplings were added to the diagonal.
template <class T>
__global__ void interpolate(i64 rows, Csr<T> a, const T* diagonal, i64 has_phases, const u8* strong,
                            const double* row_sums, const i32* states, const Parents<T>* direct,
                            i64 most, double least_share, Parents<T>* found, i64* lengths) {
  for_each(rows, [=](i64 row) {
    if (states[row] != kFine) {
      found[row] = direct[row], lengths[row] = states[row] == kCoarse;
      return;
    }
    Candidates<T> candidates;
    double reached = 0, row_sum = row_sums[row], least_row_sum = greater(row_sum, 0.0);
    const T factor = coupling_factor(diagonal[row]);
    for (i64 e = a.indptr[row]; e < a.indptr[row + 1]; ++e) {
      const i32 j = a.columns[e];
      const T coupling = factor * a.values[e];
      if (states[j] == kIsolated) row_sum += strength_of(coupling, has_phases);
      if (states[j] == kIsolated || !strong[e]) continue;
      least_row_sum = lesser(least_row_sum, greater(row_sums[j], 0.0));
      const Parents<T>& parents = direct[j];
      const double returned = (states[j] == kFine) * magnitude(a.values[e]);
      const T share = 1 / (parents.total() + returned) * coupling;
      for (int i = 0; i < kMostParents && parents.nodes[i] >= 0; ++i) {
        candidates.add(parents.nodes[i], share * parents.weights[i]);
        reached += strength_of(share * parents.weights[i], has_phases);
      }
    }

    row_sum = greater(row_sum - kBoundaryRatio * least_row_sum, 0.0);

    LargestFew largest;
    double total = candidates.left_out;
    for (u64 left = reached > 0 ? candidates.taken : 0; left; left &= left - 1) {
      const int slot = lowest_bit(left);
      largest.offer(magnitude(candidates.weights[slot]), slot);
      total += magnitude(candidates.weights[slot]);
    }
    Parents<T> kept;
    lengths[row] =
        kept.take(largest, candidates.nodes, candidates.weights, most,
                  least_share * largest.size(0), scalar<T>({total / (reached + row_sum), 0}));
    found[row] = kept;
  });
}

// Writes the interpolation's sorted rows. `numbers` are those of the coarse nodes on their level.
template <class T>
__global__ void list_parents(i64 rows, const Parents<T>* found, const i64* numbers, CsrOut<T> out) {
  for_each(rows, [=](i64 row) {
    const Parents<T> parents = found[row];
    for (int i = 0; i < kMostParents && parents.nodes[i] >= 0; ++i) {
      i64 to = out.indptr[row];
      for (const i32 other : parents.nodes) to += u32(other) < u32(parents.nodes[i]);
      out.columns[to] = i32(numbers[parents.nodes[i]]), out.values[to] = parents.weights[i];
    }
  });
}

}  // namespace sell

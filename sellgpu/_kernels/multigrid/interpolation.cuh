// Extended+i interpolation, for classical coarsening. multigrid/classical.py has the sources.
#pragma once

#include "csr/row_table.cuh"
#include "multigrid/classical.cuh"

namespace sell {

constexpr int kMostParents = 4;      // as in classical.py
constexpr u32 kCandidateSlots = 64;  // likewise

// The largest few of a list of sizes, in order. Each is one integer, with the size's leading bits
// above its index, so that no branch depends on it. Sizes that differ only by rounding are ordered
// by their indices.
struct LargestFew {
  u64 keys[kMostParents] = {};

  SELL_INLINE static void order(u64& first, u64& second) {
    const u64 smaller = lesser(first, second);
    first = greater(first, second), second = smaller;
  }

  SELL_INLINE void offer(double size, u32 index) {
    u64 key = bit_cast<u64>(size) >> 32 << 32 | index;
    for (u64& kept : keys) order(kept, key);
  }

  // Gives all lanes the largest of all their lists, by Batcher's bitonic merges.
  SELL_INLINE void merge(Team team) {
    for (int mask = 1; mask < team.size; mask *= 2) {
      const LargestFew before = *this;
      for (int i = 0; i < 4; ++i) {
        keys[i] = greater(keys[i], team.from_lane(before.keys[3 - i], team.lane ^ mask));
      }
      order(keys[0], keys[2]), order(keys[1], keys[3]), order(keys[0], keys[1]),
          order(keys[2], keys[3]);
    }
  }

  SELL_INLINE double size(int i) const { return bit_cast<double>(keys[i] >> 32 << 32); }
  SELL_INLINE u32 index(int i) const { return u32(keys[i]); }
};

// The coarse nodes that a node is interpolated from. Unused elements come last, with kNoKey.
template <class T>
struct alignas(16) Parents {
  i32 nodes[kMostParents];
  T weights[kMostParents];

  // Takes those of the `most` largest that are above `least`, and scales their sizes to a `sum`.
  template <class TermAt>
  SELL_INLINE void take(const LargestFew& largest, TermAt term_at, i64 most, double least, T sum) {
    for (int i = 0; i < kMostParents; ++i) {
      const bool is_kept = (i < most) & (largest.size(i) > least);
      const Term<T> term = is_kept ? term_at(largest.index(i)) : Term<T>{};
      nodes[i] = term.key, weights[i] = term.value;
    }
    const T factor = nodes[0] == kNoKey ? T{} : 1 / total() * sum;
    for (T& weight : weights) weight = factor * weight;
  }

  SELL_INLINE int count() const {
    int count = 0;
    for (const i32 node : nodes) count += node != kNoKey;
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
__global__ void find_parents(i64 rows, Csr<T> a, const T* diagonal, const i32* strong,
                             const u32* counts, const u32* standings, Parents<T>* found) {
  for_each(rows, [=](i64 row) {
    const u32 state = state_of(standings[row]);
    Parents<T> parents{{state == kCoarse ? i32(row) : kNoKey, kNoKey, kNoKey, kNoKey}, {}};
    if (state == kCoarse) parents.weights[0] = scalar<T>({1, 0});
    if (state == kFine) {
      LargestFew largest;
      double total = 0;
      const i64 begin = a.indptr[row], end = begin + counts[row];
#pragma unroll 4
      for (i64 k = begin; k < end; ++k) {
        const i64 e = begin + strong[k];
        const double size = (state_of(standings[a.columns[e]]) == kCoarse) * magnitude(a.values[e]);
        largest.offer(size, strong[k]), total += size;
      }
      const auto entry = [=](u32 i) { return Term<T>{a.columns[begin + i], a.values[begin + i]}; };
      parents.take(largest, entry, kMostParents, 0, -total * turn_to_positive(diagonal[row]));
    }
    found[row] = parents;
  });
}

// A positive row sum comes from a boundary only if it is this many times that of some neighbour.
// One that all share comes from a mass term, and leaving it out keeps the interpolation good for
// any time step.
constexpr double kBoundaryRatio = 4;

// A strong fine neighbour j of node i passes its coupling on to its own parents, and back to i, in
// proportion to its entries for them, with a_ij standing for a_ji. The weights are then scaled to
// the sum that they would have if weak couplings were added to the diagonal.
//
// Only the densest rows fill their table of candidates, and then further weights are merely
// counted. The two lists of the tally get a 1 for each coarse node, and the lengths of the rows.
template <class T>
__global__ void __launch_bounds__(kLanesPerBlock, kTableBlocks<T>)
    interpolate(i64 items, i64 rows, Csr<T> a, const T* diagonal, const i32* strong,
                const u32* counts, const u32* standings, i64 has_phases, const double* row_sums,
                const Parents<T>* direct, i64 most, double least_share, Parents<T>* found,
                i64* cells) {
  const auto work = [=](Team team, RowTable<T>& candidates, i64 row) {
    const i64 i = greater<i64>(row, 0), begin = a.indptr[i];
    const u32 state = row < 0 ? kIsolated : state_of(standings[i]);
    const T factor = coupling_factor(diagonal[i]);
    double reached = 0, to_isolated = 0, least_row_sum = greater(row_sums[i], 0.0);
    Row{team, i, begin, state == kFine ? a.indptr[i + 1] : begin, false}.for_own_entries(
        [&](i64 e) {
          if (state_of(standings[a.columns[e]]) != kIsolated) return;
          to_isolated += strength_of(factor * a.values[e], has_phases);
        });

    const auto share_out = [&](i32, i32 offset) {
      const i32 j = a.columns[begin + offset];
      const T value = a.values[begin + offset];
      const u32 theirs = state_of(standings[j]);
      const Parents<T> parents = direct[j];
      const double row_sum = greater(row_sums[j], 0.0);
      if (theirs == kIsolated) return Multiple<T>{};
      least_row_sum = lesser(least_row_sum, row_sum);
      const double returned = (theirs == kFine) * magnitude(value);
      const T share = 1 / (parents.total() + returned) * (factor * value);
      for (const T weight : parents.weights) reached += strength_of(share * weight, has_phases);
      return Multiple<T>{share, i64(j) * kMostParents, parents.count()};
    };
    add_multiples(
        team, candidates, state == kFine ? counts[i] : 0, true,
        [=](i32 k) { return strong[begin + k]; }, share_out,
        [=](u64 f) {
          const Parents<T>& parents = direct[f / kMostParents];
          return Term<T>{parents.nodes[f % kMostParents], parents.weights[f % kMostParents]};
        });
    reached = sum_over(team, reached);
    double row_sum = row_sums[i] + sum_over(team, to_isolated);
    row_sum = greater(row_sum - kBoundaryRatio * least_over(team, least_row_sum), 0.0);

    // A hash of the node breaks ties, so that no direction on a grid is preferred.
    LargestFew largest;
    double total = 0;
    for (u32 c = team.lane; c < candidates.count && reached > 0; c += team.size) {
      const auto [node, weight] = candidates[c];
      largest.offer(magnitude(weight),
                    u32(node) * 0x9e3779b1u / kCandidateSlots * kCandidateSlots + c);
      total += magnitude(weight);
    }
    largest.merge(team), total = sum_over(team, total);
    if (row >= 0 && team.lane == 0) {
      Parents<T> kept;
      if (state == kFine) {
        const double sum = (candidates.fits() ? total : reached) / (reached + row_sum);
        kept.take(
            largest, [&](u32 index) { return candidates[index % kCandidateSlots]; }, most,
            least_share * largest.size(0), scalar<T>({sum, 0}));
      } else {
        kept = direct[row];
      }
      const Tally tally{cells, rows};
      found[row] = kept, tally.size(0, row) = state == kCoarse, tally.size(1, row) = kept.count();
    }
    candidates.move_out(team, nullptr, nullptr);
  };
  for_each_with_table(items, rows, RowTable<T>{kCandidateSlots, nullptr, nullptr, nullptr}, work);
}

// Writes the interpolation's sorted rows. `numbers` are those of the coarse nodes on their level.
template <class T>
__global__ void list_parents(i64 bounds, const Parents<T>* found, i64* cells, const i64* numbers,
                             CsrOut<T> out) {
  for_each(bounds, [=](i64 row) {
    const i64 begin = out.indptr[row] = Tally{cells, bounds - 1}.start(1, row);
    if (row == bounds - 1) return;
    const Parents<T> parents = found[row];
    for (int i = 0; i < kMostParents && parents.nodes[i] >= 0; ++i) {
      i64 to = begin;
      for (const i32 other : parents.nodes) to += u32(other) < u32(parents.nodes[i]);
      out.columns[to] = i32(numbers[parents.nodes[i]]), out.values[to] = parents.weights[i];
    }
  });
}

}  // namespace sell

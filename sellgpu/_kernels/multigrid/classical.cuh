// Classical coarsening: strength of connection, and PMIS. multigrid/classical.py has the sources.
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
__global__ void vote_on_smoothness(i64 items, i64 rows, Csr<T> a, const T* diagonal,
                                   const double* sums, i64* votes) {
  // A thread counts the two kinds in the two halves of its number.
  const auto vote = [=](const Row& row, i64& mine) {
    T sum{};
    row.for_own_entries([&](i64 e) { sum = sum + a.values[e]; });
    sum = sum_over(row.team, sum);
    if (!row.leads) return;
    const double size = magnitude(diagonal[row.index]), slack = size * 1e-3;
    const double without = magnitude(sum), with = fabs(2 * size - sums[row.index]);
    const bool is_negative = real_part(turn_to_positive(diagonal[row.index]) * sum) < -slack;
    mine += (2 * with + slack < without) - (2 * without + slack < with) + is_negative * (1ll << 32);
  };
  fold_rows(items, rows, a.indptr, a.indptr + 1, i64(0), vote, [=](i64 mine) {
    mine = sum_over(whole_gang(), mine);
    if (place_in_gang() > 0 || mine == 0) return;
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
__global__ void scale_both_sides(i64 items, i64 rows, Csr<T> a, const double* row_scales,
                                 const double* column_scales, T* scaled) {
  for_each_row(items, rows, a.indptr, [=](const Row& row) {
    row.for_own_entries([&](i64 e) {
      const double scale = column_scales ? column_scales[a.columns[e]] : 1;
      scaled[e] = scale * (row_scales[row.index] * a.values[e]);
    });
  });
}

constexpr double kLeastTotalStrength = 0.01;  // below which smoothing alone removes a node's error

// Lists the strong couplings, and counts the nodes that depend strongly on each node. A row's list
// has `counts[row]` offsets from its first entry, and starts in `strong` where that entry is.
// `row_sums` get what the strengths in each row lack of a sum of 1.
template <class T>
__global__ void find_strong(i64 items, i64 rows, Csr<T> a, const T* diagonal, i64 has_phases,
                            double threshold, i32* strong, u32* counts, double* row_sums,
                            u32* dependents) {
  for_each_row(items, rows, a.indptr, [=](const Row& row) {
    const T factor = coupling_factor(diagonal[row.index]);
    const auto strength = [&](i64 e) {
      return a.columns[e] == row.index ? 0 : strength_of(factor * a.values[e], has_phases);
    };
    double greatest = 0, total = 0;
    row.for_own_entries(
        [&](i64 e) { greatest = greater(greatest, strength(e)), total += strength(e); });
    greatest = greatest_over(row.team, greatest), total = sum_over(row.team, total);

    const i64 end = total > kLeastTotalStrength ? row.end : row.begin;
    i32* const list = strong + row.begin;
    u32 count = 0;
    for (i64 e = row.begin + row.team.lane; any_in_warp(e < end); e += row.team.size) {
      const bool is_strong = e < end && strength(e) >= threshold * greatest;
      const u32 position = row.team.append(is_strong, count);
      // A single thread may overwrite a weak entry, which spares it a branch.
      if (is_strong || kGangThreads == 1) list[position] = i32(e - row.begin);
    }
    sync_gang();
    for (u32 k = row.team.lane; k < count; k += row.team.size) {
      atomicAdd(&dependents[a.columns[row.begin + list[k]]], 1u);
    }
    if (row.leads) counts[row.index] = count, row_sums[row.index] = 1 - total;
  });
}

// A node's *standing* is its priority to become coarse, followed by two bits for its state.
constexpr u32 kUndecided = 0, kCoarse = 1, kFine = 2, kIsolated = 3, kStateBits = 3;

SELL_INLINE u32 state_of(u32 standing) { return standing & kStateBits; }

// Replaces each count of dependents by a standing. A node that has none is of no use on the next
// level. `first` is the global number of the rank's first node.
template <class>
__global__ void prioritise_nodes(i64 rows, i64 first, const u32* counts, u32* standings) {
  for_each(rows, [=](i64 row) {
    const u32 dependents = lesser(standings[row], 0xfffu);
    const u32 state = counts[row] == 0 ? kIsolated : dependents == 0 ? kFine : kUndecided;
    standings[row] = dependents << 20 | tie_breaker(first + row) >> 13 << 2 | state;
  });
}

// A node is fine if it depends strongly on a coarse node of higher priority, and otherwise coarse.
// That rule has one solution, so neither the order of the threads nor stale reads can change it.
//
// A thread that `descends` first decides the nodes that its own must wait for, so that only a ghost
// can leave that one undecided.
template <class>
__global__ void choose_coarse(i64 rows, Pattern a, const i32* strong, const u32* counts,
                              u32* standings, i64 descends, i64 round, i64* last_unfinished_round) {
  for_each(rows, [=](i64 row) {
    for (i64 node = row; state_of(standings[row]) == kUndecided;) {
      const u32 own = standings[node] | kStateBits;
      const i64 begin = a.indptr[node], end = begin + counts[node];
      u64 awaited = 0;  // the standing and the number of the highest undecided neighbour
      bool is_fine = false;
#pragma unroll 4
      for (i64 k = begin; k < end; ++k) {
        const u32 other = a.columns[begin + strong[k]], standing = standings[other];
        const u64 is_awaited = (standing > own) & (state_of(standing) == kUndecided);
        is_fine |= (standing > own) & (state_of(standing) == kCoarse);
        awaited = greater(awaited, is_awaited * (u64(standing) << 32 | other));
      }
      if (is_fine || !awaited) {
        standings[node] = own - kStateBits + (is_fine ? kFine : kCoarse), node = row;
      } else if (node = u32(awaited); !descends || node >= rows) {
        if (last_unfinished_round) keep_greatest(*last_unfinished_round, round);
        return;
      }
    }
  });
}

}  // namespace sell

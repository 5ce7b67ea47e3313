// Divides the rows of a symmetric pattern into stages, none of which has two adjacent rows, for
// linalg/_preconditioners/factorisation/stages.py.
#pragma once

#include "csr/views.cuh"
#include "precondition/properties.cuh"

namespace sell {

// Rows are eliminated by position: by tier, then by the shuffled number of their group of
// consecutive rows, and then by their own number. A stage's key is its tier and then its colour.
constexpr int kTierShift = 60;
constexpr i64 kShuffledGroup = 256;  // rows that keep their order

// Rows with a weak diagonal go after the others, whose elimination may fill that in. Long rows go
// last, where they cause no fill.
template <class W>
__global__ void position_rows(i64 rows, const i64* indptr, i64 longest, const W* diagonal,
                              const double* row_maxima, i64 shuffles, i64* positions) {
  for_each(rows, [=](i64 row) {
    const bool is_long = indptr[row + 1] - indptr[row] > longest;
    const i64 tier = is_long ? 2 : diagonal && is_weak(magnitude(diagonal[row]), row_maxima[row]);
    u64 place = 0;
    for (int round = 0; shuffles && round < 2; ++round) mix_into(place, row / kShuffledGroup + 1);
    positions[row] = tier << kTierShift | i64(place >> 40 << 32) | row;
  });
}

// Lists the entries of each row whose columns come earlier, or with `above` those that come later.
// With no `kept_columns` it only counts them, into `kept_indptr` from its second element on.
template <class Position>
__global__ void take_triangle(i64 rows, Pattern a, const Position* positions, i64 above,
                              i64* kept_indptr, i32* kept_columns) {
  for_each(rows, [=](i64 row) {
    i64 count = 0;
    for (i64 entry = a.indptr[row]; entry < a.indptr[row + 1]; ++entry) {
      const i32 column = a.columns[entry];
      if (column == row || (positions[column] > positions[row]) != bool(above)) continue;
      if (kept_columns) kept_columns[kept_indptr[row] + count] = column;
      ++count;
    }
    if (!kept_columns) kept_indptr[row + 1] = count;
  });
}

// Counts the neighbours that each row waits for, and queues the rows that have none.
template <class>
__global__ void queue_first_rows(i64 rows, Pattern a, const i64* positions, u32* waits, i32* queue,
                                 u32* queued) {
  for_each(rows, [=](i64 row) {
    u32 count = 0;
    for (i64 e = a.indptr[row]; e < a.indptr[row + 1]; ++e) {
      count += positions[a.columns[e]] < positions[row];
    }
    waits[row] = count;
    if (count == 0) queue[atomicAdd(queued, 1u)] = i32(row);
  });
}

// Colours the rows that are queued for this round, and queues those that waited only for them.
// There are two queues, for even and odd rounds, and `queued` has a length for every round.
//
// A row's depth is the least that exceeds those of its neighbours before it, and its colour is
// that depth modulo `colours`, of which there are at most 64. A depth whose colour a neighbour has
// is passed over. If all are taken, or there are none, it gets the next colour beyond them.
template <class>
__global__ void colour_rows(i64 items, i64 rows, Pattern a, const i64* positions, i64 colours,
                            u32* waits, i32* queues, u32* queued, i64* depths, i64* stages,
                            i64 round) {
  const i64 count = queued[round], share = ceil_div(count, items);
  const i32* queue = queues + round % 2 * rows;
  i32* next = queues + (round + 1) % 2 * rows;
  for_each(items, [=](i64 item) {
    for (i64 i = item * share; i < lesser((item + 1) * share, count); ++i) {
      const i64 row = queue[i], tier = positions[row] >> kTierShift;
      i64 depth = 0;
      u32 colour = u32(colours);
      u64 taken = 0;
      for (i64 entry = a.indptr[row]; entry < a.indptr[row + 1]; ++entry) {
        const i32 other = a.columns[entry];
        if (positions[other] > positions[row]) {
          if (atomicAdd(waits + other, ~0u) == 1) next[atomicAdd(queued + round + 1, 1u)] = other;
        } else if (other != row && positions[other] >> kTierShift == tier) {
          const u32 its = u32(stages[other]);
          depth = greater(depth, depths[other] + 1), colour = greater(colour, its + 1);
          if (its < colours) taken |= 1ull << its;
        }
      }
      for (i64 tried = depth; tried < depth + colours; ++tried) {
        if (taken >> tried % colours & 1) continue;
        depth = tried, colour = u32(tried % colours);
        break;
      }
      depths[row] = depth, stages[row] = tier << 32 | colour;
    }
  });
}

}  // namespace sell

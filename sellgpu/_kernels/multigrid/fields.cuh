// The set-up of field_split, for linalg/_preconditioners/field_split/.
#pragma once

#include "core/noise.cuh"
#include "multigrid/level_matrix.cuh"

namespace sell {

// Gives field 0 to a row with a diagonal entry or with no entry at all, and field 1 to one that is
// coupled both ways to a row with a diagonal entry. The rest get field 2.
template <class T>
__global__ void label_fields(i64 rows, Csr<T> a, const T* diagonal, i32* labels) {
  for_each(rows, [=](i64 row) {
    i32 label = 0;
    const i64 end = is_zero(diagonal[row]) ? a.indptr[row + 1] : 0;
    for (i64 e = a.indptr[row]; e < end && label != 1; ++e) {
      if (is_zero(a.values[e])) continue;
      const i32 j = a.columns[e];
      const i64 mirror = is_zero(diagonal[j]) ? -1 : find_entry(a.indptr, a.columns, j, i32(row));
      label = mirror >= 0 && !is_zero(a.values[mirror]) ? 1 : 2;
    }
    labels[row] = label;
  });
}

// A row is held, by a boundary condition or a penalty, if its other entries sum to less than this
// share of its diagonal entry.
constexpr double kHeld = 0x1p-8;

// Gives the vectors that a block is examined with. All but the signs are 0 in a held row.
template <class T>
__global__ void make_probes(i64 rows, const T* diagonal, const double* sums, const T* inverse,
                            T* signs, T* loads, T* noise) {
  for_each(rows, [=](i64 row) {
    const double size = magnitude(diagonal[row]);
    signs[row] = conjugate(turn_to_positive(diagonal[row]));
    loads[row] = noise[row] = T{};
    if (size == 0 || sums[row] - size < kHeld * size) return;
    loads[row] = scalar<T>({1, 0}) / inverse[row];
    noise[row] = scalar<T>({fabs(real_noise_at(row)) / sqrt(size), 0});
  });
}

// Counts the rows in which over `least` is left of the noise of `make_probes`, or NaN.
template <class T>
__global__ void count_unrelaxed(i64 rows, const T* diagonal, const T* relaxed, double least,
                                i64* count) {
  const auto visit = [=](i64 row, i64& mine) {
    mine += !(magnitude(relaxed[row]) * sqrt(magnitude(diagonal[row])) <= least);
  };
  fold_each(rows, visit, [=](i64 mine) { add_to(*count, mine); });
}

// Flags the rows whose diagonal entry is over `contrast` times that of a third of their neighbours.
// A held row, whose load is 0, counts for nothing.
template <class T>
__global__ void flag_sliver_rows(i64 rows, Csr<T> a, const T* diagonal, const T* loads,
                                 double contrast, u8* flags) {
  for_each(rows, [=](i64 row) {
    const double bound = magnitude(diagonal[row]) / contrast;
    i64 balance = 0;
    for (i64 e = a.indptr[row]; e < a.indptr[row + 1]; ++e) {
      const i32 j = a.columns[e];
      if (j == row || is_zero(a.values[e]) || is_zero(loads[j])) continue;
      balance += magnitude(diagonal[j]) < bound ? 2 : -1;
    }
    flags[row] = balance > 0 && !is_zero(loads[row]);
  });
}

// Replaces each row's response to its load by its weight: the response's magnitude, or at least 1,
// times the inverse of the diagonal.
template <class T>
__global__ void weigh_by_responses(i64 rows, const T* inverse, T* weights) {
  for_each(rows,
           [=](i64 row) { weights[row] = greater(1.0, magnitude(weights[row])) * inverse[row]; });
}

// A row votes for a saddle point if subtracting its term enlarges its diagonal entry, and against
// if that reduces it. `ones` marks the rows that have a term, unless a penalty dwarfs it.
template <class T>
__global__ void vote_on_saddle(i64 rows, const T* diagonal, const T* terms, T* ones, i64* votes) {
  const auto vote = [=](i64 row, i64& mine) {
    if (is_zero(terms[row])) return;
    if (magnitude(diagonal[row]) < 0x1p16 * magnitude(terms[row])) ones[row] = scalar<T>({1, 0});
    mine += real_part(turn_to_positive(terms[row]) * diagonal[row]) > 0 ? -1 : 1;
  };
  fold_each(rows, vote, [=](i64 mine) { add_to(*votes, mine); });
}

}  // namespace sell

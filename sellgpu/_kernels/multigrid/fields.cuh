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

// The ways to number a vector field, as `NUMBERINGS` in components.py lists them.
constexpr int kNumberings = 4, kMostComponents = 3;

SELL_INLINE i32 component_of(i64 unknown, i64 unknowns, i64 numbering) {
  const i32 count = 2 + i32(numbering) % 2;
  if (numbering < 2) return i32(unknown) % count;
  return lesser(i32(unknown) / greater(i32(unknowns) / count, 1), count - 1);
}

// Each of some rows votes on each numbering. It is for one if it has entries for other components,
// whose sums cancel. It is against if such a sum is large, though that of the whole row is not.
template <class T>
__global__ void vote_on_numberings(i64 items, i64 rows, i64 stride, Csr<T> a, i64* in_favour,
                                   i64* against) {
  for_each(items, [=](i64 item) {
    const i64 row = item / kNumberings * stride, numbering = item % kNumberings;
    const i32 own = component_of(row, rows, numbering);
    T sums[kMostComponents] = {}, total{};
    double all = 0, others = 0, left = 0;
    for (i64 e = a.indptr[row]; e < a.indptr[row + 1]; ++e) {
      const i32 component = component_of(a.columns[e], rows, numbering);
      sums[component] = sums[component] + a.values[e], total = total + a.values[e];
      all += magnitude(a.values[e]), others += component == own ? 0 : magnitude(a.values[e]);
    }
    for (i32 c = 0; c < kMostComponents; ++c) left += c == own ? 0 : magnitude(sums[c]);
    if (left > 1e-5 * all + 64 * magnitude(total)) {
      add_to(against[numbering], 1);
    } else if (others > 1e-3 * all && left < 1e-2 * others) {
      add_to(in_favour[numbering], 1);
    }
  });
}

// Keeps the entries within a component. With no `out.columns`, it only gives the rows' lengths.
template <class T>
__global__ void separate_components(i64 rows, i64 numbering, Csr<T> a, CsrOut<T> out) {
  for_each(rows, [=](i64 row) {
    const i32 own = component_of(row, rows, numbering);
    i64 to = out.columns ? out.indptr[row] : 0;
    for (i64 e = a.indptr[row]; e < a.indptr[row + 1]; ++e) {
      if (component_of(a.columns[e], rows, numbering) != own) continue;
      if (out.columns) out.columns[to] = a.columns[e], out.values[to] = a.values[e];
      ++to;
    }
    if (!out.columns) out.indptr[row + 1] = to;
  });
}

}  // namespace sell

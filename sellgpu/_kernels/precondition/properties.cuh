// The properties of a square matrix, for linalg/_preconditioners/properties.py, which explains the
// test of symmetry. The three kernels run in this order, on values in double precision.
#pragma once

#include "core/numbers.cuh"
#include "csr/pattern.cuh"
#include "sell/value_bits.cuh"

namespace sell {

// The first three get the first such row, in the user's numbering. The others get any such row.
struct PropertyFindings {
  i64 not_finite, empty, zero_diagonal;
  i64 weak_diagonal, not_positive, not_negative, negative_minor;
  i64 unmirrored, not_symmetric, not_hermitian;
  i64 weakest_coupling;  // the bits of a double
};

// Whether a diagonal entry is too small for a pivot, beside the largest entry of its row.
SELL_INLINE bool is_weak(double diagonal, double row_maximum) {
  return diagonal <= 0x1p-12 * row_maximum;
}

// A pair is far from symmetric if it differs by this share of its rows' largest couplings.
constexpr double kSkewed = 0.5;

// A coupling is weak if its entry is under this share of the diagonal entry.
constexpr double kWeakCoupling = 0x1p-10;
constexpr i64 kMostDetours = 64;  // which bounds the work in a long row

// Returns the strength of a row's coupling, or that of a stronger path through a third row. On a
// mesh, an entry that is small by chance has such a path. Once that is `enough`, it looks no
// further. A row with no strong coupling at all is held by its diagonal, so its couplings are
// strong enough.
template <class W>
SELL_INLINE double bridged_strength(Csr<W> a, const double* diagonal, i64 row, i64 entry,
                                    double enough) {
  double best = magnitude(a.values[entry]) / diagonal[row], strongest = 0;
  const i64 end = lesser(a.indptr[row + 1], a.indptr[row] + kMostDetours);
  for (i64 first = a.indptr[row]; first < end && best < enough; ++first) {
    const i32 via = a.columns[first];
    const double strength = via == row ? 0 : magnitude(a.values[first]) / diagonal[row];
    strongest = greater(strongest, strength);
    const i64 second =
        strength > best ? find_entry(a.indptr, a.columns, via, a.columns[entry]) : -1;
    if (second >= 0 && diagonal[via] > 0) {
      best = greater(best, lesser(strength, magnitude(a.values[second]) / diagonal[via]));
    }
  }
  return strongest < kWeakCoupling && end == a.indptr[row + 1] ? enough : best;
}

// Finds |a_ii| and the scale 1 / sqrt|a_ii|, which is 0 if there is no diagonal entry.
template <class W>
__global__ void check_diagonal(i64 rows, Csr<W> a, const i32* users_rows, double* diagonal,
                               double* scales, PropertyFindings* found) {
  for_each(rows, [=](i64 row) {
    const i64 entry = find_entry(a.indptr, a.columns, row, i32(row));
    const W value = entry < 0 ? W{} : a.values[entry];
    diagonal[row] = magnitude(value), scales[row] = is_zero(value) ? 0 : 1 / sqrt(diagonal[row]);
    if (is_zero(value)) {
      i64 nonzero = a.indptr[row];
      while (nonzero < a.indptr[row + 1] && is_zero(a.values[nonzero])) ++nonzero;
      const i64 users_row = users_rows ? users_rows[row] : row;
      if (nonzero == a.indptr[row + 1]) return keep_least(found->empty, users_row);
      keep_least(found->zero_diagonal, users_row);
    }
    if (!(real_part(value) > 0)) keep_least(found->not_positive, row);
    if (!(real_part(value) < 0)) keep_least(found->not_negative, row);
  });
}

// Finds each row's largest |a_ij| / sqrt|a_jj| off the diagonal. `couplings` start at 0 and get the
// bits of those numbers, since doubles that are not negative sort as their bits do. It also finds
// the weakest coupling that is above the rounding error `eps`.
template <class W>
__global__ void check_magnitudes(i64 items, i64 rows, Csr<W> a, const i32* users_rows,
                                 const double* diagonal, const double* scales, double tolerance,
                                 double eps, i64* couplings, PropertyFindings* found) {
  for_each_row_part(items, rows, a.indptr, [&](i64 row, i64 first, i64 end) {
    double largest = 0, coupling = 0;
    bool all_finite = true;
    for (i64 entry = first; entry < end; ++entry) {
      const i32 column = a.columns[entry];
      const double size = column == row ? 0 : magnitude(a.values[entry]);
      all_finite &= is_finite(a.values[entry]);
      largest = greater(largest, size), coupling = greater(coupling, size * scales[column]);
      // Beside a zero on the diagonal, any entry is a full coupling.
      if (scales[column] == 0 && size > 0) coupling = greater(coupling, sqrt(diagonal[row]));
    }
    if (!all_finite) keep_least(found->not_finite, users_rows ? users_rows[row] : row);
    if (largest > 0 && is_weak(diagonal[row], largest)) keep_least(found->weak_diagonal, row);
    if (coupling * scales[row] > 1 + tolerance) keep_least(found->negative_minor, row);
    keep_greatest(couplings[row], bit_cast<i64>(coupling));
    for (i64 entry = first; entry < end; ++entry) {
      const double size = magnitude(a.values[entry]);
      if (!(eps * diagonal[row] < size && size < kWeakCoupling * diagonal[row])) continue;
      const i64 known = peek(found->weakest_coupling);
      const double weakest = known == kNothing ? kWeakCoupling : bit_cast<double>(known);
      const double strength = bridged_strength(a, diagonal, row, entry, weakest);
      if (strength < weakest) keep_least(found->weakest_coupling, bit_cast<i64>(strength));
    }
  });
}

// Compares a_ij with a_ji for the entries on and above the diagonal, or for those `below` it.
// `unpaired` start at 0. After the pass above, their sum counts the entries below with no mirror.
// `skewed` start at 0 too, and their sum counts the pairs that are far from Hermitian.
template <class W>
__global__ void check_symmetry(i64 items, i64 rows, Csr<W> a, const double* scales,
                               const double* couplings, double tolerance, i64* unpaired,
                               i64* skewed, PropertyFindings* found, i64 below) {
  // A row with no diagonal entry takes its unit from its neighbours.
  const auto unit = [=](i64 i) { return scales[i] ? 1 / scales[i] : couplings[i]; };
  const auto coupling = [=](i64 i) { return scales[i] ? couplings[i] * scales[i] : 1.0; };
  const auto differ = [=](i64 i, i64 j, W value, W mirror, double share) {
    const double difference = magnitude(value - mirror);
    if (difference == 0 || difference <= share * magnitude(value)) return false;
    const bool is_all_noise = greater(coupling(i), coupling(j)) <= tolerance;
    const double neighbours = is_all_noise ? 1 : lesser(lesser(coupling(i), coupling(j)), 1.0);
    return difference > share * neighbours * unit(i) * unit(j);
  };
  for_each_row_part(items, rows, a.indptr, [&](i64 i, i64 first, i64 end) {
    i64 balance = 0, offset = 0, far = 0;
    for (i64 entry = first; entry < end; ++entry) {
      const i32 j = a.columns[entry];
      balance += j < i;
      if ((j < i) != bool(below)) continue;
      // The rows of one node have the same pattern, so the last offset often spares the search.
      i64 at = a.indptr[j] + offset;
      if (at >= a.indptr[j + 1] || a.columns[at] != i)
        at = find_entry(a.indptr, a.columns, j, i32(i));
      if (at < 0) keep_least(found->unmirrored, i);
      if (at >= 0) offset = at - a.indptr[j], balance -= j > i;
      const W value = a.values[entry], mirror = at < 0 ? W{} : a.values[at];
      if (is_zero(value - mirror) && is_zero(value - conjugate(mirror))) continue;
      if (peek(found->not_symmetric) == kNothing && differ(i, j, value, mirror, tolerance)) {
        keep_least(found->not_symmetric, i);
      }
      if (peek(found->not_hermitian) == kNothing &&
          differ(i, j, value, conjugate(mirror), tolerance)) {
        keep_least(found->not_hermitian, i);
      }
      far += (!below || at < 0) && differ(i, j, value, conjugate(mirror), kSkewed);
    }
    if (balance) add_to(unpaired[i], balance);
    if (far) add_to(skewed[i], far);
  });
}

}  // namespace sell

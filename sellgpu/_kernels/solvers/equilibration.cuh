// Row weights and scaled vectors, for linalg/_equilibration.py and linalg/_correction.py. A vector
// here is a block of `columns`, stored row by row.
#pragma once

#include "core/findings.cuh"
#include "core/numbers.cuh"

namespace sell {

// A diagonal entry is weak if its row's norm is over this many times as large.
constexpr double kWeak = 16;

// Keeps a positive size and its reciprocal finite. NaN becomes the largest.
SELL_INLINE double clamped(double size) {
  return size < 0x1p-1022 ? 0x1p-1022 : size < 0x1p1022 ? size : 0x1p1022;
}

// Takes each row of `factor * image` into the 2-norm of that row. If there is a `diagonal`, the
// image is that of `probe`, and the diagonal's share of it is left out.
template <class T>
__global__ void add_to_row_norms(i64 rows, i64 columns, double factor, const T* image,
                                 const double* diagonal, const T* probe, double* norms) {
  for_each(rows, [=](i64 row) {
    double norm = norms[row];
    for (i64 i = row * columns; i < (row + 1) * columns; ++i) {
      double size = magnitude(converted<Wide<T>>(image[i]));
      if (diagonal) size = fabs(size - diagonal[row] * magnitude(converted<Wide<T>>(probe[i])));
      norm = norm == 0 ? factor * size : hypot(norm, factor * size);
    }
    norms[row] = norm;
  });
}

// Gives `scales` the inverse root of each pivot, and 0 elsewhere. With no `norms`, a pivot is any
// diagonal entry that is not 0. Otherwise it is one that is not weak both in A and in its
// diagonally scaled form, whose row norms are `scaled_norms / sqrt(diagonal)`. Of two coupled
// entries that are both weak, one that is much the larger is a pivot too.
template <class>
__global__ void scale_pivots(i64 rows, const double* diagonal, const double* norms,
                             const double* scaled_norms, double* scales) {
  for_each(rows, [=](i64 row) {
    const double root = sqrt(clamped(diagonal[row]));
    const bool is_weak = norms && norms[row] > kWeak * diagonal[row] &&
                         scaled_norms[row] > kWeak * root &&
                         scaled_norms[row] * root < kWeak * norms[row];
    scales[row] = diagonal[row] == 0 || is_weak ? 0 : 1 / root;
  });
}

// The cells hold the bits of positive doubles, which sort as those do.
struct WeightRanges {
  i64 least_by_rows, greatest_by_rows, least_symmetric, greatest_symmetric, first_weak;
};

// Sets both kinds of weights, which are 0 for a row of zeros. `norms_on_pivots` are those of the
// rows of A once its columns are multiplied by `pivots`, which then become 1 where there is no
// pivot and 0 elsewhere. If both are null, every diagonal entry that is not 0 is a pivot.
template <class>
__global__ void weigh_rows(i64 rows, const double* diagonal, const double* norms, double* pivots,
                           const double* norms_on_pivots, double* by_rows, double* symmetric,
                           WeightRanges* found) {
  for_each(rows, [=](i64 row) {
    const double entry = diagonal[row], norm = greater(entry, norms[row]);
    double root = sqrt(entry);
    if (pivots) {
      pivots[row] = pivots[row] == 0;
      if (pivots[row]) root = norms_on_pivots[row] == 0 ? 0 : greater(root, norms_on_pivots[row]);
    }
    by_rows[row] = symmetric[row] = 0;
    if (norm == 0) return;
    const double one = 1 / clamped(norm), other = root == 0 ? sqrt(one) : 1 / clamped(root);
    by_rows[row] = one, symmetric[row] = other;
    keep_least(found->least_by_rows, bit_cast<i64>(one));
    keep_greatest(found->greatest_by_rows, bit_cast<i64>(one));
    keep_least(found->least_symmetric, bit_cast<i64>(other));
    keep_greatest(found->greatest_symmetric, bit_cast<i64>(other));
    if (norm > kWeak * entry) keep_least(found->first_weak, row);
  });
}

// A row is penalised if the rest of it is under this share of its diagonal entry, once A is scaled
// symmetrically.
constexpr double kPenalised = 0x1p-8;

// Turns the norms of the rows' other entries into the weights of the condensed system, and gives
// `inverses` those of the penalised rows' diagonal entries, with 0 elsewhere.
template <class>
__global__ void weigh_penalties(i64 rows, const double* diagonal, const double* symmetric,
                                double* norms, double* inverses, i64* first_penalised) {
  for_each(rows, [=](i64 row) {
    const double coupling = symmetric[row] * norms[row];
    const bool is_penalised = coupling < kPenalised && diagonal[row] != 0;
    norms[row] = is_penalised ? coupling * symmetric[row] : symmetric[row];
    inverses[row] = is_penalised ? 1 / clamped(diagonal[row]) : 0;
    if (is_penalised) keep_least(*first_penalised, row);
  });
}

// Finds a row whose diagonal entry is over `huge`. `of_others` gets the symmetric weights of all
// other rows, and `damping` the factors that scale each row down to the `usual` size.
template <class>
__global__ void weigh_huge_rows(i64 rows, const double* diagonal, const double* symmetric,
                                double usual, double huge, double* of_others, double* damping,
                                i64* first_huge) {
  for_each(rows, [=](i64 row) {
    of_others[row] = diagonal[row] > huge ? 0 : symmetric[row];
    damping[row] = diagonal[row] > usual ? usual / diagonal[row] : 1;
    if (diagonal[row] > huge) keep_least(*first_huge, row);
  });
}

// Each huge row with no penalty on its diagonal votes for ties if its entries in the other rows'
// columns are of the usual size. Those of a field in large units would be larger.
template <class>
__global__ void vote_on_ties(i64 rows, const double* diagonal, const double* symmetric,
                             double usual, double huge, const double* penalty_inverses,
                             const double* norms_on_others, i64* votes) {
  const auto vote = [=](i64 row, i64& mine) {
    if (!(diagonal[row] > huge) || penalty_inverses[row] != 0) return;
    const double norm = norms_on_others[row];
    mine += norm < 2 * sqrt(usual) || symmetric[row] * norm < kPenalised ? 1 : -1;
  };
  fold_each(rows, vote, [=](i64 mine) { add_to(*votes, mine); });
}

// out = alpha * weights * x + y, or with x divided by the weights. A weight of 0 gives 0 either
// way. `y` may be null.
template <class T>
__global__ void scale_rows(i64 items, i64 columns, const double* weights, i64 divides, const T* x,
                           double alpha, const T* y, T* out) {
  for_each(items, [=](i64 i) {
    const double weight = weights[columns == 1 ? i : i / columns];
    const double factor = alpha * (divides && weight != 0 ? 1 / weight : weight);
    const Wide<T> term = factor * converted<Wide<T>>(x[i]);
    convert(y ? term + converted<Wide<T>>(y[i]) : term, out[i]);
  });
}

// Clears the elements of a residual that are within `tolerance` of those of b.
template <class T>
__global__ void clear_rounding_errors(i64 items, const T* b, double tolerance, T* r) {
  for_each(items, [=](i64 i) {
    const double bound = tolerance * magnitude(converted<Wide<T>>(b[i]));
    if (magnitude(converted<Wide<T>>(r[i])) <= bound) r[i] = T{};
  });
}

}  // namespace sell

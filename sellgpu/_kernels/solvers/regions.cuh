// Finds the regions of a matrix that are nearly insulated, for linalg/_regions.py, and sums
// residuals over them, for linalg/_insulation.py. A vector is a block of `columns`, row by row.
#pragma once

#include "core/numbers.cuh"
#include "csr/pattern.cuh"

namespace sell {

// Rows are balanced if their sums are under this share of their diagonal entries.
constexpr double kBalanced = 0x1p-10;

// The cells hold the bits of doubles, which are row sums beside their diagonal entries.
struct Balance {
  i64 first_balanced, first_unbalanced, most_positive, most_negative;
};

// `image` is the product with `probe`, which holds 1 in the rows that may be balanced. This clears
// the rows that are not.
template <class T>
__global__ void keep_balanced(i64 items, i64 columns, const double* diagonal, const T* image,
                              T* probe, Balance* found) {
  for_each(items, [=](i64 i) {
    const Wide<T> sum = converted<Wide<T>>(image[i]);
    const double size = magnitude(sum), entry = diagonal[i / columns];
    if (!(size < kBalanced * entry)) {
      probe[i] = T{};
      keep_least(found->first_unbalanced, i);
    } else if (!is_zero(converted<Wide<T>>(probe[i]))) {
      keep_least(found->first_balanced, i);
      i64& most = real_part(sum) < 0 ? found->most_negative : found->most_positive;
      keep_greatest(most, bit_cast<i64>(size / entry));
    }
  });
}

// The strength of the coupling between two rows is the size of its entry. With `scales`, it is the
// lesser of its two entries' sizes, each times the square of its row's scale.
template <class W>
SELL_INLINE double coupling_strength(Csr<W> a, const double* scales, i64 row, i64 entry) {
  const double size = magnitude(a.values[entry]);
  if (!scales) return size;
  const i32 other = a.columns[entry];
  const i64 mirror = find_entry(a.indptr, a.columns, other, i32(row));
  if (mirror < 0) return 0;
  return lesser(size * scales[row] * scales[row],
                magnitude(a.values[mirror]) * scales[other] * scales[other]);
}

// A region is a tree, in which a parent precedes its children and the root has kNothing. So the
// root is the region's first row, in whatever order the rows were joined. This halves the path.
SELL_INLINE i64 region_root(i64* parents, i64 row) {
  for (i64 parent; (parent = peek(parents[row])) != kNothing;) {
    const i64 next = peek(parents[parent]);
    if (next == kNothing) return parent;
    keep_least(parents[row], next);
    row = next;
  }
  return row;
}

// Joins the regions of two rows (Jaiganesh and Burtscher, "A high-performance connected components
// implementation for GPUs", 2018).
SELL_INLINE void join(i64* parents, i64 one, i64 other) {
  do {
    one = region_root(parents, one), other = region_root(parents, other);
  } while (one != other && claim(parents[greater(one, other)], lesser(one, other)) != kNothing);
}

// Joins the regions at both ends of each coupling that is strong enough.
template <class W>
__global__ void join_regions(i64 items, i64 rows, Csr<W> a, const double* scales, double least,
                             i64* parents) {
  for_each_entry(items, rows, a.indptr, [&](i64 row, i64 entry) {
    if (a.columns[entry] >= row) return;
    if (coupling_strength(a, scales, row, entry) >= least) join(parents, row, a.columns[entry]);
  });
}

template <class>
__global__ void label_regions(i64 rows, i64* parents, i64* labels) {
  for_each(rows, [=](i64 row) { labels[row] = region_root(parents, row); });
}

// The greatest of each kind in a region's rows. The cells hold the bits of doubles.
struct RegionRecord {
  i64 diagonal, leak, cut;
};

// Sums each row of `a - shift * I` within its region, as its leak, and outside of that, as its cut.
// `next` gets the bits of the strongest coupling between two regions that is under `least`.
template <class W>
__global__ void measure_regions(i64 rows, Csr<W> a, double shift, const double* diagonal,
                                const double* scales, const i64* labels, double least, W* leaks,
                                W* cuts, RegionRecord* records, i64* next) {
  for_each(rows, [=](i64 row) {
    const i64 label = labels[row];
    W leak = scalar<W>({-shift, 0}), cut{};
    for (i64 entry = a.indptr[row]; entry < a.indptr[row + 1]; ++entry) {
      if (labels[a.columns[entry]] == label) {
        leak = leak + a.values[entry];
        continue;
      }
      cut = cut + a.values[entry];
      const double strength = coupling_strength(a, scales, row, entry);
      if (0 < strength && strength < least) keep_greatest(*next, bit_cast<i64>(strength));
    }
    leaks[row] = leak, cuts[row] = cut;
    const double weight = scales ? scales[row] * scales[row] : 1;
    keep_greatest(records[label].diagonal, bit_cast<i64>(weight * diagonal[row]));
    keep_greatest(records[label].leak, bit_cast<i64>(weight * magnitude(leak)));
    if (!is_zero(cut)) keep_greatest(records[label].cut, 0);
  });
}

constexpr double kMostLeak = 0x1p-6;  // of a row, beside its region's largest diagonal entry

// Flags the rows of the regions that have couplings to others, and from which no row leaks much.
template <class>
__global__ void flag_insulated(i64 rows, const i64* labels, const RegionRecord* records,
                               u8* flags) {
  for_each(rows, [=](i64 row) {
    const RegionRecord record = records[labels[row]];
    flags[row] = record.cut != kNothing &&
                 bit_cast<double>(record.leak) < kMostLeak * bit_cast<double>(record.diagonal);
  });
}

// Gives each member of a region its weight, and the product of that with its diagonal entry. The
// weights are the same in a whole region if `is_symmetric`, and otherwise undo each row's scale.
// `largest` gets the bits of the members' largest diagonal entry.
template <class>
__global__ void weigh_members(i64 count, const i64* members, const i64* labels,
                              const RegionRecord* records, const double* diagonal, i64 is_symmetric,
                              double* weights, double* shares, i64* largest) {
  for_each(count, [=](i64 m) {
    const i64 row = members[m];
    const double size =
        is_symmetric ? bit_cast<double>(records[labels[row]].diagonal) : diagonal[row];
    weights[m] = 1 / size, shares[m] = diagonal[row] / size;
    keep_greatest(*largest, bit_cast<i64>(diagonal[row]));
  });
}

// Counts the rows whose diagonal entries are far below `largest`, in the low half of `counts`, and
// the flagged rows that are coupled to another region, in the high half.
template <class W>
__global__ void count_barrier_rows(i64 rows, const u8* flags, const W* cuts, const double* diagonal,
                                   double largest, i64* counts) {
  const auto count = [=](i64 row, i64& mine) {
    mine += diagonal[row] < kMostLeak * largest;
    mine += i64(flags[row] && !is_zero(cuts[row])) << 32;
  };
  fold_each(rows, count, [=](i64 mine) { add_to(*counts, mine); });
}

struct RegionSums {
  double real, imaginary;  // of the weighted r
  double magnitude;        // of x, times the shares
  double squares;          // of the weights
};

// An item is a column of a chunk of one region's members. The weights are multiplied by `unit`.
template <class T>
__global__ void sum_regions(i64 items, i64 columns, const i64* starts, const i64* members,
                            const double* weights, const double* shares, double unit, const T* r,
                            const T* x, RegionSums* sums) {
  for_each(items, [=](i64 item) {
    const i64 chunk = item / columns;
    Wide<T> sum{};
    double size = 0, squares = 0;
    for (i64 m = starts[chunk]; m < starts[chunk + 1]; ++m) {
      const i64 i = members[m] * columns + item % columns;
      const double weight = unit * weights[m];
      sum = sum + weight * converted<Wide<T>>(r[i]), squares += weight * weight;
      size += shares[m] * (x ? magnitude(converted<Wide<T>>(x[i])) : 1);
    }
    sums[item] = {real_part(sum), 0, size, squares};
    if constexpr (kIsComplex<T>) sums[item].imaginary = sum.im;
  });
}

// Gives each column's cell the bits of its largest magnitude.
template <class T>
__global__ void find_peaks(i64 items, i64 columns, const T* x, i64* peaks) {
  for_each(items, [=](i64 i) {
    keep_greatest(peaks[i % columns], bit_cast<i64>(magnitude(converted<Wide<T>>(x[i]))));
  });
}

}  // namespace sell

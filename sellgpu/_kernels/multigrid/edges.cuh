// The auxiliary spaces of edge elements: transfers from the vertices, and the matrices on them.
// linalg/_preconditioners/auxiliary_space/ has the method.
#pragma once

#include "multigrid/level_matrix.cuh"

namespace sell {

// A row of the discrete gradient. An end whose vertex has been removed is -1, and comes last.
struct Edge {
  i32 ends[2];
  double weight;      // the entry for the first end, whose negative is that for the second
  double tangent[3];  // the gradient of the coordinates, or zeros if an end is missing
};

struct EdgeFindings {
  i64 not_a_difference, bad_coordinates, greatest_weight, greatest_tangent;
};

constexpr double kUnbalanced = 1e-6;  // the sum of a row of the gradient, as a share of an entry

template <class>
__global__ void read_edges(i64 rows, Csr<double> gradient, i64 axes, const double* coordinates,
                           Edge* edges, EdgeFindings* found) {
  for_each(rows, [=](i64 row) {
    Edge edge{{-1, -1}, 0, {}};
    int count = 0;
    double sum = 0;
    for (i64 e = gradient.indptr[row]; e < gradient.indptr[row + 1]; ++e) {
      if (gradient.values[e] == 0) continue;
      if (count == 0) edge.ends[0] = gradient.columns[e], edge.weight = gradient.values[e];
      if (count == 1) edge.ends[1] = gradient.columns[e];
      sum += gradient.values[e], ++count;
    }
    if (count > 2 || !is_finite(sum) || (count == 2 && fabs(sum) > kUnbalanced * fabs(edge.weight)))
      return keep_least(found->not_a_difference, row);
    for (int axis = 0; axis < 3; ++axis) {
      if (count < 2 || axis >= axes) continue;
      const auto at = [&](int end) { return coordinates[edge.ends[end] * axes + axis]; };
      edge.tangent[axis] = edge.weight * (at(0) - at(1));
      if (!is_finite(edge.tangent[axis])) return keep_least(found->bad_coordinates, row);
      keep_greatest(found->greatest_tangent, leading_bits(fabs(edge.tangent[axis])));
    }
    keep_greatest(found->greatest_weight, leading_bits(fabs(edge.weight)));
    edges[row] = edge;
  });
}

// Multiplies the weights and the tangents by two to the given powers.
template <class>
__global__ void scale_edges(i64 rows, i64 weight_exponent, i64 tangent_exponent, Edge* edges) {
  for_each(rows, [=](i64 row) {
    edges[row].weight = ldexp(edges[row].weight, int(weight_exponent));
    for (double& part : edges[row].tangent) part = ldexp(part, int(tangent_exponent));
  });
}

// A row holds its unknown fixed if its other entries sum to at most this share of its diagonal.
constexpr double kFixed = 1e-6;

// Counts the ends of each edge, but gives a fixed one none.
template <class>
__global__ void count_free_ends(i64 rows, const Edge* edges, const double* diagonal,
                                const double* row_sums, i64* counts) {
  for_each(rows, [=](i64 row) {
    const bool is_free = row_sums[row] > (1 + kFixed) * fabs(diagonal[row]);
    counts[row] = is_free * ((edges[row].ends[0] >= 0) + (edges[row].ends[1] >= 0));
  });
}

// Writes the gradient G, whose row pointers are given, and the transfer [G, Pi_x, Pi_y, ...]. Pi
// gives an edge the mean of a field at its ends, times its tangent.
template <class>
__global__ void list_transfers(i64 rows, const Edge* edges, i64 axes, i64 vertices,
                               CsrOut<double> gradient, CsrOut<double> transfer) {
  for_each(rows, [=](i64 row) {
    const Edge& edge = edges[row];
    const i64 begin = gradient.indptr[row], ends = gradient.indptr[row + 1] - begin;
    transfer.indptr[row + 1] = (begin + ends) * (axes + 1);
    for (i64 end = 0; end < ends; ++end) {
      const double weight = end ? -edge.weight : edge.weight;
      gradient.columns[begin + end] = edge.ends[end], gradient.values[begin + end] = weight;
      for (i64 space = 0; space <= axes; ++space) {
        const i64 to = begin * (axes + 1) + space * ends + end;
        transfer.columns[to] = i32(space * vertices + edge.ends[end]);
        transfer.values[to] = space ? edge.tangent[space - 1] / 2 : weight;
      }
    }
  });
}

// Multiplies each entry by the dot product of its two edges' tangents, and by a factor.
template <class>
__global__ void weigh_by_tangents(i64 items, i64 rows, Csr<double> a, const Edge* edges,
                                  double factor, double* weighted) {
  for_each_entry(items, rows, a.indptr, [=](i64 row, i64 e) {
    const double *s = edges[row].tangent, *t = edges[a.columns[e]].tangent;
    weighted[e] = factor * (s[0] * t[0] + s[1] * t[1] + s[2] * t[2]) * a.values[e];
  });
}

// Counts the rows that leave less than a `share` of the constant fields, which the tangents are.
template <class>
__global__ void count_balanced_rows(i64 rows, Csr<double> a, const Edge* edges, double share,
                                    i64* count) {
  const auto length = [](const double* v) { return hypot(hypot(v[0], v[1]), v[2]); };
  const auto test = [=](i64 row, i64& mine) {
    double sums[3] = {}, magnitudes = 0;
    for (i64 e = a.indptr[row]; e < a.indptr[row + 1]; ++e) {
      const double* const tangent = edges[a.columns[e]].tangent;
      for (int axis = 0; axis < 3; ++axis) sums[axis] += a.values[e] * tangent[axis];
      magnitudes += fabs(a.values[e]) * length(tangent);
    }
    mine += length(sums) < share * magnitudes;
  };
  fold_each(rows, test, [=](i64 mine) { add_to(*count, mine); });
}

// Gives each diagonal entry as a share of the `magnitudes` of the terms that its row was summed
// from, and counts the shares below `small`.
template <class>
__global__ void measure_cancellation(i64 rows, Csr<double> a, const double* magnitudes,
                                     double small, double* shares, i64* count) {
  const auto measure = [=](i64 row, i64& mine) {
    const i64 e = find_entry(a.indptr, a.columns, row, i32(row));
    const bool is_used = e >= 0 && magnitudes[row] > 0;
    shares[row] = is_used ? fabs(a.values[e]) / magnitudes[row] : 0;
    mine += is_used && shares[row] < small;
  };
  fold_each(rows, measure, [=](i64 mine) { add_to(*count, mine); });
}

// Gives the symmetric part, with zeros in the rows and columns whose share is only rounding error.
template <class>
__global__ void remove_rounding(i64 items, i64 rows, Csr<double> a, const double* shares,
                                double rounding, double* cleaned) {
  for_each_entry(items, rows, a.indptr, [=](i64 row, i64 e) {
    cleaned[e] = 0;
    if (lesser(shares[row], shares[a.columns[e]]) <= rounding) return;
    const i64 mirror = find_entry(a.indptr, a.columns, a.columns[e], i32(row));
    cleaned[e] = a.values[e] / 2 + (mirror < 0 ? 0 : a.values[mirror] / 2);
  });
}

// Counts the numbers whose two parts have the same sign, less those whose parts have opposite ones.
template <class>
__global__ void vote_on_quadrant(i64 count, const complex128* numbers, i64* votes) {
  const auto vote = [=](i64 i, i64& mine) {
    const auto sign = [](double part) { return (part > 0) - (part < 0); };
    mine += sign(numbers[i].re) * sign(numbers[i].im);
  };
  fold_each(count, vote, [=](i64 mine) { add_to(*votes, mine); });
}

template <class>
__global__ void add_complex_parts(i64 count, const complex128* numbers, double factor,
                                  double* sums) {
  for_each(count, [=](i64 i) { sums[i] = numbers[i].re + factor * numbers[i].im; });
}

}  // namespace sell

// Smoothed aggregation: the graph of the nodes, their aggregates, and the tentative interpolation.
// multigrid/aggregation.py has the sources.
#pragma once

#include "core/gangs.cuh"
#include "csr/blocks.cuh"
#include "csr/views.cuh"
#include "multigrid/level_matrix.cuh"

namespace sell {

// The weight of an edge between two nodes is the sum of |a_ij|^2 / |a_ii a_jj| over its full block.
// The graph has an entry for each block.
template <class T>
__global__ void weigh_blocks(i64 items, i64 nodes, Pattern graph, i64 size, const T* values,
                             const double* reciprocal_roots, double* weights) {
  const Blocked<const T> a{graph.indptr, graph.columns, values};
  for_each_row(items, nodes, graph.indptr, [=](const Row& node) {
    const BlockRow<const T> blocks = a.row(node.index, size, size);
    const double* const left = reciprocal_roots + node.index * size;
    node.for_own_entries([&](i64 e) {
      const double* const right = reciprocal_roots + graph.columns[e] * size;
      double sum = 0;
      for (i64 i = 0; i < size; ++i) {
        const T* const row = blocks.values + i * blocks.stride + (e - node.begin) * size;
        for (i64 j = 0; j < size; ++j) sum += squared(left[i] * (right[j] * row[j]));
      }
      weights[e] = sum;
    });
  });
}

// A candidate for a root has a priority of its own, which is between these.
constexpr i64 kExcluded = 0, kRoot = 0x7fffffffffffffff;

constexpr double kNegligible = 1e-12;  // as the weight of an edge

// Sets the weights of weak edges to 0, and gives the nodes their priorities. A node with no edge
// joins no aggregate. `first` is the global number of the rank's first node.
template <class>
__global__ void drop_weak(i64 items, i64 nodes, CsrOut<double> graph, i64 first, double threshold,
                          i64* priorities) {
  for_each_row(items, nodes, graph.indptr, [=](const Row& row) {
    const i64 node = row.index;
    double greatest = 0;
    row.for_own_entries([&](i64 e) {
      if (graph.columns[e] != node) greatest = greater(greatest, graph.values[e]);
    });
    greatest = greatest_over(row.team, greatest);
    const double least = greater(squared(threshold) * greatest, kNegligible);
    row.for_own_entries([&](i64 e) {
      if (graph.columns[e] == node || graph.values[e] < least) graph.values[e] = 0;
    });
    const i64 priority = i64(tie_breaker(first + node)) << 31 | (first + node + 1);
    if (row.leads) priorities[node] = greatest < kNegligible ? kExcluded : priority;
  });
}

struct StrongGraph {
  const i64* indptr;
  const i32* columns;
  const double* weights;

  template <class Visit>
  SELL_INLINE void for_each_neighbour(i64 node, Visit visit) const {
    for (i64 e = indptr[node]; e < indptr[node + 1]; ++e) {
      if (weights[e] > 0) visit(columns[e], weights[e]);
    }
  }
};

// Returns the greatest number of a node and, if they `are_wanted`, its strong neighbours.
SELL_INLINE i64 greatest_near(Csr<double> graph, const Row& node, const i64* numbers,
                              bool are_wanted) {
  i64 best = numbers[node.index];
  if (are_wanted) {
    node.for_own_entries(
        [&](i64 e) { best = greater(best, (graph.values[e] > 0) * numbers[graph.columns[e]]); });
  }
  return greatest_over(node.team, best);
}

// Finds the highest priority within one edge of each node.
template <class>
__global__ void spread_priorities(i64 items, i64 nodes, Csr<double> graph, const i64* priorities,
                                  i64* best_near) {
  for_each_row(items, nodes, graph.indptr, [=](const Row& node) {
    const bool is_open = best_near[node.index] != kRoot;
    const i64 best = greatest_near(graph, node, priorities, is_open);
    if (is_open && node.leads) best_near[node.index] = best;
  });
}

// A candidate with the highest priority within two edges becomes a root. One with a root within
// two edges is excluded.
template <class>
__global__ void choose_roots(i64 items, i64 nodes, Csr<double> graph, const i64* best_near,
                             i64 round, i64* priorities, i64* last_unfinished_round) {
  for_each_row(items, nodes, graph.indptr, [=](const Row& node) {
    const i64 own = priorities[node.index];
    const bool is_open = own != kExcluded && own != kRoot;
    const i64 best = greatest_near(graph, node, best_near, is_open);
    if (!is_open || !node.leads) return;
    if (best == own || best == kRoot) {
      priorities[node.index] = best == kRoot ? kExcluded : kRoot;
    } else {
      keep_greatest(*last_unfinished_round, round);
    }
  });
}

// Each root takes itself and its neighbours. The other nodes get -1.
template <class>
__global__ void join_roots(i64 nodes, Csr<double> csr, const i64* priorities, i32* roots,
                           i64* is_root) {
  const StrongGraph graph{csr.indptr, csr.columns, csr.values};
  for_each(nodes, [=](i64 node) {
    i32 root = -1;
    graph.for_each_neighbour(node, [&](i32 other, double) {
      if (priorities[other] == kRoot) root = other;
    });
    is_root[node] = priorities[node] == kRoot;
    roots[node] = is_root[node] ? i32(node) : root;
  });
}

// Each node that is left joins its strongest neighbour's aggregate. `numbers` are the aggregates'
// own by root.
template <class>
__global__ void join_neighbours(i64 nodes, Csr<double> csr, const i32* roots, const i64* numbers,
                                i64 none, i32* aggregates) {
  const StrongGraph graph{csr.indptr, csr.columns, csr.values};
  for_each(nodes, [=](i64 node) {
    i32 root = roots[node];
    double strongest = 0;
    if (root < 0) {
      graph.for_each_neighbour(node, [&](i32 other, double weight) {
        if (roots[other] >= 0 && weight > strongest) root = roots[other], strongest = weight;
      });
    }
    aggregates[node] = i32(root < 0 ? none : numbers[root]);
  });
}

// A mode that loses all but this much of its norm in an aggregate adds nothing to those before it.
constexpr double kDependent = 1e-7;

// Factorises each aggregate's rows of the modes as Q R, by modified Gram-Schmidt. Q replaces them,
// and the triangles R, which start as zeros, are the next level's modes. All are stored by rows.
template <class T>
__global__ void orthonormalise(i64 threads, const i64* starts, const i64* members, i64 block_size,
                               i64 count, T* modes, T* triangles) {
  for_each_gang(threads, [=](i64 aggregate) {
    const auto for_each_member = [=](auto visit) {
      for (i64 m = starts[aggregate] + place_in_gang(); m < starts[aggregate + 1];
           m += kGangThreads) {
        for (i64 i = 0; i < block_size; ++i) visit(modes + (members[m] * block_size + i) * count);
      }
    };
    T* const triangle = triangles + aggregate * count * count;
    for (i64 j = 0; j < count; ++j) {
      double removed = 0, left = 0;
      for (i64 i = 0; i < j; ++i) {
        T dot{};
        for_each_member([&](const T* row) { add_dot(row[i], row[j], dot); });
        dot = sum_over_gang(dot);
        for_each_member([&](T* row) { row[j] = row[j] - dot * row[i]; });
        removed += squared(dot);
        if (place_in_gang() == 0) triangle[i * count + j] = dot;
      }
      for_each_member([&](const T* row) { left += squared(row[j]); });
      left = sum_over_gang(left);
      const double norm = left > squared(kDependent) * removed ? sqrt(left) : 0;
      for_each_member([&](T* row) { row[j] = norm ? 1 / norm * row[j] : T{}; });
      if (place_in_gang() == 0) triangle[j * count + j] = scalar<T>({norm, 0});
    }
  });
}

// Gives the tentative interpolation a row for each row of Q. With no `columns`, it leaves each
// row's length in the next row's place in `indptr`.
template <class T>
__global__ void list_tentative(i64 rows, i64 block_size, i64 count, const i32* aggregates, i64 none,
                               const T* q, CsrOut<T> out) {
  for_each(rows, [=](i64 row) {
    const i64 aggregate = aggregates[row / block_size];
    i64 to = out.columns ? out.indptr[row] : 0;
    for (i64 j = 0; j < count && aggregate != none; ++j, ++to) {
      if (!out.columns) continue;
      out.columns[to] = i32(aggregate * count + j), out.values[to] = q[row * count + j];
    }
    if (!out.columns) out.indptr[row + 1] = to;
  });
}

// Gives the entries of I - damping * inverse * A. A row with over `longest` would make the coarse
// matrix dense, so it becomes the identity's, whose block it repeats in any `new_columns`.
template <class T>
__global__ void make_smoothing(i64 items, i64 rows, Csr<T> a, const T* inverse, double damping,
                               i64 block_size, i64 longest, i32* new_columns, T* smoothing) {
  for_each_row(items, rows, a.indptr, [=](const Row& row) {
    const i64 i = row.index;
    const bool is_dense = row.end - row.begin > longest;
    const T factor = is_dense ? T{} : damping * inverse[i];
    row.for_own_entries([&](i64 e) {
      const i32 j = a.columns[e];
      smoothing[e] = scalar<T>({double(j == i), 0}) - factor * a.values[e];
      if (new_columns) new_columns[e] = is_dense ? i32(i - i % block_size + j % block_size) : j;
    });
  });
}

// Gives each node's motion along each axis in the translations, and then in the rotations about the
// centre. About a distant one, they would differ little from translations.
template <class>
__global__ void list_rigid_motions(i64 rows, i64 axes, const double* coordinates,
                                   const double* centre, double* modes) {
  for_each(rows, [=](i64 row) {
    const i64 axis = row % axes, count = axes * (axes + 1) / 2;
    const auto offset = [=](i64 i) { return coordinates[row - axis + i] - centre[i]; };
    double* const motions = modes + row * count;
    for (i64 i = 0; i < axes; ++i) motions[i] = i == axis;
    for (i64 from = 0; from < count - axes; ++from) {
      const i64 to = (from + 1) % axes;
      motions[axes + from] = axis == from ? -offset(to) : axis == to ? offset(from) : 0;
    }
  });
}

}  // namespace sell

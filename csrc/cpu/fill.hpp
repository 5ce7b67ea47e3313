// Estimates the size of a symmetric pattern's triangular factor, in two passes over the pattern.
//
// The graph is contracted to a few thousand connected cells, which are then eliminated by minimum
// degree (Tinney and Walker, Proc. IEEE 55, 1967). Each cell stands for the nodes that it would
// give to a separator. Contraction keeps a graph's dimension, its thin parts and its branches, and
// a small graph is not contracted at all.
#pragma once

#include <pybind11/numpy.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

namespace sell::fill {

constexpr int kCells = 2048;  // There are at most twice as many.
constexpr int kUnreached = -1;
constexpr int kDense = -2;  // Such a node is eliminated last, and is taken to be in every column.
constexpr int kSmallComponents = 0;  // the cell that they share

struct Graph {
  int nodes;
  const std::int64_t* indptr;
  const std::int32_t* columns;

  std::int64_t degree(int node) const { return indptr[node + 1] - indptr[node]; }

  template <class Visit>
  void for_each_neighbour(int node, Visit visit) const {
    for (auto entry = indptr[node]; entry < indptr[node + 1]; ++entry) visit(columns[entry]);
  }
};

// The sums of a factor's column counts below the diagonal, and of their squares.
struct Factor {
  double entries = 0, squares = 0;

  // Adds the first columns of a dense triangle that has `below` more rows.
  void add_front(double columns, double below) {
    const double mean = below + std::max(columns - 1, 0.0) / 2;
    entries += columns * mean;
    squares += columns * (mean * mean + columns * columns / 12);
  }
};

// A symmetric graph on the cells, with a row of bits for each.
class Links {
 public:
  explicit Links(int cells) : words_((cells + 63) / 64), bits_(std::size_t(cells) * words_) {}

  void add(int from, int to) { row(from)[to / 64] |= bit(to); }
  void remove(int from, int to) { row(from)[to / 64] &= ~bit(to); }

  template <class Visit>
  void for_each(int cell, Visit visit) {
    for (int word = 0; word < words_; ++word) for_each_bit(word, row(cell)[word], visit);
  }

  // Gives a cell the links of another, and visits those that are new to it.
  template <class Visit>
  void inherit(int cell, int other, Visit visit) {
    std::uint64_t *mine = row(cell), *theirs = row(other);
    for (int word = 0; word < words_; ++word) {
      for_each_bit(word, theirs[word] & ~mine[word], visit);
      mine[word] |= theirs[word];
    }
  }

 private:
  static std::uint64_t bit(int cell) { return std::uint64_t(1) << cell % 64; }
  std::uint64_t* row(int cell) { return &bits_[std::size_t(cell) * words_]; }

  template <class Visit>
  static void for_each_bit(int word, std::uint64_t bits, Visit& visit) {
    for (; bits; bits &= bits - 1) visit(64 * word + __builtin_ctzll(bits));
  }

  int words_;
  std::vector<std::uint64_t> bits_;
};

// Grows one cell after another, breadth first. One that runs out of nodes early joins a neighbour.
// Returns the number of cells.
inline int grow_cells(const Graph& graph, std::vector<std::int16_t>& cell_of) {
  const std::size_t size = (graph.nodes - 1) / kCells + 1;
  std::vector<int> queue;
  int cell = kSmallComponents + 1;
  for (int seed = 0; seed < graph.nodes; ++seed) {
    if (cell_of[seed] != kUnreached) continue;
    int neighbour = kSmallComponents;
    queue.assign(1, seed), cell_of[seed] = cell;
    for (std::size_t next = 0; next < queue.size() && queue.size() < size; ++next) {
      graph.for_each_neighbour(queue[next], [&](int other) {
        if (const int its = cell_of[other]; its == kUnreached) {
          if (queue.size() < size) queue.push_back(other), cell_of[other] = cell;
        } else if (its != cell && its != kDense) {
          neighbour = its;
        }
      });
    }
    if (2 * queue.size() >= size) {
      ++cell;
    } else {
      for (const int node : queue) cell_of[node] = neighbour;
    }
  }
  return cell;
}

struct Cell {
  double nodes = 0, edges = 0, cut_edges = 0;
  double boundary = 0;  // nodes; the two ends of a cut edge share one, by their degrees

  // A separator crosses a thick cell, and has all of a thin one. The numbers are fitted to meshes.
  double separator() const {
    if (nodes == 1 || cut_edges == 0) return nodes == 1;
    return std::max(1.0, boundary * (0.75 + 1.25 * std::pow(cut_edges / edges, 5)));
  }

  // Adds the columns of its other nodes. They grow with each level of a dissection of the cell.
  void add_interior(Factor& factor, double dense) const {
    if (edges == 0) return;
    const double degree = edges / nodes, columns = nodes - separator();
    const double count = dense + degree / 2 * (1 + std::log2(1 + boundary / degree));
    factor.entries += columns * count, factor.squares += columns * count * count;
  }
};

inline void measure_cells(const Graph& graph, const std::vector<std::int16_t>& cell_of,
                          std::vector<Cell>& cells, Links& links) {
  for (int node = 0; node < graph.nodes; ++node) {
    const int mine = cell_of[node];
    if (mine == kDense) continue;
    int edges = 0, cut_edges = 0;
    std::int64_t least_degree = graph.nodes;  // of its neighbours in other cells
    graph.for_each_neighbour(node, [&](int other) {
      const int theirs = cell_of[other];
      edges += other != node;
      if (theirs == mine || theirs == kDense) return;
      ++cut_edges, links.add(mine, theirs);
      least_degree = std::min(least_degree, graph.degree(other));
    });
    Cell& cell = cells[mine];
    cell.nodes += 1, cell.edges += edges, cell.cut_edges += cut_edges;
    if (cut_edges) cell.boundary += graph.degree(node) / double(graph.degree(node) + least_degree);
  }
}

// Eliminates the cell whose neighbours weigh least, until those that are left form a clique.
inline void eliminate(Links& links, const std::vector<double>& weights, double dense,
                      Factor& factor) {
  const int cells = int(weights.size());
  std::vector<double> degrees(cells);
  double left = 0;
  for (int cell = 0; cell < cells; ++cell) {
    links.for_each(cell, [&](int other) { degrees[cell] += weights[other]; });
    links.add(cell, cell), left += weights[cell];
  }
  for (int step = 0; step < cells; ++step) {
    const int pivot = int(std::min_element(degrees.begin(), degrees.end()) - degrees.begin());
    if (weights[pivot] + degrees[pivot] > left - 0.5) break;
    factor.add_front(weights[pivot], degrees[pivot] + dense);
    links.remove(pivot, pivot), left -= weights[pivot];
    links.for_each(pivot, [&](int cell) {
      links.remove(cell, pivot), degrees[cell] -= weights[pivot];
      links.inherit(cell, pivot, [&](int other) { degrees[cell] += weights[other]; });
    });
    degrees[pivot] = std::numeric_limits<double>::infinity();
  }
  factor.add_front(left + dense, 0);
}

// Returns the two sums of `Factor`. A row of over `longest` entries is dense.
inline std::pair<double, double> estimate(const pybind11::array_t<std::int64_t>& indptr,
                                          const pybind11::array_t<std::int32_t>& columns,
                                          std::int64_t longest) {
  const Graph graph{int(indptr.size() - 1), indptr.data(), columns.data()};
  pybind11::gil_scoped_release released;
  std::vector<std::int16_t> cell_of(graph.nodes, kUnreached);
  double dense = 0;
  for (int node = 0; node < graph.nodes; ++node) {
    if (graph.degree(node) > longest) cell_of[node] = kDense, ++dense;
  }
  std::vector<Cell> cells(grow_cells(graph, cell_of));
  Links links(int(cells.size()));
  measure_cells(graph, cell_of, cells, links);

  Factor factor;
  std::vector<double> weights;
  for (const Cell& cell : cells) {
    cell.add_interior(factor, dense);
    weights.push_back(cell.separator());
  }
  eliminate(links, weights, dense, factor);
  return {factor.entries, factor.squares};
}

}  // namespace sell::fill

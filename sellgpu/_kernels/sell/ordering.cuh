// Finds an order in which neighbours in a graph are near each other, for _sell/ordering.py.
#pragma once

#include "csr/pattern.cuh"

namespace sell {

// A node's neighbours are the columns of its row. Negative ones are holes. A row of over `longest`
// entries leads nowhere: it would make neighbours of nodes that are far apart.
struct Graph {
  const i64* indptr;
  const i32* columns;
  i64 longest;

  SELL_INLINE bool is_dense(i64 node) const { return indptr[node + 1] - indptr[node] > longest; }

  template <class Visit>
  SELL_INLINE void for_each_neighbour(i64 node, Visit visit) const {
    if (is_dense(node)) return;
    for (i64 entry = indptr[node], end = indptr[node + 1]; entry < end; ++entry) {
      if (columns[entry] >= 0) visit(columns[entry]);
    }
  }
};

// Its high bits look random, also for numbers that are evenly spaced.
SELL_INLINE u32 scramble(u64 number) {
  constexpr u64 kGoldenRatio = 0x9e3779b97f4a7c15;
  number = (number + 1) * kGoldenRatio;
  return u32((number ^ number >> 32) * kGoldenRatio >> 32);
}

SELL_INLINE i64 hash_below(u64 number, i64 bound) {
  return i64(u64(scramble(number)) * bound >> 32);
}

// Searches breadth first from a random entry's row until it has read `budget` entries, and finds
// the share of them that led to a new node, in thousandths. Each item has `5 * budget` of `room`,
// which holds -1: a queue, and then a hash set.
template <class>
__global__ void sample_balls(i64 count, i64 nodes, Pattern a, i64 longest, i64 budget, i32* room,
                             i32* growth) {
  const Graph graph{a.indptr, a.columns, longest};
  for_each(count, [&](i64 item) {
    i32 *queue = room + 5 * budget * item, *seen = queue + budget;
    i64 found = 0, read = 0;
    const auto reach = [&](i32 node) {
      if (read == budget) return;
      ++read;
      i64 cell = hash_below(node, 4 * budget);
      while (seen[cell] >= 0 && seen[cell] != node) cell = cell ? cell - 1 : 4 * budget - 1;
      if (seen[cell] < 0) seen[cell] = queue[found++] = node;
    };
    const u64 bits = u64(scramble(item)) << 32 | scramble(item + count);
    reach(row_of_entry(a.indptr, nodes, i64(bits % u64(a.indptr[nodes]))));
    for (i64 next = 0; next < found && read < budget; ++next) {
      graph.for_each_neighbour(queue[next], reach);
    }
    growth[item] = i32(1000 * found / read);
  });
}

// A node's claim has the round in which it was reached, above the seed of its cell. The least one
// wins, so the order of the threads does not matter.
SELL_INLINE u64 round_of(i64 claim) { return u64(claim) >> 32; }

// The nodes that the last round reached pass their seed on. Of those that none has reached, one in
// `rarity` becomes a seed. It joins its cell along with its neighbours, and so with the other
// unknowns of its mesh node.
template <class>
__global__ void grow_cells(i64 nodes, Pattern a, i64 longest, i64 round, i64 rarity, i64* claims) {
  const Graph graph{a.indptr, a.columns, longest};
  for_each(nodes, [&](i64 node) {
    const i64 mine = peek(claims[node]);
    if (round_of(mine) < u64(round)) return;
    const bool is_reached = round_of(mine) == u64(round);
    if (!is_reached && hash_below(node + nodes, rarity) != 0) return;
    const i64 claim = (round + 1) << 32 | (is_reached ? u32(mine) : node);
    bool has_neighbours = false;
    graph.for_each_neighbour(node, [&](i32 other) {
      if (other != node) keep_least(claims[other], claim), has_neighbours = true;
    });
    if (has_neighbours) keep_least(claims[node], claim);
  });
}

// The nodes that nothing has reached form one cell, as if their seed were the node after the last.
SELL_INLINE i64 seed_of(i64 claim, i64 nodes) { return claim == kNothing ? nodes : u32(claim); }

template <class>
__global__ void flag_seeds(i64 nodes, const i64* claims, i64* flags) {
  for_each(nodes, [&](i64 node) { keep_greatest(flags[seed_of(claims[node], nodes)], 1); });
}

// `numbers` are the running starts of those flags.
template <class>
__global__ void number_cells(i64 nodes, const i64* claims, const i64* numbers, i32* cells) {
  for_each(nodes, [&](i64 node) { cells[node] = i32(numbers[seed_of(claims[node], nodes)]); });
}

// Lists `width` neighbours of each cell, with holes. Where two want the same place one is lost,
// which does less harm than a sort of all the entries would cost.
template <class>
__global__ void link_cells(i64 nodes, Pattern a, i64 longest, const i32* cells, i64 width,
                           i64* links) {
  const Graph graph{a.indptr, a.columns, longest};
  for_each(nodes, [&](i64 node) {
    const i64 mine = cells[node];
    graph.for_each_neighbour(node, [&](i32 other) {
      const i64 theirs = cells[other];
      if (theirs == mine) return;
      keep_least(links[mine * width + hash_below(mine << 32 | theirs, width)], theirs);
    });
  });
}

// A node's key has its cell's place, above 16 bits that order the cell from its seed outwards and
// bring rows with the same columns together.
template <class>
__global__ void key_nodes(i64 nodes, Pattern a, const i64* claims, const i32* cells,
                          const i32* places_of_cells, i64* keys) {
  for_each(nodes, [&](i64 node) {
    const i64 first = a.indptr[node], last = a.indptr[node + 1] - 1;
    const i64 digest =
        last < first ? 0 : i64(a.columns[first]) + a.columns[(first + last) / 2] + a.columns[last];
    keys[node] = i64(places_of_cells[cells[node]]) << 16 | (round_of(claims[node]) & 31) << 11 |
                 hash_below(digest, 1 << 11);
  });
}

}  // namespace sell

// Cuts a graph into compact patches, for _sell/partition.py.
#pragma once

#include "sell/ordering.cuh"

namespace sell {

constexpr int kAxes = 8;  // as AXES in _sell/partition.py

// A node's distances from the landmarks.
struct alignas(16) Point {
  u16 along[kAxes];
};

// Moves each node to the mean of itself and its neighbours. With `cells`, they start from their
// cells' points.
template <class>
__global__ void average_points(i64 nodes, Pattern a, i64 longest, const i32* cells,
                               const Point* points, Point* averages) {
  const Graph graph{a.indptr, a.columns, longest};
  for_each(nodes, [&](i64 node) {
    u32 sums[kAxes] = {}, count = 0;
    const auto include = [&](i32 other) {
      const Point point = points[cells ? cells[other] : other];
      for (int axis = 0; axis < kAxes; ++axis) sums[axis] += point.along[axis];
      ++count;
    };
    include(i32(node));
    graph.for_each_neighbour(node, include);
    Point average;
    for (int axis = 0; axis < kAxes; ++axis) {
      average.along[axis] = u16((sums[axis] + count / 2) / count);
    }
    averages[node] = average;
  });
}

// A key has a node's part, above its coordinate along that part's axis, above its number.
constexpr int kNodeBits = 28, kCoordinateBits = 16;

SELL_INLINE i32 node_of_key(u64 key) { return i32(key & ((1 << kNodeBits) - 1)); }

// The sorted keys are cut into `parts`, which share the patches out evenly.
struct Parts {
  i64 nodes, patch_rows, parts;

  SELL_INLINE i64 patches() const { return ceil_div(nodes, patch_rows); }
  SELL_INLINE i64 start(i64 part) const {
    return lesser(part * patches() / parts * patch_rows, nodes);
  }
  SELL_INLINE i64 holding(i64 position) const {
    return ((position / patch_rows + 1) * parts - 1) / patches();
  }
};

// Finds the variance of each part along each axis, from a sample and up to a factor.
template <class>
__global__ void measure_spreads(i64 items, i64 nodes, i64 patch_rows, const u64* keys,
                                const Point* points, i64* spreads) {
  constexpr int kSample = 64;
  const Parts parts{nodes, patch_rows, items / kAxes};
  for_each(items, [&](i64 item) {
    const i64 first = parts.start(item / kAxes), size = parts.start(item / kAxes + 1) - first;
    i64 sum = 0, squares = 0;
#pragma unroll 16
    for (int k = 0; k < kSample; ++k) {
      const i64 x = points[node_of_key(keys[first + k * size / kSample])].along[item % kAxes];
      sum += x, squares += x * x;
    }
    spreads[item] = kSample * squares - sum * sum;
  });
}

// Makes the keys that sort each part along its widest axis or, with no `spreads`, by number.
template <class>
__global__ void key_parts(i64 nodes, i64 patch_rows, i64 count, const Point* points,
                          const i64* spreads, u64* keys) {
  const Parts parts{nodes, patch_rows, count};
  for_each(nodes, [&](i64 position) {
    const u64 part = parts.holding(position), node = node_of_key(keys[position]);
    u64 coordinate = 0;
    if (spreads) {
      const i64* spread = spreads + part * kAxes;
      int widest = 0;
      for (int axis = 1; axis < kAxes; ++axis) {
        if (spread[axis] > spread[widest]) widest = axis;
      }
      coordinate = points[node].along[widest];
    }
    keys[position] = (part << kCoordinateBits | coordinate) << kNodeBits | node;
  });
}

template <class>
__global__ void nodes_of_keys(i64 count, const u64* keys, i32* nodes) {
  for_each(count, [&](i64 i) { nodes[i] = node_of_key(keys[i]); });
}

}  // namespace sell

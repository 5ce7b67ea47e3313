// The products of tall, thin matrices, in which the eigensolvers spend most of their time;
// linalg/_vector_space.py launches them.
//
// A panel is such a matrix: vectors that start `stride` elements apart. Each is padded with
// zeros to `length`, which is a multiple of 128, so no kernel has a remainder to deal with.
#pragma once

#include "spectra/rows.cuh"

namespace sell {

// A tile of X^H Y, whose sums a gang keeps in registers. On a GPU, many loads in flight for each
// thread count for more than many threads, or a larger tile.
template <class T>
struct GramTile {
  static constexpr int kHeight = kIsComplex<T> ? 2 : 3, kWidth = kHeight;
  static constexpr int kDepth = kIsComplex<T> ? 2 : 4;  // the groups of rows that it loads at once
  static constexpr int kGroup = kDepth * kGangRows<T>;
  const T *x[kHeight], *y[kWidth];
  RowPack<T> sums[kHeight][kWidth];

  SELL_INLINE void add_group(i64 first) {
#pragma unroll
    for (int d = 0; d < kDepth; ++d) {
      const i64 row = first + d * kGangRows<T>;
      RowPack<T> right[kWidth];
      for (int j = 0; j < kWidth; ++j) right[j] = load_rows(y[j] + row);
      for (int i = 0; i < kHeight; ++i) {
        if (d % 2 == 0) fetch_ahead(x[i] + row, 2048);  // for its next turn in the cache
        const RowPack<T> left = load_rows(x[i] + row);
        for (int j = 0; j < kWidth; ++j) add_product<true>(left, right[j], sums[i][j]);
      }
    }
  }
};

// Leaves a part of the p x q matrix X^H Y for each chunk of rows. Entries that lie more than
// `below` under the diagonal may be left out. The gangs of a chunk share out its tiles, and are
// neighbours, so that all but the first find the rows in the cache.
template <class T>
__global__ void __launch_bounds__(256, 2)
    inner_products(i64 threads, i64 chunks, i64 length, i64 stride, i64 p, i64 q, i64 below,
                   Wide<T>* parts, const T* x, const T* y) {
  constexpr int kHeight = GramTile<T>::kHeight, kWidth = GramTile<T>::kWidth;
  const int across = int(ceil_div(q, kWidth)), tiles = int(ceil_div(p, kHeight)) * across;
  const int sharers = int(threads / kGangThreads / chunks);
  for_each_gang(threads, [=](i64 gang) {
    const i64 chunk = gang / sharers;
    const Chunk rows = chunk_of(chunk, chunks, length, GramTile<T>::kGroup);
    for (i64 first = rows.first; first < rows.end; first += kRowsInCache) {
      const i64 end = lesser(first + kRowsInCache, rows.end);
      for (int number = int(gang % sharers); number < tiles; number += sharers) {
        const int top = number / across * kHeight, left = number % across * kWidth;
        if (top >= left + kWidth + below) continue;
        GramTile<T> tile{};
        for (int i = 0; i < kHeight; ++i) tile.x[i] = x + lesser<i64>(top + i, p - 1) * stride;
        for (int j = 0; j < kWidth; ++j) tile.y[j] = y + lesser<i64>(left + j, q - 1) * stride;
#pragma unroll 1
        for (i64 row = first; row < end; row += rows.step) tile.add_group(row);
#pragma unroll
        for (int k = 0; k < kHeight * kWidth; ++k) {
          const int i = top + k / kWidth, j = left + k % kWidth;
          if (i >= p || j >= q) continue;
          const Wide<T> sum = sum_of_rows<T>(tile.sums[k / kWidth][k % kWidth]);
          Wide<T>& part = parts[(chunk * p + i) * q + j];
          if (place_in_gang() == 0) part = first == rows.first ? sum : part + sum;
        }
      }
    }
  });
}

// Adds up what `inner_products` has left, with a gang for each entry. Those left out become 0.
template <class W>
__global__ void add_parts(i64 threads, i64 chunks, i64 q, i64 below, const W* parts, W* totals) {
  const i64 entries = threads / kGangThreads;
  for_each_gang(threads, [=](i64 entry) {
    W sum{};
    if (entry / q <= entry % q + below) {
#pragma unroll 8
      for (i64 chunk = place_in_gang(); chunk < chunks; chunk += kGangThreads) {
        sum = sum + parts[chunk * entries + entry];
      }
    }
    sum = sum_over_gang(sum);
    if (place_in_gang() == 0) totals[entry] = sum;
  });
}

// out = X weights, plus the old `out` if it `adds`. X has p vectors, and the weights are p x q, row
// by row. If `out` overlaps X, a gang's results wait in `spill` until it has read its rows for the
// last time; that needs room for 64 q elements for each gang.
//
// A kernel that is not WIDE is for q = 1. One that is reads up to 16 elements past the weights: the
// last tile computes columns that it does not store, which is cheaper than an index for each.
template <class T, bool WIDE>
__global__ void __launch_bounds__(256, WIDE ? 2 : 4)
    recombine(i64 threads, i64 stride, i64 length, const T* x, i64 p, const T* weights, T* out,
              i64 q, i64 adds, T* spill) {
  constexpr int kParts = kIsComplex<T> ? 2 : 1;
  constexpr int kDepth = WIDE ? 2 : 4 / kParts, kGroup = kDepth * kGangRows<T>;
  constexpr int kWidth = WIDE ? kGangRegisters / kDepth / kParts : 1;
  for_each_gang(threads, [=](i64 gang) {
    const Chunk rows = chunk_of(gang, threads / kGangThreads, length, kGroup);
    const int spilled = WIDE && spill ? int(q - 1) / kWidth * kWidth : 0;
    const auto waiting = [&](int j) { return spill + (gang * q + j) * kGroup; };
    for (i64 row = rows.first; row < rows.end; row += rows.step) {
      if constexpr (WIDE) fetch_group(x + row, int(p), stride, kGroup);
      for (int left = 0; left < q; left += kWidth) {
        RowPack<T> sums[kWidth][kDepth];
        for (int j = 0; j < kWidth; ++j) {
          const T* old = out + lesser(left + j, int(q) - 1) * stride + row;
          for (int d = 0; d < kDepth; ++d) {
            sums[j][d] = adds ? load_rows(old + d * kGangRows<T>) : RowPack<T>{};
          }
        }
#pragma unroll 4
        for (int i = 0; i < p; ++i) {
          const T* from = x + i * stride + row;
          fetch_ahead(from);
          RowPack<T> terms[kDepth];
          for (int d = 0; d < kDepth; ++d) terms[d] = load_rows(from + d * kGangRows<T>);
          for (int j = 0; j < kWidth; ++j) {
            const RowPack<T> weight = in_every_row(weights[i * int(q) + left + j]);
            for (int d = 0; d < kDepth; ++d) add_product<false>(weight, terms[d], sums[j][d]);
          }
        }
#pragma unroll
        for (int j = 0; j < kWidth; ++j) {
          if (left + j >= q) continue;
          T* to = left < spilled ? waiting(left + j) : out + (left + j) * stride + row;
          for (int d = 0; d < kDepth; ++d) store_rows(to + d * kGangRows<T>, sums[j][d]);
        }
      }
      for (int j = 0; j < spilled; ++j) {
        for (int at = 0; at < kGroup; at += kGangRows<T>) {
          store_rows(out + j * stride + row + at, load_rows(waiting(j) + at));
        }
      }
    }
  });
}

}  // namespace sell

// CSR matrices that are made of full blocks, for _csr/blocks.py. The *outline* of such a matrix is
// its block pattern, with an entry for each block.
#pragma once

#include "csr/pattern.cuh"
#include "csr/teams.cuh"

namespace sell {

// Finds the first block row that has a block with a missing entry.
template <class>
__global__ void find_partial_block(i64 items, i64 block_rows, i64 size, Pattern a, i64* first) {
  for_each_team(items, block_rows, [=](Team team, i64 row, bool) {
    const i64* const starts = a.indptr + row * size;
    const i64 length = starts[1] - starts[0];
    bool is_full = length % size == 0;
    for (i64 i = 1; i < size; ++i) is_full &= starts[i + 1] - starts[i] == length;
    for (i64 e = team.lane * size; e < length && is_full; e += team.size * size) {
      // Columns ascend, so a block's row is full if its first and last columns are right.
      const i32 column = a.columns[starts[0] + e] / i32(size) * i32(size);
      for (i64 i = 0; i < size; ++i) {
        const i32* const run = a.columns + starts[i] + e;
        is_full &= run[0] == column && run[size - 1] == column + size - 1;
      }
    }
    if (!is_full) keep_least(*first, row);
  });
}

// Writes the block column of each column.
template <class>
__global__ void number_blocks(i64 count, i64 size, i32* blocks) {
  for_each(count, [=](i64 i) { blocks[i] = i32(i / size); });
}

template <class>
__global__ void outline_blocks(i64 items, i64 block_rows, i64 height, i64 width, Pattern a,
                               i64* outline_indptr, i32* outline_columns) {
  for_each_team(items, block_rows, [=](Team team, i64 row, bool is_real) {
    if (!is_real) return;
    const i64 begin = a.indptr[row * height], first = begin / (height * width);
    const i32 blocks = i32(a.indptr[row * height + 1] - begin) / i32(width);
    for (i32 k = team.lane; k < blocks; k += team.size) {
      outline_columns[first + k] = a.columns[begin + k * width] / i32(width);
    }
    if (team.lane == 0) outline_indptr[row + 1] = first + blocks;
  });
}

template <class>
__global__ void expand_outline(i64 items, i64 block_rows, Pattern outline, i64 height, i64 width,
                               i64* indptr, i32* columns) {
  for_each_row(items, block_rows, outline.indptr, [=](const Row& row) {
    const i64 first = row.begin * height * width;
    const u32 length = u32((row.end - row.begin) * width), across = u32(width);
    for (u32 j = row.team.lane; j < length; j += row.team.size) {
      const i32 column = outline.columns[row.begin + j / across] * across + j % across;
      for (i64 i = 0; i < height; ++i) columns[first + i * length + j] = column;
    }
    for (i64 i = 1; i <= height && row.leads; ++i) {
      indptr[row.index * height + i] = first + i * length;
    }
  });
}

// The blocks of one block row.
template <class T>
struct BlockRow {
  const i32* columns;  // of the outline
  i64 length;
  T* values;
  i64 stride;  // from one row of a block to the next
};

// A matrix of full blocks: its outline, and its values in the order of its own CSR form.
template <class T>
struct Blocked {
  const i64* indptr;  // of the outline
  const i32* columns;
  T* values;

  SELL_INLINE BlockRow<T> row(i64 row, i64 height, i64 width) const {
    const i64 begin = indptr[row], length = indptr[row + 1] - begin;
    return {columns + begin, length, values + begin * height * width, length * width};
  }
};

#ifdef SELL_HOST
template <int N>
struct Constant {
  SELL_INLINE constexpr operator int() const { return N; }
};

// Adds a row of one block times another block to `sums`. A size may be a `Constant`.
template <class T, class Depth, class Width>
SELL_INLINE void add_row_times_block(const T* __restrict__ row, const T* __restrict__ block,
                                     i64 stride, Depth depth, Width width, T* __restrict__ sums) {
  for (int j = 0; j < width; ++j) {
    T sum = sums[j];
    for (int k = 0; k < depth; ++k) sum = sum + row[k] * block[k * stride + j];
    sums[j] = sum;
  }
}

// Adds a row of blocks of A @ B to C, in the order of the terms.
template <class T, class Depth, class Width>
SELL_INLINE void multiply_block_row(Blocked<const T> a, Blocked<const T> b, Blocked<T> c, i64 row,
                                    i64 height, Depth depth, Width width) {
  const BlockRow<const T> left = a.row(row, height, depth);
  const BlockRow<T> result = c.row(row, height, width);
  for (i64 e = 0; e < left.length; ++e) {
    const BlockRow<const T> right = b.row(left.columns[e], depth, width);
    for (i64 f = 0, position = 0; f < right.length; ++f) {
      // Both rows are sorted, so the block is usually found just after the previous one.
      const i32 column = right.columns[f];
      if (position + kNearRows < result.length && result.columns[position + kNearRows] <= column) {
        position = partition_point(position, result.length,
                                   [=](i64 i) { return result.columns[i] < column; });
      }
      while (result.columns[position] < column) ++position;
      for (i64 i = 0; i < height; ++i) {
        add_row_times_block(left.values + i * left.stride + e * depth, right.values + f * width,
                            right.stride, depth, width,
                            result.values + i * result.stride + position * width);
      }
    }
  }
}
#else
// Computes a square tile of C's `block`, from its element (top, first) on. It searches B for each
// term, so that the sums can stay in registers.
template <int SIDE, class T>
SELL_INLINE void multiply_in_block(Blocked<const T> a, Blocked<const T> b, Blocked<T> c, i64 row,
                                   i64 block, int top, int first, i64 height, int depth,
                                   i64 width) {
  const BlockRow<const T> left = a.row(row, height, depth);
  const i32 column = c.columns[block];
  T sums[SIDE][SIDE] = {};
  for (i64 e = 0; e < left.length; ++e) {
    const BlockRow<const T> right = b.row(left.columns[e], depth, width);
    int f = 0;
    for (int rest = int(right.length); rest > 1; rest -= rest / 2) {
      f += right.columns[f + rest / 2] <= column ? rest / 2 : 0;
    }
    if (right.length == 0 || right.columns[f] != column) continue;
    const T *x = left.values + top * left.stride + e * depth, *y = right.values + f * width + first;
#pragma unroll 3
    for (int k = 0; k < depth; ++k) {
      for (int i = 0; i < SIDE; ++i) {
        for (int j = 0; j < SIDE; ++j) {
          sums[i][j] = sums[i][j] + x[i * left.stride + k] * y[k * right.stride + j];
        }
      }
    }
  }
  const BlockRow<T> result = c.row(row, height, width);
  T* const to = result.values + top * result.stride + (block - c.indptr[row]) * width + first;
  for (int i = 0; i < SIDE; ++i) {
    for (int j = 0; j < SIDE; ++j) to[i * result.stride + j] = sums[i][j];
  }
}
#endif

// Computes the values of out = left @ right, which on a CPU start as zeros. Each matrix is given as
// its outline with its own values. The blocks of `left` are `height` by `depth`, and those of
// `right` are `depth` by `width`. On a CPU an item is a block row. On a GPU it is a square tile of
// a block, whose `side` is 3 or 1.
template <class T>
__global__ void multiply_blocks(i64 items, [[maybe_unused]] i64 rows, [[maybe_unused]] i64 side,
                                i64 height, i64 depth, i64 width, Csr<T> left, Csr<T> right,
                                CsrOut<T> out) {
  const Blocked<const T> a{left.indptr, left.columns, left.values};
  const Blocked<const T> b{right.indptr, right.columns, right.values};
  const Blocked<T> c{out.indptr, out.columns, out.values};
#ifdef SELL_HOST
  const auto run = [=](auto known_depth, auto known_width) {
    for_each_gang(items, [=](i64 row) {
      multiply_block_row(a, b, c, row, height, known_depth, known_width);
    });
  };
  // The loops are unrolled for the blocks of elasticity.
  if constexpr (!kIsComplex<T>) {
    if (depth == 2 && width == 3) return run(Constant<2>{}, Constant<3>{});
    if (depth == 3 && width == 3) return run(Constant<3>{}, Constant<3>{});
    if (depth == 3 && width == 6) return run(Constant<3>{}, Constant<6>{});
    if (depth == 6 && width == 6) return run(Constant<6>{}, Constant<6>{});
  }
  run(int(depth), int(width));
#else
  const int across = int(width / side), tiles = int(height / side) * across;
  for_each(items, [=](i64 item) {
    const i64 block = item / tiles, row = row_of_entry(out.indptr, rows, block);
    const int tile = int(item - block * tiles), top = tile / across * side,
              first = tile % across * side;
    if (side == 3)
      return multiply_in_block<3>(a, b, c, row, block, top, first, height, depth, width);
    multiply_in_block<1>(a, b, c, row, block, top, first, height, depth, width);
  });
#endif
}

}  // namespace sell

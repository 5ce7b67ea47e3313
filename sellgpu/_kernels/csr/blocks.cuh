// CSR matrices that are made of full blocks, for _csr/blocks.py. The *outline* of such a matrix is
// its block pattern, with an entry for each block.
#pragma once

#include "core/gangs.cuh"
#include "core/numbers.cuh"
#include "csr/pattern.cuh"

namespace sell {

// Finds the first block row that has a block with a missing entry.
template <class>
__global__ void find_partial_block(i64 block_rows, i64 size, Pattern a, i64* first) {
  for_each(block_rows, [=](i64 row) {
    const i64* const starts = a.indptr + row * size;
    const i64 length = starts[1] - starts[0];
    bool is_full = length % size == 0;
    for (i64 i = 1; i < size; ++i) is_full &= starts[i + 1] - starts[i] == length;
    for (i64 e = 0; e < length && is_full; e += size) {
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
__global__ void outline_blocks(i64 block_rows, i64 height, i64 width, Pattern a,
                               i64* outline_indptr, i32* outline_columns) {
  for_each(block_rows, [=](i64 row) {
    const i64 begin = a.indptr[row * height], end = a.indptr[row * height + 1];
    i64 to = begin / (height * width);
    for (i64 e = begin; e < end; e += width) outline_columns[to++] = a.columns[e] / i32(width);
    outline_indptr[row + 1] = to;
  });
}

template <class>
__global__ void expand_outline(i64 rows, i64 height, i64 width, Pattern outline, i64* indptr,
                               i32* columns) {
  for_each(rows, [=](i64 row) {
    const i64 begin = outline.indptr[row / height], end = outline.indptr[row / height + 1];
    i64 to = (begin * height + (end - begin) * (row % height)) * width;
    for (i64 e = begin; e < end; ++e) {
      for (i64 j = 0; j < width; ++j) columns[to++] = i32(outline.columns[e] * width + j);
    }
    indptr[row + 1] = to;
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

#ifdef SELL_HOST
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
// Computes `count` elements, from `first` on, of row i of C's `block`. It searches B for each
// term, so that the sums can stay in registers.
template <class T, class Count>
SELL_INLINE void multiply_in_block(Blocked<const T> a, Blocked<const T> b, Blocked<T> c, i64 row,
                                   i64 block, int i, int first, Count count, i64 height, int depth,
                                   i64 width) {
  const BlockRow<const T> left = a.row(row, height, depth);
  const i32 column = c.columns[block];
  T sums[Count{}] = {};
  for (i64 e = 0; e < left.length; ++e) {
    const BlockRow<const T> right = b.row(left.columns[e], depth, width);
    int f = 0;
    for (int rest = int(right.length); rest > 1; rest -= rest / 2) {
      f += right.columns[f + rest / 2] <= column ? rest / 2 : 0;
    }
    if (right.length == 0 || right.columns[f] != column) continue;
    add_row_times_block(left.values + i * left.stride + e * depth, right.values + f * width + first,
                        right.stride, depth, count, sums);
  }
  const BlockRow<T> result = c.row(row, height, width);
  T* const to = result.values + i * result.stride + (block - c.indptr[row]) * width + first;
  for (int j = 0; j < count; ++j) to[j] = sums[j];
}
#endif

// Computes the values of out = left @ right, which start as zeros. Each matrix is given as its
// outline with its own values. The blocks of `left` are `height` by `depth`, and those of `right`
// are `depth` by `width`. On a CPU an item is a block row. On a GPU it is `per_thread` neighbouring
// elements of a block, which is 3 or 1.
template <class T>
__global__ void multiply_blocks(i64 items, [[maybe_unused]] i64 rows,
                                [[maybe_unused]] i64 per_thread, i64 height, i64 depth, i64 width,
                                Csr<T> left, Csr<T> right, CsrOut<T> out) {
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
  const i64 across = width / per_thread, parts = height * across;
  for_each(items, [=](i64 item) {
    const i64 block = item / parts, row = row_of_entry(out.indptr, rows, block);
    const int i = int(item % parts / across), first = int(item % across * per_thread);
    const auto run = [=](auto count) {
      multiply_in_block(a, b, c, row, block, i, first, count, height, int(depth), width);
    };
    per_thread == 3 ? run(Constant<3>{}) : run(Constant<1>{});
  });
#endif
}

}  // namespace sell

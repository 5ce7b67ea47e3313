// Adds scaled blocks of vectors, in any order in memory.
#pragma once

#include "core/dense.cuh"

namespace sell {

// out = alpha * x + beta * y for `count` vectors, with an item for each element of x. Step i takes
// row sources[i] of x and row targets[i] of the other two, or row i where the list is null. No
// target may be listed twice.
template <class T>
__global__ void combine(i64 items, i64 count, const i32* sources, const i32* targets, const T* x,
                        i64 x_row, i64 x_column, const T* y, i64 y_row, i64 y_column, T* out,
                        i64 out_row, i64 out_column, complex128 alpha, complex128 beta) {
  const Dense<const T> from{x, x_row, x_column};
  const DenseOutput<T> output{{y, y_row, y_column}, {out, out_row, out_column}, alpha, beta};
  for_each(items, [&](i64 item) {
    const i64 row = count == 1 ? item : item / count, vector = item - row * count;
    output.store(targets ? targets[row] : row, vector,
                 *from.at(sources ? sources[row] : row, vector));
  });
}

// out = alpha * diagonal * x + beta * y, for one vector.
template <class T>
__global__ void multiply_by_diagonal(i64 rows, const T* diagonal, const T* x, const T* y, T* out,
                                     complex128 alpha, complex128 beta) {
  const Output<T> output{y, out, alpha, beta};
  for_each(rows, [=](i64 row) {
    T product{};
    multiply_add(diagonal[row], x[row], product);
    output.store(row, product);
  });
}

}  // namespace sell

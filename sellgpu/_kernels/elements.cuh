// Finite-element matrices B^T D B, from one basis table and each element's quadrature data.
#pragma once

#include "arithmetic.cuh"

namespace sell {

// basis is (derivatives, points, nodes). data is (element, point, component, derivative, component,
// derivative) with the strides that follow it; if `isotropic`, it is a multiple of the identity in
// the derivatives. out is (element, component, node, component, node).
//
// A task is a band of rows and a comb of columns in an element's matrix. The `threads` items of a
// block take the tasks of `per_block` elements, whose data they then share in L1.
template <class T>
__global__ void __launch_bounds__(512)
    element_matrices(i64 items, i64 threads, i64 per_block, i64 elements, i64 points,
                     i64 components, i64 derivatives, i64 nodes, i64 isotropic, const T* basis,
                     const T* data, i64 by_element, i64 by_point, i64 by_row_component,
                     i64 by_row_derivative, i64 by_column_component, i64 by_column_derivative,
                     T* out) {
  constexpr int kRowsPerTask = 8, kColumnsPerTask = sizeof(T) > 8 ? 2 : 4;  // as in _elements.py
  const int order = int(components * nodes), last = int(nodes) - 1;
  const int bands = int(ceil_div(nodes, kRowsPerTask)),
            combs = int(ceil_div(nodes, kColumnsPerTask));
  const u32 tasks = u32(components * bands * components * combs);
  const auto run_task = [&](i64 element, u32 task) {
    const int first_column = task % combs, column_component = (task /= combs) % u32(components);
    const int first_row = (task /= u32(components)) % bands * kRowsPerTask,
              row_component = task / bands;
    const T* mine = data + element * by_element + row_component * by_row_component +
                    column_component * by_column_component;
    T sums[kRowsPerTask][kColumnsPerTask] = {};
    for (int q = 0; q < points; ++q) {
      for (int a = 0; a < derivatives; ++a) {
        T flux[kColumnsPerTask] = {};
        for (int b = isotropic ? a : 0; b < (isotropic ? a + 1 : derivatives); ++b) {
          const T factor = mine[q * by_point + a * by_row_derivative + b * by_column_derivative];
          const T* trial = basis + (b * points + q) * nodes;
#pragma unroll
          for (int j = 0; j < kColumnsPerTask; ++j)
            multiply_add(factor, trial[lesser(first_column + j * combs, last)], flux[j]);
        }
        const T* test = basis + (a * points + q) * nodes;
#pragma unroll
        for (int i = 0; i < kRowsPerTask; ++i) {
          const T factor = test[lesser(first_row + i, last)];
          for (int j = 0; j < kColumnsPerTask; ++j) multiply_add(factor, flux[j], sums[i][j]);
        }
      }
    }
    T* target = out + (element * order + row_component * nodes) * order + column_component * nodes;
#pragma unroll
    for (int i = 0; i < kRowsPerTask; ++i) {
      for (int j = 0; j < kColumnsPerTask; ++j) {
        const int row = first_row + i, column = first_column + j * combs;
        if (row <= last && column <= last) target[i64(row) * order + column] = sums[i][j];
      }
    }
  };
  for_each(items, [&](i64 item) {
    const i64 first = item / threads * per_block, count = lesser(per_block, elements - first);
    for (u32 task = u32(item % threads); task < count * tasks; task += u32(threads)) {
      run_task(first + task / tasks, task % tasks);
    }
  });
}

}  // namespace sell

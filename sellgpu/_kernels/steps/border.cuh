// Completes a rank's product, and its fused dot product, once the halo has arrived.
#pragma once

#include "core/numbers.cuh"

namespace sell {

// Adds sums[i] to row rows[i] of `out`, for each of the `border` rows. `own_parts` add up to the
// dot product of x with `out` before that, and the `items` of `parts` to the one after it.
template <class T>
__global__ void add_border_with_dot(i64 items, i64 border, const i32* rows, i64 own_count,
                                    const Wide<T>* own_parts, Wide<T>* parts, const T* x,
                                    const T* sums, T* out) {
  for_each(items, [=](i64 i) {
    Wide<T> part = i < own_count ? own_parts[i] : Wide<T>{};
    if (i < border) {
      const auto sum = converted<Own<T>>(sums[i]);
      out[rows[i]] = converted<T>(converted<Own<T>>(out[rows[i]]) + sum);
      add_dot(converted<Own<T>>(x[rows[i]]), sum, part);
    }
    parts[i] = part;
  });
}

}  // namespace sell

// What a Lanczos process needs besides the products of panels.
#pragma once

#include "core/numbers.cuh"

namespace sell {

// Finds the weights that orthogonalise vector p against the p - 1 before it, and give it a norm
// near 1. `products` has the inner products of all p with the last q. The first p - q have a norm
// of 1. It is one item, and spares the host a wait in each step.
template <class T>
__global__ void gram_schmidt_weights(i64 items, i64 p, i64 q, const Wide<T>* products, T* weights) {
  for_each(items, [=](i64) {
    const auto with_last = [&](i64 i) { return products[i * q + q - 1]; };
    const auto over_square = [&](i64 i) {
      const double square = i < p - q ? 1 : real_part(products[i * q + i - (p - q)]);
      return square > 0 ? 1 / square : 0;
    };
    const double whole = fabs(real_part(with_last(p - 1)));
    double rest = whole;
    for (i64 i = 0; i < p - 1; ++i) rest -= squared(with_last(i)) * over_square(i);
    // The difference says nothing once it is as small as its rounding errors.
    rest = greater(rest, whole * (sizeof(Real<T>) == 4 ? 0x1p-23 : 0x1p-52));
    const double scale = rest > 0 ? 1 / sqrt(rest) : 1;
    for (i64 i = 0; i < p - 1; ++i) convert(-scale * over_square(i) * with_last(i), weights[i]);
    from_scalar({scale, 0}, weights[p - 1]);
  });
}

template <class T>
__global__ void conjugate_in_place(i64 count, T* x) {
  for_each(count, [=](i64 i) { x[i].im = negated(x[i].im); });
}

}  // namespace sell

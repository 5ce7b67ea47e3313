// The small dense problem in a step of block Lanczos, which would otherwise be a wait for the host.
#pragma once

#include "core/gangs.cuh"
#include "core/numbers.cuh"

namespace sell {

constexpr int kLanczosBlock = 8;  // `BLOCK` in linalg/_vector_space.py

// Finds the weights that orthonormalise a block W against the orthonormal vectors V before it. One
// gang does it. `products` is [V W]^H W, whose upper part is C = V^H W. It has p rows, as have the
// weights. With the Cholesky factor R of W^H W - C^H C, the new block is (W - V C) inv(R) (Carson,
// Lund and Rozloznik, "The stability of block variants of classical Gram-Schmidt", 2021).
//
// `factors` takes the last square block of C, if there is one, and below that R.
template <class T>
__global__ void __launch_bounds__(32)
    block_gram_schmidt_weights(i64 threads, i64 p, const Wide<T>* products, T* weights,
                               Wide<T>* factors) {
  using W = Wide<T>;
  constexpr int b = kLanczosBlock;
  for_each_gang(threads, [=](i64) {
    const i64 before = p - b;
    const W* gram = products + before * b;
    W r[b][b] = {};  // first C^H C, and then R; each thread has all of it
    double reciprocals[b];
    for (i64 row = place_in_gang(); row < before; row += kGangThreads) {
      const W* c = products + row * b;
#pragma unroll
      for (int i = 0; i < b; ++i) {
#pragma unroll
        for (int j = i; j < b; ++j) add_dot(c[i], c[j], r[i][j]);
      }
    }
#pragma unroll
    for (int i = 0; i < b; ++i) {
#pragma unroll
      for (int j = i; j < b; ++j) {
        r[i][j] = gram[i * b + j] - sum_over_gang(r[i][j]);
#pragma unroll
        for (int k = 0; k < i; ++k) r[i][j] = r[i][j] - conjugate(r[k][i]) * r[k][j];
      }
      // The difference says nothing once it is as small as its rounding errors.
      const double least = real_part(gram[i * b + i]) * (sizeof(Real<T>) == 4 ? 0x1p-23 : 0x1p-52);
      const double square = greater(real_part(r[i][i]), least);
      reciprocals[i] = square > 0 ? 1 / sqrt(square) : 0;
      r[i][i] = scalar<W>({square, 0});
#pragma unroll
      for (int j = i; j < b; ++j) r[i][j] = reciprocals[i] * r[i][j];
    }
    // Each row of the weights is one of [-C; I] inv(R), by forward substitution.
    for (i64 row = place_in_gang(); row < p; row += kGangThreads) {
      W x[b];
#pragma unroll
      for (int j = 0; j < b; ++j) {
        x[j] = row < before ? -1.0 * products[row * b + j]
                            : scalar<W>({row - before == j ? 1.0 : 0.0, 0});
#pragma unroll
        for (int k = 0; k < j; ++k) x[j] = x[j] - x[k] * r[k][j];
        x[j] = reciprocals[j] * x[j];
        convert(x[j], weights[row * b + j]);
      }
    }
    for (int i = place_in_gang(); before && i < b * b; i += kGangThreads) {
      factors[i] = gram[i - b * b];
    }
    if (place_in_gang() != 0) return;
#pragma unroll
    for (int i = 0; i < b * b; ++i) factors[b * b + i] = r[i / b][i % b];
  });
}

}  // namespace sell

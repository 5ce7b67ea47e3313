// What the check of a residual measures, for linalg/_gauge.py.
#pragma once

#include "core/noise.cuh"
#include "steps/vector_steps.cuh"

namespace sell {

// Multiplies each element by a random number, whose parts lie between -1 and 1.
template <class T>
__global__ void times_noise(i64 items, i64 first, const T* x, T* out) {
  for_each(items, [=](i64 i) {
    const i64 at = first + (kIsComplex<T> ? 2 * i : i);
    const Wide<T> noise = scalar<Wide<T>>({real_noise_at(at), real_noise_at(at + 1)});
    convert(noise * converted<Wide<T>>(x[i]), out[i]);
  });
}

// Takes the sums of `SquaresByClass` of four vectors in one pass. Its state is their rows' weights,
// or null for ones, and `call.a` is the number of columns.
template <class T>
struct FourNorms : Step<T, 4, 0, 12, double> {
  static constexpr int kMostThreads = kColumnThreads;
  const double* weights;
  i64 columns;

  SELL_INLINE bool begin(const Call& call) {
    weights = static_cast<const double*>(call.state), columns = i64(call.a.re);
    return true;
  }

  SELL_INLINE void operator()(i64 i, const Wide<T>* v, Wide<T>*, double* sums) const {
    const double weight = weights ? weights[columns == 1 ? i : i / columns] : 1;
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const Wide<T> term = weight * v[k];
      SquaresByClass<T>{}(i, &term, nullptr, sums + 3 * k);
    }
  }
};

}  // namespace sell

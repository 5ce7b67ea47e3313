// The operations of sellgpu.vector: three kinds of step, and a table of formulas.
#pragma once

#include "steps/step.cuh"

namespace sell {

template <class T, int INPUTS, class OUT>
struct Streaming : Step<T, INPUTS, 1> {
  using Out = OUT;
  Wide<T> a, b;

  SELL_INLINE bool begin(const Call& call) {
    a = scalar<Wide<T>>(call.a);
    b = scalar<Wide<T>>(call.b);
    return true;
  }
};

// NaN wins a comparison here, as in NumPy.
struct Total {
  static SELL_INLINE double identity() { return 0; }
  template <class W>
  static SELL_INLINE W of(W a, W b) {
    return a + b;
  }
};
struct Largest {
  static SELL_INLINE double identity() { return 0; }  // of magnitudes
  static SELL_INLINE double of(double a, double b) { return a > b || a != a ? a : b; }
};
struct Smallest {
  static SELL_INLINE double identity() { return bit_cast<double>(0x7ffull << 52); }  // infinity
  static SELL_INLINE double of(double a, double b) { return a < b || a != a ? a : b; }
};

// A job's state is the place for its result.
template <class T, int INPUTS, class How, class RESULT>
struct Reduction : Step<T, INPUTS, 0, 1, Wide<RESULT>> {
  using Sum = Wide<RESULT>;
  static SELL_INLINE Sum identity() { return scalar<Sum>({How::identity(), 0}); }
  static SELL_INLINE Sum combine(Sum a, Sum b) { return How::of(a, b); }
  SELL_INLINE void store(const Call& call, Sum result) {
    convert(result, *static_cast<RESULT*>(call.state));
  }
};

// Writes a vector, and whether no element failed.
template <class T, int INPUTS>
struct Test : Step<T, INPUTS, 1, 1, double> {
  SELL_INLINE void finish(const Call& call, const double* failures) {
    *static_cast<bool*>(call.state) = failures[0] == 0;
  }
};

// In a formula, v holds the inputs' elements, and a and b are the scalars.
#define SELL_STREAMING(Name, inputs, Out, formula)                                      \
  template <class T>                                                                    \
  struct Name : Streaming<T, inputs, Out> {                                             \
    SELL_INLINE void operator()(i64, [[maybe_unused]] const Wide<T>* v, Wide<Out>* out, \
                                Wide<T>*) const {                                       \
      [[maybe_unused]] const Wide<T> a = this->a, b = this->b;                          \
      out[0] = formula;                                                                 \
    }                                                                                   \
  };

#define SELL_REDUCTION(Name, inputs, How, Result, term, last)                               \
  template <class T>                                                                        \
  struct Name : Reduction<T, inputs, How, Result> {                                         \
    SELL_INLINE void operator()(i64, const Wide<T>* v, Wide<T>*, Wide<Result>* sum) const { \
      sum[0] = How::of(sum[0], term);                                                       \
    }                                                                                       \
    SELL_INLINE void finish(const Call& call, const Wide<Result>* sums) {                   \
      [[maybe_unused]] const double a = call.a.re;                                          \
      const Wide<Result> sum = sums[0];                                                     \
      this->store(call, last);                                                              \
    }                                                                                       \
  };

#define SELL_TEST(Name, inputs, fails, formula)                                                \
  template <class T>                                                                           \
  struct Name : Test<T, inputs> {                                                              \
    SELL_INLINE void operator()(i64, const Wide<T>* v, Wide<T>* out, double* failures) const { \
      const bool failed = fails;                                                               \
      failures[0] += failed;                                                                   \
      out[0] = formula;                                                                        \
    }                                                                                          \
  };

template <class W>
SELL_INLINE W inverse(W x) {
  return scalar<W>({1, 0}) / x;
}

SELL_INLINE double masked(double term, double mask) { return mask > 0 ? term : 0; }

// For the c of constraint_mask. A NaN breaks every constraint.
SELL_INLINE bool breaks(double c, double x) {
  const double signed_x = c < 0 ? -x : x;
  return fabs(c) > 1.5 ? !(signed_x > 0) : fabs(c) > 0.5 && !(signed_x >= 0);
}

// clang-format off
SELL_STREAMING(Fill,       0, T,       a)
SELL_STREAMING(LinearSum,  2, T,       a * v[0] + b * v[1])
SELL_STREAMING(Multiply,   2, T,       v[0] * v[1])
SELL_STREAMING(Divide,     2, T,       v[0] / v[1])
SELL_STREAMING(Scale,      1, T,       a * v[0])
SELL_STREAMING(Abs,        1, Real<T>, magnitude(v[0]))
SELL_STREAMING(Reciprocal, 1, T,       inverse(v[0]))
SELL_STREAMING(AddConst,   1, T,       v[0] + a)
SELL_STREAMING(Compare,    1, Real<T>, magnitude(v[0]) >= real_part(a))

// The a of a norm divides its sum; that of MinQuotient is the largest float.
SELL_REDUCTION(Dot,           2, Total,    T,       conjugate(v[0]) * v[1], sum)
SELL_REDUCTION(MaxNorm,       1, Largest,  Real<T>, magnitude(v[0]),        sum)
SELL_REDUCTION(L1Norm,        1, Total,    Real<T>, magnitude(v[0]),        sum)
SELL_REDUCTION(Min,           1, Smallest, T,       v[0],                   sum)
SELL_REDUCTION(Squares,       2, Total,    Real<T>, squared(v[0] * v[1]),   sum)
SELL_REDUCTION(Norm,          2, Total,    Real<T>, squared(v[0] * v[1]),   sqrt(sum / a))
SELL_REDUCTION(MaskedSquares, 3, Total,    Real<T>, masked(squared(v[0] * v[1]), real_part(v[2])), sum)
SELL_REDUCTION(MaskedNorm,    3, Total,    Real<T>, masked(squared(v[0] * v[1]), real_part(v[2])), sqrt(sum / a))
SELL_REDUCTION(MinQuotient,   2, Smallest, T,       v[1] == 0 ? Smallest::identity() : v[0] / v[1], Smallest::of(sum, a))

SELL_TEST(InvTest,        1, is_zero(v[0]),      failed ? Wide<T>{} : inverse(v[0]))
SELL_TEST(ConstraintMask, 2, breaks(v[0], v[1]), failed)
// clang-format on

// A sum of products of doubles may leave their range though its result does not. So that the usual
// case pays no test for each element, such a reduction is followed by a second one. That looks at
// the result, and declines unless it must sum again with all terms scaled by a power of two.
template <class T>
struct DotRescaled : Reduction<T, 2, Total, T> {
  static constexpr double kRescale = 0x1p550;  // which leaves any product below 2^948

  SELL_INLINE bool begin(const Call& call) {
    return exponent(*static_cast<const T*>(call.state)) > 1023;
  }

  SELL_INLINE void operator()(i64, const T* v, T*, T* sum) const {
    sum[0] = sum[0] + conjugate(1 / kRescale * v[0]) * (1 / kRescale * v[1]);
  }

  // If an element is not finite, the first result stands.
  SELL_INLINE void finish(const Call& call, const T* sums) {
    if (exponent(sums[0]) <= 1023) this->store(call, kRescale * (kRescale * sums[0]));
  }
};

// With three inputs, the last is a mask.
template <class T, int INPUTS>
struct RescaledNorm : Reduction<T, INPUTS, Total, double> {
  static constexpr double kScale = 0x1p600, kRoot = 0x1p300;
  bool is_large;

  SELL_INLINE bool begin(const Call& call) {
    const int found = exponent(*static_cast<const double*>(call.state));
    is_large = found > 1023;
    return is_large || found < -450;
  }

  SELL_INLINE void operator()(i64, const T* v, T*, double* sum) const {
    const T scaled = is_large ? (1 / kRoot * v[0]) * (1 / kRoot * v[1]) : kScale * (v[0] * v[1]);
    sum[0] += masked(squared(scaled), INPUTS == 3 ? real_part(v[INPUTS - 1]) : 1);
  }

  SELL_INLINE void finish(const Call& call, const double* sums) {
    if (exponent(sums[0]) > 1023) return;
    this->store(call, sqrt(sums[0] / call.a.re) * (is_large ? kScale : 1 / kScale));
  }
};

template <class T>
struct NormRescaled : RescaledNorm<T, 2> {};
template <class T>
struct MaskedNormRescaled : RescaledNorm<T, 3> {};

// The sum of `call.a` terms. A job's state lists them.
template <class T>
struct LinearCombination : Step<T, 0, 1> {
  struct Term {
    complex128 factor;
    const T* vector;
  };
  const Term* terms;
  int count;

  SELL_INLINE bool begin(const Call& call) {
    count = int(call.a.re);
    terms = static_cast<const Term*>(call.state);
    return true;
  }

  SELL_INLINE void operator()(i64 i, const Wide<T>*, Wide<T>* out, Wide<T>*) const {
    Wide<T> sum{}, x;
#pragma unroll 4
    for (int j = 0; j < count; ++j) {
      convert(terms[j].vector[i], x);
      sum = sum + scalar<Wide<T>>(terms[j].factor) * x;
    }
    out[0] = sum;
  }
};

// Sums squares in three classes, the outer two scaled so that none overflows or underflows (Blue,
// 1978). linalg/_sweeps.py makes a norm of them. Vectors: x.
template <class T>
struct SquaresByClass : Step<T, 1, 0, 3, double> {
  static constexpr double kScale = 0x1p600;

  SELL_INLINE void operator()(i64, const Wide<T>* v, Wide<T>*, double* sums) const {
    const double square = squared(v[0]);
    if (square < 0x1p-900) {
      sums[0] += squared(kScale * v[0]);
    } else if (square < 0x1p900) {
      sums[1] += square;
    } else {
      sums[2] += squared(1 / kScale * v[0]);
    }
  }
};

// A column's state is its factor. Vectors: x -> the multiple.
template <class T>
struct ScaleColumns : Step<T, 1, 1> {
  double factor;

  SELL_INLINE bool begin(const Call& call) {
    factor = *static_cast<const double*>(call.state);
    return true;
  }

  SELL_INLINE void operator()(i64, const Wide<T>* v, Wide<T>* out, Wide<T>*) const {
    out[0] = factor * v[0];
  }
};

}  // namespace sell

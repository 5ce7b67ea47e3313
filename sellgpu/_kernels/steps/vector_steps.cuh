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

// Products of doubles, and their sums, may leave the range though the result does not. The next
// steps scale such terms by a power of two, and sum them apart (Blue, 1978). T is not single.
template <class T>
SELL_INLINE bool are_finite(T a, T b) {
  return exponent(a) <= 1023 && exponent(b) <= 1023;
}

template <class T>
struct FullRangeDot : Step<T, 2, 0, 2> {
  enum { kMedium, kLarge };
  static constexpr double kScale = 0x1p550;  // of each factor

  SELL_INLINE void operator()(i64, const T* v, T*, T* sums) const {
    const T term = conjugate(v[0]) * v[1];
    if (exponent(term) > 900 && are_finite(v[0], v[1])) {
      sums[kLarge] = sums[kLarge] + conjugate(1 / kScale * v[0]) * (1 / kScale * v[1]);
    } else {
      sums[kMedium] = sums[kMedium] + term;
    }
  }

  SELL_INLINE void finish(const Call& call, const T* sums) {
    *static_cast<T*>(call.state) = sums[kMedium] + kScale * (kScale * sums[kLarge]);
  }
};

// A third input is a mask.
template <class T, int INPUTS>
struct NormByClass : Step<T, INPUTS, 0, 3, double> {
  enum { kSmall, kMedium, kLarge };
  static constexpr double kRoot = 0x1p300, kScale = kRoot * kRoot;

  SELL_INLINE void operator()(i64, const T* v, T*, double* sums) const {
    if (INPUTS == 3 && !(real_part(v[INPUTS - 1]) > 0)) return;
    const T term = v[0] * v[1];
    if (exponent(term) < -450) {
      sums[kSmall] += squared(kScale * term);
    } else if (exponent(term) > 450 && are_finite(v[0], v[1])) {
      sums[kLarge] += squared((1 / kRoot * v[0]) * (1 / kRoot * v[1]));
    } else {
      sums[kMedium] += squared(term);
    }
  }

  SELL_INLINE void finish(const Call& call, const double* sums) {
    double sum = sums[kSmall], scale = 1 / kScale;
    if (sums[kLarge] != 0) {
      sum = sums[kLarge] + sums[kMedium] / kScale / kScale, scale = kScale;
    } else if (sums[kMedium] != 0) {
      sum = sums[kMedium] + sums[kSmall] / kScale / kScale, scale = 1;
    }
    *static_cast<double*>(call.state) = sqrt(sum / call.a.re) * scale;
  }
};

template <class T>
struct FullRangeNorm : NormByClass<T, 2> {};
template <class T>
struct FullRangeMaskedNorm : NormByClass<T, 3> {};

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

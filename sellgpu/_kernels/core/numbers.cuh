// The numbers that steps compute with. `Wide<T>` is T in double precision, and `Own<T>` is T in its
// own: most cards are 32 to 64 times slower at doubles, and at conversions to and from them.
#pragma once

#include "core/arithmetic.cuh"

namespace sell {

// A float whose arithmetic keeps subnormals; see core/arithmetic.cuh.
struct Single {
  float value;
};

#ifdef __CUDA_ARCH__
// With no rounding mode named, the assembler may fuse these as it does those of doubles.
#define SELL_SINGLE_OPERATOR(symbol, instruction)                                     \
  SELL_INLINE Single operator symbol(Single a, Single b) {                            \
    asm(instruction ".f32 %0, %1, %2;" : "=f"(a.value) : "f"(a.value), "f"(b.value)); \
    return a;                                                                         \
  }
#else
#define SELL_SINGLE_OPERATOR(symbol, instruction) \
  SELL_INLINE Single operator symbol(Single a, Single b) { return {a.value symbol b.value}; }
#endif
SELL_SINGLE_OPERATOR(+, "add")
SELL_SINGLE_OPERATOR(-, "sub")
SELL_SINGLE_OPERATOR(*, "mul")

template <class V>
struct SingleFactor;

template <class T>
struct Types {
  using Real = T;
  using Wide = double;
  using Own = T;
  using Factor = T;
};

template <>
struct Types<float> {
  using Real = float;
  using Wide = double;
  using Own = Single;
  using Factor = SingleFactor<Own>;
};

template <>
struct Types<complex128> {
  using Real = double;
  using Wide = complex128;
  using Own = complex128;
  using Factor = complex128;
};

template <>
struct Types<complex64> {
  using Real = float;
  using Wide = complex128;
  using Own = Complex<Single>;
  using Factor = SingleFactor<Own>;
};

template <class T>
using Real = typename Types<T>::Real;
template <class T>
using Wide = typename Types<T>::Wide;
template <class T>
using Own = typename Types<T>::Own;
// It is assigned a Wide<T>, and multiplies an Own<T>.
template <class T>
using Factor = typename Types<T>::Factor;

SELL_INLINE void convert(float from, Single& to) { to.value = from; }
SELL_INLINE void convert(double from, Single& to) { convert(from, to.value); }
SELL_INLINE void convert(Single from, float& to) { to = from.value; }
SELL_INLINE void convert(Single from, double& to) { convert(from.value, to); }
SELL_INLINE void convert(complex128 from, complex128& to) { to = from; }
SELL_INLINE void convert(Complex<Single> from, Complex<Single>& to) { to = from; }

template <class From, class To>
SELL_INLINE void convert(Complex<From> from, Complex<To>& to) {
  convert(from.re, to.re);
  convert(from.im, to.im);
}

template <class To, class From>
SELL_INLINE To converted(From from) {
  To to;
  convert(from, to);
  return to;
}

template <class W>
SELL_INLINE W scalar(complex128 value) {
  W result;
  from_scalar(value, result);
  return result;
}

template <class R>
SELL_INLINE Complex<R> operator+(Complex<R> a, Complex<R> b) {
  return {a.re + b.re, a.im + b.im};
}

template <class R>
SELL_INLINE Complex<R> operator-(Complex<R> a, Complex<R> b) {
  return {a.re - b.re, a.im - b.im};
}

template <class R>
SELL_INLINE Complex<R> operator*(R a, Complex<R> b) {
  return {a * b.re, a * b.im};
}

template <class R>
SELL_INLINE Complex<R> operator*(Complex<R> a, Complex<R> b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

// Smith's method, which squares nothing and so does not overflow early.
SELL_INLINE complex128 operator/(complex128 a, complex128 b) {
  if (b.im == 0) return {a.re / b.re, a.im / b.re};
  if (fabs(b.re) < fabs(b.im)) a = {a.im, -a.re}, b = {b.im, -b.re};
  const double ratio = b.im / b.re, divisor = b.re + b.im * ratio;
  return {(a.re + a.im * ratio) / divisor, (a.im - a.re * ratio) / divisor};
}

SELL_INLINE double conjugate(double a) { return a; }
SELL_INLINE complex128 conjugate(complex128 a) { return {a.re, -a.im}; }
SELL_INLINE double real_part(double a) { return a; }
SELL_INLINE double real_part(complex128 a) { return a.re; }
SELL_INLINE double magnitude(double a) { return fabs(a); }
SELL_INLINE double magnitude(complex128 a) { return hypot(a.re, a.im); }
SELL_INLINE double squared(double a) { return a * a; }
SELL_INLINE double squared(complex128 a) { return a.re * a.re + a.im * a.im; }
SELL_INLINE bool is_zero(double a) { return a == 0; }
SELL_INLINE bool is_zero(complex128 a) { return a.re == 0 && a.im == 0; }

// The stored exponent, which is least for 0 and greatest for infinity and NaN.
SELL_INLINE int exponent(double a) { return int(bit_cast<u64>(a) >> 52 & 0x7ff) - 1023; }
SELL_INLINE int exponent(Single a) { return int(bit_cast<u32>(a) >> 23 & 0xff) - 127; }

template <class R>
SELL_INLINE int exponent(Complex<R> a) {
  return greater(exponent(a.re), exponent(a.im));
}

// A double, rounded to a float's precision but not to its range: 1 / norm, say, may be outside that
// while its product with a vector is not. Beyond 2^254 it is infinite, which ends a solve.
template <class V>
struct SingleFactor {
  V value;
  Single power_of_two;

  template <class W>
  SELL_INLINE void operator=(W wide) {
    power_of_two = {1};
    if (exponent(wide) > 126) {
      power_of_two = {0x1p126f}, wide = 0x1p-126 * wide;
    } else if (exponent(wide) < -126) {
      power_of_two = {0x1p-126f}, wide = 0x1p126 * wide;
    }
    convert(wide, value);
  }

  template <class X>
  SELL_INLINE X operator*(X x) const {
    return value * (power_of_two * x);
  }
};

// sum += conj(a) * b, in the precision of `sum`.
template <class R, class S>
SELL_INLINE void add_dot(R a, R b, S& sum) {
  sum = sum + converted<S>(a) * converted<S>(b);
}

template <class R, class S>
SELL_INLINE void add_dot(Complex<R> narrow_a, Complex<R> narrow_b, Complex<S>& sum) {
  const auto a = converted<Complex<S>>(narrow_a), b = converted<Complex<S>>(narrow_b);
  sum = {sum.re + a.re * b.re + a.im * b.im, sum.im + a.re * b.im - a.im * b.re};
}

// sum += conj(a) * a, likewise.
template <class R, class S>
SELL_INLINE void add_square(R a, S& sum) {
  const S wide = converted<S>(a);
  sum = sum + wide * wide;
}

template <class R, class S>
SELL_INLINE void add_square(Complex<R> a, Complex<S>& sum) {
  add_square(a.re, sum.re);
  add_square(a.im, sum.re);
}

}  // namespace sell

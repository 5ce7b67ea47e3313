// All floating-point arithmetic of the kernels: one conversion and one multiply-add.
//
// CuPy compiles with -ftz=true. Single-precision operations are therefore written in PTX, which
// that flag does not reach, and subnormals survive on every back end.
#pragma once

#include "core/prelude.cuh"

namespace sell {

template <class Real>
SELL_INLINE void convert(Real from, Real& to) {
  to = from;
}

#ifdef __CUDA_ARCH__
SELL_INLINE void convert(float from, double& to) {
  asm("cvt.f64.f32 %0, %1;" : "=d"(to) : "f"(from));
}

SELL_INLINE void convert(double from, float& to) {
  asm("cvt.rn.f32.f64 %0, %1;" : "=f"(to) : "d"(from));
}

SELL_INLINE void fuse(float a, float b, float& sum) {
  asm("fma.rn.f32 %0, %1, %2, %0;" : "+f"(sum) : "f"(a), "f"(b));
}

SELL_INLINE void fuse(double a, double b, double& sum) { sum = fma(a, b, sum); }

SELL_INLINE float negated(float a) { return __uint_as_float(__float_as_uint(a) ^ 0x80000000u); }

SELL_INLINE double negated(double a) { return -a; }
#else
SELL_INLINE void convert(float from, double& to) { to = from; }

SELL_INLINE void convert(double from, float& to) { to = float(from); }

template <class Real>
SELL_INLINE void fuse(Real a, Real b, Real& sum) {
  sum += a * b;
}

template <class Real>
SELL_INLINE Real negated(Real a) {
  return -a;
}
#endif

// sum += a * b, in the precision of `sum`. `a` may be narrower, and real where `b` is complex.
template <class A, class Real>
SELL_INLINE void multiply_add(A a, Real b, Real& sum) {
  Real wide;
  convert(a, wide);
  fuse(wide, b, sum);
}

template <class A, class Real>
SELL_INLINE void multiply_add(A a, Complex<Real> b, Complex<Real>& sum) {
  multiply_add(a, b.re, sum.re);
  multiply_add(a, b.im, sum.im);
}

template <class A, class Real>
SELL_INLINE void multiply_add(Complex<A> a, Complex<Real> b, Complex<Real>& sum) {
  multiply_add(a.re, b, sum);
  multiply_add(a.im, Complex<Real>{negated(b.im), b.re}, sum);
}

template <class Real>
SELL_INLINE void add(Real term, Real& sum) {
  fuse(Real(1), term, sum);
}

template <class Real>
SELL_INLINE void add(Complex<Real> term, Complex<Real>& sum) {
  add(term.re, sum.re);
  add(term.im, sum.im);
}

// Scalars reach every kernel as complex128, so that one signature serves all value types.
template <class Real>
SELL_INLINE void from_scalar(complex128 scalar, Real& to) {
  convert(scalar.re, to);
}

template <class Real>
SELL_INLINE void from_scalar(complex128 scalar, Complex<Real>& to) {
  convert(scalar.re, to.re);
  convert(scalar.im, to.im);
}

// Returns alpha * sum + beta * addend(). It calls `addend` only if the product `adds`.
template <class T, class Addend>
SELL_INLINE T scaled_sum(complex128 alpha, T sum, complex128 beta, bool adds, Addend addend) {
  T result{}, factor;
  if (adds) {
    from_scalar(beta, factor);
    multiply_add(factor, addend(), result);
  }
  from_scalar(alpha, factor);
  multiply_add(factor, sum, result);
  return result;
}

// Finishes rows: out = alpha * sum + beta * y. `y` is null when beta is 0, and may equal `out`.
template <class T>
struct Output {
  const T* y;
  T* out;
  complex128 alpha, beta;

  SELL_INLINE void store(i64 row, T sum) const {
    out[row] = scaled_sum(alpha, sum, beta, y != nullptr, [&] { return y[row]; });
  }
};

}  // namespace sell

// The steps of MINRES (Paige and Saunders, 1975); linalg/_minres.py puts them in order.
//
// Lanczos's process gives a tridiagonal matrix with alpha on its diagonal and beta beside it. Plane
// rotations turn that into a triangle with three bands: gamma, delta and `far`.
#pragma once

#include "solvers/krylov.cuh"

namespace sell {

struct MinresState : Control {
  double a_norm, condition, x_norm;  // the first two are estimates
  double first_beta, last_beta, beta, alpha;
  double cosine, sine, next_delta, next_far;  // the last rotation, and what it left to the next
  double gamma, delta, far, step;             // this column of the triangle, and x's step
  double remainder, gradient;                 // the residual's norm, and that of A r over it
  double first_residual;                      // in the 2-norm; `remainder` is in M's
  double frobenius, largest_gamma, smallest_gamma;

  // `square` is r' M r for the newest Lanczos vector r.
  SELL_INLINE void take_beta(double square) {
    if (square < 0) return stop(kBreakdown, -1);
    last_beta = beta;
    beta = sqrt(square);
    if (first_beta == 0) {
      first_beta = remainder = beta;
      cosine = -1;
      if (beta == 0 || b_norm == 0) stop(kConverged);
      if (residual != 0) check_range(square / squared(residual));
      return;
    }
    if (!check_range(hypot(alpha, beta))) return;
    const double above = iteration ? last_beta : 0;
    frobenius += squared(alpha) + squared(beta) + squared(above);
    const double diagonal = sine * next_delta - cosine * alpha;
    delta = cosine * next_delta + sine * alpha;
    far = next_far;
    next_far = sine * beta;
    next_delta = -cosine * beta;
    gradient = hypot(diagonal, next_delta);
    const double unit = frobenius == 0 ? 1 : sqrt(frobenius);
    gamma = greater(hypot(diagonal, beta), epsilon * unit);
    cosine = diagonal / gamma;
    sine = beta / gamma;
    step = cosine * remainder;
    remainder *= sine;
    largest_gamma = greater(largest_gamma, gamma);
    smallest_gamma = iteration ? lesser(smallest_gamma, gamma) : gamma;
  }

  // The reasons have SciPy's numbers. The second is met by a least-squares solution of a singular
  // system. Whether x solves the system is for the residual check to say.
  SELL_INLINE void test(double new_x_norm) {
    a_norm = sqrt(frobenius), condition = largest_gamma / smallest_gamma, x_norm = new_x_norm;
    const double estimate = remainder / first_beta * first_residual;
    ++iteration;
    if (is_small(estimate)) {
      stop(kConverged, 1);
    } else if (gradient <= greater(rtol, epsilon) * a_norm) {
      stop(kConverged, 2);
    } else if (condition >= 0.1 / epsilon) {
      stop(kConverged, 4);
    } else if (iteration >= limit) {
      stop(kIterationLimit, 6);
    }
    record(estimate);
  }
};

// Vectors: r, M r.
template <class T>
struct MinresBeta : DotStep<MinresBeta<T>, MinresState, T> {
  SELL_INLINE void conclude(MinresState& s, const Wide<T>* sums) {
    if (s.first_beta == 0) s.first_residual = s.residual;
    s.take_beta(real_part(sums[0]));
  }
};

// Vectors: M r -> v.
template <class T>
struct MinresFirst : SolverStep<MinresFirst<T>, MinresState, T, 1, 1> {
  Factor<Real<T>> scale;

  SELL_INLINE void load(MinresState& s) { scale = 1 / s.beta; }

  SELL_INLINE void operator()(i64, const Own<T>* v, Own<T>* out, Wide<T>*) const {
    out[0] = scale * v[0];
  }
};

// The new Lanczos vector takes the place of the one before last. Vectors: A v, v, older -> older.
template <class T>
struct MinresAlpha : SolverStep<MinresAlpha<T>, MinresState, T, 3, 1, 1> {
  Factor<Real<T>> ratio;

  SELL_INLINE void load(MinresState& s) { ratio = s.last_beta == 0 ? 0 : s.beta / s.last_beta; }

  template <class Sum>
  SELL_INLINE void operator()(i64, const Own<T>* v, Own<T>* out, Sum* sums) const {
    out[0] = v[0] - ratio * v[2];
    add_dot(v[1], out[0], sums[0]);
  }

  SELL_INLINE void conclude(MinresState& s, const Wide<T>* sums) { s.alpha = real_part(sums[0]); }
};

// Vectors: new, last -> new. Without a preconditioner, its sum gives beta.
template <class T>
struct MinresLanczos : SolverStep<MinresLanczos<T>, MinresState, T, 2, 1, 1> {
  Factor<Real<T>> ratio;

  SELL_INLINE void load(MinresState& s) { ratio = s.alpha / s.beta; }

  template <class Sum>
  SELL_INLINE void operator()(i64, const Own<T>* v, Own<T>* out, Sum* sums) const {
    out[0] = v[0] - ratio * v[1];
    add_square(out[0], sums[0]);
  }

  SELL_INLINE void conclude(MinresState& s, const Wide<T>* sums) {
    if (!s.preconditioned) s.take_beta(real_part(sums[0]));
  }
};

// Vectors: v, older direction, last direction, x, M new -> older direction, x, v.
template <class T>
struct MinresUpdate : SolverStep<MinresUpdate<T>, MinresState, T, 5, 3, 1> {
  Factor<Real<T>> far, delta, over_gamma, step, over_beta;

  SELL_INLINE void load(MinresState& s) {
    far = s.far, delta = s.delta, step = s.step;
    over_gamma = 1 / s.gamma;
    over_beta = s.beta == 0 ? 0 : 1 / s.beta;
  }

  template <class Sum>
  SELL_INLINE void operator()(i64, const Own<T>* v, Own<T>* out, Sum* sums) const {
    out[0] = over_gamma * (v[0] - far * v[1] - delta * v[2]);
    out[1] = v[3] + step * out[0];
    out[2] = over_beta * v[4];
    add_square(out[1], sums[0]);
  }

  SELL_INLINE void conclude(MinresState& s, const Wide<T>* sums) {
    s.test(sqrt(real_part(sums[0])));
  }
};

}  // namespace sell

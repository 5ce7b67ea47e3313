// The steps of BiCGSTAB (van der Vorst, 1992); linalg/_bicgstab.py puts them in order.
#pragma once

#include "solvers/krylov.cuh"

namespace sell {

template <class W>
struct BicgstabState : Control {
  W rho, alpha, omega, beta;
  double shadow_norm;
  i64 began_at;         // the iteration at which the shadow residual was last set
  bool half_is_enough;  // the residual met the tolerance halfway through this iteration

  // The tests and the reasons are SciPy's, but each size is relative, so that units do not matter.
  SELL_INLINE void take_rho(W next) {
    if (status != kRunning) return;
    const bool is_first = iteration == began_at;
    if (magnitude(next) < squared(epsilon) * shadow_norm * b_norm) return stop(kBreakdown, -10);
    if (!is_first && magnitude(omega) < squared(epsilon) * magnitude(alpha)) {
      return stop(kBreakdown, -11);
    }
    beta = is_first ? W{} : next / rho * (alpha / omega);
    rho = next;
  }
};

// Takes r as the shadow residual, at the start and after a breakdown. Vectors: r -> shadow.
template <class T, class State = BicgstabState<Wide<T>>>
struct BicgstabBegin : SolverStep<BicgstabBegin<T>, State, T, 1, 1, 1> {
  SELL_INLINE bool is_due(const State& s) const {
    return s.status == kRunning || s.status == kBreakdown;
  }

  template <class Sum>
  SELL_INLINE void operator()(i64, const Own<T>* v, Own<T>* out, Sum* sums) const {
    out[0] = v[0];
    add_square(v[0], sums[0]);
  }

  SELL_INLINE void conclude(State& s, const Wide<T>* sums) {
    s.status = kRunning, s.reason = 0, s.began_at = s.iteration;
    s.shadow_norm = sqrt(real_part(sums[0]));
    s.take_rho(sums[0]);
  }
};

// Vectors: r, p, v -> p.
template <class T, class State = BicgstabState<Wide<T>>>
struct BicgstabDirection : SolverStep<BicgstabDirection<T>, State, T, 3, 1> {
  Factor<T> beta, omega;

  SELL_INLINE void load(State& s) { beta = s.beta, omega = s.omega; }

  SELL_INLINE void operator()(i64, const Own<T>* v, Own<T>* out, Wide<T>*) const {
    out[0] = v[0] + beta * (v[1] - omega * v[2]);
  }
};

// Vectors: shadow, v.
template <class T, class State = BicgstabState<Wide<T>>>
struct BicgstabAlpha : DotStep<BicgstabAlpha<T>, State, T> {
  SELL_INLINE void conclude(State& s, const Wide<T>* sums) {
    s.alpha = s.rho / sums[0];
    if (is_zero(sums[0])) s.stop(kBreakdown, -11);
    if (this->in_first_iteration) s.check_range(magnitude(s.alpha));
  }
};

// Vectors: r, v -> r.
template <class T, class State = BicgstabState<Wide<T>>>
struct BicgstabHalf : ResidualStep<BicgstabHalf<T>, State, T> {
  SELL_INLINE void conclude(State& s, const Wide<T>* sums) {
    s.half_is_enough = s.is_small(sqrt(real_part(sums[0])));
  }
};

// Vectors: t, r.
template <class T, class State = BicgstabState<Wide<T>>>
struct BicgstabOmega : SolverStep<BicgstabOmega<T>, State, T, 2, 0, 2> {
  template <class Sum>
  SELL_INLINE void operator()(i64, const Own<T>* v, Own<T>*, Sum* sums) const {
    add_dot(v[0], v[1], sums[0]);
    add_square(v[0], sums[1]);
  }

  SELL_INLINE void conclude(State& s, const Wide<T>* sums) {
    s.omega = s.half_is_enough || is_zero(sums[1]) ? Wide<T>{} : sums[0] / sums[1];
  }
};

// Vectors: x, M p, M r, r, t, shadow -> x, r.
template <class T, class State = BicgstabState<Wide<T>>>
struct BicgstabUpdate : SolverStep<BicgstabUpdate<T>, State, T, 6, 2, 2> {
  Factor<T> alpha, omega;

  SELL_INLINE void load(State& s) { alpha = s.alpha, omega = s.omega; }

  template <class Sum>
  SELL_INLINE void operator()(i64, const Own<T>* v, Own<T>* out, Sum* sums) const {
    out[0] = v[0] + alpha * v[1] + omega * v[2];
    out[1] = v[3] - omega * v[4];
    add_square(out[1], sums[0]);
    add_dot(v[5], out[1], sums[1]);
  }

  SELL_INLINE void conclude(State& s, const Wide<T>* sums) {
    s.count_iteration(sqrt(real_part(sums[0])));
    if (s.half_is_enough && s.status != kNotFinite) s.stop(kConverged);
    s.take_rho(sums[1]);
  }
};

}  // namespace sell

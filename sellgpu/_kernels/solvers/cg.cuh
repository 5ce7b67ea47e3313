// The steps of conjugate gradients (Hestenes and Stiefel, 1952); linalg/_cg.py puts them in order.
#pragma once

#include "solvers/krylov.cuh"

namespace sell {

template <class W>
struct CgState : Control {
  W rho, alpha, beta;
  bool x_is_behind;  // r has had this iteration's update, and x not yet

  SELL_INLINE void take_rho(W next) {
    beta = iteration ? next / rho : W{};
    rho = next;
  }
};

// Vectors: r, z.
template <class T, class State = CgState<Wide<T>>>
struct CgRho : DotStep<CgRho<T>, State, T> {
  SELL_INLINE void conclude(State& s, const Wide<T>* sums) {
    s.take_rho(sums[0]);
    if (this->in_first_iteration) s.check_range(magnitude(s.rho) / squared(s.residual));
  }
};

// Vectors: p, A p.
template <class T, class State = CgState<Wide<T>>>
struct CgAlpha : DotStep<CgAlpha<T>, State, T> {
  SELL_INLINE void load(State&) { this->backwards = true; }
  SELL_INLINE void skip(const Call& call) { static_cast<State*>(call.state)->x_is_behind = false; }

  SELL_INLINE void conclude(State& s, const Wide<T>* sums) {
    s.x_is_behind = false;
    s.alpha = s.rho / sums[0];
    if (is_zero(sums[0]) || is_zero(s.rho)) s.stop(kBreakdown);
    if (this->in_first_iteration) s.check_range(magnitude(s.alpha));
  }
};

// Vectors: r, A p -> r. Without a preconditioner, its sum is the next rho too.
template <class T, class State = CgState<Wide<T>>>
struct CgResidual : ResidualStep<CgResidual<T>, State, T> {
  SELL_INLINE void conclude(State& s, const Wide<T>* sums) {
    s.count_iteration(sqrt(real_part(sums[0])));
    s.x_is_behind = s.status != kNotFinite;
    if (!s.preconditioned) s.take_rho(sums[0]);
  }
};

// x waits for this step, which reads p anyway. Vectors: x, p, z -> x, p.
template <class T, class State = CgState<Wide<T>>>
struct CgAdvance : SolverStep<CgAdvance<T>, State, T, 3, 2> {
  Factor<T> alpha, beta;

  SELL_INLINE bool is_due(const State& s) const { return s.x_is_behind; }
  SELL_INLINE void load(State& s) { alpha = s.alpha, beta = s.beta, this->backwards = true; }

  SELL_INLINE void operator()(i64, const Own<T>* v, Own<T>* out, Wide<T>*) const {
    out[0] = v[0] + alpha * v[1];
    out[1] = v[2] + beta * v[1];
  }
};

}  // namespace sell

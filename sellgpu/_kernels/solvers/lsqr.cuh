// The steps of LSQR (Paige and Saunders, 1982), in the paper's notation; linalg/_lsqr.py puts them
// in order.
#pragma once

#include "solvers/bidiagonal.cuh"

namespace sell {

struct LsqrState : BidiagonalState {
  double last_alpha, rho_bar, phi_bar, gradient, damped;
  double w_squares, d_squares;            // of the last w, and of all the directions d = w / rho
  double c_right, s_right, z, z_squares;  // for |x - x0|
  double over_rho, x_factor, w_factor;

  SELL_INLINE void start() {
    rho_bar = alpha, phi_bar = beta, c_right = -1;
    if (b_norm == 0) b_norm = beta;  // The tests are then relative to the first residual.
    test_start();
  }

  SELL_INLINE void rotate() {
    // One rotation removes the damping, and the next the entry below the diagonal.
    const Rotation hat(rho_bar, damp), plain(hat.r, beta);
    const double rho = plain.r, theta = plain.s * alpha, phi = plain.c * hat.c * phi_bar;
    damped += squared(hat.s * phi_bar);
    rho_bar = -plain.c * alpha, phi_bar *= plain.s * hat.c;
    over_rho = 1 / rho, x_factor = phi / rho, w_factor = theta / rho;
    r_norm = sqrt(squared(phi_bar) + damped);
    gradient = fabs(theta * phi);

    // A rotation from the right removes theta, which gives the norm of x.
    const double gamma_bar = -c_right * rho, right_side = phi - s_right * rho * z;
    const Rotation right(gamma_bar, theta);
    x_norm = sqrt(z_squares + squared(right_side / gamma_bar));
    c_right = right.c, s_right = right.s, z = right_side / right.r;
    z_squares += squared(z);

    a_norm = sqrt(squared(a_norm) + squared(last_alpha) + squared(beta) + squared(damp));
    d_squares += w_squares / squared(rho);
    condition = a_norm * sqrt(d_squares);
  }
};

template <class T>
struct LsqrRight : BidiagonalRight<LsqrRight<T>, LsqrState, T> {};

// Adds the squared magnitudes of d. Vectors: variances, w -> variances.
template <class T>
struct LsqrVariance : SolverStep<LsqrVariance<T>, LsqrState, T, 2, 1> {
  Factor<Real<T>> over_rho;

  SELL_INLINE void load(LsqrState& s) { over_rho = s.over_rho; }

  template <class Sum>
  SELL_INLINE void operator()(i64, const Own<T>* v, Own<T>* out, Sum*) const {
    out[0] = v[0];
    add_square(over_rho * v[1], out[0]);
  }
};

// Vectors: x, w, v -> x, w. The first call, with both factors 0, only sets w.
template <class T>
struct LsqrUpdate : SolverStep<LsqrUpdate<T>, LsqrState, T, 3, 2, 1> {
  Factor<Real<T>> x_factor, w_factor, over_alpha;

  SELL_INLINE void load(LsqrState& s) {
    x_factor = s.x_factor, w_factor = s.w_factor, over_alpha = s.alpha == 0 ? 0 : 1 / s.alpha;
  }

  template <class Sum>
  SELL_INLINE void operator()(i64, const Own<T>* v, Own<T>* out, Sum* sums) const {
    out[0] = v[0] + x_factor * v[1];
    out[1] = over_alpha * v[2] - w_factor * v[1];
    add_square(out[1], sums[0]);
  }

  SELL_INLINE void conclude(LsqrState& s, const Wide<T>* sums) {
    s.w_squares = real_part(sums[0]), s.last_alpha = s.alpha;
    if (s.has_rotated) s.test(s.gradient);
  }
};

}  // namespace sell

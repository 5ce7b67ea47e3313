// The steps of LSMR (Fong and Saunders, 2011), in the paper's notation; linalg/_lsmr.py puts them
// in order.
#pragma once

#include "solvers/bidiagonal.cuh"

namespace sell {

struct LsmrState : BidiagonalState {
  double alpha_bar, zeta, zeta_bar, rho, rho_bar, c_bar, s_bar;
  double beta_dd, beta_d, rho_d, tau_tilde, theta_tilde, damped;  // for |r|
  double frobenius, largest_rho, smallest_rho;
  double h_bar_factor, x_factor, h_factor;

  SELL_INLINE void start() {
    alpha_bar = a_norm = alpha;
    beta_dd = beta;
    zeta_bar = alpha * beta;
    rho = rho_bar = c_bar = rho_d = condition = 1;
    frobenius = squared(alpha);
    smallest_rho = 1e100;
    test_start();
  }

  SELL_INLINE void rotate() {
    const Rotation hat(alpha_bar, damp), plain(hat.r, beta);
    const double theta = plain.s * alpha, theta_bar = s_bar * plain.r, rho_next = c_bar * plain.r;
    const Rotation bar(rho_next, theta), tilde(rho_d, theta_bar);
    const double next_zeta = bar.c * zeta_bar;
    h_bar_factor = theta_bar * plain.r / (rho * rho_bar);
    x_factor = next_zeta / (plain.r * bar.r);
    h_factor = theta / plain.r;

    const double beta_acute = hat.c * beta_dd;
    damped += squared(hat.s * beta_dd);
    beta_dd = -plain.s * beta_acute;
    beta_d = tilde.c * plain.c * beta_acute - tilde.s * beta_d;
    tau_tilde = (zeta - theta_tilde * tau_tilde) / tilde.r;
    theta_tilde = tilde.s * bar.r;
    rho_d = tilde.c * bar.r;
    const double tau_d = (next_zeta - theta_tilde * tau_tilde) / rho_d;
    r_norm = sqrt(damped + squared(beta_d - tau_d) + squared(beta_dd));

    a_norm = sqrt(frobenius + squared(beta));
    frobenius += squared(beta) + squared(alpha);
    // SciPy counts the first rho_bar too, although it is 1 whatever the units of A.
    if (iteration || uses_scipy_rule) largest_rho = greater(largest_rho, rho_bar);
    if (iteration) smallest_rho = lesser(smallest_rho, rho_bar);
    condition = greater(largest_rho, rho_next) / lesser(smallest_rho, rho_next);

    alpha_bar = plain.c * alpha;
    zeta = next_zeta, zeta_bar *= -bar.s;
    rho = plain.r, rho_bar = bar.r, c_bar = bar.c, s_bar = bar.s;
  }
};

template <class T>
struct LsmrRight : BidiagonalRight<LsmrRight<T>, LsmrState, T> {};

// Vectors: h bar, x, h, v -> h bar, x, h. The first call, with all factors 0, only sets h.
template <class T>
struct LsmrUpdate : SolverStep<LsmrUpdate<T>, LsmrState, T, 4, 3, 1> {
  Factor<Real<T>> h_bar_factor, x_factor, h_factor, over_alpha;

  SELL_INLINE void load(LsmrState& s) {
    h_bar_factor = s.h_bar_factor, x_factor = s.x_factor, h_factor = s.h_factor;
    over_alpha = s.alpha == 0 ? 0 : 1 / s.alpha;
  }

  template <class Sum>
  SELL_INLINE void operator()(i64, const Own<T>* v, Own<T>* out, Sum* sums) const {
    out[0] = v[2] - h_bar_factor * v[0];
    out[1] = v[1] + x_factor * out[0];
    out[2] = over_alpha * v[3] - h_factor * v[2];
    add_square(out[1], sums[0]);
  }

  SELL_INLINE void conclude(LsmrState& s, const Wide<T>* sums) {
    if (!s.has_rotated) return;
    s.x_norm = sqrt(real_part(sums[0]));
    s.test(fabs(s.zeta_bar));
  }
};

}  // namespace sell

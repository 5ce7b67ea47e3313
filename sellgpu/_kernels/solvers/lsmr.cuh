// The steps of LSMR (Fong and Saunders, 2011), in the paper's notation; linalg/_lsmr.py puts them
// in order. u and v are stored times their norms beta and alpha, which saves a pass over each.
#pragma once

#include "solvers/krylov.cuh"

namespace sell {

// With SciPy's rule, rtol and atol are its btol and atol. Otherwise atol is the |A' r| to stop at.
struct LsmrState : Control {
  double damp, inverse_conlim;
  double r_norm, a_norm, condition, x_norm;  // the first three are estimates
  double alpha, beta, alpha_bar, zeta, zeta_bar, rho, rho_bar, c_bar, s_bar;
  double beta_dd, beta_d, rho_d, tau_tilde, theta_tilde, damped;  // for |r|
  double frobenius, largest_rho, smallest_rho;
  double h_bar_factor, x_factor, h_factor;
  bool started, has_rotated;

  SELL_INLINE void start() {
    started = true;
    alpha_bar = a_norm = alpha;
    beta_dd = r_norm = beta;
    zeta_bar = alpha * beta;
    rho = rho_bar = c_bar = rho_d = condition = 1;
    frobenius = squared(alpha);
    smallest_rho = 1e100;
    if (zeta_bar == 0 || b_norm == 0) stop(kConverged);
    if (limit == 0) stop(kIterationLimit);
    record(zeta_bar);
    if (beta == 0) return;
    check_range(alpha);
    check_range(alpha + damp);
  }

  SELL_INLINE void rotate() {
    has_rotated = true;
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

  // The reasons are SciPy's `istop`: the first of these tests that holds.
  SELL_INLINE void test(double new_x_norm) {
    x_norm = new_x_norm;
    const double r = r_norm / b_norm, relative_Ax = a_norm * x_norm / b_norm;
    const double optimality = fabs(zeta_bar) / (a_norm * r_norm);
    const double conditioning = 1 / condition;
    const bool holds[] = {uses_scipy_rule && r <= rtol + atol * relative_Ax,
                          uses_scipy_rule ? optimality <= atol : fabs(zeta_bar) <= atol,
                          conditioning <= inverse_conlim,
                          1 + r / (1 + relative_Ax) <= 1,
                          1 + optimality <= 1,
                          1 + conditioning <= 1,
                          ++iteration >= limit};
    for (int k = 7; k > 0; --k) {
      if (holds[k - 1]) stop(k == 7 ? kIterationLimit : kConverged, k);
    }
    record(fabs(zeta_bar));
  }
};

// new = product / own norm - ratio * old, where the product is of the other vector.
template <class Self, class T>
struct LsmrBidiagonal : SolverStep<Self, LsmrState, T, 2, 1, 1> {
  Factor<Real<T>> scale, ratio;

  template <class Sum>
  SELL_INLINE void operator()(i64, const Own<T>* v, Own<T>* out, Sum* sums) const {
    out[0] = scale * v[0] - ratio * v[1];
    add_square(out[0], sums[0]);
  }
};

// Vectors: A v, u -> u.
template <class T>
struct LsmrLeft : LsmrBidiagonal<LsmrLeft<T>, T> {
  SELL_INLINE void load(LsmrState& s) {
    this->scale = 1 / s.alpha;
    this->ratio = s.alpha / s.beta;
  }

  SELL_INLINE void conclude(LsmrState& s, const Wide<T>* sums) {
    s.beta = sqrt(real_part(sums[0]));
  }
};

// Vectors: A' u, v -> v. The first call finds beta where Start left it.
template <class T>
struct LsmrRight : LsmrBidiagonal<LsmrRight<T>, T> {
  SELL_INLINE void load(LsmrState& s) {
    const double beta = s.started ? s.beta : s.residual;
    this->scale = beta == 0 ? 0 : 1 / beta;
    this->ratio = !s.started ? 0 : beta == 0 ? -1 : beta / s.alpha;
  }

  SELL_INLINE void conclude(LsmrState& s, const Wide<T>* sums) {
    s.alpha = sqrt(real_part(sums[0]));
    if (s.started) return s.rotate();
    s.beta = s.residual;
    s.start();
  }
};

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
    if (s.has_rotated) s.test(sqrt(real_part(sums[0])));
  }
};

}  // namespace sell

// Golub and Kahan's bidiagonalisation, and the rule for stopping that LSQR and LSMR share. u and v
// are stored times their norms beta and alpha, which saves a pass over each.
#pragma once

#include "solvers/krylov.cuh"

namespace sell {

// With SciPy's rule, rtol and atol are its btol and atol. Otherwise atol is the |A' r| to stop at.
// A method's state adds `start` and `rotate`, which follow the first and each later alpha.
struct BidiagonalState : Control {
  bool started, has_rotated;
  double damp, inverse_conlim, alpha, beta;
  double r_norm, a_norm, condition, x_norm;  // estimates

  SELL_INLINE void test_start() {
    r_norm = beta;
    if (alpha * beta == 0 || b_norm == 0) stop(kConverged);
    if (limit == 0) stop(kIterationLimit);
    record(alpha * beta);
    if (beta == 0) return;
    check_range(alpha);
    check_range(alpha + damp);
  }

  // `gradient` is |A' r|. The reasons are SciPy's `istop`: the first of these tests that holds.
  SELL_INLINE void test(double gradient) {
    const double r = r_norm / b_norm, relative_Ax = a_norm * x_norm / b_norm;
    const double optimality = gradient / (a_norm * r_norm);
    const double conditioning = 1 / condition;
    const bool holds[] = {uses_scipy_rule && r <= rtol + atol * relative_Ax,
                          uses_scipy_rule ? optimality <= atol : gradient <= atol,
                          conditioning <= inverse_conlim,
                          1 + r / (1 + relative_Ax) <= 1,
                          1 + optimality <= 1,
                          1 + conditioning <= 1,
                          ++iteration >= limit};
    for (int k = 7; k > 0; --k) {
      if (holds[k - 1]) stop(k == 7 ? kIterationLimit : kConverged, k);
    }
    record(gradient);
  }
};

// new = product / own norm - ratio * old, where the product is of the other vector.
template <class Self, class State, class T>
struct BidiagonalStep : SolverStep<Self, State, T, 2, 1, 1> {
  Factor<Real<T>> scale, ratio;

  template <class Sum>
  SELL_INLINE void operator()(i64, const Own<T>* v, Own<T>* out, Sum* sums) const {
    out[0] = scale * v[0] - ratio * v[1];
    add_square(out[0], sums[0]);
  }
};

// Vectors: A v, u -> u.
template <class T>
struct BidiagonalLeft : BidiagonalStep<BidiagonalLeft<T>, BidiagonalState, T> {
  SELL_INLINE void load(BidiagonalState& s) {
    this->scale = 1 / s.alpha;
    this->ratio = s.alpha / s.beta;
  }

  SELL_INLINE void conclude(BidiagonalState& s, const Wide<T>* sums) {
    s.beta = sqrt(real_part(sums[0]));
  }
};

// Vectors: A' u, v -> v. The first call finds beta where Start left it.
template <class Self, class State, class T>
struct BidiagonalRight : BidiagonalStep<Self, State, T> {
  SELL_INLINE void load(State& s) {
    const double beta = s.started ? s.beta : s.residual;
    this->scale = beta == 0 ? 0 : 1 / beta;
    this->ratio = !s.started ? 0 : beta == 0 ? -1 : beta / s.alpha;
  }

  SELL_INLINE void conclude(State& s, const Wide<T>* sums) {
    s.alpha = sqrt(real_part(sums[0]));
    s.has_rotated = s.started;
    if (s.started) return s.rotate();
    s.started = true, s.beta = s.residual;
    s.start();
  }
};

}  // namespace sell

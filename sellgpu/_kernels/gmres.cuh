// The steps of restarted GMRES (Saad and Schultz, 1986), preconditioned from the left, with
// modified Gram-Schmidt; linalg/_gmres.py puts them in order.
#pragma once

#include "krylov.cuh"

namespace sell {

// options: the length of a cycle; whether `limit` counts iterations and not cycles.
// reports: whether the cycle is open; its columns so far; the estimate in M's norm.
template <class W>
struct GmresState : Control {
  i64 cycles;
  double inner_tolerance, caution;  // a cycle's aim, and how far below the outer one it is set
  double norm, norm_before;         // of the newest basis vector, and before it was orthogonalised
  double unscale;                   // from M's norm to the 2-norm, at the start of the cycle
  bool exhausted;

  SELL_INLINE bool is_open() const { return status == kRunning && reports[0] != 0; }
  SELL_INLINE i64 columns() const { return i64(reports[1]); }

  // These follow the struct, each of length + 1 numbers.
  SELL_INLINE W* array(i64 k) { return reinterpret_cast<W*>(this + 1) + k * (i64(options[0]) + 1); }
  SELL_INLINE W* right_side() { return array(0); }  // and, once the cycle is closed, the solution
  SELL_INLINE W* cosines() { return array(1); }
  SELL_INLINE W* sines() { return array(2); }
  SELL_INLINE W* column(i64 j) { return array(3 + j); }

  SELL_INLINE void open_cycle(double first_norm) {
    reports[0] = 1, reports[1] = 0;
    right_side()[0] = scalar<W>({norm = first_norm, 0});
    unscale = residual / norm;
    if (norm == 0) stop(kBreakdown);
  }

  // Rotates the newest column of the Hessenberg matrix into the triangle.
  SELL_INLINE void close_column(double new_norm) {
    const i64 j = columns();
    W *h = column(j), *c = cosines(), *s = sines(), *g = right_side();
    exhausted = new_norm <= epsilon * norm_before;
    norm = exhausted ? 0 : new_norm;
    W lower = h[0];
    for (i64 k = 0; k < j; ++k) {
      const W cosine = c[k], sine = s[k], next = h[k + 1];
      h[k] = conjugate(cosine) * lower + sine * next;
      lower = cosine * next - sine * lower;
    }
    const double length = hypot(magnitude(lower), norm);
    c[j] = length == 0 ? scalar<W>({1, 0}) : 1 / length * lower;
    s[j] = scalar<W>({length == 0 ? 0 : norm / length, 0});
    h[j] = scalar<W>({length, 0});
    g[j + 1] = -1.0 * (s[j] * g[j]);
    g[j] = conjugate(c[j]) * g[j];

    ++iteration;
    reports[1] += 1;
    reports[2] = magnitude(g[j + 1]);
    record(reports[2] * unscale);
    const bool at_limit = options[1] != 0 && iteration >= limit;
    if (reports[2] <= inner_tolerance || exhausted || at_limit || reports[1] == options[0]) {
      close_cycle();
    }
  }

  SELL_INLINE void close_cycle() {
    reports[0] = 0;
    W* y = right_side();
    for (i64 j = columns() - 1; j >= 0; --j) {
      const W* h = column(j);
      y[j] = is_zero(h[j]) ? W{} : y[j] / h[j];
      for (i64 k = 0; k < j; ++k) y[k] = y[k] - y[j] * h[k];
    }
  }

  // SciPy's rule, on the true residual. A cycle that met its aim in vain makes the next aim lower.
  SELL_INLINE void test(double true_norm) {
    if (true_norm <= atol) {
      stop(kConverged);
    } else if (exhausted) {
      stop(kBreakdown);
    } else if ((options[1] != 0 ? iteration : ++cycles) >= limit) {
      stop(kIterationLimit);
    }
    caution =
        reports[2] <= inner_tolerance ? greater(epsilon, caution / 4) : lesser(1.0, 1.5 * caution);
    inner_tolerance = reports[2] * lesser(caution, atol / true_norm);
    record(true_norm);
  }
};

enum GmresNormOf : i64 { kPreconditionedB, kFirstVector, kTrueResidual };

// Vectors: the one that the index names.
template <class T, class State = GmresState<Wide<T>>>
struct GmresNorm : SolverStep<GmresNorm<T>, State, T, 1, 0, 1> {
  SELL_INLINE void operator()(i64, const Wide<T>* v, Wide<T>*, Wide<T>* sums) const {
    add_dot(v[0], v[0], sums[0]);
  }

  SELL_INLINE void conclude(State& s, i64 of, const Wide<T>* sums) {
    const double norm = sqrt(real_part(sums[0]));
    if (of == kFirstVector) return s.open_cycle(norm);
    if (of == kTrueResidual) return s.test(norm);
    s.caution = 1;
    s.inner_tolerance = norm * lesser(1.0, s.atol / s.b_norm);
  }
};

template <class Self, class T, int INPUTS, int OUTPUTS, int SUMS>
struct ArnoldiStep : SolverStep<Self, GmresState<Wide<T>>, T, INPUTS, OUTPUTS, SUMS> {
  SELL_INLINE bool is_due(const GmresState<Wide<T>>& s, i64) const { return s.is_open(); }
};

// Vectors: the newest basis vector -> the same.
template <class T, class State = GmresState<Wide<T>>>
struct GmresNormalise : ArnoldiStep<GmresNormalise<T>, T, 1, 1, 0> {
  double scale;

  SELL_INLINE void load(State& s, i64) { scale = 1 / s.norm; }

  SELL_INLINE void operator()(i64, const Wide<T>* v, Wide<T>* out, Wide<T>*) const {
    out[0] = scale * v[0];
  }
};

// Vectors: basis 0, w.
template <class T, class State = GmresState<Wide<T>>>
struct GmresProject : ArnoldiStep<GmresProject<T>, T, 2, 0, 2> {
  SELL_INLINE void operator()(i64, const Wide<T>* v, Wide<T>*, Wide<T>* sums) const {
    add_dot(v[0], v[1], sums[0]);
    add_dot(v[1], v[1], sums[1]);
  }

  SELL_INLINE void conclude(State& s, i64, const Wide<T>* sums) {
    s.column(s.columns())[0] = sums[0];
    s.norm_before = sqrt(real_part(sums[1]));
  }
};

// Takes basis k out of w, and projects on basis k + 1 in the same pass; after the last, that is w
// itself. Vectors: w, basis k, basis k + 1 -> w.
template <class T, class State = GmresState<Wide<T>>>
struct GmresOrthogonalise : ArnoldiStep<GmresOrthogonalise<T>, T, 3, 1, 1> {
  Wide<T> projection;
  bool is_last;

  SELL_INLINE void load(State& s, i64 k) {
    is_last = k == s.columns();
    this->backwards = k % 2 == 0;
    projection = s.is_open() ? s.column(s.columns())[k] : Wide<T>{};
  }

  SELL_INLINE void operator()(i64, const Wide<T>* v, Wide<T>* out, Wide<T>* sums) const {
    out[0] = v[0] - projection * v[1];
    add_dot(is_last ? out[0] : v[2], out[0], sums[0]);
  }

  SELL_INLINE void conclude(State& s, i64 k, const Wide<T>* sums) {
    if (is_last) return s.close_column(sqrt(real_part(sums[0])));
    s.column(s.columns())[k + 1] = sums[0];
  }
};

// Vectors: x, basis k to k + 3 -> x. Those past the cycle's last column may hold anything.
template <class T, class State = GmresState<Wide<T>>>
struct GmresAccumulate : SolverStep<GmresAccumulate<T>, State, T, 5, 1> {
  Wide<T> weights[4];
  i64 count;

  SELL_INLINE bool is_due(const State& s, i64) const { return s.status == kRunning && count > 0; }

  SELL_INLINE void load(State& s, i64 k) {
    count = s.columns() - k;
    for (int i = 0; i < 4; ++i) weights[i] = i < count ? s.right_side()[k + i] : Wide<T>{};
  }

  SELL_INLINE void operator()(i64, const Wide<T>* v, Wide<T>* out, Wide<T>*) const {
    Wide<T> sum = v[0];
    for (int i = 0; i < 4; ++i) sum = i < count ? sum + weights[i] * v[1 + i] : sum;
    out[0] = sum;
  }
};

}  // namespace sell

// What the solvers' steps share. A solver's scalars live in its state, on the device. Once its
// status is set its steps do nothing, so launching too many iterations leaves the iterate alone.
#pragma once

#include "steps/step.cuh"

namespace sell {

enum Status : i64 {
  kRunning,
  kConverged,
  kIterationLimit,
  kBreakdown,
  kNotFinite,
  kOutOfRange,
  kStagnated
};

constexpr i64 kHistory = 1024;

// Every solver's state starts with this. Each state has a twin in Python, as a NumPy dtype with the
// same fields, and those that Python does not set start as zeros.
struct alignas(16) Control {
  // What each iteration reads comes first: a GPU waits for every 32 bytes that `conclude` touches.
  Status status;
  i64 iteration, limit;
  double* history;  // if not null, it takes the residual after iteration i at i % kHistory
  double atol, epsilon, b_norm;
  bool preconditioned;
  bool tests_start;      // whether Start compares the first residual with the tolerance
  bool uses_scipy_rule;  // for lsmr, which otherwise stops when the residual is small
  double rtol, residual;
  double safe_range;  // see `check_range`; 0 turns that check off
  i64 reason;         // the solver's own number for why it stopped

  SELL_INLINE void stop(Status why, i64 number = 0) { status = why, reason = number; }

  SELL_INLINE bool is_small(double norm) const { return norm < atol || norm == 0; }

  SELL_INLINE void record(double norm) {
    residual = norm;
    if (history) history[iteration % kHistory] = norm;
    if (!(norm - norm == 0)) stop(kNotFinite);
  }

  // `size` is the norm of b, or the factor by which an operator changes a norm. If it is so far
  // from 1 that later numbers might overflow or underflow, this stops the solver before x has
  // changed, and the host runs it again on a scaled system. It returns whether the solver is still
  // running.
  SELL_INLINE bool check_range(double size) {
    if (safe_range != 0 && iteration == 0 && !(size <= safe_range && size * safe_range >= 1)) {
      stop(kOutOfRange);
    }
    return status == kRunning;
  }

  // Applies the rule of cg and bicgstab. As in SciPy, the last iteration allowed is not tested.
  SELL_INLINE void count_iteration(double norm) {
    if (++iteration >= limit) {
      stop(kIterationLimit);
    } else if (is_small(norm)) {
      stop(kConverged);
    }
    record(norm);
  }
};

// `load` copies what a step needs from the state, and `conclude` writes back what its sums give.
template <class Self, class State, class T, int INPUTS, int OUTPUTS, int SUMS = 0>
struct SolverStep : OwnPrecisionStep<T, INPUTS, OUTPUTS, SUMS> {
  using W = Wide<T>;
  // This is read along with the status. In `conclude`, the whole GPU would wait for that load.
  bool in_first_iteration;

  SELL_INLINE bool is_due(const State& state) const { return state.status == kRunning; }
  SELL_INLINE void load(State&) {}
  SELL_INLINE void conclude(State&, const W*) {}

  SELL_INLINE bool begin(const Call& call) {
    State& state = *static_cast<State*>(call.state);
    in_first_iteration = state.iteration == 0;
    static_cast<Self*>(this)->load(state);
    return static_cast<Self*>(this)->is_due(state);
  }

  SELL_INLINE void finish(const Call& call, const W* sums) {
    static_cast<Self*>(this)->conclude(*static_cast<State*>(call.state), sums);
  }
};

// A step that only sums conj(x) y. Vectors: x, y.
template <class Self, class State, class T>
struct DotStep : SolverStep<Self, State, T, 2, 0, 1> {
  template <class Sum>
  SELL_INLINE void operator()(i64, const Own<T>* v, Own<T>*, Sum* sums) const {
    add_dot(v[0], v[1], sums[0]);
  }
};

// Takes alpha v from r, and sums the squares of what is left. Vectors: r, v -> r.
template <class Self, class State, class T>
struct ResidualStep : SolverStep<Self, State, T, 2, 1, 1> {
  Factor<T> alpha;

  SELL_INLINE void load(State& s) { alpha = s.alpha; }

  template <class Sum>
  SELL_INLINE void operator()(i64, const Own<T>* v, Own<T>* out, Sum* sums) const {
    out[0] = v[0] - alpha * v[1];
    add_square(out[0], sums[0]);
  }
};

// Measures b and the first residual. Vectors: b, r.
template <class T>
struct Start : SolverStep<Start<T>, Control, T, 2, 0, 2> {
  template <class Sum>
  SELL_INLINE void operator()(i64, const Own<T>* v, Own<T>*, Sum* sums) const {
    add_square(v[0], sums[0]);
    add_square(v[1], sums[1]);
  }

  SELL_INLINE void conclude(Control& s, const Wide<T>* sums) {
    const double norm = sqrt(real_part(sums[1]));
    s.b_norm = sqrt(real_part(sums[0]));
    if (s.tests_start) s.atol = greater(s.atol, s.rtol * s.b_norm);
    if (s.tests_start && (s.b_norm == 0 || s.is_small(norm))) s.stop(kConverged);
    s.record(norm);
    s.check_range(s.b_norm);
    s.check_range(s.b_norm + norm);  // the residual may be as small as it likes
  }
};

// A plane rotation: c and s with c a + s b = r >= 0 and c b = s a.
struct Rotation {
  double c, s, r;

  SELL_INLINE Rotation(double a, double b) : r(hypot(a, b)) {
    c = r == 0 ? 0 : a / r;
    s = r == 0 ? 0 : b / r;
  }
};

}  // namespace sell

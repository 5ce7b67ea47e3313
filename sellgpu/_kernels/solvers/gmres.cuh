// The steps of restarted GMRES (Saad and Schultz, 1986), preconditioned from the left or flexibly
// from the right (Saad, 1993); linalg/_gmres.py puts them in order.
//
// The basis Q comes from classical Gram-Schmidt done twice, with the second time delayed: the
// newest vector u has had only the first when it is multiplied, to give w. Then one pass over Q
// finds the projections of both, and another takes them out. So an iteration has a single
// reduction.
//
// In both forms, the Hessenberg matrix describes the vectors that were multiplied: A U = Q
// H, where U = Q R. A column of H is complete one product late, when the next u has been projected.
#pragma once

#include "solvers/krylov.cuh"

namespace sell {

constexpr int kGroup = 4;  // the basis vectors of one job of GmresProject

// GmresNorm measures M b once, and then the other two in each cycle.
enum GmresNormOf : i64 { kPreconditionedB, kFirstVector, kTrueResidual };

template <class W>
struct GmresState : Control {
  // The projections of u and w on a vector of the basis, where they themselves come last.
  struct Projections {
    W u, w;
  };

  i64 length;                      // the most iterations in a cycle
  i64 stride;                      // the elements from one vector of the basis to the next
  const Projections* projections;  // where GmresProject leaves them
  i64 group_stride;  // from one group of them to the next, past those of other right-hand sides
  GmresNormOf next_norm;
  double estimate;  // of the norm of M r
  i64 cycles;
  i64 size, columns;       // the finished vectors of Q, and columns of H
  double inner_tolerance;  // the estimate at which a cycle ends
  double safety_factor;    // the next inner tolerance is at most this times the estimate
  double norm;             // of the vector that u was made from, and is divided by
  double first_residual;   // the norm of r at the start of the cycle
  double first_estimate;   // the norm of M r then
  double norm_ratio;       // that norm over the norm of M r
  bool limits_cycles;      // whether `limit` counts cycles, and not iterations
  bool is_flexible;        // whether x is made of the products of M with U, and not of Q
  bool cycle_is_open;
  bool exhausted;  // the newest vector brought no new direction

  SELL_INLINE bool is_open() const { return status == kRunning && cycle_is_open; }

  SELL_INLINE const Projections& on(i64 k) const {
    return projections[u32(k) / kGroup * group_stride + u32(k) % kGroup];
  }

  // These follow the struct: three arrays of length + 1 numbers, then two triangles, column by
  // column in turn.
  SELL_INLINE W* array(i64 k) { return reinterpret_cast<W*>(this + 1) + k * (length + 1); }
  SELL_INLINE W* right_side() { return array(0); }  // and, once the cycle is closed, the solution
  SELL_INLINE W* cosines() { return array(1); }
  SELL_INLINE W* sines() { return array(2); }
  SELL_INLINE W* h_column(i64 j) { return array(3) + j * (j + 1); }
  SELL_INLINE W* r_column(i64 j) { return h_column(j) + j + 1; }

  SELL_INLINE void open_cycle(double first_norm) {
    // A cycle that claimed a gain and left a larger norm has been overtaken by rounding errors.
    if (estimate < 0.999 * first_estimate && first_norm >= first_estimate) return stop(kStagnated);
    cycle_is_open = true, size = columns = 0;
    norm = first_estimate = first_norm;
    first_residual = residual;
    norm_ratio = residual / norm;
    if (norm == 0) stop(kBreakdown);
  }

  SELL_INLINE void extend() {
    const i64 j = size;
    double square = real_part(on(j).u);
    W overlap = on(j).w;
#pragma unroll 4
    for (i64 k = 0; k < j; ++k) {
      square -= squared(on(k).u);
      overlap = overlap - conjugate(on(k).u) * on(k).w;
    }
    const double u_norm = sqrt(greater(square, 0.0));  // of u, once Q is taken out
    exhausted = u_norm <= epsilon;
    if (j == 0) {
      right_side()[0] = scalar<W>({norm * u_norm, 0});
    } else {
      close_column(exhausted ? 0 : norm * u_norm);
    }
    if (!is_open()) return;
    W *h = h_column(j), *r = r_column(j);
    for (i64 k = 0; k < j; ++k) {
      const Projections both = on(k);
      r[k] = both.u, h[k] = both.w;
    }
    r[j] = scalar<W>({u_norm, 0}), h[j] = 1 / u_norm * overlap;
    norm = sqrt(real_part(on(j + 1).w));
    ++size;
    check_range(norm);
  }

  // Adds the second projections to the newest column of H, and rotates it into the triangle.
  SELL_INLINE void close_column(double below) {
    const i64 j = columns++;
    W *h = h_column(j), *c = cosines(), *s = sines(), *g = right_side();
    W lower = h[0] + norm * on(0).u;
    for (i64 k = 0; k < j; ++k) {
      const W cosine = c[k], sine = s[k], next = h[k + 1] + norm * on(k + 1).u;
      h[k] = conjugate(cosine) * lower + sine * next;
      lower = cosine * next - sine * lower;
    }
    const double diagonal = hypot(magnitude(lower), below);
    c[j] = diagonal == 0 ? scalar<W>({1, 0}) : 1 / diagonal * lower;
    s[j] = scalar<W>({diagonal == 0 ? 0 : below / diagonal, 0});
    h[j] = scalar<W>({diagonal, 0});
    g[j + 1] = -1.0 * (s[j] * g[j]);
    g[j] = conjugate(c[j]) * g[j];

    ++iteration;
    estimate = magnitude(g[j + 1]);
    record(estimate * norm_ratio);
    const bool at_limit = !limits_cycles && iteration >= limit;
    if (estimate <= inner_tolerance || exhausted || at_limit || columns == length) {
      close_cycle();
    }
  }

  // Solves for the weights of U, and turns them into those of Q. It goes by rows, so that no load
  // in an inner loop waits for a store.
  SELL_INLINE void close_cycle() {
    cycle_is_open = false;
    W* y = right_side();
    for (i64 k = columns - 1; k >= 0; --k) {
      W sum = y[k];
#pragma unroll 4
      for (i64 j = k + 1; j < columns; ++j) sum = sum - h_column(j)[k] * y[j];
      y[k] = is_zero(h_column(k)[k]) ? W{} : sum / h_column(k)[k];
    }
    if (is_flexible) return;
    for (i64 k = 0; k < columns; ++k) {
      W sum{};
#pragma unroll 4
      for (i64 j = k; j < columns; ++j) sum = sum + r_column(j)[k] * y[j];
      y[k] = sum;
    }
  }

  // Applies SciPy's rule to the true residual. A cycle that met its inner tolerance in vain lowers
  // the next one. A cycle that ran out of directions is the last, unless it halved the residual.
  SELL_INLINE void test(double true_norm) {
    ++cycles;
    if (true_norm <= atol) {
      stop(kConverged);
    } else if (exhausted && true_norm > first_residual / 2) {
      stop(kBreakdown);
    } else if ((limits_cycles ? cycles : iteration) >= limit) {
      stop(kIterationLimit);
    }
    safety_factor = estimate <= inner_tolerance ? greater(epsilon, safety_factor / 4)
                                                : lesser(1.0, 1.5 * safety_factor);
    inner_tolerance = estimate * lesser(safety_factor, atol / true_norm);
    record(true_norm);
  }
};

// Vectors: the one that `next_norm` names.
template <class T, class State = GmresState<Wide<T>>>
struct GmresNorm : SolverStep<GmresNorm<T>, State, T, 1, 0, 1> {
  template <class Sum>
  SELL_INLINE void operator()(i64, const Own<T>* v, Own<T>*, Sum* sums) const {
    add_square(v[0], sums[0]);
  }

  SELL_INLINE void conclude(State& s, const Wide<T>* sums) {
    const double norm = sqrt(real_part(sums[0]));
    const GmresNormOf of = s.next_norm;
    s.next_norm = of == kFirstVector ? kTrueResidual : kFirstVector;
    if (of == kFirstVector) return s.open_cycle(norm);
    if (of == kTrueResidual) return s.test(norm);
    s.safety_factor = 1;
    s.inner_tolerance = norm * lesser(1.0, s.atol / s.b_norm);
    s.check_range(norm / s.b_norm);
  }
};

template <class Self, class T, int INPUTS, int OUTPUTS, int SUMS = 0>
struct ArnoldiStep : SolverStep<Self, GmresState<Wide<T>>, T, INPUTS, OUTPUTS, SUMS> {
  SELL_INLINE bool is_due(const GmresState<Wide<T>>& s) const { return s.is_open(); }
};

// Vectors: the first basis vector -> the same.
template <class T, class State = GmresState<Wide<T>>>
struct GmresNormalise : ArnoldiStep<GmresNormalise<T>, T, 1, 1> {
  Factor<Real<T>> scale;

  SELL_INLINE void load(State& s) { scale = 1 / s.norm; }

  SELL_INLINE void operator()(i64, const Own<T>* v, Own<T>* out, Wide<T>*) const {
    out[0] = scale * v[0];
  }
};

// Each job sums the projections on its own group of basis vectors, and leaves them for GmresExtend.
// Vectors: u, w, the basis.
template <class T, class State = GmresState<Wide<T>>>
struct GmresProject : OwnPrecisionStep<T, 2 + kGroup, 0, 2 * kGroup> {
  static constexpr int kMostThreads = 256;
  static constexpr int kLeastBatch = sizeof(Real<T>) == 4 ? 4 : 1;  // it has many sums to convert
  i64 first, last, stride;

  SELL_INLINE bool begin(const Call& call) {
    const State& s = *static_cast<const State*>(call.state);
    first = call.job * kGroup, last = lesser(s.size + 1, s.length), stride = s.stride;
    return s.is_open();
  }

  SELL_INLINE void choose_vectors(Job& job) {
    T* basis = static_cast<T*>(job.vectors[2]);
    for (int k = 0; k < kGroup; ++k) job.vectors[2 + k] = basis + lesser(first + k, last) * stride;
  }

  template <class Sum>
  SELL_INLINE void operator()(i64, const Own<T>* v, Own<T>*, Sum* sums) const {
    for (int k = 0; k < 2 * kGroup; ++k) add_dot(v[2 + k / 2], v[k % 2], sums[k]);
  }
};

// One thread does this between the two passes. It has no vectors.
template <class T, class State = GmresState<Wide<T>>>
struct GmresExtend : Step<T, 0, 0> {
  SELL_INLINE bool begin(const Call&) { return false; }

  SELL_INLINE void skip(const Call& call) {
    if (State& s = *static_cast<State*>(call.state); s.is_open()) s.extend();
  }

  SELL_INLINE void operator()(i64, const Wide<T>*, Wide<T>*, Wide<T>*) const {}
};

// Forms N combinations of the first `count` basis vectors, with which `complete` changes N vectors
// in place. Vectors: those N, then the basis.
template <class Self, class T, int N>
struct BasisStep : SolverStep<Self, GmresState<Wide<T>>, T, N, N> {
  static constexpr bool kTakesBatches = true;
  static constexpr int kMostThreads = 256;
  const Wide<T>* weights[N];
  i64 count, distance;

  template <int COUNT>
  SELL_INLINE void batch(const Job& job, i64 first, i64 stride) const {
    constexpr int kTerms = COUNT == 1 || COUNT > 16 ? 4 : 2;  // whose loads overlap
    Own<T> sums[N][COUNT] = {};
    const T* basis = static_cast<const T*>(job.vectors[N]) + first;
    i64 k = 0;
    for (; k + kTerms <= count; k += kTerms) add<kTerms>(basis, k, stride, sums);
    for (; k < count; ++k) add<1>(basis, k, stride, sums);
    for (int j = 0; j < COUNT; ++j) {
      Own<T> v[N], combinations[N];
      for (int m = 0; m < N; ++m) {
        convert(static_cast<const T*>(job.vectors[m])[first + j * stride], v[m]);
        combinations[m] = sums[m][j];
      }
      static_cast<const Self*>(this)->complete(v, combinations);
      for (int m = 0; m < N; ++m) sums[m][j] = v[m];
    }
    for (int m = 0; m < N; ++m) {
      T* out = static_cast<T*>(job.vectors[m]) + first;
      for (int j = 0; j < COUNT; ++j) convert(sums[m][j], out[j * stride]);
    }
  }

  template <int TERMS, int COUNT>
  SELL_INLINE void add(const T* basis, i64 k, i64 stride, Own<T> (&sums)[N][COUNT]) const {
    // No element of Q exceeds 1, so a weight that underflows has products that do.
    Own<T> weight[N][TERMS];
    for (int m = 0; m < N; ++m) {
      for (int term = 0; term < TERMS; ++term) convert(weights[m][k + term], weight[m][term]);
    }
    for (int j = 0; j < COUNT; ++j) {
      for (int term = 0; term < TERMS; ++term) {
        const auto q = converted<Own<T>>(basis[(k + term) * distance + j * stride]);
        for (int m = 0; m < N; ++m) sums[m][j] = sums[m][j] + weight[m][term] * q;
      }
    }
  }
};

// Makes u a vector of Q, and w the next u. Vectors: u, w, the basis.
template <class T, class State = GmresState<Wide<T>>>
struct GmresOrthogonalise : BasisStep<GmresOrthogonalise<T>, T, 2> {
  Factor<T> overlap;
  Factor<Real<T>> over_u_norm, over_norm;

  SELL_INLINE bool is_due(const State& s) const { return s.is_open(); }

  SELL_INLINE void load(State& s) {
    if (!s.is_open()) return;
    const i64 j = this->count = s.size - 1;
    this->weights[0] = s.r_column(j), this->weights[1] = s.h_column(j);
    this->distance = s.stride, this->backwards = true;
    overlap = s.h_column(j)[j];
    over_u_norm = 1 / real_part(s.r_column(j)[j]);
    over_norm = s.norm == 0 ? 0 : 1 / s.norm;
  }

  SELL_INLINE void complete(Own<T>* v, const Own<T>* projected) const {
    v[0] = over_u_norm * (v[0] - projected[0]);
    v[1] = over_norm * (v[1] - projected[1] - overlap * v[0]);
  }
};

// Vectors: x, the basis.
template <class T, class State = GmresState<Wide<T>>>
struct GmresAccumulate : BasisStep<GmresAccumulate<T>, T, 1> {
  SELL_INLINE void load(State& s) {
    this->count = s.columns, this->weights[0] = s.right_side(), this->distance = s.stride;
  }

  SELL_INLINE void complete(Own<T>* v, const Own<T>* change) const { v[0] = v[0] + change[0]; }
};

}  // namespace sell

// Loads and arithmetic for a gang, which works on consecutive rows of a vector at once. Each thread
// of a warp has one row, and a CPU has them all in a SIMD register. `RowPack<T>` is a thread's
// part.
#pragma once

#include "core/gangs.cuh"
#include "core/numbers.cuh"

namespace sell {

// The rows from `first` to `end`, in groups that start `step` apart.
struct Chunk {
  i64 first, end, step;
};

#ifdef SELL_HOST
#pragma GCC diagnostic ignored "-Wpsabi"  // no register is passed to a function that is not inlined

constexpr int kGangRegisters = 8;     // for sums, of the 16 that AVX2 has
constexpr i64 kRowsInCache = 1 << 8;  // of each of a dozen vectors, in L1

template <class R>
struct Simd {
  static constexpr int kCount = 32 / sizeof(R);
  typedef R Vector __attribute__((vector_size(32)));
  Vector of;

  friend SELL_INLINE Simd operator+(const Simd& a, const Simd& b) { return {a.of + b.of}; }
  friend SELL_INLINE Simd operator-(const Simd& a, const Simd& b) { return {a.of - b.of}; }
  friend SELL_INLINE Simd operator*(const Simd& a, const Simd& b) { return {a.of * b.of}; }
};

template <class T>
using RowPack = std::conditional_t<kIsComplex<T>, Complex<Simd<Real<T>>>, Simd<Real<T>>>;

template <class T>
constexpr int kGangRows = Simd<Real<T>>::kCount;

// Splits two registers of complex numbers into real and imaginary parts, or interleaves those.
template <class R, int... I>
SELL_INLINE Complex<Simd<R>> exchanged(const Simd<R>& a, const Simd<R>& b,
                                       std::integer_sequence<int, I...>) {
  using Vector = typename Simd<R>::Vector;
  const Vector x = a.of, y = b.of;
  return {{Vector{(I % 2 ? y[I & ~1] : x[I & ~1])...}}, {Vector{(I % 2 ? y[I | 1] : x[I | 1])...}}};
}

template <class T>
using EachRow = std::make_integer_sequence<int, kGangRows<T>>;

template <class T>
SELL_INLINE RowPack<T> load_rows(const T* from) {
  if constexpr (kIsComplex<T>) {
    return exchanged(load_rows(&from->re), load_rows(&from->re + kGangRows<T>), EachRow<T>());
  } else {
    RowPack<T> rows;
    memcpy(&rows.of, from, sizeof(rows));
    return rows;
  }
}

template <class T>
SELL_INLINE void store_rows(T* to, const RowPack<T>& rows) {
  if constexpr (kIsComplex<T>) {
    const RowPack<T> joined = exchanged(rows.re, rows.im, EachRow<T>());
    store_rows(&to->re, joined.re), store_rows(&to->re + kGangRows<T>, joined.im);
  } else {
    memcpy(to, &rows.of, sizeof(rows));
  }
}

template <class T>
SELL_INLINE RowPack<T> in_every_row(const T& value) {
  if constexpr (kIsComplex<T>) {
    return {in_every_row(value.re), in_every_row(value.im)};
  } else {
    return {value - typename RowPack<T>::Vector{}};
  }
}

template <class T>
SELL_INLINE Wide<T> sum_of_rows(const RowPack<T>& rows) {
  if constexpr (kIsComplex<T>) {
    return {sum_of_rows<Real<T>>(rows.re), sum_of_rows<Real<T>>(rows.im)};
  } else {
    double sum = 0;
    for (int i = 0; i < kGangRows<T>; ++i) sum += rows.of[i];
    return sum;
  }
}

// A core's own prefetcher follows only a few streams.
SELL_INLINE void fetch_ahead(const void* p, int bytes = 512) {
  __builtin_prefetch(static_cast<const char*>(p) + bytes);
}

SELL_INLINE void fetch_group(const void*, int, i64, int) {}

// A core reads fastest in sequence.
SELL_INLINE Chunk chunk_of(i64 chunk, i64 chunks, i64 length, int group) {
  const i64 groups = length / group;
  return {groups * chunk / chunks * group, groups * (chunk + 1) / chunks * group, group};
}

#else

constexpr int kGangRegisters = 32;
constexpr i64 kRowsInCache = i64(1) << 60;  // each gang has one tile, and so reads no row twice

template <class T>
using RowPack = Own<T>;

template <class T>
constexpr int kGangRows = kLanes;

template <class T>
SELL_INLINE RowPack<T> load_rows(const T* from) {
  return converted<Own<T>>(from[place_in_gang()]);
}

template <class T>
SELL_INLINE void store_rows(T* to, RowPack<T> rows) {
  to[place_in_gang()] = converted<T>(rows);
}

template <class T>
SELL_INLINE RowPack<T> in_every_row(T value) {
  return converted<Own<T>>(value);
}

template <class T>
SELL_INLINE Wide<T> sum_of_rows(RowPack<T> rows) {
  return sum_over_gang(converted<Wide<T>>(rows));
}

SELL_INLINE void fetch_ahead(const void*, int = 0) {}

// Starts to bring `rows` rows of each vector into L2. A warp's own loads are too few for memory.
template <class T>
SELL_INLINE void fetch_group(const T* first, int vectors, i64 stride, int rows) {
  const int lines = rows * sizeof(T) / 128;
  for (int i = place_in_gang(); i < vectors * lines; i += kLanes) {
    prefetch(first + i / lines * stride + i % lines * (rows / lines));
  }
}

// Gangs take the groups in turn, so that the whole device moves through memory together.
SELL_INLINE Chunk chunk_of(i64 chunk, i64 chunks, i64 length, int group) {
  return {chunk * group, length, chunks * group};
}

#endif

// sum += a * b, or conj(a) * b, as multiply-adds.
template <bool CONJUGATE, class R>
SELL_INLINE void add_product(const R& a, const R& b, R& sum) {
  sum = sum + a * b;
}

template <bool CONJUGATE, class R>
SELL_INLINE void add_product(const Complex<R>& a, const Complex<R>& b, Complex<R>& sum) {
  sum.re = sum.re + a.re * b.re, sum.im = sum.im + a.re * b.im;
  if constexpr (CONJUGATE) {
    sum.re = sum.re + a.im * b.im, sum.im = sum.im - a.im * b.re;
  } else {
    sum.re = sum.re - a.im * b.im, sum.im = sum.im + a.im * b.re;
  }
}

}  // namespace sell

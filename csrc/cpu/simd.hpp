// A Register<T> is as many T as fill a vector register. Only this file knows the instruction sets.
//
// There is no gather instruction. Since the microcode against Downfall, Intel's take three times as
// long as separate loads, and AMD's never were faster.
#pragma once

#include <type_traits>
#include <utility>

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#include "core/arithmetic.cuh"

namespace sell::cpu {
namespace {  // each instruction set gets its own copy

#if defined(__AVX512F__)
constexpr int kRegisterBytes = 64;
#elif defined(__AVX2__)
constexpr int kRegisterBytes = 32;
#else
constexpr int kRegisterBytes = 16;
#endif

// A function that holds a hot loop. Compiled apart, with all that it calls, it has the registers to
// itself.
#define SELL_LOOP __attribute__((flatten, noinline))

template <class T>
struct Parts {
  using Real = T;
  static constexpr int kCount = 1;
};

template <class R>
struct Parts<Complex<R>> {
  using Real = R;
  static constexpr int kCount = 2;
};

template <class Element, int COUNT>
struct VectorOf {
  typedef Element Type __attribute__((vector_size(COUNT * sizeof(Element))));
};

template <class Element, int COUNT>
using Vector = typename VectorOf<Element, COUNT>::Type;

template <class V>
SELL_INLINE V load_vector(const void* from) {
  V vector;
  memcpy(&vector, from, sizeof(V));
  return vector;
}

// Whether a comparison of vectors was true anywhere.
template <class V>
SELL_INLINE bool any(V found) {
#if defined(__AVX512F__)
  return _mm512_movepi8_mask((__m512i)found);
#elif defined(__AVX2__)
  return _mm256_movemask_epi8((__m256i)found);
#else
  const auto halves = (Vector<u64, 2>)found;
  return halves[0] | halves[1];
#endif
}

// Whether `test` holds for any of a slab's indices or codes. It is given vectors of them.
template <class Index, class Test>
SELL_INLINE bool any_in_slab(const Index* slab, Test test) {
  constexpr int kCount = kRegisterBytes / sizeof(Index);
  using Indices = Vector<Index, kCount>;
  auto found = test(load_vector<Indices>(slab));
  for (int lane = kCount; lane < kLanes; lane += kCount) {
    found |= test(load_vector<Indices>(slab + lane));
  }
  return any(found);
}

template <class V, class Element, int... I>
SELL_INLINE V tabulate(Element element, std::integer_sequence<int, I...>) {
  return V{element(I)...};
}

// {element(0), element(1), ...}. Compilers find the loads and shuffles for it.
template <class V, class Element>
SELL_INLINE V tabulate(Element element) {
  return tabulate<V>(element, std::make_integer_sequence<int, sizeof(V) / sizeof(V{}[0])>{});
}

// Hides from the compiler where a value came from.
template <class Scalar>
SELL_INLINE Scalar opaque(Scalar value) {
  asm("" : "+r"(value));
  return value;
}

// Returns indices[i]. Short ones are cut out of a word that they share, which saves loads.
template <class Index>
SELL_INLINE Index index_at(const Index* indices, int i) {
  static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);
  constexpr int kPerWord = sizeof(u32) / sizeof(Index);
  if constexpr (kPerWord == 1) return indices[i];
  const u32 word = opaque(load_vector<u32>(indices + i / kPerWord * kPerWord));
  return Index(word >> i % kPerWord * 8 * sizeof(Index));
}

// The real numbers that COUNT of T consist of.
template <class T, int COUNT>
using PartsOf = Vector<typename Parts<T>::Real, COUNT * Parts<T>::kCount>;

// Element i is *address(i).
template <class T, int COUNT, class Address>
SELL_INLINE PartsOf<T, COUNT> gather(Address address) {
  if constexpr (sizeof(T) <= 8) {
    using Element = std::conditional_t<sizeof(T) == 4, float, double>;
    const auto element = [&](int i) { return load_vector<Element>(address(i)); };
    return (PartsOf<T, COUNT>)tabulate<Vector<Element, COUNT>>(element);
  } else {
#if defined(__AVX2__)
    const auto two = [&](int i) {
      return _mm256_loadu2_m128d(&address(i + 1)->re, &address(i)->re);
    };
#endif
#if defined(__AVX512F__)
    return _mm512_mask_broadcast_f64x4(_mm512_castpd256_pd512(two(0)), 0xf0, two(2));
#elif defined(__AVX2__)
    return two(0);
#else
    return load_vector<PartsOf<T, 1>>(address(0));
#endif
  }
}

// Complex numbers stay interleaved, as in memory.
template <class T>
struct Register {
  using Real = typename Parts<T>::Real;
  static constexpr int kSize = kRegisterBytes / sizeof(T);
  using Reals = PartsOf<T, kSize>;
  using Order = Vector<i32, kRegisterBytes / 4>;  // AVX2 permutes only 32-bit words

  Reals reals;

  static SELL_INLINE Register load(const T* from) { return {load_vector<Reals>(from)}; }
  SELL_INLINE void store(T* to) const { memcpy(to, &reals, sizeof(reals)); }

  template <class Address>
  static SELL_INLINE Register gather(Address address) {
    return {cpu::gather<T, kSize>(address)};
  }

  // The elements whose bit is set, and 0 for the others, whose memory is not touched.
  static SELL_INLINE Register load_where(u32 bits, const T* from) {
#if defined(__AVX512F__)
    if constexpr (sizeof(T) == 4) return {(Reals)_mm512_maskz_loadu_ps(u16(bits), from)};
    return {(Reals)_mm512_maskz_loadu_pd(doubles_of(bits), from)};
#elif defined(__AVX2__)
    return {(Reals)_mm256_maskload_ps(reinterpret_cast<const float*>(from), floats_of(bits))};
#else
    static constexpr T kZero{};
    return gather([&](int i) { return bits >> i & 1 ? from + i : &kZero; });
#endif
  }

  SELL_INLINE void store_where(u32 bits, T* to) const {
#if defined(__AVX512F__)
    if constexpr (sizeof(T) == 4) return _mm512_mask_storeu_ps(to, u16(bits), (__m512)reals);
    _mm512_mask_storeu_pd(to, doubles_of(bits), (__m512d)reals);
#else
    for (int i = 0; i < kSize; ++i) {
      if (bits >> i & 1) to[i] = at(i);
    }
#endif
  }

  SELL_INLINE T at(int i) const {
    return load_vector<T>(reinterpret_cast<const char*>(&reals) + i * sizeof(T));
  }

  // What `load_permuted` takes to make element i a copy of element source(i).
  template <class Source>
  static SELL_INLINE Order order(Source source) {
    constexpr int kWords = sizeof(T) / 4;
    return tabulate<Order>([&](int i) { return source(i / kWords) * kWords + i % kWords; });
  }

  static SELL_INLINE Register load_permuted(const T* from, const Order& order) {
#if defined(__AVX2__) && !defined(__clang__)
    return {(Reals)__builtin_shuffle(load_vector<Order>(from), order)};
#else
    return gather([&](int i) {
      return reinterpret_cast<const T*>(reinterpret_cast<const i32*>(from) +
                                        order[i * sizeof(T) / 4]);
    });
#endif
  }

  // Multiplies each complex element by i.
  SELL_INLINE Reals times_i() const {
    return tabulate<Reals>([&](int i) { return reals[i ^ 1]; }) *
           tabulate<Reals>([](int i) { return Real(i % 2 ? 1 : -1); });
  }

 private:
#if defined(__AVX512F__)
  static SELL_INLINE u8 doubles_of(u32 bits) {
    return u8(sizeof(T) == 8 ? bits : _pdep_u32(bits, 0x55) * 3);
  }
#elif defined(__AVX2__)
  static SELL_INLINE __m256i floats_of(u32 bits) {
    using Words = Vector<u32, 8>;
    return (__m256i)((Words{} + bits) << tabulate<Words>([](u32 i) { return 31 - i * kSize / 8; }));
  }
#endif
};

// look_up_small returns table[codes[i]] for codes below kSmallTable, by one permutation.
#if defined(__AVX512F__)
constexpr u16 kSmallTable = 16;

SELL_INLINE Register<double> look_up_small(const double* table, const u16* codes) {
  const __m512i order = _mm512_maskz_cvtepu16_epi64(0xff, load_vector<__m128i>(codes));
  return {_mm512_permutex2var_pd(_mm512_loadu_pd(table), order, _mm512_loadu_pd(table + 8))};
}
#elif defined(__AVX2__)
constexpr u16 kSmallTable = 4;

SELL_INLINE Register<double> look_up_small(const double* table, const u16* codes) {
  // Code c becomes the words 2 c and 2 c + 1.
  const __m256i wide = _mm256_cvtepu16_epi64(_mm_loadu_si64(codes));
  const __m256i order = wide << 1 | wide << 33 | 1ll << 32;
  return {(__m256d)_mm256_permutevar8x32_epi32(load_vector<__m256i>(table), order)};
}
#else
constexpr u16 kSmallTable = 1;

SELL_INLINE Register<double> look_up_small(const double* table, const u16*) {
  return Register<double>::gather([&](int) { return table; });
}
#endif

using sell::add;
using sell::multiply_add;

template <class T>
SELL_INLINE void add(Register<T> term, Register<T>& sum) {
  sum.reals += term.reals;
}

// sum += a * x, with the roundings of the scalar version.
template <class Value, class T>
SELL_INLINE void multiply_add(Value a, Register<T> x, Register<T>& sum) {
  using Real = typename Register<T>::Real;
  if constexpr (kIsComplex<Value>) {
    sum.reals += Real(a.re) * x.reals;
    sum.reals += Real(a.im) * x.times_i();
  } else {
    sum.reals += Real(a) * x.reals;
  }
}

// sum[i] += a[i] * x[i], where the elements of `a` are Values.
template <class Value, class T>
SELL_INLINE void multiply_add_each(PartsOf<Value, Register<T>::kSize> a, Register<T> x,
                                   Register<T>& sum) {
  using R = Register<T>;
  using Reals = typename R::Reals;
  const auto wide =
      __builtin_convertvector(a, Vector<typename R::Real, R::kSize * Parts<Value>::kCount>);
  if constexpr (kIsComplex<Value>) {
    sum.reals += tabulate<Reals>([&](int i) { return wide[i & ~1]; }) * x.reals;
    sum.reals += tabulate<Reals>([&](int i) { return wide[i | 1]; }) * x.times_i();
  } else if constexpr (kIsComplex<T>) {
    sum.reals += tabulate<Reals>([&](int i) { return wide[i / 2]; }) * x.reals;
  } else {
    sum.reals += wide * x.reals;
  }
}

}  // namespace
}  // namespace sell::cpu

// A kernel's parameters as text: two letters for each, its kind and then the type of its elements.
//
// NVRTC compiles kernels that no build has seen, so _kernels/signatures.py reads the same letters
// from their declarations. A test compares the two for every kernel.
#pragma once

#include <array>
#include <type_traits>

namespace sell {

// From core/prelude.cuh and csr/views.cuh, which only a file with kernels can include.
template <class Real>
struct Complex;
struct Pattern;
template <class T>
struct Csr;
template <class T>
struct CsrOut;
template <class T>
struct Unsorted;

enum Kind : char {
  kInteger = 'i',
  kReal = 'r',
  kComplex = 'c',
  kArray = 'a',
  kPattern = 'p',
  kCsr = 'm',
  kUnsorted = 'u',
};

constexpr char kAnyElement = '.';  // for void, char and structs

// NumPy's letter for a floating-point type, and the size for an integer of either sign.
template <class T>
constexpr char element_letter() {
  if constexpr (std::is_same_v<T, float>) return 'f';
  if constexpr (std::is_same_v<T, double>) return 'd';
  if constexpr (std::is_same_v<T, Complex<float>>) return 'F';
  if constexpr (std::is_same_v<T, Complex<double>>) return 'D';
  if constexpr (std::is_integral_v<T> && !std::is_same_v<T, char>) return '0' + sizeof(T);
  return kAnyElement;
}

template <Kind KIND, class Element = void>
struct Letters {
  static constexpr char kKind = KIND, kElement = element_letter<std::remove_const_t<Element>>();
};

template <class T>
struct Parameter : Letters<kInteger> {
  static_assert((std::is_integral_v<T> || std::is_enum_v<T>) && sizeof(T) == 8,
                "a kernel takes i64, double, complex128, pointers, and the views of csr/views.cuh");
};
template <>
struct Parameter<double> : Letters<kReal> {};
template <>
struct Parameter<Complex<double>> : Letters<kComplex> {};
template <class T>
struct Parameter<T*> : Letters<kArray, T> {};
template <>
struct Parameter<Pattern> : Letters<kPattern> {};
template <class T>
struct Parameter<Csr<T>> : Letters<kCsr, T> {};
template <class T>
struct Parameter<CsrOut<T>> : Letters<kCsr, T> {};
template <class T>
struct Parameter<Unsorted<T>> : Letters<kUnsorted, T> {};

template <class... Parameters>
constexpr auto spell_signature() {
  std::array<char, 2 * sizeof...(Parameters) + 1> letters{};
  std::size_t i = 0;
  ((letters[i++] = Parameter<Parameters>::kKind, letters[i++] = Parameter<Parameters>::kElement),
   ...);
  return letters;
}

}  // namespace sell

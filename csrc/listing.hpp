// What a list of instantiations is written with. It includes no kernel, so that a change to one
// compiles only the lists that have it.
#pragma once

#include "kernel.hpp"

// Adds `kernel<arguments...>` to a Catalog named `kernels`.
#define SELL_ADD(kernel, ...) \
  kernels[without_spaces(#kernel "<" #__VA_ARGS__ ">")] = erase_type(kernel<__VA_ARGS__>)

#define SELL_FOR_EACH_TYPE(DO) DO(float32) DO(float64) DO(complex64) DO(complex128)

// A stored type, and each type that a product with it can have.
#define SELL_FOR_EACH_PRODUCT(DO) \
  DO(float32, float32)            \
  DO(float32, float64)            \
  DO(float32, complex64)          \
  DO(float32, complex128)         \
  DO(float64, float64)            \
  DO(float64, complex128)         \
  DO(complex64, complex64)        \
  DO(complex64, complex128)       \
  DO(complex128, complex128)

namespace sell {

inline std::string without_spaces(const std::string& text) {
  std::string result;
  for (const char c : text) {
    if (c != ' ') result += c;
  }
  return result;
}

}  // namespace sell

// What a list of instantiations is written with. It includes no kernel, so that a change to one
// compiles only the lists that have it.
#pragma once

#include "kernel.hpp"

// Adds `kernel<arguments...>` to a Catalog named `kernels`.
#define SELL_ADD(kernel, ...) \
  enlist(kernels, #kernel "<" #__VA_ARGS__ ">", erase_type(kernel<__VA_ARGS__>))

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

// Hundreds of inlined copies of this would take longer to compile than many a kernel.
[[gnu::noinline]] inline void enlist(Catalog& kernels, const char* spelling, Kernel kernel) {
  std::string name;
  for (; *spelling; ++spelling) {
    if (*spelling != ' ') name += *spelling;
  }
  kernels[name] = kernel;
}

}  // namespace sell

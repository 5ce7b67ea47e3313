// A kernel with its type erased, so that one launcher serves every instantiation.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <utility>

#include "signature.hpp"

namespace sell {

struct Kernel {
  const void* function;
  const char* signature;  // see signature.hpp
  void (*call_on_host)(const void* function, void** arguments);
};

// By name, spelled as in C++ with no spaces: "product<float32,float64,8>".
using Catalog = std::map<std::string, Kernel>;

// Each extension module defines this once, with the kernels that are its own.
Catalog make_catalog();

// A file of csrc/lists, which has kernels for every back end. Making one adds it to the catalog.
struct Listed {
  static inline const Listed* last = nullptr;
  void (*add_kernels)(Catalog&);
  const Listed* previous;

  explicit Listed(void (*add)(Catalog&)) : add_kernels(add), previous(std::exchange(last, this)) {}
};

inline const Catalog& catalog() {
  static const Catalog made = [] {
    Catalog kernels = make_catalog();
    for (const Listed* list = Listed::last; list; list = list->previous) list->add_kernels(kernels);
    return kernels;
  }();
  return made;
}

constexpr std::size_t kMostParameters = 26;

template <class... Parameters, std::size_t... I>
void call(void (*function)(Parameters...), void** arguments, std::index_sequence<I...>) {
  function(*static_cast<Parameters*>(arguments[I])...);
}

template <class... Parameters>
Kernel erase_type(void (*function)(Parameters...)) {
  static_assert(sizeof...(Parameters) <= kMostParameters);
  static constexpr auto kSignature = spell_signature<Parameters...>();
  return {reinterpret_cast<const void*>(function), kSignature.data(),
          [](const void* erased, void** arguments) {
            call(reinterpret_cast<void (*)(Parameters...)>(const_cast<void*>(erased)), arguments,
                 std::index_sequence_for<Parameters...>{});
          }};
}

}  // namespace sell

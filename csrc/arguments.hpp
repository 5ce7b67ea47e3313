// A kernel's arguments, converted from Python: an int or an address takes 8 bytes, a complex 16.
#pragma once

#include <pybind11/pybind11.h>

#include <cstring>
#include <string_view>

#include "kernel.hpp"

namespace sell {

namespace py = pybind11;

class Arguments {
 public:
  void append(const py::args& given) {
    append(given, [](py::handle index) { return index.cast<long long>(); });
  }

  // `as_integer` takes what is neither an int nor a complex.
  template <class AsInteger>
  void append(const py::args& given, AsInteger as_integer) {
    if (count_ + given.size() > kMostParameters) throw py::type_error("too many arguments");
    for (const py::handle argument : given) {
      if (PyLong_Check(argument.ptr())) {
        store('i', argument.cast<long long>());
      } else if (PyComplex_Check(argument.ptr())) {
        store('c', PyComplex_AsCComplex(argument.ptr()));
      } else {
        store('i', as_integer(argument));
      }
    }
  }

  // In the letters of `Kernel::signature`.
  std::string_view signature() const { return {signature_, count_}; }

  // What a launch takes.
  void** pointers() {
    for (std::size_t i = 0; i < count_; ++i) pointers_[i] = values_[i];
    return pointers_;
  }

 private:
  template <class T>
  void store(char letter, const T& value) {
    signature_[count_] = letter;
    std::memcpy(values_[count_++], &value, sizeof(T));
  }

  std::size_t count_ = 0;
  char signature_[kMostParameters] = {};
  alignas(16) unsigned char values_[kMostParameters][16] = {};
  void* pointers_[kMostParameters] = {};
};

// A Python function that adds its arguments to the `first` ones, and passes all to `launch`.
template <class Launch>
py::cpp_function with_first_arguments(const py::args& first, Launch launch) {
  Arguments bound;
  bound.append(first);
  return py::cpp_function([launch, bound](const py::args& rest) {
    Arguments all = bound;
    all.append(rest);
    launch(all);
  });
}

}  // namespace sell

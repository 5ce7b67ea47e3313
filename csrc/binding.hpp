// What the extension modules share: kernels as Python objects, and their arguments.
#pragma once

#include <pybind11/complex.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <complex>
#include <cstring>

#include "kernel.hpp"

namespace sell {

namespace py = pybind11;

// Python's ints and complex numbers as the array of pointers that a launch takes.
class Arguments {
 public:
  Arguments(const Kernel& kernel, const py::args& given) {
    if (given.size() != kernel.signature.size() || given.size() > kMost) {
      throw py::type_error("the kernel takes " + std::to_string(kernel.signature.size()) +
                           " arguments, not " + std::to_string(given.size()));
    }
    for (std::size_t i = 0; i < given.size(); ++i) {
      const py::handle argument = PyTuple_GET_ITEM(given.ptr(), i);
      if (kernel.signature[i] == 'c') {
        store(i, argument.cast<std::complex<double>>());
      } else {
        store(i, argument.cast<long long>());
      }
    }
  }

  void** pointers() { return pointers_; }

 private:
  static constexpr std::size_t kMost = 24;

  template <class T>
  void store(std::size_t i, const T& value) {
    pointers_[i] = std::memcpy(values_[i], &value, sizeof(T));
  }

  alignas(16) unsigned char values_[kMost][16];
  void* pointers_[kMost];
};

// Defines `module.kernels`, a dict from names to objects whose `launch` method is `launch`.
template <class Launch>
void bind_kernels(py::module_& module, Launch launch) {
  py::class_<Kernel>(module, "Kernel", py::module_local()).def("launch", launch);
  module.attr("kernels") = make_catalog();
}

}  // namespace sell

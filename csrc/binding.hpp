// What the extension modules share: kernels as Python objects, with their first arguments bound.
#pragma once

#include <pybind11/complex.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <complex>
#include <cstring>

#include "kernel.hpp"

namespace sell {

namespace py = pybind11;

// A kernel's arguments, converted from Python's ints and complex numbers.
class Arguments {
 public:
  explicit Arguments(const Kernel& kernel) : kernel_(kernel) {}

  const Kernel& kernel() const { return kernel_; }

  void append(const py::args& given) {
    if (count_ + given.size() > kernel_.signature.size()) throw py::type_error("extra arguments");
    for (const py::handle argument : given) {
      if (kernel_.signature[count_] == 'c') {
        store(argument.cast<std::complex<double>>());
      } else {
        store(argument.cast<long long>());
      }
    }
  }

  // What a launch takes.
  void** pointers() {
    if (count_ != kernel_.signature.size()) throw py::type_error("missing arguments");
    for (std::size_t i = 0; i < count_; ++i) pointers_[i] = values_[i];
    return pointers_;
  }

 private:
  template <class T>
  void store(const T& value) {
    std::memcpy(values_[count_++], &value, sizeof(T));
  }

  const Kernel& kernel_;
  std::size_t count_ = 0;
  alignas(16) unsigned char values_[kMostParameters][16] = {};
  void* pointers_[kMostParameters] = {};
};

// Defines `module.kernels`, the names, and `module.bind(name, *geometry, *arguments)`, which
// returns a function that takes the remaining arguments and calls `launch`.
template <class... Geometry>
void bind_kernels(py::module_& module, void (*launch)(const Kernel&, void**, Geometry...)) {
  py::list names;
  for (const auto& entry : catalog()) names.append(entry.first);
  module.attr("kernels") = names;
  module.def("bind",
             [launch](const std::string& name, Geometry... geometry, const py::args& first) {
               Arguments bound(catalog().at(name));
               bound.append(first);
               return py::cpp_function([launch, bound, geometry...](const py::args& rest) {
                 Arguments all = bound;
                 all.append(rest);
                 launch(all.kernel(), all.pointers(), geometry...);
               });
             });
}

}  // namespace sell

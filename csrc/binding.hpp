// Kernels that run on the host, as Python functions: those of the CPU and of the tests' SIMT shim.
#pragma once

#include <pybind11/stl.h>

#include "arguments.hpp"

namespace sell {

// A GPU's driver cannot check this, so the tests on a host do it for all.
inline void check_signature(const Kernel& kernel, const Arguments& arguments) {
  if (arguments.signature() != kernel.signature) {
    throw py::type_error(std::string("the kernel takes ") + kernel.signature + ", not " +
                         std::string(arguments.signature()));
  }
}

// Defines `module.kernels`, the names, and `module.bind(name, *geometry, *arguments)`, which
// returns a function that takes the remaining arguments and calls `launch`.
template <class... Geometry>
void bind_kernels(py::module_& module, void (*launch)(const Kernel&, void**, Geometry...)) {
  py::list names;
  for (const auto& entry : catalog()) names.append(entry.first);
  module.attr("kernels") = names;
  module.def(
      "bind", [launch](const std::string& name, Geometry... geometry, const py::args& first) {
        const Kernel* kernel = &catalog().at(name);
        return with_first_arguments(first, [launch, kernel, geometry...](Arguments& arguments) {
          check_signature(*kernel, arguments);
          launch(*kernel, arguments.pointers(), geometry...);
        });
      });
}

}  // namespace sell

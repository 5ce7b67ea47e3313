// Kernels that run on the host, as Python functions: those of the CPU and of the tests' SIMT shim.
#pragma once

#include <pybind11/stl.h>

#include "arguments.hpp"

namespace sell {

// Defines `module.kernels`, the signatures by name, and `module.bind(name, *geometry, *arguments)`,
// which returns a function that takes the remaining arguments and calls `launch`.
template <class... Geometry>
void bind_kernels(py::module_& module, void (*launch)(const Kernel&, void**, Geometry...)) {
  py::dict signatures;
  for (const auto& [name, kernel] : catalog()) signatures[py::str(name)] = kernel.signature;
  module.attr("kernels") = signatures;
  module.def("bind", [launch](const std::string& name, Geometry... geometry,
                              const py::args& first) {
    const Kernel* kernel = &catalog().at(name);
    return with_first_arguments({name, kernel->signature, Memory::kHost}, first,
                                [=](void** arguments) { launch(*kernel, arguments, geometry...); });
  });
}

}  // namespace sell

// sellgpu._cpu: the CPU product, the conversion on CPU threads, and helpers for every back end.
#include <pybind11/numpy.h>

#include <cstdint>

#include "binding.hpp"
#include "fill.hpp"
#include "product.hpp"
#include "host.hpp"
#include "io/matrix_market.hpp"
#include "shortcut.hpp"
// The kernel files need host.hpp.
#include "core/prelude.cuh"

namespace sell {

Catalog make_catalog() { return cpu::product_kernels(); }

namespace {

void launch(const Kernel& kernel, void** arguments, int threads) {
  py::gil_scoped_release released;
  thread_limit = threads;
  kernel.call_on_host(kernel.function, arguments);
}

void copy(std::uintptr_t to, std::uintptr_t from, i64 bytes, int threads) {
  constexpr i64 kPiece = 1 << 16;
  py::gil_scoped_release released;
  thread_limit = threads;
  for_each(ceil_div(bytes, kPiece), [&](i64 piece) {
    const i64 start = piece * kPiece;
    std::memcpy(reinterpret_cast<char*>(to) + start, reinterpret_cast<const char*>(from) + start,
                std::min(kPiece, bytes - start));
  });
}

// Maps the pages of a new array, a huge page at a time, so that threads do not queue for one.
void fault_in(std::uintptr_t start, i64 bytes, int threads) {
  constexpr i64 kPage = 1 << 12, kHugePage = 1 << 21;
  py::gil_scoped_release released;
  thread_limit = threads;
  for_each(ceil_div(bytes, kHugePage), [&](i64 piece) {
    for (i64 at = piece * kHugePage; at < std::min((piece + 1) * kHugePage, bytes); at += kPage) {
      reinterpret_cast<volatile char*>(start)[at] = 0;
    }
  });
}

// Ten times as fast as `array.ctypes.data`.
std::uintptr_t address(const py::array& array) {
  return reinterpret_cast<std::uintptr_t>(array.data());
}

// Launches once. A small conversion would spend more time in `bind`.
void run(const std::string& name, int threads, const py::args& given) {
  const Kernel& kernel = catalog().at(name);
  launch_with({name, kernel.signature, Memory::kHost}, {}, given,
              [&](void** arguments) { launch(kernel, arguments, threads); });
}

}  // namespace
}  // namespace sell

PYBIND11_MODULE(_cpu, module) {
  sell::bind_kernels(module, &sell::launch);
  module.attr("instruction_sets") = sell::cpu::instruction_sets();
  module.def("scan_entries", &sell::matrix_market::scan_entries);
  module.def("estimate_fill", &sell::fill::estimate);
  module.def("run", &sell::run);
  module.def("copy", &sell::copy);
  module.def("fault_in", &sell::fault_in);
  module.def("shortcut", &sell::make_shortcut);
  module.def("address", &sell::address, pybind11::arg("array").noconvert());
}

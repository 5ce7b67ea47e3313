// sellgpu._cpu: the CPU product, the conversion on CPU threads, and a threaded memcpy.
#include <pybind11/numpy.h>

#include <cstdint>

#include "binding.hpp"
#include "host.hpp"
#include "threads.hpp"
// The kernel files need the two headers above.
#include "catalog.hpp"
#include "product.hpp"

namespace sell {

Catalog make_catalog() {
  Catalog catalog = portable_kernels();
#define SELL_ADD_PRODUCT(Value, T) SELL_ADD(cpu_product, Value, T);
  SELL_FOR_EACH_PRODUCT(SELL_ADD_PRODUCT)
  return catalog;
}

namespace {

void launch(const Kernel& kernel, int threads, const py::args& given) {
  Arguments arguments(kernel, given);
  py::gil_scoped_release released;
  thread_limit = threads;
  kernel.call_on_host(kernel.function, arguments.pointers());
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

// Ten times as fast as `array.ctypes.data`.
std::uintptr_t address(const py::array& array) {
  return reinterpret_cast<std::uintptr_t>(array.data());
}

}  // namespace
}  // namespace sell

PYBIND11_MODULE(_cpu, module) {
  sell::bind_kernels(module, &sell::launch);
  module.def("copy", &sell::copy);
  module.def("address", &sell::address, pybind11::arg("array").noconvert());
}

// sellgpu._cpu: the CPU product, the conversion on CPU threads, and a threaded memcpy.
#include <pybind11/numpy.h>

#include <cstdint>

#ifdef _OPENMP
#include <omp.h>
#include <pthread.h>
#endif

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

// The count is passed each time, since other libraries in the process share OpenMP's global one.
template <class Work>
void on_threads([[maybe_unused]] int threads, Work work) {
  py::gil_scoped_release released;
#pragma omp parallel num_threads(threads)
  work();
}

void launch(const Kernel& kernel, int threads, const py::args& given) {
  Arguments arguments(kernel, given);
  on_threads(threads, [&] { kernel.call_on_host(kernel.function, arguments.pointers()); });
}

void copy(std::uintptr_t to, std::uintptr_t from, i64 bytes, int threads) {
  constexpr i64 kPiece = 1 << 16;
  on_threads(threads, [&] {
    for_each(ceil_div(bytes, kPiece), [&](i64 piece) {
      const i64 start = piece * kPiece;
      std::memcpy(reinterpret_cast<char*>(to) + start, reinterpret_cast<const char*>(from) + start,
                  std::min(kPiece, bytes - start));
    });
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
#ifdef _OPENMP
  // GNU OpenMP hangs in a forked child unless the parent first lets its threads go.
  pthread_atfork([] { omp_pause_resource_all(omp_pause_hard); }, nullptr, nullptr);
  module.attr("threaded") = true;
#else
  module.attr("threaded") = false;
#endif
}

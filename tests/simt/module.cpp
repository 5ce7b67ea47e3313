// The `_cuda` module's kernels and launch interface, run by the SIMT shim.
#include "binding.hpp"
#include "simt.hpp"
// The device code needs the shim.
#include "cuda/kernels.cu"

PYBIND11_MODULE(_simt, module) {
  sell::bind_kernels(
      module, [](const sell::Kernel& kernel, unsigned blocks, unsigned block_x, unsigned block_y,
                 unsigned shared_bytes, bool, std::uintptr_t, const pybind11::args& given) {
        sell::Arguments arguments(kernel, given);
        simt::launch(blocks, block_x, block_y, shared_bytes,
                     [&] { kernel.call_on_host(kernel.function, arguments.pointers()); });
      });
}

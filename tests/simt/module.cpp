// The `_cuda` module's kernels and launch interface, run by the SIMT shim.
#include "binding.hpp"
#include "simt.hpp"

static void launch(const sell::Kernel& kernel, void** arguments, unsigned blocks, unsigned block_x,
                   unsigned block_y, unsigned shared_bytes, bool, std::uintptr_t) {
  simt::launch(blocks, block_x, block_y, shared_bytes,
               [&] { kernel.call_on_host(kernel.function, arguments); });
}

PYBIND11_MODULE(_simt, module) { sell::bind_kernels(module, &launch); }

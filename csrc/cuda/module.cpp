// sellgpu._cuda: launches the compiled kernels on memory and streams that the caller owns.
#include <cuda_runtime_api.h>

#include <cstdint>
#include <stdexcept>

#include "binding.hpp"

namespace sell {
namespace {

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next call would report it again
  throw std::runtime_error(std::string(cudaGetErrorName(status)) + ": " +
                           cudaGetErrorString(status));
}

void launch(const Kernel& kernel, unsigned blocks, unsigned block_x, unsigned block_y,
            std::uintptr_t stream, const py::args& given) {
  Arguments arguments(kernel, given);
  py::gil_scoped_release released;  // a launch waits when the stream's queue is full
  check(cudaLaunchKernel(kernel.function, dim3(blocks), dim3(block_x, block_y),
                         arguments.pointers(), 0, reinterpret_cast<cudaStream_t>(stream)));
}

// Raises if the driver is too old for this build, or the current GPU cannot run it.
void probe(const Kernel& kernel) {
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, kernel.function));
}

}  // namespace
}  // namespace sell

PYBIND11_MODULE(_cuda, module) {
  sell::bind_kernels(module, &sell::launch);
  module.def("probe", &sell::probe);
  module.attr("toolkit_version") = CUDART_VERSION;
}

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

// An `early` kernel may start before the one ahead of it ends: see wait_for_stream.
void launch(const Kernel& kernel, void** arguments, unsigned blocks, unsigned block_x,
            unsigned block_y, unsigned shared_bytes, bool early, std::uintptr_t stream) {
  cudaLaunchAttribute attribute{};
  attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attribute.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{dim3(blocks), dim3(block_x, block_y),
                                  shared_bytes, reinterpret_cast<cudaStream_t>(stream),
                                  &attribute,   early};
  py::gil_scoped_release released;  // a launch waits when the stream's queue is full
  check(cudaLaunchKernelExC(&config, kernel.function, arguments));
}

// The compute capability for which the current GPU's code was written, such as 90. Raises if the
// driver is too old for this build, or the GPU cannot run it.
int compiled_for(const std::string& name) {
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, catalog().at(name).function));
  return attributes.ptxVersion;
}

void allow_shared_bytes(const std::string& name, int bytes) {
  check(cudaFuncSetAttribute(catalog().at(name).function,
                             cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
}

}  // namespace
}  // namespace sell

PYBIND11_MODULE(_cuda, module) {
  sell::bind_kernels(module, &sell::launch);
  module.def("compiled_for", &sell::compiled_for);
  module.def("allow_shared_bytes", &sell::allow_shared_bytes);
  module.attr("toolkit_version") = CUDART_VERSION;
}

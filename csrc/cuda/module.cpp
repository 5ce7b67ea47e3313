// sellgpu._cuda: the kernels that nvcc compiled, as functions that sellgpu._driver can launch.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <pybind11/pybind11.h>

#include "driver/api.hpp"
#include "kernel.hpp"

namespace sell {
std::vector<int> architectures();  // kernels.cu
}

namespace sell::driver {

static_assert(kPtxVersion == CU_FUNC_ATTRIBUTE_PTX_VERSION);
static_assert(kMaxDynamicSharedBytes == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
static_assert(kProgrammaticSerialization == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
static_assert(kCaptureActive == CU_STREAM_CAPTURE_STATUS_ACTIVE);
static_assert(kNoDestructorSync == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
static_assert(kMoveReference == CU_GRAPH_USER_OBJECT_MOVE);
static_assert(sizeof(LaunchAttribute) == sizeof(CUlaunchAttribute));
static_assert(offsetof(LaunchAttribute, value) == offsetof(CUlaunchAttribute, value));
static_assert(sizeof(LaunchConfig) == sizeof(CUlaunchConfig));
static_assert(offsetof(LaunchConfig, stream) == offsetof(CUlaunchConfig, hStream));
static_assert(sizeof(KernelNode) == sizeof(CUDA_KERNEL_NODE_PARAMS_v2));
static_assert(offsetof(KernelNode, arguments) == offsetof(CUDA_KERNEL_NODE_PARAMS, kernelParams));
#if CUDA_VERSION >= 12030
static_assert(sizeof(Edge) == sizeof(CUgraphEdgeData));
static_assert(kProgrammaticPort == CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC);
static_assert(kProgrammaticEdge == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC);
#endif

// Loads a kernel onto the current GPU. Raises if the driver is too old for this build, or the GPU
// cannot run it.
static Handle load(const std::string& name) {
  cudaFunction_t function;
  if (const cudaError_t status = cudaGetFuncBySymbol(&function, catalog().at(name).function)) {
    cudaGetLastError();  // or the next call would report it again
    throw std::runtime_error(std::string(cudaGetErrorName(status)) + ": " +
                             cudaGetErrorString(status));
  }
  return reinterpret_cast<Handle>(function);
}

}  // namespace sell::driver

PYBIND11_MODULE(_cuda, module) {
  module.def("load", &sell::driver::load);
  module.attr("toolkit_version") = CUDART_VERSION;
  pybind11::list tenths;
  for (const int hundredths : sell::architectures()) tenths.append(hundredths / 10);
  module.attr("architectures") = tenths;
}

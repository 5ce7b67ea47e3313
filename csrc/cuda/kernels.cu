// Lists all the device code. It is kept apart from pybind11, which nvcc would parse for every GPU.
#include <vector>

#include "catalog.hpp"
#include "core/assign.cuh"

namespace sell {

template <int BLOCKY>
void add_products(Catalog& kernels);  // products.cu
void add_strips(Catalog& kernels);    // strips.cu
void add_sweeps(Catalog& kernels);    // steps.cu

// As in 900 for compute capability 9.0. Only nvcc knows them, and the tests' shim has none.
#ifdef __CUDA_ARCH_LIST__
std::vector<int> architectures() { return {__CUDA_ARCH_LIST__}; }
#endif

Catalog make_catalog() {
  Catalog kernels = portable_kernels();
  SELL_ADD(assign, void);
  add_products<2>(kernels);
  add_products<4>(kernels);
  add_products<8>(kernels);
  add_products<16>(kernels);
  add_strips(kernels);
  add_sweeps(kernels);
  return kernels;
}

}  // namespace sell

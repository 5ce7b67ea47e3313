// Lists what only a GPU runs. It is kept apart from pybind11, which nvcc would parse for every GPU.
#include <vector>

#include "core/assign.cuh"
#include "listing.hpp"
#include "product/patch_product.cuh"

namespace sell {

template <int BLOCKY>
void add_products(Catalog& kernels);  // products.cu
void add_strips(Catalog& kernels);    // strips.cu

// As in 900 for compute capability 9.0. Only nvcc knows them, and the tests' shim has none.
#ifdef __CUDA_ARCH_LIST__
std::vector<int> architectures() { return {__CUDA_ARCH_LIST__}; }
#endif

Catalog make_catalog() {
  Catalog kernels;
  SELL_ADD(assign, void);
  add_products<2>(kernels);
  add_products<4>(kernels);
  add_products<8>(kernels);
  add_products<16>(kernels);
  add_strips(kernels);
#define SELL_ADD_PATCH_PRODUCT(Value, T) SELL_ADD(patch_product, Value, T);
  SELL_FOR_EACH_PRODUCT(SELL_ADD_PATCH_PRODUCT)
  return kernels;
}

}  // namespace sell

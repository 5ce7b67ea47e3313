// Lists all the device code. It is kept apart from pybind11, which nvcc would parse for every GPU.
#include "catalog.hpp"
#include "core/assign.cuh"

namespace sell {

template <int BLOCKY>
void add_products(Catalog& kernels);  // products.cu
void add_strips(Catalog& kernels);    // strips.cu
void add_sweeps(Catalog& kernels);    // steps.cu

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

// Instantiates the device code. Kept apart from pybind11, which nvcc would parse for every GPU.
#include "catalog.hpp"
#include "product.cuh"

namespace sell {

void add_sweeps(Catalog& kernels);  // steps.cu

Catalog make_catalog() {
  Catalog kernels = portable_kernels();
#define SELL_ADD_PRODUCT(Value, T) \
  SELL_ADD(product, Value, T, 2);  \
  SELL_ADD(product, Value, T, 4);  \
  SELL_ADD(product, Value, T, 8);  \
  SELL_ADD(product, Value, T, 16);
  SELL_FOR_EACH_PRODUCT(SELL_ADD_PRODUCT)
  add_sweeps(kernels);
  return kernels;
}

}  // namespace sell

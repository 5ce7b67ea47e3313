// Instantiates the product with one vector. It is the slowest kernel to compile, so the build takes
// this file once for each BLOCKY, side by side.
#include "listing.hpp"
#include "product/product.cuh"

namespace sell {

template <int BLOCKY>
void add_products(Catalog& kernels) {
  const std::string end = "," + std::to_string(BLOCKY) + ">";
#define SELL_ADD_PRODUCT(Value, T) \
  kernels["product<" #Value "," #T + end] = erase_type(product<Value, T, BLOCKY>);
  SELL_FOR_EACH_PRODUCT(SELL_ADD_PRODUCT)
  if constexpr (BLOCKY == 16) {
    SELL_ADD(product, float32, float32, 16, true);
    SELL_ADD(product, float32, float64, 16, true);
    SELL_ADD(product, float64, float64, 16, true);
  }
}

template void add_products<SELL_BLOCKY>(Catalog&);

}  // namespace sell

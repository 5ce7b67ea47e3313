// Instantiates the product with a block of vectors, and the copies that go with it.
#include "listing.hpp"
#include "product/block_product.cuh"
#include "product/interleave.cuh"

namespace sell {

void add_strips(Catalog& kernels) {
#define SELL_ADD_STRIPS(Value, T)          \
  SELL_ADD(block_product, Value, T, 2, 1); \
  SELL_ADD(block_product, Value, T, 4, 1); \
  SELL_ADD(block_product, Value, T, 8, 1); \
  SELL_ADD(block_product, Value, T, 1, 2); \
  SELL_ADD(block_product, Value, T, 1, 4);
  SELL_FOR_EACH_PRODUCT(SELL_ADD_STRIPS)
#define SELL_ADD_COPIES(T) \
  SELL_ADD(interleave, T); \
  SELL_ADD(deinterleave, T);
  SELL_FOR_EACH_TYPE(SELL_ADD_COPIES)
}

}  // namespace sell

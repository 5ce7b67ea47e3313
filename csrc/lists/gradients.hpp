// The gradient to a matrix's values.
#include "csr/sampled.cuh"
#include "listing.hpp"

namespace sell {

static void list_kernels(Catalog& kernels) {
#define SELL_ADD_TYPED(T) SELL_ADD(sample_product, T);
  SELL_FOR_EACH_TYPE(SELL_ADD_TYPED)
}

}  // namespace sell

// The products with the levels of a multigrid cycle.
#include "listing.hpp"
#include "precondition/csr_product.cuh"

namespace sell {

static void list_kernels(Catalog& kernels) {
#define SELL_ADD_WIDTHS(Value, T)      \
  SELL_ADD(multiply_csr, Value, T, 1); \
  SELL_ADD(multiply_csr, Value, T, 2);
  SELL_FOR_EACH_PRODUCT(SELL_ADD_WIDTHS)
  SELL_ADD(find_longest_row, void);
  SELL_ADD(round_to_single, void);
}

}  // namespace sell

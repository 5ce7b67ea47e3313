// Sums and products of CSR matrices, which are taken in double precision.
#include "csr/blocks.cuh"
#include "csr/products.cuh"
#include "listing.hpp"

namespace sell {

static void list_kernels(Catalog& kernels) {
  SELL_ADD(multiply_rows, float64);
  SELL_ADD(multiply_rows, complex128);
  SELL_ADD(count_multiplications, void);
  SELL_ADD(add_diagonal_of_product, float64);
  SELL_ADD(add_diagonal_of_product, complex128);
  SELL_ADD(add_rows, float64);
  SELL_ADD(add_rows, complex128);
  SELL_ADD(find_partial_block, void);
  SELL_ADD(number_blocks, void);
  SELL_ADD(outline_blocks, void);
  SELL_ADD(expand_outline, void);
  SELL_ADD(multiply_blocks, float64);
  SELL_ADD(multiply_blocks, complex128);
}

}  // namespace sell

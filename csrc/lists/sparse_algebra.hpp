// Sorts and transposes of CSR matrices, and their sums and products in double precision.
#include "csr/blocks.cuh"
#include "csr/permutation.cuh"
#include "csr/products.cuh"
#include "listing.hpp"

namespace sell {

static void list_kernels(Catalog& kernels) {
#define SELL_SIZED(kernel) \
  SELL_ADD(kernel, 4);     \
  SELL_ADD(kernel, 8);     \
  SELL_ADD(kernel, 16)
  SELL_ADD(measure_permuted, void);
  SELL_SIZED(sort_short_rows);
  SELL_ADD(key_long_rows, void);
  SELL_SIZED(move_long_rows);
  SELL_ADD(rank_in_columns, void);
  SELL_SIZED(move_to_columns);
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

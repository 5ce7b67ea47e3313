// Sums and products of CSR matrices, which are taken in double precision.
#include "csr/products.cuh"
#include "listing.hpp"

namespace sell {

static void list_kernels(Catalog& kernels) {
  SELL_ADD(multiply_rows, float64);
  SELL_ADD(multiply_rows, complex128);
  SELL_ADD(add_rows, float64);
  SELL_ADD(add_rows, complex128);
}

}  // namespace sell

// Rows and columns of a CSR matrix.
#include "csr/submatrix.cuh"
#include "listing.hpp"

namespace sell {

static void list_kernels(Catalog& kernels) {
  SELL_ADD(measure_taken_rows, void);
  SELL_ADD(count_taken_entries, void);
  SELL_ADD(list_taken_entries, void);
  SELL_ADD(find_descent, void);
}

}  // namespace sell

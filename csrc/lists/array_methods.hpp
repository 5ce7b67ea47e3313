// What a sparse array can do besides multiply: submatrices, stacking, scaling and norms.
#include "csr/entrywise.cuh"
#include "csr/stacking.cuh"
#include "csr/submatrix.cuh"
#include "listing.hpp"

namespace sell {

static void list_kernels(Catalog& kernels) {
  SELL_ADD(measure_taken_rows, void);
  SELL_ADD(count_taken_entries, void);
  SELL_ADD(list_taken_entries, void);
  SELL_ADD(find_descent, void);
  SELL_ADD(append_block_rows, void);
  SELL_ADD(place_block, 4);
  SELL_ADD(place_block, 8);
  SELL_ADD(place_block, 16);
#define SELL_ADD_TYPED(T)     \
  SELL_ADD(flag_nonzeros, T); \
  SELL_ADD(scale_entries, T); \
  SELL_ADD(take_row_norms, T);
  SELL_FOR_EACH_TYPE(SELL_ADD_TYPED)
}

}  // namespace sell

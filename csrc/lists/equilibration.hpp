// The row weights of the solvers' residual check, and their scaled corrections.
#include "listing.hpp"
#include "solvers/equilibration.cuh"

namespace sell {

static void list_kernels(Catalog& kernels) {
#define SELL_ADD_TYPED(T)        \
  SELL_ADD(add_to_row_norms, T); \
  SELL_ADD(scale_rows, T);       \
  SELL_ADD(clear_rounding_errors, T);
  SELL_FOR_EACH_TYPE(SELL_ADD_TYPED)
  SELL_ADD(scale_pivots, void);
  SELL_ADD(weigh_rows, void);
  SELL_ADD(weigh_penalties, void);
  SELL_ADD(weigh_huge_rows, void);
  SELL_ADD(vote_on_ties, void);
}

}  // namespace sell

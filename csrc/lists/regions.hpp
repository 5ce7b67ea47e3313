// The nearly insulated regions of a matrix, in which the solvers' check estimates the error.
#include "solvers/regions.cuh"

#include "listing.hpp"

namespace sell {

static void list_kernels(Catalog& kernels) {
#define SELL_ADD_TYPED(T)     \
  SELL_ADD(keep_balanced, T); \
  SELL_ADD(sum_regions, T);   \
  SELL_ADD(find_peaks, T);
  SELL_FOR_EACH_TYPE(SELL_ADD_TYPED)
  SELL_ADD(join_regions, float64);
  SELL_ADD(join_regions, complex128);
  SELL_ADD(measure_regions, float64);
  SELL_ADD(measure_regions, complex128);
  SELL_ADD(count_barrier_rows, float64);
  SELL_ADD(count_barrier_rows, complex128);
  SELL_ADD(label_regions, void);
  SELL_ADD(flag_insulated, void);
  SELL_ADD(weigh_members, void);
}

}  // namespace sell

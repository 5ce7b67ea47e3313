// The uncoupled parts of a system, of which `spsolve` solves the small ones again.
#include "solvers/uncoupled.cuh"

#include "listing.hpp"

namespace sell {

static void list_kernels(Catalog& kernels) {
#define SELL_ADD_TYPED(T)           \
  SELL_ADD(find_least_nonzero, T);  \
  SELL_ADD(find_peaks_of_parts, T); \
  SELL_ADD(scale_small_parts, T);   \
  SELL_ADD(merge_small_parts, T);
  SELL_FOR_EACH_TYPE(SELL_ADD_TYPED)
  SELL_ADD(join_coupled, float64);
  SELL_ADD(join_coupled, complex128);
}

}  // namespace sell

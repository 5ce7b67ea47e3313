// The set-up of the preconditioners that scale by the diagonal.
#include "listing.hpp"
#include "precondition/diagonal.cuh"

namespace sell {

static void list_kernels(Catalog& kernels) {
#define SELL_ADD_TYPED(T)          \
  SELL_ADD(add_row_magnitudes, T); \
  SELL_ADD(invert_diagonal, T);    \
  SELL_ADD(bound_spectrum, T);     \
  SELL_ADD(start_lanczos, T);
  SELL_FOR_EACH_TYPE(SELL_ADD_TYPED)
}

}  // namespace sell

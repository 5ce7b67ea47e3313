// The kernels of products on MPI ranks.
#include "listing.hpp"
#include "steps/border.cuh"

namespace sell {

static void list_kernels(Catalog& kernels) {
#define SELL_ADD_TYPED(T) SELL_ADD(add_border_with_dot, T);
  SELL_FOR_EACH_TYPE(SELL_ADD_TYPED)
}

}  // namespace sell

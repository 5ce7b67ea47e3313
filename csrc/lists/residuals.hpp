// The norms that the solvers' residual check takes.
#include "solvers/residuals.cuh"

#include "listing.hpp"

namespace sell {

static void list_kernels(Catalog& kernels) {
#define SELL_ADD_TYPED(T)        \
  SELL_ADD(times_noise, T);      \
  SELL_ADD(sweep, FourNorms<T>); \
  SELL_ADD(sweep_columns, FourNorms<T>);
  SELL_FOR_EACH_TYPE(SELL_ADD_TYPED)
}

}  // namespace sell

// The steps of lsqr, which takes one right-hand side, in double precision.
#include "listing.hpp"
#include "solvers/lsqr.cuh"

namespace sell {

static void list_kernels(Catalog& kernels) {
#define SELL_ADD_STEP(S)       \
  SELL_ADD(sweep, S<float64>); \
  SELL_ADD(sweep, S<complex128>);
  SELL_ADD_STEP(LsqrRight)
  SELL_ADD_STEP(LsqrVariance)
  SELL_ADD_STEP(LsqrUpdate)
}

}  // namespace sell

// The steps of the linear solvers, for many right-hand sides.
#include "listing.hpp"
#include "solvers/bicgstab.cuh"
#include "solvers/cg.cuh"
#include "solvers/gmres.cuh"
#include "solvers/lsmr.cuh"
#include "solvers/minres.cuh"
#include "steps/vector_steps.cuh"

namespace sell {

#define SELL_DOUBLE(S)                 \
  SELL_ADD(sweep_columns, S<float64>); \
  SELL_ADD(sweep_columns, S<complex128>);
#define SELL_ALL(S)                    \
  SELL_DOUBLE(S)                       \
  SELL_ADD(sweep_columns, S<float32>); \
  SELL_ADD(sweep_columns, S<complex64>);

static void list_kernels(Catalog& kernels) {
  // clang-format off
  SELL_ALL(SquaresByClass) SELL_ALL(ScaleColumns) SELL_ALL(Start)
  SELL_ALL(CgRho) SELL_ALL(CgAlpha) SELL_ALL(CgResidual) SELL_ALL(CgAdvance)
  SELL_ALL(BicgstabBegin) SELL_ALL(BicgstabDirection) SELL_ALL(BicgstabAlpha)
  SELL_ALL(BicgstabHalf) SELL_ALL(BicgstabOmega) SELL_ALL(BicgstabUpdate)
  SELL_ALL(MinresBeta) SELL_ALL(MinresFirst) SELL_ALL(MinresAlpha) SELL_ALL(MinresLanczos)
  SELL_ALL(MinresUpdate)
  SELL_ALL(GmresNorm) SELL_ALL(GmresNormalise) SELL_ALL(GmresProject)
  SELL_ALL(GmresOrthogonalise) SELL_ALL(GmresAccumulate)
  SELL_DOUBLE(LsmrLeft) SELL_DOUBLE(LsmrRight) SELL_DOUBLE(LsmrUpdate)
  // clang-format on
}

}  // namespace sell

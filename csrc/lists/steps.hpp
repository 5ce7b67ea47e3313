// The steps of the vector operations and of the linear solvers.
#include "solvers/bicgstab.cuh"
#include "listing.hpp"
#include "solvers/cg.cuh"
#include "solvers/gmres.cuh"
#include "solvers/lsmr.cuh"
#include "solvers/minres.cuh"
#include "steps/vector_steps.cuh"

namespace sell {

#define SELL_STEP(S, T) SELL_ADD(sweep, S<T>);
#define SELL_REAL(S)    \
  SELL_STEP(S, float32) \
  SELL_STEP(S, float64)
#define SELL_DOUBLE(S)  \
  SELL_STEP(S, float64) \
  SELL_STEP(S, complex128)
#define SELL_ALL(S)       \
  SELL_REAL(S)            \
  SELL_STEP(S, complex64) \
  SELL_STEP(S, complex128)

static void list_kernels(Catalog& kernels) {
  // clang-format off
  SELL_ALL(Fill) SELL_ALL(LinearSum) SELL_ALL(Multiply) SELL_ALL(Divide) SELL_ALL(Scale)
  SELL_ALL(Abs) SELL_ALL(Reciprocal) SELL_ALL(AddConst) SELL_ALL(Compare)
  SELL_ALL(Dot) SELL_ALL(MaxNorm) SELL_ALL(L1Norm) SELL_REAL(Min) SELL_REAL(MinQuotient)
  SELL_ALL(Squares) SELL_ALL(Norm) SELL_ALL(MaskedSquares) SELL_ALL(MaskedNorm)
  SELL_ALL(InvTest) SELL_REAL(ConstraintMask) SELL_ALL(LinearCombination)
  SELL_ALL(SquaresByClass) SELL_ALL(Start)
  SELL_ALL(CgRho) SELL_ALL(CgAlpha) SELL_ALL(CgResidual) SELL_ALL(CgAdvance)
  SELL_ALL(BicgstabBegin) SELL_ALL(BicgstabDirection) SELL_ALL(BicgstabAlpha)
  SELL_ALL(BicgstabHalf) SELL_ALL(BicgstabOmega) SELL_ALL(BicgstabUpdate)
  SELL_ALL(MinresBeta) SELL_ALL(MinresFirst) SELL_ALL(MinresAlpha) SELL_ALL(MinresLanczos)
  SELL_ALL(MinresUpdate)
  SELL_ALL(GmresNorm) SELL_ALL(GmresNormalise) SELL_ALL(GmresProject)
  SELL_ALL(GmresExtend) SELL_ALL(GmresOrthogonalise) SELL_ALL(GmresAccumulate)
  SELL_DOUBLE(LsmrLeft) SELL_DOUBLE(LsmrRight) SELL_DOUBLE(LsmrUpdate)
  // clang-format on
}

}  // namespace sell

// The steps of the vector operations and of the linear solvers.
#include "solver_steps.hpp"

namespace sell {

#define SELL_STEP(S, T) SELL_ADD(sweep, S<T>);
#define SELL_REAL(S)    \
  SELL_STEP(S, float32) \
  SELL_STEP(S, float64)
#define SELL_DOUBLE(S)  \
  SELL_STEP(S, float64) \
  SELL_STEP(S, complex128)

static void list_kernels(Catalog& kernels) {
  // clang-format off
  SELL_ALL(Fill) SELL_ALL(LinearSum) SELL_ALL(Multiply) SELL_ALL(Divide) SELL_ALL(Scale)
  SELL_ALL(Abs) SELL_ALL(Reciprocal) SELL_ALL(AddConst) SELL_ALL(Compare)
  SELL_ALL(Dot) SELL_ALL(MaxNorm) SELL_ALL(L1Norm) SELL_REAL(Min) SELL_REAL(MinQuotient)
  SELL_ALL(Squares) SELL_ALL(Norm) SELL_ALL(MaskedSquares) SELL_ALL(MaskedNorm)
  SELL_DOUBLE(FullRangeDot) SELL_DOUBLE(FullRangeNorm) SELL_DOUBLE(FullRangeMaskedNorm)
  SELL_ALL(InvTest) SELL_REAL(ConstraintMask) SELL_ALL(LinearCombination)
  SELL_ALL(GmresExtend) SELL_SOLVER_STEPS
  // clang-format on
}

}  // namespace sell

// The steps of the linear solvers, for many right-hand sides.
#include "solver_steps.hpp"

namespace sell {

#define SELL_STEP(S, T) SELL_ADD(sweep_columns, S<T>);

static void list_kernels(Catalog& kernels) {
  SELL_ALL(ScaleColumns)
  SELL_SOLVER_STEPS
}

}  // namespace sell

// The form in which a multigrid cycle keeps its levels.
#include "precondition/jagged.cuh"

#include "listing.hpp"

namespace sell {

static void list_kernels(Catalog& kernels) {
#define SELL_ADD_WIDTHS(Value, T)         \
  SELL_ADD(multiply_jagged, Value, T, 1); \
  SELL_ADD(multiply_jagged, Value, T, 4);
  SELL_FOR_EACH_PRODUCT(SELL_ADD_WIDTHS)
  SELL_ADD(move_jagged, float32, float32);
  SELL_ADD(move_jagged, float32, float64);
  SELL_ADD(move_jagged, float64, float32);
  SELL_ADD(move_jagged, float64, float64);
  SELL_ADD(find_longest_row, void);
}

}  // namespace sell

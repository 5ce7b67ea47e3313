// A matrix's properties, block_jacobi and ilu, whose set-up is in double precision.
#include "listing.hpp"
#include "precondition/blocks.cuh"
#include "precondition/factors.cuh"
#include "precondition/matching.cuh"
#include "precondition/stages.cuh"

namespace sell {

static void list_kernels(Catalog& kernels) {
#define SELL_ADD_WIDE(kernel) \
  SELL_ADD(kernel, float64);  \
  SELL_ADD(kernel, complex128);
#define SELL_ADD_SUBSTITUTE(Value, T) SELL_ADD(substitute, Value, T);
  SELL_ADD_WIDE(check_diagonal)
  SELL_ADD_WIDE(check_magnitudes)
  SELL_ADD_WIDE(check_symmetry)
  SELL_ADD_WIDE(find_row_maxima)
  SELL_ADD_WIDE(open_auction)
  SELL_ADD(make_bids, void);
  SELL_ADD(award_bids, void);
  SELL_ADD(close_auction, void);
  SELL_ADD_WIDE(position_rows)
  SELL_ADD(take_triangle, int32);
  SELL_ADD(take_triangle, int64);
  SELL_ADD(queue_first_rows, void);
  SELL_ADD(colour_rows, void);
  SELL_ADD_WIDE(load_factors)
  SELL_ADD_WIDE(eliminate)
  SELL_ADD_WIDE(store_factors)
  SELL_FOR_EACH_PRODUCT(SELL_ADD_SUBSTITUTE)
  SELL_ADD(flag_chains, void);
  SELL_ADD(find_gaps, void);
  SELL_ADD(flag_new_patterns, void);
  SELL_ADD(cut_blocks, void);
  SELL_ADD_WIDE(load_blocks)
  SELL_ADD_WIDE(eliminate_in_blocks)
  SELL_ADD_WIDE(store_blocks)
}

}  // namespace sell

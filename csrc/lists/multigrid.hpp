// Multigrid's set-up.
#include "listing.hpp"
#include "multigrid/aggregation.cuh"
#include "multigrid/coarsest.cuh"
#include "multigrid/components.cuh"
#include "multigrid/interpolation.cuh"

namespace sell {

static void list_kernels(Catalog& kernels) {
#define SELL_UNTYPED(kernel) SELL_ADD(kernel, void);
#define SELL_DOUBLE(kernel)  \
  SELL_ADD(kernel, float64); \
  SELL_ADD(kernel, complex128);
  // clang-format off
  SELL_DOUBLE(sum_level_rows) SELL_DOUBLE(take_roots) SELL_DOUBLE(compare_sums)
  SELL_DOUBLE(invert_better_sums) SELL_DOUBLE(split_off_ghosts) SELL_DOUBLE(invert_dense)

  SELL_DOUBLE(vote_on_smoothness) SELL_DOUBLE(take_scales) SELL_DOUBLE(scale_both_sides)
  SELL_DOUBLE(find_strong) SELL_UNTYPED(prioritise_nodes) SELL_UNTYPED(choose_coarse)
  SELL_DOUBLE(find_parents) SELL_DOUBLE(interpolate) SELL_DOUBLE(list_parents)

  SELL_DOUBLE(vote_on_components) SELL_DOUBLE(separate_components)
  SELL_DOUBLE(weigh_blocks) SELL_UNTYPED(drop_weak)
  SELL_UNTYPED(spread_priorities) SELL_UNTYPED(choose_roots)
  SELL_UNTYPED(join_roots) SELL_UNTYPED(join_neighbours) SELL_DOUBLE(orthonormalise)
  SELL_DOUBLE(list_tentative) SELL_DOUBLE(make_smoothing) SELL_UNTYPED(list_rigid_motions)
  // clang-format on
}

}  // namespace sell

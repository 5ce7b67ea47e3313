// The set-up of the auxiliary spaces for edge elements.
#include "listing.hpp"
#include "multigrid/edges.cuh"

namespace sell {

static void list_kernels(Catalog& kernels) {
  SELL_ADD(read_edges, void);
  SELL_ADD(scale_edges, void);
  SELL_ADD(count_free_ends, void);
  SELL_ADD(list_transfers, void);
  SELL_ADD(weigh_by_tangents, void);
  SELL_ADD(count_balanced_rows, void);
  SELL_ADD(measure_cancellation, void);
  SELL_ADD(remove_rounding, void);
  SELL_ADD(vote_on_quadrant, void);
  SELL_ADD(add_complex_parts, void);
}

}  // namespace sell

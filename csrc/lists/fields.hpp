// The set-up of field_split.
#include "multigrid/fields.cuh"

#include "listing.hpp"

namespace sell {

static void list_kernels(Catalog& kernels) {
#define SELL_ADD_TYPED(T)          \
  SELL_ADD(label_fields, T);       \
  SELL_ADD(make_probes, T);        \
  SELL_ADD(count_unrelaxed, T);    \
  SELL_ADD(flag_sliver_rows, T);   \
  SELL_ADD(weigh_by_responses, T); \
  SELL_ADD(vote_on_saddle, T);
  SELL_ADD_TYPED(float64)
  SELL_ADD_TYPED(complex128)
}

}  // namespace sell

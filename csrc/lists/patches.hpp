// The conversion to patches, and the way back.
#include "sell/fill_patches.cuh"
#include "sell/partition.cuh"
#include "sell/patch_entries.cuh"

#include "listing.hpp"

namespace sell {

static void list_kernels(Catalog& kernels) {
  SELL_ADD(average_points, void);
  SELL_ADD(measure_spreads, void);
  SELL_ADD(key_parts, void);
  SELL_ADD(nodes_of_keys, void);
  SELL_ADD(find_addresses, void);
  SELL_ADD(key_halo, void);
  SELL_ADD(rank_in_patches, void);
  SELL_ADD(assign_lanes, void);
  SELL_ADD(measure_patch_rows, void);
  SELL_ADD(list_patch_entries, void);
#define SELL_ADD_TYPED(T)           \
  SELL_ADD(sample_pairs, T);        \
  SELL_ADD(pair_entries, T);        \
  SELL_ADD(fill_patches, T);        \
  SELL_ADD(read_patch_diagonal, T); \
  SELL_ADD(copy_patch_values, T);
  SELL_FOR_EACH_TYPE(SELL_ADD_TYPED)
#define SELL_ADD_REFILL(Value, Given)             \
  SELL_ADD(refill_patches, Value, Given, uint32); \
  SELL_ADD(refill_patches, Value, Given, uint64);
  SELL_ADD_REFILL(float32, float32)
  SELL_ADD_REFILL(float32, float64)
  SELL_ADD_REFILL(float64, float64)
  SELL_ADD_REFILL(complex64, float32)
  SELL_ADD_REFILL(complex64, float64)
  SELL_ADD_REFILL(complex128, float64)
}

}  // namespace sell

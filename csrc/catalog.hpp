// The instantiations that are compiled ahead of time.
#pragma once

#include "assembly/elements.cuh"
#include "sell/encode.cuh"
#include "core/combine.cuh"
#include "core/primitives.cuh"
#include "listing.hpp"
#include "sell/expand.cuh"
#include "sell/fill.cuh"
#include "sell/tables.cuh"
#include "csr/pattern.cuh"
#include "csr/terms.cuh"
#include "product/side_passes.cuh"

namespace sell {

inline void add_primitives(Catalog& kernels) {
#define SELL_ADD_MOVES(size)      \
  SELL_ADD(fill, size);           \
  SELL_ADD(gather, size, int32);  \
  SELL_ADD(gather, size, int64);  \
  SELL_ADD(scatter, size, int32); \
  SELL_ADD(scatter, size, int64)
  SELL_ADD_MOVES(1);
  SELL_ADD_MOVES(4);
  SELL_ADD_MOVES(8);
  SELL_ADD_MOVES(16);
  SELL_ADD(count_up, int32);
  SELL_ADD(count_up, int64);
  SELL_ADD(list_flagged, void);
  SELL_ADD(pack_digits, int32);
  SELL_ADD(pack_digits, int64);
  SELL_ADD(unpack_places, void);
}

// The kernels written with for_each, which every back end has.
inline Catalog portable_kernels() {
  Catalog kernels;
  add_primitives(kernels);
  SELL_ADD(cut_into_panels, void);
  SELL_ADD(survey_groups, void);
  SELL_ADD(assign_rows, void);
  SELL_ADD(mark_runs, void);
  SELL_ADD(measure_rows, void);
  SELL_ADD(bound_groups, void);
  SELL_ADD(point_at_groups, void);
  SELL_ADD(expand_slices, void);
  SELL_ADD(redirect, void);
  SELL_ADD(map_chunks, void);
  SELL_ADD(find_rows, void);
  SELL_ADD(find_entries, void);
#define SELL_ADD_INDEXED(Index)                 \
  SELL_ADD(sum_terms, float32, float32, Index); \
  SELL_ADD(sum_terms, float32, float64, Index); \
  SELL_ADD(sum_terms, float64, float64, Index); \
  SELL_ADD(reorder_terms, Index);
  SELL_ADD_INDEXED(uint32)
  SELL_ADD_INDEXED(uint64)
#define SELL_ADD_TYPED(T)        \
  SELL_ADD(choose_encodings, T); \
  SELL_ADD(measure_slices, T);   \
  SELL_ADD(place_slices, T);     \
  SELL_ADD(entries_to_sell, T);  \
  SELL_ADD(entries_to_csr, T);   \
  SELL_ADD(sample_symmetry, T);  \
  SELL_ADD(fill_bands, T);       \
  SELL_ADD(check_bands, T);      \
  SELL_ADD(number_values, T);    \
  SELL_ADD(write_groups, T);     \
  SELL_ADD(expand_values, T);    \
  SELL_ADD(element_matrices, T); \
  SELL_ADD(combine, T);          \
  SELL_ADD(gather_hot, T);       \
  SELL_ADD(sum_panels, T);
  SELL_FOR_EACH_TYPE(SELL_ADD_TYPED)
  return kernels;
}

}  // namespace sell

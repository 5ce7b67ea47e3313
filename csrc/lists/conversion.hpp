// The primitives, and what reads, converts and assembles a matrix.
#include "assembly/elements.cuh"
#include "sell/column_values.cuh"
#include "sell/encode.cuh"
#include "core/combine.cuh"
#include "core/primitives.cuh"
#include "listing.hpp"
#include "sell/diagonal.cuh"
#include "sell/expand.cuh"
#include "sell/fill.cuh"
#include "sell/locality.cuh"
#include "sell/ordering.cuh"
#include "sell/tables.cuh"
#include "csr/bits.cuh"
#include "csr/checks.cuh"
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
#define SELL_ADD_POSITIONAL(Index)      \
  SELL_ADD(count_up, Index);            \
  SELL_ADD(flag_runs, Index);           \
  SELL_ADD(count_below, Index);         \
  SELL_ADD(find_outside, Index);        \
  SELL_ADD(pack_digits, Index, uint32); \
  SELL_ADD(pack_digits, Index, uint64)
  SELL_ADD_POSITIONAL(int32);
  SELL_ADD_POSITIONAL(int64);
  SELL_ADD(list_flagged, void);
  SELL_ADD(unpack_places, uint32);
  SELL_ADD(unpack_places, uint64);
  SELL_ADD(enter_hashes, void);
  SELL_ADD(look_up_hashes, void);
}

inline void add_csr_kernels(Catalog& kernels) {
  SELL_ADD(find_rows, void);
  SELL_ADD(find_entries, void);
  SELL_ADD(find_diagonal, void);
  SELL_ADD(find_inexact, int64);
  SELL_ADD(find_inexact, uint64);
  SELL_ADD(find_large, void);
  SELL_ADD(columns_of_keys, void);
#define SELL_ADD_READING(Index)          \
  SELL_ADD(check_pattern, Index);        \
  SELL_ADD(find_triplets, Index, int32); \
  SELL_ADD(find_triplets, Index, int64); \
  SELL_ADD(make_keys, Index)
  SELL_ADD_READING(int32);
  SELL_ADD_READING(int64);
#define SELL_ADD_UNSIGNED(Word)                \
  SELL_ADD(find_difference, Word);             \
  SELL_ADD(negate_odd_words, Word);            \
  SELL_ADD(sum_terms, float32, float32, Word); \
  SELL_ADD(sum_terms, float32, float64, Word); \
  SELL_ADD(sum_terms, float64, float64, Word); \
  SELL_ADD(sign_terms, Word);                  \
  SELL_ADD(count_reordered_terms, Word);       \
  SELL_ADD(reorder_terms, Word)
  SELL_ADD_UNSIGNED(uint32);
  SELL_ADD_UNSIGNED(uint64);
}

inline void add_ordering(Catalog& kernels) {
  SELL_ADD(sample_balls, void);
  SELL_ADD(grow_cells, void);
  SELL_ADD(flag_seeds, void);
  SELL_ADD(number_cells, void);
  SELL_ADD(link_cells, void);
  SELL_ADD(key_nodes, void);
}

inline void add_column_values(Catalog& kernels) {
#define SELL_ADD_COLUMN_VALUES(Value)               \
  SELL_ADD(take_column_values, Value);              \
  SELL_ADD(check_column_values, Value);             \
  SELL_ADD(scale_by_column_values, Value, float64); \
  SELL_ADD(scale_by_column_values, Value, complex128)
  SELL_ADD_COLUMN_VALUES(float32);
  SELL_ADD_COLUMN_VALUES(float64);
  SELL_ADD(scale_by_column_values, float32, float32);
  SELL_ADD(scale_by_column_values, float32, complex64);
}

static void list_kernels(Catalog& kernels) {
  add_primitives(kernels);
  add_csr_kernels(kernels);
  add_ordering(kernels);
  add_column_values(kernels);
  SELL_ADD(cut_into_panels, void);
  SELL_ADD(sample_sectors, void);
  SELL_ADD(sample_scatter, void);
  SELL_ADD(find_longest, void);
  SELL_ADD(rank_in_windows, void);
  SELL_ADD(survey_groups, void);
  SELL_ADD(assign_rows, void);
  SELL_ADD(mark_runs, void);
  SELL_ADD(measure_rows, void);
  SELL_ADD(bound_groups, void);
  SELL_ADD(point_at_groups, void);
  SELL_ADD(expand_slices, void);
  SELL_ADD(map_chunks, void);
#define SELL_ADD_TYPED(T)            \
  SELL_ADD(choose_encodings, T);     \
  SELL_ADD(measure_slices, T);       \
  SELL_ADD(place_slices, T);         \
  SELL_ADD(entries_to_sell, T);      \
  SELL_ADD(entries_to_csr, T);       \
  SELL_ADD(read_diagonal, T);        \
  SELL_ADD(sample_symmetry, T);      \
  SELL_ADD(fill_bands, T);           \
  SELL_ADD(check_bands, T);          \
  SELL_ADD(number_values, T);        \
  SELL_ADD(find_irregular, T);       \
  SELL_ADD(write_groups, T);         \
  SELL_ADD(expand_values, T);        \
  SELL_ADD(redirect, T);             \
  SELL_ADD(element_matrices, T);     \
  SELL_ADD(multiply_by_diagonal, T); \
  SELL_ADD(combine, T);              \
  SELL_ADD(gather_hot, T);           \
  SELL_ADD(sum_panels, T);
  SELL_FOR_EACH_TYPE(SELL_ADD_TYPED)
}

}  // namespace sell

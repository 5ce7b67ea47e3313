"""Which kernels the `cupy` back end compiles together, since a call that needs one needs most.

Any other kernel is a module of its own. No module depends on the calls before it, so CuPy's cache
on disk finds each one again.
"""

from __future__ import annotations

import re

_VALUE_TYPE = re.compile(r"(float|complex)\d+")

# T stands for a value type, and a name with no arguments has the argument `void`.
MODULES = {
    "reading and slicing": """
        assign fill<8> check_pattern<int32> find_longest survey_groups assign_rows enter_hashes
        look_up_hashes map_chunks mark_runs sample_scatter""",
    "encoding": """
        sample_symmetry<T> choose_encodings<T> measure_slices<T> place_slices<T>
        entries_to_sell<T>""",
    "sorting": """
        pack_digits<int32,uint32> pack_digits<int32,uint64> pack_digits<int64,uint32>
        pack_digits<int64,uint64> unpack_places<uint32> unpack_places<uint64> gather<4,int64>
        gather<8,int64> count_below<int32> flag_runs<int64> list_flagged rank_in_windows
        sample_sectors find_triplets<int32,int32>""",
    "transposing": "measure_rows find_rows find_difference<uint32> find_difference<uint64>",
    "ordering": """
        grow_cells flag_seeds number_cells link_cells key_nodes""",
    "sorting rows": "measure_permuted sort_short_rows<8> rank_in_columns move_to_columns<8>",
    "partition": """
        average_points measure_spreads key_parts nodes_of_keys find_addresses key_halo
        rank_in_patches assign_lanes count_below<int64>""",
    "patches": """
        sample_pairs<T> pair_entries<T> fill_patches<T> read_patch_diagonal<T>
        copy_patch_values<T>""",
    "entries of patches": "measure_patch_rows list_patch_entries",
    "bands": "fill_bands<T> check_bands<T>",
    "tables": "number_values<T> find_irregular<T> write_groups<T>",
    "column values": "take_column_values<T> check_column_values<T>",
    "groups of tables": "bound_groups point_at_groups",
    "smoothers": "add_row_magnitudes<T> bound_spectrum<T> start_lanczos<T>",
    "multigrid levels": "sum_level_rows<T> compare_sums<T> invert_better_sums<T> take_roots<T>",
    "interpolation": """
        vote_on_smoothness<T> find_strong<T> find_parents<T> interpolate<T> list_parents<T>""",
    "coarse nodes": "prioritise_nodes choose_coarse",
    "blocks": "find_partial_block outline_blocks expand_outline",
    "aggregates": "drop_weak spread_priorities choose_roots join_roots join_neighbours",
    "smoothed aggregation": """
        weigh_blocks<T> orthonormalise<T> list_tentative<T> make_smoothing<T>""",
    "edges": """
        read_edges scale_edges count_free_ends list_transfers weigh_by_tangents
        count_balanced_rows measure_cancellation remove_rounding""",
    "fields": """
        label_fields<T> make_probes<T> count_unrelaxed<T> weigh_by_responses<T> vote_on_saddle<T>
        flag_sliver_rows<T>""",
    "components": "vote_on_components<T> separate_components<T>",
    "properties": "check_diagonal<T> check_magnitudes<T> check_symmetry<T>",
    "stages": "take_triangle<int32> take_triangle<int64> queue_first_rows colour_rows",
    "elimination": """
        find_row_maxima<T> position_rows<T> load_factors<T> eliminate<T> store_factors<T>""",
    "auction": "make_bids award_bids close_auction",
    "finding blocks": "flag_chains find_gaps flag_new_patterns cut_blocks",
    "diagonal blocks": "load_blocks<T> eliminate_in_blocks<T> store_blocks<T>",
    "panels": """
        inner_products<T> recombine<T,false> recombine<T,true> gram_schmidt_weights<T>""",
    "residual checks": """
        add_to_row_norms<T> scale_rows<T> clear_rounding_errors<T> times_noise<T>
        sweep<FourNorms<T>> keep_balanced<T>""",
    "regions": "join_regions<T> measure_regions<T> count_barrier_rows<T>",
    "listing regions": "label_regions flag_insulated weigh_members",
    "errors in regions": "sum_regions<T> find_peaks<T>",
    "small parts": "find_peaks_of_parts<T> scale_small_parts<T> merge_small_parts<T>",
    "row weights": "scale_pivots weigh_rows weigh_penalties weigh_huge_rows vote_on_ties",
    "cg": """
        sweep<CgRho<T>> sweep<CgAlpha<T>> sweep<CgResidual<T>> sweep<CgAdvance<T>>""",
}


def members(module: str, value_type: str) -> list[str]:
    names = MODULES[module].replace("<T", f"<{value_type}").split()
    return [name if "<" in name else f"{name}<void>" for name in names]


def compiled_with(name: str) -> list[str]:
    """Returns the instantiations in the module that has this one."""
    value_type = found[0] if (found := _VALUE_TYPE.search(name)) else "T"
    candidates = (members(module, value_type) for module in MODULES)
    return next((names for names in candidates if name in names), [name])

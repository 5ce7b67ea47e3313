from dataclasses import replace

import numpy as np
import pytest

from sellgpu._backends.limits import DeviceLimits
from sellgpu._sell import launch_plan, plan
from sellgpu._sell.layout import Access, Profile, Sharing

H100 = DeviceLimits(132, 2048, 32, 65536, 228 << 10, 50 << 20)
T4 = DeviceLimits(40, 1024, 16, 65536, 64 << 10, 4 << 20)
A100 = DeviceLimits(108, 2048, 32, 65536, 164 << 10, 40 << 20)
L4 = DeviceLimits(58, 1536, 24, 65536, 100 << 10, 48 << 20)
RTX_4090 = DeviceLimits(128, 1536, 24, 65536, 100 << 10, 72 << 20)
CARDS = [H100, T4, A100, L4, RTX_4090]
FEW_BLOCKS = DeviceLimits(10, 1024, 2, 65536, 64 << 10, 4 << 20)
ODD_THREADS = DeviceLimits(10, 768, 16, 65536, 64 << 10, 4 << 20)
DEVICES = [*CARDS, FEW_BLOCKS, ODD_THREADS]


def even(count, width):
    return Profile(count, count * width, count * width, width)


@pytest.mark.parametrize(
    ("limits", "warps"), [(H100, 32), (T4, 32), (FEW_BLOCKS, 32), (ODD_THREADS, 24)]
)
def test_the_fewest_threads_idle(limits, warps):
    assert limits.resident_warps(launch_plan.choose_tiling(even(10**5, 7), limits).blocky) == warps


def test_resident_warps_obey_each_limit():
    assert FEW_BLOCKS.resident_warps(4) == 8
    assert ODD_THREADS.resident_warps(16) == 16
    assert DeviceLimits(1, 2048, 32, 16384, 0, 0).resident_warps(2) == 8


@pytest.mark.parametrize("limits", DEVICES)
@pytest.mark.parametrize("slices", [60, 313, 1000, 10**4, 10**6])
def test_every_multiprocessor_gets_a_block(limits, slices):
    assert launch_plan.choose_tiling(even(slices, 5), limits).blocks >= limits.multiprocessors


def test_what_the_user_gave_stays():
    tiling = launch_plan.choose_tiling(even(100, 5), H100, blocky=4, chunks_per_block=7)
    assert (tiling.blocky, tiling.chunks_per_block, tiling.chunks, tiling.blocks) == (4, 7, 125, 18)


def test_slices_are_lowered_only_for_few_long_rows():
    assert plan.choose_slice_height(10**6, 80, H100) == 32
    assert plan.choose_slice_height(5000, 7, H100) == 32
    assert plan.choose_slice_height(5000, 80, H100) == 4


def sigma_for(work, limits=H100, access=Access.LOCAL):
    return plan.choose_sigma(10**8, 30, access, 8, limits, work)


def test_sigma_is_no_larger_than_pays():
    assert sigma_for(lambda sigma: 1.02) == 1
    assert sigma_for(lambda sigma: 2.0 if sigma < 1024 else 1.0) == 1024


@pytest.mark.parametrize("limits", CARDS)
def test_scattered_rows_are_sorted_within_the_row_buffer_if_that_costs_little(limits):
    work = {1: 2.0, 256: 1.3, 1024: 1.06, 4096: 1.0}.get
    assert sigma_for(work, limits) == 4096
    assert sigma_for(work, limits, Access.SCATTERED) == (4096 if limits is H100 else 1024)


@pytest.mark.parametrize("limits", CARDS)
@pytest.mark.parametrize("itemsize", [4, 8, 16])
@pytest.mark.parametrize("access", [Access.SCATTERED, Access.HOT])
def test_every_card_uses_shared_memory_and_still_runs_all_its_blocks(limits, itemsize, access):
    hot = plan.hot_capacity(itemsize, limits) if access is Access.HOT else 0
    profile = replace(even(10**5, 16), access=access, sigma=1024, hot_columns=hot)
    tiling = launch_plan.choose_tiling(profile, limits)
    use = launch_plan.choose_cache_use(profile, tiling, itemsize, limits)
    assert (use.shared_hot if hot else use.buffered_rows) >= 512
    needed = use.shared_bytes(itemsize) + launch_plan.static_shared_bytes(tiling.blocky, itemsize)
    assert needed * limits.resident_blocks(tiling.blocky) <= limits.l1_bytes


def is_one_wave(tiling, limits):
    return tiling.blocks <= limits.multiprocessors * limits.resident_blocks(tiling.blocky)


@pytest.mark.parametrize("limits", CARDS)
def test_an_x_that_outgrows_l2_is_swept_from_top_to_bottom(limits):
    profile = replace(even(10**6, 7), x_bytes=limits.l2_bytes // 4)
    tiling = launch_plan.choose_tiling(profile, limits)
    assert is_one_wave(tiling, limits)
    assert not launch_plan.choose_tiling(even(6 * 32 * tiling.blocks, 7), limits).turn
    profile = replace(profile, x_bytes=limits.l2_bytes, sigma=4096)
    tiling = launch_plan.choose_tiling(profile, limits)
    assert is_one_wave(tiling, limits)
    assert tiling.turn == 4096 // 32
    assert (
        launch_plan.choose_tiling(profile, limits, tiling.blocky, tiling.chunks_per_block) == tiling
    )
    assert not launch_plan.choose_tiling(profile, limits, chunks_per_block=3).turn
    tiling = launch_plan.choose_tiling(replace(profile, widest=10**5), limits)
    assert not is_one_wave(tiling, limits)
    assert not tiling.turn


@pytest.mark.parametrize("limits", CARDS)
def test_narrow_slices_get_more_warps_where_a_card_has_room(limits):
    narrow = even(10**6, 3)
    tiling = launch_plan.choose_tiling(narrow, limits)
    assert tiling.light == (limits is not T4)
    assert tiling.blocks == limits.multiprocessors * (2 if limits is T4 else 3)
    assert is_one_wave(launch_plan.tiling_for(np.dtype(complex), tiling, narrow, limits), limits)
    for change in [{"widest": 9}, {"dtype": np.dtype(complex)}, {"access": Access.SCATTERED}]:
        assert not launch_plan.choose_tiling(replace(narrow, **change), limits).light


def test_queues_need_x_in_l2():
    for x_bytes, has_queues in [(16 << 20, True), (60 << 20, False)]:
        profile = replace(even(15_000, 80), access=Access.REGIONAL, x_bytes=x_bytes)
        tiling = launch_plan.choose_tiling(profile, H100)
        assert bool(launch_plan.choose_cache_use(profile, tiling, 8, H100).queues) == has_queues
        assert (tiling.blocks <= 2 * H100.multiprocessors) == has_queues


@pytest.mark.parametrize("limits", DEVICES)
def test_a_wave_of_bands_stays_in_l2_unless_warps_would_idle(limits):
    for slices, width in [(10**6, 3), (20_000, 99)]:
        profile = replace(
            even(slices, width), sharing=Sharing.BANDS, band_bytes=slices * width * 140
        )
        assert launch_plan.choose_tiling(profile, limits).turn == 16
        tiling = launch_plan.choose_tiling(replace(profile, widest=10**5), limits)
        in_flight = limits.warps * tiling.chunks_per_block * 140
        assert in_flight < limits.l2_bytes or tiling.chunks_per_block <= width
        assert tiling.chunks_per_block > 0.7 * width


def test_panels_need_long_rows():
    assert plan.choose_panel_width((8000, 10**6), 3 * 10**7, 8, H100) * 8 < H100.l1_bytes
    assert plan.choose_panel_width((10**6, 10**6), 3 * 10**7, 8, H100) is None

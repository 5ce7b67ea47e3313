"""`blocky` and `chunks_per_block` steer the launch, and the chunk-slice map steers the blocks."""

import numpy as np
import pytest
from support import BLOCKYS, check_product, host, mixture, slices

from sellgpu import SELLMatrix


@pytest.mark.parametrize("blocky", BLOCKYS)
@pytest.mark.parametrize("chunks_per_block", [1, 3])
def test_instantiation_and_grid(tiled_backend, rng, monkeypatch, blocky, chunks_per_block):
    a = mixture(rng)
    A = SELLMatrix(a, backend=tiled_backend, blocky=blocky, chunks_per_block=chunks_per_block)
    launches, bind = [], type(A._backend).bind

    def spy(backend, name, geometry, *arguments):
        def launch(*rest):
            launches.append((name, *geometry[:3]))
            bind(backend, name, geometry, *arguments)(*rest)

        return launch

    monkeypatch.setattr(type(A._backend), "bind", spy)
    check_product(rng, A, a)

    slots = 32 * int(np.maximum(slices(A)["width"], 1).sum())
    chunks = -(-slots // (32 * blocky))
    blocks = -(-chunks // chunks_per_block)
    without_tables = ",false,false" if tiled_backend == "cupy" else ""
    assert launches == [(f"product<float64,float64,{blocky}{without_tables}>", blocks, 32, blocky)]
    assert (A.stats.chunks, A.stats.blocks) == (chunks, blocks)


@pytest.mark.parametrize("blocky", BLOCKYS)
def test_map_names_the_first_slice_of_each_chunk(backend, rng, blocky):
    A = SELLMatrix(mixture(rng), backend=backend, blocky=blocky)
    widths = np.maximum(slices(A)["width"], 1)
    slice_of_slot = np.repeat(np.arange(len(widths)), 32 * widths)
    wanted = [*slice_of_slot[:: 32 * blocky], len(widths) - 1]
    np.testing.assert_array_equal(host(A._stored.tiled.chunk_slice_map), wanted)


def test_a_corrupted_map_gives_a_wrong_product(backend, rng):
    a = mixture(rng)
    A = SELLMatrix(a, backend=backend, blocky=4, chunks_per_block=1)
    check_product(rng, A, a)
    A._stored.tiled.chunk_slice_map[0] += 1
    with pytest.raises(AssertionError):
        check_product(rng, A, a)

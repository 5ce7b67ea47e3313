"""What a device can do at once, which every plan and launch geometry starts from."""

from __future__ import annotations

from dataclasses import dataclass, field

LANES = 32  # threads in a warp
SECTOR_BYTES = 32  # what a cache moves at once
PACKET_BYTES = 16  # what one thread loads at once
REGISTERS_PER_THREAD = 64  # the kernels' launch bounds hold them to this
WARPS_PER_BLOCK = (2, 4, 8, 16)
FEW_LOADS = 32  # of one thread: four rounds of eight


@dataclass(frozen=True)
class DeviceLimits:
    multiprocessors: int
    threads_per_multiprocessor: int
    blocks_per_multiprocessor: int
    registers_per_multiprocessor: int
    l1_bytes: int  # with shared memory; 0 where x is not worth rearranging for the cache
    l2_bytes: int
    is_cpu: bool = False
    warps: int = field(init=False)  # the most that the whole device runs at once

    def __post_init__(self) -> None:
        most = max(map(self.resident_warps, WARPS_PER_BLOCK))
        object.__setattr__(self, "warps", self.multiprocessors * most)

    def resident_blocks(self, block_warps: int) -> int:
        """The blocks that one multiprocessor runs at once."""
        threads = min(
            self.threads_per_multiprocessor,
            self.registers_per_multiprocessor // REGISTERS_PER_THREAD,
        )
        return min(threads // (LANES * block_warps), self.blocks_per_multiprocessor)

    def resident_warps(self, block_warps: int) -> int:
        return self.resident_blocks(block_warps) * block_warps

    @property
    def most_shared_bytes(self) -> int:
        """The dynamic shared memory of a multiprocessor's blocks; loads in flight need the rest."""
        return 0 if self.is_cpu else self.l1_bytes * 4 // 7

    @property
    def gang_threads(self) -> int:
        """As in `_kernels/core/gangs.cuh`."""
        return 1 if self.is_cpu else LANES

    def is_latency_bound(self, elements: int) -> bool:
        """Whether a pass over `elements` is only a few rounds of loads, so that latency decides."""
        return elements <= self.warps * LANES * FEW_LOADS

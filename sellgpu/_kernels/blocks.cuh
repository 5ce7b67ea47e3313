// How the blocks of one product work together: who takes which tile, and who finishes a slice that
// spans several. The counters here are 0 between products, so nothing has to clear them.
#pragma once

#include "collectives.cuh"

namespace sell {

// Gives each multiprocessor a queue of neighbouring tiles, so that its blocks share x in L1. One
// that has emptied its queue helps with the next.
struct TileQueues {
  static constexpr int kSpacing = 8;  // a sector per counter, or the atomics wait for each other

  u32* counters;  // the tiles taken from each queue, and then the blocks that are done
  u32 count;

  SELL_INLINE u32* taken(u32 queue) const { return counters + queue * kSpacing; }

  SELL_INLINE u32 first_tile(u32 queue) const {
    return queue * (gridDim.x / count) + lesser(queue, gridDim.x % count);
  }

  // The whole block calls this. There are as many tiles as blocks, so it always finds one.
  SELL_INLINE u32 take() const {
    __shared__ u32 tile;
    if (warp_index() == 0) {
      for (u32 queue = uniform(multiprocessor()) % count;; queue = next_with_tiles(queue)) {
        u32 next = 0;
        if (threadIdx.x == 0) tile = next = first_tile(queue) + atomicInc(taken(queue), ~0u);
        if (uniform(next) < first_tile(queue + 1)) break;
      }
    }
    __syncthreads();
    return uniform(tile);
  }

  SELL_INLINE u32 next_with_tiles(u32 queue) const {
    for (;; queue += kLanes) {
      const u32 mine = (queue + 1 + threadIdx.x) % count;
      const u32 next = first_tile(mine) + *static_cast<volatile u32*>(taken(mine));
      const u32 open = __ballot_sync(kAllLanes, next < first_tile(mine + 1));
      if (open) return (queue + __ffs(open)) % count;
    }
  }

  SELL_INLINE void leave() const {
    if (thread_index() == 0 && atomicInc(taken(count), gridDim.x - 1) == gridDim.x - 1) {
      for (u32 queue = 0; queue < count; ++queue) *taken(queue) = 0;
    }
  }
};

// At most one slice starts in a tile and leaves it. So the slice that spans tiles `first` to `last`
// has the entries of tiles [first, last) to itself.
template <class T>
struct Carries {
  T* sums;        // 64 per tile
  u32* arrivals;  // 1 per tile

  // One warp leaves its tile's row sums as a carry. In the last to do so, this returns true and
  // makes `sum` the total of all carries, added in a fixed order.
  SELL_INLINE bool merge(u32 tile, u32 first, u32 last, u32 height, T& sum) const {
    T* carries = sums + i64(first) * 2 * kLanes;
    if (threadIdx.x < height) carries[i64(tile - first) * height + threadIdx.x] = sum;
    __syncwarp();
    u32 arrived = 0;
    if (threadIdx.x == 0) {
      arrived = publish_and_increment(arrivals + first, last - first);
      if (arrived == last - first) acquire();
    }
    __syncwarp();
    if (uniform(arrived) != last - first) return false;

    const i64 count = i64(last - first + 1) * height;
    sum = T{};
#pragma unroll 8
    for (i64 i = 0; i < count; i += kLanes) {
      if (i + threadIdx.x < count) add(carries[i + threadIdx.x], sum);
    }
    sum = sum_over_lanes(sum, height);
    return true;
  }
};

}  // namespace sell

// A core's speed on a large matrix is set by how many cache lines it has on their way.
//
// A prefetch never faults, so it may name an address past the end of an array.
#pragma once

#include <cstdlib>

#include "core/prelude.cuh"

namespace sell::cpu {
namespace {

enum Cache { kPassing = 0, kL2 = 2, kL1 = 3 };  // as __builtin_prefetch numbers them

// The processor's own prefetcher stops at each page, and falls behind while x misses the cache.
template <int BYTES, int DISTANCE = 2048, Cache CACHE = kL1>
SELL_INLINE void prefetch_ahead(const void* stream) {
  for (int line = 0; line < BYTES; line += 64) {
    __builtin_prefetch(static_cast<const char*>(stream) + DISTANCE + line, 0, CACHE);
  }
}

// For a long stream that is read BYTES at a time. It takes turns among the pages of the next block,
// so the processor's prefetcher runs ahead in all of them. That is a fifth faster than in one.
template <int BYTES>
SELL_INLINE void prefetch_across_pages(const void* stream) {
  constexpr u64 kPage = 4096, kPages = 4, kBlock = kPages * kPage;
  const u64 block = u64(stream) / kBlock * kBlock, turn = u64(stream) % kBlock / BYTES;
  prefetch_ahead<BYTES, kBlock>(
      reinterpret_cast<const char*>(block + turn % kPages * kPage + turn / kPages * BYTES));
}

constexpr i64 kWidestWindow = 4096;  // the largest sigma that the plan chooses

// Sorted rows visit their window of the result, and of x near the diagonal, in an order that no
// prefetcher can follow. A Front runs through both at the same pace, some windows ahead.
template <class T>
struct Front {
  const T *x, *out;
  i64 end;  // both have at least this many entries
  i64 place = 0;

  // Moves on by one slice, which has this row among its kLanes.
  SELL_INLINE void follow(i64 row) {
    const i64 ahead = row + 2 * kWidestWindow;
    place = std::abs(ahead - place) > kWidestWindow + kLanes ? ahead : place + kLanes;
    if (place >= end) return;
    prefetch_ahead<kLanes * sizeof(T), 0, kL2>(x + place);
    prefetch_ahead<kLanes * sizeof(T), 0, kL2>(out + place);
  }
};

}  // namespace
}  // namespace sell::cpu
